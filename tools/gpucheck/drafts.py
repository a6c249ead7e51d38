"""Checks that drafts change no bit of a reply under default flags, and times their steps."""

import json
import random
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import fixtures
from gpucheck import widths
from gpucheck.batches import submit
from gpucheck.machine import Checks, Machine
from gpucheck.speed import HYBRID, Stopwatch, Workload

MODELS = (
    ("mistral-window", "--tp 2"),
    ("nemotron-hybrid", "--tp 1"),
    ("qwen3.5", "--tp 1"),
    ("deepseek-v3", "--tp 1"),
)
TINY_PROMPT = 24
REAL_PROMPT = 6000  # so that attention splits its keys between as many blocks as it may
NEW_TOKENS = 16
TIMED_TOKENS = 1024
DRAFT_TOKENS = (1, 3, 7)  # with their row, the sizes of the graphs


def compare_replies(machine: Machine, model: Sequence[object], prompt_tokens: int) -> str:
    """The text has only two tokens, so about half of the drafts that it gives are wrong."""
    request = {
        "tokens": random.Random(0).choices((1, 2), k=prompt_tokens),
        "logit_bias": {"1": 100, "2": 100},
        "temperature": 2,
        "seed": 1,
        "max_tokens": NEW_TOKENS,
        "logprobs": 3,
    }
    sizes = ["--max-sequences", 1, "--max-context", prompt_tokens + NEW_TOKENS]

    def answer(*flags: object) -> dict[str, Any]:
        done = submit(machine, [request], "--model", *model, "--device", "cuda", *sizes, *flags)
        reply: dict[str, Any] = json.loads(done.stdout)
        return reply

    plain = answer("--speculate", "off")
    remarks = []
    sources = {"text": ("--speculate", "ngram"), "model": ("--draft-model", model[0])}
    for source, flags in sources.items():
        reply = answer(*flags, "--draft-tokens", DRAFT_TOKENS[-1])
        if any(reply[key] != plain[key] for key in ("tokens", "logprobs")):
            replies = "\n".join(map(json.dumps, (plain, reply)))
            raise AssertionError(f"drafts from the {source} change the reply\n{replies}")
        if not reply["draft_tokens"]:
            raise AssertionError(f"the {source} gave no drafts")
        remarks.append(f"{reply['accepted_tokens']} of {reply['draft_tokens']} from the {source}")
    return f"accepted: {', '.join(remarks)}"


def real_widths(machine: Machine, shape: str) -> str:
    with widths.model_folder(machine, shape, widths.shallow_config(shape)) as folder:
        return compare_replies(machine, [folder, "--random-weights"], REAL_PROMPT)


def time_steps(stopwatch: Stopwatch, work: Workload) -> str:
    """A bias makes the reply repeat its prompt's one token, so every draft is right."""
    tokens = [0] * work.prompt_tokens
    request = {"tokens": tokens, "max_tokens": work.new_tokens, "logit_bias": {"0": 100}}
    model = ["--model", stopwatch.folder_of(work), "--random-weights", "--device", "cuda"]
    sizes = ["--max-sequences", 1, "--max-context", work.prompt_tokens + work.new_tokens]
    lines = [
        f"{stopwatch.label}prompts and graph captures included; rows may share their experts",
        "| --draft-tokens | Tokens a step | ms a step | New tokens/s |",
        "|---|---|---|---|",
    ]
    for drafts in (0, *DRAFT_TOKENS):
        flags = ["--temperature", 0, "--draft-tokens", drafts]
        done = submit(stopwatch.machine, [request], *model, *sizes, *flags)
        (rate,) = map(float, re.findall(r"new tokens at ([\d.]+)/s", done.stderr))
        gain = work.new_tokens / (work.new_tokens - json.loads(done.stdout)["accepted_tokens"])
        lines.append(f"| {drafts} | {gain:.1f} | {1e3 * gain / rate:.2f} | {rate:,.1f} |")
    return "\n".join(lines)


def draft_checks(stopwatch: Stopwatch) -> Checks:
    machine = stopwatch.machine
    for name, flags in MODELS:
        model = [fixtures.named(name).folder, *flags.split()]
        yield f"drafts of {name} {flags}", partial(compare_replies, machine, model, TINY_PROMPT)
    for shape in widths.SHAPES:
        yield f"drafts at real widths: {shape}", partial(real_widths, machine, shape)
    for base in (stopwatch.main, HYBRID):
        work = replace(base, new_tokens=NEW_TOKENS if machine.simulated else TIMED_TOKENS)
        yield f"steps with drafts: {work.shape}", partial(time_steps, stopwatch, work)
