"""Timings of infer on real shapes, beside the card's own limits and transformers."""

import json
import re
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import fixtures
from gpucheck.batches import submit
from gpucheck.blank_model import write_blank_model
from gpucheck.machine import Checks, Machine, SkipError, need_host_memory

PEAK_SIDE = 8192  # of the square matrices
SIMULATED_PEAK_SIDE = 64
PHASES = ("prefill", "decode")
Result = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    shape: str
    gib: int  # of free memory that it needs, over all its GPUs
    prompt_tokens: int = 512
    new_tokens: int = 64
    batch: int = 1
    tp: int = 1
    flags: str = ""
    folder: Path | None = None  # in place of the shape's own

    def __str__(self) -> str:
        options = f"--tp {self.tp} {self.flags}".strip()
        return f"{self.shape} {options}, {self.batch} x {self.prompt_tokens} tokens"


TINY = Workload("qwen3-mixed", 0, prompt_tokens=16, new_tokens=4)
TINY_SPARSE = replace(TINY, shape="qwen3-moe")
SMALL = Workload("Llama-3.2-1B", 4)
DENSE = Workload("Qwen3-8B", 18)
SPARSE = Workload("Qwen3-30B-A3B", 62)
LONG_PROMPT = replace(DENSE, prompt_tokens=2048)
BUSY = replace(DENSE, gib=24, batch=64)
HYBRID = Workload("Nemotron-3-Nano-30B-A3B", 66)
DELTA = Workload("Qwen3.5-35B-A3B", 70)
LATENT = Workload("GLM-4.7-Flash", 61)
OTHERS = (
    DELTA,
    LATENT,
    Workload("gpt-oss-20b", 16),
    replace(DENSE, gib=20, prompt_tokens=8192),
    replace(DENSE, gib=24, prompt_tokens=32768),
    replace(SPARSE, prompt_tokens=2048),
    Workload("Qwen3-0.6B", 3),
    HYBRID,
)
SAMPLED = replace(BUSY, prompt_tokens=16)
# The first two need only top-k lists. The others add a search's rounds, or penalties.
SAMPLINGS = (
    "--temperature 0",
    "--temperature 0.7 --top-k 20",
    "--temperature 0.7",
    "--temperature 0.7 --top-p 0.9",
    "--temperature 0.7 --top-k 20 --repetition-penalty 1.1",
    "--temperature 0.7 --top-k 200 --top-p 0.9 --frequency-penalty 0.5 --logprobs 5",
)


def show_rates(result: Result) -> str:
    return ", ".join(f"{phase} {result[f'{phase}_tokens_per_s']:,.1f} tokens/s" for phase in PHASES)


