"""OpenAI's batch files, choices, and going on from a file of results."""

import fcntl
import json
import os
import subprocess

from cli_case import FIXTURE, CommandCase
from command import HANG_SECONDS, IN_FLOAT32, INFER, read_reply, with_room_for
from model_copy import ModelCopy

TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"
MESSAGES = [{"role": "user", "content": "héllo"}]
SAMPLED = {"temperature": 2, "seed": 2**60 + 1}


def call(name, url="/v1/chat/completions", **body):
    return {"custom_id": name, "method": "POST", "url": url, "body": body}


def parse(text):
    return [read_reply(line) for line in text.split("\n") if line]


class BatchCase(CommandCase):
    def setUp(self):
        super().setUp()
        self.model = ModelCopy(FIXTURE, self.scratch / "model").folder
        (self.model / "chat_template.jinja").write_text(TEMPLATE)
        self.input, self.output = self.scratch / "in.jsonl", self.scratch / "out.jsonl"
        self.words = ("run-batch", "-i", self.input, "--model", self.model, "--ignore-eos")
        self.words += ("--temperature", 0, "--max-tokens", 5)

    def attempt(self, requests, *flags):
        lines = [each if isinstance(each, str) else json.dumps(each) for each in requests]
        self.input.write_text("\ufeff" + "\r\n".join(lines))
        return IN_FLOAT32.attempt(*self.words, *flags)

    def results(self, requests, *flags):
        done = self.attempt(requests, *flags)
        self.assertEqual(done.returncode, 0, done.stderr)
        return parse(done.stdout)


class Formats(BatchCase):
    def test_each_choice_has_its_own_seed(self):
        request = {"messages": MESSAGES, **SAMPLED}
        seeds = [{**request, "seed": request["seed"] + i} for i in range(3)]
        several, *alone = self.results([{**request, "n": 3}, *seeds], "--max-sequences", 2)
        tokens = [each["tokens"] for each in several["choices"]]
        self.assertEqual(tokens, [each["tokens"] for each in alone])
        self.assertNotEqual(tokens[0], tokens[1])

    def test_openai_lines_get_the_same_replies_in_its_format(self):
        chat, text = self.results(
            [{"messages": MESSAGES, "n": 2, **SAMPLED}, {"prompt": "a"}], "--raw"
        )
        done = self.attempt(
            [
                call("c", model="other", messages=MESSAGES, n=2, stream=True, **SAMPLED),
                call("t", "/v1/completions", model="other", prompt="a"),
                call("r", "/v1/responses", input="héllo", **SAMPLED),
            ],
            "--tp=2",
        )
        self.assertEqual((done.returncode, done.stderr.count("asks for the model")), (0, 1))
        results = parse(done.stdout)
        self.assertEqual(
            [(r["custom_id"], r["response"]["status_code"], r["error"]) for r in results],
            [(name, 200, None) for name in "ctr"],
        )
        bodies = [result["response"]["body"] for result in results]
        wanted = [choice["content"] for choice in chat["choices"]]
        self.assertEqual([each["message"]["content"] for each in bodies[0]["choices"]], wanted)
        self.assertEqual(bodies[0]["usage"]["completion_tokens"], 10)
        self.assertEqual(bodies[0]["model"], str(self.model))
        self.assertEqual(bodies[1]["choices"][0]["text"], text["text"])
        self.assertEqual(bodies[2]["output"][0]["content"][0]["text"], wanted[0])

    def test_a_chats_field_is_refused_where_no_template_would_read_it(self):
        lines = [{"prompt": "a", "reasoning_effort": "none"}, {"tokens": [1], "documents": [{}]}]
        done = self.attempt(lines, "--raw")
        self.assertEqual((done.returncode, done.stdout.count("needs a chat template")), (1, 2))

    def test_azures_url_and_a_second_name_of_the_model(self):
        request = call("a", "/chat/completions", model="second", messages=MESSAGES)
        done = self.attempt([request], "--served-model-name", "first", "second")
        self.assertEqual(parse(done.stdout)[0]["response"]["body"]["model"], "first")
        self.assertNotIn("warning", done.stderr)

    def test_the_flags_constraint_holds_for_openai_lines(self):
        (result,) = self.results([call("a", messages=MESSAGES)], "--choice", "yes")
        self.assertEqual(result["response"]["body"]["choices"][0]["message"]["content"], "yes")

    def test_a_bad_openai_line_fails_alone(self):
        good = call("a", messages=MESSAGES)
        cases = [
            ("{", 400, "JSON"),
            (call("a", "/v1/embeddings", input="a"), 404, '"url"'),
            ({**good, "method": "GET"}, 400, '"method"'),
            ({**good, "body": "a"}, 400, '"body"'),
            ({"prompt": "a"}, 400, '"custom_id"'),
            (call("a", messages=MESSAGES, n=0), 400, '"n"'),
        ]
        done = self.attempt([*(line for line, _, _ in cases), good])
        *failed, last = parse(done.stdout)
        self.assertEqual((done.returncode, last["error"]), (1, None))
        for result, (_, status, cause) in zip(failed, cases, strict=True):
            self.assertEqual(result["response"]["status_code"], status)
            self.assertEqual(result["response"]["body"]["error"], result["error"])
            self.assertIn(cause, result["error"]["message"])


