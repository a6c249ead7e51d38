"""What the tests of the command line share."""

import tempfile
import unittest
from pathlib import Path
from subprocess import CompletedProcess

import fixtures

FIXTURE = fixtures.named("llama-odd-heads")
MODEL = ("--model", FIXTURE.folder)


class CommandCase(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)

    def assert_fails(self, done: CompletedProcess[str], status: int, *words: str) -> None:
        """The last line of standard error gives the cause, and there is no result."""
        self.assertEqual((done.returncode, done.stdout), (status, ""), done.stderr)
        cause = done.stderr.splitlines()[-1]
        self.assertTrue(cause.startswith("infer: "), cause)
        for word in words:
            self.assertIn(word, cause)
