"""What the tests of hardware, estimates and the search share."""

import json

import fixtures
from cli_case import CommandCase
from command import INFER

SHAPES = fixtures.ROOT / "configs/shapes"


def dense(family, hidden, layers, heads, width, vocabulary):
    return {
        "model_type": family,
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "intermediate_size": width,
        "vocab_size": vocabulary,
        "max_position_embeddings": 131072,
    }


LLAMA_8B = dense("llama", 4096, 32, 32, 14336, 128256)
QWEN3_32B = dense("qwen3", 5120, 64, 64, 25600, 151936)
# Few layers plan quickly.
SHALLOW = {**LLAMA_8B, "num_hidden_layers": 8, "vocab_size": 32000}
MIXTRAL = {**SHALLOW, "model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}


def slow_cards(count, latency, bandwidth="20GB/s"):
    return f"gpus: {count}xL40S\nlink: {{latency: {latency}, bandwidth: {bandwidth}}}\n"


class SearchCase(CommandCase):
    def model(self, config):
        if not isinstance(config, dict):
            return config
        (self.scratch / "config.json").write_text(json.dumps(config))
        return self.scratch

    def hardware(self, text):
        """A list of cards as it is, or the path of a file with this text."""
        if "\n" not in text:
            return text
        (self.scratch / "hardware.yaml").write_text(text)
        return self.scratch / "hardware.yaml"

    def words(self, config, hardware, *flags):
        return ("plan", "--model", self.model(config), "--hardware", self.hardware(hardware), *flags)

    def plan(self, config, hardware, *flags):
        return json.loads(INFER.run(*self.words(config, hardware, *flags), "--json").stdout)

    def estimate(self, config, hardware, *flags):
        return self.plan(config, hardware, *flags)["estimate"]

    def search(self, config, hardware, *flags):
        return self.plan(config, hardware, "--search", *flags)["search"]