class Resuming(BatchCase):
    OWN = tuple({"id": i, "tokens": [i + 5], **SAMPLED} for i in range(6))
    OPENAI = tuple(call(str(i), "/v1/completions", prompt=[i + 5]) for i in range(6))

    def resume(self, requests):
        return self.attempt(requests, "-o", self.output, "--resume")

    def replies(self):
        results = parse(self.output.read_text())
        return [r["response"]["body"]["choices"] if "response" in r else r for r in results]

    def test_it_goes_on_from_any_cut(self):
        for requests in (self.OWN, self.OPENAI):
            self.output.unlink(missing_ok=True)
            self.assertEqual(self.resume(requests).stdout, "")
            whole, wanted = self.output.read_bytes(), self.replies()
            kept = b"".join(whole.splitlines(keepends=True)[:2])
            for rest in (b"", whole[len(kept) :][:3], whole[len(kept) :][:50], bytes(9)):
                with self.subTest(rest):
                    self.output.write_bytes(kept + rest)
                    self.assertIn("4 requests in", self.resume(requests).stderr)
                    self.assertEqual(self.replies(), wanted)
                    self.assertTrue(self.output.read_bytes().startswith(kept))
            self.assertNotIn("loaded", self.resume(requests).stderr)

    def test_after_a_full_disk(self):
        self.attempt(self.OWN, "-o", self.output)
        whole, wanted = self.output.read_bytes(), self.replies()
        self.output.unlink()
        words = (INFER.program, *self.words, "--dtype=float32", "-o", self.output)
        done = subprocess.run(
            [*with_room_for(len(whole) // 2), *map(str, words)],
            capture_output=True,
            text=True,
            timeout=HANG_SECONDS,
            check=False,
        )
        self.assert_fails(done, 1, f"cannot write {self.output}")
        self.assertEqual((self.resume(self.OWN).returncode, self.replies()), (0, wanted))

    def test_from_standard_output_and_with_its_failures(self):
        requests = ("{", *self.OWN)
        self.output.write_text(self.attempt(requests[:3]).stdout)
        self.assert_fails(self.resume(requests), 1, "1 of 7 requests failed")
        self.assertEqual([result["line"] for result in self.replies()], list(range(1, 8)))

    def test_no_file_is_lost_or_mixed_with_other_results(self):
        for requests, edited in (
            (self.OWN, {**self.OWN[1], "tokens": [9]}),
            (self.OPENAI, call("1", "/v1/completions", prompt=[9])),
        ):
            self.output.unlink(missing_ok=True)
            self.attempt(requests[:3], "-o", self.output)
            before = self.output.read_bytes()
            self.assert_fails(self.attempt(requests, "-o", self.output), 2, "--resume")
            self.assert_fails(self.resume([requests[0], edited, *requests[2:]]), 1, "its line 2")
            self.assert_fails(self.resume(requests[:2]), 1, "its line 3")
            with self.output.open() as held:
                fcntl.flock(held, fcntl.LOCK_EX)
                self.assert_fails(self.resume(requests), 1, "another run")
            self.assertEqual(self.output.read_bytes(), before)
        self.assert_fails(self.attempt(self.OWN[:1], "-o", self.input, "--resume"), 1, "its line 1")
        self.assertIn("tokens", self.input.read_text())

    def test_a_long_result_is_kept(self):
        requests = [{**self.OWN[0], "id": "a" * 20_000}, *self.OWN[1:]]
        self.attempt(requests[:2], "-o", self.output)
        self.assertIn("4 requests in", self.resume(requests).stderr)

    def test_a_line_that_cannot_be_read_is_refused_with_its_cause(self):
        self.output.write_text("\n" + "[" * 65 + "\n")
        self.assert_fails(self.resume(self.OWN), 1, "its line 2", "64 levels")
        self.output.write_text("")
        os.truncate(self.output, 2**32)
        self.assert_fails(self.resume(self.OWN), 1, "its line 1 is longer than 256 MiB")
        self.assertEqual(self.output.stat().st_size, 2**32)

    def test_wrong_usage(self):
        self.assert_fails(self.attempt(self.OWN, "--resume"), 2, "--output")
        self.assert_fails(INFER.attempt("-p", "a", "-o", self.output), 2, "--prompts")
        self.assert_fails(INFER.attempt("run-batch"), 2, "-i FILE")
