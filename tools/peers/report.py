"""A comparison's JSON, as a table and as a chart."""

import html
import re
from statistics import median
from typing import Any

Report = dict[str, Any]

COLOURS = {"infer": "#1f63c6", "infer-tp2": "#7aa7e6", "llama.cpp": "#d9822b"}
OTHER_COLOUR, INK, FAINT_INK = "#98a2ad", "#1f2328", "#59636e"
HALO = 'stroke="white" stroke-width="5" paint-order="stroke"'  # where a figure meets the limit
MARGIN, NAME_WIDTH, PANEL_WIDTH, BAR_WIDTH = 20, 90, 250, 170
LINE, BAR_HEIGHT, LEAST_WIDTH = 22, 16, 620


def printable(words: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in words)


def markdown(words: str) -> str:
    return re.sub(r"[\\`*_[\]<>|&~$]", r"\\\g<0>", printable(words))


def with_range(values: list[float], digits: int) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def machine_line(report: Report) -> str:
    limits = report["limits"]
    return (
        f"{report['cpu']}, threads: {report['threads']}; measured limits "
        f"{limits['bytes_per_s'] / 1e9:.1f} GB/s and {limits['flops_per_s'] / 1e9:.0f} GFLOP/s"
    )


def weights_of(case: Report, engine: str) -> str:
    return str(case.get("gguf" if engine == "llama.cpp" else "weights", "BF16"))


def table(report: Report) -> str:
    """Markdown that reads as plain text too. A ratio pairs the runs of one round."""
    rows = [["Shape", "Work", "Engine", "Weights", "Tokens/s", "infer / engine", "Of the limit"]]
    for case in report["cases"]:
        ours = case["tokens_per_s"]["infer"]
        for name, rates in case["tokens_per_s"].items():
            ratios = [our / their for our, their in zip(ours, rates, strict=True)]
            ratio = "" if name == "infer" else with_range(ratios, 2)
            share = f"{median(rates) / case['limit_tokens_per_s']:.0%}"
            label = f"{name} -fa {case['flash_attention']}" if name == "llama.cpp" else name
            what = [case["shape"], case["work"], label, weights_of(case, name)]
            rows.append([*what, with_range(rates, 1), ratio, share])
    rows = [list(map(markdown, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
    versions = [markdown(f"- {name}: {version}") for name, version in report["versions"].items()]
    return "\n".join([markdown(machine_line(report)), "", *versions, "", *lines])


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{html.escape(printable(words))}</text>'


def panel(case: Report, left: float, top: float) -> list[str]:
    """One case's bars under its title, on a scale that ends at the limit or the fastest run."""
    engines, limit = case["tokens_per_s"], case["limit_tokens_per_s"]
    scale = BAR_WIDTH / max(limit, *map(max, engines.values()))
    wall, bottom = left + limit * scale, top + LINE * (len(engines) + 0.5)
    parts = [
        text(left, top, case["work"], f'fill="{FAINT_INK}"'),
        f'<path d="M{wall:.1f} {top + 6}V{bottom}" stroke="{FAINT_INK}" stroke-dasharray="3"/>',
        text(wall, bottom + 13, f"limit {limit:,.0f}", f'fill="{FAINT_INK}" text-anchor="middle"'),
    ]
    for row, (name, rates) in enumerate(engines.items(), 1):
        middle = top + row * LINE - 2
        least, most = left + min(rates) * scale, left + max(rates) * scale
        rate = median(rates)
        figure = f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}"
        parts += [
            f'<rect x="{left}" y="{middle - BAR_HEIGHT / 2}" width="{rate * scale:.1f}" '
            f'height="{BAR_HEIGHT}" fill="{COLOURS.get(name, OTHER_COLOUR)}"/>',
            f'<path d="M{least:.1f} {middle}H{most:.1f}" stroke="{INK}"/>',
            text(most + 5, middle + 4, figure, HALO),
        ]
    return parts


def chart(report: Report) -> str:
    """An SVG with a row of panels for each shape and kind of weights."""
    rows: dict[str, list[Report]] = {}
    for case in report["cases"]:
        kinds = dict.fromkeys(weights_of(case, name) for name in case["tokens_per_s"])
        rows.setdefault(f"{case['shape']}, {' against '.join(kinds)}", []).append(case)
    columns = max(map(len, rows.values()))
    parts = [
        text(MARGIN, 30, "Tokens a second", 'font-size="16" font-weight="bold"'),
        text(MARGIN, 50, machine_line(report), f'fill="{FAINT_INK}"'),
    ]
    top = 84
    for title, cases in rows.items():
        names = list(cases[0]["tokens_per_s"])
        parts.append(text(MARGIN, top, title, 'font-size="13" font-weight="bold"'))
        top += LINE
        parts += [text(MARGIN, top + row * LINE + 2, name) for row, name in enumerate(names, 1)]
        for column, case in enumerate(cases):
            parts += panel(case, MARGIN + NAME_WIDTH + column * PANEL_WIDTH, top)
        top += LINE * len(names) + 2 * LINE + 6
    legend = f"Bars are medians, and lines the range of the rounds ({report['rounds']})."
    parts.append(text(MARGIN, top, legend, f'fill="{FAINT_INK}"'))
    width, height = max(MARGIN + NAME_WIDTH + columns * PANEL_WIDTH, LEAST_WIDTH), top + MARGIN
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="{INK}">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([opening, background, *parts, "</svg>\n"])
