"""The network's inputs, from the baseline and the simple guesses.

Nothing here depends on the network's outputs. So a backlog runs through the LSTMs as one sequence, and a model can be
swapped without touching this state.
"""

from typing import Any, NamedTuple

import numpy as np

from detectors.base import Frame
from detectors.baseline.channel import LARGEST
from detectors.baseline.level import FOLLOW_SAMPLES, SEED_SAMPLES
from detectors.compiled import LINE_BYTES, clip, compiled, inline_kernel, prefetch, prefetch_rows
from detectors.cs_lstm import cycles, guesses
from detectors.cs_lstm.guesses import FAST, GUESSES, MEDIUM, SLOW, SLOW_GUESSES, scale_of
from detectors.cs_lstm.settings import RETAINED, Settings

# Columns of the guesses of a step, in units of its scale: per forecast its distance from the centre, per
# forecast its usual error, and the noise floor.
OFFSETS, USUAL_ERRORS, FLOOR = 0, GUESSES, 2 * GUESSES
# Columns of its features. The seasonal branch reads those before LATEST_OFFSETS, which do not follow the latest
# samples. The contextual branch reads them from TODAY_ERROR on, and its window comes last.
SLOW_OFFSETS = 0  # from the medium level
TODAY_ERROR, REACH, DISAGREEMENT, MISMATCH, YOUTH, GAP, PHASE, LEAST_ERROR, ERRORS = range(
    SLOW_GUESSES, SLOW_GUESSES + 9
)
LATEST_OFFSETS = ERRORS + GUESSES
LATELY_ERRORS = LATEST_OFFSETS + GUESSES
WINDOW = LATELY_ERRORS + GUESSES

LIMIT = 1e4  # of every input; also the error of a forecast that has not begun
RECENT_AT = dict(guesses.STATE.fields or {})["recent"][1]
ONE_BITS = np.float32(1).view(np.int32)
SEASONAL_VIEWS = 3  # the values, those one cycle earlier, and the day's profile


class Steps(NamedTuple):
    """The usable cells of a batch, channel by channel and in time order, as the network and the scorer need them."""

    cell: np.ndarray  # int64 per step: its index in the batch
    guesses: np.ndarray  # float32, steps by columns, like `features`
    features: np.ndarray
    centre: np.ndarray  # float64 per step, in the channel's own units, like `scale`
    scale: np.ndarray
    mismatch: np.ndarray  # float64 per step: how badly the latest stretch matches any earlier one
    reading: np.ndarray  # int64 per step: the row of `windows` that serves it; -1 for one from before this batch
    windows: np.ndarray  # float32, readings by blocks by views by samples


@inline_kernel
def _read_window(state: Any, todays: np.ndarray, scale: float, window: np.ndarray) -> None:
    back, shrink = window.shape[0] * window.shape[2], 1 / scale
    for block in range(window.shape[0]):
        for position in range(window.shape[2]):
            value = cycles.ago(state, back)
            window[block, 0, position] = (value - state.fast) * shrink
            window[block, 1, position] = (cycles.ago(state, back + state.lag[0]) - state.fast) * shrink
            miss = todays[(state.steps - back) % len(todays)]
            window[block, 2, position] = 0.0 if np.isnan(miss) else (value - miss - state.fast) * shrink
            back -= 1


@inline_kernel
def _write_inputs(
    state: Any, forecasts: np.ndarray, floor: float, scale: float, inputs: np.ndarray, features: np.ndarray
) -> None:
    shrink = 1 / scale
    for kind in range(GUESSES):
        known = not np.isnan(forecasts[kind])
        offset = clip((forecasts[kind] - state.fast) * shrink, LIMIT) if known else 0.0
        error = min(max(state.usual_error[kind], floor) * shrink, LIMIT) if known else LIMIT
        inputs[OFFSETS + kind], inputs[USUAL_ERRORS + kind] = offset, error
        features[LATEST_OFFSETS + kind], features[ERRORS + kind] = offset, error
        features[LATELY_ERRORS + kind] = max(state.lately_error[kind], floor) * shrink if known else LIMIT
    for kind in range(SLOW_GUESSES):
        features[SLOW_OFFSETS + kind] = inputs[OFFSETS + kind] - inputs[OFFSETS + MEDIUM]
    inputs[FLOOR] = features[LEAST_ERROR] = floor * shrink
    features[REACH], features[MISMATCH] = state.reach * shrink, state.mismatch * shrink
    features[YOUTH] = 100 / state.tried[FAST]
    for column in range(WINDOW, len(features)):
        features[column] = (cycles.ago(state, len(features) - column) - state.fast) * shrink


