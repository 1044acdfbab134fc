#!/usr/bin/env python3
"""Times small queries among large ones, on a nyala server with too little memory for them all."""

from __future__ import annotations

import argparse
import math
import sys
import tempfile
from collections import Counter
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path
from random import Random

import datasets
import engines
import server
import small_queries
import soak
import workload

TARGET_GAIN_OVER_FIFO = 5
TARGET_SLOWDOWN_FROM_IDLE = 5
IDLE_RUNS_OF_EACH = 30


@dataclass(frozen=True)
class Outcome:
    tallies: list[workload.Tally]
    stuck_clients: int
    peak_resident_bytes: int

    @property
    def small(self) -> list[float]:
        return [seconds for tally in self.tallies for seconds in tally.small]

    @property
    def errors(self) -> Counter[str]:
        return sum((tally.errors for tally in self.tallies), Counter())

    @property
    def fewest_finished(self) -> int:
        return min((len(tally.small) + len(tally.large) for tally in self.tallies), default=0)


def percentile_ms(seconds: list[float], percent: int) -> float:
    """By nearest rank. Of no times it is NaN, which fails every check."""
    rank = math.ceil(len(seconds) * percent / 100)
    return 1000 * sorted(seconds)[rank - 1] if seconds else math.nan


def describe(seconds: list[float], *percents: int) -> str:
    return ", ".join(f"p{each} {percentile_ms(seconds, each):.1f} ms" for each in percents)


def start_server(
    args: argparse.Namespace, folder: Path, order: str
) -> AbstractContextManager[server.Server]:
    flags = [f"--mem-limit={args.mem_limit}", f"--admission-order={order}"]
    if args.soak:
        flags.append(f"--disconnected-session-timeout={soak.DISCONNECTED_SESSION_TIMEOUT_S}")
    return server.running(args.binary, folder / "data", args.port_offset, args.log, flags)


def warm_up(work: workload.Workload) -> None:
    random = Random(work.seed)
    small = [small_queries.fill(name, work.scale, random) for name in small_queries.TEMPLATES]
    with closing(work.connect()) as session:
        for sql in (*work.large_queries.values(), *small):
            session.count_rows(sql)


def time_small_queries_alone(work: workload.Workload) -> list[float]:
    random = Random(work.seed)
    times: dict[str, list[float]] = {name: [] for name in small_queries.TEMPLATES}
    with closing(work.connect()) as session:
        for name in list(times) * IDLE_RUNS_OF_EACH:
            sql = small_queries.fill(name, work.scale, random)
            times[name].append(workload.seconds_to_run(session, sql))
    together = [seconds for each in times.values() for seconds in each]
    print(f"idle: small {describe(together, 50, 95)}")
    for name, each in times.items():
        print(f"  {name}: {describe(each, 50, 95)}")
    return together


def report(order: str, outcome: Outcome) -> None:
    large = [timed for tally in outcome.tallies for timed in tally.large]
    longest_seconds, longest_name = max(large, default=(math.nan, "none"))
    print(f"\n{order}: {len(outcome.small)} small and {len(large)} large queries finished")
    print(f"  small: {describe(outcome.small, 50, 95, 99)}")
    print(f"  longest large query, with its wait: {longest_seconds:.1f} s ({longest_name})")
    print(f"  fewest queries that a client finished: {outcome.fewest_finished}")
    print(f"  clients stuck in a query: {outcome.stuck_clients}")
    print(f"  peak resident memory: {outcome.peak_resident_bytes / 2**20:.0f} MB")
    if acts := sum((tally.rough_acts for tally in outcome.tallies), Counter[str]()):
        print("  " + ", ".join(f"{count} {act}" for act, count in acts.most_common()))
    print(f"  errors: {outcome.errors.total()}")
    for message, count in outcome.errors.most_common():
        print(f"    {count} x {message}")


