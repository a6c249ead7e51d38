"""A cache that other programs and versions have filled, and huggingface_hub's variables."""

import json
import os
import pwd
import shutil
import socket

from hub_case import GENERATE, WEIGHTS, HubCase
from mock_hub import COMMIT, NAME, TOKEN

import fixtures
from command import preloading

TEMPLATE = "chat_template.jinja"
GENERATION = "generation_config.json"
ADDED = "added_tokens.json"
TOKENS_MAP = "special_tokens_map.json"
OPTIONAL_FILES = {
    TEMPLATE: b"{{ messages[0].content }}",
    "additional_chat_templates/tool_use.jinja": b"tools",
    GENERATION: b"{}",
    TOKENS_MAP: b"{ }",
    ADDED: b"{  }",
}
REFUSALS = (
    (500, {"Retry-After": 86400}),
    (401, {"X-Error-Code": "GatedRepo"}),
    (403, {}),
    (404, {"X-Error-Code": "RepoNotFound"}),
    (404, {"X-Error-Code": "RevisionNotFound"}),
    (404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": "d1" * 20}),
    (200, {"ETag": "ab" * 20, "X-Repo-Commit": "d1" * 20}),
)


class SharedCase(HubCase):
    def setUp(self):
        super().setUp()
        self.hub.files |= OPTIONAL_FILES
        self.marks = self.root / ".no_exist" / COMMIT

    def cache_all_but(self, *lacking):
        """As another program does it, with no file marked absent."""
        shutil.rmtree(self.root, ignore_errors=True)
        for file in self.hub.files.keys() - set(lacking):
            (self.snapshot / file).parent.mkdir(parents=True, exist_ok=True)
            (self.snapshot / file).write_bytes(self.hub.files[file])
        (self.root / "refs").mkdir()
        (self.root / "refs/main").write_text(COMMIT + "\n")
        self.hub.requests.clear()

    def set_config(self, **keys):
        self.hub.files["tokenizer_config.json"] = json.dumps(keys).encode()

    def unreachable(self):
        deaf = socket.socket()
        self.addCleanup(deaf.close)
        deaf.bind(("127.0.0.1", 0))
        return {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}


class UnknownFiles(SharedCase):
    def test_each_is_fetched_at_the_cached_commit(self):
        for file in (*OPTIONAL_FILES, "tokenizer_config.json"):
            self.cache_all_but(file)
            self.assertNotIn("warning", self.succeed(*GENERATE).stderr)
            self.assertEqual(self.hub.downloaded(), {file})
        self.assertEqual(set(self.hub.revisions_asked), {COMMIT})

    def test_an_absent_file_is_asked_for_once(self):
        del self.hub.files[GENERATION], self.hub.files[ADDED]
        self.cache_all_but()
        for _ in range(2):
            self.assertNotIn("warning", self.succeed(*GENERATE).stderr)
        asked = sorted(request.file for request in self.hub.requests)
        self.assertEqual(asked, [ADDED, GENERATION])

    def test_a_cache_that_cannot_record_an_absence_still_serves(self):
        del self.hub.files[GENERATION]
        self.cache_all_but()
        self.marks.parent.write_text("not a folder")
        self.succeed(*GENERATE)

    def test_a_bare_404_counts_for_one_run(self):
        self.hub.file_refusals[GENERATION] = (404, {})
        self.assertRegex(self.succeed(*GENERATE).stderr, f"warning: .*{GENERATION}.*404")
        self.hub.file_refusals.clear()
        self.succeed(*GENERATE)
        self.assert_cached(GENERATION)

    def test_no_refusal_marks_a_file_absent(self):
        for refusal in REFUSALS:
            with self.subTest(refusal):
                self.cache_all_but(GENERATION)
                self.hub.file_refusals = dict.fromkeys((GENERATION, TEMPLATE), refusal)
                self.assert_fails(self.attempt(*GENERATE), 1, GENERATION, "HF_HUB_OFFLINE=1")
                self.assertFalse(self.marks.exists())
                self.cache_all_but(TEMPLATE)
                self.assert_fails(self.attempt(*GENERATE), 1, TEMPLATE)
                self.assertFalse((self.marks / TEMPLATE).exists())

    def test_with_no_hub_a_usual_file_stops_the_run_and_a_rare_one_is_named(self):
        self.cache_all_but(GENERATION)
        self.assert_fails(self.attempt(*GENERATE, **self.unreachable()), 1, GENERATION)
        self.set_config(chat_template="{{ messages[0].content }}", eos_token="<|im_end|>")
        self.cache_all_but(TEMPLATE, TOKENS_MAP, ADDED)
        said = self.succeed(*GENERATE, **self.unreachable()).stderr
        self.assertRegex(said, f"warning: going on without {TEMPLATE}.*{TOKENS_MAP}.*{ADDED}")
        self.assertNotIn("trying again", said)

    def test_no_run_goes_on_without_the_only_source_of_the_template_or_the_end_token(self):
        self.set_config()
        for file in (TEMPLATE, TOKENS_MAP):
            self.cache_all_but(file)
            self.hub.file_refusals = {file: (403, {})}
            self.assert_fails(self.attempt(*GENERATE), 1, file, "HF_HUB_OFFLINE=1")

    def test_files_that_added_tokens_decoder_replaces_are_not_missed(self):
        self.set_config(added_tokens_decoder={})
        self.cache_all_but(TOKENS_MAP, ADDED)
        self.assertNotIn("warning", self.succeed(*GENERATE, HF_HUB_OFFLINE="1").stderr)

    def test_offline_each_is_named(self):
        self.cache_all_but(GENERATION, TEMPLATE)
        said = self.succeed(*GENERATE, "--raw", HF_HUB_OFFLINE="1").stderr
        for file in (GENERATION, TEMPLATE):
            self.assertRegex(said, f"warning: .*{file}.*HF_HUB_OFFLINE")
        self.assertEqual(self.hub.requests, [])

    def test_a_prompt_is_plain_text_only_if_the_model_is_known_to_have_no_template(self):
        self.cache_all_but(TEMPLATE)
        self.assert_fails(self.attempt(*GENERATE, HF_HUB_OFFLINE="1"), 1, "template", "--raw")
        self.hub.file_refusals[TEMPLATE] = (404, {})
        self.assert_fails(self.attempt(*GENERATE), 1, "template", "--raw")
        self.hub.file_refusals.clear()
        del self.hub.files[TEMPLATE]
        self.succeed(*GENERATE)
        self.succeed(*GENERATE, HF_HUB_OFFLINE="1")

    def test_a_listing_of_the_commit_answers_for_the_hub(self):
        del self.hub.files[GENERATION]
        self.cache_all_but()
        (self.root / "trees").mkdir()
        listing = {"format_version": 1, "files": {file: {} for file in self.hub.files}}
        (self.root / f"trees/{COMMIT}.json").write_text(json.dumps(listing))
        self.assertNotIn("warning", self.succeed(*GENERATE).stderr)
        self.assertEqual(self.hub.requests, [])
        (self.snapshot / TEMPLATE).unlink()
        self.assert_fails(self.attempt(*GENERATE, HF_HUB_OFFLINE="1"), 1, TEMPLATE)
        self.succeed(*GENERATE)
        self.assert_cached(TEMPLATE)

    def test_a_dangling_link_shows_that_the_file_is_needed(self):
        self.succeed(*GENERATE)
        self.blob(TEMPLATE).unlink()
        self.assert_fails(self.attempt(*GENERATE, HF_HUB_OFFLINE="1"), 1, TEMPLATE, "not in the")
        self.succeed(*GENERATE)
        self.assert_cached(TEMPLATE)

    def test_a_commit_that_the_hub_has_dropped(self):
        self.cache_all_but(WEIGHTS)
        self.hub.revisions.remove(COMMIT)
        self.assert_fails(self.attempt(*GENERATE), 1, f"infer pull {NAME}")


class FirstRelease(SharedCase):
    """0.1.0 never asked for added_tokens.json, nor for a single file beside an index."""

    fixture = fixtures.named("llama-shards")

    def test_its_downloads_open_in_a_cache_that_cannot_be_written(self):
        self.cache_all_but(ADDED)
        (self.root / "blobs").write_text("not a folder")
        self.assertRegex(self.succeed(*GENERATE).stderr, f"warning: .*{ADDED}.*cannot write")


class Links(SharedCase):
    def test_without_links_a_new_blob_is_moved_and_an_old_one_copied(self):
        for variables in ({"HF_HUB_DISABLE_SYMLINKS": "yes"}, preloading("hub", "no_links")):
            shutil.rmtree(self.root, ignore_errors=True)
            self.succeed("plan")
            (self.snapshot / "config.json").unlink()
            self.hub.requests.clear()
            self.succeed(*GENERATE, **variables)
            self.assertNotIn("config.json", self.hub.downloaded())
            for file in ("config.json", WEIGHTS, *OPTIONAL_FILES):
                self.assertFalse((self.snapshot / file).is_symlink())
                self.assertEqual((self.snapshot / file).read_bytes(), self.hub.files[file])
            self.assertEqual(list(self.root.glob("blobs/*")), [self.blob("config.json")])


class Variables(HubCase):
    def test_the_cache_is_where_huggingface_hub_has_it(self):
        home, user = self.scratch, pwd.getpwuid(os.getuid())
        for variables, folder in (
            ({"XDG_CACHE_HOME": "~/x"}, f"{home}/x/huggingface/hub"),
            ({"XDG_CACHE_HOME": "/x", "HF_HOME": "~"}, f"{home}/hub"),
            ({"HF_HOME": "/h", "HUGGINGFACE_HUB_CACHE": "$HOME/old"}, f"{home}/old"),
            ({"HUGGINGFACE_HUB_CACHE": "/old", "HF_HUB_CACHE": "${HOME}new"}, f"{home}new"),
            (
                {"HF_HUB_CACHE": "/$A$A-$NOT_SET/${NOT_SET}/$/${A", "A": "a"},
                "/aa-$NOT_SET/${NOT_SET}/$/${A",
            ),
            ({"HF_HOME": "$A", "A": "$B/a", "B": "~"}, f"{home}/a/hub"),
            ({"HF_HUB_CACHE": f"~{user.pw_name}/none"}, f"{user.pw_dir}/none"),
            ({"HF_HUB_CACHE": "~/none", "HOME": ""}, f"{user.pw_dir}/none"),
            ({"HF_HUB_CACHE": "~no such user/a"}, "~no such user/a"),
        ):
            done = self.attempt("plan", HF_HUB_OFFLINE="1", **variables)
            self.assert_fails(done, 1, f"({folder}/{self.root.name})")

    def test_the_token_path_is_expanded_and_a_blank_token_is_none(self):
        (self.scratch / "secret").write_text(TOKEN)
        self.succeed("plan", HF_TOKEN_PATH="$HOME/secret", HF_TOKEN=" \n")
        self.assertEqual(self.hub.requests[0].authorization, f"Bearer {TOKEN}")
