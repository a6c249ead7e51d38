"""The table and the chart of tools/peer-bench, from saved figures."""

from xml.etree import ElementTree

from bench_case import BenchCase

from command import Command
from fixtures import ROOT

PEER_BENCH = Command(ROOT / "tools/peer-bench")
CASE = {
    "shape": "<a&b>|\x1b",
    "work": "Decode",
    "flash_attention": "on",
    "limit_tokens_per_s": 50,
    "tokens_per_s": {"infer": [40, 30, 20], "llama.cpp": [10, 20, 10]},
}
SAVED = {
    "cpu": "Example CPU",
    "threads": 2,
    "rounds": 3,
    "limits": {"bytes_per_s": 4e10, "flops_per_s": 2e11},
    "versions": {"infer": "1", "llama.cpp": "2"},
    "cases": [CASE],
}


class PeerReport(BenchCase):
    def test_ratios_pair_the_runs_of_a_round(self):
        table = PEER_BENCH.run("--from", self.save("peers.json", SAVED)).stdout
        self.assertRegex(table, r"llama.cpp -fa on .* 2.00 \(1.50 to 4.00\) \| 20%")
        self.assertIn(r"| \<a\&b\>\|? |", table)

    def test_bars_are_to_scale_and_names_stay_text(self):
        chart = self.scratch / "peers.svg"
        PEER_BENCH.run("--from", self.save("peers.json", SAVED), "--svg", chart)
        svg = ElementTree.parse(chart).getroot()
        _, ours, theirs = (bar.get("width") for bar in svg.findall("{*}rect"))
        self.assertAlmostEqual(float(ours) / float(theirs), 3, places=2)
        self.assertIn("<a&b>|?, BF16", [text.text for text in svg.findall("{*}text")])

    def test_each_kind_of_weights_has_its_own_row(self):
        ours_alone = {**CASE, "weights": "int8", "gguf": "Q8_0", "tokens_per_s": {"infer": [5]}}
        cases = [CASE, {**CASE, "weights": "int4", "gguf": "Q4_0"}, ours_alone]
        chart = self.scratch / "peers.svg"
        saved = self.save("peers.json", {**SAVED, "cases": cases})
        table = PEER_BENCH.run("--from", saved, "--svg", chart).stdout
        self.assertRegex(table, r"infer +\| int4 .*\n.* llama.cpp -fa on +\| Q4\\_0 ")
        words = [text.text for text in ElementTree.parse(chart).findall("{*}text")]
        titles = [word.partition(", ")[2] for word in words if word.startswith("<a&b>")]
        self.assertEqual(titles, ["BF16", "int4 against Q4_0", "int8"])

    def test_other_files_are_refused(self):
        done = PEER_BENCH.attempt("--from", self.save("other.json", {"schema": 1}))
        self.assert_fails(done, 1, "other.json")
