#!/usr/bin/env python3
"""Turns what a race wrote with --json into a Markdown table, and a chart of its ratios."""

from __future__ import annotations

import argparse
import json
from html import escape
from itertools import zip_longest
from pathlib import Path

Times = dict[str, tuple[float, float]]

WIDTH, HEIGHT, MARGIN = 900, 220, 36
TOP_RATIO = 2.0


def read_times(file: Path) -> Times:
    """nyala's and DuckDB's seconds, for each query that both have a time for."""
    heats = json.loads(file.read_text())
    return {
        heat["query"]: (heat["seconds"]["nyala"], heat["seconds"]["duckdb"])
        for heat in heats
        if {"nyala", "duckdb"} <= heat["seconds"].keys()
    }


def table(times: Times, across: int) -> str:
    cells = [
        f"{query} | {ours * 1000:.0f} | {theirs * 1000:.0f} | {ours / theirs:.2f}"
        for query, (ours, theirs) in times.items()
    ]
    down = -(-len(cells) // across)
    columns = [cells[start : start + down] for start in range(0, len(cells), down)]
    rows = [
        ["Query | nyala | DuckDB | Ratio"] * len(columns),
        ["--- | --: | --: | --:"] * len(columns),
        *map(list, zip_longest(*columns, fillvalue="| | |")),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(times: Times, title: str) -> str:
    def height_of(ratio: float) -> float:
        return HEIGHT - 10 - min(ratio, TOP_RATIO) / TOP_RATIO * (HEIGHT - MARGIN - 10)

    ratios = sorted((ours / theirs, query) for query, (ours, theirs) in times.items())
    step = (WIDTH - MARGIN) / len(ratios)
    bars = [
        f'<rect x="{MARGIN + place * step:.1f}" y="{height_of(ratio):.1f}" width="{step * 0.8:.1f}"'
        f' height="{height_of(0) - height_of(ratio):.1f}" fill="{"#b55" if ratio > 1 else "#378"}">'
        f"<title>{escape(query)}: {ratio:.2f}</title></rect>"
        for place, (ratio, query) in enumerate(ratios)
    ]
    lines = [
        f'<path d="M{MARGIN} {height_of(ratio):.1f}H{WIDTH}"'
        f' stroke="#{"000" if ratio == 1 else "ccc"}"/>'
        f'<text x="4" y="{height_of(ratio) + 4:.1f}">{ratio:g}</text>'
        for ratio in (0, 0.5, 1, 1.5, 2)
    ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"'
            ' font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            f'<text x="{MARGIN}" y="18">{escape(title)}'
            ": nyala's time over DuckDB's, for each query</text>",
            *lines,
            *bars,
            "</svg>\n",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--title", required=True)
    parser.add_argument("--chart", type=Path, required=True, help="the SVG file to write")
    args = parser.parse_args()
    times = read_times(args.results)
    if not times:
        parser.error(f"{args.results} has no query that both nyala and DuckDB ran")
    args.chart.write_text(chart(times, args.title))
    print(table(times, across=3))


if __name__ == "__main__":
    main()
