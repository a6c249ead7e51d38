"""The work that `infer bench` does and counts. Nothing here depends on how fast it is."""

import itertools
import json
import math
import unittest

from bench_case import FIXTURE, PHASES, SMALL_WORK, BenchCase, report, result

import fixtures
from command import ON_CPU, ON_SIMULATOR
from model_copy import ModelCopy, Tensor

HIDDEN, INNER, VOCABULARY, QUERIES, KEYS = 64, 96, 128, 4 * 16, 2 * 16
SHAPE = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": True,
}
ATTENTION, MLP, HEAD = 2 * HIDDEN * (QUERIES + KEYS), 3 * HIDDEN * INNER, VOCABULARY * HIDDEN
PLAN = {"tp_plan": {"q_proj": "gather"}}
POSITION_BYTES, PAIR_FLOPS = 2 * KEYS * 2, 2 * QUERIES * 2


class Results(BenchCase):
    def test_fields(self):
        whole = report("--tp", 2, "--batch", 3)
        self.assertEqual(whole["schema"], 1)
        self.assertTrue(whole["build"] and whole["cpu"] and whole["cores"])
        (one,) = whole["results"]
        self.assertEqual((one["tp"], one["batch"], len(one["ranks"])), (2, 3, 2))
        self.assertEqual(one["transport"], "shared memory")
        for phase in PHASES:
            least, most = one[f"{phase}_range"]
            self.assertTrue(0 < least <= one[f"{phase}_tokens_per_s"] <= most, one)
            self.assertTrue(0 < one[f"{phase}_collective_share"] <= 1, one)
            self.assertNotIn(f"{phase}_profile", one)
        self.assertGreater(one["first_token_seconds"], 0)
        self.assertGreater(one["peak_rss_bytes"], one["weight_bytes"])

    def test_logs_stay_out_of_the_json(self):
        plan = self.save("plan.json", {"nothing": "gather"})
        done = ON_CPU.run(
            "bench", *SMALL_WORK, "--tp", "1,2", "--sharding", plan, "--verbose", "--json"
        )
        self.assertEqual(len(json.loads(done.stdout)["results"]), 2)
        for logged in ("matches no module", "result 2 of 2", "run 2: "):
            self.assertIn(logged, done.stderr)

    def test_end_tokens_cut_nothing_short(self):
        self.save("config.json", SHAPE | {"vocab_size": 16, "eos_token_id": list(range(16))})
        one = result("--model", self.scratch, "--random-weights", "--new-tokens", 7)
        self.assertEqual((one["prefill_tokens"], one["decode_tokens"]), (9, 6))

    def test_a_warm_up_runs_and_is_left_out(self):
        one = result("--depth", 32, "--repeat", 1)
        self.assertEqual(one["prefill_tokens"], 9)  # so an earlier run computed the depth
        for phase in PHASES:
            self.assertEqual(one[f"{phase}_range"], [one[f"{phase}_tokens_per_s"]] * 2)

    def test_unequal_shares_are_recorded(self):
        self.assertEqual(result("--tensor-split", "2,1.5")["tensor_split"], "2,1.5")

    def test_one_new_token_leaves_no_decode(self):
        self.assertIsNone(result("--new-tokens", 1)["decode_tokens_per_s"])

    def test_the_checksum_follows_the_tokens(self):
        one, three = report("--deterministic", "--tp", "1,3")["results"]
        self.assertEqual(one["checksum"], three["checksum"])
        self.assertEqual(result("--deterministic", "--profile")["checksum"], one["checksum"])
        self.assertNotEqual(result("--random-weights")["checksum"], one["checksum"])

    def test_a_batch_decodes_together_however_its_prompts_are_cut(self):
        for step in (5, 8, 11):
            one = result("--batch", 5, "--step-tokens", step)
            counts = [one[key] for key in ("prefill_tokens", "decode_tokens", "decode_steps")]
            self.assertEqual(counts, [5 * 9, 5 * 3, 3])

    def test_no_prompt_is_cached_and_no_depth_is_computed_again(self):
        flags = ("--batch", 3, "--prompt-tokens", 40, "--depth", "0,32", "--step-tokens", 16)
        self.assertEqual([one["prefill_tokens"] for one in report(*flags)["results"]], [120, 120])

    def test_windows_and_recurrent_states_keep_their_depth(self):
        flags = ("--batch", 3, "--prompt-tokens", 64, "--depth", 96, "--step-tokens", 16)
        flags += ("--new-tokens", 40)  # each reply saves a state at two page ends
        for name in ("gpt-oss", "nemotron-hybrid"):
            one = result("--model", fixtures.named(name).folder, "--repeat", 2, *flags)
            self.assertEqual(one["prefill_tokens"], 192)

    def test_peak_memory_is_each_results_own(self):
        self.save("config.json", SHAPE | {"vocab_size": 1 << 15})
        flags = ("--model", self.scratch, "--random-weights", "--prompt-tokens", 1, "--repeat", 1)
        large, small = report(*flags, "--batch", "256,1", "--new-tokens", 1)["results"]
        self.assertLess(small["peak_rss_bytes"], large["peak_rss_bytes"])

    def test_logits_that_are_not_finite_fail_the_run(self):
        model = ModelCopy(FIXTURE, self.scratch / "model")
        with model.tensors() as tensors:
            norm = tensors["model.norm.weight"]
            tensors["model.norm.weight"] = Tensor(norm.dtype, norm.shape, b"\xff" * len(norm.data))
        done = ON_CPU.attempt("bench", *SMALL_WORK, "--model", model.folder, "--batch", 2, "--json")
        self.assert_fails(done, 1, "not finite")
        self.assertEqual(done.stdout, "")

    def test_work_is_exact_or_refused(self):
        for flags, status, cause in [
            ("--prompt-tokens 9,61 --max-context 64", 2, "61 prompt tokens"),
            ("--depth 17", 2, "multiple of 16"),
            ("--batch 4 --step-tokens 3", 2, "cannot decode together"),
            ("--batch 4 --max-sequences 3", 2, "--max-sequences"),
            ("--batch 64 --kv-memory 256KiB", 1, "cannot decode together"),
            ("--tp 1,,2", 2, "--tp needs a value"),
            ("--tp 1,65", 2, '"65"'),
            ("--sharding default,absent.yaml", 1, "absent.yaml"),
            (f"--tp {'1,' * 40}1 --batch {'1,' * 40}1", 2, "more than 1000"),
            ("--json --markdown", 2, "not both"),
        ]:
            with self.subTest(flags):
                done = ON_CPU.attempt("bench", *SMALL_WORK, *flags.split())
                self.assert_fails(done, status, cause)
                self.assertEqual(done.stdout, "")


