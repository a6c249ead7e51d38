"""What version 0.1.0 gave its users. Its own program wrote the samples: never make them again."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fixtures import ROOT

RELEASE = Path(__file__).resolve().with_name("0.1.0")


def samples(name: str) -> dict[str, Any]:
    content: dict[str, Any] = json.loads((RELEASE / name).read_text())
    return content


@contextlib.contextmanager
def at_root() -> Iterator[None]:
    """The samples name models and plans by their paths in the project."""
    earlier = Path.cwd()
    os.chdir(ROOT)
    try:
        yield
    finally:
        os.chdir(earlier)
