"""The last two weeks, half-hour by half-hour, and the usual values that follow from them.

What is usual is a median of days, so one odd day moves nothing and what recurs is learned, alert or not. A value is
normal if any of four guesses expects it: the usual day and the usual week, each as it was, and as it would be after
steady growth and accepted changes. So neither a weekend nor the undoing of an accepted change is news.
"""

from typing import Any

import numpy as np

from detectors.baseline.profiles import DAY_SLOTS, HISTORY, KEPT_DAYS, SLOT_MINUTES, is_marked, read, write
from detectors.compiled import clip, inline_kernel, seldom, sort
from detectors.time_units import MINUTE_MS

WEEK_DAYS = 7
WEEK_SLOTS = WEEK_DAYS * DAY_SLOTS
MOVED_DAY, DAY, WEEK, MOVED_WEEK = range(4)
GUESSES = 4
BEFORE, NOW, NEXT = range(3)
SLOT, OFFSET, FACTOR = range(3)
# A fault of up to this many days is outvoted by the other days. What follows is not kept, or it would win the vote.
OUTVOTED_DAYS = WEEK_DAYS // 2
# A sample speaks for the slots after it, up to this many of the channel's intervals. Beyond that lies a gap.
BRIDGED_INTERVALS = 3

FIELDS = [
    ("slot", "i8"),  # the one being filled
    ("slot_origin", "f8"),  # of `guesses` and `slot_values`
    ("slot_count", "i2"),
    ("slot_away", "?"),  # a fault has touched this slot
    ("recurs", "?"),  # and one touched it yesterday
    ("days_known", "i1"),
    ("guesses", "f4", (3, GUESSES)),
    ("slot_values", "f4", SLOT_MINUTES),  # one for each minute
]
COLD_FIELDS = [
    ("changes", "f8", (2, 3)),  # the last two that were accepted: slots before one are read as offset + factor * value
    ("gains", "f4", WEEK_DAYS),  # of each of the last days over the day before
    ("gain_days", "i4"),
    ("gain_count", "i4"),
    ("gain_sum", "f8"),
    ("trend", "f8"),  # per day
]


@seldom
def start(state: Any, level: float) -> None:
    state.slot, state.slot_origin, state.slot_count, state.slot_away, state.recurs = 0, level, 0, False, False
    state.days_known, state.guesses[:], state.changes[:] = 0, np.nan, 0.0
    state.gain_days, state.gain_count, state.gain_sum, state.trend = 0, 0, 0.0, 0.0


@inline_kernel
def _moved(state: Any, slot: int, days_back: int) -> float:
    earlier = slot - days_back * DAY_SLOTS
    value = read(state, HISTORY, earlier)
    for change in state.changes:
        if change[SLOT] and earlier < change[SLOT]:
            value = change[OFFSET] + change[FACTOR] * value
    return value + days_back * state.trend


@inline_kernel
def _weekly(state: Any, slot: int, daily: float, last: float, before_last: float) -> float:
    """What a fault touched counts only if it has recurred, or if the first week has nothing else to offer."""
    last_odd, other_odd = is_marked(state, HISTORY, slot - WEEK_SLOTS), is_marked(state, HISTORY, slot)
    if np.isnan(before_last):
        return last
    if np.isnan(last):
        return np.nan if other_odd else before_last
    # The week that seeded the profile was news only because it was the first.
    if last_odd != other_odd and slot >= 3 * WEEK_SLOTS:
        return before_last if last_odd else last
    return max(min(last, before_last), min(max(last, before_last), daily))


