"""0.1.0's sample plans, its exports, and each form that its manual showed, mean what they did."""

import json
import re

from release import RELEASE, at_root, samples

from cli_case import CommandCase
from command import INFER


def meaning_of(flags, command=INFER):
    """All that a file decides. Which rank gets a leftover head is the planner's choice."""
    done = command.run("plan", *flags.split(), "--json")
    plan = json.loads(done.stdout)
    return {
        "model": plan["model"],
        "tp": plan["tp"],
        "moe_ep": plan.get("moe_ep"),
        "modules": " ".join(f"{each['action']}/{each['source']}" for each in plan["modules"]),
        "collectives": plan["collectives"],
        "lines with warnings": re.findall(r"warning: \S+:(\d+):", done.stderr),
    }


class Plans(CommandCase):
    def test_each_means_the_same(self):
        cases = samples("plans.json")
        for path in RELEASE.glob("plans/*"):
            self.assertIn(f"/{path.name} ", " ".join(cases))
        for flags, wanted in cases.items():
            with self.subTest(flags), at_root():
                self.assertEqual(meaning_of(flags), wanted)

    def test_the_choice_of_all_reduce_is_kept(self):
        exported = self.scratch / "exported.yaml"
        for name, strategy in ("exported_oneshot", "ONESHOT"), ("names_its_model", "NCCL"):
            with at_root():
                plan = RELEASE / f"plans/{name}.yaml"
                INFER.run("plan", "--tp", 2, "--sharding", plan, "--export", exported)
            self.assertIn(f"allreduce_strategy: {strategy}\n", exported.read_text())
