"""--hf-overrides gives the model that editing config.json would."""

import json

from folder_case import FolderCase

import fixtures
from command import IN_FLOAT32, INFER

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
LINEAR = {"type": "linear", "factor": 2}
THETA = 50000.0


def overriding(**keys):
    return "--hf-overrides", json.dumps(keys)


class Overrides(FolderCase):
    def assert_logits_of(self, name, folder, *flags):
        """They are those that transformers gives for that fixture's own config.json."""
        fixture = fixtures.named(name)
        fixture.check(IN_FLOAT32.logits(folder, fixture.tokens, "--tp", 2, *flags), float32=True)

    def with_rope(self, **keys):
        model = self.copy("yarn")
        with model.json_file("config.json") as config:
            del config["rope_theta"], config["rope_scaling"]
            config.update(keys)
        return model

    def test_either_spelling_of_the_scaling_replaces_either(self):
        for in_file in (
            {"rope_theta": THETA},
            {"rope_theta": THETA, "rope_scaling": {**LINEAR, "attention_factor": 3}},
            {"rope_parameters": {**LINEAR, "rope_theta": THETA}},
        ):
            folder = self.with_rope(**in_file).folder
            for flags in ("--rope-scaling", json.dumps(YARN)), overriding(rope_parameters=YARN):
                with self.subTest(in_file=in_file, flags=flags):
                    self.assert_logits_of("yarn", folder, *flags)

    def test_theta_is_replaced_wherever_it_stands(self):
        inside = self.with_rope(rope_parameters={**YARN, "rope_theta": 7}).folder
        self.assert_logits_of("yarn", inside, "--rope-theta", THETA)
        beside = self.with_rope(rope_theta=7).folder
        whole = {**YARN, "rope_theta": THETA}
        self.assert_logits_of("yarn", beside, *overriding(rope_parameters=whole))

    def test_null_turns_the_scaling_off(self):
        folder = fixtures.named("yarn-parameters").folder
        self.assert_logits_of("qwen3-wide-heads", folder, *overriding(rope_scaling=None))
        said = self.details(self.copy("gpt-oss"), *overriding(rope_scaling=None))
        self.assertIn("RoPE: default", said)

    def test_in_gemma_plain_keys_are_for_the_layers_with_full_attention(self):
        model = self.copy("gemma3-parameters")
        with model.json_file("config.json") as config:
            config["rope_parameters"]["full_attention"] = {**LINEAR, "rope_theta": 5}
        flags = ("--rope-theta", 7000, "--rope-scaling", json.dumps(YARN))
        self.assert_logits_of("gemma3-parameters", model.folder, *flags)

    def test_text_config_is_merged_key_by_key(self):
        model = self.with_rope(rope_theta=THETA, rope_scaling={**YARN, "factor": 2})
        nested = overriding(text_config={"rope_parameters": {"type": "yarn", "factor": 4}})
        self.assert_logits_of("yarn", model.folder, *nested)
        with model.json_file("config.json") as config:
            text = config | {"model_type": "qwen3_vl_text"}
            config.clear()
            config.update(model_type="qwen3_vl", text_config=text)
        with model.tensors() as tensors:
            for name in [name for name in tensors if name.startswith("model.")]:
                tensors[name.replace("model.", "model.language_model.", 1)] = tensors.pop(name)
        self.assert_logits_of("yarn", model.folder, *nested)
        self.assert_logits_of("yarn", model.folder, "--rope-scaling", json.dumps(YARN))

    def test_the_plan_and_the_end_tokens_are_those_of_an_edited_file(self):
        model = self.copy()
        fixture = model.fixture
        changes = {
            "rope_scaling": {**YARN, "original_max_position_embeddings": 512},
            "eos_token_id": fixture.greedy_tokens[1],
            "base_model_tp_plan": {"layers.*.mlp.down_proj": "gather"},
        }
        model.configure(**changes)

        def results(folder, *flags):
            words = ("plan", folder, "--tp", 2, "--memory", "4GB", "--json", *flags)
            plan = json.loads(INFER.run(*words).stdout) | {"model": None}
            return plan, IN_FLOAT32.greedy(folder, fixture.greedy_prompt, "--max-tokens", 8, *flags)

        plan, reply = results(fixture.folder, *overriding(**changes))
        self.assertEqual((plan, reply), results(model.folder))
        self.assertEqual(plan["fit"]["max_context"], 2048)
        self.assertNotEqual(plan["modules"], results(fixture.folder)[0]["modules"])

    def test_a_key_that_may_be_mistyped(self):
        said = self.details(self.copy(), *overriding(rope_scalling=YARN, rms_norm_eps=0.5))
        self.assertEqual(said.count("warning"), 1)
        self.assertIn('config.json has no "rope_scalling"', said)

    def test_refusals(self):
        for keys, status, cause in (
            ({"rope_scaling": {"type": "dynamic"}}, 1, 'as overridden: RoPE type "dynamic"'),
            ({"architectures": ["Qwen3ForSequenceClassification"]}, 1, "does not generate text"),
            ({"transformers_weights": "other.safetensors"}, 1, "cannot be overridden"),
            ({"text_config": 1}, 2, "must be an object"),
            (dict.fromkeys(map(str, range(257))), 2, "limit of 256 keys"),
        ):
            done = INFER.attempt("plan", fixtures.named("yarn").folder, *overriding(**keys))
            self.assertEqual(done.returncode, status, done.stderr)
            self.assertIn(cause, done.stderr)
