"""config.json as users really have it: other spellings mean the same, and mistakes are named."""

import codecs
import json
import re

from folder_case import LFS_POINTER, FolderCase

CONFIG = "config.json"
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


class Spellings(FolderCase):
    def check(self, fixture, **changes):
        with self.subTest(fixture, **changes):
            model = self.copy(fixture)
            model.configure(**changes)
            self.assert_right(model)

    def test_what_editors_save(self):
        for encoding, newline in (
            ("utf-8-sig", "\n"),
            ("utf-8", "\r\n\r\n"),
            ("utf-8-sig", "\r\n\t"),
            ("utf-16", "\r\n"),
        ):
            with self.subTest(encoding, newline=newline):
                model = self.copy("llama-shards")
                for name in (CONFIG, "model.safetensors.index.json"):
                    path = model.folder / name
                    path.write_bytes(path.read_text().replace("\n", newline).encode(encoding))
                self.assert_right(model)

    def test_big_endian_utf16(self):
        model = self.copy()
        path = model.folder / CONFIG
        path.write_bytes(codecs.BOM_UTF16_BE + path.read_text().encode("utf-16-be"))
        self.assert_right(model)

    def test_null_sizes_are_derived(self):
        self.check("llama-small-heads", head_dim=None)
        self.check("llama-biases", num_key_value_heads=None)

    def test_null_options_are_off(self):
        self.check("phi3-fused", quantization_config=None, eos_token_id=None, rope_parameters=None)

    def test_transformers_saves_its_default_rotary_share_beside_the_real_one(self):
        self.check("qwen3.5-moe", partial_rotary_factor=0.25)

    def test_the_dtype_is_only_a_hint(self):
        for dtype in ("float32", "float16", "auto", None):
            self.check("llama-odd-heads", torch_dtype=dtype)
            self.check("qwen3-mixed", dtype=dtype)

    def test_pythons_infinity_and_nan(self):
        limits = [float("inf"), float("-inf"), float("nan"), {"__float__": "Infinity"}]
        self.check("llama-biases", unused_limits=limits)

    def test_rope_kinds_under_the_older_key(self):
        for fixture, scaling in (("yarn", YARN), ("llama3-rope", LLAMA3)):
            older = {key.removeprefix("rope_"): value for key, value in scaling.items()}
            self.check(fixture, rope_scaling=older)
            self.check(fixture, rope_scaling=older | scaling)

    def test_both_rope_spellings_in_agreement(self):
        self.check("yarn", rope_parameters=YARN | {"rope_theta": 50000})

    def test_rope_theta_beside_parameters_that_lack_it(self):
        self.check("yarn", rope_scaling=None, rope_parameters=YARN)

    def test_null_yarn_options_take_their_defaults(self):
        self.check("yarn", rope_scaling=YARN | {"attention_factor": None, "beta_fast": None})

    def test_a_null_yarn_factor_is_the_ratio_of_the_contexts(self):
        self.check("yarn", rope_scaling=YARN | {"factor": None})

    def test_rotary_dim_alone(self):
        self.check("minimax-m2", partial_rotary_factor=None)

    def test_phi3s_older_names_for_longrope(self):
        path = self.copy("phi3-longrope").folder / CONFIG
        scaling = json.loads(path.read_text())["rope_scaling"]
        for kind in ("su", "yarn"):
            self.check("phi3-longrope", rope_scaling=scaling | {"type": kind})

    def test_positions_for_images_change_nothing(self):
        sections = {"mrope_section": [8, 12, 12], "mrope_interleaved": True}
        self.check("llama-biases", rope_scaling={"rope_type": "default"} | sections)

    def test_no_scaling_spelt_out(self):
        for scaling in ({}, {"rope_type": "default"}):
            self.check("llama-biases", rope_scaling=scaling)

    def test_a_window_that_covers_the_prompt(self):
        self.check("mistral-no-window", sliding_window=53)

    def test_overrides_that_change_nothing(self):
        self.check("llama-biases", is_causal=True, per_layer_config={})

    def test_both_spellings_of_an_endless_time_step(self):
        for limit in (float("inf"), {"__float__": "Infinity"}):
            self.check("nemotron-latent-moe", time_step_limit=[0.0, limit])