class Stopwatch:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.label = "the simulator's own speed, no GPU's: " if machine.simulated else ""
        self.main = TINY if machine.simulated else DENSE
        self.sparse = TINY_SPARSE if machine.simulated else SPARSE
        self.results: dict[Workload, Result] = {}
        self.peaks: Result = {}

    def folder_of(self, work: Workload) -> Path:
        """Raise SkipError if this machine cannot run it."""
        tiny = work.shape in {TINY.shape, TINY_SPARSE.shape}
        if self.machine.simulated and not tiny:
            raise SkipError("too large to simulate")
        self.machine.need_memory(0 if tiny else work.gib, work.tp)
        if work.folder:
            return work.folder
        if tiny:
            return fixtures.named(work.shape).folder
        return fixtures.ROOT / "configs/shapes" / work.shape

    def bench(self, work: Workload) -> Result:
        if work not in self.results:
            words = [self.machine.infer, "bench", "--device", "cuda", "--random-weights", "--json"]
            model = ["--model", self.folder_of(work), "--tp", work.tp, *work.flags.split()]
            sizes = ["--prompt-tokens", work.prompt_tokens, "--new-tokens", work.new_tokens]
            output = self.machine.run(*words, *model, *sizes, "--batch", work.batch)
            (self.results[work],) = json.loads(output)["results"]
        return self.results[work]

    def measure_peaks(self) -> Result:
        if not self.peaks:
            side = SIMULATED_PEAK_SIDE if self.machine.simulated else PEAK_SIDE
            self.peaks = json.loads(self.machine.run(self.machine.suites, "peaks", side))
        return self.peaks

    def card(self) -> str:
        peaks = self.measure_peaks()
        return (
            f"{self.label}a copy reads and writes {peaks['bytes_per_s'] / 1e9:,.0f} GB/s; "
            f"cuBLAS does {peaks['flops_per_s'] / 1e12:,.1f} TFLOP/s in BF16"
        )

    def speed(self, work: Workload) -> str:
        result, peaks = self.bench(work), self.measure_peaks()
        matrix = result["prefill_flops_per_s"] / work.tp / peaks["flops_per_s"]
        bandwidth = result["decode_bytes_per_s"] / work.tp / peaks["bytes_per_s"]
        shares = f"{matrix:.0%} of the matrix rate, and {bandwidth:.0%} of the bandwidth"
        return f"{self.label}{show_rates(result)}: {shares}"

    def profile(self, work: Workload) -> str:
        result, peaks = self.bench(replace(work, flags="--profile")), self.measure_peaks()
        lines = [
            f"{self.label}each op runs alone, and its time includes a launch and a wait",
            "| Phase | Op | ms a step | Of the bandwidth | Of the matrix rate |",
            "|---|---|---|---|---|",
        ]
        for phase in PHASES:
            for op in result[f"{phase}_profile"]:
                shares = (
                    f"{op[kind] / op['seconds'] / peaks[f'{kind}_per_s']:.1%}" if op[kind] else ""
                    for kind in ("bytes", "flops")
                )
                milliseconds = 1e3 * op["seconds"] / result[f"{phase}_steps"]
                lines.append(
                    f"| {phase} | {op['op']} | {milliseconds:.3f} | {' | '.join(shares)} |"
                )
        return "\n".join(lines)

    def start_up(self, work: Workload) -> str:
        config = self.folder_of(work) / "config.json"
        need_host_memory(2 * work.gib)
        with tempfile.TemporaryDirectory() as scratch:
            write_blank_model(config, Path(scratch))
            request = ["--model", scratch, "--tokens", "1,2,3", "--max-tokens", 1]
            run = partial(self.machine.run, self.machine.infer, "--device", "cuda", *request)
            run()  # fills the page cache
            started = time.monotonic()
            run()
            seconds = time.monotonic() - started
        return f"{self.label}{seconds:.2f} s, the exit included, from files in the page cache"

    def sampling(self, work: Workload) -> str:
        """`infer bench` is always greedy, so this times a file of requests."""
        requests = [
            {"tokens": [index] * work.prompt_tokens, "max_tokens": work.new_tokens, "seed": index}
            for index in range(work.batch)
        ]
        model = ["--model", self.folder_of(work), "--random-weights", "--device", "cuda"]
        context = work.prompt_tokens + work.new_tokens
        sizes = ["--max-sequences", work.batch, "--max-context", context]
        flags = ["--speculate", "off", *work.flags.split()]
        said = submit(self.machine, requests, *model, *sizes, *flags).stderr
        (rate,) = re.findall(r"new tokens at ([\d.]+)/s", said)
        return f"{self.label}{float(rate):,.1f} new tokens/s, prompts and graph captures included"

    def workload_checks(self) -> Checks:
        yield "the first GPU's bandwidth and matrix rate", self.card
        for work in dict.fromkeys((self.main, DENSE, SMALL, SPARSE, LONG_PROMPT, BUSY)):
            yield str(work), partial(self.speed, work)
        yield f"{self.main.shape}, start to first token", partial(self.start_up, self.main)
        for work in (self.main, SPARSE):
            yield f"{work.shape}, op by op", partial(self.profile, work)
        for work in OTHERS:
            yield str(work), partial(self.speed, work)
        for work in (DELTA, LATENT):
            yield f"{work.shape}, op by op", partial(self.profile, work)
        for flags in SAMPLINGS:
            work = replace(TINY, batch=2) if self.machine.simulated else SAMPLED
            work = replace(work, flags=flags)
            yield str(work), partial(self.sampling, work)

    def last_tiles(self) -> int:
        return int(self.machine.run(self.machine.suites, "tiles"))

    def early_launches(self, work: Workload) -> str:
        """The last row of tiles runs the same kernels without PDL, so other tokens mean a race."""
        early = self.bench(work)
        late = self.bench(replace(work, flags=f"--gpu-tiles {self.last_tiles()}"))
        if early["checksum"] != late["checksum"]:
            raise AssertionError("its tokens differ from those without PDL")
        return f"{self.label}with: {show_rates(early)}; without: {show_rates(late)}"

    def sweep_tiles(self, work: Workload) -> str:
        last = self.last_tiles()
        lines = [f"{self.label}rows 0 to {last}", "| Row | Speed |", "|---|---|"]
        for row in range(last + 1):
            result = self.bench(replace(work, flags=f"--gpu-tiles {row}" if row else ""))
            lines.append(f"| {row} | {show_rates(result)} |")
        return "\n".join(lines)

    def switch_checks(self) -> Checks:
        alone = dict.fromkeys((self.main, self.sparse, SMALL, HYBRID))
        for work in alone:
            plain = replace(work, flags="--gpu-plain")
            yield f"{work.shape}, with and without PDL", partial(self.early_launches, work)
            yield str(plain), partial(self.speed, plain)
            deterministic = replace(work, flags="--deterministic")
            yield str(deterministic), partial(self.speed, deterministic)
        for work in alone:
            yield f"{work.shape} --gpu-tiles", partial(self.sweep_tiles, work)
        two_shot = [] if self.machine.simulated else [(BUSY, 8), (BUSY, 2)]
        for base, tp in ((self.main, 2), (self.main, 8), *two_shot, (self.main, 4)):
            for way in ("nccl", "oneshot"):
                work = replace(base, gib=base.gib + 2 * tp, tp=tp, flags=f"--allreduce {way}")
                yield str(work), partial(self.speed, work)

    def peer(self, python: str, work: Workload) -> str:
        script = Path(__file__).with_name("time_compiled.py")
        device = "cpu" if self.machine.simulated else "cuda"
        sizes = (work.batch, work.prompt_tokens, work.new_tokens)
        try:
            program, folder = shutil.which(python) or python, self.folder_of(work)
            output = self.machine.run(program, script, folder, device, *sizes, slow=True)
        except AssertionError as failure:  # which is no fault of infer's
            cause = re.findall(r"^\S*Error.*", str(failure), re.MULTILINE) or [failure]
            raise SkipError(f"it did not run: {cause[-1]}") from None
        result = json.loads(output.splitlines()[-1])
        label = "on the CPU, as a dry run: " if self.machine.simulated else ""
        return f"{label}{show_rates(result)}; {result['version']}"

    def peer_checks(self, python: str) -> Checks:
        for work in dict.fromkeys((self.main, DENSE, SMALL, BUSY, LONG_PROMPT, SPARSE)):
            yield f"transformers on {work}", partial(self.peer, python, work)
