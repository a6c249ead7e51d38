"""Greedy tokens are transformers', and the model's own files say where a reply ends."""

import json

from folder_case import FolderCase

import fixtures
from command import IN_FLOAT32, commas

TOKENIZER_SIZE = 280


def greedy(model, folder, *flags):
    limit = ["--max-tokens", len(model.greedy_tokens)]
    return IN_FLOAT32.greedy(folder, model.greedy_prompt, *limit, *flags)


class Greedy(FolderCase):
    def check(self, models, *flags):
        for model in models:
            with self.subTest(model.name, flags=flags):
                reply = greedy(model, model.folder, *flags)
                self.assertEqual(reply["tokens"], model.greedy_tokens)
                self.assertEqual(reply["finish_reason"], "length")

    def test_models(self):
        for tp in (1, 2, 3, 8):
            self.check(fixtures.models(), "--tp", tp)

    def test_config_variants(self):
        self.check(fixtures.variants(), "--tp", 2, "--step-tokens", 5)

    def test_a_full_context_ends_the_reply(self):
        model = fixtures.named("phi3-fused")
        reply = greedy(model, model.folder, "--max-context", len(model.greedy_prompt) + 4)
        self.assertEqual(reply["finish_reason"], "context")
        self.assertIn(reply["tokens"], (model.greedy_tokens[:4], model.greedy_tokens[:5]))


class EndTokens(FolderCase):
    """Each test makes a token of the greedy reply an end token."""

    def setUp(self):
        self.model = self.copy()
        self.whole = self.model.fixture.greedy_tokens
        self.end = next(token for token in self.whole[3:] if token < TOKENIZER_SIZE)
        self.absent = next(token for token in range(3, TOKENIZER_SIZE) if token not in self.whole)

    def set_in(self, name, **keys):
        with self.model.json_file(name) as content:
            content.update(keys)

    def end_text(self):
        tokenizer = json.loads((self.model.folder / "tokenizer.json").read_text())
        return next(text for text, id in tokenizer["model"]["vocab"].items() if id == self.end)

    def assert_ends(self):
        reply = greedy(self.model.fixture, self.model.folder)
        self.assertEqual(reply["tokens"], self.whole[: self.whole.index(self.end) + 1])
        self.assertEqual(reply["finish_reason"], "eos")
        reply = greedy(self.model.fixture, self.model.folder, "--ignore-eos")
        self.assertEqual(reply["tokens"], self.whole)

    def test_one_in_the_config(self):
        self.set_in("config.json", eos_token_id=self.end)
        self.assert_ends()

    def test_the_last_of_the_configs_list(self):
        self.set_in("config.json", eos_token_id=[2, self.absent, self.end])
        self.assert_ends()

    def test_one_in_the_generation_config(self):
        self.set_in("generation_config.json", eos_token_id=self.end)
        self.assert_ends()

    def test_the_last_of_the_generation_configs_list(self):
        self.set_in("generation_config.json", eos_token_id=[self.absent, self.end])
        self.assert_ends()

    def test_the_generation_config_does_not_hide_the_configs(self):
        self.set_in("config.json", eos_token_id=self.end)
        self.set_in("generation_config.json", eos_token_id=self.absent)
        self.assert_ends()

    def test_the_tokenizers_as_text(self):
        self.set_in("tokenizer_config.json", eos_token=self.end_text())
        self.assert_ends()

    def test_the_tokenizers_as_an_object(self):
        token = {"__type": "AddedToken", "content": self.end_text()}
        self.set_in("tokenizer_config.json", eos_token=token)
        self.assert_ends()


