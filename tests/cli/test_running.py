"""What generation, logits, tokenize and detokenize print, and how they end."""

import json
import re
import subprocess
from pathlib import Path

from cli_case import FIXTURE, MODEL, CommandCase
from command import INFER, ON_CPU, Command, commas, read_reply, with_room_for
from fixtures import read_npy
from model_copy import ModelCopy

GREEDY = (*MODEL, "--temperature", 0, "--ignore-eos")


def reply(*flags, stdin=""):
    return read_reply(ON_CPU.run(*GREEDY, "--json", *flags, stdin=stdin).stdout)


class Generation(CommandCase):
    def test_the_stream_is_the_text_and_notes_stay_apart(self):
        flags = ("--prompt", "hello", "--max-tokens", 9)
        done = ON_CPU.run(*GREEDY, *flags, "--json")
        self.assertIn("--max-tokens", done.stderr)
        self.assertRegex(done.stderr.splitlines()[-1], r"^infer: .* 9 new tokens at [\d.]+/s")
        words = [str(word) for word in (INFER.program, *GREEDY, *flags, "--device", "cpu")]
        streamed = subprocess.run(words, capture_output=True, check=True).stdout
        self.assertEqual(streamed.decode(), json.loads(done.stdout)["text"] + "\n")

    def test_the_start_is_timed_by_phase(self):
        said = ON_CPU.run(*GREEDY, "--prompt", "hello", "--max-tokens", 1).stderr
        pattern = r"loaded in (\S+) s \(tokenizer (\S+), plan (\S+), devices (\S+), weights (\S+)\)"
        total, *phases = map(float, re.search(pattern, said).groups())
        self.assertAlmostEqual(total, sum(phases), delta=0.03)  # five roundings
        self.assertGreaterEqual(min(phases), 0)

    def test_piped_text_as_editors_save_it(self):
        wanted = reply("--prompt", "one\ntwo", "--max-tokens", 4)
        self.assertEqual(reply("--max-tokens", 4, stdin="\ufeffone\r\ntwo\r\n"), wanted)
        self.assert_fails(ON_CPU.attempt(*MODEL), 2, "standard input is empty")

    def test_what_ended_it(self):
        full = reply("--tokens", "1,2,3", "--max-context", 8)
        self.assertEqual(full["finish_reason"], "context")
        limited = reply("--tokens", "1,2,3")
        self.assertEqual((limited["finish_reason"], len(limited["tokens"])), ("length", 256))
        self.assertEqual(reply("--tokens", "1", "--max-tokens", 0)["tokens"], [])
        stop = next(letter for letter in limited["text"] if letter.isalpha())
        stopped = reply("--tokens", "1,2,3", "--stop", stop, "--stop", "never seen")
        self.assertEqual(stopped["finish_reason"], "stop")
        self.assertEqual(stopped["text"], limited["text"].split(stop)[0])

    def test_the_end_token_is_named_on_request(self):
        last = reply("--tokens", "1,2,3", "--max-tokens", 1)["tokens"][0]
        copy = ModelCopy(FIXTURE, self.scratch / "model")
        copy.configure(eos_token_id=[last + 1, last])
        done = ON_CPU.run("--model", copy.folder, "--tokens", "1,2,3", "--temperature", 0, "-v")
        self.assertIn(f"stopped at end token {last}\n", done.stderr)

    def test_ids_that_the_tokenizer_lacks_are_silent_and_can_be_read_back(self):
        copy = ModelCopy(FIXTURE, self.scratch / "model")
        copy.configure(vocab_size=4096)
        flags = ("--model", copy.folder, "--random-weights", "--max-tokens", 8, "--logprobs", 2)
        made = reply(*flags, "--tokens", "1,2", "--temperature", 100, "--seed", 1)
        unknown = [entry for entry in made["logprobs"] if entry["token"] >= 1024]
        self.assertEqual({entry["text"] for entry in unknown}, {""})
        self.assertEqual(len(reply(*flags, "--tokens", commas(made["tokens"]))["tokens"]), 8)

    def test_a_seed_repeats_a_sample(self):
        flags = ("--tokens", "1,2", "--max-tokens", 16, "--temperature", 2, "--seed")
        self.assertEqual(reply(*flags, 1), reply(*flags, 1))
        self.assertNotEqual(reply(*flags, 1), reply(*flags, 2))

    def test_a_flag_with_no_effect_is_pointed_out(self):
        copy = ModelCopy(FIXTURE, self.scratch / "model")
        with copy.json_file("generation_config.json") as defaults:
            defaults.update(do_sample=True, top_k=1)
        flags = ("--tokens", "1", "--max-tokens", 1, "--temperature", 0.5, "--verbose")
        said = ON_CPU.run("--model", copy.folder, *flags).stderr
        self.assertIn("--temperature has no effect", said)
        self.assertIn("temperature 0.5 (flag)\ninfer: top-k 1 (model's default)", said)
        said = ON_CPU.run(*GREEDY, *flags[:4], "--top-p", 0.5, "--logprobs", 1).stderr
        self.assertIn("--top-p has no effect", said)
        self.assertIn("--logprobs has no effect", said)

    def test_ids_need_no_tokenizer(self):
        copy = ModelCopy(FIXTURE, self.scratch / "model")
        (copy.folder / "tokenizer.json").unlink()
        flags = ("--tokens", "1,2", "--max-tokens", 3)
        done = ON_CPU.run(*GREEDY, "--model", copy.folder, *flags)
        self.assertEqual(done.stdout, commas(reply(*flags)["tokens"]) + "\n")
        done = ON_CPU.attempt("--model", copy.folder, "--prompt", "a")
        self.assert_fails(done, 1, "tokenizer.json")

    def test_a_cap_on_the_cache_is_shown_in_a_fitting_unit(self):
        done = ON_CPU.attempt(*MODEL, "--tokens", 1, "--kv-memory", "1KiB")
        self.assert_fails(done, 1, "--kv-memory is 1.00 KiB")

    def test_the_context_that_is_said_to_fit_does_fit(self):
        copy = ModelCopy(FIXTURE, self.scratch / "model")
        copy.configure(max_position_embeddings=1 << 24)
        # With fewer threads, their stacks would fit in the reserve, counted or not.
        capped = Command(Path("prlimit"), ("--device", "cpu", "--tp", 2, "--threads", 256))
        for limit in ("--as", "--data"):
            words = (f"{limit}={400 << 20}", INFER.program, "--model", copy.folder, "--tokens", 1)
            done = capped.attempt(*words, "--max-context", 1 << 22)
            self.assert_fails(done, 1, "GiB short")
            (fits,) = re.findall(r"--max-context (\d+) fits", done.stderr)
            capped.run(*words, "--max-context", fits, "--max-tokens", 2)
        copy.configure(vocab_size=1 << 24)
        self.assert_fails(capped.attempt(*words, "--random-weights"), 1, "a smaller model")

    def test_cheap_faults_are_found_before_the_weights(self):
        copy = ModelCopy(FIXTURE, self.scratch / "model")
        (copy.folder / "model.safetensors").unlink()
        model = ("--model", copy.folder)
        self.assert_fails(ON_CPU.attempt(*model, "--tokens", "1,999999"), 2, "999999")
        done = ON_CPU.attempt(*model, "--tokens", "1,2,3", "--max-context", 2)
        self.assert_fails(done, 2, "3 tokens", "holds 2")
        done = ON_CPU.attempt("logits", *model, "--tokens", "1", "-o", self.scratch / "no/x.npy")
        self.assert_fails(done, 1, "no/x.npy")


