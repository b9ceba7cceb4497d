"""What a person can tell a baseline: that a stretch was a fault, or that a change is here to stay."""

from typing import Any

import numpy as np

from detectors.baseline import history
from detectors.baseline.clock_change import minute_of
from detectors.baseline.level import SEED_SAMPLES
from detectors.baseline.profiles import (
    DAY,
    DAY_ERRORS,
    DAY_MINUTES,
    DAY_SLOTS,
    ERROR_MINUTES,
    HISTORY,
    KEPT_DAYS,
    SLOT_MINUTES,
    read,
    write,
)
from detectors.compiled import kernel, seldom
from detectors.time_units import MINUTE_MS

# A change that has just begun takes this many samples at most to show as a lasting one.
ACCEPTING_SAMPLES = 12
# Of a longer fault, the day has learned only the start.
MENDED_MINUTES = DAY_MINUTES // 4


@seldom
def _mend_day(state: Any, first: int, last: int, expected: float, deviation: float) -> None:
    """Take back what the day has moved towards the fault. A job that runs at that time stays."""
    before, after = read(state, DAY, first - 1), read(state, DAY, last + 1)
    error = read(state, DAY_ERRORS, first // ERROR_MINUTES - 1)
    sign, bound = np.sign(deviation), expected - state.growth
    for edge in (before, after):
        bound = edge if (edge - bound) * sign > 0 else bound
    for minute in range(first, last + 1):
        if (read(state, DAY, minute) - bound) * sign > 0:
            write(state, DAY, minute, bound, False)
        if read(state, DAY_ERRORS, minute // ERROR_MINUTES) > error:
            write(state, DAY_ERRORS, minute // ERROR_MINUTES, error, False)


@kernel
def _unlearn(
    states: np.ndarray, row: int, start_ms: int, end_ms: int, expected: float, deviation: float, scratch: np.ndarray
) -> None:
    state = states[row]
    first, last = max(minute_of(state, start_ms), 0), min(minute_of(state, end_ms), state.minute)
    if state.count < SEED_SAMPLES or last < first:
        return
    for slot in range(max(first // SLOT_MINUTES, state.slot - KEPT_DAYS * DAY_SLOTS), last // SLOT_MINUTES + 1):
        if slot < state.slot:
            write(state, HISTORY, slot, np.nan, False)
        else:
            state.slot_count, state.slot_away = 0, False
    history.look_up(state, scratch, False)
    _mend_day(state, first, min(last, first + MENDED_MINUTES), expected, deviation)


def unlearn(states: np.ndarray, row: int, start_ms: int, end_ms: int, expected: float, deviation: float) -> None:
    """The stretch becomes a gap in the history."""
    _unlearn(states, row, start_ms, end_ms, float(expected), float(deviation), np.empty(2 * SEED_SAMPLES))


def retract(states: np.ndarray, row: int, start_ms: int, expected: float, deviation: float) -> None:
    """A change that was accepted is none after all: what was usual before it is usual again."""
    state = states[row]
    if state["changes"][1, history.SLOT] >= (start_ms - state["first_ms"]) // (SLOT_MINUTES * MINUTE_MS) - 1:
        state["changes"][1] = 0.0
    state["accepting"], state["trailing"] = 0, expected
    unlearn(states, row, start_ms, int(state["last_ms"]), expected, deviation)
