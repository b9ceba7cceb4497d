"""Running the plain forecasts over a batch, and making the network's inputs from them.

Nothing here depends on the network's outputs. So a backlog runs through the LSTMs as one sequence, and a model can be
swapped without touching this state.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from detectors.compiled import lean, prefetch
from detectors.cs_lstm import breaks, cycles, noise_floor, plain, profiles, seasons, settled
from detectors.cs_lstm.plain import (
    FAST,
    FORECASTS,
    LARGEST,
    MEDIUM,
    SEED_SAMPLES,
    SLOW_FORECASTS,
    clip,
    scale_of,
)
from detectors.cs_lstm.settings import RETAINED, Settings

# Columns of the plain forecasts of a step, in units of its scale: per forecast its distance from the centre, per
# forecast its usual error, and the noise floor.
OFFSETS, USUAL_ERRORS, FLOOR = 0, FORECASTS, 2 * FORECASTS
# Columns of its features. The seasonal branch reads those before LATEST_OFFSETS, which do not follow the latest
# samples. The contextual branch reads them from WOBBLE on, and its window comes last.
SLOW_OFFSETS = 0  # from the medium level
WOBBLE, REACH, DISAGREEMENT, MISMATCH, YOUTH, GAP, PHASE, LEAST_ERROR, ERRORS = range(
    SLOW_FORECASTS, SLOW_FORECASTS + 9
)
LATEST_OFFSETS = ERRORS + FORECASTS
LATELY_ERRORS = LATEST_OFFSETS + FORECASTS
WINDOW = LATELY_ERRORS + FORECASTS

LIMIT = 1e4  # of every input; also the error of a forecast that has not begun
STATE_BYTES, LINE_BYTES = plain.STATE.itemsize, 64
ROOTS_AT, RECENT_AT = (dict(plain.STATE.fields or {})[name][1] for name in ("roots", "recent"))
ONE_BITS = np.float32(1).view(np.int32)
SEASONAL_VIEWS = 3  # the values, those one cycle earlier, and the day's profile


class Steps(NamedTuple):
    """The usable cells of a batch, channel by channel and in time order, as the network and the scorer need them."""

    cell: np.ndarray  # int64 per step: its index in the batch
    plain: np.ndarray  # float32, steps by columns, like `features`
    features: np.ndarray
    centre: np.ndarray  # float64 per step, in the channel's own units, like `scale`
    scale: np.ndarray
    # float64, steps by what `settled.judge` writes
    settled: np.ndarray
    age: np.ndarray  # int64 per step: samples since the channel began, or changed beyond recognition
    reading: np.ndarray  # int64 per step: the row of `windows` that serves it; -1 for one from before this batch
    windows: np.ndarray  # float32, readings by blocks by views by samples


@lean
def _read_window(state: Any, time_ms: int, scale: float, window: np.ndarray) -> None:
    back, shrink = window.shape[0] * window.shape[2], 1 / scale
    for block in range(window.shape[0]):
        for position in range(window.shape[2]):
            today = seasons.usual_today(state, seasons.minute_of(state, time_ms - back * state.interval_ms))
            # These minutes have been brought up to today's level already.
            today = state.fast if np.isnan(today) else today - state.growth
            window[block, 0, position] = (cycles.ago(state, back) - state.fast) * shrink
            window[block, 1, position] = (cycles.ago(state, back + state.lag[0]) - state.fast) * shrink
            window[block, 2, position] = (today - state.fast) * shrink
            back -= 1


@lean
def _write_inputs(
    state: Any, forecasts: np.ndarray, floor: float, scale: float, inputs: np.ndarray, features: np.ndarray
) -> None:
    shrink = 1 / scale
    for kind in range(FORECASTS):
        known = not np.isnan(forecasts[kind])
        offset = clip((forecasts[kind] - state.fast) * shrink, LIMIT) if known else 0.0
        error = min(max(state.usual_error[kind], floor) * shrink, LIMIT) if known else LIMIT
        inputs[OFFSETS + kind], inputs[USUAL_ERRORS + kind] = offset, error
        features[LATEST_OFFSETS + kind], features[ERRORS + kind] = offset, error
        features[LATELY_ERRORS + kind] = max(state.lately_error[kind], floor) * shrink if known else LIMIT
    for kind in range(SLOW_FORECASTS):
        features[SLOW_OFFSETS + kind] = inputs[OFFSETS + kind] - inputs[OFFSETS + MEDIUM]
    inputs[FLOOR] = features[LEAST_ERROR] = floor * shrink
    features[REACH], features[MISMATCH] = state.reach * shrink, state.mismatch * shrink
    features[YOUTH] = 100 / state.tried[FAST]
    for column in range(WINDOW, len(features)):
        features[column] = (cycles.ago(state, len(features) - column) - state.fast) * shrink


@njit(cache=True, nogil=True)
def _squash(values: np.ndarray) -> None:
    """In place, about the signed logarithm of one more than the size, which is what a float's bits read as a number."""
    for index in range(len(values)):
        value = values[index]
        bits = np.float32(min(abs(value), np.float32(LIMIT)) + np.float32(1)).view(np.int32)
        values[index] = np.copysign(np.float32(bits - ONE_BITS) * np.float32(np.log(2) / 2**23), value)


