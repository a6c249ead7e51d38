"""Kernels load before they wait for the kernel ahead, and store only after.

ptxas may reorder the loads and the wait, which only its machine code shows. This reads the code in
the built module. For the later GPUs it compiles matmul.cu, or with INFER_EVERY_KERNEL=1 every file.
"""

import os
import re
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

import pinned_package
from command import BUILD
from fixtures import ROOT

LATER_ARCHITECTURES = ("sm_100", "sm_120")
WAIT, TRIGGER = "ACQBULK", "PREEXIT"  # griddepcontrol.wait and .launch_dependents
STORE = r"(STG|ST|ATOMG?|REDG?)\b"
WIDE_LOAD, LOAD, COPY = r"LDG\..*128", r"LDG\b", r"LDGSTS\b"
READ_ONLY_LOAD = r"LDG\S*\.CONSTANT"  # ptxas takes its data as final, and may move it past a wait

# A pattern for some kernels' mangled names, how many it matches, and their fewest early loads.
EARLY_LOADS = (
    (r"small_matmulI.*Li8E", 2, WIDE_LOAD, 4),  # a whole chunk of weights
    (r"small_matmulI.*Li(16|32)E", 4, WIDE_LOAD, 8),
    (r"6decodeILi", 5, COPY, 8),  # a page of keys and values
    (r"8rms_norm", 2, LOAD, 8),  # gains
    (r"multiply_fewILi1E", 1, LOAD, 16),  # a router's weights, and gains
    (r"multiply_fewILi4E", 1, LOAD, 20),
    (r"12project_down", 1, WIDE_LOAD, 8),
    (r"project_unsortedILb0E", 1, COPY, 24),  # the down projection's first three buffers
    (r"16quantized_matmulI12fast", 10, WIDE_LOAD, 4),  # a whole chunk of codes
    (r"22tiled_quantized_matmulI12fast", 5, WIDE_LOAD, 4),
    (r"project_quantized_downI12fast", 5, WIDE_LOAD, 4),
    (r"6decodeE9scan_args", 1, LOAD, 16 + 3 + 2 * 15),  # state, constants and convolutions
    (r"10delta_rows", 1, WIDE_LOAD, 8),  # state
)


def find_nvcc():
    cache = (BUILD / "CMakeCache.txt").read_text(encoding="utf-8")
    return Path(re.search(r"^CMAKE_CUDA_COMPILER:\w+=(.+)$", cache, re.MULTILINE)[1])


def find_nvdisasm(nvcc):
    """A toolkit from Python's wheels may lack it."""
    if nvcc.with_name("nvdisasm").exists():
        return nvcc.with_name("nvdisasm")
    packages = pinned_package.site_packages("nvidia-cuda-nvdisasm==13.5.37")
    return next(packages.glob("nvidia/*/bin/nvdisasm"))


def cubins_in(module, architecture):
    """They are ELF files of their own, whose last part is a table of sections or of segments."""
    for found in re.finditer(rb"\x7fELF\x02.{13}\xbe\x00", module, re.DOTALL):
        start = found.start()
        segments, sections, _, _, segment_size, segment_count, section_size, section_count = (
            struct.unpack_from("<QQI5H", module, start + 32)
        )
        size = max(segments + segment_size * segment_count, sections + section_size * section_count)
        if f"-arch {architecture} ".encode() in module[start : start + size]:
            yield module[start : start + size]


def disassemble(nvdisasm, cubins):
    """Each kernel's lines, by its mangled name."""
    kernels = {}
    for cubin in cubins:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            Path(file.name).write_bytes(cubin)
            listing = subprocess.check_output([nvdisasm, "-c", file.name], text=True)
        parts = re.split(r"^\.text\.(.*):$", listing, flags=re.MULTILINE)[1:]
        for name, code in zip(parts[::2], parts[1::2], strict=True):
            lines = re.findall(r"^(\.L_\w+:)|/\*[0-9a-f]{4,}\*/\s+(.*?) *;", code, re.MULTILINE)
            kernels[name] = [label or instruction for label, instruction in lines]
    return kernels


def count(lines, opcode):
    return sum(bool(re.match(rf"(@\S+ +)?{opcode}", line)) for line in lines)


