"""0.1.0's sample plans, its exports, and each form that its manual showed, mean what they did."""

import json
import re

from release import RELEASE, at_root, samples

import fixtures
from cli_case import CommandCase
from command import INFER

# TensorRT-LLM's keys that 0.1.0 skipped, whatever they held.
SKIPPED = (
    "world_size: 8\npipeline_parallel_size: 64\nmax_batch_size: 1\nmax_seq_len: 4",
    "tensor_parallel_size: 4\npp_partition: [1, 9]\nmax_num_tokens: 1\nmax_seq_len: 16000000",
    "kv_cache_config: {max_tokens: 1, free_gpu_memory_fraction: 7}\nfree_mem_ratio: 0.0001",
    "world_size: auto\nWorld_Size: 999\ntensor_parallel_size: [2]\npipeline_parallel_size: two",
    "pp_partition: 6,6\nmax_batch_size: 1e9\nmax_seq_len: 1.5\nmoe_expert_parallel_size: 3",
    "process_grid: 4\nuse_sharding_from_factory: maybe\nshard_layer: {up: gather}",
    "process_grid: {tp: 2, ep: 1}",
)
SKIPPED_TRANSFORMS = (
    "detect_ep_shard: true, detect_dp_bmm_shard: {sharding_dims: [cp]}",
    "detect_column_row_shard: {support_partial_config: false, dist_mapping: {moe_ep: 3}}",
    "apply_sharding_hints: {manual_config: {tp_plan: {up: gather}}, simple_shard_only: true}",
    "apply_sharding_hints: {custom_sharding_config: absent.yaml}",
)


def auto_deploy(keys="", transforms="other: {}"):
    rules = "detect_sharding: {manual_config: {tp_plan: {o_proj: gather}}}"
    return f"dist_mapping: {{moe_tp: 1}}\n{keys}\ntransforms: {{{transforms}, {rules}}}"


def meaning_of(flags, command=INFER):
    """All that a file decides. Which rank gets a leftover head is the planner's choice."""
    done = command.run("plan", *flags.split(), "--json")
    plan = json.loads(done.stdout)
    return {
        "model": plan["model"],
        "tp": plan["tp"],
        "moe_ep": plan.get("moe_ep"),
        "modules": " ".join(f"{each['action']}/{each['source']}" for each in plan["modules"]),
        "collectives": plan["collectives"],
        "lines with warnings": re.findall(r"warning: \S+:(\d+):", done.stderr),
    }


class Plans(CommandCase):
    def test_each_means_the_same(self):
        cases = samples("plans.json")
        for path in RELEASE.glob("plans/*"):
            self.assertIn(f"/{path.name} ", " ".join(cases))
        for flags, wanted in cases.items():
            with self.subTest(flags), at_root():
                self.assertEqual(meaning_of(flags), wanted)

    def outcome(self, text):
        path = self.scratch / "trtllm.yaml"
        path.write_text(text)
        flags = f"--model {fixtures.named('qwen3-moe').folder} --sharding {path}"
        plans = [meaning_of(flags + size) | {"lines with warnings": 0} for size in ("", " --tp 2")]
        job = "--device cpu --json --tokens 1,2,3,4,5 --max-tokens 20 --ignore-eos --temperature 0"
        return plans, json.loads(INFER.run(*flags.split(), *job.split()).stdout)["tokens"]

    def test_keys_that_it_skipped_change_neither_the_ranks_nor_the_reply(self):
        wanted = self.outcome(auto_deploy())
        texts = [auto_deploy(keys) for keys in SKIPPED]
        for text in texts + [auto_deploy(transforms=each) for each in SKIPPED_TRANSFORMS]:
            with self.subTest(text):
                self.assertEqual(self.outcome(text), wanted)

    def test_the_choice_of_all_reduce_is_kept(self):
        exported = self.scratch / "exported.yaml"
        for name, strategy in ("exported_oneshot", "ONESHOT"), ("names_its_model", "NCCL"):
            with at_root():
                plan = RELEASE / f"plans/{name}.yaml"
                INFER.run("plan", "--tp", 2, "--sharding", plan, "--export", exported)
            self.assertIn(f"allreduce_strategy: {strategy}\n", exported.read_text())
