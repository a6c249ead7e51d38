"""The tiny models of tests/fixtures, and how close logits must come to theirs."""

import array
import ast
import json
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
FLOAT32_TOLERANCE = 2e-4
# In 16 bits, errors are held to a multiple of those that transformers makes in bfloat16.
MEDIAN_ALLOWANCE = 1.5
WORST_ROW_ALLOWANCE = 2.0
# Rounding can tip a router's near-tie, which moves that row a long way. With a router, this share
# of the rows is let off, and the others are held to a multiple of transformers' median error.
TIPPED_SHARE = 0.15
UNTIPPED_ROW_ALLOWANCE = 4.0

Rows = Sequence[Sequence[float]]


def read_npy(path: Path) -> Rows:
    """The rows of a float32 matrix."""
    with path.open("rb") as file:
        if file.read(8) != b"\x93NUMPY\x01\x00":
            raise ValueError(f"{path} is not in version 1.0 of the .npy format")
        header = ast.literal_eval(file.read(int.from_bytes(file.read(2), "little")).decode())
        values = array.array("f", file.read())
    height, width = header["shape"]
    if (header["descr"], header["fortran_order"], len(values)) != ("<f4", False, height * width):
        raise ValueError(f"{path} is not a whole row-major float32 matrix: {header}")
    return [values[start : start + width] for start in range(0, len(values), width)]


def row_errors(logits: Rows, reference: Rows) -> list[float]:
    """Each row's distance from the reference, over the reference's norm. NaN counts as infinite."""
    pairs = zip(logits, reference, strict=True)
    errors = (math.dist(row, wanted) / math.hypot(*wanted) for row, wanted in pairs)
    return [math.inf if math.isnan(error) else error for error in errors]


class Fixture:
    """A model folder with expected.json, and in expected.npy the last rows of its logits."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.config: dict[str, Any] = json.loads((folder / "config.json").read_text())
        expected = json.loads((folder / "expected.json").read_text())
        self.tokens: list[int] = expected["tokens"]
        self.greedy_prompt: list[int] = expected["greedy_prompt"]
        self.greedy_tokens: list[int] = expected["greedy_tokens"]
        self.bfloat16_median_error: float = expected["bfloat16_median_error"]
        self.bfloat16_max_error: float = expected["bfloat16_max_error"]

    def errors(self, logits: Rows) -> list[float]:
        """The error of each row that has a reference. `logits` has a row for each of `tokens`."""
        if len(logits) != len(self.tokens):
            raise AssertionError(f"{self.name}: {len(logits)} rows for {len(self.tokens)} tokens")
        reference = read_npy(self.folder / "expected.npy")
        return row_errors(logits[-len(reference) :], reference)

    def check(self, logits: Rows, *, float32: bool) -> float:
        """Return the median error, or raise AssertionError if these are not the model's logits."""
        errors = self.errors(logits)
        median = statistics.median(errors)
        worst = max(errors)
        median_limit = worst_limit = FLOAT32_TOLERANCE
        if not float32:
            median_limit = MEDIAN_ALLOWANCE * self.bfloat16_median_error
            worst_limit = WORST_ROW_ALLOWANCE * self.bfloat16_max_error
            if "num_experts_per_tok" in self.config and math.isfinite(worst):
                worst = sorted(errors)[-1 - int(TIPPED_SHARE * len(errors))]
                worst_limit = UNTIPPED_ROW_ALLOWANCE * self.bfloat16_median_error
        if median > median_limit or worst > worst_limit:
            position = len(logits) - len(errors) + errors.index(worst)
            raise AssertionError(
                f"{self.name}: the median error is {median:.1e} (limit {median_limit:.1e}), "
                f"and the worst {worst:.1e} (limit {worst_limit:.1e}) at position {position}"
            )
        return median


def models() -> list[Fixture]:
    """The fixtures that have weights of their own."""
    return [Fixture(folder) for folder in sorted(ROOT.glob("tests/fixtures/models/*"))]


def variants() -> list[Fixture]:
    """The fixtures that differ from another only in config.json."""
    return [Fixture(folder) for folder in sorted(ROOT.glob("tests/fixtures/variants/*"))]


def named(name: str) -> Fixture:
    (config,) = ROOT.glob(f"tests/fixtures/*/{name}/config.json")
    return Fixture(config.parent)
