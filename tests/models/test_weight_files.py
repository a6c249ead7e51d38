"""Safetensors files as users really have them: odd ones load, and broken ones are named."""

import os
import struct
from dataclasses import replace

from folder_case import LFS_POINTER, FolderCase

from command import IN_FLOAT32, ON_CPU
from fixtures import FLOAT32_TOLERANCE, row_errors
from model_copy import WEIGHTS, Tensor, join_safetensors, split_safetensors

INDEX = "model.safetensors.index.json"
SHARDS = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]
EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"
NORM = "model.norm.weight"
UP = "model.layers.1.mlp.up_proj.weight"
GATE = "model.layers.1.mlp.gate_proj.weight"
BFLOAT16_NAN = b"\xc0\x7f"
BFLOAT16_INFINITY = b"\x80\x7f"


class Layouts(FolderCase):
    def test_a_clean_folder_gives_no_warning(self):
        self.assertNotIn("warning", self.assert_right(self.copy("llama-shards")))

    def test_every_file_is_a_link_as_in_the_hubs_cache(self):
        model = self.copy("llama-shards")
        for number, path in enumerate(list(model.folder.iterdir())):
            path.rename(model.folder.with_name(f"blob{number}"))
            path.symlink_to(f"../blob{number}")
        self.assert_right(model)

    def test_other_weight_files_are_mentioned_and_not_read(self):
        model = self.copy("llama-shards")
        others = ("consolidated.safetensors", "adapter_model.safetensors")
        for name in others:
            (model.folder / name).write_text(LFS_POINTER)
        (model.folder / "model-00001-of-00002.safetensors").write_text("from an earlier save")
        said = self.assert_right(model)
        for name in others:
            self.assertIn(f"ignoring /{name};", said)

    def test_an_adapter_that_transformers_would_apply_is_refused(self):
        model = self.copy()
        (model.folder / "adapter_config.json").write_text("{}")
        self.assert_refused(model, "adapter_config.json", "merge")

    def test_a_single_file_wins_over_an_index(self):
        model = self.copy()
        with model.json_file(INDEX) as index:
            index["weight_map"] = {HEAD: SHARDS[0]}
        self.assertIn(f"ignoring /{INDEX};", self.assert_right(model))
        (model.folder / SHARDS[0]).write_text("from an earlier save")
        self.assert_right(model)

    def test_an_index_wins_over_what_is_not_a_file(self):
        for make in (os.mkdir, lambda path: path.symlink_to("gone")):
            model = self.copy("llama-shards")
            make(model.folder / WEIGHTS)
            self.assert_right(model)

    def test_the_config_may_name_the_weights(self):
        for fixture, usual, name in (
            ("phi3-fused", WEIGHTS, "consolidated.safetensors"),
            ("llama-shards", INDEX, "inner/other.safetensors.index.json"),
        ):
            model = self.copy(fixture)
            (model.folder / "inner").mkdir()
            (model.folder / usual).rename(model.folder / name)
            model.configure(transformers_weights=name)
            (model.folder / WEIGHTS).write_text(LFS_POINTER)
            said = self.assert_right(model)
            self.assertIn(f"ignoring /{WEIGHTS}; the weights are those of /{name}", said)
            self.assertEqual(said.count("ignoring"), 1)

    def test_the_config_may_name_only_safetensors_in_the_folder(self):
        model = self.copy()
        for name in ("", 7, "a.bin", f"../{WEIGHTS}", str(model.folder / WEIGHTS)):
            model.configure(transformers_weights=name)
            self.assert_refused(model, "transformers_weights must name")
        model.configure(transformers_weights="absent.safetensors")
        self.assert_refused(model, "cannot open /absent.safetensors")

    def test_data_at_every_alignment(self):
        model = self.copy("qwen3-mixed")
        path = model.folder / WEIGHTS
        raw = path.read_bytes()
        data = split_safetensors(raw)[1]
        for spaces in range(1, 8):
            path.write_bytes(join_safetensors(raw[8 : -len(data)] + b" " * spaces, data))
            self.assert_right(model)

    def test_a_header_in_another_order_than_the_data(self):
        model = self.copy()
        with model.header() as header:
            for name in sorted(header, reverse=True):
                header[name] = header.pop(name)
        self.assert_right(model)


