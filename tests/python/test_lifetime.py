"""Ctrl-C, threads, closing, garbage, exit and fork: nothing crashes, hangs or stays behind."""

import contextlib
import fcntl
import gc
import itertools
import logging
import os
import pickle
import pty
import signal
import struct
import subprocess
import sys
import termios
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

from python_case import MODEL, run_script, script, script_environment, use_dependencies

import infer

SHORT = {"temperature": 0, "max_tokens": 3}
# It would run for hours.
ENDLESS = {"max_tokens": None, "ignore_eos": True}
LONG_CONTEXT = {"hf_overrides": {"max_position_embeddings": 1 << 18}, "max_sequences": 2}


def load(**settings):
    return infer.LLM(MODEL, device="cpu", threads=1, deterministic=True, **settings)


def native_threads():
    """Those of engines: Python's own and NumPy's are left out."""
    ours = {str(thread.native_id) for thread in threading.enumerate()}
    return set(os.listdir("/proc/self/task")) - ours


@contextlib.contextmanager
def at_step(step, action):
    """Runs `action` at one of the points where Python runs signal handlers. Yields if it did."""
    steps, reached = itertools.count(), []

    def profile(frame, event, _):
        inside = "/infer/" in frame.f_code.co_filename
        if inside and event in ("call", "c_return") and next(steps) == step:
            reached.append(step)
            action()

    sys.setprofile(profile)
    try:
        yield reached
    finally:
        sys.setprofile(None)


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


class Lifetime(unittest.TestCase):
    def setUp(self):
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        self.addCleanup(signal.signal, signal.SIGINT, previous)
        self.threads = native_threads()

    def assert_unloaded(self):
        """A thread that has been joined may be listed for a moment more."""
        for _ in range(10_000):
            if native_threads() <= self.threads:
                return
            threading.Event().wait(0.001)
        self.fail("an engine's threads are still there")

    def assert_idle(self, llm):
        self.assertEqual(llm._engine._children, set())
        self.assertEqual(len(llm.generate("a", ignore_eos=True, **SHORT).tokens), 3)

    def when_running(self, llm, action):
        def wait():
            while llm.stats().running == 0:
                threading.Event().wait(0.001)
            action()

        thread = threading.Thread(target=wait)
        thread.start()
        self.addCleanup(thread.join)

    def test_ctrl_c_during_a_load(self):
        class Interrupter(logging.Handler):
            def emit(self, record):
                if "using the CPU" in record.getMessage():  # from within infer_engine_open
                    press_ctrl_c()

        with self.assertLogs("infer", "INFO"), self.assertRaises(KeyboardInterrupt):
            logging.getLogger("infer").addHandler(Interrupter())
            infer.LLM(MODEL, dtype="float32")
        self.assert_unloaded()

    def test_ctrl_c_during_a_batch(self):
        with load(**LONG_CONTEXT) as llm:
            with self.assertRaises(KeyboardInterrupt):
                self.when_running(llm, press_ctrl_c)
                llm.generate(["a"] * 100, **ENDLESS)
            self.assert_idle(llm)

    def test_ctrl_c_at_every_step(self):
        def interrupt():
            raise KeyboardInterrupt

        with load() as llm:
            wanted = llm.generate("a", **SHORT).tokens
            for step in itertools.count():
                with contextlib.suppress(KeyboardInterrupt), at_step(step, interrupt) as reached:
                    llm.generate(["a", "b"], regex="[a-z]+", **SHORT)
                    list(llm.generate("a", stream=True, **SHORT))
                if not reached:
                    break
            self.assertGreater(step, 100)
            self.assertEqual(llm.generate("a", **SHORT).tokens, wanted)
        self.assert_unloaded()

    def test_a_signal_handler_that_closes_at_every_step(self):
        for step in itertools.count():
            llm = load(max_sequences=1, max_context=16)
            with contextlib.suppress(infer.ClosedError), at_step(step, llm.close) as reached:
                llm.generate("a", regex="[a-z]+", logprobs=1, **SHORT)
                llm.close()
            self.assert_unloaded()
            if not reached:
                break
        self.assertGreater(step, 100)

    def test_a_dropped_stream_is_cancelled(self):
        with load(**LONG_CONTEXT) as llm:
            for _ in llm.generate("a", stream=True, **ENDLESS):
                break
            self.assert_idle(llm)
            prompts = [{"prompt": "a", "max_tokens": 1}, *"bcdef"]
            next(llm.generate(prompts, stream=True, **ENDLESS))
            self.assert_idle(llm)

    def test_threads_share_an_llm(self):
        prompts = [str(number) for number in range(40)]
        with load() as llm, ThreadPoolExecutor(8) as pool:
            apart = pool.map(lambda prompt: llm.generate(prompt, **SHORT).tokens, prompts)
            self.assertEqual(list(apart), [each.tokens for each in llm.generate(prompts, **SHORT)])

    def test_closing_with_requests_open(self):
        llm = load(**LONG_CONTEXT)
        stream = llm.generate("a", stream=True, **ENDLESS)
        with ThreadPoolExecutor(3) as pool:
            waiting = [pool.submit(llm.generate, ["b"] * 50, **ENDLESS) for _ in range(2)]
            waiting.append(pool.submit(list, stream))
            self.when_running(llm, llm.close)
            for each in waiting:
                self.assertRaises(infer.ClosedError, each.result)
        self.assert_unloaded()
        llm.close()
        for use in (llm.generate, llm.tokenize, llm.logits, lambda _: llm.plan):
            self.assertRaises(infer.ClosedError, use, "a")

    def test_garbage_is_unloaded_once_its_streams_are_too(self):
        stream = load(**LONG_CONTEXT).generate("a", stream=True, **ENDLESS)
        gc.collect()
        self.assertEqual(len(next(stream).tokens), 1)
        del stream
        self.assert_unloaded()

    def test_replies_are_pickled_and_an_llm_is_not(self):
        with load() as llm:
            reply = llm.generate("a", n=2, logprobs=1, **SHORT)
            self.assertRaises(TypeError, pickle.dumps, llm)
        self.assertEqual(pickle.loads(pickle.dumps(reply)), reply)


