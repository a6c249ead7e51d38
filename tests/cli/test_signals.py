"""A signal ends any phase, even one that would never end, and leaves nothing behind."""

import fcntl
import os
import pty
import select
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE

from cli_case import FIXTURE, CommandCase
from command import HANG_SECONDS, INFER, preloading
from model_copy import WEIGHTS, ModelCopy

ENDLESS = 1 << 19  # tokens
LONG_TEXT = "a b " * (ENDLESS // 4)  # more than a pipe holds
DECODE = ("--tokens", 1, "--max-tokens", ENDLESS, "--ignore-eos")


class Signals(CommandCase):
    def setUp(self):
        super().setUp()
        self.copy = ModelCopy(FIXTURE, self.scratch / "model")
        self.copy.configure(max_position_embeddings=2 * ENDLESS)
        self.logits = ("logits", "--output", self.scratch / "logits.npy")

    @contextmanager
    def ended_by(self, number, *words, stall=None, stderr=PIPE, launcher=()):
        """Starts the command, and sends the signal once the block has ended."""
        flags = ("--model", self.copy.folder, "--tp", 2, "--dtype", "float32", "--verbose")
        preload = preloading("cli", f"stall_{stall}") if stall else {}
        with subprocess.Popen(
            [str(word) for word in (*launcher, INFER.program, *words, *flags)],
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=stderr,
            text=True,
            env={**os.environ, **preload},
            start_new_session=True,
        ) as process:
            try:
                yield process
                process.send_signal(number)
                self.assertEqual(process.wait(HANG_SECONDS), 128 + number)
            finally:
                process.kill()
        self.assertRaises(ProcessLookupError, os.killpg, process.pid, 0)  # it has no children
        self.assertEqual(list(self.scratch.iterdir()), [self.copy.folder])

    def await_line(self, process, sign):
        self.assertTrue(any(sign in said for said in process.stderr), sign)

    def test_while_reading_standard_input(self):
        for words in ((), self.logits, ("perplexity", "-"), ("--prompts", "-"), ("tokenize",)):
            with self.subTest(words), self.ended_by(signal.SIGINT, *words) as process:
                process.stdin.write(LONG_TEXT)
                process.stdin.flush()

    def test_while_starting(self):
        for phase, function, flags in (
            ("tokenizing", "pcre2_match_8", ()),
            ("loading", "madvise", ()),
            ("making weights", "ilogb", ("--random-weights",)),
        ):
            words = (*self.logits, "--prompt", "hello", *flags)
            with self.subTest(phase), self.ended_by(signal.SIGINT, *words, stall=function) as run:
                self.await_line(run, "stalled")

    def test_a_slow_load_shows_its_progress(self):
        reader, screen = pty.openpty()
        self.addCleanup(os.close, reader)
        self.addCleanup(os.close, screen)
        words = (*self.logits, "--prompt", "hello")  # so small that only the loader calls madvise
        with self.ended_by(signal.SIGINT, *words, stall="madvise", stderr=screen):
            shown = b""
            while b"B  loading" not in shown:
                self.assertTrue(select.select([reader], [], [], HANG_SECONDS)[0], shown)
                shown += os.read(reader, 4096)

    def test_while_computing(self):
        for words, text in (
            (("--raw",), LONG_TEXT),
            (self.logits, LONG_TEXT),
            (("perplexity", "-", "--max-context", ENDLESS), LONG_TEXT),
            (DECODE, ""),
            (("verify", "--prompt-tokens", ENDLESS), ""),
            (("bench", "--new-tokens", ENDLESS), ""),
            (("serve", "--port", 0, "--max-sequences", 1), ""),
        ):
            with self.subTest(words[0]), self.ended_by(signal.SIGINT, *words) as process:
                with process.stdin:
                    process.stdin.write(text)
                self.await_line(process, "serving" if "serve" in words else "loaded the weights")

    def test_a_kill_or_a_lost_terminal(self):
        words = (*self.logits, "--tokens", 1)
        heeded = ("env", "--default-signal=HUP")  # the tests themselves may run under nohup
        for number in (signal.SIGTERM, signal.SIGHUP):
            with self.ended_by(number, *words, stall="madvise", launcher=heeded) as process:
                self.await_line(process, "stalled")

    def test_weights_that_are_cut_short_while_they_load(self):
        """A full pipe holds the command at its first note, with the weights mapped and unread."""
        reader, writer = os.pipe()
        os.write(writer, b"\n" * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
        weights = self.copy.folder / WEIGHTS
        flags = ("--model", self.copy.folder, "--tokens", 1, "--tp", 2, "--dtype", "float32")
        words = [str(word) for word in (INFER.program, *self.logits, *flags)]
        with subprocess.Popen(words, stderr=writer) as process, os.fdopen(reader) as notes:
            os.close(writer)
            maps = Path(f"/proc/{process.pid}/maps")
            while process.poll() is None and WEIGHTS not in maps.read_text():
                os.sched_yield()
            os.truncate(weights, weights.stat().st_size // 2)
            said = notes.read()
        complaints = said.count("changed while it was loading") + said.count("could not be read")
        self.assertEqual((process.returncode, complaints), (1, 1))
        self.assertEqual(list(self.scratch.iterdir()), [self.copy.folder])

    def test_a_stuck_exit_is_ended_after_all_is_said(self):
        for flag, said in (("--version", "infer "), ("--no-such-flag", "--no-such-flag")):
            done = INFER.attempt(flag, environment=preloading("cli", "stuck_exit"))
            self.assertEqual(done.returncode, -signal.SIGALRM)
            self.assertIn(said, done.stdout + done.stderr)

    def test_a_signal_just_as_the_output_is_made(self):
        racing = preloading("cli", "races")
        words = (*self.logits, "--model", self.copy.folder, "--tokens", 1)
        self.assertEqual(INFER.attempt(*words, environment=racing).returncode, 128 + signal.SIGTERM)
        self.assertEqual(list(self.scratch.iterdir()), [self.copy.folder])

    def test_nohup_is_respected(self):
        """It must go on reading: a second signal sent at once could overtake the first."""
        with self.ended_by(signal.SIGTERM, "tokenize", launcher=("nohup",)) as process:
            print(LONG_TEXT, file=process.stdin, flush=True)
            process.send_signal(signal.SIGHUP)
            print(LONG_TEXT, file=process.stdin, flush=True)
