"""tools/gpu-check, as a dry run on the simulator, and tools/bundle."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
import warnings
from pathlib import Path
from unittest import mock

import fixtures
from command import BUILD, HANG_SECONDS, INFER, Command
from fixtures import ROOT

sys.path.insert(0, str(ROOT / "tools"))
from gpucheck import machine, widths

STUCK_SUITE = """#!/bin/sh
[ "$1" = gpus ] && echo 1000 a GPU && exit
[ "$1" = ops ] && exit
echo "[ RUN      ] the_stuck_test"
echo $$ >"$0.pid"
exec sleep 600
"""

# Runs infer-sim, and then changes some tokens of the last reply in the largest batch.
SPOILER = """#!{python}
import json, subprocess, sys
output = subprocess.check_output([{infer!r}, *sys.argv[1:]], text=True)
replies = [json.loads(line) for line in output.splitlines()]
if "cuda" in sys.argv and len(replies) == 24:
    tokens = replies[-1]["tokens"]
    tokens[-{count}:] = [(token + 1) % 256 for token in tokens[-{count}:]]
print(*map(json.dumps, replies), sep="\\n")
"""


def wait_for(file):
    deadline = time.monotonic() + HANG_SECONDS
    while not file.exists():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{file} did not appear")
        time.sleep(0.01)


class InScratch(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(tempfile.mkdtemp(prefix="infer tools "))
        self.addCleanup(shutil.rmtree, self.scratch)


class GpuCheck(InScratch):
    def dry_run(self, *flags, environment=None):
        report = self.scratch / "report.md"
        flags = ["--simulator", "--build", BUILD, "--report", report, *flags]
        done = Command(ROOT / "tools/gpu-check").attempt(*flags, environment=environment)
        self.assertTrue(report.exists(), done.stderr)
        return done.returncode, report.read_text()

    def build_with(self, program, script):
        """A build folder in which this script stands in for one program."""
        build = self.scratch / "build"
        shutil.rmtree(build, ignore_errors=True)
        (build / "tests/cuda").mkdir(parents=True)
        for name in {"infer-sim", "tests/cuda/cuda_suites_sim"} - {program}:
            (build / name).symlink_to(BUILD / name)
        (build / program).write_text(script)
        (build / program).chmod(0o755)
        return build

    def test_a_fast_path_that_the_self_check_turns_off_is_a_failure(self):
        fault = {"INFER_SIM_CORRUPT": "small_matmul"}
        status, report = self.dry_run("--only", "^qwen3-mixed --tp 1$", environment=fault)
        self.assertEqual(status, 1, report)
        self.assertIn("warning: the self-check turned off the small matmul,", report)

    def test_a_dry_run_passes_and_says_what_it_is(self):
        status, report = self.dry_run("--only", "nccl_alone|^qwen3-mixed --tp 3|Qwen3-8B")
        self.assertEqual(status, 0, report)
        self.assertTrue(report.startswith("# Dry run on the simulator: no GPU was used"))
        self.assertIn("2 passed, 0 failed", report)
        self.assertIn("too large to simulate", report)

    def test_each_kind_of_timing_runs_and_says_whose_speed_it_is(self):
        kinds = "bandwidth|^qwen3-(mixed|moe)(, | --gpu-tiles| --tp [12].* x )"
        status, report = self.dry_run("--only", kinds)
        self.assertEqual(status, 0, report)
        self.assertIn("20 passed, 0 failed, 0 skipped", report)
        for line in report.splitlines():
            if "| passed |" in line:
                self.assertIn("the simulator's own speed", line)
        self.assertRegex(report, r"\| decode \| linear \| [\d.]+ \| [\d.]+% \| [\d.]+% \|")
        self.assertRegex(report, r"\| 1 \| prefill .* tokens/s")

    def test_without_transformers_its_timing_is_skipped(self):
        (self.scratch / "torch.py").write_text("raise ImportError(name='torch')")
        hidden = {"PYTHONPATH": str(self.scratch)}
        _, report = self.dry_run("--only", "transformers on qwen3-mixed", environment=hidden)
        self.assertRegex(report, r"\| skipped \|.* has no torch")

    def test_without_peer_access_one_shot_is_skipped_with_that_reason(self):
        apart = {"INFER_SIM_PEER_ACCESS": "0"}
        _, report = self.dry_run("--only", "^qwen3-mixed --tp 4 --step", environment=apart)
        self.assertRegex(report, r"\| skipped \|.* needs peer access")

    def test_a_wrong_collective_fails(self):
        fault = {"INFER_SIM_COLLECTIVE": "corrupt:1"}
        status, report = self.dry_run("--only", "nccl_alone", environment=fault)
        self.assertEqual(status, 1)
        self.assertIn("## Failed: nccl_alone", report)

    def test_batches_agree_with_the_cpu(self):
        status, report = self.dry_run("--only", "^batches of (qwen3-|nemo|llama|mistral)")
        self.assertEqual(status, 0, report)
        self.assertIn("5 passed, 0 failed, 0 skipped", report)

    def test_stages_agree_with_the_cpu(self):
        status, report = self.dry_run("--only", "^stages of qwen3-mixed")
        self.assertEqual(status, 0, report)
        self.assertIn("1 passed, 0 failed, 0 skipped", report)

    def test_constrained_replies_are_checked(self):
        status, report = self.dry_run("--only", "^constraints.*tp 1")
        self.assertEqual(status, 0, report)
        self.assertIn("1 passed, 0 failed, 0 skipped", report)

    def test_deterministic_runs_have_the_same_bits(self):
        status, report = self.dry_run("--only", "same bits of (mistral|qwen3-moe|nemotron)")
        self.assertEqual(status, 0, report)
        self.assertIn("3 passed, 0 failed, 0 skipped", report)

    def test_drafts_are_checked_and_timed(self):
        status, report = self.dry_run("--only", "drafts of nemotron|with drafts: qwen3-mixed")
        self.assertEqual(status, 0, report)
        self.assertIn("2 passed, 0 failed, 0 skipped", report)
        self.assertRegex(report, r"\| 1 \| 1\.[89] \| [\d.]+ \|")

    def test_quantized_models_are_checked_and_timed(self):
        answers = "^AWQ tiny.*batches|^NVFP4 tiny.*--tp 3|^act-order tiny.*tokens 64"
        others = "^MXFP4 tiny.*deterministic|^FP8 qwen3-mixed|^int8 qwen3-moe"
        status, report = self.dry_run("--only", f"{answers}|{others}")
        self.assertEqual(status, 0, report)
        self.assertIn("6 passed, 0 failed, 0 skipped", report)

    def test_runs_without_the_deterministic_flag_do_not(self):
        without = f'#!/bin/bash\nexec "{BUILD}/infer-sim" "${{@/--deterministic/--verbose}}"\n'
        build = self.build_with("infer-sim", without)
        status, report = self.dry_run("--build", build, "--only", "same bits of qwen3-moe")
        self.assertEqual(status, 1, report)
        self.assertIn("differ from those at --tp 1", report)

    def test_wrong_tokens_in_one_request_of_a_batch_fail(self):
        for model, count in (("qwen3-mixed --tp 1", 1), ("qwen3-moe --tp 1$", 3)):
            infer = str(BUILD / "infer-sim")
            script = SPOILER.format(python=sys.executable, infer=infer, count=count)
            build = self.build_with("infer-sim", script)
            status, report = self.dry_run("--build", build, "--only", f"batches of {model}")
            self.assertEqual(status, 1, report)
            self.assertIn(f"request 24 of 24 has {count} of 8 tokens wrong", report)

    def test_a_real_vocabulary_and_far_pages(self):
        status, report = self.dry_run("--only", "^far|batches of narrow|verify narrow.* --tp 2")
        self.assertEqual(status, 0, report)
        self.assertIn("3 passed, 0 failed, 0 skipped", report)

    def test_each_shallow_shape_fits_the_memory_that_it_asks_for(self):
        for shape in widths.SHAPES:
            (self.scratch / "config.json").write_text(json.dumps(widths.shallow_config(shape)))
            plan = json.loads(INFER.run("plan", "--json", "--model", self.scratch).stdout)
            (rank,) = plan["ranks"]
            self.assertLess(rank["weight_bytes"], (widths.GPU_GIB - 1) * machine.GIB)
            self.assertGreater(rank["weight_bytes"], machine.GIB / 2)

    def test_with_a_router_the_median_row_is_judged(self):
        gpu = mock.Mock(simulated=False)
        with mock.patch.object(widths, "HOST_GIB", 0):
            gpu.run.return_value = '{"blocks": [{"median_error": 0.005, "worst_error": 0.3}]}'
            self.assertIn("5.0e-03", widths.verify(gpu, "Qwen3-30B-A3B", ""))
            gpu.run.return_value = '{"blocks": [{"median_error": 0.07, "worst_error": 0.3}]}'
            with self.assertRaisesRegex(AssertionError, "7.0e-02"):
                widths.verify(gpu, "Qwen3-30B-A3B", "")

    def test_a_hang_fails_even_past_its_section_and_keeps_its_output(self):
        build = self.build_with("tests/cuda/cuda_suites_sim", STUCK_SUITE)
        stuck = machine.Machine(build, simulated=True)
        stuck.section_deadline = 0
        warnings.simplefilter("ignore", ResourceWarning)  # it never waits for what it has killed
        started, wait = build / "tests/cuda/cuda_suites_sim.pid", subprocess.Popen.wait

        def time_out_once_started(process, _seconds):
            wait_for(started)
            return wait(process, 0)

        with mock.patch("subprocess.Popen.wait", time_out_once_started):
            with self.assertRaisesRegex(AssertionError, r"(?s)^no end after.*the_stuck_test"):
                stuck.run(stuck.suites, "large")
            started.unlink()
            stuck.deadline = time.monotonic() + machine.HANG_SECONDS - 1
            with self.assertRaisesRegex(machine.SkipError, r"(?s)^time ran out.*the_stuck_test"):
                stuck.run(stuck.suites, "large")

    def test_a_run_that_is_ended_leaves_a_report_that_says_where(self):
        build = self.build_with("tests/cuda/cuda_suites_sim", STUCK_SUITE)
        report = self.scratch / "report.md"
        command = [ROOT / "tools/gpu-check", "--simulator", "--build", build, "--report", report]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as check:
            wait_for(build / "tests/cuda/cuda_suites_sim.pid")
            written = report.read_text()
            check.terminate()
        self.assertEqual(check.returncode, 128 + signal.SIGTERM)
        self.assertRegex(written, r"1 passed, 0 failed, .*, and the run did not finish")
        self.assertRegex(written, r"\| fusion: .* \| unfinished \|")

    def test_an_unknown_section_is_refused(self):
        done = Command(ROOT / "tools/gpu-check").attempt("--sections", "speed,kernel")
        self.assertEqual(done.returncode, 2)
        self.assertIn("'kernel' is not one of kernels, ", done.stderr)

    def test_with_no_time_nothing_passes(self):
        status, report = self.dry_run("--seconds", 0)
        self.assertEqual(status, 1)
        self.assertIn("0 passed, 0 failed", report)
        self.assertIn("no time was left", report)

    def test_the_timed_shapes_have_the_published_sizes(self):
        for name, billions in (("Qwen3-8B", 8.19), ("Llama-3.2-1B", 1.24), ("Qwen3-0.6B", 0.60)):
            done = INFER.run("plan", "--json", "--model", ROOT / "configs/shapes" / name)
            (rank,) = json.loads(done.stdout)["ranks"]
            self.assertAlmostEqual(rank["weight_bytes"] / 2e9, billions, places=2)


class Wheels(InScratch):
    def test_the_folders_of_cublas_and_nccl_are_found(self):
        layouts = {
            "12": ("cublas/lib/libcublas.so.12", "nccl/lib/libnccl.so.2"),
            "13": ("cu13/lib/libcublas.so.13", "nccl/lib/libnccl.so.2"),
        }
        for version, wanted in layouts.items():
            site = self.scratch / version
            for name in (*wanted, "cudnn/lib/libcudnn.so.9"):
                (site / "nvidia" / name).parent.mkdir(parents=True)
                (site / "nvidia" / name).touch()
            with mock.patch.dict(os.environ, PYTHONPATH=str(site)):
                found = machine.wheel_folders(sys.executable)
            own = [folder for folder in found if folder.is_relative_to(site)]
            self.assertEqual(own, [(site / "nvidia" / name).parent for name in wanted])

    def test_the_programs_load_cublas_from_a_wheel(self):
        needs = Command(Path("ldd")).run(BUILD / "tests/cuda/cuda_suites").stdout
        wheel = self.scratch / "nvidia/cu13/lib"
        wheel.mkdir(parents=True)
        for name, path in re.findall(r"(libcublas\S*) => (.*) \(", needs):
            (wheel / name).symlink_to(path)
        variables = {"PYTHONPATH": str(self.scratch), "CUDA_VISIBLE_DEVICES": ""}
        variables |= {"LD_LIBRARY_PATH": "", "LD_DEBUG": "libs"}
        variables["LD_DEBUG_OUTPUT"] = str(self.scratch / "loads")
        Command(ROOT / "tools/gpu-check").attempt("--build", BUILD, environment=variables)
        loads = "".join(log.read_text() for log in self.scratch.glob("loads.*"))
        self.assertTrue(f"calling init: {wheel}/libcublas.so" in loads)


class Bundle(InScratch):
    def test_it_runs_from_another_folder_on_its_own_libraries(self):
        archive = self.scratch / "bundle.tar.gz"
        Command(ROOT / "tools/bundle").run(BUILD, archive)
        self.assertLess(archive.stat().st_size, 32 << 20)
        subprocess.run(["tar", "-xzf", archive], cwd=self.scratch, check=True)
        bundle = self.scratch / "infer-bundle"
        self.assertEqual([path for path in bundle.rglob("*") if not path.exists()], [])

        model = fixtures.Fixture(bundle / "tests/fixtures/models/qwen3-mixed")
        infer = Command(bundle / "build/infer", ("--device", "cpu"))
        model.check(infer.logits(model.folder, model.tokens), float32=False)
        loads = infer.attempt("--version", environment={"LD_DEBUG": "libs"}).stderr
        for library in ("libinfer", "libcurl"):
            self.assertRegex(loads, rf"calling init: .*infer-bundle/.*lib/{library}\.so")
        self.assertFalse([name for name in os.listdir(bundle / "lib") if "cublas" in name])

        hidden = {"CUDA_VISIBLE_DEVICES": ""}
        done = Command(bundle / "tools/gpu-check").attempt(environment=hidden)
        self.assertEqual(done.returncode, 1)
        self.assertRegex(done.stderr, r"^gpu-check: .*NVIDIA")
