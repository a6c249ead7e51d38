"""libinfer.so and infer.h, as a program that links them sees them."""

import re
import subprocess
import unittest

from command import BUILD
from fixtures import ROOT

HEADER = ROOT / "include/infer.h"
LIBRARY = BUILD / "libinfer.so"


def output_of(*command):
    return subprocess.check_output(command, text=True)


def symbols(which):
    listing = output_of("nm", "--dynamic", "--just-symbols", which, LIBRARY)
    return {line.partition("@")[0] for line in listing.split()}


def declared_functions():
    code = output_of("cc", "-E", "-P", HEADER)
    statements = [statement for statement in code.split(";") if "typedef" not in statement]
    return set(re.findall(r"\b(infer_\w+)\s*\((?!\*)", ";".join(statements)))


class Library(unittest.TestCase):
    def test_it_exports_exactly_the_functions_of_the_header(self):
        self.assertIn("infer_generate", declared_functions())
        self.assertEqual(symbols("--defined-only"), declared_functions())

    def test_its_soname_is_that_of_the_first_release(self):
        self.assertRegex(output_of("objdump", "-p", LIBRARY), r"SONAME\s+libinfer\.so\.0\n")

    def test_it_starts_without_nvidias_libraries_or_mpi(self):
        for path in (LIBRARY, BUILD / "infer"):
            needed = re.findall(r"NEEDED\s+(\S+)", output_of("objdump", "-p", path))
            self.assertIn("libc.so.6", needed)
            self.assertNotRegex(" ".join(needed), r"cuda|cublas|nccl|libnv|mpi")

    def test_no_library_is_sought_in_the_working_folder(self):
        listing = output_of("objdump", "-p", BUILD / "infer", *BUILD.glob("libinfer*.so"))
        folders = ":".join(re.findall(r"R(?:UN)?PATH +(.*)", listing)).split(":")
        self.assertIn("$ORIGIN", folders)
        self.assertEqual([each for each in folders if not each.startswith(("/", "$ORIGIN"))], [])

    def test_it_never_exits_prints_or_handles_signals(self):
        forbidden = {"exit", "_exit", "abort", "signal", "sigaction"}
        forbidden |= {"stdout", "stderr", "printf", "__printf_chk", "puts", "putchar", "perror"}
        self.assertEqual(symbols("--undefined-only") & forbidden, set())

    def test_the_header_is_strict_c_and_cpp(self):
        strict = ["-fsyntax-only", "-Wall", "-Wextra", "-pedantic-errors", "-Werror"]
        for compiler, language, standard in (("cc", "c", "c99"), ("c++", "c++", "c++11")):
            command = [compiler, *strict, f"-std={standard}", "-x", language, HEADER]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            self.assertEqual((done.returncode, done.stderr), (0, ""))
