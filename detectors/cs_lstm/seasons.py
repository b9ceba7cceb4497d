"""What a channel usually does at this time of the day and of the week.

Times are counted in minutes from the channel's first sample, so that jitter around a minute's edge changes nothing.
"""

from typing import Any

import numpy as np
from numba import njit

from detectors.cs_lstm import profiles
from detectors.cs_lstm.profiles import DAILY, DAY, WEEK_STEP_MINUTES, WEEKLY, WOBBLE, WOBBLE_MINUTES, read, write

MINUTE_MS = 60_000
DAY_GAIN = 0.25
# The case for a clock change in one direction, built while the shifted day explains every sample.
SINCE, START_VALUE, MOVED, MINUTES, MISSES, SHIFTED_MISSES, MISFIT_MINUTES = range(7)

FIELDS = [
    ("first_ms", "i8"),
    ("clock_shift", "i8"),  # minutes
    ("clock_step", "i8"),  # its latest change
    ("clock_minute", "i8"),  # and when that was
    ("bias", "f8"),  # how far the channel runs above its profile at present
    ("growth", "f8"),  # what it gains in a day
    ("growth_minutes", "f8"),
    ("minute", "i8"),  # the one being summed up
    ("minute_sum", "f8"),
    ("minute_count", "i8"),
    ("week_step", "i8"),
    ("week_sum", "f8"),
    ("week_count", "i8"),
    ("wobble_step", "i8"),
    ("wobble_squares", "f8"),
    ("wobble_count", "i8"),
    ("clock_cases", "f8", (2, 7)),
    *profiles.FIELDS,
]


@njit(cache=True)
def start(state: Any, time_ms: int) -> None:
    state.first_ms, state.clock_shift, state.bias, state.growth, state.growth_minutes = time_ms, 0, 0.0, 0.0, 0.0
    state.minute_sum, state.week_sum, state.wobble_squares = 0.0, 0.0, 0.0
    state.minute_count, state.week_count, state.wobble_count = 0, 0, 0
    state.clock_cases[:], state.clock_step = 0, 0
    profiles.clear(state)


@njit(cache=True, inline="always")
def minute_of(state: Any, time_ms: float) -> int:
    return int(np.floor((time_ms - state.first_ms) / MINUTE_MS + 0.5)) + state.clock_shift


@njit(cache=True, inline="always")
def usual_today(state: Any, minute: int) -> float:
    return read(state, DAILY, minute) + state.growth + state.bias


