"""The files beside tokenizer.json, and the tokenizer's class."""

import json
import tempfile
import unittest
from pathlib import Path

from command import INFER

FIXTURES = Path(__file__).parent / "tokenizers"
RECORDED = json.loads((FIXTURES.parent / "configs.json").read_text())
TEXT, CASES = RECORDED["text"], RECORDED["cases"]
CONFIG, MODEL = "tokenizer_config.json", "config.json"


def base(name):
    return json.loads((FIXTURES / name / "tokenizer.json").read_text())


class Configs(unittest.TestCase):
    def folder(self, tokenizer, files):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        for name, file in {"tokenizer.json": tokenizer, **files}.items():
            Path(scratch.name, name).write_text(json.dumps(file))
        Path(scratch.name, "chat_template.jinja").write_text(RECORDED["template"])
        return scratch.name

    def ids(self, folder, text=TEXT, *flags):
        return json.loads(INFER.run("tokenize", "--model", folder, *flags, stdin=text).stdout)

    def chat_ids(self, folder, content="a"):
        messages = json.dumps([{"role": "user", "content": content}])
        return self.ids(folder, messages, "--messages", "-")

    def test_ids_text_and_variables_equal_the_reference(self):
        for name, case in CASES.items():
            with self.subTest(name):
                folder = self.folder(base(case["base"]), case["files"])
                self.assertEqual(self.ids(folder), case["ids"])
                self.assertEqual(self.chat_ids(folder), case["chat_ids"])
                tokens = json.dumps(case["ids"][1:])
                decoded = INFER.run("detokenize", "--model", folder, "--tokens", tokens).stdout
                self.assertEqual(decoded, case["decoded"])

    def test_a_class_rebuilds_nothing_without_a_model(self):
        tokenizer = base("byte-fallback")
        folder = self.folder(tokenizer, {CONFIG: {"tokenizer_class": "LlamaTokenizer"}})
        self.assertEqual(self.ids(folder), CASES["no class"]["ids"])

    def test_a_class_for_another_kind_of_vocabulary_rebuilds_nothing(self):
        files = {CONFIG: {"tokenizer_class": "LlamaTokenizer"}, MODEL: {"model_type": "llama"}}
        self.assertEqual(
            self.ids(self.folder(base("digits"), files)), CASES["an unknown class"]["ids"]
        )

    def test_fix_mistral_regex_splits_words_at_capitals(self):
        vocab = {"a": 0, "B": 1, "aB": 2, **{f"<{i}>": i for i in range(3, 100_001)}}
        words = {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": r"\p{L}+"}}
        tokenizer = {
            "model": {"type": "BPE", "vocab": vocab, "merges": ["a B"]},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [words]},
        }
        for flag, version, wanted in (
            (True, "4.57.3", [0, 1]),
            (False, "4.57.3", [2]),
            (True, "5.0.0", [2]),
        ):
            model = {"model_type": "mistral", "transformers_version": version}
            folder = self.folder(tokenizer, {CONFIG: {"fix_mistral_regex": flag}, MODEL: model})
            self.assertEqual(self.ids(folder, "aB"), wanted)

    def test_what_cannot_be_read_is_named(self):
        forced = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
        for name, file, cause in (
            (CONFIG, {"tokenizer_class": "CohereTokenizerFast"}, "CohereTokenizerFast"),
            (MODEL, {"tokenizer_class": "XLNetTokenizer"}, "XLNetTokenizer"),
            (CONFIG, {"tokenizer_class": "llamatokenizer"}, "spelling and case"),
            (CONFIG, {"tokenizer_class": "GPT2Tokenizer "}, "spelling and case"),
            (CONFIG, {"tokenizer_class": 1}, '"tokenizer_class" must be a string'),
            (CONFIG, {"auto_map": {"AutoTokenizer": ["a.B", None]}}, "auto_map"),
            (CONFIG, {"fast_tokenizer_files": ["tokenizer.4.json"]}, "fast_tokenizer_files"),
            (CONFIG, {"clean_up_tokenization_spaces": True, forced: True}, forced),
            (CONFIG, {"added_tokens_decoder": []}, "must be an object"),
            (CONFIG, {"added_tokens_decoder": {"1x": {"content": "a"}}}, "must be a token id"),
            (CONFIG, {"additional_special_tokens": "<a>"}, "must be a list or an object"),
            (CONFIG, {"extra_special_tokens": [1]}, "a token must be a string or an object"),
            ("special_tokens_map.json", {"pad_token": "a" * 1025}, "limit of 1024 bytes"),
            ("special_tokens_map.json", [], "must hold an object"),
            ("added_tokens.json", {"<a>": "1"}, "token id"),
        ):
            with self.subTest(cause):
                folder = self.folder(base("digits"), {name: file})
                done = INFER.attempt("tokenize", "--model", folder, stdin="a")
                self.assertEqual(done.returncode, 1)
                self.assertIn(f"/{name}:1: ", done.stderr)
                self.assertIn(cause, done.stderr)

    def test_a_space_at_the_end_of_a_message_leaves_the_next_token_whole(self):
        folder = self.folder(base("byte-fallback"), {})
        Path(folder, "chat_template.jinja").write_text("{{ messages[0].content }}</s>")
        self.assertEqual(self.chat_ids(folder, "a "), self.ids(folder, "a </s>")[1:])
        self.assertEqual(self.chat_ids(folder, "a </s> ").count(1), 1)

    def test_infilling_is_refused_but_a_message_may_mention_it(self):
        folder = self.folder(base("byte-fallback"), CASES["CodeLlama"]["files"])
        done = INFER.attempt("tokenize", "--model", folder, stdin="a<FILL_ME>b")
        self.assertIn("infilling is not supported", done.stderr)
        Path(folder, "chat_template.jinja").write_text("{{ messages[0].content }}")
        self.assertEqual(len(self.chat_ids(folder, "<FILL_ME>")), len("\u2581<FILL_ME>"))
