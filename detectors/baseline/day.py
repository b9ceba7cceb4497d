"""The latest days, minute by minute: the shape from which forecasts start. It follows a change within days.

Minutes count from the channel's first sample, so that jitter around a minute's edge changes nothing.
"""

from typing import Any

import numpy as np

from detectors.baseline.profiles import DAY, DAY_ERRORS, DAY_MINUTES, ERROR_MINUTES, read, write
from detectors.compiled import clip, inline_kernel, seldom
from detectors.time_units import MINUTE_MS

DAY_GAIN = 0.25  # the latest day's share in the profile
YOUNG_DAYS = 5
# In usual errors. An error is clipped here before it is learned, so that an incident does not become the normal.
CLIP_ERRORS = 5.0
# A job stands this many usual errors out of its day, and may come this much earlier or later, or this share larger.
JOB_ERRORS, JOB_MINUTES, JOB_VARIATION = 4.0, 4, 0.25
BASE_MINUTES = 30  # before and after a job, the day is without it

FIELDS = [
    ("first_ms", "i8"),
    ("minute", "i8"),  # the one being summed up
    ("minute_sum", "f8"),
    ("minute_count", "i4"),
    ("error_count", "i4"),
    ("error_step", "i8"),
    ("error_squares", "f8"),
    ("bias", "f8"),  # how far the channel runs above the profile at present
    ("growth", "f8"),  # what the profile gains in a day
    ("growth_minutes", "f8"),
]


@inline_kernel
def start(state: Any, time_ms: int) -> None:
    state.first_ms, state.minute, state.minute_sum, state.minute_count = time_ms, 0, 0.0, 0
    state.error_squares, state.error_count, state.bias, state.growth, state.growth_minutes = 0.0, 0, 0.0, 0.0, 0.0


@inline_kernel
def expected_at(state: Any, minute: int) -> float:
    return read(state, DAY, minute) + state.growth + state.bias


@inline_kernel
def error_at(state: Any, minute: int) -> float:
    """How far off the profile has been at this time of day. NaN until that has been seen twice."""
    return read(state, DAY_ERRORS, minute // ERROR_MINUTES)


@inline_kernel
def _around(state: Any, minute: int, offset: int) -> float:
    # Minutes that are over have been brought up to today's level.
    return expected_at(state, minute + offset) - state.growth * (offset < 0)


@seldom
def nearest_around(state: Any, minute: int, value: float, usual_error: float) -> float:
    """A job starts a little early or late, and varies in size. NaN where the day has nothing as sharp as a job."""
    low, high = np.inf, -np.inf
    for offset in range(-JOB_MINUTES, JOB_MINUTES + 1):
        expected = _around(state, minute, offset)
        low, high = low if low < expected else expected, high if high > expected else expected
    here, size, height = expected_at(state, minute), 0.0, high - low
    for reach in (BASE_MINUTES // 2, BASE_MINUTES):
        before, after = _around(state, minute, -reach), _around(state, minute, reach)
        size = max(size, max(high, (before + after) / 2) - min(low, (before + after) / 2))
        # Beside a job, the day is as exact as anywhere.
        height = max(height, min(abs(here - before), abs(here - after)))
    if not (size > JOB_ERRORS * usual_error and low <= high):
        return np.nan
    return min(max(value, low - JOB_VARIATION * height), high + JOB_VARIATION * height)


@inline_kernel
def _learn_error(state: Any, minute: int, error: float) -> None:
    """A few minutes' errors count once those minutes are over, so that an incident does not excuse itself."""
    step = minute // ERROR_MINUTES
    if step != state.error_step and state.error_count:
        size, usual = 0.8 * np.sqrt(state.error_squares / state.error_count), read(state, DAY_ERRORS, state.error_step)
        gain = 0.5 if minute < (YOUNG_DAYS + 1) * DAY_MINUTES else DAY_GAIN
        write(state, DAY_ERRORS, state.error_step, size if np.isnan(usual) else usual + gain * (size - usual), False)
        state.error_squares, state.error_count = 0.0, 0
    state.error_step = step
    state.error_squares += error * error
    state.error_count += 1


@seldom
def end_minute(state: Any, next_minute: int, usual_error: float) -> None:
    """Samples count once their minute is over, so that none is forecast from its own neighbours."""
    value, days = state.minute_sum / state.minute_count, state.minute // DAY_MINUTES
    state.minute_sum, state.minute_count = 0.0, 0
    # A slow series speaks for the minutes around each sample, short of the one that is about to be forecast.
    interval = state.interval_ms / MINUTE_MS
    reach = min(int(interval / 2 + 0.25), DAY_MINUTES // 4)
    first = state.minute - reach + int(2 * reach >= interval > 1)
    last = min(state.minute + reach, max(next_minute - 1, state.minute))
    usual, usual_here = read(state, DAY, state.minute) + state.growth, error_at(state, state.minute)
    error = value - usual
    if not np.isnan(error):
        # Until a minute has been seen twice, there is no telling which of the two was the odd one.
        if days >= 2 and not np.isnan(usual_here):
            error = clip(error, CLIP_ERRORS * max(usual_error, usual_here))
        # In the first days, a minute that is far from settled is best told by its latest value.
        unsettled = days < YOUNG_DAYS and usual_here > CLIP_ERRORS * usual_error
        value = usual + error * (0.9 if unsettled else max(DAY_GAIN, 1 / (max(days, 0) + 1)))
        minutes = last - first + 1
        state.growth_minutes = min(state.growth_minutes + minutes, DAY_MINUTES / DAY_GAIN)
        state.growth += clip(error, 3 * usual_error) * minutes / (state.growth_minutes + DAY_MINUTES / 8)
    for minute in range(first, last + 1):
        write(state, DAY, minute, value, False)
        if not np.isnan(error):
            _learn_error(state, minute, error)
