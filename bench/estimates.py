#!/usr/bin/env python3
"""Compares a running nyala server's memory estimates with the peaks that its queries reach.

The server should have no memory limit, and no history of earlier queries.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random

import datasets
import engines
import literals
import period_queries

FIRST_SEEN_FACTOR, FIRST_SEEN_TARGET = 3, 0.8
REPEATED_ERROR, REPEATED_TARGET = 0.2, 0.9
PERIOD_DAYS = (7, 30, 90)
WORST_SHOWN = 10
UNITS = ["B", "KB", "MB", "GB", "TB"]


@dataclass(frozen=True)
class Run:
    query: str
    round: int
    sql: str
    rows: int
    estimate: int
    peak: int
    source: str

    @property
    def ratio(self) -> float:
        return max(self.estimate, 1) / max(self.peak, 1)

    def __str__(self) -> str:
        return (
            f"  {self.query:<30} round {self.round}  estimate {self.estimate / 2**20:9.2f} MB  "
            f"peak {self.peak / 2**20:9.2f} MB  {self.ratio:7.2f}x  {self.source}"
        )


def profile_entry(profile: str, label: str) -> str:
    """The first line with the label is the query's; later ones are its operators'."""
    found = re.search(rf"^\s*{re.escape(label)}: (.*)$", profile, re.MULTILINE)
    if not found:
        raise ValueError(f"the profile has no line '{label}'")
    return found[1]


def parse_bytes(text: str) -> int:
    amount, unit = text.split()[:2]
    return round(float(amount) * (1 << 10 * UNITS.index(unit)))


def measure(session: engines.NyalaSession, query: str, round_number: int, sql: str) -> Run:
    try:
        rows, profile = session.count_rows_and_profile(sql)
    except Exception as error:
        error.add_note(f"in round {round_number} of {query}:\n{sql}")
        raise
    estimate = parse_bytes(profile_entry(profile, "Estimated Per-Host Mem"))
    peak = parse_bytes(profile_entry(profile, "Peak Memory Usage"))
    source = profile_entry(profile, "Estimate Source")
    return Run(query, round_number, sql, rows, estimate, peak, source)


def suite_rounds(
    suite: str, queries: dict[str, str], rounds: int, seed: int
) -> Iterator[tuple[str, int, str]]:
    """Round 0 is as written. Later rounds leave out a query for which there is no new text."""
    yield from ((name, 0, sql) for name, sql in queries.items())
    seen = set(queries.values())
    for round_number in range(1, rounds + 1):
        for name, sql in queries.items():
            if varied := literals.vary(suite, sql, Random(f"{seed} {name} {round_number}"), seen):
                seen.add(varied)
                yield name, round_number, varied


def period_rounds(suite: str) -> Iterator[tuple[str, int, str]]:
    for round_number, days in enumerate(PERIOD_DAYS):
        for name, sql in period_queries.over(suite, days).items():
            yield f"{name}, {days} days", round_number, sql


def near_at_first(run: Run) -> bool:
    return 1 / FIRST_SEEN_FACTOR <= run.ratio <= FIRST_SEEN_FACTOR


def near_on_repeat(run: Run) -> bool:
    return abs(run.ratio - 1) <= REPEATED_ERROR


def report_share(title: str, runs: list[Run], near: Callable[[Run], bool], target: float) -> bool:
    """Returns whether the target is met, which it is not by no runs at all."""
    hits = sum(map(near, runs))
    share = hits / max(len(runs), 1)
    outcome = "met" if share >= target else "MISSED"
    print(f"{title}: {hits} of {len(runs)}, {share:.1%} (target {target:.0%}, {outcome})")
    return share >= target


def report(suite_runs: list[Run], period_runs: list[Run], rounds: int) -> bool:
    """Returns whether all targets are met."""
    first_seen = [run for run in suite_runs if run.round == 0]
    by_formulas = [run for run in first_seen if run.source.startswith("formulas")]
    varied = [run for run in suite_runs if run.round > 0]
    repeated = varied + [run for run in period_runs if run.round > 0]

    for title, runs in (("first seen", first_seen), ("repeated", repeated)):
        worst = sorted(runs, key=lambda run: abs(math.log(run.ratio)), reverse=True)
        print(f"The worst, {title}:", *worst[:WORST_SHOWN], sep="\n", end="\n\n")
    by_report = sorted(period_runs, key=lambda run: (run.query.partition(",")[0], run.round))
    print("Reports over longer and longer periods:", *by_report, sep="\n", end="\n\n")

    unchanged = [
        f"{run.query} in round {round_number}"
        for run in first_seen
        for round_number in range(1, rounds + 1)
        if not any((other.query, other.round) == (run.query, round_number) for other in varied)
    ]
    print(f"Left out, since no literal changed: {len(unchanged)}", *unchanged, sep="\n  ")
    print(
        f"Returned no rows: {sum(not run.rows for run in first_seen)} of {len(first_seen)} as "
        f"written, {sum(not run.rows for run in varied)} of {len(varied)} with changed literals"
    )
    first_title = f"First seen, within a factor of {FIRST_SEEN_FACTOR}"
    repeated_title = f"Repeated, within {REPEATED_ERROR:.0%}"
    targets_met = [
        report_share(first_title, first_seen, near_at_first, FIRST_SEEN_TARGET),
        report_share("  of those, by formulas", by_formulas, near_at_first, FIRST_SEEN_TARGET),
        report_share(repeated_title, repeated, near_on_repeat, REPEATED_TARGET),
    ]
    return all(targets_met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["tpch", "tpcds"])
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--port", type=int, required=True, help="nyala's HiveServer2 port")
    parser.add_argument("--queries", type=Path, required=True, help="a folder of .sql files")
    parser.add_argument("--rounds", type=int, default=2, help="runs with changed literals")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--json", type=Path, help="where to save every run; sizes are in bytes")
    parser.add_argument("--data-dir", type=Path, default=datasets.DEFAULT_ROOT)
    args = parser.parse_args()

    queries = {file.stem: file.read_text() for file in sorted(args.queries.glob("*.sql"))}
    if not queries:
        parser.error(f"no .sql files in {args.queries}")
    engines.nyala(datasets.load(args.suite, args.scale, args.data_dir), args.port, [], stats=True)
    session = engines.NyalaSession(args.port, f"USE {engines.DATABASE}")
    work = suite_rounds(args.suite, queries, args.rounds, args.seed)
    suite_runs = [measure(session, *item) for item in work]
    period_runs = [measure(session, *item) for item in period_rounds(args.suite)]
    session.close()

    if args.json:
        args.json.write_text(json.dumps(list(map(asdict, suite_runs + period_runs)), indent=1))
    sys.exit(0 if report(suite_runs, period_runs, args.rounds) else 1)


if __name__ == "__main__":
    main()
