"""Downloads, against a hub on the loopback interface."""

import base64
import itertools
import json
import os
import shutil
import socket
import subprocess

from hub_case import GENERATE, INDEX, WEIGHTS, HubCase
from mock_hub import COMMIT, LARGEST_REPLY, NAME, OLD_NAME, TOKEN, Handler

import fixtures
from cli_case import FIXTURE
from command import HANG_SECONDS, INFER, ON_CPU, preloading, with_room_for
from packers import RECIPES


class Cache(HubCase):
    def test_a_download_fills_the_cache_and_is_not_repeated(self):
        wanted = ON_CPU.run("--model", FIXTURE.folder, *GENERATE).stdout
        self.assertEqual(self.succeed(*GENERATE).stdout, wanted)
        for file in ("config.json", "tokenizer.json", WEIGHTS):
            self.assert_cached(file)
        self.assertEqual((self.root / "refs/main").read_text(), COMMIT)
        self.assertTrue((self.root / ".no_exist" / COMMIT / "chat_template.jinja").exists())
        self.assertEqual(list(self.root.glob("blobs/*.incomplete")), [])
        self.hub.requests.clear()
        self.assertEqual(self.succeed(*GENERATE).stdout, wanted)
        self.assertEqual(self.hub.requests, [])

    def test_each_command_fetches_only_what_it_needs(self):
        self.hub.files["chat_template.jinja"] = b"{{ messages }}"
        self.hub.files["generation_config.json"] = b"{}"
        self.hub.files["consolidated.safetensors"] = b"other weights"
        self.succeed("plan")
        self.succeed("bench", "--random-weights", "--prompt-tokens", 2, "--new-tokens", 2)
        asked = {request.file for request in self.hub.requests}
        self.assertEqual(asked, {"config.json", "hf_quant_config.json", "quantize_config.json"})
        self.hub.requests.clear()
        shutil.rmtree(self.root)
        self.succeed("tokenize")
        tokenizer = {
            "config.json",
            "tokenizer.json",
            "tokenizer_config.json",
            "chat_template.jinja",
        }
        self.assertEqual(self.hub.downloaded(), tokenizer)
        self.hub.requests.clear()
        self.succeed(*GENERATE)
        self.assertEqual(self.hub.downloaded(), {"generation_config.json", WEIGHTS})

    def test_a_vocabulary_in_another_file_is_fetched_once(self):
        del self.hub.files["tokenizer.json"]
        self.hub.files["tokenizer_config.json"] = b'{"tokenizer_class": "TikTokenTokenizer"}'
        lines = (base64.b64encode(bytes([byte])) + b" %d\n" % byte for byte in range(256))
        self.hub.files["tiktoken.model"] = b"".join(lines)
        self.succeed("tokenize")
        self.assert_cached("tiktoken.model")
        self.hub.requests.clear()
        self.succeed("tokenize")
        self.assertEqual(self.hub.requests, [])

    def test_every_chat_file_is_fetched_once(self):
        self.hub.files["chat_template.jinja"] = b"plain"
        self.hub.files["additional_chat_templates/tool_use.jinja"] = b"{{ tool_token }}"
        self.hub.files["special_tokens_map.json"] = b'{"tool_token": "with tools"}'
        self.hub.files["tokenizer_config.json"] = b"{}"
        chat = self.scratch / "chat.json"
        chat.write_text('{"messages": [{"role": "user", "content": "a"}], "tools": [{"a": 1}]}')
        for _ in range(2):
            self.hub.requests.clear()
            ids = self.succeed("tokenize", "--messages", chat).stdout
            self.assertIn("with tools", self.succeed("detokenize", "--tokens", ids).stdout)
        self.assertEqual(self.hub.requests, [])

    def test_the_file_that_names_a_quantization_is_fetched(self):
        for recipe, file in (
            ("modelopt fp8", "hf_quant_config.json"),
            ("gptq dynamic", "quantize_config.json"),
        ):
            folder = RECIPES[recipe].apply()[0].save(self.scratch / recipe)
            self.hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
            shutil.rmtree(self.root, ignore_errors=True)
            for _ in range(2):  # the second time, beside weights that are cached
                self.succeed("--tokens", "1", "--max-tokens", 1, "--device", "cpu")
                self.assert_cached(file)
                (self.snapshot / file).unlink()

    def test_a_cached_model_misses_no_file_that_it_cannot_have(self):
        """Older versions and other programs leave no mark that the quantizers' files are absent."""
        config = FIXTURE.config | {"transformers_weights": "a.safetensors"}
        renamed = {"config.json": json.dumps(config).encode()}
        renamed["a.safetensors"] = self.hub.files[WEIGHTS]
        folder = RECIPES["awq"].apply()[0].save(self.scratch / "awq")
        awq = {path.name: path.read_bytes() for path in folder.iterdir()}
        for files in (self.hub.files, renamed, awq):
            self.hub.files = files
            shutil.rmtree(self.root, ignore_errors=True)
            self.succeed("--tokens", "1", "--max-tokens", 1, "--device", "cpu")
            shutil.rmtree(self.root / ".no_exist", ignore_errors=True)
            self.hub.requests.clear()
            for offline in ("", "1"):
                self.assertNotIn("warning", self.succeed("plan", HF_HUB_OFFLINE=offline).stderr)
            self.assertEqual(self.hub.requests, [])

    def test_a_quantization_is_refused_before_its_weights_come(self):
        self.hub.files["hf_quant_config.json"] = b'{"quantization": {"quant_algo": "W4A8_AWQ"}}'
        self.assert_fails(self.attempt(*GENERATE), 1, "W4A8_AWQ")
        self.assertNotIn(WEIGHTS, {request.file for request in self.hub.requests})

    def test_an_adapter_is_refused_before_the_weights_come(self):
        self.hub.files["adapter_config.json"] = b"{}"
        for words in (GENERATE, ("pull",)):
            self.assert_fails(self.attempt(*words), 1, "has an adapter", "merge")
        self.assertNotIn(WEIGHTS, {request.file for request in self.hub.requests})

    def test_cached_weights_run_until_an_update_finds_an_adapter(self):
        self.succeed(*GENERATE)
        (self.root / ".no_exist" / COMMIT / "adapter_config.json").unlink()
        self.hub.files["adapter_config.json"] = b"{}"
        self.succeed(*GENERATE)
        for words in (("pull",), GENERATE):
            self.assert_fails(self.attempt(*words), 1, "adapter_config.json", "merge")
        (self.snapshot / "adapter_config.json").unlink()
        self.succeed(*GENERATE)

    def test_revisions(self):
        self.hub.revisions.add("refs/pr/1")
        self.succeed("plan", "--revision", COMMIT)
        self.assertFalse((self.root / "refs").exists())
        self.succeed("plan", "--revision", "refs/pr/1")
        self.assertEqual((self.root / "refs/refs/pr/1").read_text(), COMMIT)
        self.assert_fails(self.attempt("plan", "--revision", "v9"), 1, "no revision v9")
        self.assert_fails(self.attempt("plan", "--revision", "../up"), 2, "--revision")

    def test_a_removed_blob_is_fetched_again(self):
        self.succeed("plan")
        self.blob("config.json").unlink()
        self.succeed("plan")
        self.assert_cached("config.json")

    def test_offline_uses_the_cache_alone(self):
        self.assert_fails(self.attempt("tokenize", HF_HUB_OFFLINE="1"), 1, "HF_HUB_OFFLINE")
        self.succeed("plan")
        self.hub.requests.clear()
        self.succeed("plan", HF_HUB_OFFLINE="1")
        done = self.attempt("--tokens", "1", HF_HUB_OFFLINE="True")
        self.assert_fails(done, 1, WEIGHTS, "HF_HUB_OFFLINE")
        self.assertEqual(self.hub.requests, [])