@njit(cache=True, inline="always")
def usual_wobble(state: Any, minute: int) -> float:
    return read(state, WOBBLE, minute // WOBBLE_MINUTES)


@njit(cache=True, inline="always")
def nearby_step(state: Any, minute: int, reach_minutes: int) -> float:
    """How far the day gets from this minute's value, shortly before or after."""
    here, furthest = read(state, DAILY, minute), 0.0
    for other in range(minute - reach_minutes, minute + reach_minutes + 1):
        # Minutes that are over have been brought up to today's level.
        step = abs(read(state, DAILY, other) - state.growth * (other < state.minute) - here)
        furthest = step if step > furthest else furthest
    return furthest


@njit(cache=True, inline="always")
def usual_this_week(state: Any, minute: int) -> float:
    step, into = divmod(minute - WEEK_STEP_MINUTES // 2, WEEK_STEP_MINUTES)
    before, after = read(state, WEEKLY, step), read(state, WEEKLY, step + 1)
    return before + (after - before) * (into + 0.5) / WEEK_STEP_MINUTES


@njit(cache=True)
def follow_clock_change(state: Any, minute: int, value: float, previous: float, usual_error: float) -> int:
    """Move the day by an hour when it has plainly moved, as at a change to or from summer time. Return the minute."""
    miss = abs(value - usual_today(state, minute))
    surprising = miss > 3 * usual_error and miss > 2 * usual_wobble(state, minute)
    # A quiet morning also looks an hour late. So for some days one plain sign, like a job at its old time, undoes that.
    on_trial = state.clock_step and minute - state.clock_minute < 3 * DAY and miss > 6 * usual_error
    if on_trial and surprising and abs(value - usual_today(state, minute - state.clock_step)) < 0.5 * miss:
        minute, state.clock_shift = minute - state.clock_step, state.clock_shift - state.clock_step
        state.clock_cases[:], state.clock_step = 0, 0
        return minute
    minutes = min(state.interval_ms / MINUTE_MS, 5.0)
    for side in range(2):
        shift, case = 120 * side - 60, state.clock_cases[side]
        if not (surprising or case[MISSES]) or abs(state.clock_shift + shift) > 60:
            continue
        shifted_miss = abs(value - usual_today(state, minute + shift))
        tolerance = max(5 * usual_error, 0.15 * miss, 3 * usual_wobble(state, minute + shift))
        fits = shifted_miss < tolerance
        # Among the hundreds of samples of a fast series, one may stray by chance.
        case[MISFIT_MINUTES] += 0.0 if fits else minutes
        if (
            not (fits or case[MISSES])
            or case[MISFIT_MINUTES] > 0.9
            or (case[MISSES] and minute - case[SINCE] > DAY / 4)
        ):
            case[:] = 0
            continue
        if not case[MISSES]:
            case[SINCE], case[START_VALUE] = minute, previous
        if surprising:
            case[MINUTES] += minutes
            case[MISSES] += minutes * miss
            case[SHIFTED_MISSES] += minutes * shifted_miss
        # A peak that fails to come also looks late at first. Only a channel that moves can show that it is.
        case[MOVED] = max(case[MOVED], abs(value - case[START_VALUE]))
        abrupt = case[MISSES] > 12 * usual_error * case[MINUTES] and case[MINUTES] >= 7
        lasted = minute - case[SINCE] >= (55 if abrupt else 100) and (abrupt or (case[MINUTES] >= 10 and surprising))
        if lasted and case[MOVED] > 6 * usual_error and case[SHIFTED_MISSES] < 0.35 * case[MISSES]:
            state.clock_shift += shift
            state.clock_cases[:], state.clock_step, state.clock_minute = 0, shift, minute
            return minute + shift
    return minute


@njit(cache=True)
def _learn_wobble(state: Any, minute: int, error: float) -> None:
    """A few minutes' errors count once those minutes are over, so that an incident does not excuse itself."""
    step = minute // WOBBLE_MINUTES
    if step != state.wobble_step and state.wobble_count:
        size = 0.8 * np.sqrt(state.wobble_squares / state.wobble_count)
        usual, gain = read(state, WOBBLE, state.wobble_step), 0.5 if minute < 6 * DAY else DAY_GAIN
        write(state, WOBBLE, state.wobble_step, size if np.isnan(usual) else usual + gain * (size - usual))
        state.wobble_squares, state.wobble_count = 0.0, 0
    state.wobble_step = step
    state.wobble_squares += error * error
    state.wobble_count += 1


@njit(cache=True)
def _learn_minute(state: Any, next_minute: int, interval_ms: float, usual_error: float) -> None:
    value = state.minute_sum / state.minute_count
    days = state.minute // DAY
    # A slow series speaks for the minutes around each sample, short of the one that is about to be forecast.
    reach = min(int(interval_ms / MINUTE_MS / 2 + 0.25), DAY // 4)
    last = min(state.minute + reach, max(next_minute - 1, state.minute))
    first = max(state.minute - reach + int(2 * reach >= interval_ms / MINUTE_MS > 1), state.minute - DAY // 4)
    usual = read(state, DAILY, state.minute) + state.growth
    wobble = usual_wobble(state, state.minute)
    error = value - usual
    if not np.isnan(error):
        # Until a minute has been seen twice, there is no telling which of the two was the odd one.
        limit = 5 * max(usual_error, wobble) if days >= 2 and wobble == wobble else np.inf
        error = min(max(error, -limit), limit)
        # In the first days, a minute that is far from settled is best told by its latest value.
        unsettled = days < 5 and wobble > 5 * usual_error
        value = usual + error * (0.9 if unsettled else max(DAY_GAIN, 1 / (max(days, 0) + 1)))
        minutes = last - first + 1
        state.growth_minutes = min(state.growth_minutes + minutes, 4.0 * DAY)
        state.growth += min(max(error, -3 * usual_error), 3 * usual_error) * minutes / (state.growth_minutes + DAY / 8)
    for minute in range(first, last + 1):
        write(state, DAILY, minute, value)
        if not np.isnan(error):
            _learn_wobble(state, minute, error)


@njit(cache=True)
def learn_day(state: Any, minute: int, value: float, interval_ms: float, usual_error: float) -> None:
    """Samples count once their minute is over, so that none is forecast from its own neighbours."""
    if minute != state.minute and state.minute_count:
        _learn_minute(state, minute, interval_ms, usual_error)
        state.minute_sum, state.minute_count = 0.0, 0
        if minute // DAY != state.minute // DAY:
            # A huge value that has faded must not leave the profiles coarse.
            for profile in (DAILY, WOBBLE, WEEKLY):
                profiles.shift(state, profile, 0.0, 0.0)
    state.minute = minute
    state.minute_sum += value - state.bias
    state.minute_count += 1


@njit(cache=True)
def learn_week(state: Any, minute: int, value: float, interval_ms: float) -> None:
    step = minute // WEEK_STEP_MINUTES
    if step != state.week_step and state.week_count:
        mean = state.week_sum / state.week_count
        covered = min(max(int(interval_ms / MINUTE_MS / WEEK_STEP_MINUTES + 0.5), 1), DAY // WEEK_STEP_MINUTES)
        for covered_step in range(state.week_step - covered + 1, state.week_step + 1):
            usual = read(state, WEEKLY, covered_step)
            usual = mean if np.isnan(usual) else 0.4 * usual + 0.6 * mean
            write(state, WEEKLY, covered_step, usual)
        state.week_sum, state.week_count = 0.0, 0
    state.week_step = step
    state.week_sum += value
    state.week_count += 1


@njit(cache=True)
def move(state: Any, day_by: float, week_by: float) -> None:
    profiles.shift(state, DAILY, day_by, 0.0)
    profiles.shift(state, WEEKLY, week_by, 0.0)
    state.minute_sum += day_by * state.minute_count
    state.week_sum += week_by * state.week_count