class BrokenFiles(FolderCase):
    def test_no_weights(self):
        model = self.copy()
        (model.folder / WEIGHTS).unlink()
        self.assert_refused(model, WEIGHTS)

    def test_only_pickled_weights(self):
        model = self.copy()
        (model.folder / WEIGHTS).rename(model.folder / "pytorch_model.bin")
        self.assert_refused(model, "safetensors")

    def test_git_lfs_pointers(self):
        for fixture, file in (("phi3-fused", WEIGHTS), ("llama-shards", SHARDS[1])):
            model = self.copy(fixture)
            (model.folder / file).write_text(LFS_POINTER)
            self.assert_refused(model, file, "git lfs pull")

    def test_something_else_in_the_files_place(self):
        for make in (os.mkdir, os.mkfifo, lambda path: path.symlink_to("gone")):
            model = self.copy()
            (model.folder / WEIGHTS).unlink()
            make(model.folder / WEIGHTS)
            self.assert_refused(model, WEIGHTS)

    def test_a_file_cut_anywhere(self):
        model = self.copy()
        size = (model.folder / WEIGHTS).stat().st_size
        for length in (size - 1, size // 2, 300, 8, 5, 0):
            with self.subTest(length=length):
                os.truncate(model.folder / WEIGHTS, length)
                self.assert_refused(model, WEIGHTS)

    def test_a_short_shard_is_named_with_what_it_lacks(self):
        model = self.copy("llama-shards")
        path = model.folder / SHARDS[2]
        size = path.stat().st_size
        os.truncate(path, size - 4321)
        self.assert_refused(model, SHARDS[2], f"4321 bytes short .{size - 4321}, not {size}")

    def test_all_bad_shards_are_named_at_once(self):
        model = self.copy("llama-shards")
        missing = [f"model-{number:05}-of-00040.safetensors" for number in range(37)]
        with model.json_file(INDEX) as index:
            index["weight_map"] |= {name: name for name in missing}
        os.truncate(model.folder / SHARDS[2], 10000)
        said = self.assert_refused(model, "38 of the 40", SHARDS[2], "10000, not")
        self.assertEqual([name for name in missing if name not in said], [])

    def test_headers_that_are_not_an_object(self):
        model = self.copy()
        for content in (
            b"<!DOCTYPE html><html><body>Sign in to download</body></html>",
            bytes(4096),
            b"\xff" * 8 + b"{}",
            (1 << 40).to_bytes(8, "little") + b"{}",
            join_safetensors(b"[]", b""),
            join_safetensors(b'{"a": ', b""),
            join_safetensors(b'{"\xff": 1}', b""),
            join_safetensors(b'{"a":' + b"[" * 100_000, b""),
        ):
            with self.subTest(content=content[:20]):
                (model.folder / WEIGHTS).write_bytes(content)
                self.assert_refused(model, WEIGHTS)

    def test_bad_entries(self):
        for field, values in {
            "data_offsets": [
                None,
                [0],
                [8, 0],
                [-2, 4],
                [0.5, 4],
                ["0", "4"],
                [0, 2],
                [0, 1 << 64],
            ],
            "shape": [None, 7, [-136, -56], [136.5, 56], [1 << 32, 1 << 32], [1] * 200],
            "dtype": [None, 16, "F32", "Q4"],
        }.items():
            for value in values:
                with self.subTest(field=field, value=value):
                    model = self.copy()
                    with model.header() as header:
                        header[UP][field] = value
                    self.assert_refused(model, WEIGHTS, UP)

    def test_offsets_past_the_end(self):
        model = self.copy()
        with model.header() as header:
            header[UP]["data_offsets"] = [(1 << 40) + end for end in header[UP]["data_offsets"]]
        self.assert_refused(model, WEIGHTS)

    def test_tensors_that_overlap(self):
        for shift in (0, 2):
            model = self.copy()
            with model.header() as header:
                header[UP]["data_offsets"] = [end + shift for end in header[GATE]["data_offsets"]]
            self.assert_refused(model, WEIGHTS, "overlap")


class BrokenIndex(FolderCase):
    def test_names_that_leave_the_folder(self):
        model = self.copy("llama-shards")
        outside = model.folder.with_name(SHARDS[0])
        (model.folder / SHARDS[0]).rename(outside)
        (model.folder / "inner").mkdir()
        name = SHARDS[0]
        for escape in (f"../{SHARDS[0]}", f"inner/../../{SHARDS[0]}", str(outside)):
            with model.json_file(INDEX) as index:
                homes = index["weight_map"]
                homes.update({tensor: escape for tensor in homes if homes[tensor] == name})
            name = escape
            self.assert_refused(model, INDEX)

    def test_one_large_header_under_many_names(self):
        model = self.copy("llama-shards")
        (model.folder / "large").write_bytes(join_safetensors(b"\xff" * 1_000_000, b""))
        with model.json_file(INDEX) as index:
            index["weight_map"] = {str(count): "./" * count + "large" for count in range(1000)}
        self.assert_refused(model, INDEX, "limit of 100 MB")

    def test_no_usable_map(self):
        model = self.copy("llama-shards")
        for text in ("", "[]", "{}", '{"weight_map": []}', '{"weight_map": {"a": 3}}', LFS_POINTER):
            with self.subTest(text):
                (model.folder / INDEX).write_text(text)
                self.assert_refused(model, INDEX)

    def test_a_tensor_that_its_shard_lacks(self):
        model = self.copy("llama-shards")
        with model.json_file(INDEX) as index, model.tensors(index["weight_map"][UP]) as tensors:
            del tensors[UP]
        self.assert_refused(model, UP)


class Tensors(FolderCase):
    def test_a_missing_tensor(self):
        for fixture, name in (
            ("qwen3-wide-heads", HEAD),
            ("qwen3-wide-heads", "model.layers.1.self_attn.k_norm.weight"),
            ("qwen2-biases", "model.layers.2.self_attn.v_proj.bias"),
        ):
            model = self.copy(fixture)
            with model.tensors() as tensors:
                del tensors[name]
            self.assert_refused(model, name)

    def test_a_transposed_tensor(self):
        model = self.copy()
        with model.header() as header:
            header[UP]["shape"].reverse()
        self.assert_refused(model, UP, r"56\D+136", r"136\D+56")

    def test_shapes_that_contradict_the_config(self):
        for change, patterns in (
            ({"intermediate_size": 144}, ["_proj", "136", "144"]),
            ({"vocab_size": 300}, ["embed_tokens", "307", "300"]),
            ({"num_key_value_heads": 1}, ["[kv]_proj", "256", "128"]),
            ({"num_hidden_layers": 3}, [r"layers\.2"]),
        ):
            model = self.copy()
            model.configure(**change)
            self.assert_refused(model, *patterns)

    def test_a_type_that_is_not_supported(self):
        for dtype in ("I8", "F8_E4M3"):
            model = self.copy()
            with model.tensors() as tensors:
                tensors[UP] = replace(tensors[UP], dtype=dtype, data=bytes(136 * 56))
            self.assert_refused(model, UP, dtype)

    def test_an_unexplained_tensor_is_reported(self):
        model = self.copy()
        with model.tensors() as tensors:
            tensors["model.layers.0.adapter.weight"] = tensors[NORM]
        self.assertIn("model.layers.0.adapter.weight", self.assert_right(model))

    def test_a_bias_that_the_config_leaves_out_must_be_zeros(self):
        for weight in (UP, NORM):
            model = self.copy()
            name = weight.removesuffix("weight") + "bias"
            with model.tensors() as tensors:
                rows = tensors[weight].shape[0]
                tensors[name] = Tensor("F32", [rows], bytes(4 * rows))
            self.assertNotIn("warning", self.assert_right(model))
            with model.tensors() as tensors:
                tensors[name] = Tensor("F32", [rows], struct.pack("<f", 0.5) * rows)
            self.assert_refused(model, name, "not all zeros")

    def test_layers_that_the_config_leaves_out_are_reported(self):
        model = self.copy()
        model.configure(num_hidden_layers=1)
        done = IN_FLOAT32.run("--model", model.folder, "--tokens", "5,6", "--max-tokens", 1)
        self.assertRegex(done.stderr, r"warning.*layers\.1\.")

    def test_old_rope_buffers_are_skipped_in_silence(self):
        model = self.copy("llama-biases")
        garbage = Tensor("F32", [32], struct.pack("<f", float("nan")) * 32)
        with model.tensors() as tensors:
            for layer in (0, 1):
                tensors[f"model.layers.{layer}.self_attn.rotary_emb.inv_freq"] = garbage
        self.assertNotIn("inv_freq", self.assert_right(model))

    def test_prefixes_that_savers_drop_or_add(self):
        for fixture, dropped, added in (
            ("qwen2-biases", "model.", ""),
            ("phi3-fused", "model.", ""),
            ("phi3-fused", "", "_orig_mod.module."),
            ("mixtral", "", "module._orig_mod."),
            ("qwen3.5", "model.", "model.language_model."),
        ):
            model = self.copy(fixture)
            with model.tensors() as tensors:
                for name in list(tensors):
                    tensors[added + name.removeprefix(dropped)] = tensors.pop(name)
            self.assertNotIn("warning", self.assert_right(model))

    def test_layers_for_speculation_are_skipped_in_silence(self):
        model = self.copy("nemotron-latent-moe")
        with model.tensors() as tensors:
            tensors["mtp.layers.0.eh_proj.weight"] = tensors[HEAD]
        self.assertNotIn("mtp", self.assert_right(model))

    def test_a_tied_pair_that_is_stored_as_the_head(self):
        model = self.copy("qwen2-biases")
        with model.tensors() as tensors:
            tensors[HEAD] = tensors.pop(EMBEDDING)
        self.assertNotIn("warning", self.assert_right(model))

    def test_a_tied_head_that_is_stored_again(self):
        model = self.copy("qwen2-biases")
        with model.tensors() as tensors:
            tensors[HEAD] = tensors[EMBEDDING]
        self.assertNotIn("warning", self.assert_right(model))

    def test_a_differing_head_is_used_although_the_config_ties_it(self):
        model = self.copy()
        model.configure(tie_word_embeddings=True)
        self.assertRegex(self.assert_right(model), "warning.*lm_head")

    def test_a_head_that_differs_only_in_its_last_row_is_used(self):
        model = self.copy("qwen2-biases")
        tokens = model.fixture.tokens
        wanted = IN_FLOAT32.logits(model.folder, tokens)
        row_bytes = 2 * model.fixture.config["hidden_size"]
        with model.tensors() as tensors:
            table = tensors[EMBEDDING]
            tensors[HEAD] = replace(table, data=table.data[:-row_bytes] + bytes(row_bytes))
        logits = IN_FLOAT32.logits(model.folder, tokens, "--tp", 3)
        errors = row_errors(logits, [[*row[:-1], 0] for row in wanted])
        self.assertLess(max(errors), FLOAT32_TOLERANCE)

    def test_one_weight_that_is_not_finite(self):
        for name in (UP, NORM, HEAD, "model.layers.0.self_attn.k_proj.weight"):
            for value in (BFLOAT16_NAN, BFLOAT16_INFINITY):
                with self.subTest(name, value=value):
                    model = self.copy()
                    with model.tensors() as tensors:
                        tensors[name] = replace(tensors[name], data=tensors[name].data[:-2] + value)
                    self.assert_refused(model, "finite|nan")

    def test_values_past_the_range_of_float16(self):
        """The projections that feed the residual grow 65536 times, and the norms undo it."""
        model = self.copy("llama-small-heads")
        model.configure(rms_norm_eps=model.fixture.config["rms_norm_eps"] * 2.0**32)
        with model.tensors() as tensors:
            tensors[HEAD] = tensors[EMBEDDING]
            for name, tensor in tensors.items():
                if name.endswith(("embed_tokens.weight", "o_proj.weight", "down_proj.weight")):
                    values = (value * 2.0**16 for (value,) in struct.iter_unpack("<f", tensor.data))
                    data = b"".join(struct.pack("<f", value) for value in values)
                    tensors[name] = replace(tensor, data=data)
        model.configure(tie_word_embeddings=False)
        logits = ON_CPU.logits(model.folder, model.fixture.tokens, "--tp", 2)
        model.fixture.check(logits, float32=False)
