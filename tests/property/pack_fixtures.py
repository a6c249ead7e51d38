"""Saves each scheme of packers.py on some small fixtures, in the folder that it is given."""

import itertools
import shutil
import sys
from pathlib import Path

import fixtures
from model_copy import WEIGHTS, read_safetensors
from packers import RECIPES

FAMILIES = (
    "deepseek-v3",
    "nemotron-hybrid",
    "qwen3-next",
    "glm4-moe",
    "gemma3",
    "qwen3.5-moe",
    "phi3-longrope",
    "glm-sparse",
    "minimax-m2",
    "qwen3-mixed",
    "gemma4-moe",
)
FAMILIES_FOR_A_SCHEME = 2


def main(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    families = itertools.cycle(map(fixtures.named, FAMILIES))
    for name, recipe in RECIPES.items():
        for fixture in itertools.islice(families, FAMILIES_FOR_A_SCHEME):
            tensors = read_safetensors(fixture.folder / WEIGHTS)
            packed, _ = recipe.apply(fixture.config, tensors)
            saved = packed.save(folder / f"{name} {fixture.name}".replace(" ", "-"))
            for file in fixture.folder.glob("tokenizer*.json"):
                shutil.copy(file, saved)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
