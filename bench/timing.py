"""Times ways of getting one answer against each other."""

from __future__ import annotations

import time
from collections.abc import Callable
from statistics import median

import answers


def median_ms(ways: dict[str, Callable[[], list[answers.Row]]], runs: int) -> dict[str, float]:
    """They take turns after a warm-up, so that a noisy machine slows them alike."""
    expected, *others = (way() for way in ways.values())
    for name, rows in zip(list(ways)[1:], others, strict=True):
        if wrong := answers.difference(rows, expected):
            raise RuntimeError(f"{name}: {wrong}")
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(runs):
        for name, way in ways.items():
            start = time.perf_counter()
            way()
            times[name].append((time.perf_counter() - start) * 1000)
    return {name: median(taken) for name, taken in times.items()}
