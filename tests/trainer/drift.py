"""Series whose behaviour changes, and candidates that must not win."""

import numpy as np

from detectors.base import History
from detectors.model import Model
from stream.samples import series_key

START_MS, MINUTE_MS = 1_700_000_000_000, 60_000


def drifting(name, rows, calm_rows, seed):
    """Plain noise that slowly turns into the hunting of a badly tuned controller, which overshoots every time."""
    values = np.random.default_rng(seed).normal(size=rows)
    for row in range(1, rows):
        overshoot = 0.95 * np.clip((row - calm_rows) / 100, 0, 1)
        values[row] = np.sqrt(1 - overshoot**2) * values[row] - overshoot * values[row - 1]
    return History(series_key(name, {}), ["value"], START_MS + np.arange(rows) * MINUTE_MS, 50 + values[:, None])


def scrambled(model):
    rng = np.random.default_rng(0)
    weights = {
        name: array + rng.normal(size=array.shape).astype(array.dtype) for name, array in model.weights().items()
    }
    manifest = model.manifest
    return Model.build("scrambled", weights, detector=manifest.detector, settings=manifest.settings)
