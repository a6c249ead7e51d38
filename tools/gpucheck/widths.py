"""Checks of real models' widths and vocabularies, on a few layers with random weights.

Among a real router's experts, rounding changes the top-k in several rows of a hundred. With
random weights that moves such a row by a third, and through attention all the rows after it. So
`verify` puts the experts last and judges the median row, and in batches each row uses all experts.
"""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import fixtures
from gpucheck.batches import decode_together
from gpucheck.machine import Checks, Machine, SkipError, need_host_memory

SHAPES = (
    "Qwen3-8B",
    "Qwen3-30B-A3B",
    "Qwen3.5-35B-A3B",
    "GLM-4.7-Flash",
    "gpt-oss-20b",
    "Nemotron-3-Nano-30B-A3B",
    "Llama-3.2-1B",
)
GPU_GIB = 6
HOST_GIB = 12
TOLERANCE = 2**-4  # that of `infer verify`
EXPERT_COUNTS = ("num_experts", "n_routed_experts", "num_local_experts")
# For a dry run. It has all of Qwen3's vocabulary, so sampling runs at its real size.
NARROW = "narrow Qwen3"
NARROW_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}

Config = dict[str, Any]


def shallow_config(shape: str) -> Config:
    """The shape, cut to two layers or, with experts, after the first layer that has them."""
    source = fixtures.ROOT / "configs/shapes" / (SHAPES[0] if shape == NARROW else shape)
    config: Config = json.loads((source / "config.json").read_text())
    if shape == NARROW:
        config |= NARROW_SIZES
    if "hybrid_override_pattern" in config:
        return config | {"hybrid_override_pattern": "M*E"}
    dense_layers = config.get("first_k_dense_replace", 0) if "num_experts_per_tok" in config else 1
    return config | {"num_hidden_layers": dense_layers + 1}


@contextmanager
def model_folder(machine: Machine, shape: str, config: Config) -> Iterator[Path]:
    if shape != NARROW:
        if machine.simulated:
            raise SkipError("too large to simulate")
        machine.need_memory(GPU_GIB)
        need_host_memory(HOST_GIB)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(config))
        yield Path(scratch)


def verify(machine: Machine, shape: str, flags: str) -> str:
    config = shallow_config(shape)
    most_rows_within = 1 if "num_experts_per_tok" in config else TOLERANCE
    with model_folder(machine, shape, config) as folder:
        return verify_folder(machine, folder, flags, most_rows_within)


def verify_folder(machine: Machine, folder: Path, flags: str, most_rows_within: float) -> str:
    model = ["--model", folder, "--random-weights", "--device", "cuda", *flags.split()]
    output = machine.run(machine.infer, "verify", *model, "--json", "--tolerance", most_rows_within)
    worst = max(block["median_error"] for block in json.loads(output)["blocks"])
    remark = f"the worst block's median error is {worst:.1e}; the limit is {TOLERANCE:.1e}"
    if worst > TOLERANCE:
        raise AssertionError(f"{remark}\n{output}")
    return remark


def decode(machine: Machine, shape: str) -> str:
    config = shallow_config(shape)
    config |= {key: config["num_experts_per_tok"] for key in EXPERT_COUNTS if key in config}
    with model_folder(machine, shape, config) as folder:
        return decode_together(machine, folder, "", weights="--random-weights")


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
