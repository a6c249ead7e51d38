"""Reasoning and tool calls through the official client, from a model that recites them."""

import json
import tempfile
import unittest
from contextlib import ExitStack
from pathlib import Path

from openai_client import import_openai
from scripted_model import write_scripted_model
from server_case import NAME, TEMPLATE, serving

# Each piece is a token, so every tag is split.
THINK_AND_CALL = [
    *("<th", "ink>\nI need", " the weather", ".\n</thi", "nk>\n\n<tool", '_call>\n{"name": "wea'),
    *('ther", "arguments": {"city"', ': "Oslo"}}\n</', "tool_call>\n<tool_ca"),
    *('ll>\n{"name": "time", "arguments": {}}\n<', "/tool_call>"),
]
FINISH_THINKING = ["Short", " thought.\n</", "think>\n", "\nAnswer."]
CALLS = [("weather", {"city": "Oslo"}), ("time", {})]
TOOLS = [{"type": "function", "function": {"name": name}} for name, _ in CALLS]
QUESTION = {"role": "user", "content": "Is it raining?"}
REQUEST = {"model": NAME, "messages": [QUESTION], "temperature": 0}
OPENED = {"extra_body": {"chat_template_kwargs": {"opening": "\n<think>"}}}


def calls_of(message):
    return [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]


class Tools(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        openai = import_openai()
        stack = ExitStack()
        cls.addClassCleanup(stack.close)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model")
        write_scripted_model(folder, {"\n": THINK_AND_CALL, ">": FINISH_THINKING})
        server = stack.enter_context(serving(folder, "--chat-template", TEMPLATE))
        cls.client = stack.enter_context(openai.OpenAI(base_url=server.url, api_key="none"))

    def ask(self, **fields):
        return self.client.chat.completions.create(**{**REQUEST, **fields})

    def test_calls_and_their_results(self):
        (choice,) = self.ask(tools=TOOLS).choices
        message = choice.message
        self.assertEqual((choice.finish_reason, message.content), ("tool_calls", None))
        self.assertEqual(message.reasoning_content, "I need the weather.")
        self.assertEqual(calls_of(message), CALLS)
        ids = {call.id for call in message.tool_calls}
        self.assertEqual(len(ids), 2)

        results = [{"role": "tool", "tool_call_id": each, "content": "yes"} for each in ids]
        reply = self.ask(messages=[QUESTION, message, *results], tools=TOOLS, **OPENED)
        self.assertEqual(reply.choices[0].message.content, "Answer.")

    def test_streamed_calls(self):
        from openai.lib.streaming.chat import ChatCompletionStreamState

        state = ChatCompletionStreamState()
        for chunk in self.ask(tools=TOOLS, stream=True):
            state.handle_chunk(chunk)
        (choice,) = state.get_final_completion().choices
        self.assertEqual((choice.finish_reason, calls_of(choice.message)), ("tool_calls", CALLS))
        self.assertEqual(choice.message.reasoning_content, "I need the weather.")
        self.assertFalse(choice.message.content)

    def test_without_tools_a_call_is_text(self):
        for fields in {}, {"tools": []}, {"tools": TOOLS, "tool_choice": "none"}:
            (choice,) = self.ask(**fields).choices
            self.assertEqual((choice.finish_reason, choice.message.tool_calls), ("stop", None))
            self.assertEqual(choice.message.content, "".join(THINK_AND_CALL).partition("\n\n")[2])

    def test_a_call_that_is_cut_short_is_text(self):
        (choice,) = self.ask(tools=TOOLS, max_tokens=6).choices
        self.assertEqual((choice.finish_reason, choice.message.tool_calls), ("length", None))
        self.assertEqual(choice.message.content, '<tool_call>\n{"name": "wea')

    def test_a_template_that_opens_the_reasoning(self):
        deltas = [chunk.choices[0].delta for chunk in self.ask(stream=True, **OPENED)]
        reasoning = "".join(getattr(delta, "reasoning_content", "") for delta in deltas)
        self.assertEqual(reasoning, "Short thought.")
        self.assertEqual("".join(delta.content for delta in deltas), "Answer.")

    def test_a_plain_completion_keeps_its_tags(self):
        reply = self.client.completions.create(model=NAME, prompt="\n", temperature=0)
        self.assertEqual(reply.choices[0].text, "".join(THINK_AND_CALL))
