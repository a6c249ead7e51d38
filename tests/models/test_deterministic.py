"""Runs repeat bit for bit, and with --deterministic at any ranks, threads and step size."""

import unittest

import fixtures
from command import IN_FLOAT32, ON_CPU


def bits(logits):
    return b"".join(row.tobytes() for row in logits)


class Deterministic(unittest.TestCase):
    def check(self, command, *flags):
        for model in fixtures.models():
            run = (model.folder, model.tokens, "--deterministic", *flags)
            with self.subTest(model.name):
                alone = command.logits(*run, "--threads", 1)
                model.check(alone, float32=command is IN_FLOAT32)
                for tp, threads in ((1, 3), (2, 2), (3, 7), (8, 8)):
                    split = command.logits(*run, "--tp", tp, "--threads", threads)
                    self.assertTrue(bits(split) == bits(alone), f"--tp {tp} --threads {threads}")

    def test_default_precision(self):
        self.check(ON_CPU)

    def test_float32_in_short_steps(self):
        self.check(IN_FLOAT32, "--step-tokens", 13)

    def test_the_size_of_a_step_changes_no_bit(self):
        for model in fixtures.models():
            run = (model.folder, model.tokens, "--deterministic", "--threads", 1)
            whole, stepwise = ON_CPU.logits(*run), ON_CPU.logits(*run, "--step-tokens", 1)
            self.assertTrue(bits(whole) == bits(stepwise), model.name)

    def test_one_command_repeats_without_the_flag(self):
        model = fixtures.named("llama-odd-heads")
        run = (model.folder, model.tokens, "--tp", 3, "--threads", 6)
        self.assertEqual(len({bits(ON_CPU.logits(*run)) for _ in range(4)}), 1)
