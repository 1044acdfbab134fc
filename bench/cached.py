#!/usr/bin/env python3
"""Times scans of TPC-H's lineitem from Parquet, memory and SSD, and look-ups through an index."""

from __future__ import annotations

import argparse
import random
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import geometric_mean, quantiles

import datasets
import engines
import server
from engines import NyalaSession
from timing import median_ms

SCANS = {
    "Sums": "SELECT sum(l_quantity), sum(l_extendedprice), max(l_shipdate) FROM lineitem",
    "Filter and sum": "SELECT sum(l_extendedprice * l_discount) FROM lineitem "
    "WHERE l_shipdate BETWEEN '1995-01-01' AND '1995-12-31' AND l_quantity < 24",
    "Groups of strings": "SELECT l_shipmode, l_shipinstruct, count(*), avg(l_extendedprice) "
    "FROM lineitem GROUP BY 1, 2",
    "Groups by month": "SELECT year(l_shipdate), month(l_shipdate), sum(l_extendedprice * "
    "(1 - l_discount)) FROM lineitem WHERE l_returnflag != 'R' GROUP BY 1, 2",
    "100,000 groups": "SELECT max(units) FROM "
    "(SELECT sum(l_quantity) units FROM lineitem GROUP BY l_suppkey) suppliers",
}
LOOK_UPS = {
    "l_orderkey, which the file is sorted by": "l_orderkey = {}",
    "l_partkey, in no order": "l_partkey = {}",
}


def compare_scans(sessions: dict[str, NyalaSession], runs: int) -> None:
    gains = []
    for name, sql in SCANS.items():
        ms = median_ms({way: partial(it.rows, sql) for way, it in sessions.items()}, runs)
        gains.append(ms["Parquet"] / ms["memory"])
        times = ", ".join(f"{way} {taken:.0f} ms" for way, taken in ms.items())
        print(f"{name}: {times}; gain {gains[-1]:.1f}, SSD {ms['ssd'] / ms['memory']:.2f}")
    print(f"Geometric mean of the gains: {geometric_mean(gains):.1f}")


def time_look_ups(cached: NyalaSession, plain: NyalaSession, parts: int) -> None:
    cached.rows("ALTER TABLE lineitem SET CACHED IN 'memory' WITH INDEX (l_orderkey, l_partkey)")
    for name, condition in LOOK_UPS.items():
        times = []
        for turn, key in enumerate(random.Random(1).sample(range(parts), 200)):
            sql = f"SELECT l_linenumber, l_quantity FROM lineitem WHERE {condition.format(key)}"
            start = time.perf_counter()
            rows = cached.rows(sql)
            times.append((time.perf_counter() - start) * 1000)
            if turn % 20 == 0 and sorted(rows) != sorted(plain.rows(sql)):
                raise RuntimeError(f"the cache gives other rows for {sql}")
        cuts = quantiles(times, n=20)
        print(f"Look-up by {name}: median {cuts[9]:.1f} ms, 95th percentile {cuts[18]:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the nyala program")
    parser.add_argument("--scale", type=float, default=10)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--port-offset", type=int, default=300)
    args = parser.parse_args()
    tables = datasets.load("tpch", args.scale, datasets.DEFAULT_ROOT)
    lineitem = [table for table in tables if table.name == "lineitem"]
    use = f"USE {engines.DATABASE}"
    sessions: dict[str, NyalaSession] = {}
    with ExitStack() as stack:
        # A server each, because two tables over the same files share what is cached of them.
        for offset, tier in enumerate(["memory", "ssd"], args.port_offset):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            flags = ["--auto-stats=false"]
            node = stack.enter_context(
                server.running(args.binary, folder, offset, folder / "log", flags)
            )
            engines.nyala(lineitem, node.port, [], stats=True)
            sessions.setdefault("Parquet", NyalaSession(node.port, use))
            sessions[tier] = NyalaSession(node.port, use, "SET COLUMN_CACHE=true")
            start = time.perf_counter()
            sessions[tier].rows(f"ALTER TABLE lineitem SET CACHED IN '{tier}'")
            megabytes = node.metric(f"nyala_column_cache_{tier}_bytes") / 1e6
            print(f"Loaded {megabytes:.0f} MB into {tier} in {time.perf_counter() - start:.0f} s")
        compare_scans(sessions, args.runs)
        time_look_ups(sessions["memory"], sessions["Parquet"], int(200_000 * args.scale))
        for session in sessions.values():
            session.close()


if __name__ == "__main__":
    main()
