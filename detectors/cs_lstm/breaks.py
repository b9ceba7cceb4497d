"""Breaks in a channel's course: its beginning, its gaps, and changes that have come to stay."""

from typing import Any

import numpy as np
from numba import njit

from detectors.base import NEW_NORMAL_SAMPLES
from detectors.cs_lstm import cycles, seasons
from detectors.cs_lstm.plain import (
    CYCLE,
    FAST,
    LAST,
    MEDIUM,
    SEED_SAMPLES,
    SLOW,
    TODAY,
    clip,
    scale_of,
)
from detectors.cs_lstm.settings import RETAINED

RARE_GAP_SAMPLES = 100


@njit(cache=True)
def _lift(state: Any, by: float, minute: int) -> None:
    """Accept that the channel now runs higher `by` this much."""
    state.origin += by
    # Until this time of day has been seen twice, the change may well be part of the day. The week is left where it was
    # in the channel's own units, since a quiet weekend starts out like a shift.
    seasons.move(state, -by if np.isnan(seasons.usual_wobble(state, minute)) else 0.0, -by)


@njit(cache=True)
def _sorted(values: np.ndarray) -> np.ndarray:
    """An insertion sort, which compiles in a fraction of the time that Numba's own takes."""
    values = values.copy()
    for end in range(1, len(values)):
        for index in range(end, 0, -1):
            if values[index - 1] > values[index]:
                values[index - 1], values[index] = values[index], values[index - 1]
    return values


@njit(cache=True)
def settle(state: Any) -> None:
    """Start from the latest few values: at the very beginning, and when they have become the new normal."""
    values = np.empty(SEED_SAMPLES)
    for index in range(SEED_SAMPLES):
        values[index] = state.raw[(state.count + index) % SEED_SAMPLES]
    level = _sorted(values)[SEED_SAMPLES // 2]
    # Two wild values among them make four wild steps.
    noise = _sorted(np.abs(values[1:] - values[:-1]))[:-4].mean() * 1.4
    first_time = state.count == SEED_SAMPLES
    before = state.usual_error[LAST]
    if first_time or noise > 5 * max(before, 1e-14 * abs(level)) or 0 < noise < before / 30:
        spread = max(_sorted(np.abs(values - level))[:-2].mean(), noise)
        state.usual_error[:], state.lately_error[:], state.tried[:] = noise, noise, 4.0
        state.usual_error[SLOW], state.usual_error[MEDIUM] = spread, spread
        state.settled_error, state.reach = spread, 3 * spread
        state.step_count, state.repeats = state.step_count * first_time, state.repeats * first_time
        state.origin, state.slow, state.settled_count, state.day_known = level, 0.0, 8.0, False
        state.steps, state.filled, state.block_step = SEED_SAMPLES, 0, -RETAINED
        state.recent[:], state.lag[:], state.lift[:] = 0.0, cycles.STRIDE, 0.0
        seasons.start(state, state.last_ms)
    else:
        _lift(state, state.shift_lately, seasons.minute_of(state, state.last_ms))
        # The samples of the shift so far were remembered at their old distance from the origin.
        for back in range(SEED_SAMPLES, NEW_NORMAL_SAMPLES + SEED_SAMPLES):
            state.recent[RETAINED + state.filled - 1 - back] = level - state.origin
        state.reach = min(state.reach, 10 * state.usual_error[SLOW])
    here = level - state.origin
    for back in range(SEED_SAMPLES):
        kept = here + clip(values[-1 - back] - level, 30 * state.usual_error[SLOW])
        state.recent[RETAINED + state.filled - 1 - back] = kept
    state.fast, state.medium = cycles.ago(state, 1), here
    state.today_lead, state.cycle_lead, state.astray = 0.0, 0.0, 0.0


@njit(cache=True)
def count_missed(state: Any, time_ms: int) -> int:
    """Keep the interval current, and return how many samples were due since the last."""
    elapsed_ms = float(time_ms - state.last_ms)
    state.last_ms = time_ms
    if state.count == 0 or (elapsed_ms <= 0 and state.count > 1):
        return 0
    if state.count == 1:
        state.interval_ms = max(elapsed_ms, 1.0)
    missed = int(min(elapsed_ms / state.interval_ms, 1e12) + 0.5) - 1
    # One gap hardly moves the interval, while a new interval is reached in a few dozen samples.
    ratio = min(max(elapsed_ms / state.interval_ms, 0.2), 2.0)
    if missed == 0 or state.off_beat >= 3 or state.count < SEED_SAMPLES:
        state.interval_ms *= 1 + (ratio - 1) * (0.02 if missed == 0 and state.count >= SEED_SAMPLES else 0.3)
    state.off_beat = 0 if missed == 0 else state.off_beat + 1
    return max(missed, 0) if state.off_beat < 3 else 0


@njit(cache=True)
def bridge_gap(state: Any, time_ms: int, missed: int, value: float, floor: float, scratch: np.ndarray) -> None:
    """Fill in the samples that never came, so that cycles keep their phase, and allow for wandering meanwhile."""
    errors, scale = state.usual_error, scale_of(state, floor)
    if state.astray and missed >= 3:
        # An incident that was under way is presumed over.
        state.fast, state.medium, state.today_lead, state.astray = state.slow, state.slow, 0.0, 0.0
    by_cycle = errors[CYCLE] < 0.7 * errors[FAST]
    # Whole turns of the cycle beyond what is retained change nothing.
    fills = missed if missed <= RETAINED else RETAINED + (missed - RETAINED) % state.lag[0]
    for back in range(fills, -1, -1):
        today = seasons.usual_today(state, seasons.minute_of(state, time_ms - back * state.interval_ms))
        expected = state.fast
        if by_cycle:
            expected = cycles.forecast(state)[1]
        elif errors[TODAY] < errors[SLOW] and not np.isnan(today):
            expected = today + state.today_lead
        if back:
            state.fast = expected
            cycles.push(state, expected, scale, scratch)
    if missed < 3:
        return
    state.medium += (state.fast - state.medium) * min(missed / 20, 1.0)
    wandering = 3 * np.sqrt(missed) * scale + 3 * errors[SLOW] * min(missed / 100, 3.0) + 3 * errors[MEDIUM]
    miss = value - state.origin - expected
    # Where gaps are common, the usual errors allow for them already.
    rare, state.gap_count = state.count - state.gap_count > RARE_GAP_SAMPLES or not state.gap_count, state.count
    if rare and abs(miss) > 4 * scale:
        _lift(state, clip(miss, wandering), seasons.minute_of(state, time_ms))
