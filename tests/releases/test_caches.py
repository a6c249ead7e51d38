"""A model that 0.1.0 downloaded, in the cache as it left it, gives the same reply with no hub."""

import json
import shutil
import socket

from release import samples

import fixtures
from cli_case import CommandCase
from command import INFER


def restore(files, fixture, cache):
    for name, entry in files.items():
        path = cache / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if "link" in entry:
            path.symlink_to(entry["link"])
        elif "text" in entry:
            path.write_text(entry["text"])
        else:
            shutil.copy(fixture.folder / entry["fixture"], path)


class Caches(CommandCase):
    def check_each(self, **variables):
        for name, sample in samples("caches.json").items():
            with self.subTest(name):
                cache = self.scratch / name
                restore(sample["files"], fixtures.named(name), cache)
                words = ("--model", "owner/tiny", *sample["flags"].split())
                done = INFER.attempt(*words, environment={"HF_HUB_CACHE": str(cache), **variables})
                self.assertEqual(done.returncode, 0, done.stderr)
                reply = json.loads(done.stdout)
                self.assertEqual({key: reply[key] for key in sample["reply"]}, sample["reply"])

    def test_offline(self):
        self.check_each(HF_HUB_OFFLINE="1")

    def test_with_the_hub_down(self):
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            self.check_each(
                HF_ENDPOINT=f"http://127.0.0.1:{deaf.getsockname()[1]}",
                HF_HUB_OFFLINE="",
                TRANSFORMERS_OFFLINE="",
                HF_HUB_DISABLE_IMPLICIT_TOKEN="1",
                no_proxy="*",
            )
