#!/usr/bin/env python3
"""Times a procedure of eight independent, single-threaded statements, in order and overlapped."""

from __future__ import annotations

import argparse
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import answers
import server
from engines import NyalaSession
from timing import median_ms

STATEMENTS = 8
MIN_GAIN = 1.5
SUMMARY = """INSERT OVERWRITE summary_{n}
  SELECT id % 1000, count(*), max(regexp_replace(label, '[0-{n}]', '')) FROM events GROUP BY 1;"""


def prepare(session: NyalaSession) -> None:
    digits = ", ".join(f"({digit})" for digit in range(1, 10))
    session.rows(f"CREATE VIEW digits AS VALUES (0 AS d), {digits}")
    number = " + ".join(f"d{place}.d * {10**place}" for place in range(6))
    tables = ", ".join(f"digits d{place}" for place in range(6))
    session.rows(
        "CREATE TABLE events STORED AS PARQUET AS SELECT id, hex(murmur_hash(id)) AS label "
        f"FROM (SELECT {number} AS id FROM {tables}) ids"
    )
    for n in range(STATEMENTS):
        session.rows(f"CREATE TABLE summary_{n} (k BIGINT, n BIGINT, top STRING) STORED AS PARQUET")
    body = "\n".join(SUMMARY.format(n=n) for n in range(STATEMENTS))
    session.rows(f"CREATE PROCEDURE summarize IS BEGIN {body} END")


def call(session: NyalaSession, parallelism: int) -> list[answers.Row]:
    session.rows(f"SET PROCEDURE_PARALLELISM={parallelism}")
    session.rows("CALL summarize")
    return session.rows(f"SELECT sum(n), max(top) FROM summary_{STATEMENTS - 1}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the nyala program")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--port-offset", type=int, default=330)
    args = parser.parse_args()
    flags = ["--auto-stats=false"]
    with (
        tempfile.TemporaryDirectory(prefix="nyala-procedures-") as name,
        server.running(args.binary, Path(name), args.port_offset, Path(name, "log"), flags) as node,
        closing(NyalaSession(node.port, "SET MT_DOP=1")) as session,
    ):
        prepare(session)
        ways = {"in order": 1, "overlapped": STATEMENTS}
        ms = median_ms({way: partial(call, session, n) for way, n in ways.items()}, args.runs)
    gain = ms["in order"] / ms["overlapped"]
    print(*(f"{way} {taken:.0f} ms," for way, taken in ms.items()), f"{gain:.2f} times as fast")
    return 0 if gain >= MIN_GAIN else 1


if __name__ == "__main__":
    sys.exit(main())
