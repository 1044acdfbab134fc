#!/usr/bin/env python3
"""Times a dashboard of ten queries with and without one materialized view, and a refresh."""

from __future__ import annotations

import argparse
import re
import tempfile
import time
from functools import partial
from pathlib import Path

import datasets
import engines
import server
from engines import NyalaSession
from timing import median_ms

SALES = (
    "SELECT l_suppkey supplier, l_shipmode ship_mode, l_returnflag status, l_quantity units, "
    "l_extendedprice price, l_discount discount, "
    "year(l_shipdate) * 100 + month(l_shipdate) `month` FROM lineitem"
)
STAR = (
    "sales JOIN supplier ON supplier = s_suppkey JOIN nation ON s_nationkey = n_nationkey "
    "JOIN region ON n_regionkey = r_regionkey"
)
REVENUE = "sum(price * (1 - discount))"
VIEW = (
    f"SELECT `month`, r_name, n_name, ship_mode, status, {REVENUE}, avg(units), avg(discount), "
    f"min(price), max(price) FROM {STAR} GROUP BY 1, 2, 3, 4, 5"
)
TILES = {
    "Totals": f"SELECT {REVENUE}, count(*), avg(discount) FROM {STAR}",
    "By month": f"SELECT `month`, {REVENUE} FROM {STAR} GROUP BY 1",
    "By year and region": f"SELECT `month` DIV 100, r_name, {REVENUE} FROM {STAR} GROUP BY 1, 2",
    "Best nations": f"SELECT n_name, {REVENUE} FROM {STAR} GROUP BY 1 ORDER BY 2 DESC LIMIT 5",
    "Ship modes": f"SELECT ship_mode, sum(units), avg(units) FROM {STAR} GROUP BY 1",
    "Returns": f"SELECT r_name, count(*) FROM {STAR} WHERE status = 'R' GROUP BY 1",
    "Europe": f"SELECT n_name, ship_mode, {REVENUE} FROM {STAR} WHERE r_name = 'EUROPE' "
    "GROUP BY 1, 2",
    "Price range": f"SELECT status, min(price), max(price) FROM {STAR} GROUP BY 1",
    "Since 1997": f"SELECT r_name, n_name, {REVENUE} FROM {STAR} WHERE `month` >= 199701 "
    "GROUP BY ROLLUP (r_name, n_name)",
    "Running total": f"SELECT `month`, sum({REVENUE}) OVER (ORDER BY `month`) FROM {STAR} "
    "WHERE ship_mode IN ('AIR', 'REG AIR') GROUP BY 1",
}
NEW_MONTH = 199806
WAYS = {
    "Parquet": ["SET MATERIALIZED_VIEW_REWRITE=false"],
    "cached": ["SET MATERIALIZED_VIEW_REWRITE=false", "SET COLUMN_CACHE=true"],
    "view": ["SET COLUMN_CACHE=true"],
}


def timed(session: NyalaSession, sql: str) -> None:
    start = time.perf_counter()
    said = session.rows(sql)[0][0]
    print(f"{re.split(' AS | SELECT ', sql)[0]}: {time.perf_counter() - start:.2f} s. {said}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the nyala program")
    parser.add_argument("--scale", type=float, default=10)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--port-offset", type=int, default=300)
    args = parser.parse_args()
    tables = datasets.load("tpch", args.scale, datasets.DEFAULT_ROOT)
    use = f"USE {engines.DATABASE}"
    with tempfile.TemporaryDirectory() as folder:
        log, flags = Path(folder, "log"), ["--auto-stats=false"]
        with server.running(args.binary, Path(folder), args.port_offset, log, flags) as node:
            engines.nyala(tables, node.port, [], stats=False)
            owner = NyalaSession(node.port, use)
            owner.rows(
                "CREATE TABLE sales PARTITIONED BY (`month`) STORED AS PARQUET AS "
                f"SELECT * FROM ({SALES}) sales WHERE `month` < {NEW_MONTH}"
            )
            for table in ("sales", "supplier", "nation", "region"):
                owner.rows(f"COMPUTE STATS {table}")
                owner.rows(f"ALTER TABLE {table} SET CACHED IN 'memory'")
            timed(owner, f"CREATE MATERIALIZED VIEW summary AS {VIEW}")
            owner.rows(
                "INSERT INTO sales PARTITION (`month`) "
                f"SELECT * FROM ({SALES}) sales WHERE `month` = {NEW_MONTH}"
            )
            timed(owner, "REFRESH MATERIALIZED VIEW summary")
            sessions = {way: NyalaSession(node.port, use, *first) for way, first in WAYS.items()}
            totals = dict.fromkeys(WAYS, 0.0)
            for name, sql in TILES.items():
                ways = {way: partial(session.rows, sql) for way, session in sessions.items()}
                ms = median_ms(dict(ways), args.runs)
                totals = {way: totals[way] + ms[way] for way in WAYS}
                print(f"{name}: " + ", ".join(f"{way} {ms[way]:.1f} ms" for way in WAYS))
            for way, total in totals.items():
                print(f"All ten, {way}: {total:.0f} ms, {total / totals['view']:.0f} of the view's")
            for session in (owner, *sessions.values()):
                session.close()


if __name__ == "__main__":
    main()
