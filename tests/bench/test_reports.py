"""Saved reports: the regression gate, the tables, and the script for CI."""

import json

from bench_case import PHASES, SMALL_WORK, STORED, BenchCase, report

from command import INFER, ON_CPU, Command
from fixtures import ROOT


def stored():
    return json.loads(STORED.read_text())


def scaled(content, factor, phases=PHASES):
    """The report, with its last result this many times as fast."""
    for phase in phases:
        content["results"][-1][f"{phase}_tokens_per_s"] *= factor
    return content


def gate(new, old, *flags):
    return INFER.attempt("bench", "--from", new, "--baseline", old, *flags)


class Gate(BenchCase):
    def test_an_equal_or_faster_result_passes(self):
        done = gate(STORED, STORED, "--max-regression", "0%")
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        self.assertEqual(gate(self.save("new.json", scaled(stored(), 2)), STORED).returncode, 0)

    def test_a_slower_result_fails_and_is_still_shown(self):
        for phase in PHASES:
            new = self.save("new.json", scaled(stored(), 0.94, [phase]))
            done = gate(new, STORED)
            self.assert_fails(done, 1, "1 rate fell more than 5%")
            self.assertIn(f"{phase} is 6.0% slower", done.stderr)
            self.assertIn("-6.0%", done.stdout)
            self.assertEqual(gate(new, STORED, "--max-regression", "6%").returncode, 0)

    def test_a_fresh_run_is_compared(self):
        for factor, status in ((1e-9, 0), (1e9, 1)):
            old = self.save("old.json", scaled(report(), factor))
            done = ON_CPU.attempt("bench", *SMALL_WORK, "--json", "--baseline", old)
            self.assertEqual(done.returncode, status, done.stderr)
            self.assertEqual(json.loads(done.stdout)["schema"], 1)

    def test_todays_results_have_every_stored_field(self):
        new, old = report("--profile"), stored()
        self.assertLessEqual(old.keys(), new.keys())
        self.assertLessEqual(old["results"][0].keys(), new["results"][0].keys())

    def test_results_pair_by_work_and_not_by_order_or_path(self):
        old = stored() | {"model": "/elsewhere"}
        old["results"].reverse()
        done = gate(STORED, self.save("old.json", old), "--max-regression", "0%")
        self.assertEqual((done.returncode, done.stderr), (0, ""))

    def test_a_result_with_no_stages_pairs_with_one_of_one_stage(self):
        for stages, status in ((1, 0), (2, 1)):
            new = stored()
            for one in new["results"]:
                one["pp"] = stages
            done = gate(self.save("new.json", new), STORED)
            self.assertEqual(done.returncode, status, done.stderr)
            self.assertEqual(" pp " in done.stdout, stages > 1)
        self.assertIn('differs in "pp"', done.stderr)

    def test_other_hardware_and_unpaired_results_are_noted(self):
        old = stored()
        old["results"] = [old["results"][0] | {"ranks": ["Another CPU"]}]
        done = gate(STORED, self.save("old.json", old))
        self.assertEqual(done.returncode, 0)
        self.assertIn("different hardware: Another CPU", done.stderr)
        self.assertIn("nothing like result 2", done.stderr)

    def test_baselines_as_editors_and_shells_save_them(self):
        new = self.save("new.json", scaled(stored(), 0.5))
        old = self.scratch / "old.json"
        for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
            old.write_bytes(("\ufeff" + STORED.read_text().replace("\n", "\r\n")).encode(encoding))
            self.assert_fails(gate(new, old), 1, "2 rates fell")
            self.assertEqual(gate(STORED, old).returncode, 0)

    def test_useless_baselines_are_refused(self):
        def with_result(**changes):
            return stored() | {"results": [stored()["results"][0] | changes]}

        for content, cause in [
            (stored() | {"schema": 2}, "schema 2"),
            (stored() | {"results": []}, "no results"),
            (stored() | {"results": [7]}, 'no "tp"'),
            (stored() | {"parameters": 1}, "another model"),
            ([], "no schema"),
            (with_result(batch=77), 'differs in "batch"'),
            *((with_result(decode_tokens_per_s=bad), "above 0") for bad in (0, None, "9", 1e999)),
        ]:
            with self.subTest(cause):
                old = self.save("old.json", content)
                self.assert_fails(gate(STORED, old), 1, str(old), cause)
        for text in ("", STORED.read_text()[:500]):
            old.write_text(text)
            self.assert_fails(gate(STORED, old), 1, str(old))

    def test_the_limit_is_a_percentage(self):
        for limit in ("0.05", "5", "%", "-1%", "100%", "nan%"):
            self.assert_fails(gate(STORED, STORED, "--max-regression", limit), 2, "percentage")
        self.assert_fails(INFER.attempt("bench", "--max-regression", "5%"), 2, "--baseline")


class Tables(BenchCase):
    def test_plain_text_has_the_figures(self):
        text = INFER.run("bench", "--from", STORED).stdout
        for one in stored()["results"]:
            self.assertRegex(text, f"decode +{one['decode_tokens_per_s']:.1f} ")
            self.assertIn(one["checksum"], text)
        for word in ("speed-up", "collectives", "GB/s", "first token", "all_reduce"):
            self.assertIn(word, text)

    def test_columns_line_up_under_any_letters(self):
        content = stored()
        content["results"][0]["sharding"] = "répliqué.yaml"
        text = INFER.run("bench", "--from", self.save("new.json", content)).stdout
        self.assertEqual(len({len(row) for row in text.split("\n\n")[1].splitlines()}), 1)

    def test_names_stay_text_in_markdown(self):
        content = stored() | {"model": "<b>*x*"}
        content["results"][0]["sharding"] = "a|b\n\x1b.yaml"
        text = INFER.run("bench", "--from", self.save("new.json", content), "--markdown").stdout
        heading, *tables = text.split("\n\n")
        self.assertIn(r"\<b\>\*x\*", heading)
        self.assertIn(r"| a\|b??.yaml |", tables[0])
        for table in tables:
            rows = table.replace(r"\|", "").splitlines()
            self.assertEqual(set(rows[1]), set("|-: "))
            self.assertEqual(len({row.count("|") for row in rows}), 1)


class Script(BenchCase):
    def attempt(self, **variables):
        variables |= {"INFER": str(INFER.program), "GITHUB_STEP_SUMMARY": f"{self.scratch}/summary"}
        script = Command(ROOT / "tools/bench-ci", ON_CPU.flags)
        return script.attempt(self.scratch / "out", *SMALL_WORK, environment=variables)

    def test_it_keeps_the_reports_and_gates(self):
        self.assertEqual(self.attempt(BASELINE="").returncode, 0)
        saved = self.scratch / "out/bench.json"
        self.assert_fails(self.attempt(BASELINE=str(saved)), 2, "overwrite")
        old = self.save("old.json", scaled(json.loads(saved.read_text()), 1e9))
        self.assert_fails(self.attempt(BASELINE=str(old)), 1, "rates fell")
        table = (self.scratch / "out/bench.md").read_text()
        self.assertIn("| change |", table)
        self.assertTrue((self.scratch / "summary").read_text().endswith(table))
