"""Checks of real models' widths and vocabularies, on a few layers with random weights."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import fixtures
from gpucheck.batches import decode_together
from gpucheck.machine import Checks, Machine, SkipError, need_host_memory

SHAPES = ("Qwen3-8B", "Qwen3-30B-A3B", "Nemotron-3-Nano-30B-A3B", "Llama-3.2-1B")
GPU_GIB = 6
HOST_GIB = 12
# For a rehearsal. It has all of Qwen3's vocabulary, and so of its token choice.
NARROW = "narrow Qwen3"
NARROW_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}


@contextmanager
def shallow_copy(machine: Machine, shape: str) -> Iterator[Path]:
    """A folder with the shape's config.json, cut to two layers, or to one of each kind."""
    if shape != NARROW:
        if machine.simulated:
            raise SkipError("too large to simulate")
        machine.need_memory(GPU_GIB)
        need_host_memory(HOST_GIB)
    source = fixtures.ROOT / "configs/shapes" / (SHAPES[0] if shape == NARROW else shape)
    config = json.loads((source / "config.json").read_text())
    if shape == NARROW:
        config |= NARROW_SIZES
    if pattern := config.get("hybrid_override_pattern"):
        config["hybrid_override_pattern"] = "".join(dict.fromkeys(pattern))
    else:
        config["num_hidden_layers"] = 2
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(config))
        yield Path(scratch)


def verify(machine: Machine, shape: str, flags: str) -> str:
    with shallow_copy(machine, shape) as folder:
        words = [machine.infer, "verify", "--model", folder, "--random-weights", "--json"]
        result = json.loads(machine.run(*words, "--device", "cuda", *flags.split()))
    worst = max(block["median_error"] for block in result["blocks"])
    return f"the worst block's median error is {worst:.1e}; the limit is {result['tolerance']:.1e}"


def decode(machine: Machine, shape: str) -> str:
    with shallow_copy(machine, shape) as folder:
        return decode_together(machine, folder, "", random_weights=True)


def width_checks(machine: Machine) -> Checks:
    """Every shape gets the first kind of check before any gets the next, in case time runs out."""

    def verifying(shape: str, flags: str) -> tuple[str, Callable[[], str]]:
        return f"verify {shape} {flags}", partial(verify, machine, shape, flags)

    shapes = (NARROW, *SHAPES) if machine.simulated else SHAPES
    for shape in shapes:
        yield verifying(shape, "--prompt-tokens 64")
    for shape in shapes:
        yield f"batches of {shape}", partial(decode, machine, shape)
    for shape in shapes:
        yield verifying(shape, "--prompt-tokens 20 --step-tokens 1")
    yield verifying(SHAPES[-1], "--prompt-tokens 2100")  # more than one step
    for shape in shapes:
        yield verifying(shape, "--prompt-tokens 20 --tp 2")
