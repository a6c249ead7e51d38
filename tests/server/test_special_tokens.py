"""Tags that the tokenizer marks special, and stop strings, in the server and the command."""

import json
import tempfile
from contextlib import ExitStack
from pathlib import Path

from scripted_model import write_scripted_model
from server_case import CHAT, COMPLETIONS, TEMPLATE, ServerCase, serving

from command import IN_FLOAT32

CALL = '{"name": "time"}'
SCRIPT = ["<think>", "Q: when?", "</think>", "\n\nNow.", "<|pause|>", "\nQ: more"]
SCRIPT += ["<tool_call>", CALL, "</tool_call>"]
SPECIAL = [piece for piece in SCRIPT if piece.startswith("<")]
TOOLS = [{"type": "function", "function": {"name": "time"}}]
ASK = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0}


class SpecialTokens(ServerCase):
    @classmethod
    def setUpClass(cls):
        stack = ExitStack()
        cls.addClassCleanup(stack.close)
        cls.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model")
        write_scripted_model(cls.folder, {"\n": SCRIPT}, SPECIAL)
        cls.server = stack.enter_context(serving(cls.folder, "--chat-template", TEMPLATE))

    def check(self, wanted, **fields):
        """The reasoning, the content and the names of the calls, whole and streamed."""
        whole = [self.server.post(CHAT, **ASK, **fields).json()["choices"][0]["message"]]
        events = self.server.post(CHAT, **ASK, **fields, stream=True).events()[:-1]
        for parts in whole, [json.loads(event)["choices"][0]["delta"] for event in events]:
            reasoning = "".join(part.get("reasoning_content", "") for part in parts)
            content = "".join(part["content"] or "" for part in parts)
            calls = [c["function"]["name"] for part in parts for c in part.get("tool_calls", [])]
            self.assertEqual((reasoning, content, calls), wanted)

    def test_special_tags_are_parsed_and_never_shown(self):
        self.check(("Q: when?", "Now.\nQ: more", ["time"]), tools=TOOLS)
        self.check(("Q: when?", "Now.\nQ: more" + CALL, []))

    def test_stop_strings_wait_for_the_answer(self):
        self.check(("Q: when?", "Now.\n", []), stop="Q:")
        self.check(("Q: when?", "Now.", []), stop="\n")
        self.check(("Q: when?", "Now.", []), stop="<|pause|>")

    def test_a_plain_completion_stops_anywhere(self):
        for stop, text in ("when", "Q: "), ("<|pause|>", "Q: when?\n\nNow."):
            reply = self.server.post(COMPLETIONS, prompt="\n", temperature=0, stop=stop).json()
            self.assertEqual(reply["choices"][0]["text"], text)

    def test_the_command_shows_the_tags_of_a_chat(self):
        words = ("--model", self.folder, "--chat-template", TEMPLATE, "--temperature", 0)
        done = IN_FLOAT32.run(*words, "--prompt", "Hi", "--stop", "Q:")
        self.assertEqual(done.stdout, "<think>Q: when?</think>\n\nNow.\n\n")

    def test_tokens_with_one_spelling_share_the_best_logprob(self):
        model = self.copy_model()
        with model.json_file("tokenizer.json") as tokenizer:
            tokenizer["decoder"] = {"type": "Replace", "pattern": {"String": "x"}, "content": ""}
            vocabulary = tokenizer["model"]["vocab"]
            tokenizer["model"]["vocab"] = {
                text if number < 3 else "A" + "x" * number: number
                for text, number in vocabulary.items()
            }
            tokenizer["model"]["merges"] = []
        with serving(model.folder) as server:
            reply = server.post(COMPLETIONS, prompt=[5], temperature=0, logprobs=9, max_tokens=4)
        scores = reply.json()["choices"][0]["logprobs"]
        self.assertIn("A", scores["tokens"])
        self.assertEqual(reply.body.count(b'"A":'), 4)
        best = [
            top[text] for top, text in zip(scores["top_logprobs"], scores["tokens"], strict=True)
        ]
        self.assertEqual(best, scores["token_logprobs"])
