"""What `infer plan` says fits, and what it offers when that is too little."""

import json
import re
import unittest
from pathlib import Path
from xml.etree import ElementTree

import fixtures
from cli_case import FIXTURE, CommandCase
from command import INFER, ON_SIMULATOR, Command
from model_copy import ModelCopy

SHAPES = fixtures.ROOT / "configs/shapes"
QWEN = ("--model", SHAPES / "Qwen3-8B")
MOE = ("--model", SHAPES / "Qwen3-30B-A3B")
HYBRID = ("--model", SHAPES / "Nemotron-3-Nano-30B-A3B")
REQUEST = ("--tokens", "1,2", "--max-tokens", 1, "--json")


def plan(*flags):
    return json.loads(INFER.run("plan", "--json", *flags).stdout)


def fit(*flags):
    return plan(*flags)["fit"]


class CapacityCase(CommandCase):
    def long_model(self):
        copy = ModelCopy(FIXTURE, self.scratch / "model")
        copy.configure(max_position_embeddings=1 << 24)
        return ("--model", copy.folder)

    def file(self, text):
        path = self.scratch / "trtllm.yaml"
        path.write_text(text)
        return ("--sharding", path)


class Figures(CapacityCase):
    def test_a_list_of_sizes_sets_the_ranks_and_their_shares(self):
        listed = plan(*QWEN, "--memory", "24GB, 24 GB,12gb")
        self.assertEqual((listed["tp"], listed["tensor_split"]), (3, [2, 2, 1]))
        self.assertEqual(listed["ranks"], plan(*QWEN, "--tensor-split", "24,24,12")["ranks"])
        self.assertEqual(listed["fit"]["rank_bytes"], [24e9, 24e9, 12e9])
        self.assertTrue(listed["fit"]["fits"])
        given = plan(*QWEN, "--memory", "24GB,12GB", "--tensor-split", "3,1")
        self.assertEqual(given["tensor_split"], [3, 1])
        staged = plan(*QWEN, "--memory", "24GB,24GB,12GB,12GB", "--pp", 2)
        self.assertEqual([stage["ranks"] for stage in staged["stages"]], [[0, 2], [2, 4]])
        self.assertGreater(staged["stages"][0]["layers"][1], 20)

    def test_bad_lists_are_refused(self):
        for flags in (
            ("24GB,12GB", "--tp", 3),
            ("24GB,12GB,12GB", "--pp", 2),
            ("24GB,,12GB",),
            ("24GB,twelve",),
            (",".join(["1GB"] * 65),),
        ):
            self.assert_fails(INFER.attempt("plan", *QWEN, "--memory", *flags), 2, "--memory")

    def test_every_sequence_needs_its_context(self):
        eight = (*QWEN, "--memory", "24GB", "--max-sequences", 8)
        found = fit(*eight)
        each = found["max_context"]
        self.assertAlmostEqual(8 * each / found["kv_tokens"], 1, delta=0.01)
        report = INFER.run("plan", *eight, "--max-context", each).stdout
        self.assertIn(f"It fits, with a context of up to {each} tokens in each of 8", report)
        self.assertFalse(fit(*eight, "--max-context", each + 1)["fits"])

    def test_a_context_past_the_kv_tokens_must_be_asked_for(self):
        cpu = (*QWEN, "--device", "cpu", "--memory", "22GB")
        for flags in ((), ("--max-context", 4096)):
            report = INFER.run("plan", *cpu, *flags).stdout
            self.assertRegex(report, "if --max-context asks for that.\nA run with these flags")
        longest = fit(*cpu)["max_context"]
        report = INFER.run("plan", *cpu, "--max-context", longest).stdout
        self.assertIn(f"up to {longest} tokens.\nThere is room for {longest} KV tokens", report)

    def test_the_command_for_a_winner_keeps_its_share_of_memory(self):
        share = "--gpu-memory-utilization 0.5"
        found = plan(*QWEN, "--hardware", "H100", "--search", *share.split())
        self.assertIn(share, found["search"]["command"])

    def test_the_sequences_count_their_state_and_workspace(self):
        for model in (QWEN, HYBRID):
            flags = (*model, "--memory", "80GB", "--max-context", 2048)
            most = fit(*flags)["sequences"]
            self.assertTrue(fit(*flags, "--max-sequences", most)["fits"])
            self.assertFalse(fit(*flags, "--max-sequences", most + 1)["fits"])

    def test_lists_of_sizes_and_files(self):
        file = fixtures.ROOT / "configs/replicated_attention.yaml"
        flags = (*QWEN, "--memory", "16GB", "--tp", "1,2", "--sharding", f"default,{file}")
        results = plan(*flags)["results"]
        self.assertEqual([each["fit"]["fits"] for each in results], [False, True] * 2)
        self.assertEqual(results[3], plan(*QWEN, "--memory", "16GB", "--tp", 2, "--sharding", file))
        table = INFER.run("plan", *flags).stdout
        self.assertRegex(table, rf"default +2 .* yes +{results[1]['fit']['kv_tokens']} ")
        self.assert_fails(INFER.attempt("plan", *flags, "--svg", "a.svg"), 2, "--svg takes one")

    def test_the_picture_has_the_stages_the_memory_and_the_verdict(self):
        picture = self.scratch / "plan.svg"
        flags = (*MOE, "--memory", "24GB,24GB,8GB,8GB", "--pp", 2, "--svg", picture)
        shortage = fit(*flags)["shortage"]
        texts = [node.text or "" for node in ElementTree.parse(picture).iter()]
        self.assertIn(f"It does not fit: {shortage}.", " ".join(texts))
        self.assertLessEqual({"stage 0", "stage 1", "\u2192 rank 3"}, set(texts))
        self.assertEqual(sum(text.startswith("needs ") for text in texts), 4)


