"""The server on two hosts, which are network namespaces, with Open MPI over TCP."""

import http.client
import json
import os
import signal
import subprocess
import time
from contextlib import ExitStack, closing

from cli_case import FIXTURE
from command import HANG_SECONDS, ON_CPU
from machines_case import INFER, MachinesCase, said
from model_copy import ModelCopy

# isort: split
from cluster.hosts import UnavailableError, open_cluster

PORT = 8000
KILL_SECONDS = 3  # from mpirun's SIGTERM to its SIGKILL; its own 1 is too short on a busy machine
CONTEXT = 1 << 17  # a reply of that length takes hours


def wait_until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError("the condition never came true")
        time.sleep(0.05)


class Serving(MachinesCase):
    def serve(self, *flags):
        stack = ExitStack()
        self.addCleanup(stack.close)
        self.stack = stack
        try:
            self.cluster = stack.enter_context(open_cluster())
        except UnavailableError as cause:
            self.skipTest(str(cause))
        self.model = ModelCopy(FIXTURE, self.scratch / "model")
        self.model.configure(max_position_embeddings=CONTEXT)
        words = [INFER, "serve", "--model", self.model.folder, "--device", "cpu", "--threads", 1]
        words += ["--machines", 2, "--deterministic", "--max-sequences", 2, *flags]
        self.log = self.scratch / "log"
        environment = {**os.environ, "OMPI_MCA_odls_base_sigkill_timeout": str(KILL_SECONDS)}
        environment.pop("INFER_API_KEY", None)
        with self.log.open("wb") as log:
            self.launcher = subprocess.Popen(
                self.cluster.mpirun(words, words),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
            )
        stack.callback(self.launcher.wait)
        stack.callback(self.launcher.kill)
        wait_until(lambda: "serving" in self.log.read_text() or self.launcher.poll() is not None)
        self.assertIsNone(self.launcher.poll(), self.log.read_text())

    def complete(self, **body):
        connection = http.client.HTTPConnection("127.0.0.1", PORT)
        self.stack.enter_context(closing(connection))
        connection.sock = self.cluster.hosts[0].socket()
        connection.sock.settimeout(HANG_SECONDS)
        connection.sock.connect(("127.0.0.1", PORT))
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/v1/completions", json.dumps(body), headers)
        return connection.getresponse()

    def start_stream(self):
        stream = self.complete(prompt="a", max_tokens=CONTEXT - 8, ignore_eos=True, stream=True)
        self.assertTrue(stream.readline().startswith(b"data: "))
        return stream

    def assert_all_end(self, stream, cause):
        """The stream ends with an error event. The log names the cause, and nothing is left."""
        self.assertIn(cause, stream.read().decode().rpartition('data: {"error"')[2])
        self.assertNotEqual(self.launcher.wait(HANG_SECONDS), 0)
        wait_until(lambda: not self.cluster.processes())
        self.assertIn(cause, "\n".join(said(self.log.read_text())))

    def test_it_answers_and_then_stops_on_a_signal(self):
        self.serve("--pp", 2)
        reply = json.load(self.complete(prompt="Once", max_tokens=8, temperature=0))
        words = ["--model", self.model.folder, "--raw", "--prompt", "Once", "--max-tokens", 8]
        alone = ON_CPU.run(*words, "--temperature", 0, "--deterministic", "--json")
        self.assertEqual(reply["choices"][0]["text"], json.loads(alone.stdout)["text"])
        os.kill(self.cluster.hosts[0].find("infer"), signal.SIGTERM)
        self.assertEqual(self.launcher.wait(HANG_SECONDS), 0, self.log.read_text())
        wait_until(lambda: not self.cluster.processes())

    def test_a_peer_is_killed(self):
        self.serve("--tp", 2)
        stream = self.start_stream()
        os.kill(self.cluster.hosts[1].find("infer"), signal.SIGKILL)
        self.assert_all_end(stream, "machine 1 (beta) has died")

    def test_the_launcher_is_stopped(self):
        self.serve("--pp", 2)
        stream = self.start_stream()
        self.launcher.terminate()
        self.assert_all_end(stream, "stopped by")

    def test_the_link_is_cut(self):
        self.serve("--pp", 2, "--machine-timeout", 4)
        stream = self.start_stream()
        self.cluster.cut_link()
        self.assert_all_end(stream, "machine 1 (beta) has died, or its link is down")
