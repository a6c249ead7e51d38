"""What the tests of hardware, estimates and the search share."""

import json
from pathlib import Path
from typing import Any

import fixtures
from cli_case import CommandCase
from command import INFER

SHAPES = fixtures.ROOT / "configs/shapes"


Config = dict[str, Any]


def dense(family: str, hidden: int, layers: int, heads: int, width: int, vocabulary: int) -> Config:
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


def slow_cards(count: int, latency: str, bandwidth: str = "20GB/s") -> str:
    return f"gpus: {count}xL40S\nlink: {{latency: {latency}, bandwidth: {bandwidth}}}\n"


class SearchCase(CommandCase):
    def model(self, config: Config | Path) -> Path:
        if not isinstance(config, dict):
            return config
        (self.scratch / "config.json").write_text(json.dumps(config))
        return self.scratch

    def hardware(self, text: str) -> str | Path:
        """A list of cards as it is, or the path of a file with this text."""
        if "\n" not in text:
            return text
        (self.scratch / "hardware.yaml").write_text(text)
        return self.scratch / "hardware.yaml"

    def words(self, config: Config | Path, hardware: str, *flags: object) -> tuple[object, ...]:
        return (
            "plan",
            "--model",
            self.model(config),
            "--hardware",
            self.hardware(hardware),
            *flags,
        )

    def plan(self, config: Config | Path, hardware: str, *flags: object) -> Any:
        return json.loads(INFER.run(*self.words(config, hardware, *flags), "--json").stdout)

    def estimate(self, config: Config | Path, hardware: str, *flags: object) -> Any:
        return self.plan(config, hardware, *flags)["estimate"]

    def search(self, config: Config | Path, hardware: str, *flags: object) -> Any:
        return self.plan(config, hardware, "--search", *flags)["search"]
