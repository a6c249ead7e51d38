"""Files of requests, log-probabilities, penalties and perplexity."""

import json
import math

from cli_case import FIXTURE, MODEL, CommandCase
from command import IN_FLOAT32, INFER, read_reply

GREEDY = (*MODEL, "--temperature", 0, "--ignore-eos", "--max-tokens", 6)


def alone(*flags):
    return read_reply(IN_FLOAT32.run(*GREEDY, "--json", *flags).stdout)


def logprob(row, token):
    return row[token] - math.log(sum(map(math.exp, row)))


class Files(CommandCase):
    def attempt(self, text, *flags, encoding="utf-8"):
        path = self.scratch / "requests.jsonl"
        path.write_bytes(text.encode(encoding))
        done = IN_FLOAT32.attempt(*GREEDY, "--prompts", path, *flags)
        return done, [read_reply(line) for line in done.stdout.split("\n") if line]

    def test_each_line_gets_its_solo_result_in_order(self):
        kinds = [
            ({"prompt": "héllo", "max_tokens": 20}, ("-p", "héllo", "--max-tokens", 20)),
            ({"tokens": [5, 6], "top_k": None}, ("--tokens", "5,6")),
            (
                {"tokens": [7], "temperature": 2, "seed": 2**60 + 1, "top_k": 9},
                ("--tokens", 7, "--temperature", 2, "--seed", 2**60 + 1, "--top-k", 9),
            ),
            ({"tokens": [7], "frequency_penalty": -1}, ("--tokens", 7, "--frequency-penalty", -1)),
        ]
        wanted = [alone(*flags) for _, flags in kinds]
        lines = [json.dumps({**kinds[i % 4][0], "id": [i]}) for i in range(50)]
        done, results = self.attempt("\ufeff" + "\r\n \r\n".join(lines), "--max-sequences", 2)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual(
            results, [{"line": 2 * i + 1, "id": [i], **wanted[i % 4]} for i in range(50)]
        )

    def test_logit_bias(self):
        _, (result,) = self.attempt('{"tokens": [7], "logit_bias": {"9": 100, "8": -1.5}}')
        self.assertEqual(result["tokens"], [9] * 6)

    def results(self, requests, *flags):
        done, results = self.attempt("\n".join(map(json.dumps, requests)), *flags)
        self.assertEqual(done.returncode, 0, done.stderr)
        return results

    def test_stop_tokens_and_min_tokens(self):
        ids = json.loads((FIXTURE.folder / "tokenizer.json").read_bytes())["model"]["vocab"]
        x, y, end = ids["x"], ids["y"], FIXTURE.config["eos_token_id"]
        stops = {"tokens": [7], "logit_bias": {x: 100, y: 50}}
        ends = {"tokens": [7], "logit_bias": {end: 100, y: 50}, "ignore_eos": False}
        cases = [
            ({**stops, "stop_token_ids": [x]}, ([x], "", "stop")),
            ({**stops, "stop_token_ids": [x], "min_tokens": 2}, ([y, y, x], "yy", "stop")),
            ({**stops, "stop": "xx", "min_tokens": 3}, ([x] * 5, "xxx", "stop")),
            ({**ends, "min_tokens": 3}, ([y, y, y, end], "yyy", "eos")),
        ]
        results = self.results([request for request, _ in cases], "--tp", 2)
        got = [(each["tokens"], each["text"], each["finish_reason"]) for each in results]
        self.assertEqual(got, [wanted for _, wanted in cases])

    def test_special_tokens_are_kept_on_request(self):
        request = {"tokens": [7], "logit_bias": {1: 100}, "max_tokens": 2}
        results = self.results([request, {**request, "skip_special_tokens": False}])
        self.assertEqual([result["text"] for result in results], ["", "<|im_start|>" * 2])

    def test_prompt_logprobs_are_those_of_generation(self):
        (made,) = self.results([{"tokens": [7], "logprobs": 2, "temperature": 3, "seed": 1}])
        (read,) = self.results([{"tokens": [7, *made["tokens"]], "prompt_logprobs": 2}])
        first, *scores = read["prompt_logprobs"]
        self.assertIsNone(first)
        for row, step in zip(scores, made["logprobs"], strict=True):
            top = [each["token"] for each in step["top"]]
            self.assertEqual(set(map(int, row)), {step["token"], *top})
            self.assertEqual([row[str(token)]["rank"] for token in top], [1, 2])
            self.assertEqual(row[str(step["token"])]["rank"] > 2, step["token"] not in top)
            self.assertAlmostEqual(row[str(step["token"])]["logprob"], step["logprob"], places=4)

    def test_a_continued_message_and_reasoning_effort(self):
        template = self.scratch / "template.jinja"
        template.write_text(
            "{{ reasoning_effort }}{{ enable_thinking }}{% for m in messages %}"
            "[{{ m.content | trim if trims else m.content }}]{% endfor %}"
            "{{ '>' if add_generation_prompt }}"
        )
        ask = {"messages": [{"role": "user", "content": "a"}]}
        parts = [{"type": "text", "text": text} for text in ("b", "c ")]
        begun = {"messages": [*ask["messages"], {"role": "assistant", "content": parts}]}
        begun["continue_final_message"] = True
        forced = {"chat_template_kwargs": {"enable_thinking": True}}
        cases = [
            ({**ask, "reasoning_effort": "high"}, "highTrue[a]>"),
            ({**ask, "reasoning_effort": "none"}, "noneFalse[a]>"),
            ({**ask, "reasoning_effort": "none", **forced}, "noneTrue[a]>"),
            (begun, "[a][b\nc "),
            ({**begun, "chat_template_kwargs": {"trims": True}}, "[a][b\nc"),
        ]
        got = self.results([request for request, _ in cases], "--chat-template", template)
        raw = self.results([{"prompt": text} for _, text in cases], "--raw")
        parts = {"reasoning_content": "", "tool_calls": []}
        self.assertEqual(got, [{**each, **parts, "content": each["text"]} for each in raw])

    def test_a_file_that_powershell_wrote(self):
        text = '{"prompt": "héllo 😀"}\r\n{"tokens": [10]}\r\n'
        done, results = self.attempt(text, encoding="utf-16")
        self.assertEqual((done.returncode, results), (0, self.attempt(text)[1]))

    def test_messages(self):
        template = self.scratch / "template.jinja"
        template.write_text("{{ greeting }}{{ messages[0].content }}")
        messages = [{"role": "user", "content": "b"}]
        lines = [
            {"messages": messages, "chat_template_kwargs": {"greeting": "a"}},
            {"prompt": "b", "chat_template_kwargs": {"greeting": "a"}},
        ]
        _, results = self.attempt("\n".join(map(json.dumps, lines)), "--chat-template", template)
        self.assertEqual(
            [result["tokens"] for result in results], [alone("-p", "ab")["tokens"]] * 2
        )

    def test_a_bad_line_fails_alone(self):
        faults = {
            '{"prompt": "a", "temprature": 1}': 'did you mean "temperature"',
            '{"prompt": "a", "top_p": 2}': '"top_p"',
            '{"prompt": "a", "temperature": NaN}': '"temperature"',
            '{"prompt": "a", "max_tokens": 1.5}': '"max_tokens"',
            '{"prompt": "a", "stop": [1]}': '"stop"',
            '{"prompt": "a", "logprobs": false, "top_logprobs": 2}': '"top_logprobs"',
            '{"prompt": "a", "tokens": [1]}': "one of",
            '{"prompt": 1}': '"prompt"',
            '{"tokens": [1, -1]}': "item 2",
            '{"tokens": [99999]}': "99999",
            '{"tokens": []}': "empty",
            json.dumps({"tokens": [1] * 600}): "600 tokens",
            '{"messages": []}': "no chat template",
            '"a"': "an object",
            '{"prompt": "a"': "JSON",
            "[" * 10000: "JSON",
        }
        done, results = self.attempt("\n".join([*faults, '{"prompt": "a"}']))
        self.assertEqual(done.returncode, 1)
        self.assertIn(f"{len(faults)} of {len(faults) + 1} requests failed", done.stderr)
        self.assertEqual(results.pop()["tokens"], alone("-p", "a")["tokens"])
        for result, cause in zip(results, faults.values(), strict=True):
            self.assertIn(cause, result["error"])
        self.assert_fails(self.attempt("\n\n")[0], 1, "no requests")
        self.assert_fails(self.attempt('\n[\n  {"prompt": "a"}\n]\n')[0], 1, "a JSON array")


