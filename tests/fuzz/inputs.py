"""Each fuzzer's first inputs and its dictionary, made from the project's own files."""

import base64
import json
import re
import runpy
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from model_copy import header_of
from packers import RECIPES

ROOT = Path(__file__).resolve().parents[2]
C_STRING = re.compile(r"""'"'|"((?:[^"\\\n]|\\.)*)\"""")
LONGEST_WORD = 40
JSON_WORDS = ("null", "true", "false", "[]", "{}", "-1", "1e99", "NaN", "16777216", "2147483648")
JSON_PIECES = ("1,", ",0", '"a",', "[1],", "\\n")
ODD_TEXT = ("\\u0000", "\\ud83d", "\ufeff", "\u00e9", "\U0001f600")

TEXT = "Hello,  cafe\u0301\u0316 1234 <s>\n\u4e16\u754c's <|im_end|>"
CALL = {"type": "function", "function": {"name": "f", "arguments": '{"a": [1.5]}'}}
CHAT = {
    "messages": [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief"}]},
        {"role": "user", "content": "<|im_end|> \u00e9"},
        {"role": "assistant", "tool_calls": [CALL]},
    ],
    "tools": [{"type": "function", "function": {"name": "f", "parameters": {}}}],
    "chat_template_kwargs": {"opening": "<think>"},
}
PLAN_OPTIONS = {
    "head_dim": 128,
    "sharding_source": ["manual", "factory"],
    "sharding_dims": ["tp", "ep", "ssm"],
    "support_partial_config": True,
    "simple_shard_only": False,
    "dist_mapping": {"moe_ep": 2},
    "allreduce_strategy": "nccl",
    "manual_config": {"tp_plan": {"experts.*.up_proj": "colwise", "o_proj": "gather"}},
}
RARE_JINJA = (
    "{% with d = messages[0] %}{{ d.get('a'), d.values(), [1].count(1), d|string, d is sameas d }}"
    "{% endwith %}{{ raise_exception('a') }}"
)

Seeds = Iterator[tuple[str, ...]]  # each seed is the parts that its harness describes
Entries = list[tuple[str, Any]]  # of a safetensors header


def texts(*patterns: str) -> Iterator[str]:
    for pattern in patterns:
        for path in sorted(ROOT.glob(pattern)):
            yield path.read_text(encoding="utf-8")


def c_strings(*patterns: str) -> Iterator[str]:
    """The string literals of C files, with those that touch joined."""
    for source in texts(*patterns):
        for literal in C_STRING.findall(re.sub(r'(?<!\\)"\s+"', "", source)):
            raw = literal.encode().decode("unicode_escape").encode("latin-1", errors="ignore")
            yield raw.decode(errors="ignore")


def first_layer(folder: Path) -> Entries:
    """The header entries of a model's tensors, less those of its later layers."""
    entries: dict[str, Any] = {}
    for path in sorted(folder.glob("*.safetensors")):
        raw = path.read_bytes()
        entries |= json.loads(raw[8 : 8 + struct.unpack_from("<Q", raw)[0]])
    return [entry for entry in entries.items() if not re.search(r"layers\.[1-9]|^__", entry[0])]


