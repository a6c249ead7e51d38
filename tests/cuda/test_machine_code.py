"""With --gpu-pdl, kernels load before they wait for the kernel ahead.

ptxas may reorder the loads and the wait, which only its machine code shows.
"""

import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import pinned_package
from command import BUILD
from fixtures import ROOT

ARCHITECTURES = ("sm_90", "sm_100", "sm_120")
WAIT, TRIGGER = "ACQBULK", "PREEXIT"  # griddepcontrol.wait and .launch_dependents


def find_nvcc():
    cache = (BUILD / "CMakeCache.txt").read_text(encoding="utf-8")
    return Path(re.search(r"^CMAKE_CUDA_COMPILER:\w+=(.+)$", cache, re.MULTILINE)[1])


def find_nvdisasm(nvcc):
    """A toolkit from Python's wheels may lack it."""
    if nvcc.with_name("nvdisasm").exists():
        return nvcc.with_name("nvdisasm")
    packages = pinned_package.site_packages("nvidia-cuda-nvdisasm==13.5.37")
    return next(packages.glob("nvidia/*/bin/nvdisasm"))


class EarlyLoads(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.nvcc = find_nvcc()
        cls.nvdisasm = find_nvdisasm(cls.nvcc)

    def kernels_of(self, source, architecture):
        """The opcodes of each kernel in the file, in order."""
        if architecture not in subprocess.check_output([self.nvcc, "--list-gpu-code"], text=True):
            self.skipTest(f"this toolkit has no {architecture}")
        includes = [f"-I{ROOT / folder}" for folder in ("include", "src", "kernels")]
        path = ROOT / "kernels/cuda" / source
        with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
            flags = ("-O3", "-DNDEBUG", f"-arch={architecture}", "-cubin", "-o", cubin.name)
            subprocess.run([self.nvcc, *includes, *flags, path], check=True)
            listing = subprocess.check_output([self.nvdisasm, "-c", cubin.name], text=True)
        return [
            re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+\s+)?([\w.]+)", code)
            for code in re.split(r"^\.text\..*:$", listing, flags=re.MULTILINE)[1:]
        ]

    def test_weights_are_loaded_before_the_wait(self):
        for architecture in ARCHITECTURES:
            with self.subTest(architecture):
                kernels = self.kernels_of("matmul.cu", architecture)
                self.assertEqual(len(kernels), 6)
                for opcodes in kernels:
                    early = opcodes[: opcodes.index(WAIT)]
                    loads = [opcode for opcode in early if re.match(r"LDG\..*128", opcode)]
                    self.assertIn(len(loads), (4, 8))  # a whole chunk
                    self.assertFalse([opcode for opcode in early if opcode.startswith("STG")])
                    self.assertNotIn(TRIGGER, early)
                    self.assertIn(TRIGGER, opcodes)

    def test_cached_keys_are_loaded_before_the_wait(self):
        kernels = self.kernels_of("decode.cu", "sm_90")
        self.assertEqual(len(kernels), 3)
        for opcodes in kernels:
            early = opcodes[: opcodes.index(WAIT)]
            self.assertTrue(any(opcode.startswith("LDGSTS") for opcode in early))
