#!/usr/bin/env python3
"""Kills coordinators while they load and compact, and checks that each event lands once."""

from __future__ import annotations

import argparse
import sys
import time
from contextlib import closing
from pathlib import Path
from random import Random
from typing import Any

import cluster
from engines import NyalaSession
from kafka import Feeder, Topic
from server import Server

AT_ONCE = "TBLPROPERTIES ('nyala.compaction.seconds' = '0')"
# One event in so many is bad.
BAD = 1009
KEYS = 50_000
PATIENCE_S = 120
MAX_WAIT_FOR_COMPACTION_S = 3


def event(number: int, partition: int) -> str:
    if number % BAD == 0:
        return f'{{"id": "bad {number}"}}'
    return f'{{"id": {number}, "lane": {partition}, "k": {number % KEYS}}}'


def run(node: Server, *statements: str) -> Any:
    with closing(NyalaSession(node.port)) as session:
        return [session.rows(sql) for sql in statements][-1]


def progress(node: Server) -> list[int]:
    return [job["loaded"] + job["rejected"] for job in node.page_data("loads")["jobs"]]


def wait_for_events(node: Server, counts: list[int]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while any(done < count for done, count in zip(progress(node), counts, strict=True)):
        if time.monotonic() > deadline:
            raise TimeoutError(f"a job is stuck: {node.page_data('loads')}")
        time.sleep(0.02)


def compacting(nodes: list[Server]) -> Server | None:
    deadline = time.monotonic() + MAX_WAIT_FOR_COMPACTION_S
    while time.monotonic() < deadline:
        for node in nodes:
            if node.page_data("queries")["in_flight"]:
                return node
    return None


def faults_in(node: Server, sent: int) -> list[str]:
    bad = range(0, sent, BAD)
    good, total = sent - len(bad), sum(range(sent)) - sum(bad)
    checks = {
        "SELECT count(*), count(DISTINCT id), sum(id) FROM log": (good, good, total),
        "SELECT count(*), count(DISTINCT event) FROM log_rejects": (len(bad), len(bad)),
        "SELECT count(*), count(DISTINCT event) FROM latest_rejects": (len(bad), len(bad)),
        "SELECT count(*), sum(id) FROM latest": run(
            node, "SELECT count(*), sum(id) FROM (SELECT max(id) id FROM log GROUP BY k, lane) t"
        )[0],
    }
    found = {sql: run(node, sql)[0] for sql in checks}
    return [f"{sql}: {found[sql]}, not {row}" for sql, row in checks.items() if found[sql] != row]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the nyala program")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--rate", type=int, default=20_000, help="events a second")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--port-offset", type=int, default=300)
    args = parser.parse_args()
    topic, random, in_compaction = Topic(), Random(args.seed), 0
    with cluster.running(args.binary, args.port_offset) as nodes:
        for role in ["coordinator", "coordinator", "executor"]:
            nodes.add(role, "--mem-limit=2g", "--auto-stats=false", "--node-timeout-ms=2000")
        nodes.wait_until_whole()
        columns = "id BIGINT, lane INT, k INT"
        run(
            nodes.coordinators[0],
            # Its key is not unique, so nothing would hide an event that landed twice.
            f"CREATE TABLE log ({columns}, NON UNIQUE PRIMARY KEY (id)) {AT_ONCE}",
            f"CREATE TABLE latest ({columns}, PRIMARY KEY (k, lane)) {AT_ONCE}",
            *(
                f"CREATE LOAD JOB {table} INTO {table} "
                f"FROM KAFKA ({topic.settings}, 'interval.ms' = '10')"
                for table in ("log", "latest")
            ),
        )
        feeder = Feeder(topic, args.rate, event)
        feeder.start()
        for kill in range(args.kills):
            node = nodes.coordinators[0]
            wait_for_events(node, [done + 1 for done in progress(node)])
            time.sleep(random.uniform(0, 0.3))
            victim = compacting(nodes.coordinators) if kill % 2 else None
            in_compaction += victim is not None
            if victim is None:
                owner = random.choice(node.page_data("loads")["jobs"])["coordinator"]
                owners = [
                    it for it in nodes.coordinators if owner.endswith(str(27000 + it.port_offset))
                ]
                victim = owners[0] if owners else node
            victim.kill()
            nodes.restart(victim)
        sent = feeder.finish()
        wait_for_events(nodes.coordinators[0], [sent, sent])
        nodes.wait_until_whole()
        if faults := faults_in(nodes.coordinators[0], sent):
            sys.exit("\n".join(["FAILED", *faults]))
    print(f"{args.kills} kills, {in_compaction} of them aimed at a compaction")
    print(f"Each of {sent:,} events landed once")


if __name__ == "__main__":
    main()
