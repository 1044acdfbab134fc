#!/usr/bin/env python3
"""Times EXPLAIN of a suite's queries in a running nyala server and in DataFusion."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import datasets
import engines

RUNS = 5


def planning_seconds(engine: engines.Engine, sql: str) -> float:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        engine(f"EXPLAIN {sql}")
        times.append(time.perf_counter() - start)
    return median(times)


def wide_joins(table: str, key: str, other: str) -> dict[str, str]:
    """Joins of 20 tables, in the shapes that give a planner the fewest and the most choices."""
    partners: dict[str, Callable[[int], str]] = {
        "chain": lambda at: f"t{at}.{key} = t{at - 1}.{other}",
        "star": lambda at: f"t{at}.{key} = t0.{other} + {at}",
        "clique": lambda at: f"t{at}.{key} = t0.{key}",
    }
    return {
        shape: f"SELECT count(*) FROM {table} t0 "
        + " ".join(f"JOIN {table} t{at} ON {condition(at)}" for at in range(1, 20))
        for shape, condition in partners.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["tpch", "tpcds"])
    parser.add_argument("--port", type=int, required=True, help="nyala's HiveServer2 port")
    parser.add_argument("--queries", type=Path, required=True, help="a folder of .sql files")
    parser.add_argument("--data-dir", type=Path, default=datasets.DEFAULT_ROOT)
    args = parser.parse_args()

    tables = datasets.load(args.suite, 1, args.data_dir)
    queries = {file.stem: file.read_text() for file in sorted(args.queries.glob("*.sql"))}
    entrants = {
        "nyala": engines.nyala(tables, args.port, [], stats=True),
        "datafusion": engines.datafusion(tables),
    }
    for name, engine in entrants.items():
        ms = {query: 1000 * planning_seconds(engine, sql) for query, sql in queries.items()}
        slowest = max(ms, key=ms.__getitem__)
        print(f"{name}: median {median(ms.values()):.1f} ms, most {ms[slowest]:.1f} ms ({slowest})")
    joined = {
        "tpch": ("orders", "o_orderkey", "o_custkey"),
        "tpcds": ("customer", "c_customer_sk", "c_current_addr_sk"),
    }
    for shape, sql in wide_joins(*joined[args.suite]).items():
        print(f"nyala, a {shape} of 20: {1000 * planning_seconds(entrants['nyala'], sql):.1f} ms")


if __name__ == "__main__":
    main()
