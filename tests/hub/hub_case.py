"""A base for the tests that run the command against a mock hub, with an empty cache."""

import os
import signal
import subprocess
from pathlib import Path

from mock_hub import COMMIT, NAME, MockHub, etag_of

from cli_case import FIXTURE, CommandCase
from command import HANG_SECONDS, INFER

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
GENERATE = ("--prompt", "hello", "--max-tokens", "2", "--temperature", "0", "--device", "cpu")
OWN_VARIABLES = ("HF_", "HUGGING", "XDG_", "INFER_MODEL")

Done = subprocess.CompletedProcess[str]


class HubCase(CommandCase):
    fixture = FIXTURE

    def setUp(self) -> None:
        super().setUp()
        self.hub = MockHub(self.fixture.folder)
        self.addCleanup(self.hub.close)
        self.cache = self.scratch / ".cache/huggingface/hub"
        self.root = self.cache / "models--owner--tiny"
        self.snapshot = self.root / "snapshots" / COMMIT
        cleared = [name for name in os.environ if name.startswith(OWN_VARIABLES)]
        self.environment = {
            **dict.fromkeys([*cleared, "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"], ""),
            "HOME": str(self.scratch),
            "HF_ENDPOINT": self.hub.endpoint + "/",
            "HF_HUB_DOWNLOAD_TIMEOUT": str(HANG_SECONDS),
            "no_proxy": "*",
        }

    def attempt(self, *words: object, model: str = NAME, **variables: str) -> Done:
        environment = {**self.environment, **variables}
        return INFER.attempt(*words, "--model", model, environment=environment)

    def succeed(self, *words: object, **variables: str) -> Done:
        done = self.attempt(*words, **variables)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done

    def start_generating(self) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            [INFER.program, "--model", NAME, *GENERATE],
            env={**os.environ, **self.environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def blob(self, file: str, suffix: str = "") -> Path:
        return self.root / "blobs" / (etag_of(file, self.hub.files[file]) + suffix)

    def assert_cached(self, file: str) -> None:
        self.assertEqual((self.snapshot / file).read_bytes(), self.hub.files[file])
        self.assertEqual(os.readlink(self.snapshot / file), f"../../blobs/{self.blob(file).name}")

    def assert_only_whole_files(self) -> None:
        """Whatever lies in the cache under its final name is complete."""
        whole = {*self.hub.files.values(), COMMIT.encode()}
        for folder in ("blobs", "snapshots/*", "refs"):
            for path in self.root.glob(f"{folder}/*"):
                if not (path.suffix == ".incomplete" and len(path.stem) >= len(COMMIT)):
                    self.assertTrue(path.read_bytes() in whole, path)

    def ranges_asked(self) -> list[str | None]:
        return [request.range for request in self.hub.requests if request.server == "cdn"]

    def second_half(self) -> str:
        size = len(self.hub.files[WEIGHTS])
        return f"bytes={size // 2}-{size - 1}"

    def assert_ctrl_c_ends(self, process: subprocess.Popen[str]) -> None:
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.wait(HANG_SECONDS), 130)
