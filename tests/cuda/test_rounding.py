"""The build keeps nvcc from fusing multiplies and adds, which --deterministic relies on.

The simulator never fuses them, so only the PTX shows it: ptxas may fuse those with no `.rn`.
"""

import json
import re
import shlex
import subprocess
import unittest

from command import BUILD


def ptx_of(source):
    """Compiled with the build's own flags."""
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    (entry,) = [each for each in entries if each["file"].endswith(f"kernels/cuda/{source}")]
    words = shlex.split(entry["command"])
    flags = [word for word in words[: words.index("-c")] if "generate-code" not in word]
    command = [*flags, "-arch=sm_90", "-ptx", entry["file"], "-o", "-"]
    return subprocess.check_output(command, cwd=entry["directory"], text=True)


class Rounding(unittest.TestCase):
    def test_each_multiply_and_add_is_rounded_alone(self):
        found = set(re.findall(r"\b(?:add|sub|mul)\S*\.f32\b", ptx_of("rope.cu")))
        self.assertLessEqual({"add.rn.f32", "mul.rn.f32"}, found)
        self.assertEqual([opcode for opcode in found if ".rn" not in opcode], [])
