"""Random mixes of keywords, whose replies the jsonschema package must accept."""

import json
import os
import random
import unittest

from schema_cases import DRAFT_4, DRAFT_7
from walker import use_package, walk

from pinned_package import JSONSCHEMA

COUNT = int(os.environ.get("INFER_RANDOM_SCHEMAS", "300"))
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
VALUES = [None, True, False, 0, 1, 1.5, -2, "", "a", "ab", [], [1], {}, {"a": 1}]
PATTERNS = ["^a", "b$", "^[ab]{1,2}$", "\\d", "^\\W*$", "^.$"]


def random_schema(rng, old, depth=0):
    def inner():
        return random_schema(rng, old, depth + 1)

    def some(items):
        return rng.sample(list(items), rng.randint(1, 2))

    def count():
        return rng.randint(0, 2)

    def number():
        return rng.choice([-2, 0, 1, 1.5, 10])

    simple = {
        "type": lambda: some(TYPES),
        "enum": lambda: rng.sample(VALUES, 4),
        "const": lambda: rng.choice(VALUES),
        "pattern": lambda: rng.choice(PATTERNS),
        "multipleOf": lambda: rng.choice([2, 3, 0.5]),
        "required": lambda: some("abc"),
        "uniqueItems": lambda: True,
        "$ref": lambda: "#/definitions/shared",
        **dict.fromkeys(["minimum", "maximum"], number),
        "exclusiveMinimum": (lambda: True) if old else number,
        **{end + of: count for end in ("min", "max") for of in ("Length", "Items", "Properties")},
    }
    nested = {
        "properties": lambda: {key: inner() for key in some("abc")},
        "patternProperties": lambda: {key: inner() for key in some(PATTERNS)},
        "additionalProperties": lambda: rng.choice([False, inner()]),
        "dependencies": lambda: {"a": rng.choice([["b"], inner()])},
        **dict.fromkeys(["items", "contains", "propertyNames", "not", "if", "then", "else"], inner),
        **dict.fromkeys(["anyOf", "allOf", "oneOf"], lambda: [inner(), inner()]),
    }
    makers = simple | nested if depth < 3 else simple
    weights = [1 + 3 * (name in ("type", "oneOf", "not", "properties")) for name in makers]
    names = rng.choices(list(makers), weights, k=rng.randint(1, max(4 - depth, 2)))
    return {name: makers[name]() for name in names}


def random_document(rng):
    draft = rng.choice([{}, DRAFT_4, DRAFT_7])
    shared = {"type": rng.sample(TYPES, 3), "properties": {"a": {"$ref": "#"}}}
    return draft | random_schema(rng, draft == DRAFT_4) | {"definitions": {"shared": shared}}


class RandomSchemas(unittest.TestCase):
    def test_no_reply_is_invalid(self):
        use_package(JSONSCHEMA)
        import jsonschema

        rng = random.Random(1)
        schemas = [random_document(rng) for _ in range(COUNT)]
        texts = [json.dumps(value) for value in [*VALUES, 1.0, "1", {"a": "a", "b": 0}, [0, 0]]]
        answers = walk([{"json_schema": s, "samples": 6, "texts": texts} for s in schemas])
        served = [pair for pair in zip(schemas, answers, strict=True) if "error" not in pair[1]]
        self.assertGreater(len(served), 0.8 * COUNT)
        for schema, answer in served:
            validator = jsonschema.validators.validator_for(schema)(schema)
            allowed = [text for text, ok in zip(texts, answer["accepts"], strict=True) if ok]
            for text in allowed + [reply["text"] for reply in answer["replies"] if reply["ended"]]:
                self.assertTrue(validator.is_valid(json.loads(text)), (json.dumps(schema), text))
