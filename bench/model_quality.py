"""Trains each kind of model here and in scikit-learn or MLlib, and scores both on rows held out."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hive
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from engines import NyalaSession
from sklearn import cluster, datasets, linear_model, metrics, naive_bayes, preprocessing, svm

MAX_SHORTFALL = 0.01
SUPPORT, CONFIDENCE = 0.01, 0.3


@dataclass(frozen=True)
class Score:
    model: str
    data: str
    metric: str
    ours: float
    theirs: float

    @property
    def shortfall(self) -> float:
        is_gain = self.metric in ("accuracy", "r2", "auc")
        return (self.theirs - self.ours) / self.theirs * (1 if is_gain else -1)


def mllib(*tasks: list[object]) -> Any:
    script, python = Path(__file__).with_name("mllib.py"), hive.spark_python()
    environment = os.environ | {"PYSPARK_PYTHON": python, "SPARK_LOCAL_IP": "127.0.0.1"}
    command: list[str | Path] = [python, script, json.dumps(tasks, default=str)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if done.returncode:
        raise hive.SparkError(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def attach(session: NyalaSession, folder: Path, name: str, table: Any) -> Path:
    """In two files, so that a cluster divides them."""
    files, half = folder / name, len(table) // 2
    files.mkdir()
    for number, part in enumerate((table[:half], table[half:])):
        pq.write_table(part, files / f"{number}.parquet")
    session.rows(
        f"CREATE EXTERNAL TABLE {name} LIKE PARQUET '{files}/0.parquet' "
        f"STORED AS PARQUET LOCATION '{files}'"
    )
    return files


def table_of(x: Any, y: Any) -> Any:
    return pa.table({f"x{index}": column for index, column in enumerate(x.T)} | {"y": y})


def train_and_score(session: NyalaSession, how: str, query: str, test: str) -> dict[str, float]:
    session.rows(f"CREATE OR REPLACE MODEL m USING {how} AS {query}")
    return {name: value for name, value in session.rows(f"EVALUATE MODEL m ON {test}")}


def against_scikit_learn(session: NyalaSession, folder: Path, rows: int) -> Iterator[Score]:
    made = {"n_samples": rows, "n_features": 10, "random_state": 0}
    classifiers = {
        "logistic_regression": linear_model.LogisticRegression(max_iter=1000),
        "linear_svm": svm.LinearSVC(max_iter=10_000),
        "naive_bayes": naive_bayes.GaussianNB(),
    }
    regressors = {"linear_regression": linear_model.LinearRegression()}
    for data, (x, y), peers in [
        ("diabetes", datasets.load_diabetes(return_X_y=True, scaled=False), regressors),
        ("plane", datasets.make_regression(noise=50, **made), regressors),
        ("cancer", datasets.load_breast_cancer(return_X_y=True), classifiers),
        ("wine", datasets.load_wine(return_X_y=True), classifiers),
        ("two", datasets.make_classification(n_informative=6, **made), classifiers),
        ("four", datasets.make_classification(n_informative=6, n_classes=4, **made), classifiers),
    ]:
        is_test = np.arange(len(y)) % 4 == 0
        for name, part in ((data, ~is_test), (f"{data}_test", is_test)):
            attach(session, folder, name, table_of(x[part], y[part]))
        x = preprocessing.StandardScaler().fit(x[~is_test]).transform(x)
        queries = f"SELECT * FROM {data}", f"SELECT * FROM {data}_test"
        for model, peer in peers.items():
            ours = train_and_score(session, model, *queries)
            metric = "r2" if peers is regressors else "accuracy"
            peer.fit(x[~is_test], y[~is_test])
            yield Score(model, data, metric, ours[metric], peer.score(x[is_test], y[is_test]))
            if "auc" in ours:
                area = metrics.roc_auc_score(y[is_test], peer.predict_proba(x[is_test])[:, 1])
                yield Score(model, data, "auc", ours["auc"], area)
        if data in ("wine", "four"):
            query = f"SELECT {', '.join(f'x{index}' for index in range(x.shape[1]))} FROM {data}"
            inertia = train_and_score(session, "kmeans OPTIONS (clusters = 4)", query, query)
            theirs = cluster.KMeans(4, n_init=10, random_state=0).fit(x[~is_test]).inertia_
            yield Score("kmeans", data, "inertia", inertia["inertia"], theirs)
    yield with_strings_and_nulls(session, folder, rows)


def with_strings_and_nulls(session: NyalaSession, folder: Path, rows: int) -> Score:
    """One row in fifty is of the rare class."""
    random = np.random.default_rng(0)
    size, kind = random.lognormal(size=rows), random.integers(12, size=rows)
    y = (np.log(size) + kind % 3 + random.logistic(size=rows) > 5.5).astype(np.int32)
    size[random.random(rows) < 0.1] = np.nan
    columns = {"size": pa.array(size, from_pandas=True), "kind": kind.astype(str), "y": y}
    attach(session, folder, "mixed", pa.table(columns))
    ours = train_and_score(session, "logistic_regression", *["SELECT * FROM mixed"] * 2)
    filled = np.nan_to_num(size, nan=float(np.nanmean(size)))
    x = np.column_stack([preprocessing.scale(filled), np.eye(12)[kind]])
    chances = linear_model.LogisticRegression(max_iter=1000).fit(x, y).predict_proba(x)[:, 1]
    return Score(
        "logistic_regression", "mixed", "auc", ours["auc"], metrics.roc_auc_score(y, chances)
    )


def against_mllib(session: NyalaSession, folder: Path, rows: int) -> tuple[Score, int, bool]:
    """The score of ALS; the number of association rules, and whether they are the same."""
    random = np.random.default_rng(0)
    people, films = random.random((rows // 40, 4)), random.random((200, 4))
    person, film = random.integers(len(people), size=rows), random.integers(len(films), size=rows)
    stars = 1 + 2 * (people[person] * films[film]).sum(axis=1) + random.normal(0, 0.3, rows)
    ratings = pa.table({"person": person, "film": film, "stars": stars})
    training = attach(session, folder, "ratings", ratings[rows // 5 :])
    test = attach(session, folder, "ratings_test", ratings[: rows // 5])
    chances = 0.5 / np.arange(1, 41)
    items = [
        np.flatnonzero(random.random(40) < chances * random.exponential()) for _ in range(rows)
    ]
    baskets = attach(session, folder, "baskets", pa.table({"items": items}))
    error, rules = mllib(["als", training, test], ["rules", baskets, SUPPORT, CONFIDENCE])

    ours = train_and_score(session, "als", "SELECT * FROM ratings", "SELECT * FROM ratings_test")
    options = f"OPTIONS (min_support = {SUPPORT}, min_confidence = {CONFIDENCE})"
    session.rows(f"CREATE MODEL r USING association_rules {options} AS SELECT items FROM baskets")
    figures = "antecedent, consequent, support, confidence, lift"
    found = session.rows(f"SELECT {figures} FROM model_contents(r)")
    is_equal = sorted([json.loads(first), *rest] for first, *rest in found) == sorted(rules)
    return Score("als", "ratings", "rmse", ours["rmse"], error), len(rules), is_equal
