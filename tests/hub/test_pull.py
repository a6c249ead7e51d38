"""`infer pull`."""

import json

from hub_case import GENERATE, WEIGHTS, HubCase
from mock_hub import COMMIT, Handler

from cli_case import FIXTURE

NEWER = "d1" * 20


class Pull(HubCase):
    def publish(self, **files):
        self.hub.commit = NEWER
        self.hub.revisions = {"main", NEWER}
        self.hub.files |= files

    def downloads(self):
        return [request.file for request in self.hub.requests if request.method == "GET"]

    def test_it_prints_the_folder_and_leaves_nothing_to_ask_for(self):
        self.assertEqual(self.succeed("pull").stdout, f"{self.snapshot}\n")
        self.assert_cached(WEIGHTS)
        self.hub.requests.clear()
        self.succeed(*GENERATE)
        self.assertEqual(self.hub.requests, [])
        self.assertEqual(self.succeed("pull").stdout, f"{self.snapshot}\n")
        self.assertEqual(self.downloads(), [])

    def test_an_update_fetches_only_what_changed(self):
        self.succeed(*GENERATE)
        self.publish(**{"generation_config.json": b'{"top_k": 3}'})
        self.hub.requests.clear()
        folder = self.root / "snapshots" / NEWER
        self.assertEqual(self.succeed("pull").stdout, f"{folder}\n")
        self.assertEqual(set(self.downloads()), {"generation_config.json"})
        self.assertEqual((self.root / "refs/main").read_text(), NEWER)
        self.assertIn("top-k 3", self.succeed(*GENERATE, "--verbose").stderr)
        self.assertTrue((self.snapshot / WEIGHTS).is_file())

    def test_a_failed_update_leaves_the_cached_model(self):
        self.succeed("pull")
        good = dict(self.hub.files)
        config = json.dumps({**FIXTURE.config, "model_type": "unheard_of"}).encode()
        for files, cause in (
            ({"config.json": config}, "unheard_of"),
            ({**good, WEIGHTS: good[WEIGHTS][:-1] + b"x"}, WEIGHTS),
        ):
            with self.subTest(cause):
                self.publish(**files)
                self.hub.faults = [Handler.corrupt] * 8
                self.assert_fails(self.attempt("pull"), 1, cause)
                self.assertEqual((self.root / "refs/main").read_text(), COMMIT)
                self.succeed(*GENERATE, HF_HUB_OFFLINE="1")
                (self.root / "snapshots" / NEWER / "config.json").unlink()

    def test_a_refusal_is_not_taken_for_being_up_to_date(self):
        self.succeed("pull")
        self.hub.private = True
        self.assert_fails(self.attempt("pull"), 1, "HF_TOKEN")

    def test_offline_it_only_looks_in_the_cache(self):
        self.assert_fails(self.attempt("pull", HF_HUB_OFFLINE="1"), 1, "not in the cache")
        self.succeed("pull", "--revision", COMMIT)
        self.assertFalse((self.root / "refs").exists())
        self.hub.requests.clear()
        done = self.succeed("pull", "--revision", COMMIT, HF_HUB_OFFLINE="1")
        self.assertEqual((done.stdout, self.hub.requests), (f"{self.snapshot}\n", []))

    def test_a_local_folder_is_printed(self):
        done = self.attempt("pull", model=str(FIXTURE.folder))
        self.assertEqual((done.stdout, self.hub.requests), (f"{FIXTURE.folder}\n", []))
