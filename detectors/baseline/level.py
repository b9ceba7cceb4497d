"""The level from which forecasts start. It follows a shift within hours, while the alert about it stays open."""

from typing import Any

import numpy as np

from detectors.baseline.day import CLIP_ERRORS
from detectors.baseline.scale import EARLY_GAIN
from detectors.compiled import clip, inline_kernel, seldom, sort
from detectors.time_units import MINUTE_MS

SEED_SAMPLES = 16
LEVEL_GAIN, ERROR_GAIN = 0.002, 0.001
# Forecasts move to a shift once it has lasted this many samples, or minutes if those take longer.
FOLLOW_SAMPLES = 120
# A channel whose noise has grown or shrunk this much is a new one to its forecasts.
LOUDER, QUIETER = 5, 30

FIELDS = [
    ("level", "f8"),
    ("level_error", "f8"),
    ("day_error", "f8"),  # of the day's profile, or of the level until that is known
    ("astray", "f4"),  # for about how long both have been wrong
    ("shift", "f8"),  # and by how much
    ("latest", "f8", SEED_SAMPLES),  # values, by count
]


@seldom
def describe_latest(state: Any, scratch: np.ndarray) -> tuple[float, float, float]:
    """The median of the latest values, their mean distance from it, and their mean step. Two of them may be junk."""
    latest, count = state.latest, SEED_SAMPLES
    for index in range(count):
        scratch[index] = latest[index]
    sort(scratch, count)
    median = scratch[count // 2]
    for index in range(count):
        scratch[index] = abs(latest[index] - median)
    sort(scratch, count)
    spread = scratch[: count - 2].mean()
    for index in range(count - 1):
        scratch[index] = abs(latest[(state.count + index + 1) % count] - latest[(state.count + index) % count])
    sort(scratch, count - 1)
    # Two wild values make four wild steps. Leaving those out of plain noise loses this much.
    noise = 1.4 * scratch[: count - 5].mean()
    return median, max(spread, noise), noise


@inline_kernel
def learn(state: Any, value: float, today: float, usual: float, day_known: bool, floor: float) -> bool:
    """Return whether the channel has shifted."""
    pace = min(state.interval_ms / MINUTE_MS, 1.0) if day_known else 1.0
    young, level_error, day_error = 1 / state.followed, max(state.level_error, floor), max(state.day_error, floor)
    miss = value - state.level
    day_miss = miss if np.isnan(today) else value - today
    gain = max(EARLY_GAIN * young, ERROR_GAIN * pace)
    state.level += max(young, LEVEL_GAIN) * clip(miss, CLIP_ERRORS * level_error)
    state.level_error += gain * (min(abs(miss), CLIP_ERRORS * level_error) - state.level_error)
    state.day_error += gain * (min(abs(day_miss), CLIP_ERRORS * day_error) - state.day_error)
    miss, error = (day_miss, day_error) if day_known and day_error < 1.2 * level_error else (miss, level_error)
    if abs(miss) > (CLIP_ERRORS - 1) * error and not abs(value - usual) < abs(miss) / 2:
        state.astray += pace
    else:
        state.astray = max(state.astray - pace, 0.0)
    state.shift += (miss - state.shift) * max(pace / max(state.astray, pace), EARLY_GAIN / SEED_SAMPLES)
    return state.astray >= FOLLOW_SAMPLES
