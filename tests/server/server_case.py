"""Starts `infer serve` on a free port of 127.0.0.1, and talks to it."""

import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fixtures
from command import HANG_SECONDS, IN_FLOAT32, Command
from model_copy import ModelCopy

os.environ.pop("INFER_API_KEY", None)
os.environ.pop("VLLM_API_KEY", None)

HOST = "127.0.0.1"
NAME = "tiny"
FIXTURE = fixtures.named("llama-odd-heads")
TEMPLATE = Path(__file__).with_name("template.jinja")
JSON = {"Content-Type": "application/json"}
COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
LONG_CONTEXT = 1 << 17
# With a model that has that context, this takes hours.
ENDLESS = {"prompt": "a", "max_tokens": LONG_CONTEXT, "ignore_eos": True}


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise AssertionError("the condition never came true")
        time.sleep(0.01)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    def events(self) -> list[str]:
        return re.findall(r"^data: (.*)\n\n", self.body.decode(), re.MULTILINE)


class Server:
    def __init__(self, process: subprocess.Popen[bytes], log_path: Path) -> None:
        self.process = process
        self.log_path = log_path
        ready = re.compile(rf"at http://{HOST}:(\d+)/v1\n")
        wait_until(lambda: ready.search(self.log()) or process.poll() is not None)
        if not (found := ready.search(self.log())):
            raise AssertionError(f"the server did not start: {self.log()}")
        self.port = int(found[1])
        self.url = f"http://{HOST}:{self.port}/v1"

    def log(self) -> str:
        return self.log_path.read_text()

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(HOST, self.port, timeout=HANG_SECONDS)

    def socket(self) -> socket.socket:
        return socket.create_connection((HOST, self.port), timeout=HANG_SECONDS)

    def send(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] = JSON
    ) -> Reply:
        with closing(self.connect()) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def post(self, path: str, **fields: object) -> Reply:
        return self.send("POST", path, json.dumps(fields))

    def begin(self, **fields: object) -> http.client.HTTPConnection:
        """Ask for a completion, and leave the reply to the caller."""
        connection = self.connect()
        connection.request("POST", COMPLETIONS, json.dumps(fields), JSON)
        return connection

    def metrics(self) -> dict[str, float]:
        lines = self.send("GET", "/metrics").body.decode().splitlines()
        pairs = (line.split(" ") for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}

    def wait_for(self, **wanted: int) -> None:
        """Wait until these metrics, named without their prefix, have these values."""
        values = {(f"infer_{name}", value) for name, value in wanted.items()}
        wait_until(lambda: values <= self.metrics().items())


def serving(
    model: Path,
    *flags: object,
    environment: Mapping[str, str] | None = None,
    command: Command = IN_FLOAT32,
    exit_status: int = 0,
) -> AbstractContextManager[Server]:
    words = [command.program, "serve", *command.flags, "--model", model, "--port", 0]
    words += ["--threads", 1, "--served-model-name", NAME, *flags]
    return running(words, environment, exit_status)


@contextmanager
def running(
    words: Sequence[object], environment: Mapping[str, str] | None = None, exit_status: int = 0
) -> Iterator[Server]:
    """The server must also end well, which is when a sanitizer reports."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            [str(word) for word in words],
            stderr=log,
            env={**os.environ, "HF_HUB_OFFLINE": "1", **(environment or {})},
        )
        try:
            server = Server(process, Path(log.name))
            yield server
            process.terminate()
            if process.wait(HANG_SECONDS) != exit_status:
                raise AssertionError(f"exit {process.returncode}: {server.log()}")
        finally:
            process.kill()
            process.wait()


class ServerCase(unittest.TestCase):
    maxDiff = None

    def copy_model(self) -> ModelCopy:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        return ModelCopy(FIXTURE, Path(scratch.name, "model"))

    def long_model(self) -> Path:
        model = self.copy_model()
        model.configure(max_position_embeddings=LONG_CONTEXT)
        return model.folder

    def assert_refused(self, reply: Reply, status: int, *words: str) -> None:
        self.assertEqual(reply.status, status, reply.body)
        error = reply.json()["error"]
        self.assertEqual(set(error), {"message", "type", "param", "code"})
        for word in words:
            self.assertIn(word, error["message"])
