"""Many clients of all the APIs at once, a tenth of which hang up midway."""

import json
import os
import random
import re
import resource
import shutil
import signal
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from server_case import (
    CHAT,
    COMPLETIONS,
    JSON,
    TEMPLATE,
    ServerCase,
    serving,
    wait_until,
)

import fixtures
from command import INFER, ON_CPU, preloading
from model_copy import WEIGHTS, read_safetensors
from packers import RECIPES

RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
CLIENTS = 64
REQUESTS = 2000
ROUNDS = 4
DIFFERENT_REQUESTS = 97
HANG_UP_EVERY = 10
STEP_TOKENS = 256
CONTEXT = 512
ALLOWED_GROWTH_KIB = {"heap": 256, "resident": 4096}
# A sanitizer has a heap of its own, and holds on to freed memory.
SANITIZED = re.search(rb"lib[at]san", INFER.program.read_bytes())
PROBE = {} if SANITIZED else preloading("server", "heap_probe")
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Lima"]}, "warm": {"type": "boolean"}},
    "required": ["city", "warm"],
    "additionalProperties": False,
}


def quantized_hybrid(folder):
    """DeltaNet, attention and experts, in four bits."""
    fixture = fixtures.named("qwen3-next")
    tensors = read_safetensors(fixture.folder / WEIGHTS)
    saved = RECIPES["compressed int4"].apply(fixture.config, tensors)[0].save(Path(folder, "model"))
    shutil.copy(fixture.folder / "tokenizer.json", saved)
    return saved


def body_for(path, text, max_tokens, schema):
    """Each API has its own fields for these."""
    messages = [{"role": "user", "content": text}]
    named = {"name": "weather", "schema": SCHEMA}
    plain, constraint = {
        COMPLETIONS: ({"prompt": text}, {"structured_outputs": {"json": SCHEMA}}),
        CHAT: (
            {"messages": messages},
            {"response_format": {"type": "json_schema", "json_schema": named}},
        ),
        RESPONSES: ({"input": messages}, {"text": {"format": {"type": "json_schema", **named}}}),
        MESSAGES: (
            {"messages": messages},
            {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        ),
    }[path]
    limit = "max_output_tokens" if path == RESPONSES else "max_tokens"
    return plain | {limit: max_tokens} | (constraint if schema else {})


def make_requests():
    """Some start alike, and biases make some replies repeat themselves, as drafts need."""
    chance = random.Random(1)
    requests = []
    for seed in range(DIFFERENT_REQUESTS):
        path, schema = (COMPLETIONS, CHAT, RESPONSES, MESSAGES)[seed % 4], seed % 3 == 0
        text = chance.choice(["", "The weather in the north and the south is "])
        text += "".join(chance.choices("abcdefgh ", k=chance.randint(1, 20)))
        body = body_for(path, text, 200 if schema else chance.randint(1, 16), schema)
        body |= {"temperature": chance.choice([0, 0.8]), "seed": seed}
        body |= chance.choice([{}, {"presence_penalty": 0.4}, {"logit_bias": {"67": 20, "68": 20}}])
        requests.append((path, body, schema))
    return requests


def read_completion(events):
    choices = [choice for event in events for choice in event["choices"]]
    parts = (each.get("message") or each.get("delta") or each for each in choices)
    text = "".join(part.get("text") or part.get("content") or "" for part in parts)
    return text, choices[-1]["finish_reason"], events[-1]["usage"]["completion_tokens"]


def read_response(events):
    whole = events[-1].get("response", events[-1])
    text = "".join(part["text"] for item in whole["output"] for part in item["content"])
    assert len(events) == 1 or text == "".join(event.get("delta", "") for event in events), events
    return text, whole["status"], whole["usage"]["output_tokens"]


def read_message(events):
    end = events[-1] if len(events) == 1 else events[-2]
    parts = end.get("content") or [event.get("delta", {}) for event in events]
    text = "".join(part.get("text", "") for part in parts)
    return text, end.get("delta", end)["stop_reason"], end["usage"]["output_tokens"]


def ask(server, path, body, streamed):
    """The text, the reason for its end, and the number of tokens."""
    read = {RESPONSES: read_response, MESSAGES: read_message}.get(path, read_completion)
    usage = {"stream_options": {"include_usage": True}} if read is read_completion else {}
    reply = server.post(path, **body, stream=streamed, **usage)
    assert reply.status == 200, reply
    events = reply.events() if streamed else [reply.body]
    assert not (streamed and usage) or events.pop() == "[DONE]", reply
    return read([json.loads(event) for event in events])


def hang_up(server, path, streamed):
    """A stream is left after its first event; any other reply, as soon as it is asked for."""
    body = body_for(path, "a", CONTEXT // 2, schema=False) | {"ignore_eos": True}
    with closing(server.connect()) as connection:
        connection.request("POST", path, json.dumps(body | {"stream": streamed}), JSON)
        if streamed:
            with connection.getresponse() as stream:
                assert stream.status == 200, stream.read()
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
    def solo_replies(self, model, requests, *flags):
        """From one rank with no drafts and no cache of prefixes."""
        plain = (*flags, "--speculate", "off", "--no-prefix-cache")
        with serving(model, *plain, command=ON_CPU) as server:
            replies = [ask(server, path, body, False) for path, body, _ in requests]
        for (_, _, schema), (text, _, _) in zip(requests, replies, strict=True):
            if schema:
                self.assertRegex(
                    json.dumps(json.loads(text)), r'^{"city": "(Oslo|Lima)", "warm": (true|false)}$'
                )
        return replies

    def test_every_reply_equals_its_solo_run(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        model = quantized_hybrid(scratch.name)
        requests = make_requests()
        flags = ("--deterministic", "--chat-template", TEMPLATE, "--max-context", CONTEXT)
        solo = self.solo_replies(model, requests, *flags)
        # The first round touches every page of so small a pool, and sequences compete for them.
        flags += ("--tp", 2, "--threads", 2, "--kv-memory", "384KiB", "--saved-states", 16)
        flags += ("--step-tokens", STEP_TOKENS, "--draft-tokens", 3)
        with (
            serving(model, *flags, environment=PROBE, command=ON_CPU) as server,
            ThreadPoolExecutor(CLIENTS) as clients,
        ):
            files = count_open_files(server)
            # This touches all of a step's memory, which the clients would do only by chance.
            ask(server, COMPLETIONS, {"prompt": [5] * (STEP_TOKENS + 1)}, False)

            def act(number):
                which, streamed = number * 7 % len(requests), number // HANG_UP_EVERY % 3 > 0
                path, body, _ = requests[which]
                if number % HANG_UP_EVERY == 0:
                    hang_up(server, path, streamed)
                else:
                    self.assertEqual(ask(server, path, body, streamed), solo[which], (path, body))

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
        self.assertGreater(counts["infer_cached_tokens_total"], REQUESTS)
        accepted = counts["infer_accepted_tokens_total"]
        self.assertTrue(REQUESTS < accepted < counts["infer_draft_tokens_total"], counts)
        self.assertLess(counts["infer_kv_pages"], 2 * CLIENTS)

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
