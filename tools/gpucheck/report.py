"""What came of each check, as Markdown."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpucheck.machine import GIB, Machine


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: str  # passed, FAILED, skipped, or unfinished while it runs
    detail: str
    seconds: float


def section_lines(title: str, outcomes: list[Outcome]) -> Iterator[str]:
    yield f"\n## {title}\n\n| Check | Result | Seconds | Notes |\n|---|---|---|---|"
    for outcome in outcomes:
        note = outcome.detail.partition("\n")[0]
        yield f"| {outcome.name} | {outcome.verdict} | {outcome.seconds:.1f} | {note} |"
    for outcome in outcomes:
        table = outcome.detail.partition("\n")[2]
        if table and outcome.verdict == "passed":
            yield f"\n### {outcome.name}\n\n{table}"


class Report:
    """The file is written again at each change, as a stuck GPU may take the whole run with it."""

    def __init__(self, machine: Machine, path: Path) -> None:
        self.machine = machine
        self.path = path
        self.sections: dict[str, dict[str, Outcome]] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        self.write()

    def record(self, title: str, outcome: Outcome) -> None:
        self.sections.setdefault(title, {})[outcome.name] = outcome
        self.write()

    def outcomes(self) -> list[Outcome]:
        return [outcome for section in self.sections.values() for outcome in section.values()]

    def summary(self) -> str:
        outcomes = self.outcomes()
        counts = Counter(outcome.verdict.lower() for outcome in outcomes)
        tally = ", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "failed", "skipped"))
        ending = ", and the run did not finish" if counts["unfinished"] else ""
        return f"{tally}, in {sum(outcome.seconds for outcome in outcomes):.0f} s{ending}"

    def write(self) -> None:
        self.path.write_text("\n".join(self.lines()) + "\n")

    def lines(self) -> Iterator[str]:
        machine = self.machine
        yield (
            "# Dry run on the simulator: no GPU was used" if machine.simulated else "# GPU check"
        )
        yield f"\n{time.strftime('%Y-%m-%d %H:%M %Z')}: {self.summary()}.\n"
        for name, free in zip(machine.gpus, machine.free_bytes, strict=True):
            yield f"- {name}, {free / GIB:.1f} GiB free"
        if not machine.simulated:
            yield from (f"- {line}" for line in machine.driver[:1])
            yield from (f"- Added to LD_LIBRARY_PATH: {folder}" for folder in machine.libraries)
        for title, section in self.sections.items():
            yield from section_lines(title, list(section.values()))
        for outcome in self.outcomes():
            if outcome.verdict == "FAILED":
                yield f"\n## Failed: {outcome.name}\n\n```\n{outcome.detail}\n```"
            elif outcome.verdict == "skipped" and "\n" in outcome.detail:
                yield f"\n## Cut short: {outcome.name}\n\n```\n{outcome.detail}\n```"
