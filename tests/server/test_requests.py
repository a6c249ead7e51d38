"""Requests that are wrong, or that ask for what the server does not do."""

import json
import os

from server_case import CHAT, COMPLETIONS, FIXTURE, TEMPLATE, ServerCase, serving

from model_copy import Tensor

BODIES = {
    CHAT: {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2},
    COMPLETIONS: {"prompt": "Hi", "max_tokens": 2},
}
BAD_FOR_BOTH = {
    "logit_bias": [
        *({"5": 101}, {"5": "1"}, {"a": 1}, {"-1": 1}, {"99999": 1}, {"5": 1, "05": 2}, [5], 0),
        dict.fromkeys(map(str, range(1025)), 1),
    ],
    "response_format": [{"type": "json_schema", "json_schema": {"schema": "{"}}],
    "structured_outputs": ["a"],
    "best_of": [2],
    "suffix": ["x"],
    "min_tokens": [3, -1],
    "stop_token_ids": [[99999], ["a"], 5, [5] * 1025],
    "prompt_logprobs": [21, True],
    "guided_json": [{"type": "object"}],
    "use_beam_search": [True],
    "cache_salt": ["", 5],
    "skip_special_tokens": [0],
    "n": [0, 129, 1.5, "2"],
    "stream": ["yes"],
    "stream_options": [True],
    "temperature": [-1, "hot"],
    "top_p": [-1, 2],
    "max_tokens": [-1, 1e30],
    "logprobs": [21],
    "top_logprobs": [21],
    "stop": [[""], 5],
}
BAD = {
    CHAT: {
        "messages": [None, "Hi"],
        "tool_choice": ["required", {"type": "function", "function": {"name": "f"}}],
        "tools": [{}, [{"type": "custom"}]],
        "parallel_tool_calls": [5],
        "functions": [[{"name": "f"}]],
        "reasoning_effort": ["some", 5],
        "continue_final_message": [5],
        "add_special_tokens": [True],
        "modalities": [["text", "audio"]],
        "documents": [5],
        "chat_template_kwargs": [5],
        "add_generation_prompt": [5],
        "audio": [{}],
        "moderation": [{"model": "m"}],
        "echo": [True],
        "prompt": ["Hi"],
    },
    COMPLETIONS: {
        "prompt": [None, "", [], [[]], [1.5], [-1], ["a", {}], [1, "a"], ["a"] * 129, [5] * 512],
        "messages": [[]],
    },
}
HARMLESS = {
    "user": "u",
    "metadata": {"a": "b"},
    "prompt_cache_options": {"mode": "implicit"},
    "logit_bias": {},
    "response_format": {"type": "text"},
    "cache_prompt": True,
    "use_beam_search": False,
    "echo": False,
    "seed": None,
    "from_the_future": None,
}


