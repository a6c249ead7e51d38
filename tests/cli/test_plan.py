"""The report, the picture and the export of `infer plan`."""

import itertools
import json
import random
import re
import unittest
from xml.etree import ElementTree

import fixtures
from cli_case import FIXTURE, MODEL, CommandCase
from command import IN_FLOAT32, INFER, ON_SIMULATOR

SVG = "{http://www.w3.org/2000/svg}"
ACTIONS = ("colwise", "rowwise", "gather", "replicate")


def plan(*flags):
    return json.loads(INFER.run("plan", "--json", *flags).stdout)


def layout(report):
    modules = [(module["name"], module["action"], module["parts"]) for module in report["modules"]]
    return report["ranks"], report["collectives"], modules


class PlanCase(CommandCase):
    def config_alone(self, name="model", **changes):
        folder = self.scratch / name
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(FIXTURE.config | changes))
        return ("--model", folder)

    def twelve_layers(self, name="model"):
        return self.config_alone(name, num_hidden_layers=12)

    def rules(self, rules):
        path = self.scratch / "rules.json"
        path.write_text(json.dumps({"tp_plan": rules}, indent=1))
        return ("--sharding", path)


class Answers(PlanCase):
    def check(self, model, rules):
        with self.subTest(rules):
            logits = IN_FLOAT32.logits(model.folder, model.tokens, "--tp", 3, *self.rules(rules))
            self.assertEqual({len(row) for row in logits}, {model.config["vocab_size"]})
            model.check(logits, float32=True)

    def test_a_tied_pair_under_rules_that_disagree(self):
        self.assertTrue(FIXTURE.config["tie_word_embeddings"])
        for table, head in itertools.product(("rowwise", "replicate"), ACTIONS):
            self.check(FIXTURE, {"embed": table, "lm_head": head})

    def test_fused_tensors_under_each_action(self):
        for action in ACTIONS:
            self.check(fixtures.named("phi3-fused"), {"qkv_proj": action, "gate_up_proj": action})


class Reports(PlanCase):
    def test_what_a_plan_misses_is_named(self):
        path = self.scratch / "partial.yaml"
        path.write_text("sharding_source: manual\nlayers.0: gather\nlayers.12: gather\n")
        model = self.config_alone(num_hidden_layers=12, vocab_size=1 << 16)
        done = INFER.run("plan", *model, "--tp", 2, "--sharding", path)
        self.assertIn(f'{path}:3: "layers.12" matches no module', done.stderr)
        self.assertRegex(
            done.stderr, r"reaches 79 of .* their 20.8 MiB whole; the largest is model.embed_tokens"
        )
        missed = done.stdout.split("\nlayers 1-11\n")[1]
        self.assertRegex(missed, r"mlp.down_proj +replicate +- +default\n")

    def test_names_stay_text(self):
        name = 'a"b: #c\\ *é'
        exported = self.scratch / "exported.yaml"
        model = self.twelve_layers(name)
        first = plan(*model, "--export", exported)
        self.assertEqual(first["model"], str(model[1]))
        self.assertEqual(plan("--sharding", exported)["model"], first["model"])
        rules = self.rules({"\x1b[2J\x9b2J": "gather"})
        done = INFER.run("plan", *self.twelve_layers("\x1b[2J\nrank"), *rules)
        self.assertNotRegex(done.stdout + done.stderr, "[\x1b\x9b]")
        self.assertIn("?[2J?rank at --tp 1\n", done.stdout)

    def test_a_long_path_is_cut_in_the_picture(self):
        picture = self.scratch / "plan.svg"
        INFER.run("plan", *self.twelve_layers("é" * 100 + "x"), "--tp", 2, "--svg", picture)
        title = ElementTree.parse(picture).findtext(SVG + "text")
        self.assertRegex(title, r"^\.\.\.é{35}x on 2 ranks$")

    def test_alike_layers_are_folded(self):
        model = self.twelve_layers()
        report = INFER.run("plan", *model, "--tp", 2).stdout
        self.assertIn("\nlayers 0-11\n", report)
        self.assertEqual(report.count("self_attn.o_proj"), 1)
        rules = self.rules({"layers.1.mlp.up_proj": "gather"})
        report = INFER.run("plan", *model, "--tp", 2, *rules).stdout
        self.assertIn("\nlayers 0, 2-11\n", report)
        self.assertRegex(
            report.split("\nlayer 1\n")[1],
            r'up_proj +gather .* manual "layers.1.mlp.up_proj", line 3\n +-> all-gather',
        )

    def test_an_export_loads_to_the_same_layout(self):
        exported = self.scratch / "exported.yaml"
        models = [self.twelve_layers(), ("--model", fixtures.named("phi3-fused").folder)]
        for seed in range(8):
            choose = random.Random(seed)
            model, tp = models[seed % 2], ("--tp", 2 + seed)
            names = [module["name"] for module in plan(*model)["modules"]]
            rules = {name: choose.choice(ACTIONS) for name in choose.sample(names, seed + 1)}
            wanted = plan(*model, *tp, *self.rules(rules), "--export", exported)
            again = plan(*tp, "--sharding", exported)
            self.assertEqual(layout(again), layout(wanted), rules)
            self.assertEqual({module["source"] for module in again["modules"]}, {"manual"})

    def test_an_export_keeps_the_layers_of_each_stage(self):
        exported = self.scratch / "exported.yaml"
        shares = ("--tensor-split", "3,1")
        wanted = plan(*self.twelve_layers(), "--pp", 2, *shares, "--export", exported)
        self.assertRegex(exported.read_text(), r"\npipeline_parallel_size: 2\npp_partition: \[")
        self.assertEqual(layout(plan("--pp", 2, "--sharding", exported)), layout(wanted))

    def test_an_export_keeps_the_all_reduce_strategy(self):
        given, exported = self.scratch / "given.yaml", self.scratch / "exported.yaml"
        for strategy in "AUTO", "NCCL", "ONESHOT":
            given.write_text(f"allreduce_strategy: {strategy}")
            plan("--model", FIXTURE.folder, "--sharding", given, "--export", exported)
            kept = f"\nallreduce_strategy: {strategy}\n" in exported.read_text()
            self.assertEqual(kept, strategy != "AUTO")

    def test_an_export_folds_layers(self):
        exported = self.scratch / "exported.yaml"
        plan(*self.twelve_layers(), "--tp", 2, "--export", exported)
        self.assertIn('\n  "model.layers.*.mlp.down_proj": rowwise\n', exported.read_text())

    def test_the_picture_has_every_rank_and_keeps_text_as_text(self):
        picture = self.scratch / "plan.svg"
        name = '<script>&"\x01'
        model = self.twelve_layers(name)
        for tp in (1, 2, 64):
            INFER.run("plan", *model, "--tp", tp, "--svg", picture)
            texts = [node.text for node in ElementTree.parse(picture).iter(SVG + "text")]
            self.assertIn('<script>&"?', texts[0])
            self.assertLessEqual({f"rank {rank}" for rank in range(tp)}, set(texts))
            self.assertEqual("all-reduce" in texts, tp > 1)


