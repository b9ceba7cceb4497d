"""Running the plain forecasts over a batch, and making the network's inputs from them.

Nothing here depends on the network's outputs. So a backlog runs through the LSTMs as one sequence, and a model can be
swapped without touching this state.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from detectors.cs_lstm import breaks, cycles, noise_floor, plain, seasons, settled
from detectors.cs_lstm.plain import (
    FAST,
    FORECASTS,
    LARGEST,
    SEED_SAMPLES,
    clip,
    scale_of,
)
from detectors.cs_lstm.settings import Settings

# Columns of a step's inputs, all in units of the step's scale. The contextual window follows them.
OFFSETS = 0  # per forecast: its distance from the centre
USUAL_ERRORS = OFFSETS + FORECASTS
LATELY_ERRORS = USUAL_ERRORS + FORECASTS
FLOOR, WOBBLE, REACH, DISAGREEMENT, MISMATCH, YOUTH, GAP, PHASE = range(3 * FORECASTS, 3 * FORECASTS + 8)
WINDOW = PHASE + 1

SEASONAL_VIEWS = 3  # the values, those one cycle earlier, and the day's profile


class Steps(NamedTuple):
    """The usable cells of a batch, channel by channel and in time order, as the network and the scorer need them."""

    cell: np.ndarray  # int64 per step: its index in the batch
    inputs: np.ndarray  # float32, steps by columns
    centre: np.ndarray  # float64 per step, in the channel's own units, like `scale`
    scale: np.ndarray
    # float64, steps by what `settled.judge` writes
    settled: np.ndarray
    age: np.ndarray  # int64 per step: samples since the channel began, or changed beyond recognition
    reading: np.ndarray  # int64 per step: the row of `windows` that serves it; -1 for one from before this batch
    windows: np.ndarray  # float32, readings by views by samples


@njit(cache=True)
def _read_window(state: Any, time_ms: int, centre: float, scale: float, window: np.ndarray) -> None:
    length = window.shape[1]
    for position in range(length):
        back = length - position
        today = seasons.usual_today(state, seasons.minute_of(state, time_ms - back * state.interval_ms))
        window[0, position] = clip((cycles.ago(state, back) - centre) / scale, 1e4)
        window[1, position] = clip((cycles.ago(state, back + state.lag[0]) - centre) / scale, 1e4)
        # These minutes have been brought up to today's level already.
        window[2, position] = 0.0 if np.isnan(today) else clip((today - state.growth - centre) / scale, 1e4)


@njit(cache=True)
def _write_inputs(state: Any, forecasts: np.ndarray, floor: float, scale: float, inputs: np.ndarray) -> None:
    shrink = 1 / scale
    for kind in range(FORECASTS):
        known = not np.isnan(forecasts[kind])
        inputs[OFFSETS + kind] = clip((forecasts[kind] - state.fast) * shrink, 1e4) if known else 0.0
        inputs[USUAL_ERRORS + kind] = min(max(state.usual_error[kind], floor) * shrink, 1e4) if known else 1e4
        inputs[LATELY_ERRORS + kind] = min(max(state.lately_error[kind], floor) * shrink, 1e4) if known else 1e4
    inputs[FLOOR] = floor * shrink
    inputs[REACH] = min(state.reach * shrink, 1e4)
    inputs[MISMATCH] = min(state.mismatch * shrink, 1e4)
    inputs[YOUTH] = 100 / state.tried[FAST]
    for position in range(len(inputs) - WINDOW):
        inputs[WINDOW + position] = clip(
            (cycles.ago(state, len(inputs) - WINDOW - position) - state.fast) * shrink, 1e4
        )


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
    forecasts, scratch = np.empty(FORECASTS), np.empty((2, cycles.LAGS), np.float32)
    steps, readings, reading, previous_slot = 0, 0, -1, -1
    for cell in order:
        state, now_ms, raw = states[slot[cell]], time_ms[cell], clip(values[cell], LARGEST)
        if slot[cell] != previous_slot:
            previous_slot, reading = slot[cell], -1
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
                _read_window(state, now_ms, state.fast, scale, out.windows[reading])
            inputs = out.inputs[steps]
            _write_inputs(state, forecasts, floor, scale, inputs)
            inputs[WOBBLE] = 0.0 if np.isnan(wobble) else min(wobble / scale, 1e4)
            inputs[DISAGREEMENT] = min(disagreement / scale, 1e4)
            inputs[GAP], inputs[PHASE] = min(missed, 1000), 8 * (state.steps - state.block_step) / block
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
        inputs=np.empty((count, WINDOW + settings.context), np.float32),
        centre=np.empty(count),
        scale=np.empty(count),
        settled=np.empty((count, settled.COLUMNS)),
        age=np.empty(count, np.int64),
        reading=np.empty(count, np.int64),
        # Any step may start a block, after a gap; pages that are not written cost nothing.
        windows=np.empty((count, SEASONAL_VIEWS, settings.window), np.float32),
    )
    steps, readings = _track(states, order, slot, time_ms, values, settings.block, out)
    return Steps._make([*(column[:steps] for column in out[:-1]), out.windows[:readings]])
