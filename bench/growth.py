#!/usr/bin/env python3
"""Measures how much each query's time grows from scale 1 to scale 10."""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import datasets
import engines
import server

SCALES = (1, 10)
RUNS = 5
TARGET_GROWTH = 15


def median_seconds(entrants: list[engines.Engine], sql: str) -> list[float]:
    """The scales take turns, so that drift in the machine's speed does not count as growth."""
    times: list[list[float]] = [[] for _ in entrants]
    for _ in range(RUNS + 1):
        for engine, its_times in zip(entrants, times, strict=True):
            start = time.perf_counter()
            engine(sql)
            its_times.append(time.perf_counter() - start)
    return [median(after_warm_up) for _, *after_warm_up in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["tpch", "tpcds"])
    parser.add_argument("--binary", type=Path, required=True, help="the nyala program")
    parser.add_argument("--queries", type=Path, required=True, help="a folder of .sql files")
    parser.add_argument("--port-offset", type=int, default=300, help="scale 10 adds 100 to it")
    parser.add_argument("--data-dir", type=Path, default=datasets.DEFAULT_ROOT)
    args = parser.parse_args()
    if not (files := sorted(args.queries.glob("*.sql"))):
        parser.error(f"no .sql files in {args.queries}")

    growth: dict[str, float] = {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nyala-growth-")))
        log = Path(tempfile.gettempdir()) / f"{folder.name}.log"
        entrants = []
        for at, scale in enumerate(SCALES):
            tables = datasets.load(args.suite, scale, args.data_dir)
            offset = args.port_offset + 100 * at
            running = server.running(args.binary, folder / str(scale), offset, log, [])
            port = stack.enter_context(running).port
            entrants.append(engines.nyala(tables, port, [], stats=True))
        for file in files:
            small, large = median_seconds(entrants, file.read_text())
            growth[file.stem] = large / small
            print(f"{file.stem}  {small:7.3f} s  {large:7.3f} s  {large / small:5.1f} times")
        # A session closes when it is collected, which needs its server.
        entrants.clear()

    worst = max(growth, key=growth.__getitem__)
    print(f"median {median(growth.values()):.1f} times, most {growth[worst]:.1f} ({worst})")
    sys.exit(0 if growth[worst] <= TARGET_GROWTH else 1)


if __name__ == "__main__":
    main()