class Sweeps(BenchCase):
    def test_every_combination_is_run_and_compared_with_its_own_single_rank(self):
        plan = self.save("plan.json", PLAN)
        lists = ("--tp", "2,1", "--batch", "1,2", "--prompt-tokens", "3,5")
        results = report(*lists, "--sharding", f"default,{plan}")["results"]
        keys = ("prompt_tokens", "batch", "sharding", "tp")
        wanted = itertools.product((3, 5), (1, 2), (None, str(plan)), (2, 1))
        self.assertEqual([tuple(one[key] for key in keys) for one in results], list(wanted))
        for two, one in zip(results[::2], results[1::2], strict=True):
            ratio = two["decode_tokens_per_s"] / one["decode_tokens_per_s"]
            self.assertAlmostEqual(two["decode_speedup"] / ratio, 1, places=4)
            self.assertEqual((one["decode_speedup"], one["decode_collective_share"]), (1, None))

    def test_stages_are_swept_and_make_the_same_tokens(self):
        flags = ("--tp", "1,2", "--pp", "1,2", "--batch", 3, "--deterministic", "--profile")
        results = report(*flags)["results"]
        sizes = [(one["tp"], one["pp"], len(one["ranks"])) for one in results]
        self.assertEqual(sizes, [(1, 1, 1), (2, 1, 2), (1, 2, 2), (2, 2, 4)])
        self.assertEqual(len({one["checksum"] for one in results}), 1)
        self.assertNotIn(None, [one["decode_speedup"] for one in results])

    def test_no_speedup_without_a_single_rank(self):
        self.assertIsNone(report("--tp", "2,3")["results"][0]["decode_speedup"])

    def test_a_plan_may_have_a_comma_in_its_name(self):
        plan = self.save("a,b.json", PLAN)
        self.assertEqual(result("--sharding", plan)["sharding"], str(plan))

    def test_a_note_on_a_plan_comes_once(self):
        plan = self.save("plan.json", {"nothing": "colwise"})
        done = ON_CPU.run("bench", *SMALL_WORK, "--sharding", plan)
        self.assertEqual(done.stderr.count("matches no module"), 1)

    def test_other_commands_take_no_lists(self):
        self.assert_fails(ON_CPU.attempt("verify", "--tp", "1,2"), 2, "--tp")


