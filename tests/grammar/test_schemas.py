"""Schemas, against the jsonschema package and llguidance."""

import json
import unittest

from schema_cases import DRAFT_7, INTEGER, OURS, SHARED, STRING, array, closed, obj, text
from walker import byte_fallback, use_package, walk

from pinned_package import JSONSCHEMA

CASES = SHARED + OURS


def spellings(value):
    styles = ({"separators": (",", ":")}, {}, {"indent": 2})
    return [json.dumps(value, ensure_ascii=False, **style) for style in styles]


def texts_of(values):
    return [spelling for value in values for spelling in spellings(value)]


def without_repeats(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"a key is repeated in {pairs}")
    return dict(pairs)


class Examples(unittest.TestCase):
    def assert_verdicts(self, cases):
        answers = walk([{"json_schema": s, "texts": good + bad} for s, good, bad in cases])
        for (schema, good, bad), answer in zip(cases, answers, strict=True):
            with self.subTest(schema):
                self.assertIsNone(answer.get("error"))
                pairs = zip(good + bad, answer["accepts"], strict=True)
                self.assertEqual([example for example, ok in pairs if ok], good)

    def test_valid_values_are_allowed_and_invalid_ones_are_not(self):
        self.assert_verdicts([(s, texts_of(good), texts_of(bad)) for s, good, bad in CASES])

    def test_syntax(self):
        good = ['"\\u00e9\\/\\ud83d\\ude00"', "-1.5E+10", '{"a":{"a":1},"b":{"a":1}}']
        bad = ['"\\ud83d"', '"\\x"', '"\t"', "01", "1.", "[1,]", '{"a":1,"a":2}', " 1", "1 "]
        bad += ['{"a\\"":1,"a\\"":2}', '{"a":1,"\\u0061":2}', "[  1]", f"[\n{' ' * 33}1]", "1" * 21]
        self.assert_verdicts([({}, good, bad)])

    def test_a_pattern_wins_over_the_offset_of_a_time(self):
        schema = text(format="time", pattern="^\\d\\d:\\d\\d$")
        self.assert_verdicts([(schema, ['"12:30"'], ['"12:30:00Z"'])])

    def test_a_long_bound_beside_a_pattern_to_avoid(self):
        schemas = [
            text(pattern="^(?!.*ab).+$", maxLength=60000),
            text(pattern="^(?!.*ab).{1,60000}$"),
            {"oneOf": [text(maxLength=2000), text(pattern="ab")]},
        ]
        self.assert_verdicts([(schema, ['"a b"'], ['"cab"']) for schema in schemas])
        keys = {"propertyNames": {"maxLength": 60000}, "patternProperties": {"ab": False}}
        self.assert_verdicts([(keys, ['{"a":1}'], ['{"cab":1}'])])

    def test_an_old_draft_has_no_min_contains(self):
        schema = DRAFT_7 | {"contains": INTEGER, "minContains": 0}
        self.assert_verdicts([(schema, ["[1]"], ["[]", '["a"]'])])

    def test_a_free_key_after_a_dropped_space_keeps_the_constraint(self):
        schema = {"type": "object", "additionalProperties": INTEGER}
        [answer] = walk([{"json_schema": schema, "gap": True, "samples": 60}], byte_fallback())
        ended = [json.loads(reply["text"]) for reply in answer["replies"] if reply["ended"]]
        self.assertEqual({type(value) for reply in ended for value in reply.values()}, {int})

    def test_deep_and_long_values(self):
        value = 1
        for _ in range(200):
            value = {"of": value, "op": "-"}
        keys = json.dumps({f"key{i}": i for i in range(1500)})
        self.assert_verdicts(
            [
                (OURS[-1][0], [json.dumps(value)], []),
                ({}, [keys], [keys[:-1] + ', "key0": 0}']),
                (text(maxLength=3000), [json.dumps("a" * 3000)], [json.dumps("a" * 3001)]),
            ]
        )

    def test_refusals_name_the_keyword_and_its_path(self):
        many = {"allOf": [{"anyOf": [{"minimum": i}, {"maximum": i}]} for i in range(13)]}
        cases = [
            (closed(a=array(obj({}), uniqueItems=True)), '"uniqueItems" at #/properties/a cannot'),
            ({"anyOf": [text(pattern="(a)\\1")]}, '"pattern" at #/anyOf/0 cannot be enforced'),
            (array({"$ref": "other.json"}), '"$ref" at #/items cannot be enforced: it refers'),
            ({"$ref": "#/$defs/absent"}, '"$ref" at # must be the path'),
            ({"$dynamicRef": "#a"}, '"$dynamicRef" at # cannot be enforced'),
            ({"allOf": [{}], "unevaluatedProperties": False}, '"unevaluatedProperties" at #'),
            (closed(a={"type": "text"}), '"type" at #/properties/a must be'),
            (STRING | {"maxLength": "3"}, '"maxLength" at # must be a count'),
            (INTEGER | {"multipleOf": 86400}, '"multipleOf" at # cannot be enforced'),
            ({"$ref": "#"}, "circle"),
            ({"allOf": [{"$ref": "#"}]}, "refers to itself"),
            (closed(a={"$ref": "#"}), "no value"),
            (INTEGER | {"minimum": 1.2, "maximum": 1.8}, "no value"),
            (text(format="time", pattern="^noon$"), "no value"),
            (text(pattern="^a{3}$", maxLength=2), "no value"),
            (array({"type": "boolean"}, uniqueItems=True, minItems=3), "no value"),
            ({"name": "a", "schema": {}}, "is a response format"),
            (many, "4096 alternatives"),
            (text(pattern="^(aa)*$", minLength=9999999, maxLength=9999999), "too complex"),
        ]
        answers = walk([{"json_schema": schema} for schema, _ in cases])
        for (schema, cause), answer in zip(cases, answers, strict=True):
            self.assertIn(cause, answer.get("error", ""), schema)


class References(unittest.TestCase):
    def test_random_replies_are_valid(self):
        use_package(JSONSCHEMA)
        import jsonschema

        requests = [{"json_schema": schema, "samples": 25} for schema, _, _ in CASES]
        answers = walk(requests) + walk(requests, byte_fallback())
        for (schema, good, _), answer in zip(CASES * 2, answers, strict=True):
            kind = jsonschema.validators.validator_for(schema)
            validator = kind(schema, format_checker=kind.FORMAT_CHECKER)
            ended = [reply["text"] for reply in answer["replies"] if reply["ended"]]
            with self.subTest(schema):
                self.assertTrue(ended)
                replies = [json.loads(t, object_pairs_hook=without_repeats) for t in ended]
                for value in good + replies:
                    validator.validate(value)

    def test_llguidance_gives_the_same_verdicts(self):
        use_package("llguidance==1.9.1")
        from llguidance import LLMatcher, LLTokenizer

        tokenizer = LLTokenizer("byte")
        texts = [texts_of(good + bad) for _, good, bad in SHARED]
        requests = [{"json_schema": c[0], "texts": t} for c, t in zip(SHARED, texts, strict=True)]
        for request, answer in zip(requests, walk(requests), strict=True):
            grammar = LLMatcher.grammar_from_json_schema(request["json_schema"])
            for example, ours in zip(request["texts"], answer["accepts"], strict=True):
                matcher = LLMatcher(tokenizer, grammar, log_level=0)
                theirs = matcher.consume_tokens(list(example.encode())) and matcher.is_accepting()
                with self.subTest(request["json_schema"], example=example):
                    self.assertEqual(ours, theirs, matcher.get_error())
