"""Text models inside vision models."""

import array
import json

from folder_case import FolderCase

from command import INFER
from model_copy import Tensor

INSIDE = ("model.language_model.", "lm_head.", "model.visual.")
OUTSIDE = ("language_model.model.", "language_model.lm_head.", "vision_tower.")


def transposed(tensor):
    """Of BF16 matrices, one for each expert."""
    experts, rows, columns = tensor.shape
    values, turned = array.array("H", tensor.data), array.array("H")
    for first in range(0, len(values), rows * columns):
        for column in range(columns):
            turned += values[first + column : first + rows * columns : columns]
    return Tensor(tensor.dtype, [experts, columns, rows], turned.tobytes())


class Wrappers(FolderCase):
    def wrapped(self, fixture, model_type, names, text_type=None):
        model = self.copy(fixture)
        body, head, vision = names
        with model.json_file("config.json") as config:
            text = dict(config)
            del text["model_type"]
            text |= {"model_type": text_type} if text_type else {}
            config.clear()
            tied = text.pop("tie_word_embeddings", False)
            config.update(model_type=model_type, text_config=text, tie_word_embeddings=tied)
        with model.tensors() as tensors:
            for name in list(tensors):
                start, rest = name.split(".", 1)
                tensors[(body if start == "model" else head) + rest] = tensors.pop(name)
            tensors[vision + "patch.weight"] = Tensor("I64", [1], bytes(8))
        return model

    def test_either_naming_loads_and_vision_tensors_are_left_alone(self):
        for names in (INSIDE, OUTSIDE):
            for fixture, model_type in (
                ("qwen3-wide-heads", "qwen3_vl"),
                ("mistral-window", "mistral3"),
                ("llama4", "llama4"),
            ):
                with self.subTest(model_type, names=names):
                    said = self.assert_right(self.wrapped(fixture, model_type, names))
                    self.assertNotIn("warning", said)

    def test_the_experts_of_qwen3_vl_may_be_stored_either_way_round(self):
        model = self.wrapped("qwen3-moe-stacked", "qwen3_vl_moe", INSIDE, "qwen3_vl_moe_text")
        self.assert_right(model)
        with model.tensors() as tensors:
            tensors |= {name: transposed(t) for name, t in tensors.items() if "experts" in name}
        self.assert_right(model)

    def test_with_no_word_on_ties_mistral3_takes_the_head_that_the_files_have(self):
        model = self.wrapped("mistral-window", "mistral3", OUTSIDE)
        with model.json_file("config.json") as config:
            del config["tie_word_embeddings"]
        self.assertNotIn("warning", self.assert_right(model))
        with model.tensors() as tensors:
            tensors.pop(OUTSIDE[1] + "weight", None)
        self.assertNotIn("warning", self.details(model))

    def test_the_head_is_found_when_the_logits_are_capped_after_it(self):
        model = self.wrapped("gemma4-moe", "mistral3", OUTSIDE, "gemma4_text")
        with model.json_file("config.json") as config:
            del config["tie_word_embeddings"]
            config["text_config"]["tie_word_embeddings"] = False
        self.assert_right(model)

    def test_end_tokens_count_at_either_level(self):
        model = self.wrapped("qwen3-wide-heads", "qwen3_vl", INSIDE)
        prompt, wanted = model.fixture.greedy_prompt, model.fixture.greedy_tokens
        model.configure(eos_token_id=[wanted[0]])
        flags = ("--tokens", json.dumps(prompt), "--dtype", "float32", "--device", "cpu", "--json")
        reply = INFER.run("--model", model.folder, *flags, "--max-tokens", 3)
        self.assertEqual(json.loads(reply.stdout)["finish_reason"], "eos")

    def test_a_plan_shows_the_published_names(self):
        model = self.wrapped("qwen3-wide-heads", "qwen3_vl", OUTSIDE)
        plan = INFER.run("plan", "--model", model.folder, "--tp", 2, "--json").stdout
        self.assertIn("model.language_model.layers.0.self_attn.q_proj", plan)

    def test_a_text_model_that_is_missing_or_unknown_is_refused(self):
        model = self.wrapped("qwen3-wide-heads", "mistral3", OUTSIDE, "unheard_of")
        self.assert_refused(model, "unheard_of")
        model.configure(text_config=None)
        self.assert_refused(model, "needs text_config")

    def test_a_wrapper_that_names_other_config_files_is_refused(self):
        model = self.wrapped("qwen3-wide-heads", "qwen3_vl", INSIDE)
        model.configure(configuration_files=["config.5.0.0.json"])
        self.assert_refused(model, "configuration_files")
