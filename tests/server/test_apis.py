"""Responses and Messages on the wire: what the template gets, the events, and the errors."""

import json
import re

from agent_model import ANSWER, CITY, FORECAST, JSON_QUESTION, QUESTION, THOUGHT, AgentCase
from server_case import CHAT, COMPLETIONS, FIXTURE, JSON, TEMPLATE, ServerCase, serving

from model_copy import Tensor

RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
COUNT = "/v1/messages/count_tokens"
ASK = [{"role": "user", "content": QUESTION}]
BODIES = {RESPONSES: {"input": QUESTION}, MESSAGES: {"messages": ASK}}
FUNCTION = {"name": "weather", "description": "d", "parameters": CITY}
TOOLS = {
    CHAT: [{"type": "function", "function": FUNCTION}],
    RESPONSES: [{"type": "function", **FUNCTION}],
    MESSAGES: [{"name": "weather", "description": "d", "input_schema": CITY}],
}


def texts(kind, *parts):
    return [{"type": kind, "text": part} for part in parts]


def call(number):
    function = {"name": "weather", "arguments": '{"city": "Oslo"}'}
    return {"id": number, "type": "function", "function": function}


# One conversation, in each API.
CONVERSATIONS = {
    CHAT: {
        "reasoning_effort": "low",
        "messages": [
            {"role": "system", "content": "a\nb"},
            {"role": "user", "content": "c\nd"},
            {
                "role": "assistant",
                "content": "f",
                "reasoning_content": "e",
                "tool_calls": [call("1"), call("2")],
            },
            {"role": "tool", "tool_call_id": "1", "content": "g"},
            {"role": "tool", "tool_call_id": "2", "content": "h\ni"},
            {"role": "user", "content": "j"},
        ],
    },
    RESPONSES: {
        "reasoning": {"effort": "low", "summary": "auto"},
        "instructions": "a",
        "input": [
            {"role": "developer", "content": "b"},
            {"type": "message", "role": "user", "content": texts("input_text", "c", "d")},
            {"type": "reasoning", "summary": [], "content": texts("reasoning_text", "e")},
            {"role": "assistant", "content": texts("output_text", "f")},
            *({"type": "function_call", "call_id": n, **call(n)["function"]} for n in "12"),
            {"type": "function_call_output", "call_id": "1", "output": "g"},
            {"type": "function_call_output", "call_id": "2", "output": texts("input_text", *"hi")},
            {"role": "user", "content": "j"},
        ],
    },
    MESSAGES: {
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "low"},
        "system": texts("text", "x-anthropic-billing-header: cch=1;", "a", "b"),
        "messages": [
            {"role": "user", "content": "c"},
            {"role": "user", "content": texts("text", "d")},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "e", "signature": "s"},
                    *texts("text", "f"),
                    *(
                        {"type": "tool_use", "id": n, "name": "weather", "input": {"city": "Oslo"}}
                        for n in "12"
                    ),
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "1", "content": "g"},
                    {"type": "tool_result", "tool_use_id": "2", "content": texts("text", *"hi")},
                    *texts("text", "j"),
                ],
            },
        ],
    },
}
HARMLESS = {
    RESPONSES: {
        "store": True,
        "include": ["reasoning.encrypted_content"],
        "truncation": "disabled",
        "background": False,
        "top_logprobs": 0,
        "prompt_cache_key": "k",
        "text": {"format": {"type": "text"}, "verbosity": "medium"},
        "tools": [],
        "tool_choice": "auto",
    },
    MESSAGES: {
        "metadata": {"user_id": "u"},
        "cache_control": {"type": "ephemeral"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "system": [],
        "tools": [],
        "tool_choice": {"type": "auto"},
    },
}
UNENFORCEABLE = {"$ref": "other.json"}
IMAGE = {"type": "image", "source": {}}
# A field, its value, and a word of the refusal.
BAD = {
    RESPONSES: [
        ("previous_response_id", "resp_1", "stored"),
        ("conversation", {"id": "c"}, "stored"),
        ("background", True, "supported"),
        ("truncation", "auto", "supported"),
        ("include", ["message.output_text.logprobs"], "supported"),
        ("logprobs", True, "supported"),
        ("n", 2, "supported"),
        ("tools", [{"type": "web_search"}], "web_search"),
        ("tools", {"a": {}}, "list"),
        ("tool_choice", {"type": "file_search"}, "file_search"),
        ("input", [{"role": "user", "content": [{"type": "input_image"}]}], "input_image"),
        ("input", [{"type": "item_reference", "id": "a"}], "item_reference"),
        ("input", [{"type": "function_call", "name": "f"}], "call_id"),
        ("input", [{"role": 'user", "a": "', "content": "b"}], "role"),
        ("input", [5], "role"),
        ("input", None, "string"),
        ("input", "a" * 2000, "maximum context length"),
        ("text", {"format": {"type": "json_schema"}}, "Schema"),
        ("text", {"format": {"type": "json_schema", "schema": UNENFORCEABLE}}, "ref"),
        ("text", {"format": {"type": "grammar"}}, "json_schema"),
        ("tool_choice", "required", "tools"),
        ("instructions", 5, "string"),
        ("max_output_tokens", -1, "number"),
        ("reasoning", {"effort": "some"}, "minimal"),
    ],
    MESSAGES: [
        ("messages", [{"role": "user", "content": [IMAGE]}], "image"),
        ("messages", [{"role": "user", "content": [{"type": "tool_result"}]}], "tool_use_id"),
        ("messages", [{"role": "tool", "content": "a"}], "role"),
        ("messages", [{"role": "user"}], "content"),
        ("messages", [], "list"),
        ("system", True, "content"),
        ("tools", [{"type": "web_search_20250305", "name": "web_search"}], "web_search_2025"),
        ("tool_choice", "auto", "type"),
        ("thinking", {"type": "deep"}, "deep"),
        ("stop_sequences", [5], "string"),
        ("output_config", {"format": {"type": "json_schema"}}, "Schema"),
        ("output_config", {"format": {"type": "json_schema", "schema": UNENFORCEABLE}}, "ref"),
        ("tool_choice", {"type": "tool", "name": "other"}, "other"),
        ("mcp_servers", [{}], "supported"),
        ("thread", {"type": "create"}, "stored"),
        ("container", "c", "supported"),
    ],
}


def events_of(reply):
    """Each has its type as its name."""
    found = re.findall(r"^event: (.*)\ndata: (.*)\n\n", reply.body.decode(), re.MULTILINE)
    events = [json.loads(data) for _, data in found]
    assert [event["type"] for event in events] == [name for name, _ in found]
    return events


def outline(events):
    names = [event["type"].removeprefix("response.") for event in events]
    return [name for i, name in enumerate(names) if i == 0 or name != names[i - 1]]


class Conversations(AgentCase):
    def ask(self, path, **fields):
        return self.server.post(path, **{**BODIES[path], **fields})

    def test_the_template_gets_the_same_from_each_api(self):
        def shown(path, index):
            fields = {"chat_template_kwargs": {"show": index}, "tools": TOOLS[path]}
            message = self.server.post(path, **CONVERSATIONS[path], **fields).json()["error"][
                "message"
            ]
            return json.loads(message[message.index("[") :])

        self.assertEqual(shown(CHAT, 0) + shown(CHAT, 1), ["low", TOOLS[CHAT]])
        for index in range(2 + len(CONVERSATIONS[CHAT]["messages"])):
            for path in RESPONSES, MESSAGES:
                self.assertEqual(shown(path, index), shown(CHAT, index))

    def test_counts_are_those_of_the_usage(self):
        count = self.server.post("/tokenize", **CONVERSATIONS[CHAT]).json()["count"]
        for path, counter in (RESPONSES, RESPONSES + "/input_tokens"), (MESSAGES, COUNT):
            body = CONVERSATIONS[path]
            self.assertEqual(self.server.post(counter, **body).json()["input_tokens"], count)
            usage = self.server.post(path, **body).json()["usage"]
            self.assertEqual(usage["input_tokens"] + usage.get("cache_read_input_tokens", 0), count)
        self.assertGreater(usage["cache_read_input_tokens"], 0)

    def test_what_agents_send_by_default(self):
        for path, fields in HARMLESS.items():
            self.assertIn(ANSWER.encode(), self.ask(path, **fields).body)

    def test_a_refusal_names_its_field(self):
        for path, cases in BAD.items():
            for field, value, word in cases:
                with self.subTest(path=path, field=field, value=value):
                    reply = self.ask(path, **{field: value})
                    error = reply.json()["error"]
                    self.assertEqual((reply.status, error["type"]), (400, "invalid_request_error"))
                    self.assertRegex(error["message"], f'^"{field}.*{word}')
                    self.assertEqual(reply.json().get("type") == "error", path == MESSAGES)
        self.assert_refused(self.server.send("GET", RESPONSES + "/resp_1"), 404, "stored")

    def test_a_prompt_that_is_too_long(self):
        long = [{"role": "user", "content": "a" * 2000}]
        count = self.server.post(COUNT, messages=long).json()["input_tokens"]
        most = FIXTURE.config["max_position_embeddings"] - 1
        error = self.ask(MESSAGES, messages=long).json()["error"]
        self.assertEqual(error["message"], f"prompt is too long: {count} tokens > {most} maximum")
        for path, field in (CHAT, "messages"), (RESPONSES, "input"):
            error = self.server.post(path, **{field: long}).json()["error"]
            self.assertEqual((error["code"], error["param"]), ("context_length_exceeded", field))
            self.assertIn("this model's maximum context length is", error["message"])

    def test_the_events_of_a_response(self):
        events = events_of(self.ask(RESPONSES, tools=TOOLS[RESPONSES], stream=True))
        wanted = """created in_progress
            output_item.added content_part.added reasoning_text.delta reasoning_text.done
            content_part.done output_item.done
            output_item.added function_call_arguments.delta function_call_arguments.done
            output_item.done completed"""
        self.assertEqual(outline(events), wanted.split())
        self.assertEqual([event["sequence_number"] for event in events], list(range(len(events))))
        response = events[-1]["response"]
        items = [event["item"] for event in events if event["type"].endswith("item.done")]
        self.assertEqual(response["output"], items)
        deltas = [
            "".join(
                event.get("delta", "") for event in events if event.get("item_id") == item["id"]
            )
            for item in items
        ]
        self.assertEqual(deltas, [THOUGHT, items[1]["arguments"]])
        self.assertEqual(response["tools"], TOOLS[RESPONSES])
        self.assertEqual(response["usage"]["output_tokens_details"]["reasoning_tokens"], 2)

    def test_the_events_of_a_message(self):
        events = events_of(self.ask(MESSAGES, tools=TOOLS[MESSAGES], stream=True))
        block = ["content_block_start", "content_block_delta", "content_block_stop"]
        wanted = ["message_start", *block, *block, "message_delta", "message_stop"]
        self.assertEqual(outline(events), wanted)
        deltas = [event["delta"] for event in events if "delta" in event]
        self.assertEqual("".join(delta.get("thinking", "") for delta in deltas), THOUGHT)
        arguments = "".join(delta.get("partial_json", "") for delta in deltas)
        self.assertEqual(json.loads(arguments), {"city": "Oslo"})
        self.assertEqual(deltas[-1]["stop_reason"], "tool_use")

    def test_why_a_reply_ended(self):
        def ending(**fields):
            reply = self.ask(MESSAGES, **fields).json()
            return reply["content"][0]["text"], reply["stop_reason"], reply["stop_sequence"]

        self.assertEqual(ending(), (ANSWER, "end_turn", None))
        self.assertEqual(ending(max_tokens=1), ("It is", "max_tokens", None))
        self.assertEqual(ending(stop_sequences=["x", " ra"]), ("It is", "stop_sequence", " ra"))
        last = events_of(self.ask(RESPONSES, max_output_tokens=1, stream=True))[-1]
        self.assertEqual(last["type"], "response.incomplete")
        self.assertEqual(last["response"]["incomplete_details"], {"reason": "max_output_tokens"})
        self.assertEqual(last["response"]["output"][0]["status"], "incomplete")

    def test_a_call_that_is_cut_short_is_not_complete(self):
        request = {"tools": TOOLS[RESPONSES], "max_output_tokens": 5}
        whole = self.ask(RESPONSES, **request).json()["output"]
        self.assertEqual([item["type"] for item in whole], ["reasoning", "message"])
        streamed = events_of(self.ask(RESPONSES, **request, stream=True))[-1]["response"]["output"]
        calls = [item["status"] for item in streamed if item["type"] == "function_call"]
        self.assertEqual(calls, ["incomplete"])

    def test_an_assistants_last_message_is_continued(self):
        messages = [*ASK, {"role": "assistant", "content": "C"}]
        reply = self.ask(MESSAGES, messages=messages, max_tokens=1).json()
        self.assertEqual(reply["content"], [{"type": "text", "text": "Sure! "}])


class Constraints(AgentCase):
    """Left to itself, the model would start each of these with chatter."""

    def text(self, path, **fields):
        messages = [{"role": "user", "content": JSON_QUESTION}]
        prompt = {COMPLETIONS: {"prompt": "C"}, RESPONSES: {"input": messages}}
        reply = self.server.post(path, **prompt.get(path, {"messages": messages}), **fields)
        self.assertEqual(reply.status, 200, reply.body)
        body = reply.json()
        if path == RESPONSES:
            self.assertEqual(body["status"], "completed")
            return body["output"][0]["content"][0]["text"]
        if path == MESSAGES:
            self.assertEqual(body["stop_reason"], "end_turn")
            return body["content"][0]["text"]
        self.assertEqual({choice["finish_reason"] for choice in body["choices"]}, {"stop"})
        (text,) = {c["message"]["content"] if path == CHAT else c["text"] for c in body["choices"]}
        return text

    def test_each_apis_own_format(self):
        schema = {"type": "json_schema", "schema": {"type": "object"}}
        wrapped = {
            "type": "json_schema",
            "json_schema": {"name": "f", "schema": {"type": "object"}},
        }
        cases = [
            *((path, {"response_format": wrapped, "n": 2}) for path in (CHAT, COMPLETIONS)),
            *((path, {"response_format": {"type": "json_object"}}) for path in (CHAT, COMPLETIONS)),
            (RESPONSES, {"text": {"format": schema}}),
            (RESPONSES, {"text": {"format": {"type": "json_object"}}}),
            (MESSAGES, {"output_config": {"format": schema}}),
            (MESSAGES, {"output_format": schema}),
        ]
        for path, fields in cases:
            self.assertEqual(self.text(path), "Sure! " + json.dumps(FORECAST))
            self.assertEqual(json.loads(self.text(path, **fields)), FORECAST)

    def test_structured_outputs(self):
        start = '{"city": "Oslo", '
        cases = [
            ({"json": {"type": "object"}}, json.dumps(FORECAST)),
            ({"regex": r'\{"city": "[A-Z][a-z]+", '}, start),
            ({"choice": [start, "no"]}, start),
        ]
        for path in CHAT, COMPLETIONS, RESPONSES, MESSAGES:
            for fields, wanted in cases:
                self.assertEqual(self.text(path, structured_outputs=fields), wanted)
            ended = self.text(path, structured_outputs={"choice": [start]}, min_tokens=9)
            self.assertEqual(ended, start)

    def test_a_forced_call(self):
        function = {"name": "Forecast", "parameters": {"type": "object"}}
        tool = {"name": "Forecast", "input_schema": {"type": "object"}}
        for choice in {"type": "any"}, {"type": "tool", "name": "Forecast"}:
            reply = self.server.post(MESSAGES, messages=ASK, tools=[tool], tool_choice=choice)
            self.assertEqual([block["input"] for block in reply.json()["content"]], [FORECAST])
        for choice in "required", {"type": "function", "name": "Forecast"}:
            tools = [{"type": "function", **function}]
            reply = self.server.post(RESPONSES, input=QUESTION, tools=tools, tool_choice=choice)
            self.assertEqual(
                [json.loads(c["arguments"]) for c in reply.json()["output"]], [FORECAST]
            )


class Guards(ServerCase):
    def test_the_guards_cover_every_path(self):
        paths = [
            RESPONSES,
            RESPONSES + "/input_tokens",
            "/tokenize",
            "/detokenize",
            MESSAGES,
            COUNT,
        ]
        keyed = {**JSON, "x-api-key": "secret"}
        cases = [
            (JSON, "{}", 401, "authentication_error"),
            ({**JSON, "x-api-key": "wrong"}, "{}", 401, "authentication_error"),
            ({**keyed, "Origin": "https://app.example"}, "{}", 403, "permission_error"),
            (keyed, '{"model": "other"}', 404, "not_found_error"),
            (keyed, " " * 2000, 413, "request_too_large"),
            ({"x-api-key": "secret"}, "{}", 415, "invalid_request_error"),
            (keyed, "{", 400, "invalid_request_error"),
        ]
        flags = ("--chat-template", TEMPLATE, "--api-key", "secret", "--max-body", "1KB")
        with serving(FIXTURE.folder, *flags) as server:
            for path in paths:
                for headers, body, status, kind in cases:
                    reply = server.send("POST", path, body, headers)
                    self.assertEqual(reply.status, status, (path, reply.body))
                    if path.startswith(MESSAGES):
                        self.assertEqual(reply.json()["error"]["type"], kind)
            self.assertEqual(server.send("GET", "/tokenizer_info").status, 401)
            body = json.dumps({"messages": ASK, "max_tokens": 1})
            for headers in keyed, {**JSON, "Authorization": "Bearer secret", "x-api-key": "other"}:
                self.assertEqual(
                    server.send("POST", MESSAGES + "?beta=true", body, headers).status, 200
                )

    def test_a_failure_ends_a_stream_in_its_apis_shape(self):
        model = self.copy_model()
        with model.tensors() as tensors:
            (width,) = tensors["model.norm.weight"].shape
            tensors["model.norm.weight"] = Tensor("BF16", [width], b"\x7f\x7f" * width)
        with serving(model.folder, "--chat-template", TEMPLATE) as server:
            for path, kind in (RESPONSES, "server_error"), (MESSAGES, "api_error"):
                last = events_of(server.post(path, **BODIES[path], stream=True))[-1]
                self.assertEqual((last["type"], last["error"]["type"]), ("error", kind))


class ForClientsOfVllm(ServerCase):
    def test_the_tokenizer(self):
        model, bos = self.copy_model(), "<|im_start|>"
        model.start_texts_with(bos, 1)
        with serving(model.folder, "--chat-template", TEMPLATE) as server:
            text = "hé\0llo"
            bare = server.post("/tokenize", prompt=text, add_special_tokens=False).json()["tokens"]
            self.assertEqual(server.post("/detokenize", tokens=bare).json(), {"prompt": text})
            reply = server.post("/tokenize", prompt=text, return_token_strs=True).json()
            self.assertEqual((reply["tokens"], reply["token_strs"][0]), ([1, *bare], bos))
            self.assertEqual(
                server.post("/tokenize", prompt="", add_special_tokens=False).json()["count"], 0
            )
            usage = server.post(COMPLETIONS, prompt=text, add_special_tokens=False).json()["usage"]
            self.assertEqual(usage["prompt_tokens"], len(bare))

            chat = server.post("/tokenize", messages=ASK).json()["tokens"]
            self.assertEqual(
                server.post("/detokenize", tokens=chat).json()["prompt"],
                f"{bos}user\n{QUESTION}<|im_end|>\n{bos}assistant\n",
            )
            info = server.send("GET", "/tokenizer_info").json()
            self.assertEqual(info["eos_token"], "<|im_end|>")
            self.assertEqual(info["chat_template"], TEMPLATE.read_text())
            for tokens in None, "a", [-1], [99999], [0] * ((1 << 20) + 1):
                self.assert_refused(server.post("/detokenize", tokens=tokens), 400, '"tokens"')
            for fields in {}, {"prompt": [1]}, {"prompt": "a", "messages": ASK}:
                self.assert_refused(server.post("/tokenize", **fields), 400, '"prompt"')

    def test_prompt_logprobs_are_those_of_echo(self):
        with serving(FIXTURE.folder, "--chat-template", TEMPLATE) as server:
            tokens = server.post("/tokenize", messages=ASK).json()["tokens"]
            both = {"echo": True, "logprobs": 0, "prompt_logprobs": 3, "max_tokens": 0}
            (choice,) = server.post(COMPLETIONS, prompt=tokens, **both).json()["choices"]
            chat = server.post(CHAT, messages=ASK, prompt_logprobs=3, max_tokens=1, n=2).json()
            streamed = server.post(CHAT, messages=ASK, prompt_logprobs=1, stream=True)
        self.assert_refused(streamed, 400, "prompt_logprobs")
        self.assertEqual({len(top) for top in choice["logprobs"]["top_logprobs"][1:]}, {1})
        for scores in choice["prompt_logprobs"], chat["prompt_logprobs"]:
            rows = zip(tokens, scores, choice["logprobs"]["token_logprobs"], strict=True)
            for token, row, wanted in list(rows)[1:]:
                self.assertAlmostEqual(row[str(token)]["logprob"], wanted, places=4)
                self.assertIn(len(row), (3, 4))

    def test_a_salt_keeps_prompts_apart(self):
        with serving(FIXTURE.folder) as server:
            replies = [
                server.post(COMPLETIONS, prompt=[5] * 40, cache_salt=salt, cache_prompt=True).json()
                for salt in (None, "a", "b", "a", None)
            ]
        cached = [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies]
        self.assertEqual(cached, [0, 0, 0, 32, 32])
