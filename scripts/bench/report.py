"""Turns the scripts' JSON results into tables and a chart, and puts them into the manual.

    report.py RESULTS_FOLDER

It rewrites what lies between `<!-- results: NAME -->` and `<!-- end -->` in the pages of docs/,
for each NAME.json in the folder, and draws docs/speedup.svg.
"""

import argparse
import json
import re
from collections.abc import Sequence
from html import escape
from pathlib import Path

from harness import ROOT, Json, number

Rows = dict[tuple[int, int], Json]

BIG = "transformer-big"
ENGINES = {
    "xfrun": ("xfrun", "#0b7a3e"),
    "ctranslate2": ("CTranslate2", "#e69f00"),
    "compiled": ("transformers, compiled", "#56b4e9"),
    "eager": ("transformers", "#0072b2"),
}


def table(heading: Sequence[str], rows: Sequence[Sequence[str]], numbers: range) -> str:
    rule = ["---:" if column in numbers else "---" for column in range(len(heading))]
    lines = [[cell.replace("|", "\\|") for cell in row] for row in [heading, rule, *rows]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def rows_of(parts: Json, part: str, shape: str) -> Rows:
    rows = parts.get(part, {}).get("data", {}).get(shape, {}).get("rows", [])
    return {(row["batch"], row["seq_len"]): row for row in rows}


def shape_rows(parts: Json, shape: str, peers: Sequence[str]) -> list[list[str]]:
    lines = []
    for cell, own in rows_of(parts, "xfrun", shape).items():
        ms, floor = own["ms"], own["floor_ms"]
        line = [f"{cell[0]} x {cell[1]}", f"**{ms:.2f}**", f"{floor:.2f} ({ms / floor:.2f}x)"]
        for peer in peers:
            other = rows_of(parts, peer, shape).get(cell)
            line.append(f"{other['ms']:.1f} ({other['ms'] / ms:.1f}x)" if other else "")
        lines.append(line)
    return lines


def conditions(parts: Json) -> str:
    own = parts.get("xfrun", {}).get("data", {}).get(BIG)
    return (
        f"{own['model']}, {own['device']}, {own['dtype']}, beam 4" if own else "xfrun was not timed"
    )


def eager_part(parts: Json, shape: str) -> str:
    return "families" if rows_of(parts, "families", shape) else "eager"


def speedup_tables(parts: Json) -> str:
    peers = [peer for peer in reversed(ENGINES) if peer != "xfrun" and rows_of(parts, peer, BIG)]
    sheets = [sheet for part in parts.values() for sheet in part["data"].values()]
    versions = sorted({sheet["version"] for sheet in sheets if "version" in sheet})
    heading = ["batch x length", "xfrun", "floor (xfrun over it)"]
    text = "; ".join([conditions(parts), *versions]) + ".\n"
    text += "Milliseconds a batch; after a peer's time, how many times as fast xfrun is.\n\n"
    names = [ENGINES[peer][0] for peer in peers]
    text += table([*heading, *names], shape_rows(parts, BIG, peers), range(1, 9))
    others = [
        [shape, *line]
        for shape in parts.get("xfrun", {}).get("data", {})
        if shape != BIG
        for line in shape_rows(parts, shape, [eager_part(parts, shape), "ctranslate2"])
    ]
    if others:
        text += "\n" + table(
            ["shape", *heading, "transformers", "CTranslate2"], others, range(2, 9)
        )
    if any(sheet.get("graphs_not_captured") for sheet in sheets):
        text += "\ntorch.compile ran without CUDA graphs.\n"
    return text


def svg_text(x: float, y: float, text: str, more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}"{more}>{escape(text)}</text>'


def svg_box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def speedup_chart(parts: Json) -> str:
    """A group of bars for each cell, all on one scale."""
    width, left, longest, bar = 760, 90, 520, 13
    own = rows_of(parts, "xfrun", BIG)
    engines = {name: rows for name in ENGINES if (rows := rows_of(parts, name, BIG))}
    title = f"Milliseconds a batch: {conditions(parts)}"
    marks = [svg_text(12, 24, title, ' font-size="14" font-weight="bold"')]
    for index, name in enumerate(engines):
        x = left + 165 * index
        marks += [svg_box(x, 38, 11, 11, ENGINES[name][1]), svg_text(x + 16, 48, ENGINES[name][0])]
    y = 66.0
    for cell in own:
        times = {name: rows[cell]["ms"] for name, rows in engines.items() if cell in rows}
        label = f"{cell[0]} x {cell[1]}"
        marks.append(svg_text(left - 10, y + bar * len(times) / 2 + 4, label, ' text-anchor="end"'))
        slowest = max(row["ms"] for rows in engines.values() for row in rows.values())
        for name, ms in times.items():
            length = longest * ms / slowest
            ratio = "" if name == "xfrun" else f" ({ms / times['xfrun']:.1f}x)"
            marks.append(svg_box(left, y, length, bar - 2, ENGINES[name][1]))
            marks.append(svg_text(left + length + 5, y + 10, f"{ms:.1f}{ratio}", ' font-size="11"'))
            y += bar
        y += 10
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{y:.0f}" '
        'font-family="sans-serif" font-size="12" fill="#222">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([opening, background, *marks, "</svg>\n"])


def figure_table(parts: Json) -> str:
    rows = [
        [figure["name"], number(figure["value"]), figure["note"]]
        for name, part in parts.items()
        for figure in part["figures"]
        if name != "big"  # the table of peers has those
    ]
    devices = sorted({part["device"] for part in parts.values() if "device" in part})
    heading = ["Figure", "Value", "Note"]
    return f"Measured on: {', '.join(devices)}.\n\n" + table(heading, rows, range(1, 2))


def failures(parts: Json) -> str:
    return "".join(
        f"\nNot measured in full: `{name}` (`{part['error'].replace('`', '')}`).\n"
        for name, part in parts.items()
        if "error" in part
    )


def fill_page(page: Path, results: Path) -> None:
    def fill(block: re.Match[str]) -> str:
        path = results / f"{block[2]}.json"
        if not path.exists():
            return block[0]
        parts = json.loads(path.read_text())
        if block[2] == "speedup":
            page.with_name("speedup.svg").write_text(speedup_chart(parts))
            text = speedup_tables(parts) + "\n![The first table as bars](speedup.svg)\n"
        else:
            text = figure_table(parts)
        print(f"{page}: filled in {block[2]}")
        return f"{block[1]}\n{text}{failures(parts)}\n{block[3]}"

    pattern = r"(<!-- results: (\w+) -->\n).*?(<!-- end -->)"
    page.write_text(re.sub(pattern, fill, page.read_text(), flags=re.DOTALL))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("--page", type=Path, help="only this one")
    args = parser.parse_args()
    for page in [args.page] if args.page else sorted(ROOT.glob("docs/*.md")):
        fill_page(page, args.results)


if __name__ == "__main__":
    main()
