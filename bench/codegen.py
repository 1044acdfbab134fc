#!/usr/bin/env python3
"""Times queries with and without code generation, on the tables that a cached race has left."""

from __future__ import annotations

import argparse
import re
from functools import partial
from pathlib import Path

import engines
from engines import NyalaSession
from timing import median_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True, help="nyala's HiveServer2 port")
    parser.add_argument("--queries", type=Path, required=True, help="a folder of .sql files")
    parser.add_argument("--runs", type=int, default=7)
    args = parser.parse_args()
    first = [f"USE {engines.DATABASE}", "SET COLUMN_CACHE=true"]
    sessions = {
        "vectorized": NyalaSession(args.port, *first, "SET DISABLE_CODEGEN=true"),
        "compiled": NyalaSession(args.port, *first),
    }
    for file in sorted(args.queries.glob("*.sql")):
        sql = file.read_text()
        ms = median_ms({name: partial(it.rows, sql) for name, it in sessions.items()}, args.runs)
        _, profile = sessions["compiled"].count_rows_and_profile(sql)
        shares = ", ".join(re.findall(r"Codegen: (\d+%)", profile)) or "none"
        times = "  ".join(f"{name} {taken:7.1f} ms" for name, taken in ms.items())
        gain = ms["vectorized"] / ms["compiled"]
        print(f"{file.stem:<26}{times}  gain {gain:.2f}  rows compiled: {shares}", flush=True)


if __name__ == "__main__":
    main()
