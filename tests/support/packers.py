"""Small quantized checkpoints, each with a twin that has the same weights in float32.

A packer makes up one matrix. It returns the tensors of its scheme, and the weights that they mean.
"""

import json
import math
import random
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from model_copy import WEIGHTS, Tensor, write_safetensors

Grid = Sequence[Sequence[Any]]
Packed = tuple[dict[str, Tensor], Grid]
Packer = Callable[[random.Random, int, int], Packed]

FP4 = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
FP8 = [
    sign * (code / 512 if code < 8 else (8 + code % 8) * 2.0 ** (code // 8 - 10))
    for sign in (1, -1)
    for code in range(128)
]
FP8_CODES = [code for code in range(256) if code % 128 != 127]
AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)
LETTERS = {"F32": "f", "F16": "e", "I32": "I", "I64": "q", "I8": "b"}

# A dense layer and a sparse one. Heads cut blocks of 16 and 32, and most last blocks are short.
CONFIG = {
    "model_type": "qwen3_moe",
    "vocab_size": 40,
    "hidden_size": 48,
    "intermediate_size": 104,
    "moe_intermediate_size": 40,
    "num_hidden_layers": 2,
    "mlp_only_layers": [0],
    "num_attention_heads": 5,
    "num_key_value_heads": 1,
    "head_dim": 12,
    "num_experts": 3,
    "num_experts_per_tok": 2,
    "max_position_embeddings": 64,
}


def tensor(dtype: str, grid: Grid, shape: Sequence[int] | None = None) -> Tensor:
    flat = [number for row in grid for number in row]
    data = struct.pack(f"<{len(flat)}{LETTERS.get(dtype, 'f' if dtype == 'BF16' else 'B')}", *flat)
    if dtype == "BF16":
        data = memoryview(data).cast("H")[1::2].tobytes()
    return Tensor(dtype, [len(grid), len(grid[0])] if shape is None else list(shape), data)


def transposed(grid: Grid) -> Grid:
    return list(zip(*grid, strict=True))


def in_words(grid: Grid, bits: int, order: Sequence[int] = (), word: int = 32) -> Grid:
    """Packs each row, from the low bits of a word up."""
    count = word // bits
    shifts = [bits * (order.index(i) if order else i) for i in range(count)]
    return [
        [
            sum(code << shift for code, shift in zip(row[at : at + count], shifts, strict=False))
            for at in range(0, len(row), count)
        ]
        for row in grid
    ]


def draw(rng: random.Random, choices: Sequence[Any], rows: int, columns: int) -> Grid:
    return [rng.choices(choices, k=columns) for _ in range(rows)]


def draw_scales(rng: random.Random, reach: float, rows: int, columns: int) -> Grid:
    """Exact in BF16 and F16, for codes that go up to about `reach`."""
    size = 2.0 ** -round(math.log2(reach * 40))
    return draw(rng, [size * steps for steps in range(5, 16)], rows, columns)


def groups_of(columns: int, size: int, shuffle: int | None) -> list[int]:
    """Each column's group. Matrices with the same `shuffle` and width get the same order."""
    groups = [column // size if size > 0 else 0 for column in range(columns)]
    if shuffle is not None:
        random.Random(shuffle).shuffle(groups)
    return groups


def draw_integers(
    rng: random.Random, rows: int, groups: Sequence[int], bits: int, zeros: Sequence[int]
) -> tuple[Grid, Grid, Grid, Grid]:
    """Unsigned codes, zeros, scales, and the weights."""
    codes = draw(rng, range(1 << bits), rows, len(groups))
    points = draw(rng, zeros or [1 << (bits - 1)], rows, max(groups) + 1)
    scales = draw_scales(rng, 1 << (bits - 1), rows, max(groups) + 1)
    weights = [
        [(code - zero[group]) * scale[group] for code, group in zip(row, groups, strict=True)]
        for row, zero, scale in zip(codes, points, scales, strict=True)
    ]
    return codes, points, scales, weights


def plain(dtype: str) -> Packer:
    def pack(rng: random.Random, rows: int, columns: int) -> Packed:
        weights = draw(rng, [steps / 512 for steps in range(-127, 128)], rows, columns)
        return {"weight": tensor(dtype, weights)}, weights

    return pack


def fp8(
    block: Sequence[int] = (), scale: str = "weight_scale", dtype: str = "F32", shape: Any = None
) -> Packer:
    """`block` is the rows and columns that share a scale, with 0 for all."""

    def pack(rng: random.Random, rows: int, columns: int) -> Packed:
        down, across = (block[0] or rows, block[1] or columns) if block else (rows, columns)
        codes = draw(rng, FP8_CODES, rows, columns)
        scales = stored = draw_scales(rng, 192, -(-rows // down), -(-columns // across))
        if dtype == "F8_E8M0":
            stored = [[127 + math.floor(math.log2(size)) for size in row] for row in scales]
            scales = [[2.0 ** (power - 127) for power in row] for row in stored]
        weights = [
            [FP8[code] * scales[n // down][k // across] for k, code in enumerate(row)]
            for n, row in enumerate(codes)
        ]
        return {"weight": tensor("F8_E4M3", codes), scale: tensor(dtype, stored, shape)}, weights

    return pack


def awq(group: int) -> Packer:
    def pack(rng: random.Random, rows: int, columns: int) -> Packed:
        groups = groups_of(columns, group, None)
        codes, zeros, scales, weights = draw_integers(rng, rows, groups, 4, range(16))
        return {
            "qweight": tensor("I32", in_words(transposed(codes), 4, AWQ_ORDER)),
            "qzeros": tensor("I32", in_words(transposed(zeros), 4, AWQ_ORDER)),
            "scales": tensor("F16", transposed(scales)),
        }, weights

    return pack


def gptq(
    bits: int, group: int, *, sym: bool = False, version: int = 1, shuffle: int | None = None
) -> Packer:
    def pack(rng: random.Random, rows: int, columns: int) -> Packed:
        groups = groups_of(columns, group, shuffle)
        choices = [] if sym else range(1 << bits)
        codes, zeros, scales, weights = draw_integers(rng, rows, groups, bits, choices)
        ones = (2**32 - 1) // (2**bits - 1) if version == 1 else 0
        words = [[(w - ones) % 2**32 for w in row] for row in in_words(transposed(zeros), bits)]
        return {
            "qweight": tensor("I32", transposed(in_words(codes, bits))),
            "qzeros": tensor("I32", words),
            "scales": tensor("F16", transposed(scales)),
            "g_idx": tensor("I32", [groups], [columns]),
        }, weights

    return pack


def compressed(
    bits: int, group: int, *, zeros: str = "", packed: bool = True, shuffle: int | None = None
) -> Packer:
    """Integers of compressed-tensors. `zeros` is the type of its zero points, if it has any."""

    def pack(rng: random.Random, rows: int, columns: int) -> Packed:
        groups, half = groups_of(columns, group, shuffle), 1 << (bits - 1)
        choices = range(1 << bits) if zeros else []
        codes, points, scales, weights = draw_integers(rng, rows, groups, bits, choices)
        parts = {"weight_scale": tensor("BF16", scales)}
        if packed:
            parts["weight_packed"] = tensor("I32", in_words(codes, bits))
            parts["weight_shape"] = tensor("I64", [[rows, columns]], [2])
        else:
            parts["weight"] = tensor("I8", [[code - half for code in row] for row in codes])
        if zeros == "I32":
            words = transposed(in_words(transposed(points), bits))
            parts["weight_zero_point"] = tensor("I32", words)
        elif zeros:
            parts["weight_zero_point"] = tensor("I8", [[z - half for z in row] for row in points])
        if shuffle is not None:
            parts["weight_g_idx"] = tensor("I32", [groups], [columns])
        return parts, weights

    return pack


def fp4(elements: str, scale: str = "weight_scale", overall: str = "") -> Packer:
    """NVFP4 if it has an `overall` scale, or else MXFP4."""

    def pack(rng: random.Random, rows: int, columns: int) -> Packed:
        group = 16 if overall else 32
        codes = draw(rng, range(16), rows, columns)
        stored = draw(rng, range(80, 96) if overall else (121, 122), rows, -(-columns // group))
        factor = rng.choice((300, 384, 450))
        scales = [[FP8[s] / factor if overall else 2.0 ** (s - 127) for s in r] for r in stored]
        parts = {
            elements: tensor("U8", in_words(codes, 4, word=8)),
            scale: tensor("F8_E4M3" if overall else "U8", stored),
        }
        if overall:
            divides = overall == "weight_global_scale"
            parts[overall] = tensor("F32", [[factor if divides else 1 / factor]], [1] * divides)
        return parts, [
            [FP4[code] * sizes[k // group] for k, code in enumerate(row)]
            for row, sizes in zip(codes, scales, strict=True)
        ]

    return pack


def compressed_config(stored_as: str, *groups: dict[str, Any], **keys: Any) -> dict[str, Any]:
    """Each group is its `weights`, and perhaps its `targets`."""
    listed = {
        f"group_{i}": {"targets": weights.get("targets", ["Linear"]), "weights": weights}
        for i, weights in enumerate(groups)
    }
    return {
        "quant_method": "compressed-tensors",
        "format": stored_as,
        "config_groups": listed,
        "ignore": ["lm_head", "re:.*mlp.gate$"],
        **keys,
    }


def small_model() -> dict[str, Tensor]:
    """The tensors of CONFIG. The projections have only their shapes."""
    rng, hidden = random.Random(0), 48
    shapes: dict[str, list[int]] = {}
    tensors = {
        f"{name}.weight": plain("BF16")(rng, rows, hidden)[0]["weight"]
        for name, rows in (
            ("model.embed_tokens", 40),
            ("lm_head", 40),
            ("model.layers.1.mlp.gate", 3),
        )
    }
    gains = {"model.norm": hidden}
    for layer in ("model.layers.0", "model.layers.1"):
        gains |= {f"{layer}.{name}_layernorm": hidden for name in ("input", "post_attention")}
        gains |= {f"{layer}.self_attn.{name}_norm": 12 for name in "qk"}
        shapes |= {f"{layer}.self_attn.{name}_proj": [12, hidden] for name in "kv"}
        shapes[f"{layer}.self_attn.q_proj"] = [60, hidden]
        shapes[f"{layer}.self_attn.o_proj"] = [hidden, 60]
    experts = {f"model.layers.1.mlp.experts.{expert}": 40 for expert in range(3)}
    for mlp, width in {"model.layers.0.mlp": 104, **experts}.items():
        shapes |= {f"{mlp}.{name}_proj": [width, hidden] for name in ("gate", "up")}
        shapes[f"{mlp}.down_proj"] = [hidden, width]
    tensors |= {f"{name}.weight": tensor("F32", [[1] * n], [n]) for name, n in gains.items()}
    return tensors | {f"{name}.weight": Tensor("", shape, b"") for name, shape in shapes.items()}


@dataclass
class Checkpoint:
    """A model's files, which may be changed until they are saved."""

    files: dict[str, Any]
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def save(self, folder: Path) -> Path:
        folder.mkdir()
        for name, content in self.files.items():
            (folder / name).write_text(json.dumps(content, indent=1))
        write_safetensors(folder / WEIGHTS, self.tensors)
        return folder


@dataclass(frozen=True)
class Recipe:
    """How a model is quantized. The last of `others` whose key is in a module's name packs it."""

    section: dict[str, Any] | None
    packer: Packer
    others: dict[str, Packer] = field(default_factory=dict)
    files: dict[str, Any] = field(default_factory=dict)

    def apply(
        self, config: dict[str, Any] | None = None, tensors: dict[str, Tensor] | None = None
    ) -> tuple[Checkpoint, Checkpoint]:
        """The quantized checkpoint and its twin."""
        config, rng = config or CONFIG, random.Random(1)
        section = {"quantization_config": self.section} if self.section else {}
        quantized = Checkpoint(
            json.loads(json.dumps({"config.json": config | section} | self.files))
        )
        twin = Checkpoint({"config.json": dict(config)})
        for name, old in (tensors or small_model()).items():
            chosen = [self.packer] if "_proj" in name and name.endswith(".weight") else []
            chosen += [packer for key, packer in self.others.items() if key in name]
            if not chosen or len(old.shape) != 2:
                quantized.tensors[name] = twin.tensors[name] = old
                continue
            parts, weights = chosen[-1](rng, old.shape[0], old.shape[1])
            quantized.tensors |= {name.removesuffix("weight") + k: v for k, v in parts.items()}
            twin.tensors[name] = tensor("F32", weights)
        return quantized, twin


def modelopt_file(**keys: Any) -> dict[str, Any]:
    return {"hf_quant_config.json": {"quantization": keys}}


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False}
FP8_BLOCKS = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [16, 32]}
INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32}
INT8 = {"num_bits": 8, "type": "int", "strategy": "channel"}
FLOAT8 = {"num_bits": 8, "type": "float", "strategy": "channel"}
NVFP4 = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
MXFP4 = {"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32}
MODELOPT_FP4 = fp4("weight", overall="weight_scale_2")
COMPRESSED_FP4 = fp4("weight_packed", overall="weight_global_scale")

# Their config files tell the truth about every module.
RECIPES = {
    "fp8 blocks": Recipe(
        FP8_BLOCKS | {"modules_to_not_convert": ["lm_head", "gate", "model.layers.0.self_attn"]},
        fp8((16, 32), "weight_scale_inv", "BF16"),
        {"0.self_attn": plain("BF16")},
    ),
    "fp8 powers of two": Recipe(
        FP8_BLOCKS | {"scale_fmt": "ue8m0", "ignored_layers": ["model.layers.*.o_proj"]},
        fp8((16, 32), "weight_scale_inv", "F8_E8M0"),
        {"o_proj": plain("BF16")},
    ),
    "fp8 tensors": Recipe({"quant_method": "fp8"}, fp8(shape=[]), {"k_proj": fp8((1, 0))}),
    "fp8 inverse scalars": Recipe(
        {"quant_method": "fp8", "weight_block_size": None}, fp8((), "weight_scale_inv", "BF16", [])
    ),
    "awq": Recipe(
        {"quant_method": "AWQ", "version": "GEMM", "group_size": 16}
        | {"modules_to_not_convert": ["k_pro"]},
        awq(16),
        {"k_proj": plain("BF16")},
    ),
    "gptq": Recipe(GPTQ | {"lm_head": True}, gptq(4, 32), {"lm_head": gptq(4, 32)}),
    "gptq 8 bits": Recipe(GPTQ | {"bits": 8}, gptq(8, 32)),
    "gptq second version": Recipe(
        GPTQ | {"bits": 8, "group_size": -1, "checkpoint_format": "gptq_v2"},
        gptq(8, -1, version=2),
    ),
    "gptq mislabelled": Recipe(GPTQ | {"sym": True}, gptq(4, 32, sym=True, version=2)),
    "gptq act-order": Recipe(GPTQ | {"desc_act": True}, gptq(4, 32, shuffle=1)),
    "gptq dynamic": Recipe(
        None,
        gptq(4, 32, version=2),
        {"down_proj": gptq(8, 16, sym=True), "1.self_attn.v_proj": plain("BF16")},
        {
            "quantize_config.json": {"bits": 4, "group_size": 32, "sym": False, "format": "gptq_v2"}
            | {
                "dynamic": {
                    r"+:.*\.down_proj": {"bits": 8, "group_size": 16, "sym": True},
                    r"-:model\.layers\.1\..*v_proj": {},
                }
            }
        },
    ),
    "compressed int4": Recipe(compressed_config("pack-quantized", INT4), compressed(4, 32)),
    "compressed int4 act-order": Recipe(
        compressed_config("pack-quantized", INT4 | {"symmetric": False, "actorder": "group"}),
        compressed(4, 32, zeros="I32", shuffle=2),
    ),
    "compressed int4 with old zeros": Recipe(
        compressed_config("pack-quantized", INT4 | {"symmetric": False}),
        compressed(4, 32, zeros="I8"),
    ),
    "compressed packed int8": Recipe(
        compressed_config("pack-quantized", INT8 | {"symmetric": False}),
        compressed(8, -1, zeros="I32"),
    ),
    "compressed int8": Recipe(
        compressed_config("int-quantized", INT8), compressed(8, -1, packed=False)
    ),
    "compressed fp8 blocks": Recipe(
        compressed_config(
            "float-quantized", FLOAT8 | {"strategy": "block", "block_structure": [8, 16]}
        ),
        fp8((8, 16), dtype="F16"),
    ),
    "compressed nvfp4": Recipe(compressed_config("nvfp4-pack-quantized", NVFP4), COMPRESSED_FP4),
    "compressed mxfp4": Recipe(
        compressed_config("mxfp4-pack-quantized", MXFP4), fp4("weight_packed")
    ),
    "compressed mix": Recipe(
        compressed_config(
            "mixed-precision",
            INT4 | {"targets": ["Linear", "Embedding"]},
            FLOAT8 | {"targets": ["re:.*[qo]_proj"]},
            NVFP4 | {"targets": ["model.layers.0.mlp.up_proj"]},
        ),
        compressed(4, 32),
        {"q_proj": fp8((1, 0)), "o_proj": fp8((1, 0)), "layers.0.mlp.up": COMPRESSED_FP4}
        | {"embed_tokens": compressed(4, 32)},
    ),
    "modelopt fp8": Recipe(
        None,
        fp8(shape=[]),
        {"layers.0": plain("BF16")},
        modelopt_file(quant_algo="FP8", exclude_modules=["lm_head", "model.layers.0*"]),
    ),
    "modelopt nvfp4": Recipe({"quant_algo": "NVFP4", "ignore": ["lm_head"]}, MODELOPT_FP4),
    "modelopt mix": Recipe(
        {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION"},
        plain("BF16"),
        {"experts": MODELOPT_FP4, "lm_head": MODELOPT_FP4, "0.self_attn.q": fp8(shape=[1])},
        modelopt_file(
            quant_algo="MIXED_PRECISION",
            quantized_layers={
                "lm_head": {"quant_algo": "W4A16_NVFP4", "group_size": 16},
                "model.layers.1.mlp.experts": {"quant_algo": "NVFP4"},
                "model.layers.0.self_attn.q_proj": {"quant_algo": "FP8"},
            },
        ),
    ),
}
