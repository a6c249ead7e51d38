"""A model that recites: its next token depends only on the last one.

Its layers add nothing, each token of the script has an axis of the embedding to itself, and the
output matrix maps that axis to the next token.
"""

import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from server_case import FIXTURE

from model_copy import ModelCopy, Tensor

END_TOKEN = 2
ONE = struct.pack("<f", 1)[2:]  # in bfloat16
HALF = struct.pack("<f", 0.5)[2:]
ZERO = bytes(2)


def matrix(rows: int, columns: int, values: Mapping[tuple[int, int], bytes]) -> Tensor:
    cells = (values.get((i, j), ZERO) for i in range(rows) for j in range(columns))
    return Tensor("BF16", [rows, columns], b"".join(cells))


def respell(text: str) -> str:
    """As a byte-level vocabulary does, for printable ASCII and line ends."""
    return text.replace(" ", "Ġ").replace("\n", "Ċ")


def write_scripted_model(
    folder: Path,
    scripts: Mapping[str, Sequence[str]],
    special: Sequence[str] = (),
    skippable: Sequence[str] = (),
) -> Path:
    """After a prompt that ends with a key, which is one character, it says that key's pieces.

    In place of a skippable piece, its second choice is the one after that.
    """
    model = ModelCopy(FIXTURE, folder)
    steps: list[tuple[int, int]] = []
    with model.json_file("tokenizer.json") as tokenizer:
        vocabulary = tokenizer["model"]["vocab"]
        for cue, pieces in scripts.items():
            tokens = [vocabulary[respell(cue)]]
            for piece in map(respell, pieces):
                assert piece not in vocabulary, f"{piece} is already a token"
                tokens.append(vocabulary.setdefault(piece, len(vocabulary)))
            steps += zip(tokens, [*tokens[1:], END_TOKEN], strict=True)
        for text in special:
            tokenizer["added_tokens"].append(
                {"id": vocabulary[text], "content": text, "special": True}
            )

    rows, width = len(vocabulary), FIXTURE.config["hidden_size"]
    model.configure(vocab_size=rows, tie_word_embeddings=False)
    with model.tensors() as tensors:
        for name, tensor in tensors.items():
            tensors[name] = Tensor("BF16", tensor.shape, bytes(len(tensor.data)))
        tensors["model.norm.weight"] = Tensor("BF16", [width], ONE * width)
        embedding = {(token, axis): ONE for axis, (token, _) in enumerate(steps)}
        head = {(token, axis): ONE for axis, (_, token) in enumerate(steps)}
        for axis, (_, token) in enumerate(steps):
            if token in (vocabulary[respell(piece)] for piece in skippable):
                head[dict(steps)[token], axis] = HALF
        tensors["model.embed_tokens.weight"] = matrix(rows, width, embedding)
        tensors["lm_head.weight"] = matrix(rows, width, head)
    return folder
