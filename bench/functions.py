#!/usr/bin/env python3
"""Times the native examples against the matching built-ins, and Hive's functions in rows a second.

NYALA_SPARK_PYTHON names the python of a venv that has pyspark, for Hive's jars.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import hive
import server
from engines import NyalaSession
from timing import median_ms

EXAMPLES = Path(__file__).parents[1] / "examples/functions"
ROWS = 20_000_000
MAX_RATIO, MIN_ROWS_PER_SECOND = 1.5, 1e6
NATIVE = {
    "scalar": [
        "FUNCTION plus(BIGINT, BIGINT) RETURNS BIGINT",
        "FUNCTION backwards(STRING) RETURNS STRING",
    ],
    "aggregate": ["AGGREGATE FUNCTION mean(DOUBLE) RETURNS DOUBLE"],
}
# Each query, with the user's function and the built-in that stand in it.
AGAINST_BUILTINS = [
    ("SELECT sum({}(a, b)) FROM t", "plus", "add"),
    ("SELECT sum({}(a, 1)) FROM t", "plus", "add"),
    ("SELECT sum(length({}(s))) FROM t", "backwards", "reverse"),
    ("SELECT {}(x) FROM t", "mean", "avg"),
    ("SELECT max(m) FROM (SELECT {}(x) m FROM t GROUP BY b) g", "mean", "avg"),
    ("SELECT max(m) FROM (SELECT {}(x) m FROM t GROUP BY a % 2000003) g", "mean", "avg"),
]
HIVES = {
    "UDFAscii": "SELECT sum(f(s)) FROM t",
    "generic.GenericUDFAbs": "SELECT sum(f(a)) FROM t",
    "generic.GenericUDFUpper": "SELECT sum(length(f(s))) FROM t",
    "generic.GenericUDTFStack": "SELECT sum(n) FROM t LATERAL VIEW f(2, a, b) v AS n",
}


def fill(session: NyalaSession) -> None:
    session.rows(f"CREATE TABLE digits AS VALUES {', '.join(f'({d} AS d)' for d in range(10))}")
    number = " + ".join(f"t{place}.d * {10**place}" for place in range(8))
    tables = ", ".join(f"digits t{place}" for place in range(8))
    session.rows(
        "CREATE TABLE t STORED AS PARQUET AS SELECT n * 7919 % 100000007 AS a, "
        "cast(nullif(n % 1000, 0) AS BIGINT) AS b, n / 8 AS x, "
        "concat('customer-', cast(n AS STRING)) AS s "
        f"FROM (SELECT {number} AS n FROM {tables} WHERE t7.d < {ROWS // 10**7}) numbers"
    )


def compare_native(session: NyalaSession, runs: int) -> bool:
    ratios = []
    for sql, own, builtin in AGAINST_BUILTINS:
        ms = median_ms({it: partial(session.rows, sql.format(it)) for it in (builtin, own)}, runs)
        ratios.append(ms[own] / ms[builtin])
        print(
            f"  {sql.format(own)}: {ms[own]:.0f} ms, {builtin} {ms[builtin]:.0f}; {ratios[-1]:.2f}"
        )
    return max(ratios) <= MAX_RATIO


def time_hives(session: NyalaSession, runs: int) -> bool:
    rates = []
    for name, sql in HIVES.items():
        session.rows(f"CREATE OR REPLACE FUNCTION f AS 'org.apache.hadoop.hive.ql.udf.{name}'")
        rates.append(ROWS / median_ms({name: partial(session.rows, sql)}, runs)[name] * 1000)
        print(f"{name}: {rates[-1] / 1e6:.1f} million rows a second")
    return min(rates) >= MIN_ROWS_PER_SECOND


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the nyala program")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--port-offset", type=int, default=320)
    args = parser.parse_args()
    flags = ["--auto-stats=false", f"--hive-class-path={hive.spark_jars()}/*"]
    with (
        tempfile.TemporaryDirectory(prefix="nyala-functions-") as name,
        server.running(args.binary, Path(name), args.port_offset, Path(name, "log"), flags) as node,
        closing(NyalaSession(node.port)) as session,
    ):
        subprocess.check_call(["make", "--silent", "-C", EXAMPLES, f"OUT={name}"])
        for library, heads in NATIVE.items():
            for head in heads:
                symbol = head.partition("(")[0].split()[-1]
                session.rows(f"CREATE {head} LOCATION '{name}/{library}.so' SYMBOL='{symbol}'")
        fill(session)
        print("From Parquet:")
        passes = [compare_native(session, args.runs), time_hives(session, 3)]
        session.rows("SET COLUMN_CACHE=true")
        session.rows("ALTER TABLE t SET CACHED IN 'memory'")
        print("From the cache, with no compiled loops:")
        session.rows("SET DISABLE_CODEGEN=true")
        passes.append(compare_native(session, args.runs))
        print("From the cache, where only built-ins can be compiled:")
        session.rows("SET DISABLE_CODEGEN=false")
        compare_native(session, args.runs)
    return 0 if all(passes) else 1


if __name__ == "__main__":
    sys.exit(main())
