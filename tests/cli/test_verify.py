"""`infer verify` passes what is right, and names the block where a fault was planted."""

import json

import fixtures
from cli_case import FIXTURE, MODEL, CommandCase
from command import IN_FLOAT32, ON_CPU
from model_copy import WEIGHTS, ModelCopy, join_safetensors, split_safetensors


def rotate(data):
    """What a slice read from the wrong offset looks like."""
    return data[64:] + data[:64]


class Verify(CommandCase):
    def damaged(self, tensor, change):
        copy = ModelCopy(FIXTURE, self.scratch / f"{tensor}-{change.__name__}")
        header, data = split_safetensors((copy.folder / WEIGHTS).read_bytes())
        start, end = header[tensor + ".weight"]["data_offsets"]
        data = data[:start] + change(data[start:end]) + data[end:]
        (copy.folder / WEIGHTS).write_bytes(join_safetensors(json.dumps(header).encode(), data))
        return ("--model", copy.folder, "--reference", FIXTURE.folder, "--tp", 2)

    def test_a_right_plan_passes(self):
        for command in (IN_FLOAT32, ON_CPU):
            for flags in (["--step-tokens", 5], ["--random-weights"], ["--prompt", "hello"]):
                report = json.loads(
                    command.run("verify", *MODEL, "--tp", 3, "--json", *flags).stdout
                )
                names = [block["name"] for block in report["blocks"]]
                self.assertEqual((names[0], names[-1]), ("model.embed_tokens", "logits"))
                self.assertIn("model.layers.1.mlp", names)
                self.assertTrue(report["ok"])

    def test_stages_are_compared_block_by_block(self):
        report = IN_FLOAT32.run("verify", *MODEL, "--tp", 2, "-pp", 2, "--step-tokens", 5).stdout
        self.assertTrue(report.startswith("--tp 2 --pp 2 on cpu"), report)
        self.assertRegex(report, r"(?s)layers\.0\.mlp.*layers\.1\.mlp.*logits.*Every block agrees")

    def test_the_reference_takes_the_same_longrope_list(self):
        model = ["--model", fixtures.named("phi3-longrope-short").folder, "--tokens", "5,6,7,8"]
        for context in (128, 129):
            said = IN_FLOAT32.run("verify", *model, "--max-context", context).stderr
            self.assertEqual("long factors" in said, context > 128)

    def test_the_first_block_that_departs_is_named(self):
        for tensor, block in (
            ("model.embed_tokens", "model.embed_tokens"),
            ("model.layers.0.mlp.up_proj", "model.layers.0.mlp"),
            ("model.layers.1.self_attn.o_proj", "model.layers.1.self_attn"),
        ):
            flags = self.damaged(tensor, rotate)
            for command in (IN_FLOAT32, ON_CPU):
                done = command.attempt("verify", *flags)
                self.assertEqual(done.returncode, 1, done.stdout)
                self.assertIn(f"infer: {block} is the first to depart", done.stderr)
                self.assertRegex(done.stdout, rf"\n{block} .*departs here\n")

    def test_nan_is_traced_to_its_block(self):
        flags = self.damaged("model.layers.1.mlp.down_proj", lambda data: b"\xff" * len(data))
        done = ON_CPU.attempt("verify", *flags, "--json", "--step-tokens", 8)
        self.assertEqual(done.returncode, 1)
        self.assertEqual(json.loads(done.stdout)["first_departure"], "model.layers.1.mlp")

    def test_the_tolerance_can_be_set(self):
        self.assertEqual(ON_CPU.attempt("verify", *MODEL, "--tolerance", 1e-9).returncode, 1)
