"""Trains with Spark's MLlib on Parquet files, and prints the outcome as JSON.

It runs in Spark's venv.
Its argument is a JSON list of tasks, each the name of a function here and its arguments.
"""

from __future__ import annotations

import json
import sys
import time
from statistics import median
from typing import Any

from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.fpm import FPGrowth
from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession


def logistic(spark: Any, files: str) -> Any:
    """The clock starts once the JVM is up and has trained on a few rows."""
    rows = spark.read.parquet(files)
    features = [name for name in rows.columns if name != "y"]
    rows = VectorAssembler(inputCols=features, outputCol="features").transform(rows)
    LogisticRegression(labelCol="y").fit(rows.limit(50_000))
    times = []
    for _ in range(3):
        start = time.perf_counter()
        model = LogisticRegression(labelCol="y").fit(rows)
        times.append(time.perf_counter() - start)
    return {"seconds": median(times), "loss": model.summary.objectiveHistory[-1]}


def als(spark: Any, training: str, test: str) -> Any:
    trainer = ALS(
        userCol="person", itemCol="film", ratingCol="stars", coldStartStrategy="drop", seed=0
    )
    model = trainer.setNumBlocks(2).fit(spark.read.parquet(training))
    return RegressionEvaluator(labelCol="stars").evaluate(model.transform(spark.read.parquet(test)))


def rules(spark: Any, files: str, support: str, confidence: str) -> Any:
    trainer = FPGrowth(minSupport=float(support), minConfidence=float(confidence))
    found = trainer.fit(spark.read.parquet(files)).associationRules.collect()
    return [(sorted(it[0]), it[1][0], it.support, it.confidence, it.lift) for it in found]


def main() -> None:
    builder = SparkSession.builder.master("local[*]")
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "12g",
        "spark.sql.shuffle.partitions": "4",
    }
    spark = builder.config(map=settings).getOrCreate()
    tasks: dict[str, Any] = {"logistic": logistic, "als": als, "rules": rules}
    wanted = json.loads(sys.argv[1])
    print(json.dumps([tasks[name](spark, *args) for name, *args in wanted]))


if __name__ == "__main__":
    main()
