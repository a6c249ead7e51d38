"""Checks that replies obey their constraints, in a batch where each row has another mask."""

import json
import re
from functools import partial

import fixtures
from gpucheck.batches import CONTEXT, submit
from gpucheck.machine import Checks, Machine

MODEL = "qwen3.5"
WAYS = ("--tp 1", "--tp 3 --speculate ngram", "--pp 2")
SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}},
    "required": ["ok"],
    "additionalProperties": False,
}
# A request's fields, and what its reply must match. A random model would match none by chance.
CONSTRAINTS = (
    ({"regex": "[ab]{12}"}, "[ab]{12}"),
    ({"regex": "[0-9]{3}-[x-z]{3}"}, "[0-9]{3}-[x-z]{3}"),
    ({"choice": ["north", "south"]}, "north|south"),
    ({"json_schema": SCHEMA}, r'\{\s*"ok"\s*:\s*(true|false)\s*\}'),
)
# From a top-k list, and by a search of all the logits.
SAMPLINGS = ({"temperature": 0}, {"temperature": 1, "top_p": 0.9, "seed": 1})


def obeys(machine: Machine, flags: str) -> str:
    cases = [(how | fields, wanted) for how in SAMPLINGS for fields, wanted in CONSTRAINTS]
    requests = [{"prompt": "abab", **fields} for fields, _ in cases]
    model = ["--model", fixtures.named(MODEL).folder, "--device", "cuda", "--max-context", CONTEXT]
    lines = submit(machine, requests, *model, *flags.split()).stdout.splitlines()
    for (fields, wanted), line in zip(cases, lines, strict=True):
        if not re.fullmatch(wanted, json.loads(line)["text"]):
            raise AssertionError(f"a reply breaks its constraint\n{json.dumps(fields)}\n{line}")
    return ""


def constraint_checks(machine: Machine) -> Checks:
    for flags in WAYS:
        yield f"constraints on {MODEL} {flags}", partial(obeys, machine, flags)
