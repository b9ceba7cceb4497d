"""Faults planted in generated series, each in its own copy, on a working day after two weeks of history."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from detectors.base import History
from detectors.runner import Runner
from stream.events import Alert
from stream.replay import replay, samples_of
from stream.samples import series_key
from stream.settings import Settings
from trainer.generator import wander

MONDAY_MS, DAY_S, HOUR_MS = 1_767_571_200_000, 86_400, 3_600_000
FAULT_DAY, DAYS = 15, 18
INTERVALS_S = (30, 120, 600)


def _sun(days: np.ndarray) -> np.ndarray:
    return np.sin(np.pi * (days % 1)) ** 2


def _requests(rng: np.random.Generator, days: np.ndarray) -> np.ndarray:
    demand = (0.15 + _sun(days) ** 2 * np.where(days % 7 >= 5, 0.4, 1)) * np.exp(0.03 * wander(rng, len(days), 30))
    return rng.poisson(2500 * demand).astype(float)


def _latency(rng: np.random.Generator, days: np.ndarray) -> np.ndarray:
    stalls = (rng.random(len(days)) < 0.004) * rng.lognormal(4, 0.7, len(days))
    return (60 + 12 * _sun(days)) * rng.lognormal(0, 0.06, len(days)) + stalls


def _temperature(rng: np.random.Generator, days: np.ndarray) -> np.ndarray:
    weather = np.interp(days, np.arange(4 * DAYS + 1) / 4, rng.normal(0, 1, 4 * DAYS + 1))
    return np.round(55 + 6 * _sun(days - 0.1) + weather + rng.normal(0, 0.4, len(days)), 1)


def _heap(rng: np.random.Generator, days: np.ndarray) -> np.ndarray:
    return 2e9 + 2e8 * _sun(days) + np.cumsum(rng.uniform(1e7, 4e7, len(days))) % 3e8


BACKGROUNDS = {"requests": _requests, "latency": _latency, "temperature": _temperature, "heap": _heap}


class Fault(NamedTuple):
    hours: float
    change: Callable[
        [np.ndarray, np.ndarray], np.ndarray
    ]  # of the values, given the share of the fault that has passed


FAULTS = {
    "three times the usual for half an hour": Fault(0.5, lambda values, _: 3 * values),
    "zero for 9 hours": Fault(9, lambda values, _: 0 * values),
    "40% less for 4 hours": Fault(4, lambda values, _: 0.6 * values),
    "30% more for 10 hours": Fault(10, lambda values, _: 1.3 * values),
    "a leak that doubles it in 30 hours": Fault(30, lambda values, share: values + share * values.mean()),
    "frozen for 6 hours": Fault(6, lambda values, _: np.full_like(values, values[0])),
}


class Outcome(NamedTuple):
    delay_min: float  # NaN if no alert fired during the fault
    held: bool  # the first alert lasted to the fault's end, and recovered within an hour or 8 samples
    alerts: int  # from the fault's start to then


def _alerts(values: np.ndarray, interval_s: int, settings: Settings, infer: Runner) -> list[Alert]:
    """The last event of each alert, in the order of firing."""
    time_ms = MONDAY_MS + 1000 * interval_s * np.arange(len(values))
    outputs = replay(
        [samples_of([History(series_key("x", {}), ["value"], time_ms, values[:, None])])], settings, infer=infer
    )
    return list({alert.id: alert for output in outputs for alert in output.alerts}.values())


def drill(
    background: str, interval_s: int, seed: int, settings: Settings, infer: Runner
) -> tuple[dict[str, Outcome], int]:
    """The outcome of each fault, and the alerts of the untouched series in its second week."""
    rng = np.random.default_rng([seed, interval_s, len(background)])
    clean = BACKGROUNDS[background](rng, np.arange(DAYS * DAY_S // interval_s) * interval_s / DAY_S)
    outcomes = {}
    for name, (hours, change) in FAULTS.items():
        first, rows = int((FAULT_DAY + rng.uniform(0.3, 0.6)) * DAY_S / interval_s), int(hours * 3600 / interval_s)
        values, start_ms = clean.copy(), MONDAY_MS + 1000 * interval_s * first
        values[first : first + rows] = change(clean[first : first + rows], np.arange(1, rows + 1) / rows)
        end_ms, slack_ms = start_ms + 1000 * interval_s * rows, max(HOUR_MS, 8000 * interval_s)
        own = [
            one for one in _alerts(values, interval_s, settings, infer) if start_ms <= one.fired_at < end_ms + slack_ms
        ]
        if not own or own[0].fired_at >= end_ms:
            outcomes[name] = Outcome(np.nan, False, len(own))
            continue
        held = own[0].end_reason == "recovered" and -2000 * interval_s <= own[0].ended_at - end_ms <= slack_ms
        outcomes[name] = Outcome((own[0].fired_at - start_ms) / 60_000, held, len(own))
    days = [(alert.fired_at - MONDAY_MS) / 1000 / DAY_S for alert in _alerts(clean, interval_s, settings, infer)]
    return outcomes, sum(7 <= day < 14 for day in days)
