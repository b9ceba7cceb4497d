"""What happened at this hour on each of the last three days, or in each of the last three weeks, is no news."""

from typing import Any

import numpy as np

from detectors.compiled import inline_kernel, seldom
from detectors.time_units import HOUR_MS
from stream.engine.thresholds import BINS, CENTRES, bin_of

MARGIN, PRECEDENTS = 1.1, 3

FIELDS = [("hour", "i8"), ("hour_peak", "f8"), ("precedent", "f8")]
COLD_FIELDS = [("hours", "u1", PRECEDENTS * 168 + 8)]  # the peak of each of the last weeks' hours, as a bin plus one


@inline_kernel
def _around(hours: np.ndarray, hour: int) -> int:
    """An hour either way allows for jobs that start late, and for summer time."""
    return max(hours[(hour - 1) % len(hours)], hours[hour % len(hours)], hours[(hour + 1) % len(hours)])


@seldom
def _enter_hour(state: Any, hour: int) -> None:
    hours = state.hours
    hours[state.hour % len(hours)] = bin_of(state.hour_peak) + 1
    for skipped in range(state.hour + 1, min(hour, state.hour + len(hours)) + 1):
        hours[skipped % len(hours)] = 0
    state.hour, state.hour_peak = hour, 0.0
    daily, weekly = BINS, BINS
    for back in range(1, PRECEDENTS + 1):
        daily, weekly = min(daily, _around(hours, hour - 24 * back)), min(weekly, _around(hours, hour - 168 * back))
    seen = max(daily, weekly)
    state.precedent = MARGIN * CENTRES[seen - 1] if seen else 0.0


@inline_kernel
def at(state: Any, time_ms: int) -> float:
    """The evidence that is no news at this time."""
    if time_ms // HOUR_MS != state.hour:
        _enter_hour(state, time_ms // HOUR_MS)
    return state.precedent


@inline_kernel
def learn(state: Any, evidence: float) -> None:
    state.hour_peak = max(state.hour_peak, evidence)
