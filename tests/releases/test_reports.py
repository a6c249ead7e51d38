"""0.1.0's benchmark reports open whole, and serve as baselines."""

import json
import re
import unittest

from release import RELEASE, at_root, samples

from command import INFER

RUNS = {RELEASE / f"reports/{name}.json": flags for name, flags in samples("reports.json").items()}
SETTINGS = ("tp", "sharding", "moe_ep", "tensor_split", "dtype", "batch", "depth", "decode_steps")


def figures(table):
    return re.findall(r"\d[\d.,]*", table)


class Reports(unittest.TestCase):
    def test_each_opens_whole(self):
        for path in RUNS:
            with self.subTest(path.name):
                shown = INFER.run("bench", "--from", path, "--markdown").stdout
                self.assertEqual(figures(shown), figures(path.with_suffix(".md").read_text()))

    def test_each_result_is_compared_with_one_of_today(self):
        """Any speed passes, as tests do not time things."""
        for path, flags in RUNS.items():
            with self.subTest(path.name), at_root():
                gate = ("--baseline", path, "--max-regression", "99.9999%")
                done = INFER.run("bench", *flags.split(), *gate, "--json")
                self.assertNotIn("nothing like", done.stderr)
                new, old = json.loads(done.stdout), json.loads(path.read_text())
                self.assertLessEqual(old.keys(), new.keys())
                for now, before in zip(new["results"], old["results"], strict=True):
                    self.assertLessEqual(before.keys(), now.keys())
                    exact = ("checksum",) if before["dtype"] == "float32" else ()
                    for key in (*SETTINGS, *exact):
                        self.assertEqual(now[key], before[key], key)
