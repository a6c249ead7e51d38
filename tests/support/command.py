"""Runs the built command, as a user would."""

import json
import os
import shlex
import subprocess
import tempfile
import unittest
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fixtures import ROOT, Rows, read_npy

BUILD = Path(os.environ.get("INFER_BUILD", ROOT / "build")).resolve()
HANG_SECONDS = 300  # far above any run's time on a busy machine


def commas(numbers: Sequence[int]) -> str:
    return ",".join(map(str, numbers))


def read_reply(text: str) -> dict[str, Any]:
    """A result's JSON, less the counts of drafts, which depend on the clock."""
    reply: dict[str, Any] = json.loads(text)
    return {key: reply[key] for key in reply if key not in ("draft_tokens", "accepted_tokens")}


def with_room_for(size: int) -> list[str]:
    """The words before a command whose files can grow to only that size, as on a full disk."""
    if "INFER_COVERAGE" in os.environ:
        raise unittest.SkipTest("the limit would cut the files of coverage counts too")
    return ["prlimit", f"--fsize={size}"]


def preloading(folder: str, library: str) -> dict[str, str]:
    """The environment that preloads a library built in that folder of tests."""
    return {"LD_PRELOAD": str(BUILD / f"tests/{folder}/lib{library}.so")}


@dataclass(frozen=True)
class Command:
    """A program, with the flags that every run of it gets. Flags need not be strings."""

    program: Path
    flags: Sequence[object] = ()

    def attempt(
        self, *words: object, stdin: str = "", environment: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run it, whatever its exit status. It is offline, unless `environment` says otherwise."""
        return subprocess.run(
            [str(word) for word in (self.program, *words, *self.flags)],
            input=stdin,
            env={**os.environ, "HF_HUB_OFFLINE": "1", **(environment or {})},
            capture_output=True,
            encoding="utf-8",
            timeout=HANG_SECONDS,
            check=False,
        )

    def run(self, *words: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Run it, and raise AssertionError unless it succeeds."""
        done = self.attempt(*words, stdin=stdin)
        if done.returncode != 0:
            raise AssertionError(f"{shlex.join(done.args)}\nexit {done.returncode}: {done.stderr}")
        return done

    def logits(self, model: Path, tokens: Sequence[int], *flags: object) -> Rows:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "logits.npy")
            self.run(
                "logits", "--model", model, "--tokens", commas(tokens), "--output", path, *flags
            )
            return read_npy(path)

    def greedy(self, model: Path, prompt: Sequence[int], *flags: object) -> dict[str, Any]:
        """The reply, as --json prints it."""
        request = ["--model", model, "--tokens", commas(prompt), "--temperature", 0, "--json"]
        return read_reply(self.run(*request, *flags).stdout)


INFER = Command(BUILD / "infer")
ON_CPU = Command(BUILD / "infer", ("--device", "cpu"))
IN_FLOAT32 = Command(BUILD / "infer", ("--device", "cpu", "--dtype", "float32"))
ON_SIMULATOR = Command(BUILD / "infer-sim", ("--device", "cuda"))
