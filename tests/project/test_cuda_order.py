"""The files of the CUDA host code depend one way: no cycle of includes or calls."""

import graphlib
import re
import subprocess
import unittest
from pathlib import PurePosixPath

from command import BUILD
from fixtures import ROOT

FOLDER = ROOT / "src/backend/cuda"
ARCHIVE = BUILD / "src/backend/cuda/libinfer_cuda_host.a"


def includes():
    """Each (user, used). A source file and its header count as one, by their stem."""
    for path in FOLDER.glob("*.[ch]"):
        for name in re.findall(r'^#include "(.+)"', path.read_text(encoding="utf-8"), re.MULTILINE):
            if FOLDER in ((FOLDER / name).parent, (ROOT / "src" / name).parent):
                yield path.stem, PurePosixPath(name).stem


def calls():
    """The same, from the symbols that one object file leaves undefined and another defines."""
    listing = subprocess.check_output(["nm", "-A", "-P", "--extern-only", ARCHIVE], text=True)
    symbols = re.findall(r"\[(\w+)\.c\.o\]: (\S+) (\w)", listing)
    homes = {symbol: file for file, symbol, kind in symbols if kind in "TDRB"}  # not weak
    return [(file, homes[symbol]) for file, symbol, _ in symbols if symbol in homes]


def find_cycle(uses):
    order = graphlib.TopologicalSorter()
    for user, used in uses:
        if user != used:
            order.add(user, used)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


class Order(unittest.TestCase):
    def test_includes_have_no_cycle(self):
        uses = set(includes())
        self.assertIn(("rank", "group"), uses)
        self.assertIsNone(find_cycle(uses))
        self.assertIsNotNone(find_cycle({*uses, ("group", "step")}))

    @unittest.skipUnless(ARCHIVE.exists(), "the host code is built only with CUDA's headers")
    def test_calls_have_no_cycle(self):
        uses = set(calls())
        self.assertIn(("step", "graph"), uses)
        self.assertIsNone(find_cycle({*uses, *includes()}))
        self.assertIsNotNone(find_cycle({*uses, ("rank", "step")}))
