"""What the tests of the Python package share. They import it from the build folder."""

import os
import subprocess
import sys
import textwrap
from collections.abc import Mapping

import pinned_package
from cli_case import FIXTURE
from command import HANG_SECONDS
from fixtures import ROOT

PINNED = ("huggingface_hub==2.9.0", "numpy==2.2.6", "pydantic==2.14.4", "tqdm==4.70.2")
MODEL = FIXTURE.folder
TEMPLATE = ROOT / "tests/server/template.jinja"
PREAMBLE = f"""\
import os, sys, infer
def load(**settings):
    return infer.LLM({str(MODEL)!r}, device="cpu", threads=1, **settings)
"""


def use_dependencies() -> None:
    """The package imports them only when it needs them."""
    folder = str(pinned_package.site_packages(*PINNED))
    if folder not in sys.path:
        sys.path.insert(0, folder)


def script(text: str) -> list[str]:
    """The command that runs it in a new interpreter, where `load()` gives an LLM."""
    return [sys.executable, "-c", PREAMBLE + textwrap.dedent(text)]


def script_environment(variables: Mapping[str, str] | None = None) -> dict[str, str]:
    return {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **(variables or {})}


def run_script(
    text: str, variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        script(text),
        env=script_environment(variables),
        capture_output=True,
        encoding="utf-8",
        timeout=HANG_SECONDS,
        check=False,
    )
