"""Copies of the fixtures, to edit into the folders that users really have."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fixtures import Fixture

WEIGHTS = "model.safetensors"
LENGTH_BYTES = 8  # a safetensors file starts with its header's length


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: list[int]
    data: bytes


def split_safetensors(raw: bytes) -> tuple[dict[str, Any], bytes]:
    """The header and the data."""
    end = LENGTH_BYTES + int.from_bytes(raw[:LENGTH_BYTES], "little")
    return json.loads(raw[LENGTH_BYTES:end]), raw[end:]


def join_safetensors(header: bytes, data: bytes) -> bytes:
    return len(header).to_bytes(LENGTH_BYTES, "little") + header + data


def read_safetensors(path: Path) -> dict[str, Tensor]:
    header, data = split_safetensors(path.read_bytes())
    header.pop("__metadata__", None)
    return {
        key: Tensor(entry["dtype"], entry["shape"], data[slice(*entry["data_offsets"])])
        for key, entry in header.items()
    }


def header_of(tensors: dict[str, Tensor]) -> dict[str, Any]:
    header, end = {}, 0
    for key, tensor in tensors.items():
        offsets = [end, end + len(tensor.data)]
        header[key] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
        end += len(tensor.data)
    return header


def write_safetensors(path: Path, tensors: dict[str, Tensor]) -> None:
    data = b"".join(tensor.data for tensor in tensors.values())
    path.write_bytes(join_safetensors(json.dumps(header_of(tensors)).encode(), data))


class ModelCopy:
    """A fixture's files in `folder`, which must not exist yet. `with` blocks save as they end."""

    def __init__(self, fixture: Fixture, folder: Path) -> None:
        self.fixture = fixture
        self.folder = folder
        shutil.copytree(fixture.folder, folder)

    def configure(self, **changes: object) -> None:
        with self.json_file("config.json") as config:
            config.update(changes)

    def start_texts_with(self, token: str, token_id: int) -> None:
        """Makes the tokenizer add that token as a BOS."""
        with self.json_file("tokenizer.json") as tokenizer:
            tokenizer["post_processor"] = {
                "type": "TemplateProcessing",
                "single": [{"SpecialToken": {"id": token}}, {"Sequence": {"id": "A"}}],
                "special_tokens": {token: {"id": token, "ids": [token_id], "tokens": [token]}},
            }

    @contextmanager
    def json_file(self, name: str) -> Iterator[dict[str, Any]]:
        """The file's object, which starts empty if there is no such file."""
        path = self.folder / name
        content = json.loads(path.read_text()) if path.exists() else {}
        yield content
        path.write_text(json.dumps(content, indent=2))

    @contextmanager
    def header(self, name: str = WEIGHTS) -> Iterator[dict[str, Any]]:
        """A safetensors file's header. The data stays as it is."""
        path = self.folder / name
        header, data = split_safetensors(path.read_bytes())
        yield header
        path.write_bytes(join_safetensors(json.dumps(header).encode(), data))

    @contextmanager
    def tensors(self, name: str = WEIGHTS) -> Iterator[dict[str, Tensor]]:
        """A safetensors file's tensors, which are saved as a well-formed file."""
        tensors = read_safetensors(self.folder / name)
        yield tensors
        write_safetensors(self.folder / name, tensors)
