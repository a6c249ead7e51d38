"""The flags of speculative decoding."""

import json

import fixtures
from cli_case import FIXTURE, MODEL, CommandCase
from command import IN_FLOAT32, INFER, ON_CPU, commas
from model_copy import ModelCopy

PROMPT = [5, 6, 7, 8] * 3
TOKENS = 41
LENGTH = ("--max-tokens", TOKENS, "--ignore-eos")
ITSELF = ("--draft-model", FIXTURE.folder)


def answer(*flags, command=IN_FLOAT32):
    request = (*MODEL, "--tokens", commas(PROMPT), "--temperature", 0, "--json", *LENGTH)
    reply = json.loads(command.run(*request, *flags).stdout)
    return reply["tokens"], reply["draft_tokens"], reply["accepted_tokens"]


class Speculation(CommandCase):
    def copy(self):
        return ModelCopy(FIXTURE, self.scratch / "draft")

    def test_what_each_flag_drafts(self):
        plain, *counts = answer("--speculate", "off")
        self.assertEqual(counts, [0, 0])
        for flags in ("--speculate", "off", *ITSELF), ("--draft-tokens", 0, *ITSELF):
            self.assertEqual(answer(*flags), (plain, 0, 0))
        self.assertEqual(answer(*ITSELF, "--draft-tokens", 3, "--draft-tp", 2), (plain, 30, 30))
        self.assertEqual(answer(*ITSELF, "--draft-tokens", 3, "--pp", 2), (plain, 30, 30))
        looked_up = answer("--speculate", "ngram")
        self.assertEqual(looked_up[0], plain)
        self.assertGreater(looked_up[1], 0)
        self.assertEqual(answer("--speculate", "ngram", *ITSELF), looked_up)
        other = ("--draft-model", fixtures.named("qwen3-next").folder)
        for flags in (), ITSELF, ("--draft-tokens", 16), (*other, "--draft-tokens", 16):
            self.assertEqual(answer(*flags)[0], plain)

    def test_the_draft_is_quantized_too(self):
        flags = (*ITSELF, "--draft-tokens", 3, "--quantize", "int4")
        self.assertEqual(answer(*flags, command=ON_CPU)[1:], (30, 30))

    def test_with_deterministic_the_counts_repeat(self):
        for flags in (), ITSELF:
            runs = [answer("--deterministic", *flags, "--tp", tp) for tp in (1, 3)]
            self.assertEqual(runs[0], runs[1])
            self.assertGreater(runs[0][1], 0)

    def test_another_tokenizer_is_refused(self):
        draft = self.copy()
        with draft.json_file("tokenizer.json") as tokenizer:
            ids = tokenizer["model"]["vocab"]
            ids["a"], ids["b"] = ids["b"], ids["a"]
        done = ON_CPU.attempt(*MODEL, "--tokens", 5, "--draft-model", draft.folder)
        self.assert_fails(done, 1, str(draft.folder), "different tokenizer", '"a"', '"b"')

    def test_with_no_tokenizer_the_sizes_must_agree(self):
        draft = self.copy()
        (draft.folder / "tokenizer.json").unlink()
        self.assertEqual(answer("--draft-model", draft.folder, "--draft-tokens", 3)[2], 30)
        draft.configure(vocab_size=1000)
        done = ON_CPU.attempt(*MODEL, "--tokens", 5, "--draft-model", draft.folder)
        self.assert_fails(done, 1, "vocabulary of 1000", "no tokenizer")

    def test_mistakes_name_the_draft(self):
        request = (*MODEL, "--tokens", 5)
        self.assert_fails(ON_CPU.attempt(*request, "--draft-model", "/none"), 1, "--draft-model")
        self.assert_fails(ON_CPU.attempt(*request, "--draft-tp", 2), 2, "need --draft-model")
        self.assert_fails(ON_CPU.attempt(*request, "--draft-tokens", 17), 2, "0 to 16")

    def test_plan_sets_its_memory_aside(self):
        shapes = fixtures.ROOT / "configs/shapes"

        def longest(*flags):
            words = ("--model", shapes / "Qwen3-0.6B", "--memory", "6GB", "--json", *flags)
            return json.loads(INFER.run("plan", *words).stdout)["fit"]["max_context"]

        alone = longest()
        self.assertEqual(
            longest("--draft-model", shapes / "Qwen3-0.6B", "--speculate", "off"), alone
        )
        self.assertIn(longest("--draft-model", shapes / "Qwen3-0.6B"), range(1, alone // 2))

    def test_bench_drafts_only_when_asked(self):
        work = ("bench", *MODEL, "--prompt-tokens", 9, "--new-tokens", TOKENS, "--repeat", 1)
        asked = (*ITSELF, "--draft-tokens", 3)
        plain, drafted = (json.loads(ON_CPU.run(*work, *f, "--json").stdout) for f in ((), asked))
        self.assertIsNone(plain["speculation"])
        self.assertIn("3 at a time", drafted["speculation"])
        counts = [
            (result["decode_tokens"], result["decode_steps"], result["checksum"])
            for result in (plain["results"][0], drafted["results"][0])
        ]
        self.assertEqual(counts, [(40, 40, counts[0][2]), (40, 10, counts[0][2])])
        del plain["speculation"]
        baseline = self.scratch / "old.json"
        baseline.write_text(json.dumps(plain))
        done = ON_CPU.attempt(*work, *asked, "--baseline", baseline)
        self.assertEqual(done.returncode, 1)
        self.assertIn('"speculation" differs', done.stderr)