def shard(entries: Entries) -> tuple[str, str]:
    """The header of a file that has these tensors, and the size of its data."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, entry in entries:
        first, last = entry["data_offsets"]
        header[name] = {**entry, "data_offsets": [end, end + last - first]}
        end += last - first
    return json.dumps(header), str(end)


def safetensors_seeds() -> Seeds:
    index = '{"weight_map": {"x": "a", "y": "b"}}'
    one_layer = {"num_hidden_layers": 1, "layers_block_type": ["mamba"]}
    for folder in sorted(ROOT.glob("tests/fixtures/models/*")):
        config = json.loads((folder / "config.json").read_text()) | one_layer
        entries = first_layer(folder)
        yield json.dumps(config), index, *shard(entries[::2]), *shard(entries[1::2])
        yield json.dumps(config | {"tie_word_embeddings": True}), index, *shard(entries), *shard([])
    for recipe in RECIPES.values():
        if not recipe.files:
            packed = recipe.apply()[0]
            entries = list(header_of(packed.tensors).items())
            yield json.dumps(packed.files["config.json"]), index, *shard(entries), *shard([])
    yield "{}", "", "\2" + "\0" * 7 + "{}"


def config_seeds() -> Seeds:
    sampling = '{"do_sample": true, "top_k": 5, "top_p": 0.9, "eos_token_id": [1, 2]}'
    for config in texts("tests/fixtures/*/*/config.json", "configs/shapes/*/config.json"):
        yield json.dumps({**json.loads(config), "num_hidden_layers": 2}), sampling
    for family in ("mixtral", "qwen3_moe"):
        plan = {"layers.*.self_attn.q_proj": "colwise"}
        yield (
            json.dumps({"model_type": family, "num_hidden_layers": 2, "base_model_tp_plan": plan}),
        )
    for recipe in RECIPES.values():
        files = recipe.apply()[0].files
        names = (
            "config.json",
            "generation_config.json",
            "hf_quant_config.json",
            "quantize_config.json",
        )
        yield tuple(json.dumps(files[name]) if name in files else "" for name in names)
    hybrid = {"hybrid_override_pattern": "M*-E", "time_step_limit": [0, 9], "moe_latent_size": 64}
    yield (json.dumps({"model_type": "nemotron_h", **hybrid}),)
    rope = {"rope_type": "yarn", "factor": 2, "rope_theta": 9}
    small = {"num_hidden_layers": 2, "rope_parameters": rope}
    overrides = json.dumps({"rope_scaling": rope, "rope_theta": 5, "text_config": small})
    for model_type in "qwen3", "qwen3_vl":
        whole = {"model_type": model_type, "text_config": small, **small}
        yield json.dumps(whole), "", "", "", overrides


def arguments_seeds() -> Seeds:
    file = "tp: 2\napi-key: [a, b]\nrope-scaling: {factor: 2.5}\nenable-lora: false\n"
    yield file, "serve", "a/b", "--max_model_len=25.6k", "--served-model-name", "a", "b", "-O3"
    yield "", "--hf-overrides.a.b", "[1]", "--override-generation-config", '{"top_k": -1}'
    yield "", "bench", "--tp", "1,2", "--limit-mm-per-prompt", "image=0,video=0", "--no-json"
    yield ('/system "a"\n/set parameter top_k=3\n/set --stop "b"\n/set\n/set defaults\n/reset\n/?',)


def plan_seeds() -> Seeds:
    for plan in texts("configs/*.yaml"):
        yield (re.sub(r"(?m)^\s*#.*\n", "", plan),)
    yield from ((text,) for text in c_strings("tests/plan/*.c") if "tp_plan" in text)
    for section in (PLAN_OPTIONS, {"custom_sharding_config": "plan.yaml"}):
        yield (json.dumps({"args": {"transforms": {"detect_sharding": section}}}),)
    cache = {"max_tokens": 64, "free_gpu_memory_fraction": 0.5, "dtype": "fp8"}
    yield (json.dumps({"moe_expert_parallel_size": 2, "max_seq_len": 9, "kv_cache_config": cache}),)


def hardware_seeds() -> Seeds:
    for text in texts("configs/hardware/*.yaml"):
        yield (re.sub(r"(?m)#.*$", "", text),)
    yield ("2xRTX4090, A100:40GiB",)
    rates = "bandwidth: [9GB/s, 40 Gbit/s], flops: 1.5TFLOPS"
    cpu = f"{{cores: 4, memory: 8GB, op_time: 2us, {rates}, kernels: {{int4: {{{rates}}}}}}}"
    yield (f"{{machines: [{{cpu: {cpu}, count: 2}}, {{cpu: here}}], network: ethernet-1g}}",)


def schema_seeds() -> Seeds:
    cases = runpy.run_path(str(ROOT / "tests/grammar/schema_cases.py"))
    yield from ((json.dumps(schema),) for schema, _, _ in cases["SHARED"] + cases["OURS"])


def regex_seeds() -> Seeds:
    yield from ((text,) for text in c_strings("src/grammar/formats.c"))
    yield (r"^(?!\.)(?=.*\d)(?<name>[^\W_]|\u{1f600}|\x2e){2,9}?\p{Lu}*(a|$){1,2}",)


def tokenizer_seeds() -> Seeds:
    for text in texts("tests/text/tokenizers/*/tokenizer.json", "tests/fixtures/*/tokenizer.json"):
        yield TEXT, json.dumps(json.loads(text), ensure_ascii=False), '{"eos_token": "</s>"}'
    yield TEXT, '{"model": {"type": "BPE", "vocab": {"l": 0, "ll": 1}, "merges": ["l l"]}}'
    names = ["tokenizer_config.json", "config.json", "special_tokens_map.json", "added_tokens.json"]
    recorded = json.loads(next(texts("tests/text/configs.json")))
    for case in recorded["cases"].values():
        tokenizer = next(texts(f"tests/text/tokenizers/{case['base']}/tokenizer.json"))
        beside = (json.dumps(case["files"][n]) if n in case["files"] else "" for n in names)
        yield recorded["text"], tokenizer, *beside
    tokens = [bytes([byte]) for byte in range(256)] + [b"ll", b"llo"]
    ranked = list(enumerate(base64.b64encode(token).decode() for token in tokens))
    added = {str(len(tokens)): {"content": "<s>", "special": True}}
    kimi = json.dumps({"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": added})
    yield TEXT, "", kimi, "", "", "", "".join(f"{token} {rank}\n" for rank, token in ranked)
    tekken = {
        "config": {
            "pattern": r"\p{L}+|\P{L}+",
            "default_num_special_tokens": 4,
            "default_vocab_size": 262,
        },
        "special_tokens": [
            {"rank": rank, "token_str": text} for rank, text in enumerate(["<unk>", "<s>", "</s>"])
        ],
        "vocab": [{"rank": rank, "token_bytes": token} for rank, token in ranked],
    }
    yield TEXT, *[""] * 6, json.dumps(tekken)


def jinja_seeds() -> Seeds:
    yield RARE_JINJA, json.dumps([{**dict.fromkeys("abcdefghijklmnopqrst", 1), "role": "user"}])
    for template in texts("tests/*/*.jinja"):
        yield template, json.dumps(CHAT)
        yield "", json.dumps(CHAT), json.dumps({"chat_template": template, "bos_token": "<s>"})
    yield from ((text,) for text in c_strings("tests/text/*.c") if re.search("{[{%]", text))


def request_seeds() -> Seeds:
    options = {"model": "tiny", "n": 2, "stop": ["a"], "seed": 1, "top_p": 0.5, "stream": True}
    good = ("localhost:80", "https://app.example", "Bearer secret", "application/json", "9999")
    odd = ("[::1]:80", "null", "bearer  secret ", "Application/JSON; charset=utf-8", "1" * 21)
    yield json.dumps({**CHAT, **options, "logprobs": True, "top_logprobs": 2}), *good
    yield "", "box.example"
    results = '{"line": 1, "id": [1]}\n\n{"line": 3, "error": "a"}\r\n{"line": 4'
    yield '{"id": [1], "prompt": "a"}\n\n {\r\n{}', *good, results
    idle = {"tool_choice": "none", "response_format": {"type": "text"}, "modalities": ["text"]}
    yield (json.dumps({**CHAT, **idle}),)
    call = {"name": "f", "call_id": "1", "id": "1", "tool_use_id": "1", "arguments": "{}"}
    items = [
        {"type": kind, **call, "output": "a"} for kind in ("function_call", "function_call_output")
    ]
    yield (
        json.dumps({"instructions": "a", "input": items, "tools": [{"type": "function", **call}]}),
    )
    turns = [
        {"role": "assistant", "content": [{"type": "tool_use", **call, "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", **call, "content": "a"}]},
    ]
    yield (json.dumps({"system": "a", "messages": turns, "tools": [call]}),)
    for prompt in ("a", [1, 2], ["a", [3]]):
        yield json.dumps({"prompt": prompt, "echo": True, "max_tokens": 0, **options}), *odd


def reply_seeds() -> Seeds:
    """A lone byte from 0xf5 up stands for one of the harness's special tokens."""
    arguments = '{"s": "a\\"\\ud83d\\ude00}", "list": [1.5, {"a": null}]}'
    call = f'{{"name": "f", "arguments": {arguments}}}'
    deepseek = (
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
    )
    replies = {
        "": f"<tool_call>{call}</tool_call><tool_call>{call}",
        "<tool_call><parameter=": "<function=f>\n<parameter=maybe>\n[1, True]\n</parameter>\n"
        "<parameter=s>a</parameter></function>",
        "<arg_key>": "<tool_call>f<arg_key>list</arg_key><arg_value>(1,)</arg_value></tool_call>",
        "<minimax:tool_call>": '<invoke name="f"><parameter name="n">1</parameter></invoke>',
        "<｜tool▁sep｜>": deepseek.format(f"f<｜tool▁sep｜>{arguments}"),
        "<|channel|>": f"<|start|>assistant to=functions.f\xfccommentary json\xfb{arguments}",
        "<|tool_call>": "<|tool_call>call:f{s:\xf9a\xf9,list:[{a:1}]}<tool_call|>",
        "[TOOL_CALLS]": f"\xf7[{call}, {call}]",
        "[TOOL_CALLS][ARGS]": f"\xf7f[ARGS]{arguments}",
        "<|header_start|>": '[f(s=\'a\\x41\', list=[None, {\'a\': """b"""}],), now()]',
    }
    for source, reply in replies.items():
        marked = re.sub("[\xf5-\xff]", lambda byte: chr(0xDC00 + ord(byte[0])), reply)
        yield from ((source, "", start + marked) for start in ("", "<think>a "))


