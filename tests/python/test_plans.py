"""Plans, verdicts and searches from Python are the command's."""

import dataclasses
import json
import unittest

from python_case import MODEL

import fixtures
import infer
from command import INFER, ON_CPU

GREEDY = {"temperature": 0, "max_tokens": 6}
SHAPE = fixtures.ROOT / "configs/shapes/Qwen3-8B"


def planned(*flags):
    return json.loads(INFER.run("plan", "--model", SHAPE, *flags, "--json").stdout)


class Plans(unittest.TestCase):
    def test_the_plan_is_the_commands(self):
        sharding = fixtures.ROOT / "configs/tp_sharding.yaml"
        plan = infer.plan(SHAPE, tensor_split=[2, 1, 1], sharding=sharding)
        flags = ("--model", SHAPE, "--tensor-split", "2,1,1", "--sharding", sharding, "--json")
        wanted = json.loads(ON_CPU.run("plan", *flags).stdout)
        found = json.loads(json.dumps(dataclasses.asdict(plan)))
        self.assertEqual((plan.tp, plan.model.parameters), (3, wanted["parameters"]))
        for ours, theirs in zip(found["ranks"], wanted["ranks"], strict=True):
            self.assertEqual(ours, {key: theirs[key] for key in ours})

        def outline(modules):
            return [
                (m["name"], m["action"], [p.get("ranges") for p in m["parts"]]) for m in modules
            ]

        self.assertEqual(outline(found["modules"]), outline(wanted["modules"]))

    def test_what_fits_is_the_commands(self):
        for memory, fits in (("24GB,12GB", True), ("8GB", False)):
            fit = infer.plan(SHAPE, memory=memory.split(","), max_context="4K").fit
            flags = ("--model", SHAPE, "--memory", memory, "--max-context", 4096, "--json")
            wanted = json.loads(INFER.run("plan", *flags).stdout)["fit"]
            self.assertEqual((fit.fits, fit.kv_tokens), (fits, wanted["kv_tokens"]))
            self.assertEqual([rank.memory_bytes for rank in fit.ranks], wanted["rank_bytes"])
        small = SHAPE.with_name("Qwen3-0.6B")
        alone, both = (infer.plan(SHAPE, memory="24GB", draft_model=m).fit for m in (None, small))
        self.assertIn(both.kv_tokens, range(1, alone.kv_tokens))
        self.assertEqual(fit.smallest_tp, wanted["smallest_tp"])
        self.assertIn(f"--tp {fit.smallest_tp}", [remedy.flags for remedy in fit.remedies])

    def test_settings_come_to_what_the_flags_do(self):
        small, card = str(SHAPE.with_name("Qwen3-0.6B")), {"memory": "80GB"}
        for settings in (
            {**card, "tp": 2, "draft_model": small, "draft_tp": 2, "quantize": "int8"},
            {**card, "max_num_seqs": 10**6, "max_num_batched_tokens": 10**6},
            {**card, "speculative_config": {"model": small, "num_speculative_tokens": 99}},
            {**card, "speculative_config": {"method": "suffix", "num_speculative_tokens": 9}},
            {**card, "speculative_config": {"model": "no such EAGLE3 head"}},
            {**card, "load_format": "runai_streamer", "quantization": "none", "convert": "none"},
            {**card, "device": "cpu", "dtype": "float", "tokenizer_mode": "deepseek_v32"},
            {"hardware": "RTX3060", "tp": "auto"},
            {"hardware": "H100:15.4GiB,H100:15.6GiB"},
        ):
            with self.subTest(settings):
                flags = (
                    f"--{name}={json.dumps(value) if isinstance(value, dict) else value}"
                    for name, value in settings.items()
                )
                wanted, fit = planned(*flags)["fit"], infer.plan(SHAPE, **settings).fit
                self.assertEqual(
                    (fit.fits, [rank.needed_bytes for rank in fit.ranks]),
                    (wanted["fits"], [rank["needed_bytes"] for rank in wanted["ranks"]]),
                )

    def test_stages_give_the_same_reply(self):
        replies = []
        for pp in (1, 2):
            with infer.LLM(
                MODEL, device="cpu", deterministic=True, pipeline_parallel_size=pp
            ) as llm:
                replies.append((len(llm.plan.ranks), llm.generate("a", **GREEDY).tokens))
        self.assertEqual(replies[1], (2, replies[0][1]))

    def test_a_plan_as_a_dict_with_overrides_and_stages(self):
        sharding = {"model": str(MODEL), "tp_plan": {"*.mlp.*": "replicate"}}
        plan = infer.plan(tp=2, pp=2, sharding=sharding, hf_overrides={"num_hidden_layers": 4})
        self.assertEqual([stage.layers for stage in plan.stages], [(0, 2), (2, 4)])
        self.assertEqual(len(plan.ranks), 4)
        self.assertEqual({m.source for m in plan.modules if ".mlp." in m.name}, {"manual"})

    def test_an_estimate_is_the_commands(self):
        cards = "RTX4090,RTX3060"
        plan = infer.plan(SHAPE, hardware=cards, batch=4, prompt_tokens=100)
        wanted = planned("--hardware", cards, "--batch", 4, "--prompt-tokens", 100)
        self.assertEqual(
            [rank.weight_bytes for rank in plan.ranks], [r["weight_bytes"] for r in wanted["ranks"]]
        )
        self.assertEqual(plan.fit.kv_tokens, wanted["fit"]["kv_tokens"])
        rate = wanted["estimate"]["decode_tokens_per_s"]
        self.assertAlmostEqual(plan.estimate.decode_tokens_per_s / rate, 1, 3)

    def test_a_plan_files_sizes_hold_on_described_hardware(self):
        for sizes, settings, wanted in (
            ({"tensor_parallel_size": 2}, {}, (2, 2)),
            ({"pipeline_parallel_size": 2}, {}, (4, 8)),
            ({"pipeline_parallel_size": 2}, {"pp": 4}, (2, 8)),
            ({"tensor_parallel_size": 16}, {}, (8, 8)),
        ):
            plan = infer.plan(SHAPE, hardware="8xH100", sharding=sizes, **settings)
            self.assertEqual((plan.tp, len(plan.ranks)), wanted)

    def test_the_search_is_the_commands(self):
        found = infer.search(SHAPE, hardware="4xRTX3060", objective="throughput")
        wanted = planned("--hardware", "4xRTX3060", "--search", "--objective", "throughput")
        plan = infer.plan(SHAPE, **found.candidates[0].settings)
        self.assertEqual(
            [rank.weight_bytes for rank in plan.ranks], [r["weight_bytes"] for r in wanted["ranks"]]
        )
        automatic = infer.plan(SHAPE, hardware="4xRTX3060", tp="auto", objective="throughput")
        self.assertEqual(automatic.ranks, plan.ranks)
        best = found.candidates[0]
        self.assertEqual(best.settings["max_sequences"], best.estimate.batch)
        self.assertEqual(automatic.estimate, best.estimate)
        self.assertEqual(automatic.fit.kv_tokens, wanted["fit"]["kv_tokens"])
        self.assertRaises(infer.ArgumentError, infer.plan, SHAPE, objective="throughput")
        missed = infer.search(SHAPE, hardware="RTX3060")
        self.assertEqual((missed.candidates, missed.nearest.settings["tp"]), ([], 1))

    def test_an_automatic_tp_runs(self):
        with infer.LLM(MODEL, tp="auto", device="cpu", deterministic=True) as llm:
            tokens = llm.generate([5, 6], **GREEDY).tokens
        flags = ("--tp", "auto", "--deterministic", "--max-tokens", 6)
        self.assertEqual(tokens, ON_CPU.greedy(MODEL, [5, 6], *flags)["tokens"])
