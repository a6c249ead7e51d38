"""Quantized checkpoints give the logits of their twins, which have the same weights in float32."""

import json
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

import fixtures
import packers
from command import IN_FLOAT32, INFER, commas
from model_copy import WEIGHTS, Tensor, read_safetensors, write_safetensors
from packers import RECIPES, Recipe, compressed, compressed_config, fp4, fp8, gptq, plain, tensor

TOKENS = [3, 17, 9, 30, 5, 22, 11]
EXPERT = "experts.1."
# The stream is cut too, and the experts by width.
OTHER_PLAN = "tp_plan: {q_proj: rowwise, o_proj: gather, gate_proj: rowwise, up_proj: rowwise}"


class QuantizedCase(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)
        self.count = 0

    def save(self, checkpoint):
        self.count += 1
        return checkpoint.save(self.scratch / str(self.count))

    def assert_alike(self, quantized, twin, *plans):
        wanted = IN_FLOAT32.logits(self.save(twin), TOKENS)
        folder = quantized if isinstance(quantized, Path) else self.save(quantized)
        output = self.scratch / "logits.npy"
        for flags in plans or [("--tp", 3)]:
            request = ["--model", folder, "--tokens", commas(TOKENS), "-o", output]
            self.assertNotIn("warning", IN_FLOAT32.run("logits", *request, *flags).stderr)
            errors = fixtures.row_errors(fixtures.read_npy(output), wanted)
            self.assertLess(max(errors), fixtures.FLOAT32_TOLERANCE, flags)


class Schemes(QuantizedCase):
    def test_each_under_several_plans(self):
        plan = self.scratch / "plan.yaml"
        plan.write_text(OTHER_PLAN)
        plans = [("--tp", 1), ("--tp", 7), ("--tp", 3, "--moe-ep", 1, "--sharding", plan)]
        for name, recipe in RECIPES.items():
            with self.subTest(name):
                self.assert_alike(*recipe.apply(), *plans)

    def test_the_config_files_alone_give_the_bytes_that_are_held(self):
        def held(folder, *flags):
            work = ["--prompt-tokens", 2, "--new-tokens", 1, "--repeat", 1, "--tp", 3, "--json"]
            report = json.loads(IN_FLOAT32.run("bench", "--model", folder, *work, *flags).stdout)
            return report["results"][0]["weight_bytes"]

        for name, recipe in RECIPES.items():
            with self.subTest(name):
                folder = self.save(recipe.apply()[0])
                self.assertEqual(held(folder, "--random-weights"), held(folder))

    def test_random_weights_do_not_depend_on_the_plan(self):
        for name in ("gptq act-order", "fp8 blocks", "compressed mix", "compressed mxfp4"):
            folder = self.save(RECIPES[name].apply()[0])
            whole = IN_FLOAT32.logits(folder, TOKENS, "--random-weights")
            split = IN_FLOAT32.logits(folder, TOKENS, "--random-weights", "--tp", 5, "--moe-ep", 1)
            self.assertLess(max(fixtures.row_errors(split, whole)), fixtures.FLOAT32_TOLERANCE)