class Processes(unittest.TestCase):
    def test_exit_with_work_running(self):
        done = run_script(f"""
            import contextlib, threading
            llm = load(**{LONG_CONTEXT})
            def work():
                with contextlib.suppress(infer.ClosedError):
                    llm.generate(["a"] * 100, **{ENDLESS})
            stream = llm.generate("a", stream=True, **{ENDLESS})
            next(stream)
            threading.Thread(target=work, daemon=True).start()
            while llm.stats().running < 2:
                pass
            sys.exit(7)
        """)
        self.assertEqual((done.returncode, done.stdout, done.stderr), (7, "", ""))

    def test_a_forked_child_is_refused_and_loads_its_own(self):
        done = run_script(f"""
            llm = load(**{LONG_CONTEXT})
            stream = llm.generate("a", stream=True, **{ENDLESS})
            next(stream)
            if os.fork() == 0:
                for use in (lambda: next(stream), lambda: llm.generate("a")):
                    try:
                        use()
                    except infer.ClosedError as refusal:
                        print("fork" in str(refusal))
                llm.close()
                sys.exit(len(load().generate("a", max_tokens=3, ignore_eos=True).tokens))
            print(os.waitstatus_to_exitcode(os.wait()[1]), len(next(stream).tokens))
        """)
        self.assertEqual(done.stdout, "True\nTrue\n3 1\n", done.stderr)

    def test_the_progress_bar_shows_only_on_a_terminal(self):
        use_dependencies()
        text = "load().generate(['a'] * 3, max_tokens=1); print('numpy' in sys.modules)"
        done = run_script(text)
        self.assertEqual((done.stdout, done.stderr), ("False\n", ""))

        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        streams = {"stdout": subprocess.DEVNULL, "stderr": terminal}
        subprocess.run(script(text), env=script_environment(), check=True, **streams)
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # at the end
            while more := os.read(screen, 4096):
                shown += more
        self.assertIn(b"3/3", shown)
