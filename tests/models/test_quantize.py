"""--quantize, as a user meets it. tests/readers checks the codes themselves."""

import json
from statistics import median

import fixtures
from cli_case import CommandCase
from command import IN_FLOAT32, INFER, ON_CPU
from fixtures import row_errors
from model_copy import ModelCopy, Tensor

KINDS = ("int8", "int4")
FAMILIES = (
    "llama-odd-heads",
    "qwen3-mixed",
    "phi3-fused",
    "qwen3-moe-stacked",
    "nemotron-hybrid",
    "glm-sparse",
)
SHAPES = fixtures.ROOT / "configs/shapes"


def planned_bytes(folder, *flags):
    plan = json.loads(INFER.run("plan", "--model", folder, "--json", *flags).stdout)
    return sum(rank["weight_bytes"] for rank in plan["ranks"])


class Quantize(CommandCase):
    def logits(self, fixture, *flags, command=IN_FLOAT32):
        return command.logits(fixture.folder, fixture.tokens[:16], *flags)

    def test_it_is_the_same_model_with_fewer_bits(self):
        """An unrelated model's error is 1.4. Four bits have steps 16 times as long as eight."""
        for fixture in map(fixtures.named, FAMILIES):
            for source in ((), ("--random-weights",)):
                with self.subTest(fixture.name, source=source):
                    exact = self.logits(fixture, *source)
                    fine, coarse = (
                        median(row_errors(self.logits(fixture, *source, "--quantize", kind), exact))
                        for kind in KINDS
                    )
                    self.assertTrue(1e-4 < fine < 0.04, fine)
                    self.assertTrue(2 * fine < coarse < 0.4, coarse)

    def test_the_weights_do_not_depend_on_the_plan(self):
        rowwise = self.scratch / "rowwise.yaml"
        rowwise.write_text('tp_plan: {"*_proj": rowwise, lm_head: rowwise}')
        plans = (("--tp", 3), ("--tp", 8, "--threads", 16), ("--tp", 3, "--sharding", rowwise))
        for fixture in map(fixtures.named, (*FAMILIES, "gemma4-small", "qwen3.5-moe")):
            for kind in KINDS:
                alone = self.logits(fixture, "--quantize", kind)
                for plan in plans[: 3 if fixture.name == FAMILIES[0] else 2]:
                    with self.subTest(fixture.name, kind=kind, plan=plan):
                        split = self.logits(fixture, "--quantize", kind, *plan)
                        self.assertLess(max(row_errors(split, alone)), 2e-4)

    def test_deterministic_runs_have_the_same_bits(self):
        fixture = fixtures.named("llama-odd-heads")
        for kind in KINDS:
            flags = ("--quantize", kind, "--deterministic")
            self.assertEqual(
                self.logits(fixture, *flags, command=ON_CPU),
                self.logits(fixture, *flags, "--tp", 5, "--step-tokens", 3, command=ON_CPU),
            )

    def test_verify_compares_with_the_same_codes(self):
        model = ("--model", fixtures.named("qwen3-mixed").folder)
        IN_FLOAT32.run("verify", *model, "--quantize", "int4", "--tp", 3)

    def test_plans_know_the_sizes(self):
        """A weight takes 8 + 16/128 bits, or 4 + 16/32. Norms stay as they are."""

        def size(wide, narrow, norms):
            return wide * 65 // 64 + narrow * 9 // 16 + 2 * norms

        table, mlp, square, kv = 151936 * 1024, 3 * 3072 * 1024, 2048 * 1024, 1024 * 1024
        matrices = table + 28 * (mlp + 2 * square + 2 * kv)
        norms = 28 * (2 * 1024 + 2 * 128) + 1024
        sensitive = 28 * kv + mlp  # every v_proj, and the last MLP
        qwen = SHAPES / "Qwen3-0.6B"
        self.assertEqual(planned_bytes(qwen, "--quantize", "int8"), size(matrices, 0, norms))
        self.assertEqual(
            planned_bytes(qwen, "--quantize", "int4"), size(sensitive, matrices - sensitive, norms)
        )
        small = planned_bytes(SHAPES / "SmolLM2-135M", "--quantize", "int4")
        self.assertTrue(95e6 < small < 100e6, small)

    def test_a_weight_that_is_not_finite_is_refused(self):
        model = ModelCopy(fixtures.named("llama-odd-heads"), self.scratch / "model")
        name = "model.layers.1.mlp.down_proj.weight"
        with model.tensors() as tensors:
            old = tensors[name]
            tensors[name] = Tensor(old.dtype, old.shape, old.data[:-2] + b"\xff\x7f")
        for kind in KINDS:
            flags = ("--tokens", "1,2", "--quantize", kind, "--tp", 2)
            self.assert_fails(ON_CPU.attempt("--model", model.folder, *flags), 1, name, "finite")

    def test_a_quantized_checkpoint_is_refused(self):
        model = ModelCopy(fixtures.named("llama-odd-heads"), self.scratch / "model")
        model.configure(quantization_config={"quant_method": "fp8"})
        done = INFER.attempt("plan", "--model", model.folder, "--quantize", "int4")
        self.assert_fails(done, 1, "quantized already (fp8)", "--quantize")

    def test_a_baseline_must_have_the_same_kind(self):
        bench = ("bench", "--model", fixtures.named("llama-odd-heads").folder, "--repeat", 1)
        bench += ("--prompt-tokens", 4, "--new-tokens", 2)
        saved = self.scratch / "int8.json"
        saved.write_text(ON_CPU.run(*bench, "--quantize", "int8", "--json").stdout)
        self.assertEqual(json.loads(saved.read_text())["quantize"], "int8")
        again = INFER.run("bench", "--from", saved, "--baseline", saved)
        self.assertIn(" in int8", again.stdout)
        for flags in ((), ("--quantize", "int4")):
            done = ON_CPU.attempt(*bench, *flags, "--baseline", saved)
            self.assertEqual(done.returncode, 1)
            self.assertIn('"quantize" differs', done.stderr)
