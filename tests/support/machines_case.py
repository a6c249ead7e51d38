"""What the tests under Open MPI share."""

import os
import shutil
import subprocess
import sys
import unittest
from collections.abc import Sequence

from cli_case import CommandCase
from command import BUILD, HANG_SECONDS
from fixtures import ROOT

sys.path.insert(0, str(ROOT / "tools"))

from cluster.hosts import MPI_AS_ROOT, has_open_mpi_4, one_process_each

INFER = BUILD / "infer"
# The processes talk through memory.
ON_THIS_HOST = "--oversubscribe --mca pml ob1 --mca btl vader,self"
# Otherwise mpirun pauses for two seconds after a failure.
NO_PAUSE = "--mca odls_base_sigkill_timeout 0"


def on_loopback() -> str:
    """Open MPI 5's launcher refuses loopback on a host that has another interface."""
    return "--mca oob_tcp_if_include lo" if has_open_mpi_4() else ""


def said(output: str) -> list[str]:
    """infer's own lines, without the launcher's."""
    return [line for line in output.splitlines() if line.startswith("infer: ")]


@unittest.skipUnless(
    shutil.which("mpirun") and (BUILD / "libinfer-mpi.so").exists(), "Open MPI is not installed"
)
class MachinesCase(CommandCase):
    def launch(
        self, *commands: Sequence[object], stdin: str = "", options: str = "--bind-to none"
    ) -> subprocess.CompletedProcess[str]:
        """Runs a process of each command."""
        options = f"{ON_THIS_HOST} {on_loopback()} {NO_PAUSE} {options}"
        return subprocess.run(
            ["mpirun", *options.split(), *one_process_each(commands)],
            input=stdin,
            env={**os.environ, **MPI_AS_ROOT, "HF_HUB_OFFLINE": "1", "TMPDIR": str(self.scratch)},
            capture_output=True,
            encoding="utf-8",
            timeout=HANG_SECONDS,
            check=False,
        )

    def on_machines(
        self, count: int, command: Sequence[object], stdin: str = ""
    ) -> subprocess.CompletedProcess[str]:
        done = self.launch(*[[*command, "--machines", count]] * count, stdin=stdin)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done

    def assert_refused(
        self, done: subprocess.CompletedProcess[str], status: int, *words: str
    ) -> None:
        """One line gives the cause, and there is no result."""
        self.assertEqual((done.returncode, done.stdout.strip()), (status, ""), done.stderr)
        self.assertEqual(len(said(done.stderr)), 1, done.stderr)
        for word in words:
            self.assertIn(word, said(done.stderr)[0])