def check_lanes(lanes: Outcome, fifo: Outcome | None, idle: list[float]) -> dict[str, bool]:
    p95 = percentile_ms(lanes.small, 95)
    slowdown = p95 / percentile_ms(idle, 95)
    checks = {
        "no error under lanes": not lanes.errors,
        "no client or query starved": lanes.fewest_finished > 0 and not lanes.stuck_clients,
        f"small p95 is {slowdown:.1f} times idle's (target: under {TARGET_SLOWDOWN_FROM_IDLE})": (
            slowdown < TARGET_SLOWDOWN_FROM_IDLE
        ),
    }
    if fifo:
        gain = percentile_ms(fifo.small, 95) / p95
        check = f"small p95 is {gain:.1f} times better than fifo's"
        checks[f"{check} (target: {TARGET_GAIN_OVER_FIFO})"] = gain >= TARGET_GAIN_OVER_FIFO
    return checks


def run_load(
    args: argparse.Namespace, work: workload.Workload, own: server.Server
) -> tuple[Outcome, list[soak.Sample]]:
    samples: list[soak.Sample] = []
    each_second = (lambda: samples.append(soak.sample(own))) if args.soak else own.check_alive
    tallies = workload.run(work, args.clients, args.minutes * 60, each_second)
    return Outcome(tallies, args.clients - len(tallies), own.status()["VmHWM"]), samples


def run_phases(args: argparse.Namespace, folder: Path) -> dict[str, bool]:
    """Returns each check with whether it passed."""
    large = {file.stem: file.read_text() for file in sorted(args.queries.glob("*.sql"))}
    tables = datasets.load("tpch", args.scale, args.data_dir)
    with start_server(args, folder, "lanes") as own:
        work = workload.Workload(
            own.port, args.scale, large, args.seed, args.soak, args.start_interval
        )
        engines.nyala(tables, own.port, [], stats=True)
        warm_up(work)
        idle = time_small_queries_alone(work)

    outcomes: dict[str, Outcome] = {}
    checks: dict[str, bool] = {}
    for order in args.orders:
        with start_server(args, folder, order) as own:
            # A restart empties the server's caches.
            warm_up(work)
            outcomes[order], samples = run_load(args, work, own)
            report(order, outcomes[order])
            if args.soak:
                checks |= soak.report(samples, soak.sample_when_idle(own))
    if "lanes" in outcomes:
        checks |= check_lanes(outcomes["lanes"], outcomes.get("fifo"), idle)
    return checks


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the nyala program")
    parser.add_argument("--queries", type=Path, required=True, help="TPC-H's .sql files' folder")
    parser.add_argument("--scale", type=float, default=10)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--start-interval", type=float, default=0.25, help="of clients, in seconds")
    parser.add_argument("--minutes", type=float, help="of each order (default: 5; 30 for a soak)")
    parser.add_argument("--orders", nargs="+", choices=["lanes", "fifo"], help="default: both")
    parser.add_argument("--soak", action="store_true", help="look for leaks, with rough clients")
    parser.add_argument("--mem-limit", default="2g", help="the server's")
    parser.add_argument("--port-offset", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--log", type=Path, help="the server's (default: a new temporary file)")
    parser.add_argument("--data-dir", type=Path, default=datasets.DEFAULT_ROOT)
    args = parser.parse_args()

    if args.soak and args.orders not in (None, ["lanes"]):
        parser.error("a soak runs only under lanes")
    args.orders = args.orders or (["lanes"] if args.soak else ["lanes", "fifo"])
    args.minutes = args.minutes or (30 if args.soak else 5)
    if args.soak and args.minutes * 60 <= soak.PARTS:
        parser.error(f"a soak needs more than {soak.PARTS} seconds")
    if not any(args.queries.glob("*.sql")):
        parser.error(f"no .sql files in {args.queries}")
    if not args.log:
        with tempfile.NamedTemporaryFile(prefix="nyala-", suffix=".log", delete=False) as log:
            args.log = Path(log.name)
    return args


def main() -> None:
    args = parse_arguments()
    print(f"The server logs to {args.log}")
    with tempfile.TemporaryDirectory(prefix="nyala-mixed-") as folder:
        checks = run_phases(args, Path(folder))
    print()
    for check, passed in checks.items():
        print(f"{'pass' if passed else 'FAIL'}  {check}")
    sys.exit(0 if all(checks.values()) else 1)


if __name__ == "__main__":
    main()