class Transfers(HubCase):
    def test_a_broken_connection_is_resumed(self):
        self.hub.faults = [Handler.cut_short]
        self.succeed(*GENERATE)
        self.assert_cached(WEIGHTS)
        self.assertEqual(self.ranges_asked(), [None, self.second_half()])

    def test_a_download_that_stays_cut_is_resumed_by_the_next_run(self):
        self.hub.faults = [Handler.cut_short] + [Handler.hang_up] * 100
        self.assert_fails(self.attempt(*GENERATE), 1, WEIGHTS, "again to resume")
        self.assert_only_whole_files()
        self.hub.faults = []
        self.succeed(*GENERATE)
        self.assert_cached(WEIGHTS)
        self.assertEqual(self.ranges_asked()[-1], self.second_half())

    def test_a_killed_download_leaves_no_half_file(self):
        self.hub.faults = [Handler.stall]
        process = self.start_generating()
        self.assertTrue(self.hub.stalled.wait(HANG_SECONDS))
        process.kill()
        process.wait(HANG_SECONDS)
        self.assert_only_whole_files()
        self.succeed(*GENERATE)
        self.assert_cached(WEIGHTS)

    def test_a_file_may_not_outgrow_its_stated_size(self):
        self.hub.forced_headers["X-Linked-Size"] = "10"
        self.assert_fails(self.attempt("plan"), 1, "config.json", "more than the 10 bytes")
        self.assert_only_whole_files()

    def test_a_file_too_large_for_the_disk_is_not_started(self):
        self.hub.forced_headers["X-Linked-Size"] = str(1 << 60)
        self.assert_fails(self.attempt("plan"), 1, "config.json", "the disk has")
        self.assertEqual(self.hub.downloaded(), set())

    def test_a_server_may_ignore_ranges(self):
        self.hub.faults = [Handler.cut_short]
        self.hub.honours_ranges = False
        self.succeed(*GENERATE)
        self.assert_cached(WEIGHTS)

    def test_a_stalled_connection_is_given_up(self):
        self.hub.faults = [Handler.stall]
        self.succeed(*GENERATE, HF_HUB_DOWNLOAD_TIMEOUT="1")
        self.assert_cached(WEIGHTS)

    def test_a_busy_hub_is_asked_again(self):
        self.hub.refusals = [(503, {}), (408, {}), None, (429, {})]
        self.succeed("plan")

    def test_a_rate_limit_is_waited_out(self):
        spent = (429, {"RateLimit": '"resolvers";r=0;t=0'})
        self.hub.refusals = [spent, None, (503, {"Retry-After": 7})]
        log = self.succeed("plan", **preloading("hub", "told_sleep")).stderr
        self.assertIn("HTTP 429; waiting 1 s, as it asks (with HF_TOKEN", log)
        self.assertIn("HTTP 503; waiting 7 s, as it asks\nslept 7 s\n", log)
        self.assertIn("slept 1 s", log)

    def test_a_long_wait_can_be_ended_and_an_endless_one_is_not_begun(self):
        self.hub.refusals = [(429, {"RateLimit": '"resolvers"; r=0; t=299'})]
        process = self.start_generating()
        self.assertIn("waiting 300 s", process.stderr.readline())
        self.assert_ctrl_c_ends(process)
        self.hub.refusals = [(429, {"Retry-After": 86400})]
        self.assert_fails(self.attempt("plan"), 1, "429", "later")

    def test_a_huge_file_is_asked_for_in_pieces(self):
        self.hub.stated_sizes[WEIGHTS] = LARGEST_REPLY + 1
        self.hub.faults = [Handler.send_largest_reply, Handler.stall]
        self.start_generating()
        self.assertTrue(self.hub.stalled.wait(HANG_SECONDS))
        pieces = [f"bytes=0-{LARGEST_REPLY - 1}", f"bytes={LARGEST_REPLY}-{LARGEST_REPLY}"]
        self.assertEqual(self.ranges_asked(), pieces)

    def test_a_server_may_compress_unasked(self):
        self.hub.always_compresses = True
        self.succeed("plan")
        self.assert_cached("config.json")

    def test_a_failure_names_the_host_that_failed(self):
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            host = f"127.0.0.1:{deaf.getsockname()[1]}"
            self.hub.cdn = f"http://user:password@{host}"
            self.assert_fails(self.attempt(*GENERATE), 1, f"{NAME}: {host}: ")

    def test_retries_end(self):
        self.hub.refusals = [(503, {})] * 100
        self.assert_fails(self.attempt("plan"), 1, "503")

    def test_a_wrong_hash_is_never_kept(self):
        self.hub.faults = [Handler.corrupt]
        self.assert_fails(self.attempt(*GENERATE), 1, WEIGHTS, "hash")
        self.assertFalse(self.blob(WEIGHTS).exists() or self.blob(WEIGHTS, ".incomplete").exists())
        self.succeed(*GENERATE)

    def test_small_files_are_checked_too(self):
        self.hub.forced_headers["X-Linked-Etag"] = "ab" * 20
        self.assert_fails(self.attempt("plan"), 1, "config.json", "hash")

    def test_a_damaged_remnant_is_replaced(self):
        self.succeed("plan")
        self.blob(WEIGHTS, ".incomplete").write_bytes(b"rubbish")
        self.succeed(*GENERATE)
        self.assert_cached(WEIGHTS)

    def test_ctrl_c_ends_a_download(self):
        self.hub.faults = [Handler.stall]
        process = self.start_generating()
        self.assertTrue(self.hub.stalled.wait(HANG_SECONDS))
        waiting = self.start_generating()
        self.assertIn("waiting for another process", waiting.stderr.readline())
        self.assert_ctrl_c_ends(waiting)
        self.assert_ctrl_c_ends(process)
        self.assertFalse(self.blob(WEIGHTS).exists())
        self.succeed(*GENERATE)
        self.assert_cached(WEIGHTS)

    def test_two_processes_share_one_download(self):
        self.hub.faults = [Handler.stall]
        first = self.start_generating()
        self.assertTrue(self.hub.stalled.wait(HANG_SECONDS))
        second = self.start_generating()
        self.assertIn("waiting for another process", second.stderr.readline())
        self.hub.release.set()
        self.assertEqual([first.wait(HANG_SECONDS), second.wait(HANG_SECONDS)], [0, 0])
        self.assertEqual(self.ranges_asked(), [None])
        self.assert_cached(WEIGHTS)

    def overtake_a_stalled_download(self):
        """A second process finishes first, as it can where file locks do not work."""
        first = self.start_generating()
        self.assertTrue(self.hub.stalled.wait(HANG_SECONDS))
        for lock in self.cache.glob(".locks/*/*.lock"):
            lock.unlink()
        self.succeed(*GENERATE)
        self.hub.release.set()
        self.assertEqual(first.wait(HANG_SECONDS), 0)

    def test_a_lock_that_keeps_nobody_out_harms_nothing(self):
        self.hub.faults = [Handler.stall]
        self.overtake_a_stalled_download()
        self.assert_cached(WEIGHTS)

    def test_a_late_download_never_shortens_the_finished_file(self):
        sizes = []

        def begin_late(handler, body):
            self.hub.stalled.set()
            self.hub.release.wait()
            handler.cut_short(body)

        def measure_and_send(handler, body):
            sizes.append(self.blob(WEIGHTS).stat().st_size)
            handler.send(body)

        self.hub.faults = [begin_late, Handler.send, measure_and_send]
        self.overtake_a_stalled_download()
        self.assertEqual(sizes, [len(self.hub.files[WEIGHTS])])

    def test_another_container_may_make_the_same_files_at_once(self):
        theirs = self.root / "blobs/1.incomplete"  # named after a process id that we share
        theirs.parent.mkdir(parents=True)
        theirs.write_text("theirs")
        self.succeed("plan", **preloading("hub", "link_race"))
        self.assert_cached("config.json")
        self.assertEqual(theirs.read_text(), "theirs")