class Work(BenchCase):
    def count(self, changes, *flags):
        """Each phase's bytes and FLOPs. The rates must come from the same ones."""
        self.save("config.json", SHAPE | changes)
        one = result("--model", self.scratch, "--random-weights", "--profile", *flags)
        counts = {}
        for phase, unit in itertools.product(PHASES, ("bytes", "flops")):
            counts[phase, unit] = sum(op[unit] for op in one[f"{phase}_profile"])
            seconds = one[f"{phase}_tokens"] / one[f"{phase}_tokens_per_s"]
            from_rate = one[f"{phase}_{unit}_per_s"] * seconds
            self.assertTrue(math.isclose(from_rate, counts[phase, unit], rel_tol=1e-4), one)
        return counts

    def test_a_dense_model_with_a_tied_embedding(self):
        layer, seen = ATTENTION + MLP, 10 + 11 + 12
        wanted = {
            ("prefill", "bytes"): 2 * (layer + HEAD) + 9 * POSITION_BYTES,
            ("prefill", "flops"): 2 * (9 * layer + HEAD) + sum(range(10)) * PAIR_FLOPS,
            ("decode", "bytes"): 3 * 2 * (layer + HEAD) + seen * POSITION_BYTES,
            ("decode", "flops"): 3 * 2 * (layer + HEAD) + seen * PAIR_FLOPS,
        }
        self.assertEqual(self.count({}), wanted)
        self.assertEqual(self.count({}, "--tp", 2), wanted)

    def test_a_batch_shares_weights_but_not_its_depth(self):
        wanted = 3 * 2 * (ATTENTION + MLP + HEAD) + 2 * (42 + 43 + 44) * POSITION_BYTES
        self.assertEqual(self.count({}, "--batch", 2, "--depth", 32)["decode", "bytes"], wanted)

    def test_a_window_limits_what_is_read(self):
        counts = self.count({"model_type": "mistral", "sliding_window": 4})
        step = 2 * (ATTENTION + MLP + HEAD) + 4 * POSITION_BYTES
        self.assertEqual(counts["decode", "bytes"], 3 * step)

    def test_only_the_chosen_experts_count(self):
        counts = self.count(
            {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
        )
        step = 2 * (ATTENTION + 2 * MLP + HEAD) + 4 * 8 * HIDDEN
        self.assertEqual(counts["decode", "bytes"], 3 * step + (10 + 11 + 12) * POSITION_BYTES)


@unittest.skipUnless(ON_SIMULATOR.program.exists(), "the simulator is not built")
class QueuedWork(BenchCase):
    def test_collectives_and_ops_are_timed_in_a_run_of_their_own(self):
        flags = ("--tp", 2, "--batch", 2, "--step-tokens", 8, "--repeat", 1)
        plain = result(*flags, command=ON_SIMULATOR)
        profiled = result(*flags, "--profile", command=ON_SIMULATOR)
        self.assertTrue(0 < plain["decode_collective_share"] <= 1)
        self.assertRegex(plain["ranks"][1], r"\(GPU 1, PCI ")
        self.assertNotIn("decode_profile", plain)
        self.assertEqual(profiled["checksum"], plain["checksum"])
        timed = {op["op"] for op in profiled["decode_profile"] if op["seconds"] > 0}
        self.assertLessEqual({"linear", "attention", "head", "all_reduce"}, timed)

    def test_a_profiled_step_is_timed_in_its_own_phase(self):
        # With a page to spare, the one decode step could start ahead of the prompt's result.
        flags = ("--tp", 2, "--prompt-tokens", 15, "--new-tokens", 2, "--repeat", 1)
        self.assertLessEqual(result(*flags, command=ON_SIMULATOR)["decode_collective_share"], 1)
