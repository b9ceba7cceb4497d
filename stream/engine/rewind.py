"""Recovering from a clock that ran ahead and has been put right, after which every sample is late.

Late samples that advance with the time of sending are a rival timeline. It takes over once the old one has stopped, if
it is the likelier of the two. History comes faster than time passes, and a repeat covers times that have been seen.
"""

from typing import Any

from detectors.compiled import inline_kernel

RIVAL_SENDINGS = 3
# A clock that is off by less is not worth doubting: its series is late for no longer than that.
LEAP_MS = 60_000
# Leaps that come within this many samples of each other are one fault of the clock.
LEAP_SAMPLES = 16

FIELDS = [
    ("rival_sendings", "i8"),
    ("rival_first_ms", "i8"),
    ("rival_first_sent_ms", "i8"),
    ("rival_ms", "i8"),
    ("rival_sent_ms", "i8"),
    ("leap_count", "i8"),  # the series' count at its latest leap
    ("leap_from_ms", "i8"),
    ("leap_to_ms", "i8"),
]


@inline_kernel
def leap_ms(state: Any, cell: Any) -> int:
    """How much further a cell is dated beyond the last sample than it was sent after it."""
    return cell.time_ms - state.last_ms - max(cell.sent_ms - state.last_sent_ms, 0)


@inline_kernel
def runs_ahead(state: Any, cell: Any, wall_ms: int) -> bool:
    """Whether this is the first of the series' samples to be dated after the present."""
    present_ms = max(cell.sent_ms, wall_ms)
    return state.count > 0 and state.last_ms - LEAP_MS <= present_ms < cell.time_ms - LEAP_MS


@inline_kernel
def note_leap(state: Any, cell: Any) -> None:
    if state.count and leap_ms(state, cell) > max(LEAP_MS, 3 * state.interval_ms):
        if not state.leap_count or state.count > state.leap_count + LEAP_SAMPLES:
            state.leap_from_ms = state.last_ms
        state.leap_count, state.leap_to_ms = state.count, cell.time_ms


@inline_kernel
def takes_over(state: Any, cell: Any) -> bool:
    """Take note of a late cell. Return whether the series is to go on from it."""
    if state.rival_sendings and cell.sent_ms <= state.rival_sent_ms:
        state.rival_ms = max(state.rival_ms, cell.time_ms)
        return False
    dated_ms, sent_ms = cell.time_ms - state.rival_first_ms, cell.sent_ms - state.rival_first_sent_ms
    if state.rival_sendings and cell.time_ms == state.rival_ms:
        return False  # another channel of the same sample
    if not (state.rival_sendings and cell.time_ms > state.rival_ms and sent_ms / 2 <= dated_ms <= 2 * sent_ms):
        state.rival_sendings, state.rival_first_ms, state.rival_first_sent_ms = 0, cell.time_ms, cell.sent_ms
    state.rival_sendings += 1
    stopped = cell.sent_ms - state.heard_ms > max(2.5 * state.pause_ms, 3000)
    likelier = (
        2 * abs(cell.time_ms - cell.sent_ms) < abs(state.last_ms - state.last_sent_ms)
        or state.leap_from_ms < cell.time_ms < state.leap_to_ms
        or state.rival_sendings > state.count
    )
    if state.rival_sendings >= RIVAL_SENDINGS and stopped and likelier:
        return True
    state.rival_ms, state.rival_sent_ms = cell.time_ms, cell.sent_ms
    return False
