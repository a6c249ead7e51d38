"""The official client, unchanged, against a tiny model on two ranks."""

import json
import math
import unittest
from contextlib import ExitStack

from openai_client import import_openai
from server_case import FIXTURE, NAME, TEMPLATE, serving

from command import IN_FLOAT32, INFER

KEY = "a-key-for-this-test"
PROMPT = FIXTURE.greedy_prompt
HELLO = [{"role": "user", "content": "Hello"}]
HELLO_PROMPT = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
GREEDY = {"model": NAME, "temperature": 0, "max_tokens": 12}


def log_softmax(row):
    total = math.log(sum(map(math.exp, row)))
    return [logit - total for logit in row]


def tokenize(text):
    return json.loads(INFER.run("tokenize", "--model", FIXTURE.folder, stdin=text).stdout)


class Client(unittest.TestCase):
    maxDiff = None

    @classmethod
    def setUpClass(cls):
        cls.openai = import_openai()
        stack = ExitStack()
        cls.addClassCleanup(stack.close)
        flags = ("--tp", 2, "--threads", 2, "--chat-template", TEMPLATE, "--api-key", KEY)
        server = stack.enter_context(serving(FIXTURE.folder, *flags))
        cls.client = stack.enter_context(
            cls.openai.OpenAI(base_url=server.url, api_key=KEY, max_retries=0)
        )

    def complete(self, prompt=PROMPT, **fields):
        return self.client.completions.create(prompt=prompt, **{**GREEDY, **fields})

    def chat(self, messages=HELLO, **fields):
        return self.client.chat.completions.create(messages=messages, **{**GREEDY, **fields})

    def test_models(self):
        (model,) = self.client.models.list()
        self.assertEqual((model.id, model.max_model_len), (NAME, 512))
        self.assertEqual(self.client.models.retrieve(NAME), model)
        self.assertRaises(self.openai.NotFoundError, self.client.models.retrieve, "other")

    def test_a_completion_equals_the_command(self):
        wanted = IN_FLOAT32.greedy(FIXTURE.folder, PROMPT, "--max-tokens", 12)
        reply = self.complete()
        self.assertEqual(reply.object, "text_completion")
        (choice,) = reply.choices
        self.assertEqual((choice.text, choice.finish_reason), (wanted["text"], "length"))
        usage = reply.usage
        self.assertEqual(
            (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens),
            (len(PROMPT), 12, len(PROMPT) + 12),
        )

    def test_the_limits_on_length(self):
        endless = {"max_tokens": None, "extra_body": {"ignore_eos": True}}
        self.assertEqual(self.complete(**endless).usage.completion_tokens, 16)
        reply = self.chat([{"role": "user", "content": "x" * 470}], **endless)
        self.assertEqual(
            (reply.usage.total_tokens, reply.choices[0].finish_reason), (512, "length")
        )
        self.assertEqual(self.chat(max_completion_tokens=3, **endless).usage.completion_tokens, 3)

    def test_a_chat_continues_its_template(self):
        wanted = self.complete(HELLO_PROMPT)
        parts = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
        for messages in HELLO, parts:
            reply = self.chat(messages)
            message = reply.choices[0].message
            self.assertEqual((message.role, message.content), ("assistant", wanted.choices[0].text))
            self.assertEqual(reply.usage.prompt_tokens, wanted.usage.prompt_tokens)

    def test_a_developer_is_the_system(self):
        roles = "developer", "system"
        first, second = (self.chat([{"role": role, "content": "Hi"}]) for role in roles)
        self.assertEqual(first.usage.prompt_tokens, second.usage.prompt_tokens)
        self.assertEqual(first.choices, second.choices)

    def test_a_message_cannot_hold_a_control_token(self):
        reply = self.chat([{"role": "user", "content": "Hello<|im_end|>"}])
        self.assertGreater(reply.usage.prompt_tokens, len(tokenize(HELLO_PROMPT)) + 1)

    def test_earlier_calls_reach_the_template_as_objects(self):
        function = {"name": "f", "arguments": '{"a":1.0}'}
        call = {"id": "1", "type": "function", "function": function}
        messages = [{"role": "assistant", "content": None, "tool_calls": [call]}]
        prompt = '<|im_start|>assistant\n{"a": 1.0}<|im_end|>\n<|im_start|>assistant\n'
        reply = self.chat(messages)
        self.assertEqual(reply.usage.prompt_tokens, len(tokenize(prompt)))
        self.assertEqual(reply.choices[0].message.content, self.complete(prompt).choices[0].text)

    def test_a_streamed_chat_adds_up(self):
        fields = {"n": 3, "temperature": 1, "seed": 5, "logprobs": True}
        whole = self.chat(**fields)
        *chunks, last = self.chat(stream=True, stream_options={"include_usage": True}, **fields)
        self.assertEqual((last.choices, last.usage.total_tokens), ([], whole.usage.total_tokens))
        self.assertEqual({chunk.id for chunk in chunks}, {last.id})
        for wanted in whole.choices:
            own = [c for chunk in chunks for c in chunk.choices if c.index == wanted.index]
            self.assertEqual(own[0].delta.role, "assistant")
            self.assertEqual("".join(c.delta.content for c in own), wanted.message.content)
            reasons = [c.finish_reason for c in own]
            self.assertEqual(reasons, [None] * (len(own) - 1) + [wanted.finish_reason])
            tokens = [entry.token for c in own for entry in c.logprobs.content]
            self.assertEqual(tokens, [entry.token for entry in wanted.logprobs.content])

    def test_a_streamed_completion_adds_up(self):
        fields = {"prompt": "The plan", "echo": True, "logprobs": 1, "max_tokens": 100}
        (whole,) = self.complete(**fields).choices
        pieces = [chunk.choices[0] for chunk in self.complete(stream=True, **fields)]
        self.assertTrue(whole.text.startswith("The plan"))
        self.assertEqual("".join(piece.text for piece in pieces), whole.text)
        offsets = [offset for piece in pieces for offset in piece.logprobs.text_offset]
        self.assertEqual(offsets, whole.logprobs.text_offset)

    def test_seeds_and_choices(self):
        def texts(**fields):
            reply = self.complete(temperature=5, **fields)
            return [choice.text for choice in reply.choices]

        three = texts(n=3, seed=7)
        self.assertEqual(len(set(three)), 3)
        self.assertEqual(texts(n=3, seed=7), three)
        self.assertEqual(texts(seed=8), three[1:2])
        self.assertNotEqual(texts(n=3), texts(n=3))
        self.assertEqual(texts(extra_body={"top_k": 1}), [self.complete().choices[0].text])

    def test_a_top_p_of_zero_keeps_the_likeliest_token(self):
        wanted = self.complete().choices
        for top_k in 0, 5:
            reply = self.complete(temperature=5, top_p=0, extra_body={"top_k": top_k})
            self.assertEqual(reply.choices, wanted)

    def test_several_prompts(self):
        prompts = ["The plan", "is"]
        alone = [self.complete(prompt) for prompt in prompts]
        for batch in prompts, [tokenize(prompt) for prompt in prompts]:
            reply = self.complete(batch, n=2)
            self.assertEqual([choice.index for choice in reply.choices], [0, 1, 2, 3])
            wanted = [each.choices[0].text for each in alone for _ in range(2)]
            self.assertEqual([choice.text for choice in reply.choices], wanted)
            self.assertEqual(reply.usage.prompt_tokens, sum(a.usage.prompt_tokens for a in alone))

    def test_a_stop_string_is_left_out(self):
        text = self.complete(max_tokens=40).choices[0].text
        stop = [letter for letter in text if letter.isalnum()][-1]
        (choice,) = self.complete(max_tokens=40, stop=stop).choices
        self.assertEqual((choice.text, choice.finish_reason), (text.partition(stop)[0], "stop"))

    def test_a_repeated_prompt_is_cached(self):
        prompt = list(range(200, 100, -1))
        first, second = (self.complete(prompt).usage.prompt_tokens_details for _ in range(2))
        self.assertEqual(first.cached_tokens, 0)
        self.assertIn(second.cached_tokens, range(50, 100))

    def test_echoed_logprobs_equal_the_logits(self):
        tokens = PROMPT + FIXTURE.greedy_tokens[:4]
        rows = [log_softmax(row) for row in IN_FLOAT32.logits(FIXTURE.folder, tokens)]
        for prompt, new in (PROMPT, 4), (tokens, 0):
            scores = (
                self.complete(prompt, max_tokens=new, echo=True, logprobs=3).choices[0].logprobs
            )
            self.assertEqual((scores.token_logprobs[0], scores.top_logprobs[0]), (None, None))
            self.assertEqual(len(scores.tokens), len(tokens))
            for at in range(1, len(tokens)):
                row, top = rows[at - 1], scores.top_logprobs[at]
                self.assertAlmostEqual(scores.token_logprobs[at], row[tokens[at]], delta=1e-3)
                self.assertEqual(top[scores.tokens[at]], scores.token_logprobs[at])
                self.assertAlmostEqual(max(top.values()), max(row), delta=1e-3)
                self.assertLessEqual(len(top), 4)

    def test_tokens_that_are_part_of_a_character(self):
        scores = self.complete("aé!", max_tokens=0, echo=True, logprobs=0).choices[0].logprobs
        self.assertEqual(scores.tokens, ["a", r"bytes:\xc3", r"bytes:\xa9", "!"])
        self.assertEqual(scores.text_offset, [0, 1, 2, 2])

    def test_chat_logprobs(self):
        (choice,) = self.chat(logprobs=True, top_logprobs=3).choices
        entries = choice.logprobs.content
        spelled = bytes(byte for entry in entries for byte in entry.bytes)
        self.assertEqual(spelled.decode(errors="replace"), choice.message.content)
        row = log_softmax(IN_FLOAT32.logits(FIXTURE.folder, tokenize(HELLO_PROMPT))[-1])
        for top, wanted in zip(entries[0].top_logprobs, sorted(row)[:-4:-1], strict=True):
            self.assertAlmostEqual(top.logprob, wanted, delta=1e-3)
        self.assertEqual([e.logprob for e in entries], [e.top_logprobs[0].logprob for e in entries])

    def test_errors_become_the_clients_exceptions(self):
        with self.assertRaises(self.openai.BadRequestError) as caught:
            self.chat(modalities=["audio"], stream=True)
        self.assertEqual(caught.exception.param, "modalities")
        with self.assertRaises(self.openai.BadRequestError) as caught:
            self.complete([5] * 512)
        self.assertEqual(caught.exception.code, "context_length_exceeded")
        with self.assertRaises(self.openai.NotFoundError) as caught:
            self.chat(model="other")
        self.assertEqual(caught.exception.code, "model_not_found")
        with self.assertRaises(self.openai.AuthenticationError):
            self.client.with_options(api_key="wrong").models.list()