def machines_seeds() -> Seeds:
    """A fingerprint, kernel sets, a notice, and the messages of engine/machines/protocol.h."""
    yield ("the plan's tp", "2", "config.json's vocab_size", "#1f", "")
    yield ("avx2, reference", "")
    header = [2, 1, 1, 0, 1, 2, 2, 2, 0, 2, 0, 0]
    rows_and_sequences = [5, -1, 3, 4, 0, 0, 0, 2, 1, 0, 0]
    outputs = [1, 1, *[0] * 9, 0, 2, *[0] * 8]
    batch = [*header, *rows_and_sequences, *outputs, 0, 1, 6, 7, 4, 1]  # see src/backend/batch.h
    for layout, *fields in (
        ("2i8s", 2, 1, b"failed"),
        ("12q512x8s", 0, 64, 1, 32, 0, 0, 0, 0, 2, 1, 0, 0, b"tp: 2"),
        ("4q", 1, 8, 2, 64),
        (f"q4i{len(batch)}i", 2, 2, 0, 0, 0, *batch),
        *(("q4i", kind, 0, 0, 1, 3) for kind in (3, 4, 5, 6)),
        ("q160sq3Qi", 7, b"cpu", 0, 1 << 30, 0, 0, 2),
        ("2q", 8, 16),
        ("q2i256s2f", 9, 1, 2, b"layer", 0.5, 1.5),
        ("q6i", 10, 2, 2, 1, 64, 5, -1),
        ("2q3d", 11, 1, 0.5, 64, 128),
    ):
        yield (struct.pack(f"<{layout}", *fields).decode(errors="surrogateescape"),)