class Plans(QuantizedCase):
    def plan(self, tp, section, **changes):
        config = packers.CONFIG | {"intermediate_size": 7 * 128, "num_hidden_layers": 1}
        config |= {"hidden_size": 256, "head_dim": 128, "quantization_config": section} | changes
        folder = self.save(packers.Checkpoint({"config.json": config}))
        return json.loads(INFER.run("plan", "--model", folder, "--tp", tp, "--json").stdout)

    def test_a_matrix_counts_with_its_scales_and_zeros(self):
        def size(section):
            return self.plan(1, section)["ranks"][0]["weight_bytes"]

        weights = 256 * (3 * 7 * 128 + 12 * 128)
        others = size(None) - 2 * weights
        self.assertEqual(size({"quant_method": "awq"}), others + weights // 2 + weights // 128 * 3)
        blocks = {"quant_method": "fp8", "weight_block_size": [128, 128]}
        self.assertEqual(size(blocks), others + weights + weights // 128 * 4)

    def test_whole_blocks_are_dealt_unevenly(self):
        modules = self.plan(3, {"quant_method": "awq"})["modules"]
        (down,) = (each for each in modules if each["name"].endswith("down_proj"))
        widths = [end - first for first, end in down["parts"][0]["ranges"]]
        self.assertEqual(sorted(widths), [256, 256, 384])

    def test_experts_stay_whole_where_their_blocks_cannot_be_shared_out(self):
        sparse = {"mlp_only_layers": [], "moe_intermediate_size": 3 * 128}
        for section, action in ((None, "rowwise"), ({"quant_method": "awq"}, "expert")):
            modules = self.plan(2, section, **sparse)["modules"]
            actions = [each["action"] for each in modules if each["name"].endswith("down_proj")]
            self.assertEqual(actions, [action])


class Mixes(QuantizedCase):
    def test_what_one_matrix_or_stack_cannot_hold_as_stored(self):
        groups = (packers.INT4, packers.INT4 | {"group_size": 16}, packers.INT8, packers.FLOAT8)
        section = compressed_config("mixed-precision", *groups, packers.NVFP4, packers.MXFP4)
        for name, (usual, other) in {
            "plain types": (plain("BF16"), plain("F16")),
            "plain and not": (compressed(4, 32), plain("BF16")),
            "sizes of groups": (compressed(4, 32), compressed(4, 16, zeros="I32")),
            "widths": (compressed(4, 32), compressed(8, -1)),
            "integers and floats": (compressed(4, 32), fp8((1, 0))),
            "floats": (packers.COMPRESSED_FP4, fp8((1, 0))),
            "kinds of FP4": (packers.COMPRESSED_FP4, fp4("weight_packed")),
            "orders": (compressed(4, 32, shuffle=1), compressed(4, 32, shuffle=2)),
            "an order and none": (compressed(4, 32, shuffle=1), compressed(4, 32)),
        }.items():
            for odd_ones in (["up_proj", "k_proj"], [EXPERT]):
                with self.subTest(name, odd_ones=odd_ones):
                    named = None if name == "plain types" else section
                    recipe = Recipe(named, usual, dict.fromkeys(odd_ones, other))
                    self.assert_alike(*recipe.apply(), ("--tp", 3, "--moe-ep", 1))

    def test_a_quantized_router(self):
        self.assert_alike(*replace(RECIPES["gptq"], others={"mlp.gate.": gptq(4, 32)}).apply())

    def test_a_tied_head_beside_a_quantized_embedding(self):
        tensors = packers.small_model()
        del tensors["lm_head.weight"]
        config = packers.CONFIG | {"tie_word_embeddings": True}
        self.assert_alike(*RECIPES["compressed mix"].apply(config, tensors))


def stack(parts, transposed):
    """One tensor of the experts' own, with any scalars in a row."""
    first = parts[0]
    if not transposed or len(first.shape) < 2:
        return Tensor(first.dtype, [len(parts), *first.shape], b"".join(p.data for p in parts))
    rows, columns = first.shape
    letter = {1: "B", 2: "H", 4: "I"}[len(first.data) // rows // columns]
    cells = [memoryview(part.data).cast(letter) for part in parts]
    data = b"".join(each[column::columns].tobytes() for each in cells for column in range(columns))
    return Tensor(first.dtype, [len(parts), columns, rows], data)


class Layouts(QuantizedCase):
    def fixture(self, name):
        model = fixtures.named(name)
        return model.config, read_safetensors(model.folder / WEIGHTS)

    def test_tensors_that_are_read_in_parts(self):
        """Blocks ignore the seams of fused tensors, of groups of heads, and of kv_b_proj."""
        for name in ("phi3-fused", "qwen3-next", "deepseek-v3"):
            for recipe in ("fp8 blocks", "awq", "compressed int4 act-order"):
                with self.subTest(name, recipe=recipe):
                    chosen = replace(RECIPES[recipe], others={})
                    self.assert_alike(*chosen.apply(*self.fixture(name)))

    def test_families_with_projections_of_their_own(self):
        for name, recipe in (
            ("gemma4-small", "fp8 blocks"),
            ("gemma4-moe", "modelopt nvfp4"),
            ("minimax-m2", "fp8 blocks"),
            ("qwen3.5-moe", "gptq act-order"),
        ):
            with self.subTest(name):
                packer = RECIPES[recipe].packer
                chosen = replace(RECIPES[recipe], others={"per_layer_input_gate": packer})
                self.assert_alike(*chosen.apply(*self.fixture(name)))

    def test_phi3_with_gate_and_up_saved_apart(self):
        """A pattern for up_proj would also match the name of the fused module."""
        config, tensors = self.fixture("phi3-fused")
        fused = [name for name in tensors if "gate_up_proj" in name]
        for name in fused:
            rows, columns = tensors.pop(name).shape
            for half in ("gate", "up"):
                tensors[name.replace("gate_up", half)] = Tensor("", [rows // 2, columns], b"")
        section = packers.GPTQ | {"dynamic": {".*up_proj": {"sym": True}}}
        recipe = Recipe(section, gptq(4, 32), {"up_proj": gptq(4, 32, sym=True)})
        quantized, twin = recipe.apply(config, tensors)
        for name in fused:
            gate, up = (twin.tensors.pop(name.replace("gate_up", half)) for half in ("gate", "up"))
            twin.tensors[name] = Tensor("F32", [rows, columns], gate.data + up.data)
        self.assert_alike(quantized, twin)

    def check_stacks(self, name, recipe, *, was_transposed, transposed, renames=None):
        config, tensors = self.fixture(name)
        quantized, twin = replace(recipe, packer=plain("BF16"), others={}).apply(config, tensors)
        for key, old in tensors.items():
            if not key.endswith(("experts.gate_up_proj", "experts.down_proj")):
                continue
            rows, columns = old.shape[:0:-1] if was_transposed else old.shape[1:]
            experts = {
                f"{i}_proj.weight": Tensor("", [rows, columns], b"") for i in range(old.shape[0])
            }
            packed, floats = recipe.apply(config, experts)
            twin.tensors[key] = stack(list(floats.tensors.values()), was_transposed)
            del quantized.tensors[key]
            for part in {each.partition(".")[2] for each in packed.tensors}:
                parts = [each for k, each in packed.tensors.items() if k.endswith("." + part)]
                suffix = (renames or {}).get(part, "" if part == "weight" else "_" + part)
                quantized.tensors[key + suffix] = stack(parts, transposed)
        self.assert_alike(quantized, twin, ("--tp", 2), ("--tp", 3, "--moe-ep", 1))

    def test_stacked_experts(self):
        blocks = replace(RECIPES["fp8 blocks"], others={})
        for name, transposed in (("qwen3-moe-stacked", False), ("llama4", True)):
            for recipe, renames in (
                (RECIPES["modelopt nvfp4"], None),
                (replace(RECIPES["modelopt fp8"], others={}), None),
                (blocks, {"weight_scale_inv": "_scale_inv"}),
            ):
                with self.subTest(name, section=recipe.section):
                    way = {"was_transposed": transposed, "transposed": transposed}
                    self.check_stacks(name, recipe, renames=renames, **way)

    def test_mxfp4_experts_are_not_transposed_as_their_plain_ones_are(self):
        mxfp4 = Recipe({"quant_method": "mxfp4"}, fp4("blocks", "scales"))
        self.check_stacks("gpt-oss", mxfp4, was_transposed=True, transposed=False)


class Files(QuantizedCase):
    def test_where_a_config_may_name_its_quantization(self):
        quantized, twin = RECIPES["compressed int4"].apply()
        config = quantized.files["config.json"]
        config["compression_config"] = config.pop("quantization_config")
        self.assert_alike(quantized, twin)

    def test_the_version_may_be_only_in_the_other_file(self):
        recipe = Recipe(packers.GPTQ, gptq(4, 32, version=2))
        other = {"quantize_config.json": {"checkpoint_format": "gptq_v2"}}
        self.assert_alike(*replace(recipe, files=other).apply())

    def test_what_editors_save(self):
        for name in ("modelopt mix", "gptq dynamic"):
            quantized, twin = RECIPES[name].apply()
            folder = self.save(quantized)
            for path in folder.glob("*.json"):
                path.write_text(path.read_text() + "\n\n", encoding="utf-8-sig", newline="\r\n")
            self.assert_alike(folder, twin)

    def test_tensors_decide_where_the_lists_are_wrong(self):
        section = packers.GPTQ | {"dynamic": {"-:.*q_proj": {}}}
        others = {"o_proj": gptq(8, 16), "v_proj": plain("F16"), "lm_head": gptq(4, -1)}
        self.assert_alike(*Recipe(section, gptq(4, 32), others).apply())

    def test_plain_weights_beside_a_stale_file(self):
        stale = packers.modelopt_file(quant_algo="FP8")
        self.assert_alike(*Recipe(None, plain("BF16"), files=stale).apply())

    def test_scales_in_another_shard(self):
        quantized, twin = RECIPES["awq"].apply()
        folder = self.save(quantized)
        (folder / WEIGHTS).unlink()
        homes = {name: "ab"["scales" in name] for name in quantized.tensors}
        for shard in "ab":
            tensors = {k: v for k, v in quantized.tensors.items() if homes[k] == shard}
            write_safetensors(folder / shard, tensors)
        (folder / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": homes}))
        self.assert_alike(folder, twin)

    def test_tensors_that_change_nothing_are_skipped_in_silence(self):
        quantized, twin = RECIPES["compressed int8"].apply()
        attention = "model.layers.0.self_attn."
        placeholders = (
            "q_proj.input_scale",
            "q_proj.input_zero_point",
            "k_proj.k_scale",
            "v_scale",
        )
        for name in (*placeholders, "q_proj.activation_scale", "q_proj.input_global_scale"):
            quantized.tensors[attention + name] = tensor("F32", [[float("nan")]], [])
        quantized.tensors[attention + "k_proj.bias"] = tensor("F16", [[0.0, -0.0] * 6], [12])
        quantized.tensors[attention + "k_proj.weight_zero_point"] = tensor("I8", [[0]] * 12)
        quantized.tensors[attention + "k_proj.weight_g_idx"] = tensor("I32", [[2**32 - 1]] * 48)
        self.assert_alike(quantized, twin)


class Refusals(QuantizedCase):
    MODULE = "model.layers.1.mlp.experts.2.down_proj."

    def assert_refused(self, checkpoint, command, *words):
        done = IN_FLOAT32.attempt(*command, "--model", self.save(checkpoint), "--tp", 2)
        self.assertEqual((done.returncode, done.stdout), (1, ""), done.stderr)
        self.assertRegex(done.stderr, r"\A(infer: .*\n)+\Z")
        for word in words:
            self.assertIn(word, done.stderr.splitlines()[-1])

    def test_configs(self):
        def group(**changes):
            return compressed_config("pack-quantized", packers.INT4 | changes)

        awq, eight = {"quant_method": "awq"}, {"quant_method": "fp8"}
        for word, section in {
            "bitsandbytes": {"quant_method": "bitsandbytes"},
            "by bitsandbytes": {"load_in_4bit": True},
            "fbgemm_fp8": {"quant_method": "fbgemm_fp8"},
            "no quant_method": {"bits": 4, "group_size": 64},
            "must be an object": "awq",
            "e5m2": eight | {"fmt": "e5m2"},
            "weight_block_size": eight | {"weight_block_size": [128, 0]},
            "list of strings": eight | {"ignored_layers": "lm_head"},
            "gemv": awq | {"version": "gemv"},
            "8 bits": awq | {"bits": 8},
            "zero_point": awq | {"zero_point": False},
            "llm-awq": awq | {"backend": "llm-awq"},
            "group_size must": awq | {"group_size": 0},
            "3 bits": packers.GPTQ | {"bits": 3},
            "2 bits": packers.GPTQ | {"dynamic": {".*": {"bits": 2}}},
            '"marlin"': packers.GPTQ | {"checkpoint_format": "marlin"},
            "is_marlin_format": packers.GPTQ | {"is_marlin_format": True},
            "both gptq": packers.GPTQ | {"checkpoint_format": "gptq", "format": "gptq_v2"},
            "int16": packers.GPTQ | {"pack_dtype": "int16"},
            "adapter": packers.GPTQ | {"adapter": {"name": "lora"}},
            "bad regular expression": packers.GPTQ | {"dynamic": {"-:(": {}}},
            "limit on steps": packers.GPTQ | {"dynamic": {r"-:(.*)*(.*)*\d{9}": {}}},
            "limit of 4096 bytes": group() | {"ignore": ["a" * 5000]},
            "marlin-24": group() | {"format": "marlin-24"},
            "transform_config": group() | {"transform_config": {"config_groups": {}}},
            "sparse-24-bitmask": group() | {"sparsity_config": {"format": "sparse-24-bitmask"}},
            "calibration": group() | {"quantization_status": "calibration"},
            "num_bits 3": group(num_bits=3),
            "attn_head": group(strategy="attn_head"),
            "block_structure": group(strategy="block"),
            "group_size of 64": group(type="float", group_size=64),
            "not symmetric": group(type="float", symmetric=False),
            "actorder of group": group(type="float", actorder="group"),
            "W4A8_AWQ": {"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"},
            "group_size than 16": {"quant_algo": "NVFP4", "group_size": 32},
            "pre_quant_scale": {"quant_algo": "NVFP4", "pre_quant_scale": True},
            "INT8_SQ": {"quant_algo": "MIXED_PRECISION"}
            | {"quantized_layers": {"lm_head": {"quant_algo": "INT8_SQ"}}},
        }.items():
            with self.subTest(word):
                files = {"config.json": packers.CONFIG | {"quantization_config": section}}
                self.assert_refused(packers.Checkpoint(files), ["plan"], "config.json", word)

    def assert_change_refused(self, checkpoint, part, changed, *words):
        name = self.MODULE + part
        tensors = {k: v for k, v in (checkpoint.tensors | {name: changed}).items() if v}
        self.assert_refused(replace(checkpoint, tensors=tensors), ["--tokens", "5"], *words)

    def test_each_part_missing_or_of_the_wrong_type_or_shape(self):
        optional = {("gptq", "g_idx"), ("compressed int4 act-order", "weight_shape")}
        kinds = ("fp8 blocks", "awq", "gptq", "compressed int4 act-order", "compressed nvfp4")
        for recipe in (*kinds, "modelopt nvfp4"):
            checkpoint = RECIPES[recipe].apply()[0]
            for name, old in checkpoint.tensors.items():
                part = name.removeprefix(self.MODULE)
                if part == name:
                    continue
                longer = [*old.shape[:-1], 3 * old.shape[-1]] if old.shape else [3]
                for change, changed in {
                    "type": replace(old, dtype="F8_E5M2"),
                    "shape": replace(old, shape=longer, data=old.data * 3),
                    "bytes": replace(old, data=old.data[:-1]),
                    **({} if (recipe, part) in optional else {"missing": None}),
                }.items():
                    with self.subTest(recipe, part=part, change=change):
                        self.assert_change_refused(checkpoint, part, changed, self.MODULE)

    def test_numbers_out_of_range(self):
        nan, infinity = b"\0\0\xc0\x7f", b"\0\0\x80\xff"
        for recipe, part, last, word in (
            ("fp8 blocks", "weight_scale_inv", nan[2:], "finite"),
            ("fp8 blocks", "weight", b"\xff", "NaN"),
            ("fp8 powers of two", "weight_scale_inv", b"\xff", "finite"),
            ("fp8 tensors", "weight_scale", infinity, "finite"),
            ("awq", "scales", b"\0\x7c", "finite"),
            ("compressed int4", "weight_scale", infinity[2:], "finite"),
            ("compressed int4", "weight_shape", b"\7" + bytes(7), "another shape"),
            ("compressed mxfp4", "weight_scale", b"\xff", "finite"),
            ("compressed nvfp4", "weight_scale", b"\x7f", "finite"),
            ("compressed nvfp4", "weight_global_scale", bytes(4), "divides by 0"),
            ("modelopt nvfp4", "weight_scale_2", nan, "finite"),
            ("gptq", "g_idx", b"\2\0\0\0", "out of range"),
            ("compressed int4 act-order", "weight_g_idx", b"\xff" * 4, "index -1"),
        ):
            with self.subTest(recipe, part=part):
                checkpoint = RECIPES[recipe].apply()[0]
                old = checkpoint.tensors[self.MODULE + part]
                changed = replace(old, data=old.data[: -len(last)] + last)
                self.assert_change_refused(checkpoint, part, changed, self.MODULE + part, word)

    def test_tensors_that_would_change_the_answer(self):
        shuffled = tensor("I32", [[1, 0] * 20], [40])
        for recipe, part, changed, word in (
            ("gptq", "bias", tensor("F16", [[0] * 47 + [1]], [48]), "not all zeros"),
            ("modelopt nvfp4", "pre_quant_scale", tensor("F32", [[2] * 40], [40]), "rescales"),
            ("fp8 tensors", "weight", tensor("BF16", [[1] * 40] * 48), "not stored quantized"),
            ("fp8 blocks", "weight_scale_inv", tensor("F32", [[1]]), "[3, 2]"),
            ("compressed fp8 blocks", "weight_zero_point", tensor("I8", [[1]]), "zero points"),
            ("compressed fp8 blocks", "weight_g_idx", shuffled, "only integers"),
            ("compressed mxfp4", "weight_g_idx", shuffled, "only integers"),
        ):
            with self.subTest(recipe, part=part):
                checkpoint = RECIPES[recipe].apply()[0]
                self.assert_change_refused(checkpoint, part, changed, self.MODULE, word)

    def test_a_word_in_the_config_with_no_quantized_tensors(self):
        for recipe, word in (("awq", "awq"), ("fp8 tensors", "fp8")):
            checkpoint = Recipe(RECIPES[recipe].section, plain("BF16")).apply()[0]
            self.assert_refused(checkpoint, ["--tokens", "5"], "config.json", word, "dequantized")

    def test_quantized_tensors_with_no_word_in_the_config(self):
        for recipe in ("awq", "fp8 tensors", "compressed int4"):
            checkpoint = RECIPES[recipe].apply()[0]
            del checkpoint.files["config.json"]["quantization_config"]
            self.assert_refused(checkpoint, ["--tokens", "5"], "q_proj", "no config file names")
