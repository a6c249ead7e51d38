"""The CUDA back end gives transformers' logits on simulated GPUs."""

import unittest

import fixtures
from command import ON_SIMULATOR


@unittest.skipUnless(ON_SIMULATOR.program.exists(), "infer-sim is built only with CUDA's toolkit")
class SimulatedGpus(unittest.TestCase):
    def check(self, name, *flags):
        model = fixtures.named(name)
        with self.subTest(name, flags=flags):
            model.check(ON_SIMULATOR.logits(model.folder, model.tokens, *flags), float32=False)

    def test_every_model(self):
        for model in fixtures.models():
            self.check(model.name, "--tp", 3)

    def test_one_gpu(self):
        self.check("qwen3-wide-heads", "--tp", 1)

    def test_gpus_that_hold_no_head(self):
        self.check("llama-biases", "--tp", 8, "--allreduce", "nccl")

    def test_gpus_that_hold_no_head_with_one_shot(self):
        self.check("llama-biases", "--tp", 8, "--step-tokens", 16)

    def test_ranks_that_share_a_gpu(self):
        self.check("llama-odd-heads", "--tp", 4, "--gpus", 0)

    def test_token_by_token(self):
        for name in ("mistral-window", "qwen3-mixed"):
            self.check(name, "--tp", 2, "--step-tokens", 1)

    def test_the_one_shot_all_reduce(self):
        self.check("qwen3-mixed", "--tp", 3, "--allreduce", "oneshot", "--step-tokens", 1)
        self.check("llama-biases", "--tp", 4, "--allreduce", "oneshot", "--gpus", 0)

    def test_one_shot_without_peer_access_is_refused(self):
        folder = fixtures.named("qwen3-mixed").folder
        flags = ["--model", folder, "--tokens", 5, "--tp", 2, "--allreduce", "oneshot"]
        done = ON_SIMULATOR.attempt(*flags, environment={"INFER_SIM_PEER_ACCESS": "0"})
        self.assertEqual((done.returncode, done.stdout), (1, ""), done.stderr)
        self.assertIn("needs peer access, and GPU 0 has none to GPU 1", done.stderr)

    def test_experts_and_scans_token_by_token(self):
        self.check("qwen3-moe", "--tp", 1, "--step-tokens", 1)
        self.check("qwen3-moe", "--tp", 1, "--step-tokens", 2)
        self.check("nemotron-latent-moe", "--tp", 2, "--step-tokens", 1)
        self.check("qwen3.5-moe", "--tp", 1, "--step-tokens", 1)

    def test_sparse_mla_token_by_token(self):
        self.check("glm-sparse", "--tp", 1, "--step-tokens", 1)

    def test_mla_with_weights_that_are_quantized_at_load(self):
        folder = fixtures.named("deepseek-v3").folder
        ON_SIMULATOR.run("verify", "--model", folder, "--quantize", "int8")

    def test_whole_experts_a_few_rows_at_a_time(self):
        self.check("mixtral", "--tp", 2, "--moe-ep", 2, "--step-tokens", 3)

    def test_short_steps(self):
        self.check("qwen2-layer-types", "--tp", 2, "--step-tokens", 19)

    def test_scales_and_norms_across_ranks_token_by_token(self):
        for name in ("gemma4-moe", "minimax-m2"):
            self.check(name, "--tp", 2, "--step-tokens", 1)

    def test_rope_variants(self):
        for name in ("llama3-rope", "yarn-attention-factor", "phi3-partial-rotary"):
            self.check(name, "--tp", 2)

    def test_narrowed_weights_get_a_note(self):
        for name, narrowed in (("llama-biases", True), ("qwen3-wide-heads", False)):
            flags = ["--model", fixtures.named(name).folder, "--tokens", 5, "--max-tokens", 1]
            said = ON_SIMULATOR.run(*flags, "--json").stderr
            self.assertEqual("F16 weights as BF16" in said, narrowed, said)

    def test_a_head_size_with_no_kernel_of_its_own_token_by_token(self):
        self.check("llama-small-heads", "--tp", 2, "--step-tokens", 1)