@dataclass(frozen=True)
class Target:
    seeds: Callable[[], Seeds]
    sources: tuple[str, ...]  # whose strings are the words that the parser knows
    syntax: tuple[str, ...] = ()

    def words(self) -> set[str]:
        found = {word for text in c_strings(*self.sources) for word in self.words_of(text)}
        return {
            *found,
            *(f'"{word}":1,' for word in found),
            *self.syntax,
            *JSON_WORDS,
            *JSON_PIECES,
            *ODD_TEXT,
        }

    @staticmethod
    def words_of(text: str) -> list[str]:
        """The text itself if it is a word, or the keys and values of JSON."""
        words = [text, *C_STRING.findall(text)]
        return [word for word in words if re.fullmatch(rf"[^\s%]{{1,{LONGEST_WORD}}}", word)]


TARGETS = {
    "arguments": Target(
        arguments_seeds,
        ("src/cli/flags.c", "src/cli/vllm/flags.c", "src/cli/generate/chat_commands.c"),
    ),
    "safetensors": Target(
        safetensors_seeds, ("src/checkpoint/*.c", "src/base/dtype.h", "src/readers/*.c")
    ),
    "config": Target(
        config_seeds, ("src/models/*.c", "src/readers/*.c", "src/engine/generation_config.c")
    ),
    "plan": Target(
        plan_seeds, ("src/plan/*.c", "src/models/*.c"), ("&a ", "*a", "<<: ", "\n  - ", "---\n")
    ),
    "hardware": Target(hardware_seeds, ("src/search/hardware*.c", "src/search/units.c")),
    "tokenizer": Target(tokenizer_seeds, ("src/text/*.c",), ("\\\\p{L}", "(?i:", "<0x41>")),
    "jinja": Target(
        jinja_seeds, ("src/text/jinja/*.c", "src/text/chat_*.c"), ("{{ ", " }}", "{% ", " %}")
    ),
    "reply": Target(reply_seeds, ("src/markup/*.c",), ("<think>", "<tool_call>", "</tool_call>")),
    "schema": Target(schema_seeds, ("src/grammar/schema*.c", "src/grammar/formats.c")),
    "regex": Target(regex_seeds, ("src/grammar/regex.c",), ("{2,5}", "[^", "\\d", "\\ud83d")),
    "machines": Target(machines_seeds, ("src/engine/machines/fingerprint.c",)),
    "request": Target(request_seeds, ("src/server/*.c", "src/frontend/request_json.c")),
}
