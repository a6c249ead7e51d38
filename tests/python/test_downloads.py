"""Hub names, against a mock hub: the command's files, in the command's cache."""

import json
import shutil

from hub_case import GENERATE, INDEX, WEIGHTS, HubCase
from mock_hub import COMMIT, NAME
from python_case import run_script, use_dependencies

import fixtures

LOAD = f"infer.LLM({NAME!r}, device='cpu', threads=1)"
REFUSED = """
def refusal(*arguments, **settings):
    try:
        infer.LLM(*arguments, **settings)
    except infer.Error as error:
        print(type(error).__name__, error)
"""


class Downloads(HubCase):
    fixture = fixtures.named("llama-shards")

    def setUp(self):
        super().setUp()
        use_dependencies()
        self.hub.files |= {
            "generation_config.json": b"{}",
            "chat_template.jinja": b"{{ messages }}",
        }
        self.hub.files |= {"pytorch_model.bin": b"1", "consolidated.safetensors": b"2"}

    def python(self, text, **variables):
        """huggingface_hub takes an empty variable to be set, so it gets paths of its own."""
        unset = [name for name, value in self.environment.items() if not value]
        own = {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", **variables}
        own["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
        start = f"for name in {set(unset) - set(own)}: del os.environ[name]\n"
        done = run_script(start + REFUSED + text, {**self.environment, **own})
        self.assertEqual(done.returncode, 0, done.stderr)
        return done

    def test_it_fetches_what_the_command_does_and_shares_its_cache(self):
        self.succeed(*GENERATE)
        wanted = self.hub.downloaded()
        self.assertIn(INDEX, wanted)
        self.hub.requests.clear()
        self.assertEqual(self.python(LOAD).stderr, "")
        self.assertEqual(self.hub.requests, [])

        shutil.rmtree(self.cache)
        self.hub.revisions_asked.clear()
        self.python(LOAD)
        self.assertEqual(self.hub.downloaded(), wanted)
        self.assertEqual(set(self.hub.revisions_asked[1:]), {COMMIT})
        self.hub.requests.clear()
        self.succeed(*GENERATE)
        self.assertEqual(self.hub.requests, [])

    def test_a_plan_needs_only_the_config_and_offline_mode_asks_nothing(self):
        self.hub.revisions.add("v2")
        self.python(f"infer.plan({NAME!r}, revision='v2')")
        self.assertEqual(
            (self.hub.downloaded(), self.hub.revisions_asked[0]), ({"config.json"}, "v2")
        )
        self.hub.requests.clear()
        done = self.python(f"refusal({NAME!r}, revision='v2')", HF_HUB_OFFLINE="1")
        self.assertRegex(done.stdout, f"^FileError .* {WEIGHTS} is not in the cache.*offline mode")
        self.assertIn("going on without generation_config.json", done.stderr)
        self.assertEqual(self.hub.requests, [])

    def test_a_mirror_with_no_error_codes_and_a_file_with_no_answer(self):
        self.hub.file_refusals["added_tokens.json"] = (404, {})
        self.assertIn("going on without added_tokens.json", self.python(LOAD).stderr)
        shutil.rmtree(self.cache)
        self.hub.file_refusals["chat_template.jinja"] = (403, {})
        self.assertRegex(self.python(f"refusal({NAME!r})").stdout, "^FileError .*template.jinja")

    def test_the_list_that_hf_download_saves_tells_what_is_absent(self):
        self.succeed(*GENERATE)
        shutil.rmtree(self.root / ".no_exist")
        files = {file: {"size": 1, "blob_id": COMMIT} for file in self.hub.files}
        (self.root / "trees").mkdir()
        listing = json.dumps({"format_version": 1, "files": files})
        (self.root / f"trees/{COMMIT}.json").write_text(listing)
        self.assertEqual(self.python(LOAD, HF_HUB_OFFLINE="1").stderr, "")
        (self.snapshot / "chat_template.jinja").unlink()
        done = self.python(f"refusal({NAME!r}, local_files_only=True)")
        self.assertRegex(done.stdout, "^FileError .*template.jinja")

    def test_a_template_that_may_exist_is_not_said_to_be_absent(self):
        self.hub.file_refusals["chat_template.jinja"] = (404, {})
        done = self.python(f"print({LOAD}._engine.no_chat)")
        self.assertIn("the hub has not said that there is none", done.stdout)

    def test_refusals(self):
        self.hub.files[INDEX] = b'{"weight_map": {"a": "../../a.safetensors"}}'
        lines = [
            "refusal('owner/other')",
            f"refusal({NAME!r}, revision='none')",
            f"refusal({NAME!r}, hf_overrides={{'model_type': 'bert'}})",
            f"refusal({NAME!r})",
        ]
        said = self.python("\n".join(lines)).stdout
        self.assertRegex(
            said,
            r"(?s)^FileError owner/other is no folder.*\nFileError .*Revision Not Found"
            r".*\nUnsupportedError .*bert.*\nFileError .*not the plain path",
        )
        self.assertFalse([file for file in self.hub.downloaded() if file.endswith(".safetensors")])
