"""Checks that --deterministic gives the same bits, however a model is run."""

import json
import random
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import fixtures
from gpucheck import widths
from gpucheck.batches import answer, make_requests
from gpucheck.machine import Checks, Machine

MODELS = ("mistral-window", "qwen3-moe", "nemotron-hybrid", "qwen3.5", "deepseek-sparse")
WAYS = (
    "--tp 2 --step-tokens 19",
    "--tp 3 --tensor-split 5,1,3 --gpu-plain",
    "--tp 5 --gpu-tiles 2",
    "--tp 1 --step-tokens 1",
)
REAL_TOKENS = 150  # more than two tiles of keys, and than one of a matmul's rows
REQUESTS = 5


def write_logits(machine: Machine, run: Sequence[object], flags: str, path: Path) -> bytes:
    machine.run(machine.infer, "logits", *run, *flags.split(), "--output", path)
    return path.read_bytes()


def compare_logits(
    machine: Machine, model: Sequence[object], tokens: list[int], path: Path
) -> None:
    """It leaves the logits in `path`."""
    run = [*model, "--tokens", ",".join(map(str, tokens))]
    wanted = write_logits(machine, run, "--tp 1", path)
    for flags in WAYS:
        if write_logits(machine, run, flags, path) != wanted:
            raise AssertionError(f"the logits with {flags} differ from those at --tp 1")


def compare_replies(machine: Machine, model: Sequence[object], vocabulary: int) -> None:
    requests = [
        request | {"temperature": 1, "top_p": 0.95, "seed": seed, "logprobs": 3}
        for seed, request in enumerate(make_requests(REQUESTS, vocabulary))
    ]
    alone = answer(machine, requests, *model, "--max-sequences", 1)
    together = answer(machine, requests, *model, "--tp", 2)
    for index, (one, other) in enumerate(zip(alone, together, strict=True)):
        if any(one[key] != other[key] for key in ("tokens", "logprobs")):
            replies = "\n".join(map(json.dumps, (one, other)))
            raise AssertionError(f"request {index + 1} differs in a batch at --tp 2\n{replies}")


def tiny_model(machine: Machine, fixture: fixtures.Fixture) -> str:
    model = ["--model", fixture.folder, "--device", "cuda", "--deterministic"]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "logits.npy")
        compare_logits(machine, model, fixture.tokens, path)
        median = fixture.check(fixtures.read_npy(path), float32=False)
    compare_replies(machine, model, fixture.config["vocab_size"])
    return f"error {median:.1e}, transformers' {fixture.bfloat16_median_error:.1e}"


def real_widths(machine: Machine, shape: str) -> str:
    config = widths.shallow_config(shape)
    tokens = random.Random(0).choices(range(config["vocab_size"]), k=REAL_TOKENS)
    with widths.model_folder(machine, shape, config) as folder:
        model = ["--model", folder, "--random-weights", "--device", "cuda", "--deterministic"]
        short = [*model, "--max-context", 2 * REAL_TOKENS]
        compare_logits(machine, short, tokens, folder / "logits.npy")
        compare_replies(machine, model, config["vocab_size"])
    return ""


def same_bits_checks(machine: Machine) -> Checks:
    ops = partial(machine.succeeds, machine.suites, "deterministic_ops")
    yield "deterministic ops against their reference", ops
    for name in MODELS:
        yield f"same bits of {name}", partial(tiny_model, machine, fixtures.named(name))
    for shape in widths.SHAPES:
        yield f"same bits at real widths: {shape}", partial(real_widths, machine, shape)
