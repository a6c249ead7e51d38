"""Runs grammar_walk on small vocabularies, whose tokens cut across JSON's parts."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from command import BUILD
from pinned_package import site_packages

Json = dict[str, Any]

WORDS = [
    *('{"', '":', '":"', '","', '"}', '"]', '":{"', '"},{"', '":[]', '":"","', '":1,"a":'),
    *('a":1,"a"', '"a","a"', "1,1", "},", "],", ", ", ": ", "  ", "\n  ", '\\"', "\\n", "\\u"),
    *("true", "null", "00", "10", "99", ".5", "-0", "e1", "ab", "abc", "abcde", "aaa", " a"),
    *("  a", "a b", "é", "éé", "日本", "😀", "x" * 33, "x" * 40, "y" * 12),
]
FRAGMENTS = [b"\xe6\x97", b"\xa5\xe6", b'\xa9"', b"a\xc3", b"\xed\xa0", b"\xc0\x80"]
TOKENS = [bytes([byte]) for byte in range(256)] + [word.encode() for word in WORDS] + FRAGMENTS
END = len(TOKENS)


def use_package(pinned: str) -> None:
    sys.path.append(str(site_packages(pinned)))


def byte_level() -> Json:
    shown = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    letters = {byte: chr(byte) for byte in shown}
    letters |= {byte: chr(0x100 + i) for i, byte in enumerate(sorted({*range(256)} - {*shown}))}
    vocabulary = {"".join(letters[byte] for byte in token): i for i, token in enumerate(TOKENS)}
    step = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    model: Json = {"type": "BPE", "vocab": vocabulary, "merges": []}
    return {"model": model, "pre_tokenizer": step, "decoder": step}


def byte_fallback() -> Json:
    """As Llama 2's: it has some characters twice, and drops a text's first space."""
    names = [f"<0x{byte:02X}>" for byte in range(256)]
    names += [word.replace(" ", "▁") for word in WORDS] + list('▁a"{1,')
    model: Json = {"type": "BPE", "vocab": {name: i for i, name in enumerate(names)}, "merges": []}
    steps = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ]
    return {
        "model": model | {"byte_fallback": True},
        "decoder": {"type": "Sequence", "decoders": steps},
    }


def walk(requests: list[Json], tokenizer: Json | None = None) -> list[Json]:
    end = {"id": END, "content": "</s>", "special": True}
    with tempfile.TemporaryDirectory() as folder:
        files = {
            "tokenizer.json": (tokenizer or byte_level()) | {"added_tokens": [end]},
            "tokenizer_config.json": {"eos_token": "</s>"},
        }
        for name, content in files.items():
            Path(folder, name).write_text(json.dumps(content))
        done = subprocess.run(
            [BUILD / "tests/grammar/grammar_walk", folder, str(END + 3)],
            input="".join(json.dumps(request) + "\n" for request in requests).encode(),
            capture_output=True,
            check=False,
        )
    answers = [json.loads(line) for line in done.stdout.split(b"\n")[:-1]]
    if done.returncode != 0:
        raise AssertionError(f"{done.stderr.decode(errors='replace')} {requests[len(answers)]}")
    return answers
