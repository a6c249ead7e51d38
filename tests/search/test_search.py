"""`infer plan --search`, and `--tp auto`."""

import json
import re
import shlex
import unittest

from search_case import LLAMA_8B, MIXTRAL, SHALLOW, SHAPES, SearchCase, slow_cards

from cli_case import FIXTURE, MODEL
from command import INFER, ON_CPU, ON_SIMULATOR

# Attention is small beside the MLP, so copies of it cost less than a slow link's all-reduce.
WIDE_MLP = {**SHALLOW, "intermediate_size": 65536, "num_attention_heads": 8}


def winner(search):
    return search["candidates"][0]


class Search(SearchCase):
    def test_it_does_not_try_every_size_of_a_large_machine(self):
        config = {**SHALLOW, "num_hidden_layers": 1}
        found = self.search(config, slow_cards(63, "5us"), "--pp", 1)
        self.assertLess(found["tried"], 30)

    def test_the_text_ranks_the_same_plans_as_the_json(self):
        search = self.search(SHALLOW, "2xH100")
        text = INFER.run(*self.words(SHALLOW, "2xH100", "--search")).stdout
        listed = re.findall(r"(?m)^\d +(--tp \d(?: --pp \d)?) ", text)
        self.assertEqual(listed, [each["flags"] for each in search["candidates"]])
        self.assertIn(search["reason"], text)
        self.assertRegex(text, r"Run it with:\n  infer serve .* --tp 2\n")

    def test_fast_links_favour_tensor_splits_and_slow_ones_stages(self):
        search = self.search(SHALLOW, "4xH100")
        self.assertEqual(winner(search)["flags"], "--tp 4")
        self.assertRegex(search["reason"], r"saves \d+% on reading memory")
        times = [each["estimate"]["total_seconds"] for each in search["candidates"]]
        self.assertEqual(times[0], min(times))
        slow = slow_cards(4, "1ms")
        self.assertEqual(winner(self.search(SHALLOW, slow))["tp"], 1)
        best = winner(self.search(SHALLOW, slow, "--objective", "throughput"))
        self.assertEqual((best["tp"], best["pp"], best["estimate"]["batch"]), (1, 4, 256))

    def test_a_tie_goes_to_the_simpler_plan(self):
        for bandwidth in ("[30GB/s, 40GB/s]", "[20GB/s, 41GB/s]"):
            text = f"cpu: {{cores: 2, memory: 64GB, bandwidth: {bandwidth}, flops: 200GFLOPS}}\n"
            search = self.search(SHALLOW, text)
            self.assertEqual(winner(search)["flags"], "--tp 1")
            self.assertIn("simpler", search["reason"])
        numa = text.replace("cores: 2", "cores: 32, numa_nodes: 4")
        self.assertEqual(winner(self.search(SHALLOW, numa))["flags"], "--tp 4")

    def test_what_does_not_fit_is_left_out(self):
        plan = self.plan(LLAMA_8B, "2xRTX3060", "--search")
        self.assertEqual({each["devices"] for each in plan["search"]["candidates"]}, {2})
        self.assertGreater(plan["search"]["too_large"], 0)
        self.assertTrue(plan["fit"]["fits"])

    def test_throughput_takes_the_largest_batch_that_fits(self):
        """The KV cache limits the first, and recurrent states the second."""
        hybrid = (SHAPES / "Nemotron-3-Nano-30B-A3B", "H100:70GiB", "--max-context", 512)
        for work in ((SHALLOW, "L4", "--max-context", 8192), hybrid):
            batch = winner(self.search(*work, "--objective", "throughput"))["estimate"]["batch"]
            self.assertLess(batch, 256)
            for sequences, fits in ((batch, True), (batch + 1, False)):
                fit = self.plan(*work, "--max-sequences", sequences)["fit"]
                self.assertEqual(fit["fits"], fits)

    def test_when_nothing_fits(self):
        plan = self.plan(LLAMA_8B, "2xRTX3060:6GB", "--search")
        self.assertEqual((plan["search"]["candidates"], plan["search"]["command"]), ([], None))
        self.assertEqual(plan["search"]["nearest"]["devices"], 2)
        words = self.words(LLAMA_8B, "2xRTX3060:6GB", "--search")
        text = INFER.run(*words).stdout
        self.assertIn("Nothing fits", text)
        self.assertIn("--quantize", text)
        self.assert_fails(
            INFER.attempt(*words, "--export", self.scratch / "p.yaml"), 1, "no plan fits"
        )

    def test_unequal_cards(self):
        search = self.search(SHALLOW, "RTX3060,2xRTX4090")
        flags = [each["flags"] for each in search["candidates"]]
        self.assertIn("--tp 2 --gpus 1,2", flags[:2])
        self.assertIn("--tp 3 --tensor-split 360,1008,1008", flags)

    def test_grids_are_tried(self):
        candidates = self.search(MIXTRAL, "4xH100", "--tp", 4, "--pp", 1)["candidates"]
        self.assertEqual(candidates[0]["flags"], "--tp 4")
        self.assertEqual({each["moe_ep"] for each in candidates}, {0, 2, 4})

    def test_other_flags_are_kept(self):
        flags = ("--moe-ep", 2, "--pp", 1, "--quantize", "int8", "--max-context", 4096)
        search = self.search(MIXTRAL, "4xH100", *flags)
        self.assertEqual(
            {(each["tp"], each["pp"]) for each in search["candidates"]}, {(2, 1), (4, 1)}
        )
        for part in ("--moe-ep 2", "--quantize int8", "--max-context 4096"):
            self.assertIn(part, search["command"])
        done = INFER.attempt(*self.words(MIXTRAL, "2xH100", "--search", "--moe-ep", 3))
        self.assert_fails(done, 2, "--moe-ep 3")

    def test_machines(self):
        text = "gpus: 2xH100:8GB\ncount: 2\nnetwork: ethernet-10g\n"
        search = self.search(LLAMA_8B, text)
        self.assertEqual(winner(search)["flags"], "--tp 2 --pp 2 --machines 2")
        self.assertRegex(search["command"], r"^mpirun -n 2 .* --machines 2")

    def test_the_export_and_the_command_give_the_winner(self):
        path = self.scratch / "it's mine.yaml"
        for config, hardware, replicated in (
            (WIDE_MLP, slow_cards(2, "100us"), "attention"),
            (MIXTRAL, "2xRTX4090,RTX3060", ""),
        ):
            found = self.plan(config, hardware, "--search", "--export", path)
            self.assertIn(replicated, winner(found["search"])["replicated"] or "")
            command = shlex.split(found["search"]["command"])
            self.assertEqual(command[:2], ["infer", "serve"])
            heading = path.read_text().splitlines()[0].split("THIS_FILE")[1].split()
            for flags in (command[2:], ["--sharding", path, *heading]):
                done = INFER.run("plan", *flags, "--hardware", self.hardware(hardware), "--json")
                again = json.loads(done.stdout)
                for key in ("ranks", "estimate", "collectives"):
                    self.assertEqual(again[key], found[key])

    def test_the_file_alone_has_the_winners_sizes(self):
        path = self.scratch / "plan.yaml"
        cards = slow_cards(4, "1ms")
        for objective in ("latency", "throughput"):
            found = self.plan(
                SHALLOW, cards, "--search", "--objective", objective, "--export", path
            )
            self.assertEqual(self.plan(SHALLOW, cards, "--sharding", path)["ranks"], found["ranks"])
        self.assertEqual(winner(self.search(SHALLOW, "4xH100", "--sharding", path))["tp"], 4)

    def test_a_draft_model_counts(self):
        model = self.model(SHALLOW)
        alone, drafted = (
            self.search(model, "2xL4:6GB", "--pp", 1, *flags)
            for flags in ((), ("--draft-model", SHAPES / "Qwen3-0.6B"))
        )
        self.assertGreater(drafted["too_large"], alone["too_large"])


