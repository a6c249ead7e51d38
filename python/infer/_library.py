"""Finds and loads the shared libraries."""

import ctypes
import importlib
import re
import sys
from pathlib import Path


def packaged(name: str) -> Path:
    """A file that the build added. An editable install keeps those in a second folder."""
    for folder in sys.modules[__name__.rpartition(".")[0]].__path__:
        if (path := Path(folder, name)).exists():
            return path.resolve()
    raise ImportError(f"infer's {name} has not been built; install the package with `pip install`")


def explain(failure: OSError) -> str:
    """Names the package to install, if a system library is what the dynamic linker lacks."""
    missing = re.match(r"((\S+)\.so\.(\d+)): cannot open shared object file", str(failure))
    for row in packaged("system_packages.txt").read_text().splitlines():
        if missing and row.split()[2:3] == [missing[2]]:
            return (
                f"the system library {missing[1]} is missing; install it with `sudo apt install "
                f"{row.split()[3]}{missing[3]}` or `sudo dnf install '{missing[1]}()(64bit)'`"
            )
    return f"infer's library did not load: {failure}"


def load() -> ctypes.CDLL:
    """The glue, through which libinfer's functions are found too."""
    # conda's Python has a newer OpenSSL of its own, and cannot import ssl once the system's is in.
    importlib.import_module("hashlib")
    glue = packaged("lib/libinfer-python.so")
    try:
        ctypes.CDLL(str(glue.with_name("libinfer.so.0")))  # and not one from LD_LIBRARY_PATH
        return ctypes.CDLL(str(glue))
    except OSError as failure:
        raise ImportError(explain(failure)) from None
