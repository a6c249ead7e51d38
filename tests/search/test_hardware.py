"""Hardware as lists of cards, as files, and as this machine."""

import json

from search_case import SHALLOW, SearchCase

import fixtures
from cli_case import MODEL
from command import INFER, ON_CPU

GIB = 1 << 30
CARD = "{memory: 10GiB, bandwidth: 760GB/s, flops: 60TFLOPS}"
CPU = "{cores: 8, memory: 64GiB, bandwidth: [15GB/s, 60GB/s], flops: 800GFLOPS}"


class Cards(SearchCase):
    def test_ranks_and_shares_follow_from_the_cards(self):
        plan = self.plan(SHALLOW, "2xRTX4090,RTX3060")
        names = [device["name"] for device in plan["hardware"]["devices"]]
        self.assertEqual((plan["tp"], names), (3, ["RTX4090", "RTX4090", "RTX3060"]))
        weights = [rank["weight_bytes"] for rank in plan["ranks"]]
        self.assertAlmostEqual(weights[2] / weights[0], 0.5, delta=0.03)
        self.assertEqual(plan["fit"]["rank_bytes"][2], 12 * GIB)
        self.assertEqual(self.plan(SHALLOW, "8xH100", "--pp", 2)["tp"], 4)
        self.assertEqual(len(self.plan(SHALLOW, "8xH100", "--tp", 2)["ranks"]), 2)

    def test_spellings(self):
        wanted = self.plan(SHALLOW, "2xRTX4090,H100-PCIe")
        for text in (
            "2XRTX4090, h100_pcie",
            "2 x NVIDIA GeForce RTX 4090 + H100 PCIe",
            "4090,1*4090,1×h100pcie",
        ):
            self.assertEqual(self.plan(SHALLOW, text), wanted, text)

    def test_a_card_of_another_size(self):
        devices = self.plan(SHALLOW, "RTX3060:8GiB")["hardware"]["devices"]
        self.assertEqual(devices[0]["memory_bytes"], 8 * GIB)

    def test_more_than_eight_make_several_machines(self):
        hardware = self.plan(SHALLOW, "12xH100")["hardware"]
        self.assertEqual(
            hardware["summary"], "2 machines of 6xH100 on nvlink4, joined by infiniband"
        )

    def test_refusals(self):
        for text, *words in (
            ("8xH10O", 'did you mean "H100"'),
            ("MI300X", "unknown card", "L40S"),
            ("0xH100", "not a list of cards"),
            ("H100,,L4", "not a list of cards"),
            ("H100:80", "not a list of cards"),
            ("65xH100", "limit of 64"),
            ("99999999999999999999xH100", "limit of 64"),
        ):
            self.assert_fails(INFER.attempt(*self.words(SHALLOW, text)), 2, *words)
        self.assert_fails(INFER.attempt(*self.words(SHALLOW, "2xH100", "--tp", 3)), 2, "has 2")
        self.assert_fails(INFER.attempt(*self.words(SHALLOW, "2xH100", "--gpus", 7)), 2, "no GPU 7")
        self.assert_fails(INFER.attempt(*self.words(SHALLOW, "none.yaml")), 1, "none.yaml")
        self.assert_fails(ON_CPU.attempt(*self.words(SHALLOW, "H100")), 2, "--device")
        self.assert_fails(INFER.attempt("plan", *MODEL, "--search", "--memory", "8GB"), 2, "speeds")


class Files(SearchCase):
    def test_the_examples_and_every_common_card_load(self):
        folder = fixtures.ROOT / "configs/hardware"
        for name, count in (("workstation", 3), ("two_machines", 8)):
            self.assertEqual(self.plan(SHALLOW, str(folder / f"{name}.yaml"))["tp"], count)
        # A file's own entries are all checked, used or not.
        self.plan(SHALLOW, (folder / "cards.yaml").read_text() + "gpus: H100\n")

    def test_units(self):
        def with_link(latency, bandwidth):
            text = f"gpus: 2xL4\nlink: {{latency: {latency}, bandwidth: {bandwidth}}}\n"
            return self.estimate(SHALLOW, text)

        wanted = with_link("500us", "1.25GB/s")
        for each in (("0.5 MS", "10Gb/s"), ("500µs", "10 Gbps"), ("500000ns", "10000mbit/s")):
            self.assertEqual(with_link(*each), wanted, each)

    def test_as_people_save_them(self):
        wanted = self.plan(SHALLOW, f"cards:\n  Mine: {CARD}\ngpus: 2xMine\n")
        text = f"\ufeff# Ours\r\n\r\nCards:\r\n  Mine: {CARD}\r\n"
        text += 'MACHINES:\r\n- GPUs: [mine, "MINE"]\r\n  count: "1"\r\n'
        self.assertEqual(self.plan(SHALLOW, text), wanted)

    def test_a_saved_file_gives_the_same_estimate(self):
        saved = self.scratch / "saved.yaml"
        for text in ("12xH100", "2xRTX4090,A10", f"cpu: {CPU}\ncount: 2\nnetwork: ethernet-1g\n"):
            first = self.plan(SHALLOW, text, "--save-hardware", saved)
            self.assertEqual(self.plan(SHALLOW, str(saved)), first)

    def test_faults_name_their_line(self):
        for text, *words in (
            ("\n", "is empty"),
            ("- H100\n", "must be a map"),
            ("\ngpu: H100\n", ":2:", 'did you mean "gpus"'),
            ("gpus: H100\nGPUS: L4\n", ":2:", "repeated"),
            ("gpus:\u00a0H100\n", "no-break spaces"),
            ("gpus: 8\n", "must name cards"),
            ("gpus: H100\nlink: nvlnk4\n", ":2:", 'did you mean "nvlink4"'),
            ("gpus: H100\nlink: {latency: 5, bandwidth: 1GB/s}\n", "latency must be a time"),
            ("gpus: H100\nlink: {latency: 5us, bandwidth: 10gb/s}\n", "in bits"),
            ("gpus: H100\nlink: {latency: 5us, bandwidth: 0GB/s}\n", "bandwidth must be"),
            ("gpus: {memory: 8GB, flops: 1TFLOPS}\n", "needs its bandwidth"),
            (f'cards: {{"a\\e": {CARD}}}\ngpus: "a\\e"\n', "printable"),
            (f"cards: {{a-b: {CARD}, AB: {CARD}}}\ngpus: ab\n", "repeated"),
            ("gpus: H100\ncount: 2\n", "need a network"),
            ("gpus: 8xH100\ncount: 9\nnetwork: infiniband\n", "limit of 64"),
            (f"machines: [{{gpus: L4}}, {{cpu: {CPU}}}]\n", "all machines"),
            ("machines: [{gpus: L4}]\nlink: pcie4\n", "belongs inside"),
            ("gpus: H100\n#" + "." * (1 << 20) + "\n", "limit"),
        ):
            self.assert_fails(INFER.attempt(*self.words(SHALLOW, text)), 1, "hardware.yaml", *words)


class Here(SearchCase):
    def test_this_cpu_is_timed_and_saved(self):
        saved = self.scratch / "here.yaml"
        done = ON_CPU.run("plan", *MODEL, "--save-hardware", saved, "--threads", 1, "--json")
        first = json.loads(done.stdout)
        self.assertEqual(first["hardware"]["devices"][0]["cores"], 1)
        for word in ("int4", "attention", "op_time", "latency"):
            self.assertIn(word, saved.read_text())
        again = self.estimate(MODEL[1], str(saved))
        self.assertAlmostEqual(
            again["token_seconds"] / first["estimate"]["token_seconds"], 1, delta=0.01
        )