@seldom
def _guess(state: Any, slot: int, guesses: np.ndarray, scratch: np.ndarray) -> int:
    """Fill in one slot's guesses, and return how many days they rest on."""
    plain, moved, count, low, high = scratch[:WEEK_DAYS], scratch[WEEK_DAYS:], 0, np.nan, np.nan
    for back in range(1, WEEK_DAYS + 1):
        value = read(state, HISTORY, slot - back * DAY_SLOTS)
        if not np.isnan(value):
            plain[count], moved[count] = value, _moved(state, slot, back)
            count += 1
            if not is_marked(state, HISTORY, slot - back * DAY_SLOTS):
                low, high = low if low < value else value, high if high > value else value
    sort(plain, count)
    sort(moved, count)
    daily, moved_daily = (plain[(count - 1) // 2], moved[count // 2]) if count else (np.nan, np.nan)
    weekly = _weekly(state, slot, daily, read(state, HISTORY, slot - WEEK_SLOTS), read(state, HISTORY, slot))
    moved_weekly = _weekly(state, slot, moved_daily, _moved(state, slot, WEEK_DAYS), _moved(state, slot, KEPT_DAYS))
    if slot < WEEK_SLOTS:
        # Any of the first days may turn out to be the usual one.
        weekly, moved_weekly = low, high
    elif slot - 2 * WEEK_SLOTS < state.changes[1, SLOT] - 1 < slot - WEEK_SLOTS and state.changes[1, SLOT]:
        # A change that was undone after some days has yet to lose the vote.
        weekly = read(state, HISTORY, slot)
    origin = state.slot_origin
    guesses[DAY], guesses[MOVED_DAY] = daily - origin, moved_daily - origin
    guesses[WEEK], guesses[MOVED_WEEK] = weekly - origin, moved_weekly - origin
    return count


@seldom
def look_up(state: Any, scratch: np.ndarray, only_next: bool) -> None:
    guesses = state.guesses
    if only_next:
        for guess in range(GUESSES):
            guesses[BEFORE, guess], guesses[NOW, guess] = guesses[NOW, guess], guesses[NEXT, guess]
    else:
        _guess(state, state.slot, guesses[NOW], scratch)
        # The slot before already holds today.
        guesses[BEFORE] = np.nan
    state.days_known = _guess(state, state.slot + 1, guesses[NEXT], scratch)


@inline_kernel
def usual(state: Any, minute: int, value: float, distinct: float) -> tuple[float, float, float]:
    """The normal value, the usual day and the usual week. NaN where there is none.

    The normal value is the day's, unless a guess that is `distinct` from it is nearer. One that differs by chance must
    not count: it would make ordinary days look closer to the usual than they are.
    """
    # A slot's value stands at the middle of its samples, which start at its first minute.
    middle = max(SLOT_MINUTES - max(state.interval_ms / MINUTE_MS, 1.0), 0.0) / 2
    lean_by = (minute - state.slot * SLOT_MINUTES - middle) / SLOT_MINUTES
    here, near = state.guesses[NOW], state.guesses[NEXT if lean_by > 0 else BEFORE]
    nearest, daily, weekly = np.nan, np.nan, np.nan
    for guess in range(GUESSES):
        slope = near[guess] - here[guess]
        level = state.slot_origin + here[guess] + (0.0 if np.isnan(slope) else abs(lean_by) * slope)
        if guess == MOVED_DAY:
            nearest = daily = level
        elif abs(level - daily) > distinct and abs(value - level) < abs(value - nearest):
            nearest = level
        weekly = level if guess == MOVED_WEEK else weekly
    return nearest, daily, weekly if state.slot >= WEEK_SLOTS else np.nan


@inline_kernel
def add_minute(state: Any, value: float) -> None:
    state.slot_values[min(state.slot_count, SLOT_MINUTES - 1)] = value - state.slot_origin
    state.slot_count = min(state.slot_count + 1, SLOT_MINUTES)


@seldom
def end_day(state: Any, level: float, scratch: np.ndarray) -> None:
    """Growth is steady if all days but one show it."""
    if state.gain_count:
        state.gains[state.gain_days % WEEK_DAYS] = state.gain_sum / state.gain_count
        state.gain_days, state.gain_sum, state.gain_count = state.gain_days + 1, 0.0, 0
    count = min(state.gain_days, WEEK_DAYS)
    for index in range(count):
        scratch[index] = state.gains[index]
    sort(scratch, count)
    spared = int(count == WEEK_DAYS)
    steady = count and scratch[spared] * scratch[count - 1 - spared] > 0
    state.trend = scratch[count // 2] if steady else 0.0
    for row in state.guesses:
        for guess in range(GUESSES):
            row[guess] += state.slot_origin - level
    state.slot_origin = level


@seldom
def end_slot(state: Any, slot: int, away_slots: int, reach: float) -> None:
    """Go on to a later slot. A fault has lasted `away_slots`. A value is kept only as far out as `reach`."""
    count, value, daily = state.slot_count, np.nan, state.slot_origin + state.guesses[NOW, DAY]
    if count:
        sort(state.slot_values, count)
        value = state.slot_origin + (float(state.slot_values[(count - 1) // 2]) + state.slot_values[count // 2]) / 2
        gain = value - read(state, HISTORY, state.slot - DAY_SLOTS)
        if not np.isnan(gain):
            state.gain_sum, state.gain_count = (
                state.gain_sum + gain * (away_slots < OUTVOTED_DAYS * DAY_SLOTS),
                state.gain_count + 1,
            )
        value = state.slot_origin + clip(value - state.slot_origin, reach)
        if away_slots >= OUTVOTED_DAYS * DAY_SLOTS:
            value = daily
    spoken_for = slot - state.slot <= 1 + BRIDGED_INTERVALS * state.interval_ms / (SLOT_MINUTES * MINUTE_MS)
    for passed in range(max(state.slot, slot - KEPT_DAYS * DAY_SLOTS), slot):
        kept = passed == state.slot or spoken_for
        write(state, HISTORY, passed, value if kept else np.nan, state.slot_away)
    state.slot, state.slot_count, state.slot_away = slot, 0, False
    state.recurs = away_slots < DAY_SLOTS - 1 and is_marked(state, HISTORY, slot - DAY_SLOTS)


@seldom
def accept(state: Any, first_slot: int, offset: float, factor: float, growing: bool) -> None:
    """From `first_slot` on, the channel's usual value is `offset` plus `factor` times what it was."""
    for column in range(3):
        state.changes[0, column] = state.changes[1, column]
    state.changes[1, SLOT], state.changes[1, OFFSET], state.changes[1, FACTOR] = max(first_slot, 1), offset, factor
    for slot in range(max(first_slot, state.slot - WEEK_SLOTS), state.slot):
        write(state, HISTORY, slot, read(state, HISTORY, slot), False)
    if growing and state.gain_days:
        state.trend = state.gains[(state.gain_days - 1) % WEEK_DAYS]
        state.gains[:] = state.trend
