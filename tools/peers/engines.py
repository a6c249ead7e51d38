"""How each engine is asked for the same work."""

import json
import statistics
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from peers import prepare

# Our weights, and llama.cpp's that they are held against.
GGUF_KINDS = {"BF16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}


@dataclass(frozen=True)
class Case:
    """It times either a prompt or decode steps, after `depth` tokens of context."""

    shape: Path
    weights: str
    title: str
    threads: int
    repeat: int
    depth: int = 0
    prompt_tokens: int = 0
    steps: int = 0


class Engine(Protocol):
    version: str  # known once it has measured
    weights: Collection[str]  # the kinds that it runs

    def measure(self, case: Case) -> float:
        """Tokens a second: the median of the repeats in one fresh process, after a warm-up."""


class Infer:
    weights: Collection[str] = GGUF_KINDS

    def __init__(self, program: Path, tp: int) -> None:
        self.program = program
        self.tp = tp
        self.version = ""
        self.reports: dict[Case, dict[str, Any]] = {}

    def measure(self, case: Case) -> float:
        flags = {
            "--model": case.shape,
            "--device": "cpu",
            "--tp": self.tp,
            "--threads": case.threads,
            "--repeat": case.repeat,
            "--depth": case.depth,
            "--prompt-tokens": max(case.prompt_tokens, 1),
            "--new-tokens": case.steps + 1,  # the first comes from the prompt
        }
        if case.weights != "BF16":
            flags["--quantize"] = case.weights
        words = [f"{flag}={value}" for flag, value in flags.items()]
        text = prepare.run(self.program, "bench", "--random-weights", "--json", *words)
        report = self.reports[case] = json.loads(text)
        (result,) = report["results"]
        self.version = f"{report['version']}, {report['build']}, {result['ranks'][0]}"
        return float(result["decode_tokens_per_s" if case.steps else "prefill_tokens_per_s"])

    def limit(self, case: Case, machine: dict[str, float]) -> float:
        """The tokens a second of a measured case at the machine's bandwidth, or its FMA peak."""
        phase, unit = ("decode", "bytes_per_s") if case.steps else ("prefill", "flops_per_s")
        (result,) = self.reports[case]["results"]
        return float(machine[unit] / result[f"{phase}_{unit}"] * result[f"{phase}_tokens_per_s"])


class LlamaCpp:
    weights: Collection[str] = GGUF_KINDS

    def __init__(self, cases: list[Case], flash_attention: str) -> None:
        self.program, info = prepare.llama_bench()
        self.files = {c: prepare.gguf_file(c.shape, GGUF_KINDS[c.weights]) for c in cases}
        self.version = f"from llama-cpp-python {prepare.LLAMA_PACKAGE_VERSION}, {info}"
        self.choices = ("on", "off") if flash_attention == "best" else (flash_attention,)
        self.flash_attention: dict[Case, str] = {}

    def measure_with(self, case: Case, flash_attention: str) -> float:
        flags = {
            "--model": self.files[case],
            "--threads": case.threads,
            "--repetitions": case.repeat,
            "--n-depth": case.depth,
            "--n-prompt": case.prompt_tokens,
            "--n-gen": case.steps,
            "--flash-attn": flash_attention,
            "--output": "json",
        }
        words = [word for pair in flags.items() for word in pair]
        (result,) = json.loads(prepare.run(self.program, *words))
        return float(statistics.median(result["samples_ts"]))

    def measure(self, case: Case) -> float:
        """The first round of a case chooses its flash attention."""
        if case in self.flash_attention:
            return self.measure_with(case, self.flash_attention[case])
        rate, self.flash_attention[case] = max(
            (self.measure_with(case, choice), choice) for choice in self.choices
        )
        return rate


class Transformers:
    weights: Collection[str] = ("BF16",)

    def __init__(self, python: str) -> None:
        self.python = python
        self.version = ""

    def measure(self, case: Case) -> float:
        sizes = (case.threads, case.repeat, case.depth, case.prompt_tokens, case.steps)
        script = prepare.HERE / "time_transformers.py"
        result = json.loads(prepare.run(self.python, script, case.shape, *sizes))
        self.version = result["version"]
        return float(result["tokens_per_s"])
