"""An installed copy, moved to another prefix, as its users meet it; and the packages."""

import os
import re
import shlex
import shutil
import subprocess
import tarfile
import tempfile
import unittest
from pathlib import Path

import fixtures
from command import BUILD, HANG_SECONDS, INFER

MODEL = fixtures.named("llama-odd-heads").folder
JOB = ("--model", MODEL, "--tp", 2, "--raw", "-p", "héllo", "--temperature", 0, "--max-tokens", 32)
HAS_MODULE = (BUILD / "libinfer-cuda.so").exists()


def attempt(*words, **variables):
    environment = {**os.environ, "LD_LIBRARY_PATH": "", **variables}
    return subprocess.run(
        [str(word) for word in words],
        env={name: str(value) for name, value in environment.items()},
        cwd="/",
        capture_output=True,
        encoding="utf-8",
        timeout=HANG_SECONDS,
        check=False,
    )


def run(*words, **variables):
    done = attempt(*words, **variables)
    if done.returncode != 0:
        raise AssertionError(f"{shlex.join(done.args)}\n{done.stdout}{done.stderr}")
    return done.stdout


class Installed(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.scratch = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.scratch)
        run("cmake", "--install", BUILD, "--prefix", cls.scratch / "first")
        cls.prefix = (cls.scratch / "first").rename(cls.scratch / "moved")
        cls.libraries = next(cls.prefix.rglob("libinfer.so")).parent
        cls.examples = cls.prefix / "share/doc/infer/examples"
        cls.wanted = run(INFER.program, *JOB)

    def test_the_command_uses_its_own_library_and_plans(self):
        program = self.prefix / "bin/infer"
        self.assertRegex(run("ldd", program), re.escape(str(self.prefix)) + r"/\S*libinfer\.so")
        plan = self.prefix / "share/infer/configs/tp_sharding.yaml"
        self.assertGreater(len(self.wanted), 1)
        self.assertEqual(run(program, *JOB), self.wanted)
        self.assertIn("manual", run(program, "plan", "-m", MODEL, "--tp", 2, "--sharding", plan))

    def test_completions_are_where_the_shells_look(self):
        paths = {"bash": "bash-completion/completions/infer", "zsh": "zsh/site-functions/_infer"}
        for shell, path in paths.items():
            script = (self.prefix / "share" / path).read_text()
            self.assertEqual(script, run(INFER.program, "completions", shell))

    @unittest.skipUnless(HAS_MODULE, "the CUDA module is not built")
    def test_the_command_loads_the_module_beside_its_library(self):
        driver = self.scratch / "driver"
        driver.mkdir()
        shutil.copy(BUILD / "libinfer.so", driver / "libcuda.so.1")  # it has only to load
        variables = {"LD_LIBRARY_PATH": driver, "LD_DEBUG": "files"}
        said = attempt(self.prefix / "bin/infer", *JOB, **variables).stderr
        self.assertRegex(said, rf"calling init: {re.escape(str(self.prefix))}/\S*libinfer-cuda\.so")

    def test_the_example_through_pkg_config(self):
        path = self.libraries / "pkgconfig"
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", "infer", PKG_CONFIG_PATH=path))
        program = self.scratch / "embed"
        run("cc", "-Wall", "-Wextra", "-Werror", self.examples / "embed.c", *flags, "-o", program)
        self.assertEqual(run(program, MODEL, "héllo", LD_LIBRARY_PATH=self.libraries), self.wanted)
        done = attempt(program, self.scratch, "a", LD_LIBRARY_PATH=self.libraries)
        self.assertEqual(done.returncode, 1)
        self.assertIn("tokenizer.json", done.stderr)

    def test_the_example_through_find_package(self):
        build = self.scratch / "build"
        run("cmake", "-S", self.examples, "-B", build, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        run("cmake", "--build", build)
        self.assertEqual(run(build / "embed", MODEL, "héllo"), self.wanted)

    def test_the_man_page_has_every_command_and_flag(self):
        page = (self.prefix / "share/man/man1/infer.1").read_text().replace("\\-", "-")
        commands = re.findall(r"^  ([a-z]+)  ", INFER.run("--help").stdout, re.MULTILINE)
        self.assertIn("plan", commands)
        for command in commands:
            self.assertIn(f".B {command}\n", page)
            for flag in re.findall(r"--[a-z-]+", INFER.run(command, "--help").stdout):
                self.assertIn(f"\\&{flag}\\fR", page)


class Packages(unittest.TestCase):
    def package(self, generator, pattern):
        scratch = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, scratch)
        # Told of another generator, CPack does not run make in a build that other tests are using.
        flags = ["-G", generator, "-B", scratch, "-D", "CPACK_CMAKE_GENERATOR=Ninja"]
        run("cpack", "--config", BUILD / "CPackConfig.cmake", *flags)
        (path,) = scratch.glob(pattern)
        return path

    def test_the_archive_is_one_folder(self):
        with tarfile.open(self.package("TGZ", "*.tar.gz")) as archive:
            names = archive.getnames()
        (top,) = {name.split("/")[0] for name in names}
        self.assertIn(f"{top}/bin/infer", names)

    @unittest.skipUnless(shutil.which("dpkg-shlibdeps"), "Debian's tools are not installed")
    def test_the_deb_needs_nothing_of_nvidias(self):
        deb = self.package("DEB", "*.deb")
        depends = run("dpkg-deb", "--field", deb, "Depends")
        for name in ("libc6", "libcurl", "libedit", "libyaml"):
            self.assertIn(name, depends)
        self.assertNotRegex(depends, "cuda|cublas|nccl|nvidia|infer")
        contents = run("dpkg-deb", "--contents", deb)
        self.assertIn("./usr/bin/infer\n", contents)
        self.assertEqual("libinfer-cuda.so" in contents, HAS_MODULE)
