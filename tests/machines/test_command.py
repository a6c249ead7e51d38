"""The commands under mpirun, with their processes on this host."""

import json
import os
import re
import shutil
import socket
import unittest

import fixtures
from cli_case import FIXTURE, MODEL
from command import BUILD, ON_CPU, ON_SIMULATOR, commas
from machines_case import INFER, MachinesCase, said
from model_copy import ModelCopy, Tensor

HOST = socket.gethostname()
SIMULATED = BUILD / "infer-sim"
CPU, CUDA = ("--device", "cpu"), ("--device", "cuda")
SHORT = ("--tokens", "1,2,3", "--max-tokens", 4, "--temperature", 0, "--json")


class Answers(MachinesCase):
    def test_deterministic_logits_have_one_machines_bits(self):
        fixture = fixtures.named("qwen3-moe")
        path = self.scratch / "logits.npy"
        words = ["logits", "--model", fixture.folder, "--tokens", commas(fixture.tokens), *CPU]
        self.on_machines(3, [INFER, *words, "--deterministic", "--tp", 2, "--pp", 2, "-o", path])
        alone = ON_CPU.logits(fixture.folder, fixture.tokens, "--deterministic")
        self.assertEqual(fixtures.read_npy(path), alone)

    def test_only_the_first_reads_and_prints(self):
        words = [*MODEL, "--raw", "--max-tokens", 8, "--seed", 1, "--json", "--deterministic"]
        done = self.on_machines(2, [INFER, *words, *CPU, "--tp", 2], stdin="Once")
        alone = json.loads(ON_CPU.run(*words, stdin="Once").stdout)
        self.assertEqual(json.loads(done.stdout)["tokens"], alone["tokens"])
        self.assertEqual(sum("loaded in" in line for line in said(done.stderr)), 1)

    def test_the_first_chooses_the_plan_for_all(self):
        words = [*MODEL, *SHORT, "--deterministic"]
        done = self.on_machines(2, [INFER, *words, *CPU, "--tp", "auto"])
        alone = json.loads(ON_CPU.run(*words).stdout)
        self.assertEqual(json.loads(done.stdout)["tokens"], alone["tokens"])
        self.assertEqual(sum("--tp auto chose" in line for line in said(done.stderr)), 1)

    def test_verify_sees_the_blocks_of_every_machine(self):
        words = ["verify", *MODEL, "--dtype", "float32", "--json", "--pp", 2]
        report = json.loads(self.on_machines(2, [INFER, *words, *CPU]).stdout)
        self.assertTrue(report["ok"])
        self.assertEqual(report, json.loads(ON_CPU.run(*words).stdout))

    def test_bench_opens_an_engine_for_each_result(self):
        words = ["bench", *MODEL, "--tp", "2,3", "--prompt-tokens", 8, "--new-tokens", 3, "--json"]
        words += ["--repeat", 1, "--deterministic"]
        results = json.loads(self.on_machines(2, [INFER, *words, *CPU]).stdout)["results"]
        alone = json.loads(ON_CPU.run(*words).stdout)["results"]
        for key in ("tp", "checksum", "weight_bytes"):
            self.assertEqual([each[key] for each in results], [each[key] for each in alone])

    def test_a_command_that_runs_no_model_prints_once(self):
        done = self.on_machines(2, [INFER, "tokenize", *MODEL, "--prompt", "a"])
        self.assertEqual(len(done.stdout.splitlines()), 1)


@unittest.skipUnless(SIMULATED.exists(), "the simulator is not built")
class SimulatedGpus(MachinesCase):
    def test_stages_that_span_machines(self):
        path = self.scratch / "logits.npy"
        words = ["logits", *MODEL, "--tokens", commas(FIXTURE.tokens), "--output", path, *CUDA]
        self.on_machines(3, [SIMULATED, *words, "--tp", 2, "--pp", 2, "--step-tokens", 32])
        FIXTURE.check(fixtures.read_npy(path), float32=False)

    def test_decoding_gives_one_machines_bits(self):
        words = [*MODEL, *SHORT, "--logprobs", 2, "--deterministic"]
        alone = json.loads(ON_SIMULATOR.run(*words).stdout)
        for tp, pp in ((3, 1), (2, 2)):
            done = self.on_machines(2, [SIMULATED, *words, *CUDA, "--tp", tp, "--pp", pp])
            self.assertEqual(json.loads(done.stdout)["logprobs"], alone["logprobs"])
            gpus = re.findall(r"rank \d: .*\(GPU (\d)", done.stderr)
            self.assertEqual(gpus, list("0123"[: tp * pp]))  # processes on one host take turns

    def test_a_gpus_failure_names_its_host(self):
        words = [SIMULATED, *MODEL, *SHORT, *CUDA, "--machines", 2, "--pp", 2]
        done = self.launch(words, ["env", "INFER_SIM_FAIL=ncclRecv:3", *words])
        self.assertEqual(done.returncode, 1)
        self.assertRegex(said(done.stderr)[-1], rf"machine 1 \({HOST}\): rank 1: GPU 1: NCCL")

    def test_ranks_cannot_share_a_gpu(self):
        words = [SIMULATED, *MODEL, *SHORT, *CUDA, "--machines", 2, "--tp", 4, "--gpus", 0]
        self.assert_refused(self.launch(words, words), 1, "each rank needs a GPU of its own")


