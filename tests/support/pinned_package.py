"""Python packages that tests need, each installed in the cache folder on first use."""

import fcntl
import os
import subprocess
import sys
import unittest
from collections.abc import Sequence
from pathlib import Path

PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
JSONSCHEMA = "jsonschema==4.25.1"


def install(venv: Path, pinned: Sequence[str]) -> None:
    venv.mkdir(parents=True, exist_ok=True)
    with (venv / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test files run side by side
        if not (venv / "complete").exists():
            subprocess.run([sys.executable, "-m", "venv", venv], check=True)
            subprocess.run([venv / "bin/pip", "install", "--quiet", *pinned], check=True)
            (venv / "complete").touch()


def site_packages(*pinned: str) -> Path:
    """The folder that holds each `name==version`. If that fails, their tests are skipped."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    venv = cache / "infer" / "-".join([*pinned, PYTHON]).replace("==", "-")
    try:
        install(venv, pinned)
    except (OSError, subprocess.CalledProcessError) as cause:
        raise unittest.SkipTest(f"cannot install {' '.join(pinned)}: {cause}") from cause
    return venv / "lib" / PYTHON / "site-packages"
