"""The cost model, against published times and against sums done by hand."""

import json

from search_case import LLAMA_8B, MIXTRAL, QWEN3_32B, SHALLOW, SHAPES, SearchCase, slow_cards

import fixtures
from command import INFER, ON_CPU

# Milliseconds a token on H100s, at batch 8 with 1,024 tokens in and 512 out, by --tp. They are
# TensorRT-LLM's and vLLM's, from silicon_sample.csv in github.com/ai-dynamo/aiconfigurator at
# 095f58a5. They check the cost model, not our kernels. No constant is fitted to them.
PUBLISHED = (
    (LLAMA_8B, {1: 7.42, 2: 4.83, 4: 3.29, 8: 2.73}),
    (QWEN3_32B, {2: 16.5, 4: 10.7, 8: 8.05}),
)
H100_BYTES_PER_SECOND = 0.8 * 3.35e12


def cpu(cores=1, bandwidth="10GB/s"):
    """Only matmuls and attention take any time on it."""
    free = "op_time: 0s, kernels: {elementwise: {bandwidth: 1000PB/s}}"
    rates = f"bandwidth: {bandwidth}, flops: 100GFLOPS"
    return f"cpu: {{cores: {cores}, memory: 64GiB, {rates}, {free}}}\n"


class OnGpus(SearchCase):
    def test_published_times_of_the_h100(self):
        work = ("--batch", 8, "--prompt-tokens", 1024, "--new-tokens", 512)
        for config, times in PUBLISHED:
            for tp, milliseconds in times.items():
                seconds = self.estimate(config, "8xH100", "--tp", tp, *work)["token_seconds"]
                self.assertAlmostEqual(1000 * seconds / milliseconds, 1, delta=0.25, msg=tp)

    def test_it_is_called_an_estimate(self):
        self.assertIn("Estimate, not a measurement", INFER.run(*self.words(SHALLOW, "H100")).stdout)
        self.assertIs(self.estimate(SHALLOW, "H100")["measured"], False)

    def test_a_sweep_has_an_estimate_for_each_size(self):
        text = INFER.run(*self.words(SHALLOW, "2xH100", "--tp", "1,2")).stdout
        rates = [float(row.split()[-1]) for row in text.splitlines()[-2:]]
        for tp, rate in enumerate(rates, 1):
            wanted = self.estimate(SHALLOW, "2xH100", "--tp", tp)["tokens_per_s"]
            self.assertAlmostEqual(rate / wanted, 1, places=2)

    def test_work_that_would_not_fit_is_marked(self):
        flags = ("--batch", 256, "--prompt-tokens", 30000)
        self.assertFalse(self.estimate(SHALLOW, "L4", *flags)["fits"])
        self.assertIn("would not fit", INFER.run(*self.words(SHALLOW, "L4", *flags)).stdout)

    def test_the_work_follows_the_engines_limits(self):
        estimate = self.estimate(SHALLOW, "H100", "--max-context", 8192, "--max-sequences", 4)
        work = [estimate[key] for key in ("batch", "prompt_tokens", "new_tokens")]
        self.assertEqual(work, [4, 7168, 1024])
        done = INFER.attempt(*self.words(SHALLOW, "H100", "--prompt-tokens", 131072))
        self.assert_fails(done, 2, "do not fit in the context")

    def bytes_read(self, config, hardware, *flags):
        parts = self.estimate(config, hardware, *flags)["token_parts"]
        return parts["memory"] * H100_BYTES_PER_SECOND

    def test_a_batch_reads_the_experts_that_it_touches(self):
        expert = 8 * 3 * 4096 * 14336 * 2
        short = ("--prompt-tokens", 1, "--new-tokens", 2)
        one, four = (self.bytes_read(MIXTRAL, "H100", "--batch", n, *short) for n in (1, 4))
        self.assertAlmostEqual((four - one) / expert, 8 * (1 - 0.75**4) - 2, delta=0.01)

    def test_whole_experts_wait_for_the_busiest_rank(self):
        # Two experts fall on one of two ranks with a chance of 3/7, so the larger load is 10/7.
        expert = 8 * 3 * 4096 * 14336 * 2
        by_width, whole = (self.bytes_read(MIXTRAL, "2xH100", "--moe-ep", n) for n in (1, 2))
        self.assertAlmostEqual((whole - by_width) / expert, 3 / 7, delta=0.1)

    def test_the_slowest_card_sets_the_pace(self):
        mixed = self.estimate(SHALLOW, "L40S,L4", "--tensor-split", "1,1")
        self.assertAlmostEqual(
            mixed["token_seconds"], self.estimate(SHALLOW, "2xL4")["token_seconds"]
        )

    def test_each_collective_pays_the_latency(self):
        quick, slow = (self.estimate(SHALLOW, slow_cards(2, each)) for each in ("0us", "1ms"))
        self.assertAlmostEqual(slow["token_seconds"] - quick["token_seconds"], 0.018, places=5)

    def test_stages_help_batches_and_long_prompts_only(self):
        cards = slow_cards(2, "0us", "1000TB/s")

        def gain(key, *flags):
            one, two = (self.estimate(SHALLOW, cards, "--tp", 1, "--pp", n, *flags) for n in (1, 2))
            return two[key] / one[key]

        self.assertAlmostEqual(gain("decode_tokens_per_s"), 1, places=3)
        self.assertTrue(1.7 < gain("prefill_tokens_per_s", "--prompt-tokens", 16384) < 2)
        self.assertTrue(1.3 < gain("decode_tokens_per_s", "--batch", 64, "--depth", 8192) < 2)


