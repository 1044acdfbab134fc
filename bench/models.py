#!/usr/bin/env python3
"""Compares the quality of each model with a peer's, and times logistic regression against MLlib.

NYALA_SPARK_PYTHON names the python of a venv that has pyspark and numpy.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import model_quality
import numpy as np
import server
from engines import NyalaSession

FEATURES = 20
MIN_GAIN = 3
QUALITY_ROWS = 200_000


def compare_quality(session: NyalaSession, folder: Path) -> bool:
    of_als, rule_count, is_equal = model_quality.against_mllib(session, folder, QUALITY_ROWS)
    scores = [*model_quality.against_scikit_learn(session, folder, QUALITY_ROWS), of_als]
    for it in scores:
        figures = f"{it.ours:.5g} against {it.theirs:.5g}, {it.shortfall:+.2%} worse"
        print(f"{it.model:<20}{it.data:<9}{it.metric:<9}{figures}")
    print(f"{rule_count} association rules, {'all equal' if is_equal else 'DIFFERENT'}")
    return is_equal and all(it.shortfall <= model_quality.MAX_SHORTFALL for it in scores)


def compare_speed(session: NyalaSession, folder: Path, rows: int) -> bool:
    random = np.random.default_rng(0)
    mixing = np.eye(FEATURES) + random.normal(0, 0.2, (FEATURES, FEATURES))
    x = random.normal(size=(rows, FEATURES)) @ mixing
    y = (x @ random.normal(0, 0.4, FEATURES) + random.logistic(size=rows) > 0).astype(np.int32)
    files = model_quality.attach(session, folder, "large", model_quality.table_of(x, y))
    del x

    def train() -> float:
        start = time.perf_counter()
        session.rows("CREATE OR REPLACE MODEL m USING logistic_regression AS SELECT * FROM large")
        return time.perf_counter() - start

    seconds = median(train() for _ in range(3))
    session.rows("SET MEM_LIMIT=100m")
    confined = train()
    session.rows("UNSET MEM_LIMIT")
    facts = {name: value for name, value in session.rows("DESCRIBE MODEL m")}
    loss = {name: it for name, it in session.rows("EVALUATE MODEL m ON SELECT * FROM large")}
    [theirs] = model_quality.mllib(["logistic", files])
    gain = float(theirs["seconds"]) / seconds
    print(f"nyala {seconds:.1f} s in {facts['passes']} passes, {confined:.1f} s in 100 MB")
    print(f"MLlib {theirs['seconds']:.1f} s, {gain:.1f} times as long")
    print(f"log loss {loss['log_loss']:.6f} against {theirs['loss']:.6f}")
    is_as_good = loss["log_loss"] <= theirs["loss"] * (1 + model_quality.MAX_SHORTFALL)
    return gain >= MIN_GAIN and bool(is_as_good) and facts["converged"] == "true"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the nyala program")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--port-offset", type=int, default=340)
    args = parser.parse_args()
    flags = ["--auto-stats=false"]
    with (
        tempfile.TemporaryDirectory(prefix="nyala-models-") as name,
        server.running(args.binary, Path(name), args.port_offset, Path(name, "log"), flags) as node,
        closing(NyalaSession(node.port)) as session,
    ):
        passes = compare_quality(session, Path(name)), compare_speed(session, Path(name), args.rows)
    return 0 if all(passes) else 1


if __name__ == "__main__":
    sys.exit(main())
