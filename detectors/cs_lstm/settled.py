"""The settled view: a forecast that stays put through an incident, while the network's begin to follow it."""

from typing import Any

import numpy as np
from numba import njit

from detectors.base import NEW_NORMAL_SAMPLES
from detectors.compiled import lean
from detectors.cs_lstm import seasons
from detectors.cs_lstm.plain import (
    CYCLE,
    EARLY_GAIN,
    ERROR_TO_DEVIATION,
    SLOW,
    THIS_WEEK,
    TODAY,
    TODAY_FAST,
    scale_of,
)

# What `judge` writes: the view and its spread; how badly the latest stretch matches any earlier one; the spread to add
# near a job; and the minutes, up to 5, that the step counts for once the day is known, else 0.
VIEW, VIEW_SPREAD, SHAPE, LEEWAY, PACE = range(5)
COLUMNS = 5


@lean
def _nearest(state: Any, forecasts: np.ndarray, value: float, wobble: float) -> float:
    """The slow forecast nearest to the value, among those that have earned a say: it is normal if any of them expects
    it."""
    errors = state.usual_error
    today_known = not np.isnan(forecasts[TODAY] + wobble)
    view = forecasts[TODAY] if today_known and errors[TODAY] < 1.2 * errors[SLOW] else forecasts[SLOW]
    for other in (TODAY, THIS_WEEK, CYCLE):
        trusted = errors[other] < (0.5 if other == CYCLE else 3.0) * min(errors[SLOW], errors[TODAY])
        if trusted and abs(value - forecasts[other]) < abs(value - view):
            view = forecasts[other]
    return view


@njit(cache=True, inline="always")
def _leeway(state: Any, minute: int, scale: float) -> tuple[float, float]:
    """A job starts a few minutes early or late, and varies in size. Return the size of any that the day has about now,
    and the spread to add for it."""
    if abs(minute - state.job_minute) >= 15:
        state.job_minute, state.job_size = minute, seasons.nearby_step(state, minute, 75)
    size = state.job_size - 8 * scale
    if size <= 0:
        return 0.0, 0.0
    step = seasons.nearby_step(state, minute, 3)
    state.job_step = max(seasons.nearby_step(state, minute, 10), 0.98 * state.job_step)
    return size, max(0.5 * (step - 5 * scale), 0.1 * min(size, state.job_step - 5 * scale), 0.05 * scale)


@njit(cache=True, inline="always")
def _count_astray(state: Any, miss: float, spread: float, pace: float) -> None:
    """A shift that still grows or shrinks, like a ramp or a peak that fails to come, is given longer to end."""
    state.astray = state.astray + pace if abs(miss) > 4 * spread else max(state.astray - pace, 0.0)
    state.shift_lately += (miss - state.shift_lately) * max(pace / max(state.astray, pace), 0.15)
    state.shift += (miss - state.shift) * pace * max(1 / max(state.astray, pace), 0.03)
    state.steady = (
        state.steady + 1 if abs(miss - state.shift) < max(3 * spread, 0.05 * abs(miss)) else 0.5 * state.steady
    )


@lean
def judge(state: Any, forecasts: np.ndarray, value: float, minute: int, floor: float, out: np.ndarray) -> float:
    """Write the view of one value, and learn from it. Return the share of a full step that slow averages should
    take."""
    scale, settled_error, wobble = (
        scale_of(state, floor),
        max(state.settled_error, floor),
        seasons.usual_wobble(state, minute),
    )
    view = _nearest(state, forecasts, value, wobble)
    spread, job_size, edge = settled_error, 0.0, 0.0
    if view == forecasts[TODAY] and not np.isnan(wobble):
        spread = max(0.5 * (settled_error + wobble), 0.7 * settled_error)
    if state.usual_error[TODAY_FAST] < 2 * scale and not np.isnan(wobble):
        job_size, edge = _leeway(state, minute, scale)
    minutes = 0.0 if np.isnan(wobble) else min(state.interval_ms / seasons.MINUTE_MS, 5.0)
    pace = min(minutes, 1.0) or 1.0
    if not (state.day_known or np.isnan(wobble)):
        # The view is about to get much better, and its record so far would hide that for weeks.
        state.day_known, state.settled_count = True, 10.0
    state.settled_count += 1
    gain = max(EARLY_GAIN / state.settled_count, 0.0005 * pace)
    out[VIEW], out[VIEW_SPREAD] = state.origin + view, ERROR_TO_DEVIATION * spread
    out[SHAPE] = max(state.mismatch - job_size, min(state.mismatch, scale), floor)
    out[LEEWAY], out[PACE] = edge, minutes
    state.settled_error += gain * (min(abs(value - view), 4 * settled_error) - state.settled_error)
    _count_astray(state, value - view, spread, pace)
    return pace


@njit(cache=True, inline="always")
def is_new_normal(state: Any) -> bool:
    return state.astray >= NEW_NORMAL_SAMPLES * (1 if state.steady > 30 else 3)
