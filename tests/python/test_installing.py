"""The launcher, and the messages for missing system libraries. .ci/wheel builds real wheels."""

import os
import re
import shutil
import subprocess
import sys

from python_case import run_script

import infer
from cli_case import CommandCase
from command import BUILD, INFER, Command
from fixtures import ROOT


class Installing(CommandCase):
    def install(self, site="lib/python3.14/site-packages"):
        """Lays the build's files out as pip does a wheel's."""
        self.site = self.scratch / site
        package = shutil.copytree(BUILD / "python/infer", self.site / "infer")
        for folder in ("lib", "bin"):  # the build's command looks beside itself
            shutil.copy(BUILD / "libinfer.so.0", package / folder)
        (self.site / f"infer-{infer.__version__}.dist-info").mkdir()
        (self.scratch / "bin").mkdir()
        return Command(shutil.copy(BUILD / "python/bin/infer", self.scratch / "bin"))

    def need_a_missing_library(self):
        for path in self.site.glob("infer/*/libinfer.so.0"):
            path.write_bytes(path.read_bytes().replace(b"libyaml-0.so.2", b"libyaml-0.so.9"))

    def test_one_version(self):
        wanted = f"infer {infer.__version__}\n"
        self.assertEqual(INFER.run("--version").stdout, wanted)
        self.assertEqual(Command(sys.executable).run("-m", "infer", "--version").stdout, wanted)
        (pattern,) = re.findall(r"^regex = '(.*)'", (ROOT / "pyproject.toml").read_text(), re.M)
        found = re.search(pattern, (ROOT / "CMakeLists.txt").read_text())
        self.assertEqual(found["value"], infer.__version__)

    def test_the_launcher_becomes_the_command(self):
        launcher = self.install()
        link = self.scratch / "a link"
        link.symlink_to(launcher.program)
        self.assert_fails(Command(link).attempt("--no such", "flag"), 2, "--no such")
        words = [link, "tokenize", "--model", ROOT / "tests/fixtures/byte-tokenizer"]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
            process.stdin.write(b"a" * (1 << 17))  # more than a pipe holds, so it has started
            process.stdin.flush()
            self.assertEqual(
                os.readlink(f"/proc/{process.pid}/exe"), f"{self.site}/infer/bin/infer"
            )

    def test_a_missing_library_names_its_package(self):
        launcher = self.install(".")
        self.need_a_missing_library()
        advice = "libyaml-0.so.9 is missing; install it with `sudo apt install libyaml-0-9`"
        self.assert_fails(launcher.attempt("--version"), 1, advice)
        done = run_script("", {"PYTHONPATH": str(self.site)})
        self.assertIn(f"ImportError: the system library {advice}", done.stderr)

    def test_the_build_names_every_missing_package(self):
        (self.scratch / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.22)\nproject(probe NONE)\n"
            f'include("{ROOT}/cmake/system_packages.cmake")\n'
        )
        words = ("-S", self.scratch, "-B", self.scratch / "build")
        hidden = {"PKG_CONFIG_LIBDIR": str(self.scratch), "PKG_CONFIG_PATH": ""}
        done = Command("cmake").attempt(*words, environment=hidden)
        self.assertEqual(done.returncode, 1)
        (named,) = re.findall(r"sudo apt install (.*)", done.stderr)
        self.assertIn("libyaml-dev", named)
        installer = (ROOT / "tools/install-packages").read_text()
        self.assertEqual([each for each in named.split() if each not in installer], [])
