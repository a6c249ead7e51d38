"""Flags, help, and the choice of a model."""

import json
import re
import shlex

from cli_case import FIXTURE, MODEL, CommandCase
from command import INFER
from fixtures import ROOT

COMMANDS = re.findall(r"^  (\w+)  ", INFER.run("--help").stdout, re.MULTILINE)


def plan(*flags):
    return json.loads(INFER.run("plan", "--json", *MODEL, *flags).stdout)


class Flags(CommandCase):
    def test_spellings_and_repeats(self):
        for flags in (
            ["--tp=3"],
            ["-tp", 3],
            ["--tensor-parallel-size", 3],
            ["--tensor_parallel_size=3"],
            ["--tp", 2, "--tp", 3],
            ["--tensor-split", "2, 2, 1"],
            ["--tp", 3, "--temperature", 0, "--dtype", "AUTO"],
        ):
            self.assertEqual(plan(*flags)["tp"], 3, flags)

    def test_wrong_usage(self):
        for words, cause in (
            ("--temprature 1", "did you mean --temperature?"),
            ("paln", 'did you mean "plan"?'),
            ("'Tell me a story'", "--prompt"),
            ("--tp 2 plan", "the command comes first"),
            ("--prompt two words", "quotes"),
            ("--tp", "needs a value"),
            ("--prompt --json", "needs a value"),
            ("--model=", "needs a value"),
            ("--json=no", "takes no value"),
            ("--svg x.svg", "does not take --svg"),
            ("--device gpu", "auto|cpu|cuda"),
            ("--prompt a --tokens 1", "only one of"),
            ("logits --tokens 1", "--output"),
            ("plan --tp 2 --tensor-split 1,1,1", "one share for each rank"),
        ):
            with self.subTest(words):
                self.assert_fails(INFER.attempt(*shlex.split(words)), 2, cause)

    def test_numbers_are_strict(self):
        for flag, values in {
            "--tp": ("0", "65", "2x", "2.0", "-1", " 2", "4294967298"),
            "--seed": ("9223372036854775808",),
            "--temperature": ("-1", "nan", "inf", "0,7", "0x1", "1e99", "1e7"),
            "--repetition-penalty": ("1e7",),
            "--max-context": ("16777217",),
            "--max-sequences": ("16385",),
            "--step-tokens": ("65537",),
            "--top-p": ("0", "1.5"),
            "--tokens": ("1,,2", "1;2", "-5", "2147483648", "[1"),
            "--tensor-split": ("1,0", "1,nan"),
            "--kv-memory": ("0", "GB", "8XB", "-1GB", "1e3", "99999999999TB"),
        }.items():
            for value in values:
                with self.subTest(flag=flag, value=value):
                    self.assert_fails(INFER.attempt(flag, value), 2, flag)

    def test_sizes(self):
        sizes = {"80GB": 80e9, "1.5 gib": 3 << 29, "8g": 8e9, "8G": 8 << 30, "5000000": 5e6}
        for text, size in sizes.items():
            self.assertEqual(plan("--memory", text)["fit"]["rank_bytes"], [size], text)

    def test_an_error_is_one_line(self):
        self.assertEqual(len(INFER.attempt("--tp", "1\n\x1b[2J").stderr.splitlines()), 1)


class Help(CommandCase):
    def test_version(self):
        self.assertRegex(INFER.run("--version").stdout, r"^infer \d+\.\d+\.\d+\n$")

    def test_each_command_has_examples_that_parse(self):
        self.assertLessEqual({"generate", "serve", "detokenize"}, set(COMMANDS))
        for command in COMMANDS:
            page = INFER.run(command, "--help").stdout
            examples = re.findall(r"^  infer ([^<>|\n]*)", page, re.MULTILINE)
            self.assertTrue(examples, command)
            for example in examples:
                INFER.run(*shlex.split(example), "--help")

    def test_the_help_and_the_manual_have_the_same_flags(self):
        pages = "".join(INFER.run("help", command).stdout for command in COMMANDS)
        manual = (ROOT / "docs/cli.md").read_text()
        server = (ROOT / "docs/server.md").read_text()
        flags = re.compile(r"--[a-z][a-z-]+(?![\w-])")
        helped = set(flags.findall(pages))
        self.assertEqual(helped - set(flags.findall(manual + server)), set())
        self.assertEqual(set(flags.findall(manual)) - helped, set())


class ModelChoice(CommandCase):
    def chosen(self, *flags, variable):
        done = INFER.attempt("plan", "--json", *flags, environment={"INFER_MODEL": variable})
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)["model"]

    def test_flag_then_plan_then_variable(self):
        folder = str(FIXTURE.folder)
        file = self.scratch / "plan.json"
        file.write_text(json.dumps({"model": folder + "/", "tp_plan": {"*": "gather"}}))
        self.assertEqual(self.chosen("--sharding", file, *MODEL, variable="/none"), folder)
        self.assertEqual(self.chosen("--sharding", file, variable="/none"), folder + "/")
        self.assertEqual(self.chosen(variable=folder), folder)

    def test_the_default_is_named(self):
        variables = {"INFER_MODEL": "", "HF_HUB_CACHE": str(self.scratch)}
        done = INFER.attempt("plan", environment=variables)
        self.assertIn("default model, HuggingFaceTB/SmolLM2-135M-Instruct", done.stderr)

    def test_mistyped_paths(self):
        done = INFER.attempt("plan", "--model", str(FIXTURE.folder)[:-1])
        self.assert_fails(done, 1, f"did you mean the folder {FIXTURE.folder}?")
        done = INFER.attempt("plan", "--model", FIXTURE.folder / "config.json")
        self.assert_fails(done, 1, "is a file")
