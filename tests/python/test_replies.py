"""Replies and logits from Python are the command's."""

import itertools
import json
import math
import shutil
import tempfile
import unittest
from pathlib import Path

from python_case import MODEL, TEMPLATE, use_dependencies
from scripted_model import write_scripted_model

import infer
from cli_case import FIXTURE
from command import ON_CPU

QUESTION = [{"role": "user", "content": "héllo"}]
SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}},
    "required": ["ok"],
    "additionalProperties": False,
}
GREEDY = {"temperature": 0, "max_tokens": 6}


def setUpModule():
    use_dependencies()


class Replies(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.llm = infer.LLM(MODEL, tp=2, device="cpu", deterministic=True, chat_template=TEMPLATE)
        cls.addClassCleanup(cls.llm.close)

    def test_a_draft_model_changes_only_the_counts(self):
        options = {"temperature": 0, "max_tokens": 9, "ignore_eos": True}
        wanted = self.llm.generate([5, 6], **options)
        vllms = {"speculative_config": {"model": MODEL, "num_speculative_tokens": 3}}
        ours = {"draft_model": MODEL, "draft_tokens": 3, "draft_tp": 2}
        for settings, count in (ours, 6), (vllms, 6), ({**ours, "speculate": "off"}, 0):
            with infer.LLM(MODEL, device="cpu", deterministic=True, **settings) as llm:
                got, stats = llm.generate([5, 6], **options), llm.stats()
            self.assertEqual(got.tokens, wanted.tokens)
            self.assertEqual(
                {got.draft_tokens, got.accepted_tokens, stats.accepted_tokens}, {count}
            )

    def command(self, *lines):
        flags = ("--model", MODEL, "--deterministic", "--prompts", "-")
        flags += ("--chat-template", TEMPLATE) if "messages" in lines[0] else ("--raw",)
        done = ON_CPU.run(*flags, stdin="".join(json.dumps(line) + "\n" for line in lines))
        return [json.loads(line) for line in done.stdout.splitlines()]

    def assert_same(self, reply, result):
        self.assertEqual(
            (reply.text, reply.tokens, reply.finish_reason, reply.usage.prompt_tokens),
            tuple(result[key] for key in ("text", "tokens", "finish_reason", "prompt_tokens")),
        )

    def test_completions_are_the_commands(self):
        lines = [
            {"prompt": "héllo", "temperature": 0, "ignore_eos": True},
            {"prompt": "a\0b", "temperature": 1, "seed": 2**64 - 5, "top_k": 5, "max_tokens": 9},
            {
                "tokens": [5, 6, 7],
                "temperature": 1,
                "seed": 1,
                "logit_bias": {"9": 4},
                "repetition_penalty": 1.5,
            },
            {"prompt": "x", "temperature": 1, "seed": 3, "regex": "[ab]{3}c", "stop": "c"},
            {"prompt": "x", "temperature": 1, "seed": 3, "choice": ["yes", "no"]},
            {"prompt": "x", "max_tokens": 0},
        ]
        replies = self.llm.generate(lines)
        for reply, result in zip(replies, self.command(*lines), strict=True):
            self.assert_same(reply, result)
        self.assertEqual(len(replies[0].tokens), 256)
        self.assertEqual(replies[3].stop_reason, "c")

    def test_chats_are_the_commands(self):
        lines = [
            {"messages": QUESTION, "temperature": 1, "seed": 1},
            {"messages": QUESTION, "temperature": 1, "seed": 1, "json_schema": SCHEMA},
            {"messages": QUESTION, "chat_template_kwargs": {"opening": "!"}, **GREEDY},
        ]
        for line, result in zip(lines, self.command(*lines), strict=True):
            reply = self.llm.chat(**line)
            self.assert_same(reply, result)
            self.assertEqual(reply.content, result["content"])

    def test_every_form_of_a_prompt(self):
        import numpy as np

        llm, ids = self.llm, self.llm.tokenize("héllo")
        one = llm.generate("héllo", **GREEDY)
        self.assertEqual((one.prompt, one.prompt_token_ids), ("héllo", ids))
        self.assertEqual(llm.detokenize(llm.tokenize("a\0é", add_special_tokens=False)), "a\0é")
        for prompt in (ids, tuple(ids), np.array(ids), {"prompt_token_ids": ids}):
            self.assertEqual(llm.generate(prompt, **GREEDY).tokens, one.tokens)
        for prompts in (["héllo", ids], np.array([ids, ids]), ("héllo" for _ in "ab")):
            self.assertEqual([r.tokens for r in llm.generate(prompts, **GREEDY)], [one.tokens] * 2)
        self.assertEqual(llm.generate([]), [])

        chat = llm.chat(QUESTION, **GREEDY)
        self.assertEqual(chat.prompt_token_ids, llm.tokenize(QUESTION))
        self.assertEqual(llm.chat("héllo", **GREEDY).tokens, chat.tokens)
        many = llm.chat([QUESTION, "héllo", {"messages": QUESTION}], **GREEDY)
        self.assertEqual([reply.tokens for reply in many], [chat.tokens] * 3)
        self.assertIn("system\nBe brief", llm.detokenize(llm.tokenize("a", system="Be brief")))

    def test_a_script_for_vllm(self):
        settings = {"tensor_parallel_size": 2, "max_model_len": "1K", "trust_remote_code": True}
        with self.assertLogs("infer", "WARNING"):  # longer than the model's own
            llm = infer.LLM(model=str(MODEL), device="cpu", dtype="bfloat16", **settings)
        with llm:
            self.assertEqual((llm.plan.tp, llm.max_context), (2, 1024))
            params = infer.SamplingParams(temperature=0.8, n=3, seed=7, ignore_eos=True)
            params.max_tokens = 5
            (output,) = llm.generate("Hello", params, use_tqdm=False)
            self.assertEqual([each.index for each in output.outputs], [0, 1, 2])
            self.assertEqual(output.usage.completion_tokens, 15)
            third = llm.generate(["Hello"], params, n=1, seed=9)[0].outputs[0]
            self.assertEqual(third.token_ids, output.outputs[2].token_ids)
            each = [infer.SamplingParams(max_tokens=n, ignore_eos=True) for n in (2, None)]
            short, endless = llm.generate(["a", [5] * 700], each)
            self.assertEqual((len(short.tokens), endless.finish_reason), (2, "context"))

    def test_other_libraries_options_that_ask_for_nothing(self):
        params = infer.SamplingParams(best_of=1, bad_words=[], include_stop_str_in_output=False)
        idle = {"pad_token_id": 0, "num_beams": 1, "lora_request": None}
        self.assertEqual(
            self.llm.generate("a", params, **idle, **GREEDY).tokens,
            self.llm.generate("a", **GREEDY).tokens,
        )
        reply = self.llm.generate("a", choice=["ab"], stop_strings=["b"])
        self.assertEqual((reply.text, reply.stop_reason), ("a", "b"))

    def test_the_llms_seed_repeats_a_run(self):
        def run():
            with infer.LLM(MODEL, device="cpu", seed=4, deterministic=True) as llm:
                return [
                    reply.tokens for reply in llm.generate(["a"] * 2, max_tokens=8, do_sample=True)
                ]

        first = run()
        self.assertEqual(run(), first)
        self.assertNotEqual(*first)

    def test_a_warning_comes_once_a_call(self):
        with self.assertLogs("infer", "WARNING") as logs:
            self.llm.generate(["a", "b"], n=2, max_tokens=1)
        (line,) = logs.output
        self.assertIn("default temperature is 0", line)

    def test_schemas(self):
        import pydantic

        class Verdict(pydantic.BaseModel, extra="forbid"):
            ok: bool

        self.assertIsInstance(self.llm.chat("a", schema=Verdict, seed=1).parsed, Verdict)
        self.assertIsInstance(self.llm.chat("a", response_format=Verdict, seed=1).parsed, Verdict)
        wanted = infer.StructuredOutputsParams(json=SCHEMA)
        self.assertIn(self.llm.chat("a", structured_outputs=wanted, seed=1).parsed["ok"], (0, 1))

    def test_logits_and_log_probabilities(self):
        logits = self.llm.logits(FIXTURE.tokens)
        self.assertEqual((logits.shape, logits.dtype), ((len(FIXTURE.tokens), 301), "float32"))
        FIXTURE.check(logits.tolist(), float32=False)

        def logprob(row, token):
            return logits[row, token] - math.log(sum(map(math.exp, logits[row].tolist())))

        reply = self.llm.generate(FIXTURE.tokens, logprobs=2, prompt_logprobs=1, **GREEDY)
        first = reply.logprobs[0]
        self.assertEqual(list(first), logits[-1].argsort()[:-3:-1].tolist())
        self.assertEqual([score.rank for score in first.values()], [1, 2])
        self.assertAlmostEqual(first[reply.tokens[0]].logprob, logprob(-1, reply.tokens[0]), 4)
        self.assertEqual((len(reply.logprobs), reply.prompt_logprobs[0]), (6, None))
        token = FIXTURE.tokens[3]
        self.assertAlmostEqual(reply.prompt_logprobs[3][token].logprob, logprob(2, token), 4)

    def test_a_stream_adds_up_to_the_reply(self):
        options = {"temperature": 1, "seed": 5, "max_tokens": 40, "logprobs": 1}
        for method in (self.llm.generate, self.llm.chat):
            whole, chunks = method("é", **options), list(method("é", stream=True, **options))
            self.assertEqual("".join(chunk.text for chunk in chunks), whole.text)
            self.assertEqual([token for chunk in chunks for token in chunk.tokens], whole.tokens)
            self.assertEqual([each for chunk in chunks for each in chunk.logprobs], whole.logprobs)
            self.assertEqual(chunks[-1].reply.text, whole.text)
            self.assertEqual([bool(c.finish_reason) for c in chunks[-2:]], [False, True])

    def test_an_endless_batch_is_read_as_it_is_needed(self):
        numbers = itertools.count()
        with infer.LLM(MODEL, device="cpu", max_sequences=2) as llm:
            replies = llm.generate((str(n) for n in numbers), stream=True, max_tokens=1)
            prompts = [reply.prompt for reply in itertools.islice(replies, 100)]
        self.assertEqual(prompts, [str(n) for n in range(100)])
        self.assertLessEqual(next(numbers), 100 + 2 * 16)

    def test_a_bad_prompt_in_a_batch(self):
        prompts = ["a", [5] * 600, "b", 7]
        with self.assertRaisesRegex(infer.ArgumentError, "^prompt 1: the prompt has 600 tokens"):
            self.llm.generate(prompts, **GREEDY)
        replies = self.llm.generate(prompts, raise_errors=False, **GREEDY)
        self.assertEqual([r.finish_reason == "error" for r in replies], [False, True] * 2)
        self.assertIsInstance(replies[3].error, TypeError)
        stream = self.llm.generate(prompts, stream=True, **GREEDY)
        self.assertEqual(next(stream).tokens, replies[0].tokens)
        self.assertRaises(infer.ArgumentError, next, stream)

    def test_wrong_requests(self):
        for kind, words, prompt, options in (
            (TypeError, "did you mean 'temperature'", "a", {"temprature": 0}),
            (TypeError, "'tools' is not a keyword", "a", {"tools": []}),
            (TypeError, "given twice", "a", {"max_tokens": 1, "max_new_tokens": 2}),
            (infer.UnsupportedError, "num_beams=4", "a", {"num_beams": 4}),
            (infer.UnsupportedError, "lora_request", "a", {"lora_request": object()}),
            (TypeError, "not bytes", b"a", {}),
            (TypeError, "for chat", QUESTION[0], {}),
            (infer.ArgumentError, "lone surrogate", "a\ud800", {}),
            (infer.ArgumentError, "NUL", "a", {"stop": "a\0b"}),
            (infer.ArgumentError, "max_tokens", "a", {"max_tokens": 2**32 + 1}),
            (infer.ArgumentError, "item 1", [2**32 + 5], {}),
            (infer.ArgumentError, "temperature", "a", {"temperature": math.nan}),
            (infer.ArgumentError, "cannot go with", "a", {"regex": "a", "choice": ["b"]}),
            (infer.ArgumentError, "2 sampling_params for 1", "a", {"sampling_params": [{}, {}]}),
        ):
            with self.subTest(words), self.assertRaisesRegex(kind, words):
                self.llm.generate(prompt, **options)
        self.assertRaises(infer.ArgumentError, self.llm.detokenize, [2**32 + 5])
        self.assertRaises(infer.ArgumentError, self.llm.logits, "a" * 600)
        self.assertRaises(infer.ArgumentError, next, self.llm.chat("a", n=2, stream=True))


class Settings(unittest.TestCase):
    def test_wrong_settings(self):
        for kind, words, settings in (
            (TypeError, "did you mean 'tensor_parallel_size'", {"tensor_paralel_size": 2}),
            (TypeError, "tp must be an integer", {"tp": "2"}),
            (TypeError, "True or False", {"deterministic": "false"}),
            (infer.ArgumentError, "tp is out of range", {"tp": 2**32 + 2}),
            (infer.ArgumentError, "kv_memory is out of range", {"kv_memory": -1}),
            (infer.ArgumentError, "such as '80GB'", {"kv_memory": "lots"}),
            (infer.ArgumentError, "NUL", {"sharding": "plan.yaml\0"}),
            (infer.ArgumentError, "one share for each", {"tp": 3, "tensor_split": [1, 2]}),
            (infer.ArgumentError, "one of 'auto', 'cpu'", {"device": "tpu"}),
            (infer.ArgumentError, "is not quantized", {"quantization": "awq"}),
            (infer.ArgumentError, "need draft_model", {"draft_tp": 2}),
            (infer.UnsupportedError, "enable_lora=True", {"enable_lora": True}),
            (infer.FileError, "no-such.yaml", {"sharding": Path("no-such.yaml")}),
            (infer.FileError, "no model folder", {"model": Path("owner/name")}),
        ):
            with self.subTest(words), self.assertRaisesRegex(kind, words):
                infer.LLM(**{"model": MODEL, **settings})

    def test_a_model_with_no_template_or_no_tokenizer(self):
        with infer.LLM(MODEL, device="cpu") as llm:
            self.assertRaisesRegex(infer.UnsupportedError, "no chat template", llm.chat, "a")
        with infer.LLM(MODEL, device="cpu", chat_template="{{ messages[0].content }}!") as llm:
            self.assertEqual(llm.detokenize(llm.tokenize(QUESTION)), "héllo!")
        with tempfile.TemporaryDirectory() as shape:
            shutil.copy(MODEL / "config.json", shape)
            llm = infer.LLM(shape, device="cpu", random_weights=True)
        with llm:
            self.assertEqual(
                len(llm.generate([5], ignore_eos=True, logprobs=0, **GREEDY).tokens), 6
            )
            self.assertRaisesRegex(infer.FileError, "no tokenizer.json", llm.generate, "a")


class Tools(unittest.TestCase):
    def test_reasoning_and_calls(self):
        pieces = ["<th", "ink>\nI wonder", ".\n</think>\n\n<tool", '_call>\n{"name": "weather", ']
        pieces += ['"arguments": {"city"', ': "Oslo"}}\n</tool_call>']
        tools = [{"type": "function", "function": {"name": "weather"}}]
        with tempfile.TemporaryDirectory() as scratch:
            model = write_scripted_model(Path(scratch, "model"), {"\n": pieces})
            llm = infer.LLM(model, device="cpu", chat_template=TEMPLATE)
        self.addCleanup(llm.close)
        reply = llm.chat(QUESTION, tools=tools, temperature=0)
        (call,) = reply.tool_calls
        self.assertEqual((call.name, call.arguments), ("weather", {"city": "Oslo"}))
        self.assertEqual((reply.reasoning, reply.content), ("I wonder.", ""))
        self.assertEqual(reply.text, "".join(pieces))

        result = {"role": "tool", "tool_call_id": call.id, "content": "rain"}
        prompt = llm.detokenize(llm.tokenize([*QUESTION, reply.message, result], tools=tools))
        self.assertIn('{"city": "Oslo"}', prompt)
        self.assertEqual(llm.chat("a", tools=tools, tool_choice="none", **GREEDY).tool_calls, [])

        chunks = list(llm.chat(QUESTION, tools=tools, temperature=0, stream=True))
        self.assertEqual("".join(chunk.reasoning for chunk in chunks), reply.reasoning)
        arguments = "".join(piece.arguments for chunk in chunks for piece in chunk.tool_calls)
        self.assertEqual(json.loads(arguments), call.arguments)