class MemoryLimit(CommandCase):
    def test_stages_and_a_draft_model_run_or_are_refused(self):
        words = (*MODEL, "--tokens", "1", "--max-tokens", 4, "--device", "cpu", "--threads", 2)
        for more in (("--pp", 2), ("--draft-model", MODEL[1], "--draft-tokens", 2)):
            statuses = set()
            for mebibytes in (8, 16, 24, 32, 48, 64, 256):
                done = subprocess.run(
                    [
                        "prlimit",
                        f"--data={mebibytes << 20}",
                        INFER.program,
                        *map(str, words + more),
                    ],
                    capture_output=True,
                    text=True,
                    errors="replace",
                    check=False,
                )
                statuses.add(done.returncode)
                if done.returncode:
                    self.assert_fails(done, 1, "does not fit")
            self.assertEqual(statuses, {0, 1})


class Output(CommandCase):
    def test_a_failed_write_is_a_failure(self):
        for words in (["--help"], ["plan"], ["tokenize", "-p", "a"], ["--tokens", "1"]):
            with Path("/dev/full").open("w") as full:
                done = subprocess.run(
                    [INFER.program, *words, *MODEL],
                    stdout=full,
                    stderr=subprocess.PIPE,
                    check=False,
                )
            self.assertEqual(done.returncode, 1, words)
            self.assertIn(b"cannot write to standard output", done.stderr)
        done = ON_CPU.attempt("logits", *MODEL, "--tokens", "1", "--output", "/dev/full")
        self.assert_fails(done, 1, "/dev/full")

    def test_a_full_disk_keeps_the_old_file(self):
        path = self.scratch / "file"
        path.write_text("old")
        for words in (
            ["plan", "--export"],
            ["plan", "--svg"],
            ["plan", "--hardware", "2xH100", "--save-hardware"],
            ["logits", "--tokens", "1", "--output"],
        ):
            done = subprocess.run(
                [*with_room_for(20), INFER.program, *words, path, *MODEL],
                capture_output=True,
                text=True,
                check=False,
            )
            self.assertEqual(done.returncode, 1, words)
            self.assertIn(f"cannot write {path}", done.stderr)
            self.assertEqual((list(self.scratch.iterdir()), path.read_text()), ([path], "old"))

    def test_a_failure_keeps_the_old_file(self):
        path = self.scratch / "logits.npy"
        path.write_text("old")
        done = ON_CPU.attempt("logits", *MODEL, "--tokens", "999999", "--output", path)
        self.assert_fails(done, 2, "999999")
        self.assertEqual((list(self.scratch.iterdir()), path.read_text()), ([path], "old"))

    def test_a_replaced_file_keeps_its_mode_and_its_link(self):
        path, link = self.scratch / "logits.npy", self.scratch / "link"
        path.touch(0o600)
        link.symlink_to(path)
        ON_CPU.run("logits", *MODEL, "--tokens", "1,2", "--output", link)
        self.assertEqual((len(read_npy(path)), path.stat().st_mode & 0o777), (2, 0o600))

    def test_tokenize_feeds_detokenize(self):
        text = "héllo  wörld\n"
        ids = INFER.run("tokenize", *MODEL, stdin=text).stdout
        self.assertEqual(INFER.run("tokenize", *MODEL, "--prompt", text).stdout, ids)
        self.assertTrue(INFER.run("detokenize", *MODEL, stdin=ids).stdout.endswith(text))
