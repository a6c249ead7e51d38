"""The machine under test, and how a program is run on it."""

import math
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

HANG_SECONDS = 60  # past the deadline of infer's start-up test, whose message says more
SKIP_STATUS = 77
LOG_LINES = 40
GIB = 1 << 30
SIMULATED_MEMORY_MIB = 10240  # enough for the suite `far`


class SkipError(Exception):
    """The check could not be made, for this reason."""


# A check returns a remark and perhaps a table, or raises AssertionError or SkipError.
Checks = Iterator[tuple[str, Callable[[], str]]]


def wheel_folders(python: str) -> list[Path]:
    """Where this Python's wheels keep cuBLAS and NCCL, which the dynamic linker does not know.

    cuBLAS 12 is in nvidia/cublas/lib, cuBLAS 13 in nvidia/cu13/lib, and NCCL in nvidia/nccl/lib.
    """
    listing = [python, "-c", "import sys; print(*filter(None, sys.path), sep='\\n')"]
    places = subprocess.check_output(listing, text=True, timeout=HANG_SECONDS).splitlines()
    found = (
        library.parent
        for place in places
        for name in ("cublas", "nccl")
        for library in sorted(Path(place).glob(f"nvidia/*/lib/lib{name}.so*"))
    )
    return list(dict.fromkeys(found))


def evidence(heading: str, done: subprocess.CompletedProcess[str]) -> str:
    log = [*done.stdout.splitlines()[-LOG_LINES:], *done.stderr.splitlines()[-LOG_LINES:]]
    return "\n".join([heading, shlex.join(done.args), *log])


def run_for(
    seconds: float, command: list[str], environment: dict[str, str]
) -> tuple[subprocess.CompletedProcess[str], bool]:
    """Return all that the command wrote, and whether it ended within that time."""
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
    ):
        # Not a `with` block, which would wait for ever on a process stuck in the driver.
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            env=environment,
            start_new_session=True,
        )
        try:
            status, ended = process.wait(seconds), True
        except subprocess.TimeoutExpired:
            status, ended = -signal.SIGKILL, False
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        output.seek(0)
        errors.seek(0)
        return subprocess.CompletedProcess(command, status, output.read(), errors.read()), ended


class Machine:
    def __init__(self, build: Path, *, simulated: bool, libraries: Sequence[Path] = ()) -> None:
        self.simulated = simulated
        self.infer = build / ("infer-sim" if simulated else "infer")
        self.suites = build / "tests/cuda" / ("cuda_suites_sim" if simulated else "cuda_suites")
        self.ptx_test = build / "tests/sim/gpu_ptx_test"
        self.libraries = libraries
        self.environment = {"INFER_SIM_MEMORY_MIB": str(SIMULATED_MEMORY_MIB), **os.environ}
        folders = filter(None, [os.environ.get("LD_LIBRARY_PATH"), *map(str, libraries)])
        self.environment["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
        self.deadline = self.section_deadline = math.inf
        listing = [line.split(" ", 1) for line in self.run(self.suites, "gpus").splitlines()]
        self.free_bytes = [int(free) for free, _ in listing]
        self.gpus = [name for _, name in listing]
        driver = Path("/proc/driver/nvidia/version")
        self.driver = driver.read_text().splitlines() if driver.exists() else []

    def need_memory(self, gib: int, gpus: int = 1) -> None:
        if gpus > len(self.gpus):
            raise SkipError(f"it needs {gpus} GPUs")
        if min(self.free_bytes[:gpus]) * gpus < gib * GIB:
            raise SkipError(f"it needs {gib} GiB of free GPU memory")

    def execute(self, *words: object, slow: bool = False) -> subprocess.CompletedProcess[str]:
        """Run a command that must succeed.

        A `slow` one may take the rest of its section's time. Any other may outlast its section,
        so that a hang counts as a failure, and not as a want of time.
        """
        command = [str(word) for word in words]
        patience = math.inf if slow else HANG_SECONDS
        deadline = self.section_deadline if slow else self.deadline
        seconds = min(patience, deadline - time.monotonic())
        if seconds <= 0:
            raise SkipError("no time was left")
        if not Path(command[0]).exists():
            raise AssertionError(f"{command[0]} is missing: tools/test builds it, given CUDA")
        done, ended = run_for(seconds, command, self.environment)
        if not ended and seconds < patience:
            raise SkipError(evidence(f"time ran out after {seconds:.0f} s", done))
        if not ended:
            raise AssertionError(evidence(f"no end after {seconds} s", done))
        if done.returncode == SKIP_STATUS or "needs peer access" in done.stderr:
            said = (done.stdout + done.stderr).strip()
            raise SkipError(said.rpartition("\n")[2])  # notes come first
        if "the self-check turned off" in done.stderr:
            raise AssertionError(evidence("the self-check turned off a fast path", done))
        if done.returncode != 0:
            raise AssertionError(evidence(f"exit status {done.returncode}", done))
        return done

    def run(self, *words: object, slow: bool = False) -> str:
        return self.execute(*words, slow=slow).stdout

    def succeeds(self, *words: object, slow: bool = False) -> str:
        self.execute(*words, slow=slow)
        return ""


def need_host_memory(gib: int) -> None:
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < gib * GIB:
        raise SkipError(f"it needs {gib} GiB of host memory")
