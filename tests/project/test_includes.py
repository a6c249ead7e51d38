"""Includes point one way, from the command down to the kernels."""

import re
import unittest
from pathlib import PurePosixPath

from fixtures import ROOT

BASE = ("include/", "src/base/")
KERNEL_BASE = (
    "include/infer.h",
    "kernels/sample.h",
    "kernels/sample_search.h",
    "kernels/operands.h",
    "kernels/pointwise.h",
    "kernels/random_weight.h",
    "kernels/scaling.h",
    "src/base/block_limits.h",
    "src/base/dtype.h",
    "src/base/format.h",
    "src/base/numbers.h",
)
# What each folder may include besides itself. A file obeys the first folder that it is in.
ALLOWED = {
    "include/": (),
    "kernels/cpu/": KERNEL_BASE,
    "kernels/cuda/": KERNEL_BASE,
    "kernels/": KERNEL_BASE,
    "src/base/": BASE,
    "src/checkpoint/": BASE,
    "src/text/": BASE,
    "src/grammar/": (*BASE, "src/text/"),
    "src/markup/": (*BASE, "src/text/", "src/grammar/"),
    "src/graph/": (*BASE, "kernels/operands.h"),
    "src/readers/": (*BASE, "src/checkpoint/", "src/graph/", "kernels/random_weight.h"),
    "src/ops/": (*BASE, "src/graph/"),
    "src/models/": (*BASE, "src/graph/", "src/checkpoint/", "src/readers/quantization.h"),
    "src/plan/": (
        *BASE,
        "src/graph/",
        "src/ops/",
        "src/readers/formats.h",
        "src/readers/quantizer.h",
    ),
    "src/backend/": (*BASE, "kernels/"),
    "src/machines/": (*BASE, "src/backend/peers.h"),
    "src/runtime/": (
        *BASE,
        *("src/graph/", "src/plan/", "src/checkpoint/", "src/readers/", "src/backend/"),
        "src/ops/work.h",
        "kernels/sample_search.h",
    ),
    "src/speculation/": BASE,
    "src/engine/": (
        *BASE,
        *("src/checkpoint/", "src/text/", "src/markup/", "src/graph/", "src/models/"),
        *("src/grammar/", "src/plan/", "src/backend/", "src/runtime/", "src/speculation/"),
        "src/machines/",
    ),
    "src/search/": (
        *BASE,
        *("src/ops/", "src/readers/", "src/backend/", "src/runtime/", "src/engine/"),
        "src/plan/yaml_tree.h",
    ),
    "src/hub/": (*BASE, "src/checkpoint/weight_files.h"),
    "src/frontend/": BASE,
    "src/server/": (*BASE, "src/frontend/"),
    "src/cli/batch/": (*BASE, "src/frontend/", "src/cli/", "src/server/"),
    "src/cli/": (
        *BASE,
        *("src/frontend/", "src/hub/hub.h", "src/server/server.h", "src/plan/yaml_tree.h"),
    ),
}
# The only places that may include each outside library.
LIBRARY_USERS = {
    "cjson": ("src/base/json.c",),
    "yaml": ("src/plan/",),
    "pcre2": ("src/text/", "src/readers/names.c"),
    "microhttpd": ("src/server/",),
    "mpi": ("src/machines/mpi/",),
    "curl": ("src/hub/",),
    "histedit": ("src/cli/generate/",),
    "openssl": ("src/frontend/", "src/server/", "src/hub/", "src/cli/batch/"),
    "cuda|cublas|nccl": ("src/backend/cuda/", "kernels/cuda/"),
}


def includes():
    """Each (file, name that it includes) of the product."""
    for top in ("include", "src", "kernels"):
        for path in sorted((ROOT / top).rglob("*")):
            if path.suffix in (".c", ".h", ".cu", ".cuh"):
                text = path.read_text(encoding="utf-8")
                for name in re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', text, re.MULTILINE):
                    yield path.relative_to(ROOT).as_posix(), name


def resolve(file, name):
    """The project's file that the compiler would find, or None."""
    for folder in (PurePosixPath(file).parent, "include", "src", "kernels"):
        path = (ROOT / folder / name).resolve()
        if path.is_file():
            return path.relative_to(ROOT).as_posix()
    return None


def fault(file, name):
    folder = next((folder for folder in ALLOWED if file.startswith(folder)), None)
    if folder is None:
        return f"{file} is in no known layer"
    if target := resolve(file, name):
        allowed = target.startswith((folder, *ALLOWED[folder]))
    else:
        allowed = all(
            file.startswith(users)
            for library, users in LIBRARY_USERS.items()
            if re.match(library, name, re.IGNORECASE)
        )
    return None if allowed else f"{file} may not include {name}"


class Includes(unittest.TestCase):
    maxDiff = None

    def test_the_product_obeys_the_layers(self):
        found = list(includes())
        self.assertIn(("src/base/json.c", "base/json.h"), found)
        self.assertEqual([message for pair in found if (message := fault(*pair))], [])

    def test_wrong_includes_are_noticed(self):
        for file, name in (
            ("src/cli/main.c", "backend/backend.h"),
            ("src/hub/hub.c", "cli/console.h"),
            ("src/server/http.c", "cli/console.h"),
            ("src/base/json.c", "../backend/comm.h"),
            ("kernels/cpu/any.c", "base/error.h"),
            ("src/text/any.c", "cjson/cJSON.h"),
            ("src/engine/any.c", "cuda_runtime.h"),
            ("src/elsewhere/any.c", "stdio.h"),
        ):
            self.assertIsNotNone(fault(file, name), f"{file}: {name}")
