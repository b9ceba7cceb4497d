"""The day, its usual errors and the week, in two bytes a value: they are most of a channel's memory.

A value is kept as its signed square root, in a unit that suits the profile's largest. So it is exact to one part in
10,000 of the largest, and far finer near the origin, where a channel with one huge job spends the rest of its day.
"""

import math
from typing import Any

import numpy as np
from numba import njit

from detectors.compiled import lean

DAY = 1440
WOBBLE_MINUTES, WEEK_STEP_MINUTES = 5, 30
DAILY, WOBBLE, WEEKLY = range(3)
LENGTHS = (DAY, DAY // WOBBLE_MINUTES, 7 * DAY // WEEK_STEP_MINUTES)
STARTS = (0, LENGTHS[0], LENGTHS[0] + LENGTHS[1])
UNSEEN, LARGEST_ROOT = -32768, 32767

FIELDS = [("units", "f8", len(LENGTHS)), ("roots", "i2", sum(LENGTHS))]


@njit(cache=True)
def clear(state: Any) -> None:
    state.roots[:], state.units[:] = UNSEEN, 0.0


@njit(cache=True, inline="always")
def slot(profile: int, step: int) -> int:
    return STARTS[profile] + step % LENGTHS[profile]


@njit(cache=True, inline="always")
def read(state: Any, profile: int, step: int) -> float:
    """NaN where nothing has been seen."""
    root = float(state.roots[slot(profile, step)])
    return np.nan if root == UNSEEN else root * abs(root) * state.units[profile]


@njit(cache=True, inline="always")
def _root(value: float, unit: float) -> float:
    return np.rint(math.copysign(math.sqrt(abs(value) / unit), value)) if value else 0.0


@njit(cache=True)
def shift(state: Any, profile: int, by: float, room_for: float) -> None:
    """Add to a whole profile, and choose its unit afresh."""
    largest = room_for
    for step in range(LENGTHS[profile]):
        size = abs(read(state, profile, step) + by)
        largest = size if size > largest else largest
    # A power of four, so that a new unit is rare, and a finer one loses nothing.
    unit = 4.0 ** math.ceil(math.log2(max(largest, 1e-100) / LARGEST_ROOT**2) / 2)
    if by or unit != state.units[profile]:
        for step in range(LENGTHS[profile]):
            value = read(state, profile, step) + by
            state.roots[slot(profile, step)] = UNSEEN if np.isnan(value) else _root(value, unit)
        state.units[profile] = unit


@lean
def write(state: Any, profile: int, step: int, value: float) -> None:
    if abs(value) > LARGEST_ROOT**2 * state.units[profile]:
        shift(state, profile, 0.0, abs(value))
    state.roots[slot(profile, step)] = _root(value, state.units[profile])
