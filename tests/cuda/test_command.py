"""What the command says of simulated GPUs, and how it ends if they are small, wrong or stuck."""

import json
import os
import re
import signal
import subprocess
import unittest

import fixtures
from command import HANG_SECONDS, ON_SIMULATOR

REQUEST = ("--model", fixtures.named("qwen3-mixed").folder, "--tokens", "1,2,3", "--max-tokens", 2)


class Endings(unittest.TestCase):
    def test_too_little_memory_gives_the_context_that_fits(self):
        small = {"INFER_SIM_MEMORY_MIB": "512"}
        request = [*REQUEST, "--step-tokens", 16, "--verbose", "--max-context"]
        done = ON_SIMULATOR.attempt(*request, 1 << 20, environment=small)
        self.assertEqual(done.returncode, 1)
        self.assertNotIn("loaded the weights", done.stderr)
        (fits,) = re.findall(r"\(GPU 0, .* short.* --max-context (\d+) fits", done.stderr)
        done = ON_SIMULATOR.attempt(*request, fits, environment=small)
        self.assertEqual(done.returncode, 0, done.stderr)

    def test_a_share_of_the_memory_is_like_a_smaller_gpu(self):
        def fitting(mebibytes, *flags):
            words = [*REQUEST, "--step-tokens", 16, "--max-context", 1 << 24, *flags]
            done = ON_SIMULATOR.attempt(*words, environment={"INFER_SIM_MEMORY_MIB": mebibytes})
            return int(re.findall(r"--max-context (\d+)", done.stderr)[-1])

        half = fitting("1024", "--gpu-memory-utilization", 0.5)
        self.assertEqual(half, fitting("512"))
        self.assertLess(half, fitting("1024"))

    def test_a_wrong_sum_is_one_line_with_the_remedy(self):
        fault = {"INFER_SIM_COLLECTIVE": "corrupt:2"}
        done = ON_SIMULATOR.attempt(*REQUEST, "--tp", 2, environment=fault)
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertRegex(done.stderr, r"infer: rank 1: the start-up .* GPUs 0, 1.*P2P_DISABLE.*\n$")

    def test_a_rank_that_runs_out_of_memory_is_named(self):
        fault = {"INFER_SIM_FAIL": "cudaMalloc:12"}
        done = ON_SIMULATOR.attempt(*REQUEST, "--tp", 3, environment=fault)
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertRegex(done.stderr, r"infer: rank (\d): GPU \1: cudaMalloc .* memory.* MiB\n$")

    def test_a_failed_rank_ends_a_file_of_requests(self):
        fault = {"INFER_SIM_FAIL": "cudaGraphLaunch:40"}  # past those of the start-up tests
        words = (*REQUEST[:2], "--tp", 2, "--allreduce", "nccl", "--ignore-eos", "--prompts", "-")
        done = ON_SIMULATOR.attempt(*words, stdin='{"tokens": [1]}\n' * 3, environment=fault)
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertRegex(done.stderr, r"\ninfer: rank \d: .*cudaGraphLaunch.*\n$")

    def test_a_signal_ends_any_phase_that_is_stuck(self):
        """Each call blocks for good, so only the signal can give this status."""
        words = [ON_SIMULATOR.program, *REQUEST, *ON_SIMULATOR.flags, "--tp", 2]
        for call, number in (
            ("cudaGetDeviceCount", signal.SIGINT),
            ("cudaSetDevice", signal.SIGINT),
            ("cublasCreate", signal.SIGINT),
            ("ncclCommInitAll", signal.SIGINT),
            ("ncclAllReduce", signal.SIGTERM),
            ("cudaGraphLaunch", signal.SIGINT),
            ("ncclCommAbort", signal.SIGINT),
        ):
            environment = {**os.environ, "INFER_SIM_BLOCK": f"{call}:1"}
            pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
            line = list(map(str, words))
            with self.subTest(call), subprocess.Popen(line, env=environment, **pipes) as process:
                self.assertTrue(any(f"{call} blocks" in said for said in process.stderr))
                process.send_signal(number)
                self.assertEqual(process.wait(HANG_SECONDS), 128 + number)


class UnequalGpus(unittest.TestCase):
    def test_a_larger_share_for_the_larger_gpu_fits_a_longer_context(self):
        sizes = {"INFER_SIM_MEMORY_MIB": "1300,1800"}
        model = ("--model", fixtures.named("llama-odd-heads").folder, "--tokens", 1)
        request = (*model, "--tp", 2, "--step-tokens", 16, "--max-context", 1 << 23)

        def context(*flags):
            done = ON_SIMULATOR.attempt(*request, *flags, environment=sizes)
            return int(re.findall(r"--max-context (\d+) fits", done.stderr)[0])

        even = context()
        self.assertGreater(context("--tensor-split", "1,2"), 1.5 * even)
        self.assertGreater(context("--tensor-split", "2,1", "--gpus", "1,0"), 1.5 * even)


class Reports(unittest.TestCase):
    def test_each_rank_is_logged_with_its_gpu_and_bus(self):
        said = ON_SIMULATOR.run(*REQUEST, "--tp", 2, "--gpus", "5,2", "--verbose").stderr
        self.assertIn("rank 0 runs on Simulated GPU (GPU 5, PCI 0000:06:00.0)", said)
        self.assertIn("rank 1 runs on Simulated GPU (GPU 2, PCI 0000:03:00.0)", said)

    def test_the_start_up_test_sends_the_largest_message_and_gathers(self):
        config = json.loads((REQUEST[1] / "config.json").read_text(encoding="utf-8"))
        rows = 1 << 14
        sizes = ("--step-tokens", rows, "--max-context", rows)
        said = ON_SIMULATOR.run(*REQUEST, "--tp", 2, *sizes, "--verbose").stderr
        small, large, largest = map(int, re.findall(r"; (\d+) KiB by NCCL", said))
        self.assertEqual((small, large), (16, 1024))
        self.assertGreaterEqual(largest * 1024, rows * config["hidden_size"] * 4)
        self.assertRegex(said, r"; all-gather of \d+ KiB by NCCL")

    def test_bench_names_the_transport(self):
        work = ("--prompt-tokens", 1, "--new-tokens", 1, "--repeat", 1, "--json")
        for flags, transport in {
            "--tp 1": None,
            "--tp 2": "one-shot and NCCL",
            "--tp 2 --allreduce nccl": "NCCL",
            "--tp 2 --gpus 0": "copies",
            "--tp 2 --gpus 0 --allreduce oneshot": "one-shot and copies",
        }.items():
            done = ON_SIMULATOR.attempt("bench", *REQUEST[:2], *work, *flags.split())
            self.assertEqual(json.loads(done.stdout)["results"][0]["transport"], transport)