class Auto(SearchCase):
    def test_it_runs_the_same_plan_every_time(self):
        prompt = FIXTURE.greedy_prompt
        reply = ON_CPU.greedy(FIXTURE.folder, prompt, "--max-tokens", 4, "--tp", "auto")
        self.assertEqual(
            reply["tokens"], ON_CPU.greedy(FIXTURE.folder, prompt, "--max-tokens", 4)["tokens"]
        )
        logs = {
            ON_CPU.run("verify", *MODEL, "--tp", "AUTO").stderr.splitlines()[0] for _ in range(2)
        }
        self.assertEqual(len(logs), 1)
        self.assertIn("--tp auto chose --tp ", logs.pop())

    def test_with_a_file_and_in_a_sweep(self):
        text = "cpu: {cores: 2, numa_nodes: 2, memory: 8GB, bandwidth: 1MB/s, flops: 1GFLOPS}\n"
        flags = ("--hardware", self.hardware(text), "--prompt-tokens", 4, "--new-tokens", 2)
        done = ON_CPU.run("bench", *MODEL, "--tp", "1,auto", "--repeat", 1, "--json", *flags)
        self.assertEqual([each["tp"] for each in json.loads(done.stdout)["results"]], [1, 2])
        ON_CPU.run("verify", *MODEL, "--tp", "auto", *flags[:2])

    def test_an_objective_needs_a_search(self):
        self.assert_fails(ON_CPU.attempt("plan", *MODEL, "--objective", "latency"), 2, "--search")


@unittest.skipUnless(ON_SIMULATOR.program.exists(), "this build has no simulator")
class OnSimulatedGpus(SearchCase):
    def test_the_driver_describes_them(self):
        saved = self.scratch / "here.yaml"
        done = ON_SIMULATOR.run("plan", *MODEL, "--gpus", "3,1", "--save-hardware", saved, "--json")
        self.assertEqual(
            json.loads(done.stdout)["hardware"]["summary"], "2xSimulated GPU on nvlink3"
        )
        # 128 bits on both edges at 5 GHz; 8 multiprocessors at 1 GHz.
        self.assertIn("bandwidth: 160GB/s, flops: 8.192TFLOPS", saved.read_text())

    def test_auto_keeps_to_the_chosen_gpus(self):
        done = ON_SIMULATOR.run(
            *MODEL, "--tokens", "1,2", "--max-tokens", 1, "--tp", "auto", "--gpus", "5,2"
        )
        self.assertIn("--tp auto chose --tp 1 --gpus 5,", done.stderr)
        self.assertIn("rank 0: Simulated GPU (GPU 5", done.stderr)
