#!/usr/bin/env python3
"""Counts the queries that a running nyala server and DuckDB finish, for many clients at once."""

from __future__ import annotations

import argparse
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Empty, SimpleQueue

import datasets
import engines


def queries_per_minute(
    connect: Callable[[], engines.Engine], clients: int, work: list[str]
) -> float:
    """Each client takes the next query as soon as it is free, so all engines do the same work."""
    waiting: SimpleQueue[str] = SimpleQueue()
    for sql in work:
        waiting.put(sql)

    def serve(engine: engines.Engine) -> None:
        while True:
            try:
                sql = waiting.get_nowait()
            except Empty:
                return
            engine(sql)

    connections = [connect() for _ in range(clients)]
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(serve, connections))
    return len(work) * 60 / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["tpch", "tpcds"])
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--port", type=int, required=True, help="nyala's HiveServer2 port")
    parser.add_argument("--queries", type=Path, required=True, help="a folder of .sql files")
    parser.add_argument("--clients", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=1, help="how often each query is run")
    parser.add_argument("--data-dir", type=Path, default=datasets.DEFAULT_ROOT)
    args = parser.parse_args()

    tables = datasets.load(args.suite, args.scale, args.data_dir)
    work = [file.read_text() for file in sorted(args.queries.glob("*.sql"))] * args.rounds
    random.Random(1).shuffle(work)
    engines.nyala(tables, args.port, [], stats=True)
    entrants = {
        "nyala": lambda: engines.nyala_client(args.port, f"USE {engines.DATABASE}"),
        "duckdb": engines.duckdb_clients(tables),
    }
    for name, connect in entrants.items():
        print(f"{name}: {queries_per_minute(connect, args.clients, work):.1f} queries a minute")


if __name__ == "__main__":
    main()
