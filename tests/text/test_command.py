"""The tokenizer and the chat template together, as the command uses them."""

import json
import tempfile
import unittest
from pathlib import Path

import fixtures
from command import INFER, ON_CPU
from model_copy import ModelCopy

FIXTURE = fixtures.named("llama-odd-heads")
BOS, BOS_ID = "<|im_start|>", 1


class Text(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.copy = ModelCopy(FIXTURE, Path(scratch.name) / "model")
        self.model = ("--model", self.copy.folder)

    def tokenize_chat(self, template, *flags):
        (self.copy.folder / "chat_template.jinja").write_text(template)
        messages = json.dumps([{"role": "user", "content": "a"}])
        return INFER.run("tokenize", *self.model, "--messages", "-", *flags, stdin=messages)

    def test_only_the_template_adds_a_bos_to_a_chat(self):
        with self.copy.json_file("tokenizer_config.json") as config:
            config["bos_token"] = BOS
        self.copy.start_texts_with(BOS, BOS_ID)
        plain = json.loads(INFER.run("tokenize", *self.model, stdin="a").stdout)
        self.assertEqual((plain[0], len(plain)), (BOS_ID, 2))
        for opening, wanted in (("{{ bos_token }}", plain), ("", plain[1:])):
            done = self.tokenize_chat(opening + "{{ messages[0].content }}")
            self.assertEqual((json.loads(done.stdout), done.stderr), (wanted, ""))
        self.assertIn("two BOS", INFER.run("tokenize", *self.model, stdin=BOS + "a").stderr)

    def test_verbose_names_the_template(self):
        said = self.tokenize_chat("a", "--verbose").stderr
        self.assertIn(f"chat template: {self.copy.folder}/chat_template.jinja", said)

    def test_only_tokenize_accepts_a_template_that_ignores_the_request(self):
        self.assertIn("warning: ", self.tokenize_chat("a").stderr)
        done = INFER.attempt(*self.model, "--prompt", "a")
        self.assertEqual(done.returncode, 1)
        self.assertIn("would leave out the content of messages[0]", done.stderr)

    def test_a_developer_message_replaces_the_system_flag(self):
        template = "{% for m in messages %}{{ m.role + m.content }}{% endfor %}"
        (self.copy.folder / "chat_template.jinja").write_text(template)
        words = ("tokenize", *self.model, "--messages", "-", "--system", "b")
        done = INFER.run(*words, stdin='[{"role": "developer", "content": "a"}]')
        self.assertEqual(done.stdout, INFER.run("tokenize", *self.model, stdin="systema").stdout)

    def test_a_nul_in_a_template_is_named(self):
        (self.copy.folder / "chat_template.jinja").write_text("a\0")
        done = INFER.attempt(*self.model, "--prompt", "a")
        self.assertEqual(done.returncode, 1)
        self.assertIn("chat_template.jinja:1:2: this is a NUL", done.stderr)

    def test_an_id_with_no_token_is_silent_and_can_be_fed_back(self):
        with self.copy.json_file("tokenizer.json") as tokenizer:
            tokenizer["model"].update(vocab={"a": 0}, merges=[])
            tokenizer["added_tokens"] = []
        with self.copy.json_file("tokenizer_config.json") as config:
            config.clear()

        def reply(prompt, count):
            flags = ("--tokens", json.dumps(prompt), "--max-tokens", count, "--temperature", 0)
            return json.loads(ON_CPU.run(*self.model, *flags, "--ignore-eos", "--json").stdout)

        whole = reply([0], 4)
        self.assertNotIn(0, whole["tokens"])
        self.assertEqual((whole["text"], len(whole["tokens"])), ("", 4))
        self.assertEqual(reply([0, *whole["tokens"][:2]], 2)["tokens"], whole["tokens"][2:])
