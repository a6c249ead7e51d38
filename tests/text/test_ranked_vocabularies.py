"""tiktoken.model and tekken.json, which have ranks in place of merges."""

import base64
import json
import tempfile
import unittest
from pathlib import Path

from command import INFER

WORDS = ["bc", "ab", "abc", "aa", "xyz", "a中", "中", "中。", "。"]
PREFIXES = ["中".encode()[:2], "。".encode()[:2]]
TOKENS = [bytes([byte]) for byte in range(256)] + PREFIXES + [word.encode() for word in WORDS]
KIMI = {
    "tokenizer_class": "TikTokenTokenizer",
    "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
    "added_tokens_decoder": {
        str(len(TOKENS)): {"content": "[BOS]", "special": True},
        str(len(TOKENS) + 5): {"content": "<think>", "special": False},
    },
    "bos_token": "[BOS]",
}


def ranks(*words):
    return [TOKENS.index(word.encode()) for word in words]


def in_base64(token):
    return base64.b64encode(token).decode()


class Folder(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def write(self, name, content):
        text = content if isinstance(content, str) else json.dumps(content)
        (self.folder / name).write_bytes(text.encode())

    def ids(self, text, *flags):
        return json.loads(INFER.run("tokenize", "--model", self.folder, *flags, stdin=text).stdout)

    def assert_refused(self, cause):
        done = INFER.attempt("tokenize", "--model", self.folder, stdin="a")
        self.assertEqual(done.returncode, 1)
        self.assertIn(cause, done.stderr)


class Tiktoken(Folder):
    def setUp(self):
        super().setUp()
        self.lines = [f"{in_base64(token)} {rank}" for rank, token in enumerate(TOKENS)]
        self.write("tiktoken.model", "\n".join(self.lines) + "\n")
        self.write("tokenizer_config.json", KIMI)
        self.write("config.json", {"model_type": "kimi_k25"})

    def test_the_lowest_rank_merges_first_and_then_the_leftmost(self):
        self.assertEqual(self.ids("abcd"), ranks("abc", "d"))
        self.assertEqual(self.ids("aab"), ranks("a", "ab"))
        self.assertEqual(self.ids("aaa"), ranks("aa", "a"))

    def test_a_whole_word_needs_no_merges(self):
        self.assertEqual(self.ids("xyz"), ranks("xyz"))
        self.assertEqual(self.ids("xyzx"), ranks(*"xyzx"))

    def test_han_is_a_word_of_its_own_without_its_punctuation(self):
        self.assertEqual(self.ids("a中。"), ranks("a", "中", "。"))

    def test_reserved_ids_keep_their_places(self):
        first = len(TOKENS)
        text = f"[BOS]<think><|reserved_token_{first + 255}|>"
        self.assertEqual(self.ids(text), [first, first + 5, first + 255])

    def test_a_template_gets_the_tools_sorted(self):
        self.write("chat_template.jinja", "{{ tools | tojson }}{{ messages[0].content }}")
        chat = {
            "messages": [{"role": "user", "content": "."}],
            "tools": [{"z": "1", "a": [{"y": 2, "b": 3}]}],
        }
        self.assertEqual(
            self.ids(json.dumps(chat), "--messages", "-"),
            self.ids('[{"a": [{"b": 3, "y": 2}], "z": "1"}].'),
        )

    def test_the_file_as_an_editor_saves_it(self):
        self.write("tiktoken.model", "\ufeff" + " \r\n\r\n".join(self.lines))
        self.assertEqual(self.ids("abcd"), ranks("abc", "d"))

    def test_a_damaged_file_is_refused(self):
        last = len(TOKENS)
        for lines, cause in (
            ([*self.lines, f"a*b= {last}"], f"tiktoken.model:{last + 1}: expected a token"),
            ([*self.lines, f"enp6 {last + 1}"], f"its rank, {last}"),
            ([*self.lines, "enp6"], f"its rank, {last}"),
            ([*self.lines[:-1], f"YQ== {last - 1}"], "has a token twice"),
            (["enp6 0", *self.lines[1:]], "no token for the byte 0x00"),
            ([*self.lines, f"enp6 {last}"], f"must follow the {last + 1} tokens"),
        ):
            with self.subTest(cause):
                self.write("tiktoken.model", "\n".join(lines))
                self.assert_refused(cause)

    def test_the_pattern_of_another_maker_is_not_guessed(self):
        other = {"AutoTokenizer": ["tokenization_other.TikTokenTokenizer", None]}
        self.write("tokenizer_config.json", KIMI | {"auto_map": other})
        self.assert_refused("auto_map")
        self.write("tokenizer_config.json", {})
        self.assert_refused("does not say how to split text")


class Tekken(Folder):
    RESERVED = 4

    def setUp(self):
        super().setUp()
        self.file = {
            "config": {
                "pattern": r"\p{L}+|\P{L}+",
                "default_num_special_tokens": self.RESERVED,
                "default_vocab_size": self.RESERVED + ranks("xyz")[0],
            },
            "special_tokens": [
                {"rank": rank, "token_str": text}
                for rank, text in enumerate(["<unk>", "<s>", "</s>"])
            ],
            "vocab": [
                {"rank": rank, "token_bytes": in_base64(token)} for rank, token in enumerate(TOKENS)
            ],
        }
        self.write("tekken.json", self.file)

    def shifted(self, *words):
        return [rank + self.RESERVED for rank in ranks(*words)]

    def test_special_tokens_come_first_and_unused_ranks_are_dropped(self):
        self.assertEqual(self.ids("</s><SPECIAL_3>abcd"), [2, 3, *self.shifted("abc", "d")])
        self.assertEqual(self.ids("xyz"), self.shifted(*"xyz"))

    def test_a_template_knows_the_bos(self):
        self.write("chat_template.jinja", "{{ bos_token }}{{ messages[0].content }}")
        chat = '[{"role": "user", "content": "ab"}]'
        self.assertEqual(self.ids(chat, "--messages", "-"), [1, *self.shifted("ab")])

    def test_ranks_out_of_order_are_refused(self):
        self.file["vocab"].reverse()
        self.write("tekken.json", self.file)
        self.assert_refused("expected the token of rank 0")