class Remedies(CapacityCase):
    def offered(self, *flags):
        """Each change that is offered, once it has been seen to fit."""
        found = fit(*flags)
        self.assertFalse(found["fits"])
        for remedy in found["remedies"]:
            self.assertTrue(fit(*flags, *remedy["flags"].split())["fits"], remedy)
        return {remedy["change"]: remedy["flags"] for remedy in found["remedies"]}

    def test_unequal_shares_on_equal_cards(self):
        flags = (*MOE, "--tensor-split", "24,24,12", "--memory", "24GB")
        self.assertEqual(self.offered(*flags)["equal shares"], "--tensor-split 1,1,1")
        report = INFER.run("plan", *flags).stdout
        self.assertRegex(report, r"rank [01] is 3\.\d\d GiB short: it has 22.4 GiB")
        self.assertNotIn("--tp 3 fits", report)

    def test_each_kind_of_change(self):
        job = ("--max-context", 32768, "--max-sequences", 4)
        found = self.offered(*QWEN, "--memory", "34GB", *job)
        self.assertEqual(found["fewer sequences"], "--max-sequences 3")
        self.assertEqual(found["more ranks"], "--tp 2")
        self.assertEqual(found["smaller weights"], "--quantize int8")
        self.assertIn("a shorter context", found)
        found = self.offered(*QWEN, "--memory", "12GB,8GB")
        self.assertEqual(found["more ranks"], "--tp 3 --memory 12GB,8GB,12GB")
        found = self.offered(*QWEN, "--memory", "80GB", "--kv-memory", "1GB", *job)
        self.assertEqual(found["a larger cap on the KV cache"], "--kv-memory 18GiB")
        found = self.offered(*HYBRID, "--memory", "80GB", "--saved-states", 1000)
        self.assertEqual(found["fewer saved states"], "--saved-states 4")
        self.assertIn(
            "shorter steps", self.offered(*QWEN, "--memory", "24GB", "--step-tokens", 65536)
        )

    def test_other_shares(self):
        flags = (*QWEN, "--memory", "24GB,8GB")
        better = fit(*flags, "--tensor-split", "1,1")["remedies"][0]
        self.assertEqual(better["change"], "other shares")
        self.assertTrue(fit(*flags, *better["flags"].split())["fits"])
        (better,) = fit(*flags)["remedies"]
        self.assertEqual(fit(*flags, *better["flags"].split())["kv_tokens"], better["kv_tokens"])
        self.assertGreater(better["kv_tokens"], fit(*flags)["kv_tokens"])

    def test_the_smallest_size(self):
        for flags in ((), ("--quantize", "int4"), ("--pp", 2)):
            tight = (*MOE, "--memory", "12GB", *flags)
            least = fit(*tight)["smallest_tp"]
            self.assertTrue(fit(*tight, "--tp", least)["fits"])
            self.assertFalse(fit(*tight, "--tp", least - 1)["fits"])
        self.assertIn("No one change", INFER.run("plan", *QWEN, "--memory", "1kB").stdout)


