"""Checks of pipeline stages, whose ranks share GPUs if there are too few."""

from functools import partial

import fixtures
from gpucheck.batches import decode_together
from gpucheck.machine import Checks, Machine

# More than the residual crosses the cuts of the last two.
WAYS = (
    ("qwen3-mixed", "--pp 2 --step-tokens 32"),
    ("gemma4-small", "--pp 2 --tp 2"),
    ("glm-sparse", "--pp 3"),
)


def stage_checks(machine: Machine) -> Checks:
    for name, flags in WAYS:
        model = fixtures.named(name)
        routed = "num_experts_per_tok" in model.config
        check = partial(decode_together, machine, model.folder, flags, routed=routed)
        yield f"stages of {name} {flags}", check
