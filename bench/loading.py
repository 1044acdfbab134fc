#!/usr/bin/env python3
"""Feeds a load job at a steady rate, and measures how soon a query sees each event."""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import server
from engines import NyalaSession
from kafka import PARTITIONS, Feeder, Topic

KINDS = ["launch", "search", "view", "view", "cart", "pay", "view"]
POLL_S = 0.1
MAX_DELAY_S = 60


def event(number: int, partition: int) -> str:
    key = number * 0x9E3779B97F4A7C15 % 2**63
    return (
        f'{{"id":{number},"random_id":{key},"lane":{partition},"user_id":{key % 999983},'
        f'"event_time":"2026-01-01 00:{number // 6000000 % 60:02}:{number // 100000 % 60:02}",'
        f'"event":"{KINDS[key % 7]}","city":"city_{key % 23}","amount":{key % 499}.99}}'
    )


def measure(session: NyalaSession, feeder: Feeder, seconds: float) -> tuple[int, list[float]]:
    """Returns the number of events, and the delay of each chunk."""
    delays: list[float] = []
    unseen, end, sent = list(range(PARTITIONS)), time.monotonic() + seconds, None
    feeder.start()
    while sent is None or len(delays) < len(feeder.due_times):
        if sent is None and time.monotonic() > end:
            sent = feeder.finish()
        if time.monotonic() > end + MAX_DELAY_S:
            raise TimeoutError(f"the job fell behind: {session.rows('SHOW LOAD JOBS')}")
        time.sleep(POLL_S)
        first = min(unseen) * feeder.chunk_events
        latest = session.rows(f"SELECT lane, max(id) FROM events WHERE id >= {first} GROUP BY lane")
        now = time.monotonic()
        for lane, last in latest:
            while (unseen[lane] + 1) * feeder.chunk_events <= last + 1:
                delays.append(now - feeder.due_times[unseen[lane]])
                unseen[lane] += PARTITIONS
    return sent, delays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the nyala program")
    parser.add_argument("--rate", type=int, default=100_000, help="events a second")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--key", choices=["id", "random_id"], default="id", help="the primary key")
    parser.add_argument("--port-offset", type=int, default=300)
    args = parser.parse_args()
    topic = Topic()
    with (
        tempfile.TemporaryDirectory() as folder,
        server.running(
            args.binary, Path(folder), args.port_offset, Path(folder, "log"), []
        ) as node,
    ):
        session = NyalaSession(
            node.port,
            "CREATE TABLE events (id BIGINT, random_id BIGINT, lane TINYINT, user_id BIGINT, "
            "event_time TIMESTAMP, event STRING, city STRING, amount DECIMAL(10,2), "
            f"PRIMARY KEY ({args.key})) SORT BY (user_id, event_time)",
            f"CREATE LOAD JOB events INTO events FROM KAFKA ({topic.settings})",
        )
        while not node.metric("nyala_load_running"):
            time.sleep(POLL_S)
        sent, delays = measure(session, Feeder(topic, args.rate, event), args.seconds)
        cpu, peak = server.cpu_seconds(node.process.pid), node.status()["VmHWM"]
        if (found := session.rows("SELECT count(*) FROM events")) != [(sent,)]:
            raise RuntimeError(f"{sent} events were sent, but the table has {found}")
        ((compactions,),) = session.rows(
            "SELECT count(*) FROM sys.queries WHERE kind = 'OPTIMIZE' AND upper(state) = 'FINISHED'"
        )
        session.close()
    print(f"{sent:,} events at {args.rate:,} a second, with {compactions} compactions")
    print(f"Seen after {median(delays):.2f} s as the median, and {max(delays):.2f} s at most")
    print(f"The server used {cpu / args.seconds:.2f} cores and at most {peak >> 20} MB")


if __name__ == "__main__":
    main()