class Fit(PlanCase):
    def test_windows_on_half_the_layers_nearly_double_the_context(self):
        def longest(name, layer_types):
            config = json.loads((fixtures.named("gpt-oss").folder / "config.json").read_text())
            config |= {"num_hidden_layers": 4, "layer_types": layer_types * 2}
            config |= {"sliding_window": 128, "max_position_embeddings": 131072}
            (self.scratch / name).mkdir()
            (self.scratch / name / "config.json").write_text(json.dumps(config))
            model = ("--model", self.scratch / name)
            rank = plan(*model)["ranks"][0]
            pool = ("--memory", "8GiB", "--kv-memory", 4096 * rank["kv_bytes_per_token"])
            share = rank["lasting_kv_bytes"] / rank["kv_bytes_per_token"]
            return plan(*model, *pool)["fit"]["max_context"], share

        self.assertEqual(longest("full", ["full_attention"] * 2), (4096, 1))
        self.assertEqual(longest("half", ["sliding_attention", "full_attention"]), (7568, 0.5))

    def test_sizes_that_the_grid_rules_out_are_passed_over(self):
        path = self.scratch / "grid.yaml"
        path.write_text("dist_mapping: {moe_ep: 4}")
        model = self.config_alone(
            model_type="mixtral", architectures=None, intermediate_size=1 << 18
        )
        sized = (*model, "--sharding", path, "--tp", 4)
        weights = plan(*sized)["ranks"][0]["weight_bytes"]
        self.assertIn(
            plan(*sized, "--device", "cpu", "--memory", weights)["fit"]["smallest_tp"],
            range(8, 65, 4),
        )

    def test_a_pipe_that_cannot_be_read_again_is_named(self):
        flags = (*MODEL, "--tp", "1,2", "--sharding", "/dev/stdin")
        self.assert_fails(INFER.attempt("plan", *flags, stdin="up: colwise"), 1, "not a pipe")

    @unittest.skipUnless(ON_SIMULATOR.program.exists(), "the simulator is not built")
    def test_each_rank_names_its_gpu(self):
        request = (*MODEL, "--tokens", "1,2", "--max-tokens", 1, "--tensor-split", "2,1")
        said = ON_SIMULATOR.run(*request, "--gpus", "5,2").stderr
        named = re.findall(r"rank (\d): Simulated GPU \(GPU (\d), PCI 0000:0\d:00.0\)", said)
        self.assertEqual(named, [("0", "5"), ("1", "2")])

    def test_the_devices_here(self):
        self.assertTrue(plan(*MODEL, "--device", "cpu")["fit"]["fits"])