class SamplingDefaults(FolderCase):
    def setUp(self):
        self.model = self.copy()
        self.greedy_tokens = self.model.fixture.greedy_tokens

    def generate(self, defaults, *flags):
        (self.model.folder / "generation_config.json").write_text(json.dumps(defaults))
        done = IN_FLOAT32.run(
            *("--model", self.model.folder, "--tokens", commas(self.model.fixture.greedy_prompt)),
            *("--max-tokens", len(self.greedy_tokens), "--ignore-eos", "--json", "--seed", 1),
            *flags,
        )
        return json.loads(done.stdout)["tokens"], done.stderr

    def test_the_models_temperature_applies_until_a_flag_overrides_it(self):
        hot = {"do_sample": True, "temperature": 5.0}
        self.assertNotEqual(self.generate(hot)[0], self.greedy_tokens)
        self.assertEqual(self.generate(hot, "--temperature", 0)[0], self.greedy_tokens)

    def test_a_model_that_does_not_sample_is_greedy(self):
        tokens, said = self.generate({"do_sample": False, "temperature": 5.0})
        self.assertEqual(tokens, self.greedy_tokens)
        self.assertIn("temperature of 5 is unused, as do_sample", said)

    def test_each_value_is_shown_with_its_source(self):
        settings = {"temperature": 0.6, "top_k": 20, "top_p": 0.9, "min_p": 0.05}
        settings |= {"do_sample": True, "repetition_penalty": 1.1}
        _, said = self.generate(settings, "--top-k", 7, "--verbose")
        self.assertIn("top-k 7 (flag)", said)
        for value in ("temperature 0.6", "top-p 0.9", "min-p 0.05", "repetition penalty 1.1"):
            self.assertIn(f"{value} (model's default)", said)

    def test_the_config_has_the_say_only_where_there_is_no_generation_config(self):
        self.model.configure(do_sample=True, temperature=0.7)
        self.assertRegex(self.details(self.model), r"(?s)those of config\.json.*temperature 0\.7 ")
        self.assertEqual(self.generate({})[0], self.greedy_tokens)

    def test_settings_that_are_not_supported_get_a_warning(self):
        settings = {"num_beams": 4, "forced_eos_token_id": 0, "token_healing": True, "made_up": 1}
        settings |= {"cache_implementation": "quantized", "watermarking_config": {}}
        _, said = self.generate(settings)
        for key in settings:
            self.assertRegex(said, f"warning.*generation_config.json:1: {key} is not supported")

    def test_harmless_keys_and_neutral_values_get_none(self):
        settings = {"num_beams": 1, "suppress_tokens": [], "bad_words_ids": None, "typical_p": 1.0}
        settings |= {"pad_token_id": 0, "transformers_version": "5", "made_up": None}
        settings |= {"cache_implementation": "hybrid", "token_healing": False, "max_length": 99}
        self.assertNotIn("not supported", self.generate(settings)[1])

    def test_in_the_config_only_generation_settings_get_a_warning(self):
        self.model.configure(made_up=1, encoder_repetition_penalty=2)
        warnings = [line for line in self.details(self.model).splitlines() if "warning" in line]
        self.assertEqual(len(warnings), 1)
        self.assertIn("encoder_repetition_penalty is not supported", warnings[0])

    def test_a_temperature_that_the_models_top_k_defeats_gets_a_warning(self):
        tokens, said = self.generate({"do_sample": True, "top_k": 1}, "--temperature", 5)
        self.assertEqual(tokens, self.greedy_tokens)
        self.assertRegex(said, "warning.*top-k")


