#!/usr/bin/env python3
"""Times the delivery of ten million rows by Flight SQL, through ADBC, and by impyla."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import adbc_driver_flightsql.dbapi as flight
import server
from engines import NyalaSession
from impala.dbapi import connect
from server import HOST

TARGET_RATIO = 10
PLACES = 7
FLIGHT_PORT = 29000
PAGE_ROWS = 10_240
SELECTIONS = ["id", "id, ratio, label", "id, ratio, label, price, moment"]


def load(session: NyalaSession) -> None:
    number = " + ".join(f"d{place}.d * {10**place}" for place in range(PLACES))
    digits = ", ".join(f"digits d{place}" for place in range(PLACES))
    session.rows(
        f"CREATE TABLE digits AS VALUES (0 AS d), {', '.join(f'({d})' for d in range(1, 10))}"
    )
    session.rows(f"""
        CREATE TABLE t STORED AS PARQUET AS
        SELECT CAST(n AS BIGINT) AS id, n / 7 AS ratio,
               concat('customer ', CAST(n AS STRING)) AS label,
               CAST(n % 10000 / 100 AS DECIMAL(9, 2)) AS price, CAST(n AS TIMESTAMP) AS moment
        FROM (SELECT {number} AS n FROM {digits}) numbers""")


def by_flight(port: int, sql: str) -> int:
    with flight.connect(f"grpc://{HOST}:{port}", autocommit=True) as link, link.cursor() as cursor:
        cursor.execute(sql)
        return sum(batch.num_rows for batch in cursor.fetch_record_batch())


def by_impyla(port: int, sql: str) -> int:
    with connect(HOST, port) as link, link.cursor() as cursor:
        cursor.execute(sql)
        return sum(map(len, iter(partial(cursor.fetchmany, PAGE_ROWS), [])))


def seconds(count_rows: Callable[[], int]) -> float:
    started = time.perf_counter()
    if (count := count_rows()) != 10**PLACES:
        sys.exit(f"{count} rows arrived")
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the nyala program")
    parser.add_argument("--port-offset", type=int, default=310)
    args = parser.parse_args()
    uncached = "--default-query-options=column_cache=false"
    flags, ratios = ["--auto-stats=false", uncached, f"--flight-port={FLIGHT_PORT}"], []
    with tempfile.TemporaryDirectory(prefix="nyala-fetching-") as name:
        folder = Path(name)
        with server.running(
            args.binary, folder / "data", args.port_offset, folder / "log", flags
        ) as own:
            with closing(NyalaSession(own.port)) as session:
                load(session)
            for columns in SELECTIONS:
                sql = f"SELECT {columns} FROM t"
                fetch = partial(by_flight, FLIGHT_PORT + args.port_offset, sql)
                fast = statistics.median(seconds(fetch) for _ in range(3))
                slow = seconds(partial(by_impyla, own.port, sql))
                ratios.append(slow / fast)
                print(
                    f"{columns}: Flight {fast:.2f} s, impyla {slow:.1f} s, {ratios[-1]:.0f} times"
                )
    sys.exit(0 if min(ratios) >= TARGET_RATIO else 1)


if __name__ == "__main__":
    main()