def before_the_wait(lines):
    """The lines that some path from the start reaches without a wait."""
    reached, starts = set(), [0]
    while starts:
        for index in range(starts.pop(), len(lines)):
            line = lines[index]
            if index in reached or line in (WAIT, "EXIT"):
                break
            reached.add(index)
            if branch := re.search(r"\bBRA\b.*`\((\S+)\)", line):
                starts.append(lines.index(f"{branch[1]}:"))
                if re.match(r"BRA(\.U)? `", line):
                    break
    return [lines[index] for index in sorted(reached)]


class MachineCode(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.nvcc = find_nvcc()
        cls.nvdisasm = find_nvdisasm(cls.nvcc)
        module = (BUILD / "libinfer-cuda.so").read_bytes()
        cls.built = disassemble(cls.nvdisasm, cubins_in(module, "sm_90"))

    def setUp(self):
        if not self.built:
            self.skipTest("this build has no uncompressed code for sm_90")

    def compile(self, source, architecture):
        includes = [f"-I{ROOT / folder}" for folder in ("include", "src", "kernels")]
        with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
            flags = ("-O3", "-DNDEBUG", "--fmad=false", f"-arch={architecture}", "-cubin")
            subprocess.run([self.nvcc, *includes, *flags, "-o", cubin.name, source], check=True)
            return Path(cubin.name).read_bytes()

    def check_order(self, kernels, early_loads):
        for name, lines in kernels.items():
            if count(lines, WAIT):
                with self.subTest(name):
                    self.assertEqual(count(before_the_wait(lines), f"({STORE}|{TRIGGER})"), 0)
                    self.assertTrue(count(lines, TRIGGER))
                    self.assertEqual(count(lines, READ_ONLY_LOAD), 0)
        for pattern, matches, opcode, least in early_loads:
            with self.subTest(pattern):
                chosen = [lines for name, lines in kernels.items() if re.search(pattern, name)]
                self.assertEqual(len(chosen), matches)
                for lines in chosen:
                    self.assertTrue(count(lines, WAIT))
                    self.assertGreaterEqual(count(before_the_wait(lines), opcode), least)

    def test_loads_come_before_the_wait_and_stores_after(self):
        self.check_order(self.built, EARLY_LOADS)

    def test_so_they_do_on_later_gpus(self):
        every = os.environ.get("INFER_EVERY_KERNEL") == "1"
        known = subprocess.check_output([self.nvcc, "--list-gpu-code"], text=True)
        for architecture in LATER_ARCHITECTURES:
            with self.subTest(architecture):
                if architecture not in known:
                    self.skipTest(f"this toolkit has no {architecture}")
                sources = (ROOT / "kernels/cuda").glob("*.cu" if every else "matmul.cu")
                cubins = [self.compile(source, architecture) for source in sources]
                wanted = [row for row in EARLY_LOADS if every or "small_matmul" in row[0]]
                self.check_order(disassemble(self.nvdisasm, cubins), wanted)

    def test_oneshot_loads_nothing_early_and_polls_at_system_scope(self):
        """The kernel ahead may be another of these, which has yet to switch the inbox's half."""
        chosen = [lines for name, lines in self.built.items() if "oneshot_links" in name]
        self.assertEqual(len(chosen), 2)
        for lines in chosen:
            self.assertEqual(count(before_the_wait(lines), LOAD), 0)
            self.assertTrue(count(lines, r"LDG\S*\.128\.STRONG\.SYS"))
            self.assertTrue(count(lines, r"STG\S*\.128\.STRONG\.SYS"))

    def test_each_load_of_a_prompts_keys_serves_all_the_queries_of_a_warp(self):
        """A tile of 64 keys. A load of keys or values, or of 16 queries, is 16 x 16 elements."""
        for head in (64, 96, 128):
            for fragments in (1, 2):
                name = f"11block_shapeILi{head}ELi{fragments}ELb0E"
                (lines,) = (lines for mangled, lines in self.built.items() if name in mangled)
                kv_loads = 2 * (64 // 16) * (head // 16)
                self.assertEqual(count(lines, "LDSM"), kv_loads + fragments * head // 16)
                self.assertEqual(count(lines, "HMMA"), 2 * fragments * kv_loads)
