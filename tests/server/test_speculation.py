"""Drafts in the server: their counts, and many clients in a small pool."""

import random
from concurrent.futures import ThreadPoolExecutor

from server_case import CHAT, COMPLETIONS, FIXTURE, TEMPLATE, ServerCase, serving

CLIENTS = 64
ITSELF = ("--draft-model", FIXTURE.folder, "--draft-tokens", 3)


def make_requests():
    """Some start alike, and biases make the replies repeat themselves."""
    chance = random.Random(1)
    common = chance.choices(range(3, 280), k=40)
    return [
        {
            "prompt": common[: chance.choice([0, 40])] + chance.choices(range(3, 280), k=9),
            "max_tokens": chance.randint(1, 40),
            "temperature": chance.choice([0, 0.8]),
            "seed": seed,
            "presence_penalty": chance.choice([0, 0.4]),
            "logprobs": chance.choice([None, 2]),
            "stop": chance.choice([None, ["aaba"]]),
            "logit_bias": chance.choice([{}, {"67": 20, "68": 20}]),
        }
        for seed in range(2 * CLIENTS)
    ]


class Speculation(ServerCase):
    def test_every_api_and_the_metrics_count_them(self):
        messages = [{"role": "user", "content": "Hi"}]
        bodies = {
            COMPLETIONS: {"prompt": "Hi", "max_tokens": 9, "n": 2},
            CHAT: {"messages": messages, "max_tokens": 9},
            "/v1/messages": {"messages": messages, "max_tokens": 9},
            "/v1/responses": {"input": messages, "max_output_tokens": 9},
        }
        flags = (*ITSELF, "--chat-template", TEMPLATE, "--ignore-eos")
        with serving(FIXTURE.folder, *flags) as server:
            usage = {
                path: server.post(path, **body).json()["usage"] for path, body in bodies.items()
            }
            metrics = server.metrics()
        for name in "draft_tokens", "accepted_tokens":
            self.assertEqual([each[name] for each in usage.values()], [12, 6, 6, 6])
            self.assertEqual(metrics[f"infer_{name}_total"], 30)
        self.assertEqual(metrics["infer_completion_tokens_total"], 45)
        self.assertEqual(
            usage[CHAT]["completion_tokens_details"],
            {"accepted_prediction_tokens": 6, "rejected_prediction_tokens": 0},
        )

    def test_64_clients_in_a_small_pool_get_the_plain_replies(self):
        def ask_all(*flags):
            pool = ("--tp", 2, "--deterministic", "--max-context", 96, "--kv-memory", "512KiB")
            with (
                serving(FIXTURE.folder, *pool, *flags) as server,
                ThreadPoolExecutor(CLIENTS) as clients,
            ):
                replies = list(
                    clients.map(lambda r: server.post(COMPLETIONS, **r), make_requests())
                )
                server.wait_for(sequences_running=0, kv_pages_used=0)
                metrics = server.metrics()
            self.assertLess(metrics["infer_kv_pages"], CLIENTS)
            return [reply.json()["choices"] for reply in replies], metrics

        plain, _ = ask_all("--speculate", "off")
        for flags in (), ("--draft-tokens", 5), (*ITSELF, "--pp", 2):
            choices, metrics = ask_all(*flags)
            self.assertEqual(choices, plain)
            if flags:
                self.assertGreater(metrics["infer_accepted_tokens_total"], CLIENTS)