class Requests(ServerCase):
    def test_a_refusal_names_its_field(self):
        with serving(FIXTURE.folder, "--chat-template", TEMPLATE) as server:
            for path, body in BODIES.items():
                self.assertEqual(server.post(path, **body, **HARMLESS).status, 200)
                for field, values in {**BAD_FOR_BOTH, **BAD[path]}.items():
                    for value in values:
                        with self.subTest(path=path, field=field, value=value):
                            reply = server.post(path, **{**body, field: value})
                            self.assert_refused(reply, 400, field)
                            self.assertEqual(reply.json()["error"]["param"], field)

    def test_bodies_that_are_not_requests(self):
        image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
        with serving(FIXTURE.folder, "--chat-template", TEMPLATE) as server:
            for body in b"", b"{", b"[]", b"null", b'{"prompt": "\xff"}', b"{}\0", b"[" * 100000:
                for path in BODIES:
                    self.assert_refused(server.send("POST", path, body), 400)
            for messages in [], [5], [{"content": "a"}], [{"role": "user", "content": 5}]:
                self.assert_refused(server.post(CHAT, messages=messages), 400, "messages")
            self.assert_refused(server.post(CHAT, messages=[image]), 400, "image_url")
            old_call = {"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}}
            self.assert_refused(server.post(CHAT, messages=[old_call]), 400, "tool_calls")
            self.assert_refused(server.post(COMPLETIONS, prompt=["a", [301]]), 400, "vocabulary")
            self.assert_refused(server.post(COMPLETIONS, prompt="a", stop=["x"] * 999), 400, "stop")
            self.assert_refused(server.post(COMPLETIONS, **{"é" * 99: 1}), 400, "known")
            scores = {"prompt": [5] * 500, "n": 128, "echo": True, "logprobs": 20}
            self.assert_refused(server.post(COMPLETIONS, **scores), 400, "echo", "limit")
            server.wait_for(sequences_running=0, sequences_waiting=0, kv_pages_used=0)

    def test_replies_have_the_null_fields_that_the_api_requires(self):
        with serving(FIXTURE.folder, "--chat-template", TEMPLATE) as server:
            (choice,) = server.post(CHAT, **BODIES[CHAT], logprobs=True).json()["choices"]
            counted = {"stream": True, "stream_options": {"include_usage": True}}
            *chunks, _usage, _done = server.post(CHAT, **BODIES[CHAT], **counted).events()
        self.assertIsNone(choice["message"]["refusal"])
        self.assertIsNone(choice["logprobs"]["refusal"])
        self.assertEqual({json.loads(chunk)["usage"] for chunk in chunks}, {None})

    def test_paths_and_methods(self):
        with serving(FIXTURE.folder) as server:
            self.assertEqual(server.send("GET", "/health").json(), {"status": "ok"})
            self.assertEqual(server.send("HEAD", "/health").status, 200)
            self.assert_refused(server.send("GET", "/v1/embeddings"), 404)
            self.assert_refused(server.send("GET", "/healthy"), 404)
            reply = server.send("GET", COMPLETIONS)
            self.assert_refused(reply, 405)
            self.assertEqual(reply.headers["Allow"], "POST")
            self.assert_refused(server.post(CHAT, **BODIES[CHAT]), 400, "--chat-template")

    def test_a_doubled_bos_gets_a_warning(self):
        model, bos = self.copy_model(), "<|im_start|>"
        model.start_texts_with(bos, 1)
        with serving(model.folder) as server:
            for prompt, warnings in (("a", 0), (bos + "a", 1)):
                self.assertEqual(server.post(COMPLETIONS, prompt=prompt, max_tokens=1).status, 200)
                self.assertEqual(server.log().count("two BOS"), warnings)

    def test_tools_that_the_template_would_ignore(self):
        folder = self.copy_model().folder
        (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
        body = {**BODIES[CHAT], "tools": [{"type": "function", "function": {"name": "f"}}]}
        with serving(folder) as server:
            self.assert_refused(server.post(CHAT, **body), 400, '"tools"', "template")
            self.assertEqual(server.post(CHAT, **body, tool_choice="none").status, 200)

    def test_a_templates_refusal_does_not_say_where_it_lies(self):
        folder = self.copy_model().folder
        template = folder / "chat_template.jinja"
        template.write_text("{{ raise_exception('roles must alternate') }}")
        for model, *flags in [folder], [FIXTURE.folder, "--chat-template", template]:
            with serving(model, *flags) as server:
                reply = server.post(CHAT, **BODIES[CHAT])
            self.assert_refused(reply, 400, "roles must alternate")
            self.assertRegex(reply.json()["error"]["message"], r"^chat_template\.jinja")

    def test_a_folders_name_is_not_cut_from_other_words(self):
        folder = self.copy_model().folder
        (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
        folder.rename(folder.with_name("r"))
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder.parent)
        with serving("r") as server:
            reply = server.post(CHAT, messages=[{"content": "Hi"}])
        self.assertRegex(reply.json()["error"]["message"], r"^messages\[0\] must")

    def test_the_servers_template_variables_are_defaults(self):
        flags = ("--chat-template", TEMPLATE, "--chat-template-kwargs", '{"opening": "!!!"}')
        with serving(FIXTURE.folder, *flags) as server:
            own = {"chat_template_kwargs": {"opening": "!"}}
            replies = [server.post(CHAT, **BODIES[CHAT], **more).json() for more in ({}, own)]
        default, overridden = (reply["usage"]["prompt_tokens"] for reply in replies)
        self.assertEqual(default - overridden, 2)

    def test_the_servers_sampling_flags_are_defaults(self):
        def choice(server, **fields):
            return server.post(COMPLETIONS, prompt="a", **fields).json()["choices"][0]

        flags = ("--temperature", 5, "--seed", 7, "--max-tokens", 9, "--ignore-eos")
        with serving(FIXTURE.folder, *flags, "--logprobs", 1) as server:
            spelt_out = choice(server, temperature=5, seed=7, max_tokens=9, ignore_eos=True)
            self.assertEqual(choice(server), spelt_out)
            self.assertIsNone(spelt_out["logprobs"])
            self.assertNotEqual(choice(server, temperature=0), spelt_out)
            self.assertIn("--logprobs has no effect on `infer serve`", server.log())

    def test_logit_bias_forces_and_bans_tokens(self):
        with serving(FIXTURE.folder) as server:

            def text(bias):
                body = {"prompt": "a", "max_tokens": 3, "temperature": 1, "logit_bias": bias}
                return server.post(COMPLETIONS, **body).json()["choices"][0]["text"]

            ids = json.loads((FIXTURE.folder / "tokenizer.json").read_bytes())["model"]["vocab"]
            self.assertEqual(text({ids["x"]: 100}), "xxx")
            self.assertEqual(text({**dict.fromkeys(ids.values(), -100), ids["y"]: 50}), "yyy")

    def test_logits_that_are_not_finite_are_an_error(self):
        model = self.copy_model()
        with model.tensors() as tensors:
            (width,) = tensors["model.norm.weight"].shape
            tensors["model.norm.weight"] = Tensor("BF16", [width], b"\x7f\x7f" * width)
        with serving(model.folder) as server:
            self.assert_refused(server.post(COMPLETIONS, prompt="a"), 500, "not finite")
            (event,) = server.post(COMPLETIONS, prompt="a", stream=True).events()
            self.assertEqual(json.loads(event)["error"]["type"], "server_error")

    def test_metrics_count_the_work(self):
        with serving(FIXTURE.folder) as server:
            for stream in False, True:
                server.post(COMPLETIONS, prompt=[5] * 70, n=2, ignore_eos=True, stream=stream)
            server.post(COMPLETIONS)
            server.wait_for(**{'requests_total{status="400"}': 1})
            counts = server.metrics()
        self.assertEqual(counts["infer_prompt_tokens_total"], 140)
        self.assertEqual(counts["infer_cached_tokens_total"], 64)
        self.assertEqual(counts["infer_completion_tokens_total"], 64)
        self.assertEqual(counts['infer_time_to_first_token_seconds_bucket{le="+Inf"}'], 2)
        self.assertEqual(counts["infer_request_queue_time_seconds_count"], 4)
        self.assertEqual(counts["infer_inter_token_latency_seconds_count"], 60)
        for name in "time_to_first_token", "request_queue_time", "inter_token_latency":
            self.assertGreater(counts[f"infer_{name}_seconds_sum"], 0)
