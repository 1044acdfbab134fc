#!/usr/bin/env python3
"""Times scans of a primary-key table with 1% of its rows changed, and of one that is compacted."""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import server
from engines import NyalaSession

QUERIES = {
    "One column": "SELECT sum(quantity) FROM {}",
    "Four columns": "SELECT max(id), sum(quantity), sum(price), max(city) FROM {}",
    "Filter": "SELECT count(*), sum(price) FROM {} WHERE city = 'city_3' AND quantity < 9",
    "Groups": "SELECT city, count(*), sum(price) FROM {} GROUP BY city",
    "One key": "SELECT * FROM {} WHERE id = 1234567",
    "Join of ten keys": "SELECT sum(price) FROM {} JOIN digits ON id = d * 999983",
}
TABLES = ["changed", "compacted"]
UPDATES = 10


def fill(session: NyalaSession, millions: int) -> None:
    session.rows(
        f"CREATE TABLE digits AS VALUES (0 AS d), {', '.join(f'({d})' for d in range(1, 10))}"
    )
    number = " + ".join(f"d{place}.d * {10**place}" for place in range(8))
    digits = ", ".join(f"digits d{place}" for place in range(7))
    for table in TABLES:
        session.rows(
            f"CREATE TABLE {table} PRIMARY KEY (id) "
            "TBLPROPERTIES ('nyala.compaction.seconds' = '-1') AS "
            "SELECT id, pmod(murmur_hash(id), 50) quantity, "
            "CAST(pmod(murmur_hash(id + 1), 99991) / 100 AS DECIMAL(9,2)) price, "
            "concat('city_', CAST(pmod(murmur_hash(id + 2), 23) AS STRING)) city "
            f"FROM (SELECT {number} id FROM {digits}, digits d7 WHERE d7.d * 10 < {millions}) ids"
        )
        for update in range(UPDATES):
            session.rows(
                f"UPDATE {table} SET quantity = 50 - quantity "
                f"WHERE pmod(murmur_hash(id + 3), {100 * UPDATES}) = {update}"
            )
    session.rows("OPTIMIZE TABLE compacted")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the nyala program")
    parser.add_argument(
        "--millions", type=int, choices=range(10, 101, 10), default=20, help="of rows"
    )
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--port-offset", type=int, default=300)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log, flags = Path(folder, "log"), ["--auto-stats=false"]
        with server.running(args.binary, Path(folder), args.port_offset, log, flags) as node:
            session = NyalaSession(node.port)
            fill(session, args.millions)
            for name, sql in QUERIES.items():
                times: dict[str, list[float]] = {table: [] for table in TABLES}
                answers = set()
                for table in TABLES * args.runs:
                    start = time.perf_counter()
                    answers.add(frozenset(session.rows(sql.format(table))))
                    times[table].append(time.perf_counter() - start)
                if len(answers) > 1:
                    raise RuntimeError(f"the tables differ: {answers}")
                changed, compacted = (median(times[table]) * 1000 for table in TABLES)
                print(f"{name}: {changed:.1f} ms, {compacted:.1f} ms, {changed / compacted:.2f}")
            session.close()


if __name__ == "__main__":
    main()
