"""Plain forecasts of each channel, and the network's inputs made from them.

Nothing here depends on the network's outputs. So a backlog runs through the LSTMs as one sequence, and a model can be
swapped without touching this state. Errors are clipped before anything is learned from them, so that an incident does
not become the new normal until it has lasted NEW_NORMAL_SAMPLES.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from detectors.base import NEW_NORMAL_SAMPLES
from detectors.cs_lstm import cycles, noise_floor, seasons
from detectors.cs_lstm.settings import RETAINED, Settings

# The plain forecasts. The first SLOW_FORECASTS do not follow the latest samples, and serve the seasonal branch.
SLOW, TODAY, THIS_WEEK, CYCLE, MEDIUM, FAST, LAST, SLOPE, TODAY_FAST, CYCLE_LAST = range(10)
FORECASTS, SLOW_FORECASTS = 10, 5

# Columns of a step's inputs, all in units of the step's scale. The contextual window follows them.
OFFSETS = 0  # per forecast: its distance from the centre
USUAL_ERRORS = OFFSETS + FORECASTS
LATELY_ERRORS = USUAL_ERRORS + FORECASTS
FLOOR, WOBBLE, REACH, DISAGREEMENT, MISMATCH, YOUTH, GAP, PHASE = range(3 * FORECASTS, 3 * FORECASTS + 8)
WINDOW = PHASE + 1
SEASONAL_VIEWS = 3  # the values, those one cycle earlier, and the day's profile

SEED_SAMPLES = 16
LARGEST = 1e30  # values are clipped here, which keeps every difference within float32
CLIP_ERRORS = 5.0

STATE = np.dtype(
    [
        ("count", "i8"),
        ("last_ms", "i8"),
        ("interval_ms", "f8"),
        ("off_beat", "i8"),  # samples in a row that did not come one interval after the last
        ("origin", "f8"),  # everything else is measured from here, so that float32 holds it
        ("slow", "f8"),
        ("medium", "f8"),
        ("fast", "f8"),
        ("today_lead", "f8"),  # the recent error of TODAY
        ("cycle_lead", "f8"),  # the last error of the best match
        ("reach", "f8"),  # one stride in twenty strays further than this from `slow`
        ("stride_reach", "f8"),
        ("settled_error", "f8"),  # the usual error of the settled view
        ("job_minute", "i8"),
        ("job_size", "f8"),  # how far the day moves within an hour or so of that minute
        ("job_step", "f8"),  # its largest sudden step of late
        ("astray", "f8"),  # for about how many samples it has been wrong
        ("shift", "f8"),  # by how much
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


class Steps(NamedTuple):
    """The usable cells of a batch, channel by channel and in time order, as the network and the scorer need them."""

    cell: np.ndarray  # int64 per step: its index in the batch
    inputs: np.ndarray  # float32, steps by columns
    centre: np.ndarray  # float64 per step, in the channel's own units, like `scale`
    scale: np.ndarray
    # float64, steps by 4: the settled view, which stays put through an incident, and its spread; how badly the
    # latest stretch matches any earlier one; and the spread to add near a step in the day's profile.
    settled: np.ndarray
    age: np.ndarray  # int64 per step: samples since the channel began, or changed beyond recognition
    reading: np.ndarray  # int64 per step: the row of `windows` that serves it; -1 for one from before this batch
    windows: np.ndarray  # float32, readings by views by samples


@njit(cache=True, inline="always")
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@njit(cache=True, inline="always")
def _scale(state: Any, floor: float) -> float:
    errors = state.usual_error
    return max(min(errors[FAST], errors[LAST], errors[CYCLE], errors[TODAY_FAST]), floor)


@njit(cache=True)
def _lift(state: Any, by: float, minute: int) -> None:
    """Accept that the channel now runs higher `by` this much."""
    state.origin += by
    if np.isnan(seasons.usual_wobble(state, minute)):
        # Until this time of day has been seen twice, the change may well be part of the day.
        state.day[:] -= np.float32(by)
        state.minute_sum -= by * state.minute_count
    # The week is left where it was in the channel's own units, since a quiet weekend starts out like a shift.
    state.week[:] -= np.float32(by)
    state.week_sum -= by * state.week_count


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
def _settle(state: Any, expected: float) -> None:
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
        state.origin, state.slow = level, 0.0
        state.steps, state.filled, state.block_step = SEED_SAMPLES, 0, -RETAINED
        state.recent[:], state.lag[:], state.lift[:] = 0.0, cycles.STRIDE, 0.0
        seasons.start(state, state.last_ms)
    else:
        _lift(state, level - state.origin - expected, seasons.minute_of(state, state.last_ms))
        # The samples of the shift so far were remembered at their old distance from the origin.
        for back in range(SEED_SAMPLES, NEW_NORMAL_SAMPLES + SEED_SAMPLES):
            state.recent[RETAINED + state.filled - 1 - back] = level - state.origin
        state.reach = min(state.reach, 10 * state.usual_error[SLOW])
    here = level - state.origin
    for back in range(SEED_SAMPLES):
        kept = here + _clip(values[-1 - back] - level, 30 * state.usual_error[SLOW])
        state.recent[RETAINED + state.filled - 1 - back] = kept
    state.fast, state.medium = cycles.ago(state, 1), here
    state.today_lead, state.cycle_lead, state.astray = 0.0, 0.0, 0.0


@njit(cache=True)
def _forecast(state: Any, minute: int, forecasts: np.ndarray) -> tuple[float, float]:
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


@njit(cache=True)
def _bridge_gap(state: Any, time_ms: int, missed: int, value: float, floor: float, scratch: np.ndarray) -> None:
    """Fill in the samples that never came, so that cycles keep their phase, and allow for wandering meanwhile."""
    errors, scale = state.usual_error, _scale(state, floor)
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
    if abs(miss) > 4 * scale:
        _lift(state, _clip(miss, wandering), seasons.minute_of(state, time_ms))


@njit(cache=True)
def _settled_view(state: Any, forecasts: np.ndarray, value: float, wobble: float) -> float:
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
    return size, max(0.5 * (step - 5 * scale), 0.1 * min(size, state.job_step - 5 * scale), 0.0)


@njit(cache=True)
def _read_window(state: Any, time_ms: int, centre: float, scale: float, window: np.ndarray) -> None:
    length = window.shape[1]
    for position in range(length):
        back = length - position
        today = seasons.usual_today(state, seasons.minute_of(state, time_ms - back * state.interval_ms))
        window[0, position] = _clip((cycles.ago(state, back) - centre) / scale, 1e4)
        window[1, position] = _clip((cycles.ago(state, back + state.lag[0]) - centre) / scale, 1e4)
        # These minutes have been brought up to today's level already.
        window[2, position] = 0.0 if np.isnan(today) else _clip((today - state.growth - centre) / scale, 1e4)


@njit(cache=True)
def _write_inputs(state: Any, forecasts: np.ndarray, floor: float, scale: float, inputs: np.ndarray) -> None:
    shrink = 1 / scale
    for kind in range(FORECASTS):
        known = not np.isnan(forecasts[kind])
        inputs[OFFSETS + kind] = _clip((forecasts[kind] - state.fast) * shrink, 1e4) if known else 0.0
        inputs[USUAL_ERRORS + kind] = min(max(state.usual_error[kind], floor) * shrink, 1e4) if known else 1e4
        inputs[LATELY_ERRORS + kind] = min(max(state.lately_error[kind], floor) * shrink, 1e4) if known else 1e4
    inputs[FLOOR] = floor * shrink
    inputs[REACH] = min(state.reach * shrink, 1e4)
    inputs[MISMATCH] = min(state.mismatch * shrink, 1e4)
    inputs[YOUTH] = 100 / state.tried[FAST]
    for position in range(len(inputs) - WINDOW):
        inputs[WINDOW + position] = _clip(
            (cycles.ago(state, len(inputs) - WINDOW - position) - state.fast) * shrink, 1e4
        )


@njit(cache=True)
def _learn(state: Any, forecasts: np.ndarray, value: float, minute: int, floor: float) -> float:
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
        gain = max(1 / state.tried[kind], 0.001 if kind < CYCLE else 0.003)
        usual = max(errors[kind], floor)
        errors[kind] += (min(miss, CLIP_ERRORS * usual) - errors[kind]) * gain
        lately = state.lately_error[kind]
        state.lately_error[kind] += (min(miss, CLIP_ERRORS * max(usual, lately)) - lately) * 0.06

    slow_error = max(errors[SLOW], floor)
    kept = state.slow + _clip(value - state.slow, max(30 * slow_error, 5 * state.reach))
    today = forecasts[TODAY]
    if not np.isnan(today):
        kept = today + _clip(value - today, max(abs(kept - today), 0.2 * abs(today - state.slow)))
    state.fast += 0.3 * _clip(kept - state.fast, CLIP_ERRORS * max(errors[FAST], state.lately_error[FAST], floor))
    state.medium += 0.04 * _clip(kept - state.medium, CLIP_ERRORS * max(errors[MEDIUM], floor))
    state.slow += max(1 / state.tried[SLOW], 0.002) * _clip(kept - state.slow, CLIP_ERRORS * slow_error)
    state.stride_reach = max(state.stride_reach, abs(value - state.slow))

    today_error = max(errors[TODAY], floor)
    day_off = False
    if not np.isnan(today):
        miss = value - today
        state.today_lead += 0.3 * _clip(kept - today - state.today_lead, CLIP_ERRORS * max(errors[TODAY_FAST], floor))
        # A weekend that the week expects must not bend the working day.
        day_off = abs(miss) > 3 * today_error and abs(value - forecasts[THIS_WEEK]) < 0.5 * abs(miss)
        if not day_off:
            state.bias += 0.002 * _clip(miss, 3 * today_error)
    if not day_off:
        bounded = state.slow + _clip(value - state.slow, max(200 * slow_error, 5 * state.reach))
        seasons.learn_day(state, minute, bounded, state.interval_ms, today_error)
    seasons.learn_week(state, minute, kept, state.interval_ms)
    return kept


@njit(cache=True, inline="always")
def _count_astray(state: Any, miss: float, spread: float) -> None:
    """A shift that still grows or shrinks, like a ramp or a peak that fails to come, is given longer to end."""
    state.astray = state.astray + 1 if abs(miss) > 4 * spread else max(state.astray - 1, 0.0)
    state.shift += (miss - state.shift) * max(1 / max(state.astray, 1.0), 0.03)
    state.steady = (
        state.steady + 1 if abs(miss - state.shift) < max(3 * spread, 0.05 * abs(miss)) else 0.5 * state.steady
    )


@njit(cache=True)
def _end_stride(state: Any, floor: float) -> None:
    state.reach = max(state.reach, floor) * (1.5 if state.stride_reach > state.reach else 0.98)
    state.stride_reach = 0.0
    if abs(state.slow) > 1e3 * max(state.usual_error[SLOW], floor):
        by = state.slow
        seasons.move_origin(state, by)
        state.recent[:] -= np.float32(by)
        state.origin, state.slow, state.medium, state.fast = state.origin + by, 0.0, state.medium - by, state.fast - by


@njit(cache=True)
def _count_missed(state: Any, time_ms: int) -> int:
    """Keep the interval current, and return how many samples were due since the last."""
    elapsed_ms = float(time_ms - state.last_ms)
    state.last_ms = time_ms
    if state.count == 0:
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
        state, now_ms, raw = states[slot[cell]], time_ms[cell], _clip(values[cell], LARGEST)
        if slot[cell] != previous_slot:
            previous_slot, reading = slot[cell], -1
        previous = state.raw[(state.count - 1) % SEED_SAMPLES]
        missed = _count_missed(state, now_ms)
        view = 0.0
        if state.count >= SEED_SAMPLES:
            floor = noise_floor.floor(state, state.origin + state.slow, raw, previous)
            if missed:
                _bridge_gap(state, now_ms, missed, raw, floor, scratch)
            value, scale = raw - state.origin, _scale(state, floor)
            settled_error = max(state.settled_error, floor)
            minute = seasons.minute_of(state, now_ms)
            minute = seasons.follow_clock_change(state, minute, value, previous - state.origin, settled_error)
            best_match, disagreement = _forecast(state, minute, forecasts)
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

            view = _settled_view(state, forecasts, value, wobble)
            spread, job_size, edge = settled_error, 0.0, 0.0
            if view == forecasts[TODAY] and not np.isnan(wobble):
                spread = max(0.5 * (settled_error + wobble), 0.7 * settled_error)
            if state.usual_error[TODAY_FAST] < 2 * scale and not np.isnan(wobble):
                job_size, edge = _leeway(state, minute, scale)
            gain = max(1 / state.tried[SLOW], 0.0005)
            out.settled[steps, 0], out.settled[steps, 1] = state.origin + view, 1.25 * spread
            out.settled[steps, 2] = max(state.mismatch - job_size, min(state.mismatch, scale), floor)
            out.settled[steps, 3] = edge
            state.settled_error += gain * (min(abs(value - view), 4 * settled_error) - state.settled_error)
            _count_astray(state, value - view, spread)
            steps += 1

            kept = _learn(state, forecasts, value, minute, floor)
            state.cycle_lead = kept - best_match
            cycles.push(state, kept, scale, scratch)
            if not state.filled:
                view += state.origin
                _end_stride(state, floor)
                view -= state.origin
        noise_floor.learn(state, raw, previous, state.count)
        state.raw[state.count % SEED_SAMPLES] = raw
        state.count += 1
        if state.count == SEED_SAMPLES or state.astray >= NEW_NORMAL_SAMPLES * (1 if state.steady > 30 else 3):
            _settle(state, view)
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
        settled=np.empty((count, 4)),
        age=np.empty(count, np.int64),
        reading=np.empty(count, np.int64),
        # Any step may start a block, after a gap; pages that are not written cost nothing.
        windows=np.empty((count, SEASONAL_VIEWS, settings.window), np.float32),
    )
    steps, readings = _track(states, order, slot, time_ms, values, settings.block, out)
    return Steps._make([*(column[:steps] for column in out[:-1]), out.windows[:readings]])
