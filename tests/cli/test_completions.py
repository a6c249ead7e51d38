"""The Tab key, in the real shells on a terminal."""

import os
import pty
import re
import select
import shutil
import signal
import unittest
from contextlib import contextmanager

from cli_case import CommandCase
from command import HANG_SECONDS, INFER

# What is typed before Tab, and the line after it.
CASES = {
    "infer se": "infer serve",
    "infer help perp": "infer help perplexity",
    "infer serve --tensor-p": "infer serve --tensor-parallel-size",
    "infer plan --sv": "infer plan --svg",
    "infer serve --sv": "infer serve --sv",
    "infer --temp": "infer --temperature",
    "infer --tp 2 --device cu": "infer --tp 2 --device cuda",
    "infer serve --speculate ng": "infer serve --speculate ngram",
    "infer serve --tp a": "infer serve --tp auto",
    "infer plan --quantize=int4 --dtype=f": "infer plan --quantize=int4 --dtype=float32",
    "infer plan --sharding my-p": "infer plan --sharding my-plan.yaml",
    "infer plan --sharding two": r"infer plan --sharding two\ words.yaml",
    "infer plan -m my-": "infer plan -m my-model",
    "infer serve my-": "infer serve my-model",
    "infer ./my-": "infer ./my-model",
    "infer serve --port my-": "infer serve --port my-",
    "infer perplexity my-p": "infer perplexity my-plan.yaml",
    "infer completions z": "infer completions zsh",
}
# Ctrl-A goes to the line's start, where a command is put that prints the rest of it.
SHOW_LINE = "\t\x01printf '<%q>' \x05; echo done$?\n"


@contextmanager
def terminal(words, folder):
    process, master = pty.fork()
    if process == 0:
        os.chdir(folder)
        os.execvpe(words[0], words, {"PATH": os.environ["PATH"], "TERM": "dumb", "HOME": folder})

    def send(keys):
        """Types keys that end with `echo done$?`, and returns all that was shown."""
        os.write(master, keys.encode())
        shown = ""
        while not re.search(r"done\d+\s+READY>", shown):
            if not select.select([master], [], [], HANG_SECONDS)[0]:
                raise AssertionError(f"no answer to {keys!r}: {shown!r}")
            shown += os.read(master, 1 << 16).decode()
        return shown

    try:
        yield send
    finally:
        os.kill(process, signal.SIGKILL)
        os.waitpid(process, 0)
        os.close(master)


class Shells(CommandCase):
    def check(self, words, setup, cases):
        (self.scratch / "my-model").mkdir(exist_ok=True)
        (self.scratch / "my-plan.yaml").touch()
        (self.scratch / "two words.yaml").touch()
        with terminal(words, str(self.scratch)) as send:
            send(f"PS1='READY>'; {setup}; echo done$?\n")
            for typed in cases:
                with self.subTest(typed):
                    shown = re.findall(r"<([^%<>]+)>", send(typed + SHOW_LINE))
                    self.assertEqual(" ".join(shown).rstrip("/="), CASES[typed])

    def test_bash(self):
        setup = f"source <('{INFER.program}' completions bash)"
        self.check(["bash", "--norc", "--noprofile"], setup, CASES)

    @unittest.skipUnless(shutil.which("zsh"), "zsh is not installed")
    def test_zsh(self):
        (self.scratch / "_infer").write_text(INFER.run("completions", "zsh").stdout)
        start = "unsetopt prompt_sp prompt_cr; bindkey -e; autoload compinit"
        self.check(["zsh", "-f"], f"{start}; fpath+=($PWD); compinit -u -D", CASES)
        self.check(["zsh", "-f"], f"{start}; compinit -u -D; source _infer", list(CASES)[:3])
