"""Other families' markup through a whole tool loop, in the server and the command."""

import json
import tempfile
from pathlib import Path

from scripted_model import write_scripted_model
from server_case import CHAT, ServerCase, serving

from command import IN_FLOAT32

PARAMETERS = {"properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]
ASK = {"messages": [{"role": "user", "content": "Hi"}], "tools": TOOLS, "temperature": 0}
ARGUMENTS = {"city": "12", "days": 3}


def template(sign, lists_tools=True):
    """Its prompt ends with "!" after a result, and else with "?"."""
    return (
        f"{{# {sign} #}}{'{{ tools | tojson }}' * lists_tools}"
        "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
        "{{ c.function.arguments | tojson }}{% endfor %}{% endfor %}"
        "{{ '!' if messages[-1].role == 'tool' else '?' }}"
    )


class Forms(ServerCase):
    def write_model(self, source, script, special=()):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        folder = Path(scratch.name, "model")
        write_scripted_model(folder, {"?": script, "!": ["Rain."]}, special)
        (folder / "chat_template.jinja").write_text(source)
        return folder

    def check_message(self, message, reasoning):
        (call,) = message["tool_calls"]
        self.assertEqual(call["function"]["name"], "weather")
        self.assertEqual(json.loads(call["function"]["arguments"]), ARGUMENTS)
        self.assertEqual(message.get("reasoning_content", ""), reasoning)
        self.assertFalse(message["content"])

    def check_loop(self, folder, reasoning, **fields):
        with serving(folder) as server:
            (choice,) = server.post(CHAT, **ASK, **fields).json()["choices"]
            self.assertEqual(choice["finish_reason"], "tool_calls")
            message = choice["message"]
            self.check_message(message, reasoning)

            events = server.post(CHAT, **ASK, **fields, stream=True).events()[:-1]
            deltas = [json.loads(event)["choices"][0]["delta"] for event in events]
            parts = [c["function"]["arguments"] for d in deltas for c in d.get("tool_calls", [])]
            self.assertEqual(json.loads("".join(parts)), ARGUMENTS)

            result = {
                "role": "tool",
                "tool_call_id": message["tool_calls"][0]["id"],
                "content": "a",
            }
            reply = server.post(CHAT, **{**ASK, "messages": [*ASK["messages"], message, result]})
            self.assertEqual(reply.json()["choices"][0]["message"]["content"], "Rain.")
        line = json.dumps({**ASK, **fields})
        done = IN_FLOAT32.run("--model", folder, "--prompts", "-", stdin=line)
        self.check_message(json.loads(done.stdout), reasoning)

    def test_harmony_ends_at_its_call_and_not_at_a_messages_end(self):
        script = ["<|channel|>analysis<|message|>", "Ask.", "<|end|>", "<|start|>assistant"]
        script += ["<|channel|>commentary to=functions.weather<|message|>", '{"city": "1']
        script += ['2", "days": 3}', "<|call|>", "never said"]
        folder = self.write_model(template("<|channel|>"), script, ["<|end|>", "<|call|>"])
        vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
        ends = {"eos_token_id": [2, vocabulary["<|end|>"]]}
        (folder / "generation_config.json").write_text(json.dumps(ends))
        self.check_loop(folder, "Ask.", stop="Ask", skip_special_tokens=False)

    def test_glms_bare_values_and_its_end_token(self):
        script = ["<tool_call>", "weather<arg_key>city</arg_key><arg_value>1", "2</arg_value>"]
        script += ["<arg_key>days</arg_key><arg_value>3</arg_value>", "</tool_call>"]
        script += ["<|observation|>", "never said"]
        self.check_loop(self.write_model(template("<arg_key>"), script, ["<|observation|>"]), "")

    def test_tools_are_listed_for_a_template_that_leaves_that_to_its_caller(self):
        folder = self.write_model(
            template("<\uff5ctool\u2581sep\uff5c>", lists_tools=False), ["Fine."]
        )
        with serving(folder) as server:
            offered, withheld = (
                server.post(CHAT, **ASK, tool_choice=choice).json()["usage"]["prompt_tokens"]
                for choice in ("auto", "none")
            )
        self.assertGreater(offered, withheld + len(json.dumps(PARAMETERS)) // 2)

    def test_the_commands_constraints_start_after_the_reasoning(self):
        script = ["<think>", "Ask.", "</think>", "\n\n", "No way"]
        folder = self.write_model(template("</think><arg_key>"), script)
        words = ("--model", folder, "--temperature", 0)
        done = IN_FLOAT32.run(*words, "--prompt", "Hi", "--choice", "No way", "--json")
        reply = json.loads(done.stdout)
        self.assertEqual((reply["text"], reply["reasoning_content"]), ("No way", "Ask."))

        schema = {"properties": {"days": {"const": 3}, "city": {"const": "12"}}}
        schema["required"] = ["days", "city"]
        tools = [{"function": {"name": "weather", "strict": True, "parameters": schema}}]
        line = {**ASK, "tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
        done = IN_FLOAT32.run(*words, "--tp", 2, "--prompts", "-", stdin=json.dumps(line))
        self.check_message(json.loads(done.stdout), "Ask.")
