#!/usr/bin/env python3
"""Runs funnels on sorted events, merged and with USE_SORT_ORDER=false, on one node or several."""

from __future__ import annotations

import argparse
import re
import tempfile
import time
from pathlib import Path
from statistics import median

import cluster
import datasets
import pyarrow.parquet as pq
import server
from engines import NyalaSession, quoted
from estimates import parse_bytes, profile_entry

LAYOUT = "SORT BY (user_id, event_time) STORED AS PARQUET"
DAYS, EVENTS_PER_USER_AND_DAY = 30, 2
KINDS = "launch,launch,search,search,view,view,view,view,cart,pay"


def funnel(days: int, steps: list[str], condition: str = "true") -> str:
    return (
        f"SELECT depth, count(*) FROM (SELECT window_funnel({days * 86400}, event_time, "
        f"{', '.join(steps)}) depth FROM events WHERE {condition} GROUP BY user_id) t GROUP BY 1"
    )


QUERIES = {
    "Three steps, a week": funnel(
        1,
        ["event = 'search'", "event = 'view'", "event = 'pay'"],
        "dt < '2026-01-08' AND event IN ('search', 'view', 'pay')",
    ),
    "Five steps": funnel(7, [f"event = '{kind}'" for kind in dict.fromkeys(KINDS.split(","))]),
    "With properties": funnel(
        2,
        [
            "event = 'search' AND city = 'city_5'",
            "event = 'cart' AND amount < 300",
            "event = 'pay' AND status = 'ok'",
        ],
    ),
}


def generate(session: NyalaSession, users: int, folder: Path) -> None:
    """A file for each day. Users with low numbers are the most active."""
    session.rows(
        f"CREATE TABLE digits AS VALUES (0 AS d), {', '.join(f'({d})' for d in range(1, 10))}"
    )
    rows = users * EVENTS_PER_USER_AND_DAY
    places = range(len(str(rows - 1)))
    number = " + ".join(f"d{place}.d * {10**place}" for place in places)
    session.rows(
        f"CREATE TABLE numbers STORED AS PARQUET AS SELECT n FROM (SELECT {number} n FROM "
        f"{', '.join(f'digits d{place}' for place in places)}) t WHERE n < {rows}"
    )
    session.rows(
        "CREATE EXTERNAL TABLE made (user_id BIGINT, event_time TIMESTAMP, event STRING, "
        "city STRING, amount DECIMAL(10,2), status STRING) "
        f"PARTITIONED BY (dt STRING) {LAYOUT} LOCATION {quoted(folder)}"
    )
    for day in range(1, DAYS + 1):
        dt = f"2026-01-{day:02}"
        draws = [f"abs(murmur_hash(n * 1000 + {day * 10 + at}) DIV 2)" for at in range(6)]
        session.rows(
            f"INSERT INTO made PARTITION (dt = '{dt}') "
            f"SELECT CAST(pow({draws[0]} % 999983 / 999983, 2) * {users} AS BIGINT), "
            f"seconds_add('{dt}', {draws[1]} % 86400), "
            f"split_part('{KINDS}', ',', {draws[2]} % 10 + 1), "
            f"concat('city_', CAST({draws[3]} % 8 AS STRING)), "
            f"CAST({draws[4]} % 50000 / 100 AS DECIMAL(10,2)), "
            f"if({draws[5]} % 5 = 0, 'failed', 'ok') "
            "FROM numbers"
        )


def stored_bytes(folder: Path, sql: str) -> int:
    """Of the columns that the query names, compressed, in all the days."""
    footers = [pq.read_metadata(file) for file in folder.glob("*/*.parq*")]
    groups = [footer.row_group(at) for footer in footers for at in range(footer.num_row_groups)]
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    words = re.findall(r"\w+", sql)
    return sum(chunk.total_compressed_size for chunk in chunks if chunk.path_in_schema in words)


def compare(session: NyalaSession, sql: str, runs: int) -> str:
    times: dict[bool, list[float]] = {True: [], False: []}
    answers, lines = set(), []
    for merges in list(times) * runs:
        session.rows(f"SET USE_SORT_ORDER={merges}")
        start = time.perf_counter()
        answers.add(frozenset(session.rows(sql)))
        times[merges].append(time.perf_counter() - start)
    if len(answers) > 1:
        raise RuntimeError(f"the answers differ: {answers}")
    for merges, seconds in times.items():
        session.rows(f"SET USE_SORT_ORDER={merges}")
        _, profile = session.count_rows_and_profile(sql)
        peak = parse_bytes(profile_entry(profile, "Peak Memory Usage"))
        sent = sum(map(parse_bytes, re.findall(r"bytes_sent: (.*)", profile)))
        lines.append(
            f"  {'sorted' if re.search(':SORT', profile) else 'merged'}: {median(seconds):.3f} s, "
            f"{peak / 2**20:.0f} MB of memory, {sent:,} bytes sent"
        )
    return "\n".join([*lines, f"  {median(times[False]) / median(times[True]):.1f} times as fast"])


def run(args: argparse.Namespace, port: int) -> None:
    session, folder = NyalaSession(port), args.events
    if not folder:
        folder = datasets.DEFAULT_ROOT / f"funnels-{args.users}"
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
                generate(session, args.users, Path(staging, "events"))
                Path(staging, "events").rename(folder)
    session.rows(
        f"CREATE EXTERNAL TABLE events LIKE PARQUET {quoted(min(folder.glob('*/*.parq*')))} "
        f"PARTITIONED BY (dt STRING) {LAYOUT} LOCATION {quoted(folder)}"
    )
    session.rows("ALTER TABLE events RECOVER PARTITIONS")
    session.rows("COMPUTE STATS events")
    for name, sql in ({it.stem: it.read_text() for it in args.queries} or QUERIES).items():
        print(f"{name}, whose columns hold {stored_bytes(folder, sql):,} bytes")
        print(compare(session, sql, args.runs), flush=True)
    session.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the nyala program")
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--events", type=Path, help="other files, in a folder dt=DAY for each day")
    parser.add_argument("--queries", type=Path, nargs="+", default=[], help="other .sql files")
    parser.add_argument("--executors", type=int, default=0, help="0 for no cluster")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--port-offset", type=int, default=300)
    args = parser.parse_args()
    datasets.DEFAULT_ROOT.mkdir(parents=True, exist_ok=True)
    if args.executors:
        with cluster.running(args.binary, args.port_offset) as nodes:
            for role in ["coordinator"] + ["executor"] * args.executors:
                nodes.add(role, "--mem-limit=6g", "--auto-stats=false")
            nodes.wait_until_whole()
            run(args, nodes.coordinators[0].port)
        return
    with tempfile.TemporaryDirectory() as folder:
        log, flags = Path(folder, "log"), ["--auto-stats=false"]
        with server.running(args.binary, Path(folder), args.port_offset, log, flags) as node:
            run(args, node.port)


if __name__ == "__main__":
    main()