class Hybrids(CommandCase):
    def hybrid(self, pattern):
        config = {
            "model_type": "nemotron_h",
            "hybrid_override_pattern": pattern,
            "num_hidden_layers": len(pattern),
            "vocab_size": 96,
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 64,
            "mamba_num_heads": 4,
            "mamba_head_dim": 32,
            "n_groups": 2,
            "ssm_state_size": 16,
            "n_routed_experts": 6,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 64,
            "moe_shared_expert_intermediate_size": 32,
        }
        (self.scratch / "config.json").write_text(json.dumps(config))
        return ("--model", self.scratch)

    def test_the_report_is_short(self):
        report = INFER.run("plan", *self.hybrid("ME" * 40 + "*"), "--tp", 4, "--moe-ep", 2).stdout
        self.assertLess(max(map(len, report.splitlines()[1:])), 105)
        self.assertRegex(report, r"\nlayers 0, 2, 4, .*\.\.\., 78 \(40 in all\)\n")
        self.assertRegex(report, r"in_proj +mamba +Mamba heads \(4\) \+ Mamba groups \(2\)  ")
        self.assertRegex(report, r"experts +weights .* state a sequence")

    def test_a_deltanet_shows_its_heads(self):
        picture = self.scratch / "plan.svg"
        flags = ("--model", fixtures.named("qwen3.5").folder, "--tp", 3)
        report = INFER.run("plan", *flags, "--svg", picture).stdout
        self.assertRegex(report, r"in_proj_qkv +delta +key heads \(2\) \+ value heads \(6\)  ")
        self.assertRegex(report, r"key heads +value heads +weights .* state a sequence")
        self.assertIn("delta: split by key and value heads", picture.read_text())
        queries = plan(*flags)["modules"][1]["parts"][0]
        self.assertEqual(queries["ranges"], [[0, 1], [0, 2], [1, 2]])

    def test_saved_states_are_part_of_the_fit(self):
        flags = (*self.hybrid("M*"), "--memory", "8GiB", "--max-sequences", 3)
        self.assertEqual(plan(*flags)["fit"]["saved_states"], 12)
        self.assertEqual(plan(*flags, "--saved-states", 0)["fit"]["saved_states"], 0)
        self.assertIn("--saved-states 5 ", INFER.run("plan", *flags, "--saved-states", 5).stdout)

    def test_too_many_saved_states_are_named_as_the_cause(self):
        flags = ("--random-weights", "--tokens", "1", "--device", "cpu", "--saved-states", 65536)
        config = {"model_type": "nemotron_h", "hybrid_override_pattern": "M" * 99}
        (self.scratch / "config.json").write_text(json.dumps(config))  # 400 MiB for each state
        done = INFER.attempt("--model", self.scratch, "--json", *flags)
        self.assertRegex(done.stderr, r"recurrent state 2\S+ TiB")

    def test_experts_that_differ_by_layer_are_shown_as_the_first_layers(self):
        picture = self.scratch / "plan.svg"
        flags = ("--tp", 4, "--moe-ep", 4, "--svg", picture)
        report = INFER.run("plan", *self.hybrid("MEE"), *flags).stdout
        self.assertIn("\nlayers 1-2\n", report)
        self.assertIn("the first layer's slices", report)
        self.assertIn("first layer", picture.read_text())

    def test_a_grid(self):
        report = plan(*self.hybrid("ME"), "--tp", 4, "--moe-ep", 2)
        (part,) = next(each for each in report["modules"] if each["action"] == "expert")["parts"]
        self.assertEqual((report["moe_ep"], part["experts"]), (2, 6))
        self.assertEqual(part["expert_ranges"], [[0, 3], [0, 3], [3, 6], [3, 6]])
        self.assertGreater(report["ranks"][0]["state_bytes_per_sequence"], 0)
        done = INFER.attempt("plan", *self.hybrid("ME"), "--tp", 4, "--moe-ep", 3)
        self.assert_fails(done, 2, "--moe-ep 3")

    def test_an_export_keeps_the_layout_of_experts(self):
        exported = self.scratch / "exported.yaml"
        for tp, *grid in ((1,), (3,), (8,), (4, 1), (4, 2), (4, 4), (8, 8)):
            flags = ("--tp", tp, *(("--moe-ep", *grid) if grid else ()))
            wanted = plan(*self.hybrid("ME*-E"), *flags, "--export", exported)
            self.assertEqual(layout(plan("--tp", tp, "--sharding", exported)), layout(wanted))

    def test_a_model_with_no_attention(self):
        model = (*self.hybrid("MEM"), "--tp", 2)
        picture = ("--svg", self.scratch / "plan.svg")
        report = INFER.run("plan", *model, "--memory", "4GB", *picture).stdout
        self.assertNotIn("KV", report)
        self.assertIn("It fits", report)
        flags = ("--moe-ep", 2, "--random-weights", "--dtype", "float32")
        self.assertIn("Every block agrees", INFER.run("verify", *model, *flags).stdout)
