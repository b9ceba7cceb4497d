"""Moving a channel's day by an hour when it has plainly moved, as at a change to or from summer time."""

from typing import Any

import numpy as np

from detectors.baseline import day
from detectors.baseline.day import CLIP_ERRORS
from detectors.baseline.profiles import DAY_MINUTES
from detectors.compiled import inline_kernel, seldom
from detectors.time_units import MINUTE_MS

HOUR = 60
# In usual errors: a miss that counts as surprising, one that is plain, and a mean miss that is abrupt.
SURPRISING, PLAIN, ABRUPT = 3, 6, 12
# A peak that fails to come also looks late at first, so a case takes this long: less for an abrupt edge.
ABRUPT_MINUTES, GRADUAL_MINUTES, LONGEST_MINUTES = 55, 100, 360
SURPRISING_MINUTES = 7
# The shifted day must miss by less than this share of what the day misses by.
BETTER = 0.35
# A quiet morning also looks an hour late. So for this long one plain sign, like a job at its old time, undoes a shift.
TRIAL_MINUTES = 3 * DAY_MINUTES

# The case for a shift in one direction, built while the shifted day explains every sample.
SINCE, START_VALUE, MOVED, MINUTES, MISSES, SHIFTED_MISSES, MISFIT_MINUTES = range(7)
FIELDS = [
    ("clock_shift", "i4"),  # minutes
    ("clock_step", "i4"),  # its latest change
    ("clock_minute", "i8"),  # and when that was
    ("clock_in_doubt", "?"),
]
COLD_FIELDS = [("clock_cases", "f8", (2, 7))]


@inline_kernel
def minute_of(state: Any, time_ms: int) -> int:
    return (time_ms - state.first_ms + MINUTE_MS // 2) // MINUTE_MS + state.clock_shift


@inline_kernel
def is_surprising(miss: float, usual_error: float, error_here: float) -> bool:
    return miss > SURPRISING * usual_error and miss > 2 * error_here


@inline_kernel
def _shift(state: Any, by: int, minute: int, on_trial: bool) -> int:
    state.clock_shift += by
    state.clock_cases[:], state.clock_step, state.clock_minute = 0, by * on_trial, minute
    return minute + by


@seldom
def follow(state: Any, minute: int, value: float, previous: float, usual_error: float, sharp_error: float) -> int:
    """Return the minute, which may have moved."""
    miss = abs(value - day.expected_at(state, minute))
    surprising = is_surprising(miss, usual_error, day.error_at(state, minute))
    on_trial = state.clock_step and minute - state.clock_minute < TRIAL_MINUTES and miss > PLAIN * sharp_error
    if on_trial and surprising and abs(value - day.expected_at(state, minute - state.clock_step)) < miss / 2:
        return _shift(state, -state.clock_step, minute, False)
    minutes = min(state.interval_ms / MINUTE_MS, 5.0)
    # On a slope of the day, a fault that began long before looks like a shift too.
    may_begin = surprising and not (state.away and state.last_ms - state.away_since_ms > 2 * HOUR * MINUTE_MS)
    for side in range(2):
        shift, case = HOUR * (2 * side - 1), state.clock_cases[side]
        if not (may_begin or case[MISSES]) or abs(state.clock_shift + shift) > HOUR:
            continue
        shifted_miss = abs(value - day.expected_at(state, minute + shift))
        tolerance = max(CLIP_ERRORS * usual_error, 0.15 * miss, SURPRISING * day.error_at(state, minute + shift))
        fits = shifted_miss < tolerance
        # Among the hundreds of samples of a fast series, one may stray by chance.
        case[MISFIT_MINUTES] += 0.0 if fits else minutes
        stale = case[MISSES] and minute - case[SINCE] > LONGEST_MINUTES
        if not (fits or case[MISSES]) or case[MISFIT_MINUTES] > 0.9 or stale:
            case[:] = 0
            continue
        if not case[MISSES]:
            case[SINCE], case[START_VALUE] = minute, previous
        if surprising:
            case[MINUTES] += minutes
            case[MISSES] += minutes * miss
            case[SHIFTED_MISSES] += minutes * shifted_miss
        # Only a channel that moves can show that it is late.
        case[MOVED] = max(case[MOVED], abs(value - case[START_VALUE]))
        abrupt = case[MISSES] > ABRUPT * usual_error * case[MINUTES]
        lasted = minute - case[SINCE] >= (ABRUPT_MINUTES if abrupt else GRADUAL_MINUTES) and (abrupt or surprising)
        shown = case[MINUTES] >= SURPRISING_MINUTES and case[MOVED] > PLAIN * usual_error
        if lasted and shown and case[SHIFTED_MISSES] < BETTER * case[MISSES]:
            return _shift(state, shift, minute, True)
    state.clock_in_doubt = np.maximum(state.clock_cases[0, MISSES], state.clock_cases[1, MISSES]) > 0
    return minute