class ObeyedKeys(FolderCase):
    def setUp(self):
        self.model = self.copy()
        self.prompt = self.model.fixture.greedy_prompt
        self.plain = self.model.fixture.greedy_tokens

    def write(self, **keys):
        (self.model.folder / "generation_config.json").write_text(json.dumps(keys))

    def reply(self, *flags):
        return greedy(self.model.fixture, self.model.folder, *flags)

    def assert_best_but(self, banned):
        """Each token is the best of those that `banned(tokens so far)` leaves."""
        tokens = self.reply()["tokens"]
        self.assertNotEqual(tokens, self.plain)
        rows = IN_FLOAT32.logits(self.model.folder, self.prompt + tokens)[len(self.prompt) - 1 :]
        for at, token in enumerate(tokens):
            allowed = set(range(len(rows[at]))) - set(banned(tokens[:at]))
            self.assertEqual(token, max(allowed, key=rows[at].__getitem__))
        for flags in (("--tp", 3), ("--logprobs", 1), ("--step-tokens", 1)):
            self.assertEqual(self.reply(*flags)["tokens"], tokens)
        return tokens

    def test_suppress_tokens(self):
        self.write(suppress_tokens=[*self.plain, -1, 10**6])
        self.assert_best_but(lambda _: self.plain)

    def test_begin_suppress_tokens(self):
        self.write(begin_suppress_tokens=self.plain)
        self.assert_best_but(lambda past: [] if past else self.plain)

    def test_bad_words_may_start_in_the_prompt(self):
        self.write(bad_words_ids=[[self.prompt[-1], self.plain[0]]])
        self.assert_best_but(lambda past: [] if past else self.plain[:1])

    def test_bad_words_ban_only_their_last_token(self):
        word = self.plain[2:5]
        self.write(bad_words_ids=[word, [self.plain[-1]]])
        self.assert_best_but(lambda past: self.plain[-1:] + word[2:] * (past[-2:] == word[:2]))

    def test_an_end_token_is_no_bad_word(self):
        self.write(bad_words_ids=[self.plain[:1]], eos_token_id=self.plain[0])
        self.assertEqual(self.reply()["tokens"], self.plain[:1])

    def test_min_new_tokens(self):
        end = self.plain[3]
        first = self.plain.index(end)
        self.write(eos_token_id=end, min_new_tokens=first)
        self.assertEqual(self.reply()["tokens"], self.plain[: first + 1])
        self.write(eos_token_id=end, min_new_tokens=first + 1)
        self.assert_best_but(lambda past: [end] * (len(past) <= first))

    def test_another_files_end_token_is_not_banned_and_ends_nothing_early(self):
        self.model.configure(eos_token_id=self.plain[0])
        self.write(min_new_tokens=len(self.plain))
        self.assertEqual(self.reply()["tokens"], self.plain)

    def test_sampling_keeps_to_the_allowed_tokens(self):
        vocabulary = len(IN_FLOAT32.logits(self.model.folder, [5])[0])
        allowed = {7, 100, vocabulary - 1}
        self.write(suppress_tokens=list(set(range(vocabulary)) - allowed))
        for flags in (("--top-k", 20), ("--top-p", 0.999), ()):
            reply = self.reply("--temperature", 100, "--seed", 1, "--max-tokens", 40, *flags)
            self.assertEqual(set(reply["tokens"]), allowed)
        self.write(suppress_tokens=list(range(vocabulary)))
        self.assert_refused(self.model, "ban every token")

    def test_stop_strings_until_a_flag_replaces_them(self):
        whole = self.reply()["text"]
        stop = next(letter for letter in whole[2:] if letter.isascii() and letter.isprintable())
        self.write(stop_strings=stop)
        reply = self.reply()
        self.assertEqual((reply["text"], reply["finish_reason"]), (whole.split(stop)[0], "stop"))
        self.assertEqual(self.reply("--stop", "never said")["tokens"], self.plain)
        (self.model.folder / "tokenizer.json").unlink()
        self.assertIn("stop_strings are ignored", self.details(self.model))

    def test_a_stop_string_may_start_in_the_prompt(self):
        tokenizer = json.loads((self.model.folder / "tokenizer.json").read_text())
        others = set(range(TOKENIZER_SIZE)) - {tokenizer["model"]["vocab"]["b"]}
        vocabulary = len(IN_FLOAT32.logits(self.model.folder, [5])[0])
        banned = [*others, *range(TOKENIZER_SIZE, vocabulary)]
        self.write(stop_strings=["abb", "xa"], suppress_tokens=banned)
        request = ["--model", self.model.folder, "--raw", "--json", "--max-tokens", 5]
        for prompt, text in (("xa", "bb"), ("xabb", "bbbbb")):
            done = IN_FLOAT32.run(*request, "--prompt", prompt)
            self.assertEqual(json.loads(done.stdout)["text"], text)

    def test_the_config_stands_in_only_for_a_missing_file(self):
        self.model.configure(suppress_tokens=self.plain)
        self.assert_best_but(lambda _: self.plain)
        self.write()
        self.assertEqual(self.reply()["tokens"], self.plain)

    def test_bad_values_are_refused_by_name(self):
        many = [5] * (2**18 + 1)
        values = {
            "suppress_tokens": (5, ["5"], [1.5], many),
            "begin_suppress_tokens": ({}, [None], many),
            "bad_words_ids": (5, [5], [[]], [[-1]], [[10**6]], [many[1:], [5]]),
            "min_new_tokens": ("5", 1.5),
            "stop_strings": (5, [""], [["a"]], "a\0", ["a"] * 65, "a" * 1025),
        }
        for key, wrong in values.items():
            for index, value in enumerate(wrong):
                with self.subTest(key, index=index):
                    self.write(**{key: value})
                    self.assert_refused(self.model, f"generation_config.json:1: {key}")