class Loading(CapacityCase):
    def test_on_the_cpu_under_a_limit(self):
        model = self.long_model()
        for limit in ("--as", "--data"):
            capped = Command(
                Path("prlimit"), ("--device", "cpu", "--tp", 2, "--threads", 2, *model)
            )
            start = (f"{limit}={300 << 20}", INFER.program)
            longest = json.loads(capped.run(*start, "plan", "--json").stdout)["fit"]["max_context"]
            capped.run(*start, *REQUEST, "--max-context", longest)
            done = capped.attempt(*start, *REQUEST, "--max-context", longest * 105 // 100)
            self.assert_fails(
                done, 1, "the memory that 2 ranks share", "short", "a shorter context"
            )

    @unittest.skipUnless(ON_SIMULATOR.program.exists(), "the simulator is not built")
    def test_on_unequal_gpus_that_were_only_described(self):
        def load(context):
            words = (*job, *REQUEST, "--tensor-split", "13,14,12", "--max-context", context)
            return ON_SIMULATOR.attempt(*words, environment=gpus)

        gpus = {"INFER_SIM_MEMORY_MIB": "1339,1442,1236", "INFER_SIM_GPUS": "3"}
        job = (*self.long_model(), "--step-tokens", 16)
        described = (*job, "--memory", "1339MiB,1442MiB,1236MiB")
        found = fit(*described)
        here = ("plan", "--json", *job, "--tensor-split", "13,14,12")
        there = json.loads(ON_SIMULATOR.attempt(*here, environment=gpus).stdout)["fit"]
        self.assertEqual(there, found)
        done = load(found["max_context"])
        self.assertEqual(done.returncode, 0, done.stderr)
        too_long = found["max_context"] * 105 // 100
        shortage = fit(*described, "--max-context", too_long)["shortage"]
        said = re.sub(r" on Simulated GPU \(.*?\)", "", load(too_long).stderr)
        remedy = f"with a shorter context, --max-context {found['max_context']} fits"
        self.assertIn(f"{shortage}; {remedy}", said)

    @unittest.skipUnless(ON_SIMULATOR.program.exists(), "the simulator is not built")
    def test_described_gpus_have_the_layout_of_real_ones(self):
        for name, *flags in (
            ("glm-sparse", "--tp", 1),
            ("nemotron-latent-moe", "--tp", 3, "--max-sequences", 9, "--deterministic"),
            ("qwen3.5-moe", "--tp", 2, "--pp", 2, "--gpu-memory-utilization", 0.8),
            ("gemma4-moe", "--tp", 2, "--quantize", "int4", "--allreduce", "nccl"),
            ("mixtral", "--tp", 2, "--draft-model", fixtures.named("mixtral").folder),
        ):
            job = ("--model", fixtures.named(name).folder, *flags)
            there = json.loads(ON_SIMULATOR.run("plan", "--json", *job).stdout)["fit"]
            self.assertEqual(fit(*job, "--memory", "4GiB"), there, name)


class Machines(CapacityCase):
    def test_each_brings_its_own_memory(self):
        job = (*QWEN, "--device", "cpu", "--tp", 4)
        alone, two = (fit(*job, "--machines", count)["rank_bytes"][0] for count in (1, 2))
        self.assertGreater(two, 1.3 * alone)


class TensorRtSettings(CapacityCase):
    def test_the_limits_count_in_the_verdict_under_the_flags(self):
        card = (*QWEN, "--memory", "24GB")
        sizes = ("--max-sequences", 6, "--max-context", 4096)
        file = self.file("max_batch_size: 6\nmax_seq_len: 4096")
        self.assertEqual(fit(*card, *file), fit(*card, *sizes))
        others = ("--max-sequences", 2, "--max-context", 100)
        self.assertEqual(fit(*card, *file, *others), fit(*card, *others))
        exported = self.scratch / "exported.yaml"
        report = INFER.run("plan", *card, *file, "--export", exported).stdout
        self.assertRegex(report, "max_batch_size .* --max-sequences 6, .* --max-context 4096")
        self.assertEqual(fit(*card, "--sharding", exported), fit(*card, *sizes))

    def test_only_flags_and_hardware_set_the_ranks(self):
        file = self.file("world_size: 8\npipeline_parallel_size: 2\nmoe_expert_parallel_size: 2")
        said = INFER.run("plan", *MOE, *file).stderr
        self.assertIn(":1: the plan is for --tp 4, and --tp is 1", said)
        self.assertIn(":2: the plan is for --pp 2, and --pp is 1", said)
        for cards, sizes in ("16xH100", (4, 2, 2)), ("2xH100", (2, 1, 2)):
            found = plan(*MOE, *file, "--hardware", cards)
            self.assertEqual((found["tp"], found["pp"], found["moe_ep"]), sizes)

    def test_a_run_names_their_flags(self):
        file = self.file("max_seq_len: 4\nmax_num_tokens: 1\nkv_cache_config: {max_tokens: 1}")
        model = ("--model", FIXTURE.folder, "--device", "cpu", "--json")
        said = INFER.run(*model, *file, "--tokens", "1,2,3,4,5", "--max-tokens", 1).stderr
        for flag in "--max-context 4", "--step-tokens", "--kv-memory":
            self.assertIn(flag, said)

    def test_values_that_we_cannot_obey_leave_the_plan_usable(self):
        file = self.file(
            "world_size: 0\nmax_batch_size: many\nmax_seq_len: 999999\nkv_cache_config: 1"
        )
        said = INFER.run("plan", *QWEN, *file).stderr
        self.assertIn(":2: max_batch_size must be a whole number", said)
        self.assertIn("max_seq_len is cut from 999999 to the model's", said)
        self.assertNotIn("world_size", said)
