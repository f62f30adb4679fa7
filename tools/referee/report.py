"""Puts the figures of `race.py --json` into performance.md, between its two markers, and draws speed.svg beside it."""

import argparse
import json
import math
import re
import statistics
import sys
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from race import PEERS, Row, ratio

START, END = "<!-- Written by `cargo xtask report`. -->", "<!-- End of the report. -->"
CHART = "speed.svg"
FIGURES = {"latency_ms": ".2f", "first_result_ms": ".1f", "peak_memory_mb": ".2f", "private_memory_mb": ".1f"}

# The chart has no background, so each colour must stand out from both white and black.
INK = "#787f88"
COLOURS = ["#2f81d8", "#d9730d", "#2a9d78", "#b765b3"]
TICKS = [0.1, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4, 6, 8, 12, 16, 32]
WIDTH, TOP, BAR, GAP = 820, 76, 12, 10
MEAN = "Geometric mean"


def mean(rows: Iterable[Row], figure: str) -> float:
    return statistics.geometric_mean(ratio(getattr(row, figure)) for row in rows)


def milliseconds(time: float | None) -> str:
    return "" if time is None else f"{time:.1f}" if time >= 10 else f"{time:#.3g}"


def table(titles: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(titles) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [titles, rule, *lines])


def case_table(rows: Sequence[Row]) -> str:
    def ratios(some: Sequence[Row]) -> list[str]:
        return [format(mean(some, figure), form) for figure, form in FIGURES.items()]

    def times(row: Row) -> list[str]:
        return [milliseconds(row.latency_ms.get(engine)) for engine in ("wootz", *PEERS)]

    titles = ["Case", "Threads", "wootz", "onnxruntime", "OpenVINO", "Speed", "Start", "Peak", "Private"]
    lines = [[row.name, str(row.threads), *times(row), *ratios([row])] for row in rows]
    return table(titles, [*lines, [MEAN, "", "", "", "", *ratios(rows)]])


def model_table(rows: Sequence[Row]) -> str:
    models: dict[str, list[Row]] = {}
    for row in rows:
        models.setdefault(row.name.split("/")[0], []).append(row)
    lines = [
        [name, f"{own[-1].compile_s:.1f} s", f"{own[-1].size_ratio:.2f}", f"{max(row.error for row in own):.0e}"]
        for name, own in models.items()
    ]
    return table(["Model", "Compile time", "Library size over the model's", "Largest error"], lines)


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str, opacity: float = 1) -> str:
    shape = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {shape} fill="{colour}" opacity="{opacity}"/>'


def chart(rows: Sequence[Row]) -> str:
    """Bars grow from 1 on a logarithmic axis, so that a win and a loss by the same factor are equally long."""
    counts = sorted({row.threads for row in rows})
    groups: dict[str, dict[int, float]] = {}
    for row in rows:
        groups.setdefault(row.name, {})[row.threads] = ratio(row.latency_ms)
    groups[MEAN] = {count: mean((row for row in rows if row.threads == count), "latency_ms") for count in counts}

    speeds = [1, *(ratio(row.latency_ms) for row in rows)]
    low, high = min(speeds) / 1.05, max(speeds) * 1.05
    labels_end, pitch = 12 + 7.5 * max(map(len, groups)), BAR * len(counts) + GAP
    left, right, bottom = labels_end + 36, WIDTH - 40, TOP + pitch * len(groups)

    def place(speed: float) -> float:
        return left + (right - left) * math.log(speed / low) / math.log(high / low)

    title = "Speed of wootz over the faster of onnxruntime and OpenVINO"
    parts = [text(12, 22, title, style=' font-size="16" font-weight="bold"')]
    colours = {count: COLOURS[number % len(COLOURS)] for number, count in enumerate(counts)}
    for number, (count, colour) in enumerate(colours.items()):
        x = 12.0 + 110 * number
        parts += [box(x, 35, BAR, BAR, colour), text(x + 18, 46, f"{count} thread{'s' * (count > 1)}")]
    for tick in (tick for tick in TICKS if low <= tick <= high):
        parts.append(box(place(tick), TOP - 6, 1, bottom - TOP + 6, INK, 0.25))
        parts += [text(place(tick), y, f"{tick:g}×", "middle") for y in (TOP - 11, bottom + 16)]
    for number, (name, bars) in enumerate(groups.items()):
        y = TOP + pitch * number
        weight = ' font-weight="bold"' if name == MEAN else ""
        parts.append(text(labels_end, y + (pitch - GAP) / 2 + 4, name, "end", weight))
        for count, speed in bars.items():
            top, (start, end) = y + BAR * counts.index(count), sorted([place(1), place(speed)])
            x, anchor = (end + 5, "start") if speed >= 1 else (start - 5, "end")
            parts.append(box(start, top, end - start, BAR - 1, colours[count]))
            parts.append(text(x, top + BAR - 2, f"{speed:.2f}", anchor, f' font-size="11"{weight}'))
    parts.append(box(place(1) - 1, TOP - 6, 2, bottom - TOP + 6, INK))

    size = f'width="{WIDTH}" height="{bottom + 26}" viewBox="0 0 {WIDTH} {bottom + 26}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="{INK}">'
    return "\n".join([head, f"<title>{title}</title>", *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", type=Path, nargs="+", help="a later file's row replaces an earlier one's")
    parser.add_argument("--only", default="", help="a regular expression over model/case")
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[2] / "docs", help="the folder to write in")
    args = parser.parse_args()

    read = (Row(**fields) for race in args.races for fields in json.loads(race.read_text()))
    latest = {(row.name, row.threads): row for row in read if re.search(args.only, row.name)}
    rows = [latest[key] for key in sorted(latest)]
    if not rows:
        sys.exit("there are no rows to report")
    if wrong := sorted({row.name for row in rows if not row.error <= row.tolerance}):
        sys.exit(f"the results are wrong, so their times mean nothing: {', '.join(wrong)}")

    page = args.docs / "performance.md"
    before, _, rest = page.read_text("utf-8").partition(START)
    _, end, after = rest.partition(END)
    if not end:
        sys.exit(f"{page} needs the lines {START} and {END}")
    picture = f"![The Speed column of the table below, as bars]({CHART})"
    (args.docs / CHART).write_text(chart(rows), "utf-8")
    page.write_text("\n\n".join([before + START, picture, case_table(rows), model_table(rows), END + after]), "utf-8")


if __name__ == "__main__":
    main()
