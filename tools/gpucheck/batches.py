"""Checks of requests that decode together: padded graphs, sampling and run-ahead.

Each greedy token is judged by a float32 CPU rank that reads the same tokens before it, so a
near-tie that goes the other way does not hide what follows.
"""

import json
import random
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import fixtures
from gpucheck.machine import Checks, Machine

# One row; a batch that is padded; and one whose matmuls go to cuBLAS, inside a graph.
BATCHES = (1, 5, 24)
CONTEXT = 64
CANDIDATES = 20
# A token may fall short of the best by this share of the range of the best CANDIDATES. That range
# is near the logits' standard deviation, and rounding to BF16 moves a logit by about 1% of that.
NEAR_TIE = 1 / 8
# With a router, rounding can change a row's experts. This share of a reply's tokens is let off.
TIPPED_SHARE = 1 / 3

Request = dict[str, Any]
Tokens = tuple[int, ...]


def make_requests(count: int, vocabulary: int) -> list[Request]:
    """Lengths differ, so requests cross into their second page, and end, at different steps."""
    chance = random.Random(0)
    return [
        {
            "tokens": chance.choices(range(vocabulary), k=18 - (5 + 7 * index) % 16),
            "max_tokens": 6 + index % 3,
        }
        for index in range(count)
    ]


def submit(
    machine: Machine, requests: Sequence[Request], *flags: object
) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps(request) + "\n" for request in requests)
        file.flush()
        return machine.execute(machine.infer, "--prompts", file.name, "--ignore-eos", *flags)


def answer(machine: Machine, requests: Sequence[Request], *flags: object) -> list[dict[str, Any]]:
    done = submit(machine, requests, "--temperature", 0, "--max-context", CONTEXT, *flags)
    return [json.loads(line) for line in done.stdout.splitlines()]


def shortfalls(
    machine: Machine, model: Sequence[object], contexts: Sequence[Tokens]
) -> dict[Tokens, dict[int, float]]:
    """For the likeliest tokens after each context, how far each is behind, from 0 to 1."""
    requests = [{"tokens": tokens, "max_tokens": 1, "logprobs": CANDIDATES} for tokens in contexts]
    replies = answer(machine, requests, *model, "--device", "cpu", "--dtype", "float32")
    table = {}
    for context, reply in zip(contexts, replies, strict=True):
        top = {entry["token"]: entry["logprob"] for entry in reply["logprobs"][0]["top"]}
        best, last = max(top.values()), min(top.values())
        table[context] = {token: (best - logprob) / (best - last) for token, logprob in top.items()}
    return table


def decode_together(
    machine: Machine,
    folder: Path,
    flags: str,
    *,
    weights: str = "",
    routed: bool = False,
) -> str:
    """`flags` are for the GPUs, and the flags in `weights` for the CPU too."""
    config = json.loads((folder / "config.json").read_text())
    model = ["--model", folder, *weights.split()]
    sampled: dict[str, list[tuple[Tokens, int]]] = {}  # of each reply: what came before, the token
    for batch in BATCHES:
        requests = make_requests(batch, config["vocab_size"])
        replies = answer(machine, requests, *model, "--device", "cuda", *flags.split())
        for index, (request, reply) in enumerate(zip(requests, replies, strict=True)):
            name, made = f"request {index + 1} of {batch}", reply["tokens"]
            if len(made) != request["max_tokens"]:
                raise AssertionError(f"{name} got {len(made)} of {request['max_tokens']} tokens")
            sampled[name] = [((*request["tokens"], *made[:i]), made[i]) for i in range(len(made))]

    contexts = dict.fromkeys(context for reply in sampled.values() for context, _ in reply)
    behind = shortfalls(machine, model, list(contexts))
    allowance = TIPPED_SHARE if routed else 0
    gaps = []
    for name, steps in sampled.items():
        own = [behind[context].get(token, 1) for context, token in steps]
        wrong = [step for step, gap in zip(steps, own, strict=True) if gap > NEAR_TIE]
        if len(wrong) > allowance * len(steps):
            context, token = wrong[0]
            raise AssertionError(
                f"{name} has {len(wrong)} of {len(steps)} tokens wrong\nAfter {list(context)} it "
                f"chose {token}; the CPU prefers {list(behind[context])}"
            )
        gaps += own
    tipped = sum(gap > NEAR_TIE for gap in gaps)
    ties = len(gaps) - gaps.count(0) - tipped
    return f"{gaps.count(0)} tokens are the CPU's, {ties} near-ties, and {tipped} let off"


def batch_checks(machine: Machine) -> Checks:
    for name, flags in (
        ("qwen3-mixed", "--tp 1"),
        ("qwen3-moe", "--tp 1"),
        ("nemotron-hybrid", "--tp 1"),
        ("qwen3.5", "--tp 1"),
        ("deepseek-v3", "--tp 1"),
        ("gpt-oss", "--tp 1"),
        ("llama-odd-heads", "--tp 2"),
        ("mistral-window", "--tp 2 --allreduce oneshot"),
    ):
        model = fixtures.named(name)
        routed = "num_experts_per_tok" in model.config
        check = partial(decode_together, machine, model.folder, flags, routed=routed)
        yield f"batches of {name} {flags}", check
