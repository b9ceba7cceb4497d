"""A channel's window as the networks see it, in training and in scoring alike.

Beside each value stand two first guesses from the baseline, neither of which has seen it: `season` from the time of
day, and `peer` from the other channels. The networks learn to correct them.
"""

from typing import Any

import numpy as np

from detectors.baseline.channel import LARGEST
from detectors.baseline.scale import ERROR_TO_DEVIATION
from detectors.compiled import clip, inline_kernel

VALUE, SEASON, PEER = range(3)
# A channel's traits: the half of the channels that it is hidden with, and the usual errors of guessing it from its
# neighbours in time and from its peers.
SIDE, ROUGHNESS, PEER_ERROR = range(3)
# All that a window needs of what the baseline says.
USED = ["level", "today", "fit", "level_error", "day_error", "fit_error", "noise", "floor", "age"]
LARGEST_SQUASHED = 18.0


@inline_kernel
def scale_of(usual: Any) -> float:
    return max(ERROR_TO_DEVIATION * usual.level_error, usual.noise, usual.floor)


@inline_kernel
def squash(value: float, level: float, scale: float) -> float:
    """A z-score near the level and its logarithm far from it, so that one spike cannot drown a window."""
    half = np.float32(clip((clip(value, LARGEST) - level) / scale / 2, 1e5))
    return clip(np.copysign(2 * np.log(abs(half) + np.sqrt(half * half + 1)), half), LARGEST_SQUASHED)


@inline_kernel
def unsquash(squashed: float, level: float, scale: float) -> float:
    return level + scale * 2 * np.sinh(squashed / 2)


@inline_kernel
def draw(values: np.ndarray, usuals: np.ndarray, first: int, end: int, slot: int, seen: Any, traits: Any) -> int:
    """Fill in one slot of a window from samples `first` to `end` of a ring.

    All of it is squashed as its earliest value's baseline has it, whose index is returned; or -1 if there is none. A
    later baseline would have learned from the values that are to be hidden.
    """
    origin, level, scale = -1, 0.0, 1.0
    for number in range(first, end):
        at, position = number % len(values), seen.shape[1] - (end - number)
        usual = usuals[at]
        if not usual.age or np.isnan(values[at]):
            continue
        if origin < 0:
            origin, level, scale = at, usual.level, scale_of(usual)
        by_day = usual.day_error < usual.level_error and not np.isnan(usual.today)
        season = squash(usual.today if by_day else usual.level, level, scale)
        error = ERROR_TO_DEVIATION * min(usual.day_error, usual.level_error)
        by_peers = usual.fit_error < error and not np.isnan(usual.fit)
        seen[VALUE, position, slot], seen[SEASON, position, slot] = squash(values[at], level, scale), season
        seen[PEER, position, slot] = squash(usual.fit, level, scale) if by_peers else season
        if at == origin:
            traits[slot, SIDE], traits[slot, ROUGHNESS] = slot % 2, max(usual.noise, usual.floor) / scale
            traits[slot, PEER_ERROR] = max(usual.fit_error if by_peers else error, usual.floor) / scale
    return origin


def blank(windows: int, length: int, slots: int) -> tuple[np.ndarray, np.ndarray]:
    """Windows by views by positions by slots, and windows by slots by traits, in which nothing is observed."""
    seen = np.zeros((windows, 3, length, slots), np.float32)
    seen[:, VALUE] = np.nan
    return seen, np.zeros((windows, slots, 3), np.float32)