@compiled(nogil=True)
def _squash(values: np.ndarray) -> None:
    """In place, about the signed logarithm of one more than the size, which is what a float's bits read as a number."""
    for index in range(len(values)):
        value = values[index]
        bits = np.float32(min(abs(value), np.float32(LIMIT)) + np.float32(1)).view(np.int32)
        values[index] = np.copysign(np.float32(bits - ONE_BITS) * np.float32(np.log(2) / 2**23), value)


@inline_kernel
def _fetch_ahead(states: np.ndarray, today_misses: np.ndarray, later: int, sooner: int) -> None:
    """Which parts of its latest values a channel needs is known only once its first fields have come."""
    prefetch_rows(states, later, RECENT_AT)
    state, start = states[sooner], np.int64(states.ctypes.data) + sooner * states.itemsize + RECENT_AT
    end = start + 4 * (RETAINED + state.filled)
    prefetch(np.int64(today_misses[sooner, state.steps % today_misses.shape[1] :].ctypes.data))
    prefetch(end)
    prefetch(end - LINE_BYTES)
    for match in range(cycles.MATCHES):
        prefetch(end - 4 * state.lag[match])


@compiled(nogil=True, error_model="numpy")
def _track(
    states: np.ndarray,
    today_misses: np.ndarray,
    order: np.ndarray,
    frame: Frame,
    usuals: np.ndarray,
    block: int,
    out: Any,
) -> int:
    guessed, scratch = np.empty(GUESSES), np.empty((3, cycles.LAGS), np.float32)
    readings, reading, previous_row, last = 0, -1, -1, len(order) - 1
    for step, cell in enumerate(order):
        row, usual = frame.channel[cell], usuals[cell]
        state, misses, floor, raw = states[row], today_misses[row], float(usual.floor), clip(frame.value[cell], LARGEST)
        if row != previous_row:
            previous_row, reading = row, -1
            _fetch_ahead(
                states,
                today_misses,
                frame.channel[order[min(step + 5, last)]],
                frame.channel[order[min(step + 2, last)]],
            )
        if usual.age == 1 or not state.steps:
            guesses.start(state, usual)
            misses[:] = np.nan
        elif usual.lift:
            guesses.follow_shift(state, usual, raw, FOLLOW_SAMPLES + SEED_SAMPLES)
        if usual.missed:
            guesses.bridge_gap(state, usual, raw, scratch)
        value, scale = raw - state.origin, scale_of(state, floor)
        best_match, disagreement = guesses.guess(state, usual, guessed)

        if state.steps - state.block_step >= block:
            state.block_step, reading, readings = state.steps, readings, readings + 1
            _read_window(state, misses, scale, out.windows[reading])
        features = out.features[step]
        _write_inputs(state, guessed, floor, scale, out.guesses[step], features)
        features[TODAY_ERROR] = 0.0 if np.isnan(usual.today_error) else usual.today_error / scale
        features[DISAGREEMENT], features[GAP] = disagreement / scale, min(usual.missed, 1000)
        features[PHASE] = 8 * (state.steps - state.block_step) / block
        out.reading[step], out.centre[step], out.scale[step] = reading, state.origin + state.fast, scale
        out.mismatch[step] = max(state.mismatch, floor) if state.steps > cycles.FIRST_MATCH else 0.0

        kept = guesses.learn(state, guessed, value, floor)
        state.cycle_lead, misses[state.steps % len(misses)] = kept - best_match, kept - guessed[guesses.TODAY]
        cycles.push(state, kept, scale, scratch)
        if not state.filled:
            guesses.end_stride(state, guessed[SLOW], floor)
    return readings


def track(states: np.ndarray, today_misses: np.ndarray, frame: Frame, usual: np.ndarray, settings: Settings) -> Steps:
    """Advance the channels. `today_misses` is each one's ring of the day profile's errors, a window or more long."""
    usable = np.flatnonzero(usual["age"])
    order, count = usable[np.argsort(frame.channel[usable], kind="stable")], len(usable)
    out = Steps(
        cell=order,
        guesses=np.empty((count, FLOOR + 1), np.float32),
        features=np.empty((count, WINDOW + settings.context), np.float32),
        centre=np.empty(count),
        scale=np.empty(count),
        mismatch=np.empty(count),
        reading=np.empty(count, np.int64),
        # Any step may start a block, after a gap; pages that are not written cost nothing.
        windows=np.empty((count, settings.window // settings.block, SEASONAL_VIEWS, settings.block), np.float32),
    )
    windows = out.windows[: _track(states, today_misses, order, frame, usual, settings.block, out)]
    _squash(out.features.ravel())
    _squash(windows.ravel())
    return out._replace(windows=windows)