class Scores(CommandCase):
    def test_logprobs_are_those_of_the_logits(self):
        reply = alone("--tokens", "5,6", "--logprobs", 3)
        rows = IN_FLOAT32.logits(FIXTURE.folder, [5, 6, *reply["tokens"]])[1:-1]
        for entry, token, row in zip(reply["logprobs"], reply["tokens"], rows, strict=True):
            best = sorted(range(len(row)), key=lambda i, row=row: -row[i])[:3]
            self.assertEqual([choice["token"] for choice in entry["top"]], best)
            self.assertAlmostEqual(entry["logprob"], logprob(row, token), places=3)

    def test_penalties_move_the_sampled_token_both_ways(self):
        def variety(*flags):
            return len(set(alone("--tokens", "5", "--max-tokens", 100, *flags)["tokens"]))

        for flag in ("--presence-penalty", "--frequency-penalty"):
            self.assertLess(variety(flag, -1), variety(flag, 2))
            self.assertLess(variety(flag, -1), variety())

    def test_perplexity_scores_each_token_once(self):
        text = "One line of text,\nand then a second one.\n"
        path = self.scratch / "text.txt"
        ids = json.loads(INFER.run("tokenize", *MODEL, stdin=text).stdout)
        for window, encoding in ((512, "utf-8"), (9, "utf-16-be")):
            path.write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode(encoding))
            losses = {}
            for start in range(0, len(ids) - 1, window // 2):
                rows = IN_FLOAT32.logits(FIXTURE.folder, ids[:-1][start : start + window])
                for index, row in enumerate(rows, start + 1):
                    losses.setdefault(index, -logprob(row, ids[index]))
            flags = ("--max-context", window, "--tp", 2, "--json")
            score = json.loads(IN_FLOAT32.run("perplexity", path, *MODEL, *flags).stdout)
            self.assertEqual(score["tokens"], len(ids) - 1)
            self.assertAlmostEqual(score["loss"], sum(losses.values()) / len(losses), places=3)

    def test_perplexity_needs_a_text(self):
        self.assert_fails(INFER.attempt("perplexity", *MODEL), 2, "FILE")
        self.assert_fails(INFER.attempt("perplexity", "model", "a", "b"), 2, '"b"')
        self.assert_fails(INFER.attempt("perplexity", "-", *MODEL, stdin="a"), 1, "too short")
