"""Plain forecasts of one channel, and the state behind them.

Errors are clipped before anything is learned from them, so that an incident does not quickly become the new normal.
"""

from typing import Any

import numpy as np
from numba import njit

from detectors.compiled import lean
from detectors.cs_lstm import cycles, noise_floor, seasons

# The plain forecasts. The first SLOW_FORECASTS do not follow the latest samples, and serve the seasonal branch.
SLOW, TODAY, THIS_WEEK, CYCLE, MEDIUM, FAST, LAST, SLOPE, TODAY_FAST, CYCLE_LAST = range(10)
FORECASTS, SLOW_FORECASTS = 10, 5

SEED_SAMPLES = 16
LARGEST = 1e30  # values are clipped here, which keeps every difference within float32
CLIP_ERRORS = 5.0
# Or a wild incident would take hundreds of samples to be forgotten.
MOST_LATELY_ERRORS = 300.0
# Young averages move by this over their count. At 1 they would be plain means, and slow to forget a poor start.
EARLY_GAIN = 2.0
# From a mean error to a standard deviation.
ERROR_TO_DEVIATION = 1.25

STATE = np.dtype(
    [
        ("count", "i8"),
        ("last_ms", "i8"),
        ("interval_ms", "f8"),
        ("off_beat", "i8"),  # samples in a row that did not come one interval after the last
        ("gap_count", "i8"),  # `count` at the latest gap
        ("origin", "f8"),  # everything else is measured from here, so that few bits hold it
        ("slow", "f8"),
        ("medium", "f8"),
        ("fast", "f8"),
        ("today_lead", "f8"),  # the recent error of TODAY
        ("cycle_lead", "f8"),  # the last error of the best match
        ("reach", "f8"),  # one stride in twenty strays further than this from `slow`
        ("stride_reach", "f8"),
        ("settled_error", "f8"),  # the usual error of the settled view
        ("settled_count", "f8"),
        ("day_known", "?"),
        ("job_minute", "i8"),
        ("job_size", "f8"),  # how far the day moves within an hour or so of that minute
        ("job_step", "f8"),  # its largest sudden step of late
        ("astray", "f8"),  # for about how many samples it has been wrong
        ("shift", "f8"),  # by how much
        ("shift_lately", "f8"),
        ("steady", "f8"),  # and for how long by about that much
        ("block_step", "i8"),  # when the seasonal branch last read
        ("usual_error", "f8", FORECASTS),
        ("lately_error", "f8", FORECASTS),
        ("tried", "f8", FORECASTS),
        ("raw", "f8", SEED_SAMPLES),  # the latest values as they came, by count
        *noise_floor.FIELDS,
        *seasons.FIELDS,
        *cycles.FIELDS,
    ],
    align=True,
)


@njit(cache=True, inline="always")
def clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@njit(cache=True, inline="always")
def scale_of(state: Any, floor: float) -> float:
    errors = state.usual_error
    return max(min(errors[FAST], errors[LAST], errors[CYCLE], errors[TODAY_FAST]), floor)


@lean
def forecast(state: Any, minute: int, forecasts: np.ndarray) -> tuple[float, float]:
    """Fill in the plain forecasts, NaN where there is none yet. Return the best match's, and the matches'
    disagreement."""
    best_match, forecasts[CYCLE], disagreement = cycles.forecast(state)
    forecasts[SLOW], forecasts[MEDIUM], forecasts[FAST] = state.slow, state.medium, state.fast
    forecasts[TODAY] = seasons.usual_today(state, minute)
    forecasts[THIS_WEEK] = seasons.usual_this_week(state, minute)
    forecasts[LAST] = cycles.ago(state, 1)
    forecasts[SLOPE] = 2 * forecasts[LAST] - cycles.ago(state, 2)
    forecasts[TODAY_FAST] = forecasts[TODAY] + state.today_lead
    forecasts[CYCLE_LAST] = best_match + state.cycle_lead
    return best_match, disagreement


@lean
def learn(state: Any, forecasts: np.ndarray, value: float, minute: int, floor: float, pace: float) -> float:
    """Update the plain forecasts. Return the value as it is to be remembered."""
    errors = state.usual_error
    for kind in range(FORECASTS):
        if np.isnan(forecasts[kind]):
            # A forecast that has not begun must not look better than the one it will compete with.
            stand_in = FAST if kind == TODAY_FAST else SLOW
            if state.tried[kind] <= 4:
                errors[kind], state.lately_error[kind] = errors[stand_in], state.lately_error[stand_in]
            continue
        miss = abs(value - forecasts[kind])
        state.tried[kind] += 1
        gain = max(EARLY_GAIN / state.tried[kind], 0.001 * pace if kind < CYCLE else 0.003)
        usual = max(errors[kind], floor)
        errors[kind] += (min(miss, CLIP_ERRORS * usual) - errors[kind]) * gain
        lately = state.lately_error[kind]
        limit = min(CLIP_ERRORS * max(usual, lately), MOST_LATELY_ERRORS * usual)
        state.lately_error[kind] += (min(miss, limit) - lately) * 0.06

    slow_error = max(errors[SLOW], floor)
    kept = state.slow + clip(value - state.slow, max(30 * slow_error, 5 * state.reach))
    today = forecasts[TODAY]
    if not np.isnan(today):
        kept = today + clip(value - today, max(abs(kept - today), 0.2 * abs(today - state.slow)))
    state.fast += 0.3 * clip(kept - state.fast, CLIP_ERRORS * max(errors[FAST], state.lately_error[FAST], floor))
    state.medium += 0.04 * clip(kept - state.medium, CLIP_ERRORS * max(errors[MEDIUM], floor))
    state.slow += max(1 / state.tried[SLOW], 0.002) * clip(kept - state.slow, CLIP_ERRORS * slow_error)
    state.stride_reach = max(state.stride_reach, abs(value - state.slow))

    today_error = max(errors[TODAY], floor)
    day_off = False
    if not np.isnan(today):
        miss = value - today
        state.today_lead += 0.3 * clip(kept - today - state.today_lead, CLIP_ERRORS * max(errors[TODAY_FAST], floor))
        # A weekend that the week expects must not bend the working day.
        day_off = abs(miss) > 3 * today_error and abs(value - forecasts[THIS_WEEK]) < 0.5 * abs(miss)
        if not day_off:
            state.bias += 0.002 * pace * clip(miss, 3 * today_error)
    if not day_off:
        bounded = state.slow + clip(value - state.slow, max(200 * slow_error, 5 * state.reach))
        seasons.learn_day(state, minute, bounded, state.interval_ms, today_error)
    seasons.learn_week(state, minute, kept, state.interval_ms)
    return kept


@njit(cache=True)
def end_stride(state: Any, floor: float) -> None:
    state.reach = max(state.reach, floor) * (1.5 if state.stride_reach > state.reach else 0.98)
    state.stride_reach = 0.0
    if abs(state.slow) > 8 * max(state.usual_error[SLOW], floor):
        by = state.slow
        seasons.move(state, state.bias - by, -by)
        state.bias = 0.0
        state.recent[:] -= np.float32(by)
        state.origin, state.slow, state.medium, state.fast = state.origin + by, 0.0, state.medium - by, state.fast - by
