"""Checks that the GPUs give right answers."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import fixtures
from gpucheck.machine import Checks, Machine, SkipError

SUITES = {
    "ops": "each kernel against its reference",
    "fusion": "fused kernels against plain ones, with each row of tiles, and without PDL",
    "sampling": "sampled tokens against the CPU's, with real vocabularies",
    "large": "large copies and long contexts",
    "far": "cache pages 8 GiB into their pool",
    "shared": "collectives, ranks sharing one GPU",
    "spread": "collectives, ranks sharing several GPUs",
    "nccl_alone": "collectives, NCCL with one rank",
    "nccl": "collectives, NCCL across GPUs",
    "oneshot_shared": "collectives, one-shot and two-shot with ranks sharing one GPU",
    "oneshot": "collectives, one-shot and two-shot across GPUs",
}


def kernel_checks(machine: Machine) -> Checks:
    if not machine.simulated:
        yield "ptx: instructions against their model", partial(machine.succeeds, machine.ptx_test)
    for suite, title in SUITES.items():
        yield f"{suite}: {title}", partial(machine.succeeds, machine.suites, suite)


def logits(machine: Machine, model: fixtures.Fixture, tp: int, flags: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "logits.npy")
        request = ["--model", model.folder, "--tokens", ",".join(map(str, model.tokens))]
        options = ["--device", "cuda", "--tp", tp, "--output", path, *flags.split()]
        machine.run(machine.infer, "logits", *request, *options)
        median = model.check(fixtures.read_npy(path), float32=False)
    route = "one rank" if tp == 1 else "a GPU each" if tp <= len(machine.gpus) else "shared GPUs"
    route = "one-shot" if "oneshot" in flags else route
    return f"{route}; error {median:.1e}, transformers' {model.bfloat16_median_error:.1e}"


def models_by_family() -> list[fixtures.Fixture]:
    """One model of each family comes first, even if it is only a variant of another's weights."""
    models = fixtures.models()
    firsts: dict[str, fixtures.Fixture] = {}
    for model in (*models, *fixtures.variants()):
        firsts.setdefault(model.config["model_type"], model)
    return list(dict.fromkeys((*firsts.values(), *models)))


def model_checks(machine: Machine) -> Checks:
    """Each round gives each model another way to run, so that a cut leaves a fair sample."""
    models = models_by_family()
    ways = (
        (1, ""),
        (2, "--step-tokens 1"),
        (3, "--step-tokens 19"),
        (4, "--step-tokens 1 --allreduce oneshot"),
        (8, ""),
        (1, "--step-tokens 1"),
        (2, "--gpu-plain"),
    )
    for turn in range(len(ways)):
        for index, model in enumerate(models):
            tp, flags = ways[(turn + index) % len(ways)]
            name = f"{model.name} --tp {tp} {flags}".strip()
            yield name, partial(logits, machine, model, tp, flags)


def sanitize(machine: Machine, tool: str, suite: str) -> str:
    if machine.simulated:
        raise SkipError("it needs a real GPU")
    folders = os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
    program = shutil.which("compute-sanitizer", path=folders)
    if not program:
        raise SkipError("compute-sanitizer is not installed")
    options = ["--tool", tool, "--error-exitcode", 1, "--target-processes", "all"]
    if tool == "memcheck":
        options += ["--report-api-errors", "no"]  # infer checks them, and cuBLAS expects some
    else:  # the kernels of ours that use shared memory
        for part in ("attend", "decode", "rms_norm", "_matmul", "project", "scan_chunks"):
            options += ["--kernel-name", f"kns={part}"]
    return machine.succeeds(program, *options, machine.suites, suite, slow=True)


def sanitizer_checks(machine: Machine) -> Checks:
    suites = {"memcheck": ("ops", "shared", "quantized"), "racecheck": ("ops", "quantized")}
    for tool, names in suites.items():
        for suite in names:
            yield f"{tool} on {suite}", partial(sanitize, machine, tool, suite)
