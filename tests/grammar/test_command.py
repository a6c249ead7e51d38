"""The command's flags, and files of requests."""

import json
import unittest

from cli_case import MODEL, CommandCase
from command import ON_CPU, ON_SIMULATOR

SCHEMA = {
    "properties": {"é": {"enum": [1, 2]}},
    "required": ["é"],
    "type": "object",
    "additionalProperties": False,
}
VALID = [{"é": 1}, {"é": 2}]
SAMPLED = ("--raw", "--temperature", 1, "--seed", 1, "--max-tokens", 120)


def reply(*flags, command=ON_CPU):
    return json.loads(command.run(*MODEL, *SAMPLED, "-p", "a", "--json", *flags).stdout)


class Flags(CommandCase):
    def test_a_schema_file_however_it_was_saved(self):
        path = self.scratch / "schema.json"
        text = json.dumps(SCHEMA, indent=2, ensure_ascii=False)
        for encoding, line_end in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")):
            path.write_bytes(text.replace("\n", line_end).encode(encoding))
            got = reply("--json-schema", path, "--tp", 2)
            self.assertIn(json.loads(got["text"]), VALID)
            self.assertEqual(got["finish_reason"], "stop")

    def test_a_pattern_and_choices(self):
        self.assertRegex(reply("--regex", r"\d{3}-é")["text"], r"^\d{3}-é$")
        self.assertIn(reply("--choice", "yes", "--choice", "no")["text"], ["yes", "no"])
        self.assertEqual(reply("--regex", r"\d{200}")["finish_reason"], "length")

    @unittest.skipUnless(ON_SIMULATOR.program.exists(), "the simulator is not built")
    def test_on_gpus_which_otherwise_queue_the_next_step(self):
        got = reply("--regex", "([a-c][0-3]){4}", "--tp", 2, command=ON_SIMULATOR)
        self.assertRegex(got["text"], "^([a-c][0-3]){4}$")

    def test_refusals(self):
        path = self.scratch / "schema.json"
        path.write_text('{"items": {"$ref": "b.json"}}')
        for flags, status, cause in (
            (("--json-schema", path), 1, 'schema.json: "$ref" at #/items'),
            (("--json-schema", self.scratch / "absent"), 1, "absent"),
            (("--regex", "a("), 2, "--regex: a ( is not closed"),
            (("--regex", "a", "--choice", "a"), 2, "only one"),
        ):
            self.assert_fails(ON_CPU.attempt(*MODEL, "-p", "a", *flags), status, cause)

    def test_each_line_of_a_file_may_have_its_own(self):
        wrapped = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
        lines = [
            {"json_schema": SCHEMA},
            {"response_format": wrapped},
            {"structured_outputs": {"json": json.dumps(SCHEMA), "regex": None}},
            {"regex": "x{3}"},
            {"choice": ["one"]},
            {"response_format": {"type": "text"}},
            {"regex": "a", "choice": ["a"]},
            {"choice": [1]},
            {"structured_outputs": {"grammar": "root ::= 'a'"}},
        ]
        path = self.scratch / "requests.jsonl"
        path.write_text("".join(json.dumps(line | {"prompt": "a"}) + "\n" for line in lines))
        done = ON_CPU.attempt(*MODEL, *SAMPLED, "--prompts", path, "--choice", "flag")
        got = [json.loads(line) for line in done.stdout.splitlines()]
        for result in got[:3]:
            self.assertIn(json.loads(result["text"]), VALID)
        self.assertEqual([result["text"] for result in got[3:6]], ["xxx", "one", "flag"])
        causes = ['"choice" cannot go with "regex"', "list of strings", "grammar"]
        for result, cause in zip(got[6:], causes, strict=True):
            self.assertIn(cause, result["error"])
