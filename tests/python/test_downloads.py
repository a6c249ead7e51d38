"""Hub names, against a mock hub: the command's files, in the command's cache."""

import json
import shutil

from hub_case import GENERATE, INDEX, WEIGHTS, HubCase
from mock_hub import COMMIT, NAME
from python_case import run_script, use_dependencies

import fixtures
from infer import UnsupportedError
from infer._files import HubModel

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


class CopiedModel(HubModel):
    """It takes its files from a dict, and notes each that it asks for."""

    listed = None

    def __init__(self, files, folder):
        self.files, self.folder, self.asked = files, folder, set()
        super().__init__(NAME, None)

    def cached(self, _file):
        return None

    def download(self, file, **_):
        self.asked.add(file)
        if file not in self.files:
            return None
        (self.folder / file).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / file).write_bytes(self.files[file])
        return str(self.folder / file)


class ChoiceOfFiles(HubCase):
    def test_it_is_the_commands(self):
        usual = self.hub.files
        renamed = json.dumps(self.fixture.config | {"transformers_weights": "a.safetensors"})
        kimi = b'{"tokenizer_class": "TikTokenTokenizer"}'
        changes = (
            {},
            {"chat_template.jinja": b"a", "tokenizer_config.json": b'{"added_tokens_decoder": {}}'},
            {"tokenizer.json": None, "tokenizer_config.json": kimi, "tiktoken.model": b"a"},
            {"tokenizer.json": None, "tokenizer_config.json": None, "tekken.json": b"a"},
            {"config.json": renamed.encode(), "a.safetensors": usual[WEIGHTS]},
            {"adapter_config.json": b"{}"},
        )
        for number, change in enumerate(changes):
            self.hub.files = {file: data for file, data in (usual | change).items() if data}
            shutil.rmtree(self.root, ignore_errors=True)
            self.hub.requests.clear()
            refused = self.attempt("pull").returncode != 0
            self.assertEqual(refused, "adapter_config.json" in change)
            model = CopiedModel(self.hub.files, self.scratch / str(number))
            model.fetch_sampling_defaults()
            model.fetch_tokenizer()
            if refused:
                self.assertRaisesRegex(UnsupportedError, "has an adapter", model.fetch_weights)
            else:
                model.fetch_weights()
            asked = {request.file for request in self.hub.requests if request.method == "HEAD"}
            self.assertEqual(model.asked, asked, list(change))