class Refusals(MachinesCase):
    def pair(self, second, first=()):
        words = [*MODEL, *SHORT, *CPU, "--machines", 2, "--tp", 2]
        return self.launch([INFER, *words, *first], [INFER, *words, *second])

    def test_no_launcher(self):
        done = ON_CPU.attempt(*MODEL, *SHORT, "--machines", 2, "--tp", 2)
        self.assert_fails(done, 2, "mpirun -n 2", "srun --mpi=pmix")

    def test_a_missing_module_names_the_package(self):
        for path in (INFER, *BUILD.glob("libinfer.so*")):
            shutil.copy(path, self.scratch)
        words = [self.scratch / "infer", *MODEL, *SHORT, "--machines", 2, "--tp", 2]
        done = self.launch(words, words)
        self.assert_refused(done, 1, "libinfer-mpi.so is missing", "libopenmpi-dev")

    def test_another_number_of_processes(self):
        wrong = ("--machines", 3, "--tp", 3)
        self.assert_refused(self.pair(wrong, wrong), 2, "3 machines", "2 processes")

    def test_too_few_ranks(self):
        self.assert_refused(self.pair(("--tp", 1), ("--tp", 1)), 2, "2 machines need a rank each")

    def test_another_plan(self):
        self.assert_refused(self.pair(("--tp", 3)), 1, f"machine 1 ({HOST})", "tp (3, against 2)")

    def test_other_weights(self):
        copy = ModelCopy(FIXTURE, self.scratch / "model")
        path = copy.folder / "model.safetensors"
        weights = bytearray(path.read_bytes())
        weights[-100] ^= 1
        path.write_bytes(weights)
        self.assert_refused(self.pair(("--model", copy.folder)), 1, "file model.safetensors")

    def test_large_weights_are_compared_by_samples(self):
        folders = []
        for name, byte in (("first", 0), ("same", 0), ("tuned", 1)):
            copy = ModelCopy(FIXTURE, self.scratch / name)
            with copy.tensors() as tensors:
                size = 33 << 20
                tensors["model.rotary_emb.inv_freq"] = Tensor("U8", [size], bytes([byte]) * size)
            folders.append(("--model", copy.folder))
        first, same, tuned = folders
        self.assertEqual(self.pair(same, first).returncode, 0)
        self.assert_refused(self.pair(tuned, first), 1, "file model.safetensors")

    def test_a_follower_lacks_the_model(self):
        done = self.pair(("--model", self.scratch / "absent"))
        self.assert_refused(done, 1, f"machine 1 ({HOST}): cannot open the model folder")

    def test_another_build(self):
        for path in (INFER, BUILD / "libinfer-mpi.so"):
            shutil.copy(path, self.scratch)
        library = bytearray((BUILD / "libinfer.so.0").read_bytes())
        library[library.index(b"\x03\0\0\0GNU\0") + 8] ^= 1  # in the note with the build id
        (self.scratch / "libinfer.so.0").write_bytes(library)
        words = [*MODEL, *SHORT, *CPU, "--machines", 2, "--tp", 2]
        done = self.launch([INFER, *words], [self.scratch / "infer", *words])
        self.assert_refused(done, 1, "another build of infer", HOST)


class Warnings(MachinesCase):
    def test_a_launcher_with_no_machines_flag(self):
        done = self.launch(*[[INFER, *MODEL, *SHORT, *CPU]] * 2)
        self.assertEqual(done.returncode, 0)
        self.assertEqual(sum("give --machines 2" in line for line in said(done.stderr)), 1)

    @unittest.skipIf(os.cpu_count() == 1, "there is only one CPU")
    def test_a_pin_to_one_core(self):
        pin = ("taskset", "--cpu-list", min(os.sched_getaffinity(0)))
        words = [INFER, *MODEL, *SHORT, *CPU, "--machines", 2, "--pp", 2]
        done = self.launch(words, [*pin, *words])
        self.assertEqual(done.returncode, 0)
        self.assertEqual(sum("--bind-to none" in line for line in said(done.stderr)), 1)
