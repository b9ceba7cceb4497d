"""The day, its errors and the last two weeks, in two bytes a value: they are most of a channel's memory.

A value is kept as the signed square root of its distance from the profile's origin, in a unit that suits the largest.
So it is exact to one part in 5,000 of the largest, and far finer near the origin, where a channel with one huge job
spends the rest of its day. The lowest bit is a mark.
"""

import math
from typing import Any

import numpy as np

from detectors.compiled import inline_kernel, seldom

DAY_MINUTES, KEPT_DAYS = 1440, 14
ERROR_MINUTES, SLOT_MINUTES = 5, 30
DAY_SLOTS = DAY_MINUTES // SLOT_MINUTES
DAY, DAY_ERRORS, HISTORY = range(3)
LENGTHS = (DAY_MINUTES, DAY_MINUTES // ERROR_MINUTES, KEPT_DAYS * DAY_SLOTS)
STARTS = (0, LENGTHS[0], LENGTHS[0] + LENGTHS[1])
UNSEEN, LARGEST_ROOT = -32768, 16383

FIELDS = [("origins", "f8", len(LENGTHS)), ("units", "f8", len(LENGTHS)), ("roots", "i2", sum(LENGTHS))]


@seldom
def clear(state: Any, level: float) -> None:
    state.roots[:], state.units[:] = UNSEEN, 0.0
    state.origins[DAY], state.origins[DAY_ERRORS], state.origins[HISTORY] = level, 0.0, level


@inline_kernel
def index_of(profile: int, step: int) -> int:
    return STARTS[profile] + step % LENGTHS[profile]


@inline_kernel
def read(state: Any, profile: int, step: int) -> float:
    """NaN where nothing has been seen."""
    code = state.roots[index_of(profile, step)]
    root = float(code >> 1)
    return np.nan if code == UNSEEN else state.origins[profile] + root * abs(root) * state.units[profile]


@inline_kernel
def is_marked(state: Any, profile: int, step: int) -> bool:
    return bool(state.roots[index_of(profile, step)] & 1)


@inline_kernel
def _code(distance: float, unit: float, marked: bool) -> int:
    if np.isnan(distance):
        return UNSEEN
    return 2 * int(np.rint(math.copysign(math.sqrt(abs(distance) / unit), distance)) if distance else 0) + marked


@seldom
def recode(state: Any, profile: int, origin: float, room_for: float) -> None:
    """Take a new origin, and the finest unit that holds the profile and a distance of `room_for`."""
    largest = room_for
    for step in range(LENGTHS[profile]):
        size = abs(read(state, profile, step) - origin)
        largest = size if size > largest else largest
    # A power of four, so that a new unit is rare, and a finer one loses nothing.
    unit = 4.0 ** math.ceil(math.log2(max(largest, 1e-100) / LARGEST_ROOT**2) / 2)
    if origin != state.origins[profile] or unit != state.units[profile]:
        for step in range(LENGTHS[profile]):
            distance = read(state, profile, step) - origin
            state.roots[index_of(profile, step)] = _code(distance, unit, is_marked(state, profile, step))
        state.origins[profile], state.units[profile] = origin, unit


@inline_kernel
def write(state: Any, profile: int, step: int, value: float, marked: bool) -> None:
    distance = value - state.origins[profile]
    if abs(distance) > LARGEST_ROOT**2 * state.units[profile]:
        recode(state, profile, state.origins[profile], abs(distance))
    state.roots[index_of(profile, step)] = _code(distance, state.units[profile], marked)


@seldom
def tidy(state: Any, level: float, reach: float) -> None:
    """Neither a huge value that has faded nor a level that has moved on may leave the profiles coarse."""
    for profile in (DAY, DAY_ERRORS, HISTORY):
        origin = state.origins[profile]
        recode(state, profile, level if profile != DAY_ERRORS and abs(level - origin) > reach else origin, 0.0)
