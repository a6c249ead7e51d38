"""Many clients at once on two ranks, a tenth of which hang up midway."""

import json
import os
import random
import re
import resource
import signal
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from server_case import COMPLETIONS, ENDLESS, Reply, ServerCase, serving, wait_until

from command import INFER, preloading

CLIENTS = 64
REQUESTS = 2000
ROUNDS = 4
DIFFERENT_REQUESTS = 60
HANG_UP_EVERY = 10
STEP_TOKENS = 512
ALLOWED_GROWTH_KIB = {"heap": 256, "resident": 4096}
# A sanitizer has a heap of its own, and holds on to freed memory.
SANITIZED = re.search(rb"lib[at]san", INFER.program.read_bytes())
PROBE = {} if SANITIZED else preloading("server", "heap_probe")


def make_requests():
    """Greedy ones, some with the same first pages."""
    chance = random.Random(1)
    common = chance.choices(range(3, 280), k=40)
    return [
        {
            "prompt": common[: chance.choice([0, 40])]
            + chance.choices(range(3, 280), k=chance.randint(1, 20)),
            "max_tokens": chance.randint(1, 24),
            "temperature": 0,
        }
        for _ in range(DIFFERENT_REQUESTS)
    ]


def outcome(reply: Reply, streamed: bool):
    """The text, the reason for its end, and the number of tokens."""
    *events, end = reply.events() if streamed else [reply.body, "[DONE]"]
    assert (reply.status, end) == (200, "[DONE]"), reply
    chunks = [json.loads(event) for event in events]
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    text = "".join(choice["text"] for choice in choices)
    return text, choices[-1]["finish_reason"], chunks[-1]["usage"]["completion_tokens"]


def ask(server, request, streamed):
    options = {"stream": streamed, "stream_options": {"include_usage": True}}
    return outcome(server.post(COMPLETIONS, **request, **options), streamed)


def hang_up(server, request, streamed):
    """A stream is left after its first token; any other reply, as soon as it is asked for."""
    with closing(server.begin(**{**request, **ENDLESS}, stream=streamed)) as connection:
        if streamed:
            with connection.getresponse() as stream:
                while not stream.readline().startswith(b"data: "):
                    pass


def count_open_files(server):
    return len(os.listdir(f"/proc/{server.process.pid}/fd"))


def memory_kib(server):
    def heaps():
        return re.findall(r"heap: (\d+) KiB", server.log())

    earlier = heaps()
    server.process.send_signal(signal.SIGUSR1)
    wait_until(lambda: heaps() != earlier)
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return {"heap": int(heaps()[-1]), "resident": int(re.search(r"RssAnon:\s*(\d+)", status)[1])}


class Load(ServerCase):
    def test_every_reply_equals_its_solo_run(self):
        requests = make_requests()
        # The first round touches every page of so small a pool, and sequences compete for them.
        flags = ("--tp", 2, "--threads", 2, "--max-context", 1024, "--kv-memory", "4MiB")
        flags += ("--step-tokens", STEP_TOKENS)
        with (
            serving(self.long_model(), *flags, environment=PROBE) as server,
            ThreadPoolExecutor(CLIENTS) as clients,
        ):
            files = count_open_files(server)
            # This touches all of a step's memory, which the clients would do only by chance.
            ask(server, {"prompt": [5] * STEP_TOKENS}, False)
            solo = [ask(server, request, False) for request in requests]

            def act(number):
                which, streamed = number * 7 % len(requests), number // HANG_UP_EVERY % 3 > 0
                if number % HANG_UP_EVERY == 0:
                    hang_up(server, requests[which], streamed)
                else:
                    self.assertEqual(ask(server, requests[which], streamed), solo[which])

            memory = []
            for start in range(ROUNDS):
                numbers = range(start * REQUESTS // ROUNDS, (start + 1) * REQUESTS // ROUNDS)
                list(clients.map(act, numbers))
                server.wait_for(sequences_running=0, sequences_waiting=0, kv_pages_used=0)
                wait_until(lambda: count_open_files(server) <= files)
                if not SANITIZED:
                    memory.append(memory_kib(server))
            counts = server.metrics()
        if not SANITIZED:
            for kind, allowed in ALLOWED_GROWTH_KIB.items():
                self.assertLess(memory[-1][kind] - memory[0][kind], allowed, memory)
        self.assertGreater(counts['infer_requests_total{status="499"}'], 0)
        self.assertGreater(counts["infer_cached_tokens_total"], 0)

    @unittest.skipIf(SANITIZED, "a sanitizer cannot run under a limit of memory")
    def test_a_connection_that_lacks_memory_is_logged(self):
        with serving(self.long_model()) as server:
            limits = resource.prlimit(server.process.pid, resource.RLIMIT_AS)
            resource.prlimit(server.process.pid, resource.RLIMIT_AS, (0, limits[1]))
            with self.assertRaises(ConnectionError):
                server.send("GET", "/health")
            resource.prlimit(server.process.pid, resource.RLIMIT_AS, limits)
            wait_until(lambda: "lack of memory" in server.log())
            self.assertEqual(server.send("GET", "/health").status, 200)

    @unittest.skipIf(SANITIZED, "a sanitizer cannot run under a limit of memory")
    def test_a_connection_takes_little_of_a_limit_on_the_process(self):
        with serving(self.long_model()) as server, ExitStack() as clients:
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            limit = (int(re.findall(r"VmSize:\s+(\d+)", status)[0]) << 10) + CLIENTS * (3 << 20)
            resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, limit))
            for _ in range(CLIENTS):
                client = clients.enter_context(closing(server.connect()))
                client.request("GET", "/health")
                self.assertEqual(client.getresponse().status, 200)
