"""Regular expressions and choices, against llguidance's masks and Python's `re`."""

import itertools
import random
import re
import unittest

from walker import END, TOKENS, byte_fallback, use_package, walk

PATTERNS = [
    "(ab|abc|a)+d?",
    "[0-9]{1,3}(\\.[0-9]{2})?",
    "[^a\\n]{2,5}",
    "[^\\n]{0,36}",
    '"[^"\\\\]*"(, "[é日本😀]+")*',
    "(x{3,4}|y+ a){2,12}",
    "[\\u00e0-\\u65e5]+\\x2e",
    " *a( b)?",
]


def random_pattern(rng, depth=0):
    def atom():
        kind = rng.random()
        if kind < 0.12:
            return rng.choice("^$")
        if kind < 0.25 and depth < 2:
            return f"(?{rng.choice('=!')}{random_pattern(rng, depth + 1)})"
        if kind < 0.45 and depth < 2:
            return f"({random_pattern(rng, depth + 1)}){rng.choice(['', '?', '{2}', '{1,3}'])}"
        return rng.choice(["a", "b", ".", "[^a]", "[bc]"]) + rng.choice(
            ["", "", "*", "+?", "{0,2}"]
        )

    parts = range(rng.choice([1, 1, 2]))
    return "|".join("".join(atom() for _ in range(rng.randint(1, 3))) for _ in parts)


class Regexes(unittest.TestCase):
    def test_masks_equal_those_of_llguidance(self):
        use_package("llguidance==1.9.1")
        from llguidance import LLMatcher, LLTokenizer

        tokenizer = LLTokenizer("byte")
        answers = walk([{"regex": pattern, "samples": 4, "masks": True} for pattern in PATTERNS])
        for pattern, answer in zip(PATTERNS, answers, strict=True):
            for reply in answer["replies"]:
                matcher = LLMatcher(tokenizer, LLMatcher.grammar_from_regex(pattern))
                for token, mask in zip(reply["tokens"][:30], reply["masks"], strict=False):
                    theirs = [
                        index
                        for index, spelled in enumerate(TOKENS)
                        if matcher.validate_tokens(list(spelled)) == len(spelled)
                    ]
                    self.assertEqual(mask, theirs + [END] * matcher.is_accepting(), pattern)
                    self.assertTrue(token == END or matcher.consume_tokens(list(TOKENS[token])))

    def test_random_patterns_match_as_in_python(self):
        rng = random.Random(1)
        patterns = [random_pattern(rng) for _ in range(200)]
        texts = ["".join(t) for n in range(5) for t in itertools.product("abc", repeat=n)][:70]
        whole = walk([{"regex": pattern, "texts": texts} for pattern in patterns])
        quoted = [f'"{text}"' for text in texts]
        anywhere = walk([{"json_schema": {"pattern": p}, "texts": quoted} for p in patterns])
        for pattern, one, other in zip(patterns, whole, anywhere, strict=True):
            self.assertIn("no text matches", one.get("error", "no text matches"), pattern)
            got = one.get("accepts", [False] * len(texts))
            self.assertEqual(got, [bool(re.fullmatch(pattern, t)) for t in texts], pattern)
            self.assertEqual(
                other["accepts"], [bool(re.search(pattern, t)) for t in texts], pattern
            )

    def test_replies_match_after_a_first_space_is_dropped(self):
        requests = [{"regex": pattern, "samples": 40} for pattern in PATTERNS]
        for pattern, answer in zip(PATTERNS, walk(requests, byte_fallback()), strict=True):
            for reply in answer["replies"]:
                self.assertTrue(re.fullmatch(pattern, reply["text"]), (pattern, reply["text"]))

    def test_every_choice_can_come_and_nothing_else(self):
        choices = ["", "a", "ab", " a", "日本", "a.*", "</s>"]
        for tokenizer in (None, byte_fallback()):
            [answer] = walk([{"choice": choices, "samples": 300}], tokenizer)
            self.assertEqual({reply["text"] for reply in answer["replies"]}, set(choices))

    def test_categories(self):
        [answer] = walk([{"regex": "\\p{Lu}\\P{L}\\pN", "texts": ["É-٣", "é-3", "Éé3"]}])
        self.assertEqual(answer["accepts"], [True, False, False])

    def test_a_character_has_three_spellings_by_number(self):
        patterns = ["\\ud83d\\ude00", "\\u{1f600}", "\\x{1f600}"]
        for answer in walk([{"regex": pattern, "texts": ["😀", "😁"]} for pattern in patterns]):
            self.assertEqual(answer["accepts"], [True, False])

    def test_refusals_give_the_cause_and_the_place(self):
        cases = {
            "a(b": "a ( is not closed, at byte 3",
            "\\u12g4": "not a character's number",
            "(?<name": "a name is not closed",
            "a)": "closes nothing",
            "[a": "not closed",
            "*a": "nothing to repeat",
            "a{3,2}": "out of order",
            "[z-a]": "out of order",
            "(?<=a)b": "look-behind",
            "(?i)a": "flags",
            "\\bword": "word boundaries",
            "(a$)*": "repeated only",
            "a^b": "no text matches",
            "(" * 65 + ")" * 65: "64 levels",
            "a" * 70000: "64 KiB",
        }
        for cause, answer in zip(cases.values(), walk([{"regex": p} for p in cases]), strict=True):
            self.assertIn(cause, answer["error"])
