"""Each set of CPU kernels that this machine can run gives transformers' logits."""

import platform
import unittest
from pathlib import Path

import fixtures
from command import IN_FLOAT32, ON_CPU


class KernelSets(unittest.TestCase):
    def check(self, kernels, needs=()):
        if missing := set(needs) - set(Path("/proc/cpuinfo").read_text().split()):
            self.skipTest(f"this CPU lacks {', '.join(sorted(missing))}")
        for model in fixtures.models():
            for command, tp, step_tokens in (
                (IN_FLOAT32, 1, 512),
                (IN_FLOAT32, 3, 1),
                (ON_CPU, 2, 29),
                (ON_CPU, 1, 1),
            ):
                flags = ["--cpu-kernels", kernels, "--tp", tp, "--step-tokens", step_tokens]
                with self.subTest(model.name, flags=[*command.flags, *flags]):
                    logits = command.logits(model.folder, model.tokens, *flags)
                    model.check(logits, float32=command is IN_FLOAT32)

    def test_reference(self):
        self.check("reference")

    if platform.machine() == "aarch64":

        def test_neon(self):
            self.check("neon")

    def test_avx2(self):
        self.check("avx2", needs=["avx2", "fma", "f16c"])

    def test_avx512(self):
        self.check("avx512", needs=["avx2", "fma", "f16c", "avx512f", "avx512bw"])
