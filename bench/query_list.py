#!/usr/bin/env python3
"""Times the console's list of queries over a history of a million made-up statements.

With NYALA_TEST_POSTGRES, as `postgres.py` sets it, the state store is PostgreSQL.
"""

from __future__ import annotations

import argparse
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import server

RECORDS = 1_000_000
TARGET_MS = 200
RUNS = 5
# Each with the rows that it must find.
SEARCHES = {
    "": 50,
    "user=user7": 50,
    "pool=root.pool3": 50,
    "state=failed": 50,
    "table=table42": 50,
    "until=UNTIL": 50,
    "text=customer_id = 99": 50,
    "user=user7&state=failed&pool=root.pool3": 13,
    "text=customer_id = 1 and": 1,
    "table=none": 0,
    "state=finished&text=nowhere": 0,
}


def filling(now_micros: int) -> str:
    """Two statements a second, of 200 users, 8 pools and 500 tables. The oldest is number 1."""
    return f"""
        WITH RECURSIVE numbers (n) AS (
            SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < {RECORDS})
        INSERT INTO history_statements (
            id, started_micros, elapsed_micros, cpu_micros, peak_bytes, estimated_bytes, shape,
            user_name, pool, state, cause, kind, table_names, statement)
        SELECT (n * 7919 % 1000003) || ':' || n, {now_micros} - ({RECORDS} - n) * 500000,
            n % 997 * 1000, n % 991 * 1000, n, n, 1 + n % 2000,
            'user' || (n % 200), 'root.pool' || (n / 7 % 8),
            CASE WHEN n % 53 = 0 THEN 'failed' ELSE 'finished' END,
            CASE WHEN n % 53 = 0 THEN 'Memory limit exceeded' ELSE '' END, 'SELECT',
            ' shop.table' || (n % 500) || ' shop.customers ',
            'select c.region, count(*) as orders, sum(o.total_price) as revenue'
                || ' from shop.table' || (n % 500)
                || ' o join shop.customers c using (customer_id) where customer_id = ' || n
                || ' and o.day between ''2030-01-01'' and ''2030-01-31'''
                || ' group by c.region order by revenue desc'
        FROM numbers"""


def milliseconds(own: server.Server, path: str) -> float:
    started = time.perf_counter()
    if "<table" not in own.page(path):
        sys.exit(f"{path} is not a list")
    return (time.perf_counter() - started) * 1e3


def whole_search(own: server.Server, search: str) -> tuple[int, int, float]:
    """Goes on as the page does. Gives the rows, the requests and the milliseconds."""
    started, rows, requests, before = time.perf_counter(), 0, 0, ""
    while before is not None and rows < 50:
        page = json.loads(own.page(f"/queries?json&{search}&before={quote(before)}"))
        rows, requests, before = rows + len(page["completed"]), requests + 1, page["next"]
    return rows, requests, (time.perf_counter() - started) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the nyala program")
    parser.add_argument("--port-offset", type=int, default=320)
    args = parser.parse_args()
    postgres, slowest, now = os.environ.get("NYALA_TEST_POSTGRES"), 0.0, time.time()
    flags = [f"--state-url={postgres}/postgres"] if postgres else []
    until = time.strftime("%FT%R", time.gmtime(now - RECORDS / 4))
    with tempfile.TemporaryDirectory(prefix="nyala-list-") as name:
        data, log = Path(name) / "data", Path(name) / "log"
        with server.running(args.binary, data, args.port_offset, log, flags):
            sql = filling(int(now * 1e6))
        if postgres:
            subprocess.run(
                ["psql", f"{postgres}/postgres", "-qc", sql, "-c", "ANALYZE"], check=True
            )
        else:
            with closing(sqlite3.connect(data / "state.history.db")) as history:
                history.executescript(sql)
        with server.running(args.binary, data, args.port_offset, log, flags) as own:
            print("Search | Slowest answer | Rows | Requests | Whole search")
            for search, expected in SEARCHES.items():
                quoted = quote(search.replace("UNTIL", until), safe="=&").replace("%20=", "%20%3D")
                worst = max(milliseconds(own, f"/queries?{quoted}") for _ in range(RUNS))
                rows, requests, whole = whole_search(own, quoted)
                if min(rows, 50) != expected:
                    sys.exit(f"{search} found {rows} rows")
                slowest = max(slowest, worst)
                print(f"{search} | {worst:.0f} ms | {rows} | {requests} | {whole:.0f} ms")
            print(f"/workload over 7 days: {milliseconds(own, '/workload?period=7d'):.0f} ms")
    sys.exit(0 if slowest < TARGET_MS else 1)


if __name__ == "__main__":
    main()
