"""Generated series whose channels move together, as a host's or a machine's do."""

import numpy as np

from detectors.base import History
from trainer.generator import generate, log_uniform, metric

MAX_CHANNELS = 64


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1.0)


def _follower(rng: np.random.Generator, drivers: np.ndarray, time_ms: np.ndarray) -> np.ndarray:
    """A response to one or two drivers: perhaps late, sluggish or bent, and with a life of its own."""
    rows = len(time_ms)
    values = drivers[rng.integers(len(drivers))] * rng.choice([1, 1, 1, -1])
    if rng.random() < 0.3:
        values = values + rng.normal(0, 0.7) * drivers[rng.integers(len(drivers))]
    if rng.random() < 0.15:
        response = np.exp(-np.arange(20) / rng.uniform(0.3, 5)) * (np.arange(20) >= rng.integers(3))
        values = np.convolve(np.pad(values, (19, 0), "edge"), response, "valid")
    values, bend = _standard(values), rng.random()
    if bend < 0.1:
        values = np.exp(rng.uniform(0.2, 0.8) * np.arcsinh(values))
    elif bend < 0.2:
        values = np.tanh(values * rng.uniform(0.3, 1.5) + rng.normal(0, 0.5))
    values = _standard(values) + log_uniform(rng, 0.01, 0.7) * rng.normal(size=rows)
    if rng.random() < 0.5:
        values += log_uniform(rng, 0.03, 1) * _standard(metric(rng, time_ms))
    finish = rng.random()
    if finish < 0.08:
        return rng.poisson((values - values.min()) * log_uniform(rng, 0.05, 30)).astype(float)
    if finish < 0.12:
        return (values > np.quantile(values, rng.uniform(0.3, 0.99))).astype(float)
    return (values + rng.uniform(0, 20)) * log_uniform(rng, 1e-3, 1e6)


def generate_related(rng: np.random.Generator, rows: int) -> History:
    """One series of 1 to 64 channels, with no incident in it. Some values may be missing."""
    series, width = generate(rng, rows), int(log_uniform(rng, 1, MAX_CHANNELS + 1))
    time_ms = series.time_ms
    drivers = np.array([_standard(metric(rng, time_ms)) for _ in range(rng.integers(1, 2 + int(width**0.5)))])
    loners = rng.uniform(0, 0.5) if width > 1 else 1
    values = np.empty((rows, width))
    for column in range(width):
        if column and rng.random() < 0.08:
            # A flag or an error count that is seldom or never set.
            values[:, column] = rng.random(rows) < rng.choice([0, log_uniform(rng, 1e-3, 0.05)])
        elif rng.random() < loners:
            values[:, column] = metric(rng, time_ms)
        else:
            values[:, column] = _follower(rng, drivers, time_ms)
    # An outage of the collector takes all channels, and one of a sensor takes some.
    values[np.isnan(series.values) & (rng.random(width) < rng.choice([0.3, 1]))] = np.nan
    if width > 1 and rng.random() < 0.1:
        values[np.arange(rows) % rng.integers(2, 6) > 0, rng.integers(width)] = np.nan
    names = [f"c{column:02d}" for column in range(width)]
    return History(series.key, names, time_ms, values[:, rng.permutation(width)])