class Details(FolderCase):
    def test_the_resolved_rope(self):
        for fixture, line in (
            ("yarn-parameters", "yarn, theta 50000, factor 4, 128 channels, scale 1.13863"),
            ("llama3-rope", "llama3, theta 50000, factor 8, 64 channels, scale 1"),
            ("phi3-partial-rotary", "default, theta 50000, factor 1, 72 channels, scale 1"),
        ):
            self.assertIn(f"RoPE: {line}\n", self.details(self.copy(fixture)))

    def defaults_shown(self, model):
        shown = r"config.json has no (\w+); the family's default is (.*)"
        return sorted(" ".join(pair) for pair in re.findall(shown, self.details(model)))

    def test_each_default_that_is_used_is_shown_once(self):
        model = self.copy("nemotron-defaults")
        with model.json_file(CONFIG) as config:
            del config["eos_token_id"]
        wanted = ["conv_kernel 4", "eos_token_id 2", "layer_norm_epsilon 1e-05", "n_group 1"]
        wanted += ["norm_topk_prob true", "routed_scaling_factor 1", "topk_group 1"]
        self.assertEqual(self.defaults_shown(model), wanted)
        self.assertEqual(self.defaults_shown(self.copy("mixtral-stacked")), ["rope_theta 1000000"])
        read_twice = self.defaults_shown(self.copy("mistral-default-window"))
        self.assertEqual(read_twice, ["sliding_window 4096"])

    def test_no_default_is_shown_for_a_key_that_is_respelt_or_idle(self):
        for fixture in ("qwen3-mixed", "nemotron-hybrid"):
            self.assertEqual(self.defaults_shown(self.copy(fixture)), [])