@lean
def _fetch_ahead(states: np.ndarray, later: int, sooner: int) -> None:
    """With many channels, waiting for each one's state would take as long as the work. Which parts of its history a
    channel needs is known only once its first fields have come, so those are fetched earlier."""
    start = np.int64(states.ctypes.data) + later * STATE_BYTES
    for offset in range(0, ROOTS_AT, LINE_BYTES):
        prefetch(start + offset)
    for offset in range(STATE_BYTES - 4 * LINE_BYTES, STATE_BYTES + LINE_BYTES, LINE_BYTES):
        prefetch(start + offset)
    state, start = states[sooner], np.int64(states.ctypes.data) + sooner * STATE_BYTES
    for profile, step in enumerate((state.minute + 1, state.wobble_step, state.week_step)):
        prefetch(start + ROOTS_AT + 2 * profiles.slot(profile, step))
    for match in range(cycles.MATCHES):
        prefetch(start + RECENT_AT + 4 * (RETAINED + state.filled - state.lag[match]))


@njit(cache=True, nogil=True)
def _track(
    states: np.ndarray,
    order: np.ndarray,
    slot: np.ndarray,
    time_ms: np.ndarray,
    values: np.ndarray,
    block: int,
    out: Any,
) -> tuple[int, int]:
    forecasts, scratch = np.empty(FORECASTS), np.empty((3, cycles.LAGS), np.float32)
    steps, readings, reading, previous_slot = 0, 0, -1, -1
    for index, cell in enumerate(order):
        state, now_ms, raw = states[slot[cell]], time_ms[cell], clip(values[cell], LARGEST)
        if slot[cell] != previous_slot:
            previous_slot, reading = slot[cell], -1
            last = len(order) - 1
            _fetch_ahead(states, slot[order[min(index + 3, last)]], slot[order[min(index + 1, last)]])
        previous = state.raw[(state.count - 1) % SEED_SAMPLES]
        missed = breaks.count_missed(state, now_ms)
        if state.count >= SEED_SAMPLES:
            floor = noise_floor.floor(state, state.origin + state.slow, raw, previous)
            if missed:
                breaks.bridge_gap(state, now_ms, missed, raw, floor, scratch)
            value, scale = raw - state.origin, scale_of(state, floor)
            settled_error = max(state.settled_error, floor)
            minute = seasons.minute_of(state, now_ms)
            minute = seasons.follow_clock_change(state, minute, value, previous - state.origin, settled_error)
            best_match, disagreement = plain.forecast(state, minute, forecasts)
            wobble = seasons.usual_wobble(state, minute)

            if state.steps - state.block_step >= block:
                state.block_step, reading, readings = state.steps, readings, readings + 1
                _read_window(state, now_ms, scale, out.windows[reading])
            features = out.features[steps]
            _write_inputs(state, forecasts, floor, scale, out.plain[steps], features)
            features[WOBBLE], features[DISAGREEMENT] = 0.0 if np.isnan(wobble) else wobble / scale, disagreement / scale
            features[GAP], features[PHASE] = min(missed, 1000), 8 * (state.steps - state.block_step) / block
            out.cell[steps], out.reading[steps] = cell, reading
            out.centre[steps], out.scale[steps] = state.origin + state.fast, scale
            out.age[steps] = state.tried[FAST]

            pace = settled.judge(state, forecasts, value, minute, floor, out.settled[steps])
            steps += 1

            kept = plain.learn(state, forecasts, value, minute, floor, pace)
            state.cycle_lead = kept - best_match
            cycles.push(state, kept, scale, scratch)
            if not state.filled:
                plain.end_stride(state, floor)
        noise_floor.learn(state, raw, previous, state.count)
        state.raw[state.count % SEED_SAMPLES] = raw
        state.count += 1
        if state.count == SEED_SAMPLES or settled.is_new_normal(state):
            breaks.settle(state)
    return steps, readings


def track(
    states: np.ndarray, order: np.ndarray, slot: np.ndarray, time_ms: np.ndarray, values: np.ndarray, settings: Settings
) -> Steps:
    """Advance the channels by the cells in `order`, which has each channel's cells together and in time order."""
    count = len(order)
    out = Steps(
        cell=np.empty(count, np.int64),
        plain=np.empty((count, FLOOR + 1), np.float32),
        features=np.empty((count, WINDOW + settings.context), np.float32),
        centre=np.empty(count),
        scale=np.empty(count),
        settled=np.empty((count, settled.COLUMNS)),
        age=np.empty(count, np.int64),
        reading=np.empty(count, np.int64),
        # Any step may start a block, after a gap; pages that are not written cost nothing.
        windows=np.empty((count, settings.window // settings.block, SEASONAL_VIEWS, settings.block), np.float32),
    )
    steps, readings = _track(states, order, slot, time_ms, values, settings.block, out)
    _squash(out.features[:steps].ravel())
    _squash(out.windows[:readings].ravel())
    return Steps._make([*(column[:steps] for column in out[:-1]), out.windows[:readings]])
