"""Clean generated series of several kinds, and the alerts that they raise under a budget."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from detectors.base import History
from detectors.runner import Runner
from stream.replay import replay, samples_of
from stream.samples import series_key
from stream.settings import Settings

MINUTE_MS, DAY, WEEK = 60_000, 1440, 10_080
BUDGETS = (0.25, 1.0, 4.0)
INCIDENT_ROWS = 10


def _daily(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, float]:
    wave = np.sin(2 * np.pi * (np.arange(rows) / DAY + rng.random()))
    return 100 + 30 * wave + (2 + 1.5 * wave) * rng.normal(size=rows), 30


def _counts(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, float]:
    rate = rng.choice([0.3, 3, 30])
    return rng.poisson(rate, rows).astype(float), round(10 * np.sqrt(rate + 1))


# Each gives a series and the size of an incident in it: ten deviations, or beyond what the heavy tail gives in a year.
KINDS: dict[str, Callable[[np.random.Generator, int], tuple[np.ndarray, float]]] = {
    "Gaussian": lambda rng, rows: (50 + rng.normal(size=rows), 10),
    "heavy-tailed": lambda rng, rows: (50 + rng.standard_t(3, rows), 110),
    "Poisson": _counts,
    "daily, changing variance": _daily,
}


class Measured(NamedTuple):
    false_per_week: float
    caught_share: float


def _alert_rows(values: np.ndarray, budgets: tuple[float, ...], infer: Runner) -> list[list[int]]:
    """One copy of the series per budget, each under its own rule."""
    settings = Settings(rule=[{"name": str(budget), "false_alerts_per_week": budget} for budget in budgets])
    time_ms = np.arange(len(values)) * MINUTE_MS
    copies = [History(series_key(str(budget), {}), ["value"], time_ms, values[:, None]) for budget in budgets]
    fired = [
        a for output in replay([samples_of(copies)], settings, infer=infer) for a in output.alerts if not a.ended_at
    ]
    return [[alert.started_at // MINUTE_MS for alert in fired if alert.name == str(budget)] for budget in budgets]


def measure(kind: str, series: int, weeks: int, budgets: tuple[float, ...] = BUDGETS, seed: int = 0) -> list[Measured]:
    """Every series starts cold. A fifth of them are scored again with an incident every three days or so."""
    rng, infer, rows = np.random.default_rng(seed), Runner(), weeks * WEEK
    false, caught, planted = np.zeros(len(budgets)), np.zeros(len(budgets)), 0
    for index in range(series):
        values, size = KINDS[kind](rng, rows)
        false += list(map(len, _alert_rows(values, budgets, infer)))
        if index % 5 == 0:
            starts = np.arange(DAY // 2, rows - DAY, 3 * DAY)
            starts += rng.integers(DAY - INCIDENT_ROWS, size=len(starts))
            values[starts[:, None] + np.arange(INCIDENT_ROWS)] += size
            for column, found in enumerate(_alert_rows(values, budgets, infer)):
                caught[column] += sum(any(0 <= row - start < INCIDENT_ROWS for row in found) for start in starts)
            planted += len(starts)
    return list(map(Measured, false / (series * weeks), caught / planted))