class Mistakes(FolderCase):
    def check(self, *patterns, fixture="qwen3-wide-heads", **changes):
        with self.subTest(fixture, **changes):
            model = self.copy(fixture)
            model.configure(**changes)
            self.assert_refused(model, CONFIG, *patterns)

    def test_no_config(self):
        model = self.copy()
        (model.folder / CONFIG).unlink()
        self.assert_refused(model, CONFIG)

    def test_text_that_is_no_config(self):
        for name, text, pattern in (
            (CONFIG, "", ""),
            (CONFIG, "[]", "object"),
            (CONFIG, "{}", "model_type"),
            (CONFIG, '{\n "model_type": "llama",\n "vocab_size": 12x\n}', r"json:3:\d+"),
            (CONFIG, '{"a": ' * 100_000, "deep|nest"),
            (CONFIG, LFS_POINTER, "lfs"),
            ("generation_config.json", '{\n"top_k": ', "json:2"),
            ("generation_config.json", '{"eos_token_id": "two"}', "eos_token_id"),
            ("generation_config.json", '{"do_sample": true, "temperature": -1}', "temperature"),
        ):
            with self.subTest(name, text=text[:40]):
                model = self.copy()
                (model.folder / name).write_text(text)
                self.assert_refused(model, name, pattern)

    def test_what_is_not_supported_is_named(self):
        self.check("gemma9", model_type="gemma9", architectures=["Gemma9ForCausalLM"])
        self.check("hqq", quantization_config={"quant_method": "hqq", "nbits": 4})
        self.check("gelu", hidden_act="gelu")
        self.check("chunked_attention", layer_types=["full_attention", "chunked_attention"])
        for kind in ("dynamic", "helix"):
            self.check(kind, rope_scaling={"type": kind, "factor": 2.0})
            self.check(kind, fixture="qwen3-mixed", rope_parameters={"rope_type": kind})

    def test_transformers_overrides_are_named(self):
        for key, value in (
            ("is_causal", False),
            ("per_layer_config", {"1": {"skip": ["mlp"]}}),
            ("configuration_files", ["config.5.0.0.json"]),
        ):
            self.check(key, **{key: value})

    def test_phi3s_yarn_is_longrope(self):
        for kind in ("yarn", "su"):
            self.check("longrope", fixture="phi3-fused", rope_scaling=YARN | {"rope_type": kind})

    def test_longropes_lists(self):
        lists = {"type": "longrope", "short_factor": [1] * 6, "long_factor": [2] * 6}
        for key, value in (
            ("short_factor", [1] * 5),
            ("long_factor", [0] * 6),
            ("long_mscale", 1.2),
            ("original_max_position_embeddings", 17),
        ):
            self.check(key, fixture="phi3-longrope", rope_scaling=lists | {key: value})

    def test_what_a_family_could_have_and_we_lack(self):
        for fixture, key, value in (
            ("gemma3", "attn_logit_softcapping", 50.0),
            ("gemma3", "use_bidirectional_attention", True),
            ("gemma3", "hidden_activation", "gelu"),
            ("gemma3", "rope_parameters", {"rope_type": "default"}),
            ("gemma4-moe", "use_bidirectional_attention", "all"),
            ("gemma4-moe", "per_layer_config", {"1": {"sliding_window": 4}}),
            ("gemma4-moe", "per_layer_config", {"2": {"head_dim": 4}}),
            ("gemma4-small", "per_layer_config", {"2": {"head_dim": 4}}),
            ("gemma4-small", "num_kv_shared_layers", 3),
            ("minimax-m2", "rotary_dim", 16),
            ("minimax-m2", "use_qk_norm", False),
            ("minimax-m2", "attn_type_list", [1, 0]),
            ("minimax-m2", "shared_intermediate_size", 8),
        ):
            self.check(key, fixture=fixture, **{key: value})

    def test_bad_sizes(self):
        for key in (
            "vocab_size",
            "hidden_size",
            "intermediate_size",
            "num_hidden_layers",
            "num_attention_heads",
            "num_key_value_heads",
            "head_dim",
            "max_position_embeddings",
        ):
            for value in (0, -4, 2.5, "8", True, 1 << 40, float("nan")):
                self.check(key, **{key: value})

    def test_a_vast_model_is_refused_before_it_is_built(self):
        self.check("num_hidden_layers", num_hidden_layers=2_000_000_000)
        self.check("head", num_attention_heads=1 << 30, num_key_value_heads=1 << 30)

    def test_bad_numbers(self):
        for key in ("rms_norm_eps", "rope_theta"):
            for value in (-1, float("inf"), float("nan")):
                self.check(key, **{key: value})
            self.check(key, "without quotes", **{key: "1e-5"})

    def test_values_of_the_wrong_kind(self):
        for key, value in (
            ("model_type", 3),
            ("tie_word_embeddings", "false"),
            ("attention_bias", "no"),
            ("rope_scaling", "yarn"),
            ("layer_types", "full_attention"),
            ("eos_token_id", [2, "3"]),
        ):
            self.check(key, **{key: value})

    def test_values_that_do_not_fit_together(self):
        self.check("num_key_value_heads", num_key_value_heads=3)
        self.check("layer_types", layer_types=["full_attention"])
        self.check("head_dim", head_dim=127)
        self.check("sliding_window", fixture="mistral-window", sliding_window=-5)
        self.check("partial_rotary_factor", fixture="phi3-fused", partial_rotary_factor=1.5)

    def test_incomplete_rope_scaling(self):
        self.check("factor", rope_scaling={"rope_type": "linear"})
        self.check("factor", rope_scaling=YARN | {"factor": 0})
        self.check("low_freq_factor", rope_scaling=LLAMA3 | {"low_freq_factor": None})

    def test_rope_spellings_that_conflict(self):
        self.check("rope_theta", rope_parameters={"rope_type": "default", "rope_theta": 10000.0})
        self.check("factor.*conflict", fixture="yarn", rope_parameters=YARN | {"factor": 2.0})
        self.check("rope_type.*conflict", fixture="yarn", rope_parameters=LLAMA3)
        self.check("rope_type.*conflict", rope_scaling=YARN | {"type": "linear"})
        self.check("rope_theta.*conflict", fixture="yarn", rope_parameters=YARN | {"rope_theta": 9})
        self.check("rotary_factor.*conflict", fixture="qwen3.5-moe", partial_rotary_factor=1.0)
        self.check("beta_fast.*conflict", fixture="yarn-beta", rope_parameters={"beta_fast": 4})
        self.check("hides.*truncate", fixture="yarn", rope_parameters=YARN | {"truncate": False})
        self.check("hides.*rotary", fixture="yarn", rope_parameters={"partial_rotary_factor": 0.5})

    def test_lists_that_conflict(self):
        self.check("mamba_dt_limit.*conflict", fixture="nemotron-hybrid", mamba_dt_limit=[0.25, 2])
