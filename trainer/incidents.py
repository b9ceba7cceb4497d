"""Incidents planted in a series: to train a model not to follow them, and to measure how many it catches without
labels."""

import numpy as np

from detectors.base import History
from trainer.generator import log_uniform

ROWS_PER_INCIDENT = 500
FIRST_ROW = 100


def _noise_size(values: np.ndarray) -> float:
    steps = np.abs(np.diff(values))
    return float(np.quantile(steps, 0.7) or steps.mean() or 0.1 * abs(values[0]) or 1.0)


def _disturb(values: np.ndarray, start: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """What takes the place of `values[start : start + length]`."""
    stretch, around = values[start : start + length], values[max(start - 300, 0) : start + length]
    noise = _noise_size(around[np.isfinite(around)])
    size = rng.choice([-1, 1]) * noise * log_uniform(rng, 4, 40)
    kind, progress = rng.random(), np.arange(1, length + 1) / length
    if kind < 0.35 or length < 4:
        return stretch + size * (1 + rng.choice([0, 0.3]) * rng.normal(size=length))
    if kind < 0.5:
        return stretch + size * np.exp(-3 * progress)
    if kind < 0.7:
        return stretch + size * (progress if rng.random() < 0.5 else np.sin(np.pi * progress * 0.95))
    if kind < 0.85:
        return stretch * rng.choice([0, rng.uniform(0.1, 0.7), rng.uniform(1.5, 4)]) + size / 4
    return stretch + size / 2 * rng.normal(size=length)


def plant(history: History, rng: np.random.Generator) -> tuple[History, np.ndarray]:
    """The series with spikes, shifts, ramps, outages and bursts of noise in it, and which samples they touch."""
    rows, width = history.values.shape
    values, planted = history.values.copy(), np.zeros(rows, bool)
    for slot in range(FIRST_ROW, rows - 20, ROWS_PER_INCIDENT):
        room = min(ROWS_PER_INCIDENT, rows - slot)
        length = int(log_uniform(rng, 1, min(100, room / 4)))
        start = slot + int(rng.integers(max(room * 3 // 4 - length, 1)))
        for column in rng.choice(width, rng.integers(1, max(width // 4, 1) + 1), replace=False):
            clean = history.values[:, column]
            if np.isfinite(clean[max(start - 300, 0) : start]).sum() > 10 and np.isfinite(clean[start]):
                with np.errstate(over="ignore", invalid="ignore"):
                    values[start : start + length, column] = _disturb(clean, start, length, rng)
                planted[start : start + length] = True
    return history._replace(values=values), planted