class Refusals(HubCase):
    def test_the_token_goes_to_the_hub_alone(self):
        done = self.succeed(*GENERATE, "--verbose", HF_TOKEN=TOKEN)
        sent = {(request.server, request.authorization) for request in self.hub.requests}
        self.assertEqual(sent, {("hub", f"Bearer {TOKEN}"), ("cdn", None)})
        self.assertNotIn(TOKEN, done.stderr)

    def test_the_token_follows_no_redirect_to_a_host_that_looks_like_the_hub(self):
        port = self.hub.servers[0].server_address[1]
        same_port = self.hub.listen("cdn", "127.0.0.3", port)  # on .2, the port may be taken
        hub_as_user_name = same_port.replace("http://", f"{self.hub.endpoint}@")
        no_scheme = same_port.removeprefix("http:")
        for number, other in enumerate((same_port, hub_as_user_name, no_scheme)):
            self.hub.cdn = self.hub.small_files = other
            self.hub.requests.clear()
            self.succeed(*GENERATE, HF_TOKEN=TOKEN, HF_HUB_CACHE=f"~/{number}")
            elsewhere = [request for request in self.hub.requests if request.server == "cdn"]
            self.assertLessEqual({"config.json", WEIGHTS}, {request.file for request in elsewhere})
            self.assertNotIn(TOKEN, str(elsewhere))

    def test_the_token_file(self):
        self.cache.mkdir(parents=True)
        (self.cache.parent / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
        self.succeed("plan")
        self.assertEqual(self.hub.requests[0].authorization, f"Bearer {TOKEN}")

    def test_a_private_model_under_its_old_name(self):
        self.hub.private = True
        self.assert_fails(self.attempt("plan", model=OLD_NAME), 1, "private", "HF_TOKEN")
        self.succeed(*GENERATE, model=OLD_NAME, HUGGING_FACE_HUB_TOKEN=TOKEN)

    def test_an_expired_token_is_blamed_and_not_the_name(self):
        path = self.scratch / "old-token"
        path.write_text("hf_expired")
        done = self.attempt("plan", HF_TOKEN_PATH=str(path))
        self.assert_fails(done, 1, "Invalid credentials", f"renew the token in {path}")

    def test_the_token_can_be_withheld(self):
        self.succeed("plan", HF_TOKEN=TOKEN, HF_HUB_DISABLE_IMPLICIT_TOKEN="1")
        self.assertEqual({request.authorization for request in self.hub.requests}, {None})

    def test_a_token_cannot_add_headers(self):
        done = self.attempt("plan", HF_TOKEN=f"{TOKEN}\r\nX-More: 1")
        self.assert_fails(done, 1, "HF_TOKEN")
        self.assertNotIn(TOKEN, done.stderr)
        self.assertEqual(self.hub.requests, [])

    def test_gated_and_missing_models_say_what_to_do(self):
        self.hub.gate = "Your request is awaiting a review"
        self.assert_fails(self.attempt("plan"), 1, "gated", "HF_TOKEN")
        self.assert_fails(self.attempt("plan", HF_TOKEN=TOKEN), 1, "gated", self.hub.gate)
        self.hub.gate = ""
        self.hub.refusals = [(403, {"X-Error-Message": "It is disabled\x1b[2J"})]
        self.assert_fails(self.attempt("plan"), 1, "403 (It is disabled [2J)")
        for token in "", TOKEN:
            done = self.attempt("plan", model="owner/other", HF_TOKEN=token)
            self.assert_fails(done, 1, "check the name")
        self.assertFalse(self.cache.exists())
        del self.hub.files[WEIGHTS]
        self.assert_fails(self.attempt(*GENERATE), 1, f"has no {WEIGHTS}")

    def test_an_unsupported_model_costs_no_weights(self):
        self.hub.files["config.json"] = json.dumps({"model_type": "rwkv9"}).encode()
        self.assert_fails(self.attempt(*GENERATE), 1, "rwkv9")
        self.assertEqual(self.hub.downloaded(), {"config.json"})

    def test_headers_cannot_lead_out_of_the_cache(self):
        values = ("../../../../escaped", str(self.scratch / "escaped"), "..", f"{COMMIT}/../..")
        for header, value in itertools.product(("X-Repo-Commit", "X-Linked-Etag"), values):
            self.hub.forced_headers = {header: value}
            self.assert_fails(self.attempt("plan"), 1, "etag and commit")
            self.assertEqual(list(self.scratch.iterdir()), [])

    def test_redirects_stay_on_http_and_end(self):
        self.hub.forced_headers = {"Location": (FIXTURE.folder / "config.json").as_uri()}
        self.assert_fails(self.attempt("plan"), 1, "redirects")
        self.hub.forced_headers = {"Location": f"/{NAME}/resolve/main/config.json"}
        self.assert_fails(self.attempt("plan"), 1, "redirects")


class Shards(HubCase):
    fixture = fixtures.named("llama-shards")

    def test_the_index_names_what_is_fetched(self):
        self.hub.files["model-00001-of-00002.safetensors"] = b"from an earlier save"
        self.succeed(*GENERATE)
        for path in self.fixture.folder.glob("model-*"):
            self.assert_cached(path.name)
        self.assertNotIn("model-00001-of-00002.safetensors", self.hub.downloaded())

    def test_a_single_file_wins_over_the_index(self):
        self.hub.files[WEIGHTS] = (FIXTURE.folder / WEIGHTS).read_bytes()
        self.hub.files["config.json"] = (FIXTURE.folder / "config.json").read_bytes()
        self.succeed(*GENERATE)
        self.assertEqual({file for file in self.hub.downloaded() if "model" in file}, {WEIGHTS})

    def test_the_config_may_name_the_index_and_shards_may_be_in_a_folder(self):
        index = json.loads(self.hub.files.pop(INDEX))
        for shard in set(index["weight_map"].values()):
            self.hub.files[f"parts/{shard}"] = self.hub.files.pop(shard)
        index["weight_map"] = {key: f"parts/{shard}" for key, shard in index["weight_map"].items()}
        config = json.loads(self.hub.files["config.json"])
        config["transformers_weights"] = "other.safetensors.index.json"
        self.hub.files["other.safetensors.index.json"] = json.dumps(index).encode()
        self.hub.files["config.json"] = json.dumps(config).encode()
        self.hub.files[WEIGHTS] = b"other weights"
        self.succeed(*GENERATE)
        self.assertNotIn(WEIGHTS, self.hub.downloaded())

    def test_the_index_cannot_lead_out_of_the_folder(self):
        names = ("../x.safetensors", "/x.safetensors", "a/../../x.safetensors", "..\0.safetensors")
        odd_names = ("x.bin", "..", "./x.safetensors", "a//x.safetensors")
        for number, name in enumerate((*names, *odd_names, 7)):
            self.hub.files[INDEX] = json.dumps({"weight_map": {"a.weight": name}}).encode()
            done = self.attempt(*GENERATE, HF_HUB_CACHE=f"~/{number}")
            self.assert_fails(done, 1, f"lists {name} as" if name in odd_names else "a.weight")
            self.assertEqual(self.hub.requests[-1].file, INDEX)

    def test_an_escaped_slash_stays_part_of_the_name(self):
        name = "..%2F..%2Fx.safetensors"
        self.hub.files[name] = self.hub.files[min(self.fixture.folder.glob("model-*")).name]
        self.hub.files[INDEX] = json.dumps({"weight_map": {"a.weight": name}}).encode()
        self.attempt(*GENERATE)
        self.assert_cached(name)

    def test_the_disk_fills_under_each_kind_of_file(self):
        """The reference, config.json, tokenizer.json and a shard are each cut in turn."""
        for room in (0, 20, 100, 3000, 120_000):
            done = subprocess.run(
                [*with_room_for(room), INFER.program, "--model", NAME, *GENERATE],
                env={**os.environ, **self.environment},
                capture_output=True,
                text=True,
                timeout=HANG_SECONDS,
                check=False,
            )
            self.assert_fails(done, 1, "cannot write", "File too large")
            self.assert_only_whole_files()
        wanted = ON_CPU.run("--model", self.fixture.folder, *GENERATE).stdout
        self.assertEqual(self.succeed(*GENERATE).stdout, wanted)
        self.assertEqual(list(self.root.glob("blobs/*.incomplete")), [])