class OnCpus(SearchCase):
    def test_it_counts_the_bytes_and_flops_that_bench_does(self):
        """Windows, MLA and quantized weights. Sizes are whole tiles."""
        small = {
            "num_hidden_layers": 2,
            "hidden_size": 128,
            "intermediate_size": 256,
            "vocab_size": 256,
        }
        small = {**SHALLOW, **small, "num_attention_heads": 8, "head_dim": 16}
        latent = {"kv_lora_rank": 32, "q_lora_rank": 32, "qk_nope_head_dim": 16, "v_head_dim": 16}
        latent |= {"qk_rope_head_dim": 16, "first_k_dense_replace": 2, "model_type": "deepseek_v3"}
        work = ("--prompt-tokens", 100, "--new-tokens", 4)
        for config, *flags in (
            (small,),
            (small, "--quantize", "int4"),
            ({**small, "model_type": "mistral", "sliding_window": 32},),
            ({**small, **latent},),
        ):
            estimate = self.estimate(config, cpu(), *work, *flags)
            model = ("--model", self.model(config), "--random-weights", "--repeat", 1, "--json")
            result = json.loads(ON_CPU.run("bench", *model, *work, *flags).stdout)["results"][0]
            for phase, parts, tokens in (
                ("prefill", "prefill_parts", 100),
                ("decode", "token_parts", 1),
            ):
                seconds = tokens / result[f"{phase}_tokens_per_s"]
                for count, part, rate in (
                    ("bytes", "memory", 10e9),
                    ("flops", "arithmetic", 100e9),
                ):
                    counted = result[f"{phase}_{count}_per_s"] * seconds
                    self.assertAlmostEqual(
                        estimate[parts][part] * rate / counted,
                        1,
                        delta=0.002,
                        msg=(config, phase, count),
                    )

    def test_two_machines_and_their_link(self):
        model = SHAPES / "SmolLM2-135M"
        pair = cpu() + "count: 2\nnetwork: {latency: 1ms, bandwidth: 1Gb/s}\n"
        # 61 sums of 576 floats, and one gather of the sampler's lists.
        split = self.estimate(model, pair, "--tp", 2)["token_parts"]["collectives"]
        self.assertAlmostEqual(split, 62e-3 + (61 * 2304 + 512) / 125e6, places=5)
        stages = self.estimate(model, pair, "--pp", 2, "--tp", 1)["token_seconds"]
        alone = self.estimate(model, pair, "--tp", 1)["token_seconds"]
        self.assertAlmostEqual(stages - alone, 1e-3 + 2304 / 125e6, delta=3e-5)

    def test_ranks_share_the_cores_and_the_bandwidth(self):
        four = cpu(4, "[10GB/s, 20GB/s]")

        def reading(*flags):
            return self.estimate(SHALLOW, four, *flags)["token_parts"]["memory"]

        self.assertAlmostEqual(reading("--threads", 1) / reading(), 2, places=3)
        self.assertAlmostEqual(reading("--tp", 4) / reading(), 1, places=2)

    def test_every_family_has_an_estimate(self):
        for fixture in fixtures.models():
            estimate = self.estimate(fixture.folder, "6xA100", "--tp", 3, "--pp", 2)
            self.assertTrue(0 < estimate["token_seconds"] < 0.01, fixture.folder)
