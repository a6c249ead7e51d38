"""Checks and timings of quantized models, with random weights in each kind of format."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import fixtures
from gpucheck import same_bits, speed, widths
from gpucheck.batches import decode_together
from gpucheck.machine import Checks, Machine


def compressed(layout: str, **weights: object) -> widths.Config:
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["lm_head"],
    }


# One for each decoder of kernels/cuda/decoders.cuh.
SCHEMES: dict[str, widths.Config] = {
    "AWQ": {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True},
    "FP8": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    "NVFP4": compressed("nvfp4-pack-quantized", type="float", num_bits=4, group_size=16),
    "MXFP4": compressed("mxfp4-pack-quantized", type="float", num_bits=4, group_size=32),
    "int8": compressed("int-quantized", type="int", num_bits=8, strategy="channel"),
    "act-order": {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": True},
}
SHAPES = (speed.DENSE.shape, speed.SPARSE.shape)
TINY = "tiny experts"
TINY_SIZES = {"hidden_size": 160, "moe_intermediate_size": 64, "num_hidden_layers": 1}
# A prompt for cuBLAS; one for the tiled kernel; and decoding, with the columns cut between ranks.
VERIFY_WAYS = (
    "--prompt-tokens 300",
    "--prompt-tokens 64",
    "--prompt-tokens 20 --step-tokens 1 --tp 3",
)
SPARSE_GIB = 36


def config_of(shape: str, scheme: str) -> widths.Config:
    """With experts, each row uses them all, so that no near-tie in a router moves it."""
    if shape == TINY:
        config = fixtures.named("qwen3-moe").config | TINY_SIZES
        config |= {"decoder_sparse_step": 1, "mlp_only_layers": []}
    else:
        config = widths.shallow_config(shape)
    if "num_experts" in config:
        config["num_experts"] = config["num_experts_per_tok"]
    return config | {"quantization_config": SCHEMES[scheme]}


@contextmanager
def model_folder(machine: Machine, shape: str, scheme: str) -> Iterator[Path]:
    size = widths.NARROW if shape == TINY else shape
    with widths.model_folder(machine, size, config_of(shape, scheme)) as folder:
        yield folder


def verify(machine: Machine, shape: str, scheme: str, flags: str) -> str:
    with model_folder(machine, shape, scheme) as folder:
        return widths.verify_folder(machine, folder, flags, widths.TOLERANCE)


def decode(machine: Machine, shape: str, scheme: str) -> str:
    with model_folder(machine, shape, scheme) as folder:
        return decode_together(machine, folder, "", weights="--random-weights")


def has_same_bits(machine: Machine, shape: str, scheme: str) -> str:
    with model_folder(machine, shape, scheme) as folder:
        model = ["--model", folder, "--random-weights", "--device", "cuda", "--deterministic"]
        tokens = list(range(19 if machine.simulated else same_bits.REAL_TOKENS))
        short = [*model, "--max-context", 2 * len(tokens)]
        same_bits.compare_logits(machine, short, tokens, folder / "logits.npy")
    return ""


def answer_checks(machine: Machine) -> Checks:
    """Every scheme gets the first kind of check before any gets the next, in case time runs out."""
    yield "quantized kernels", partial(machine.succeeds, machine.suites, "quantized")
    folder = fixtures.named("qwen3-mixed").folder
    for flag in ("--quantize int4", "--quantize int8"):
        yield f"{flag}, batches", partial(decode_together, machine, folder, "", weights=flag)
    shapes = (TINY,) if machine.simulated else SHAPES
    pairs = [(shape, scheme) for shape in shapes for scheme in SCHEMES]
    for shape, scheme in pairs:
        yield f"{scheme} {shape}, batches", partial(decode, machine, shape, scheme)
    for flags in VERIFY_WAYS:
        for shape, scheme in pairs:
            name = f"{scheme} {shape}, verify {flags}"
            yield name, partial(verify, machine, shape, scheme, flags)
    for shape, scheme in pairs:
        yield f"{scheme} {shape}, --deterministic", partial(has_same_bits, machine, shape, scheme)


def timing(stopwatch: speed.Stopwatch, work: speed.Workload, scheme: str) -> str:
    config = json.loads((stopwatch.folder_of(work) / "config.json").read_text())
    config["quantization_config"] = SCHEMES[scheme]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(config))
        return stopwatch.speed(replace(work, folder=Path(scratch)))


def speed_checks(stopwatch: speed.Stopwatch) -> Checks:
    """Each workload reaches other kernels. The shares count the weights' bytes as they are held."""
    dense, sparse = stopwatch.main, stopwatch.sparse
    works = [dense, sparse]
    if not stopwatch.machine.simulated:
        sparse = replace(sparse, gib=SPARSE_GIB, prompt_tokens=2048)
        batches = (replace(speed.BUSY, batch=16), speed.BUSY, replace(sparse, batch=32))
        works = [speed.LONG_PROMPT, sparse, *batches]
    for work in works:
        for scheme in SCHEMES:
            yield f"{scheme} {work}", partial(timing, stopwatch, work, scheme)
