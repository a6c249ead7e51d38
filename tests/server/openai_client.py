"""The official client, which is installed in the cache folder on first use."""

import importlib
import sys
from typing import Any

import pinned_package

PINNED = "openai==3.51.0"


def import_openai() -> Any:
    """The module. If it cannot be installed, the tests that need it are skipped."""
    sys.path.insert(0, str(pinned_package.site_packages(PINNED)))
    return importlib.import_module("openai")
