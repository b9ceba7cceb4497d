"""The least error that a channel is granted, so that flat and whole-numbered series do not alarm at their smallest
step."""

import math
from typing import Any

from detectors.compiled import inline_kernel

# A step is taken for the channel's resolution once it has been made this often.
KNOWN_STEPS, KNOWN_STIRS = 8, 6
FLAT_SHARE_OF_LEVEL = 3e-3
SMALLEST = 1e-30

FIELDS = [
    ("step", "f8"),  # the smallest seen
    ("step_count", "i8"),
    ("repeats", "f8"),  # the share of samples that equal the one before
    ("resting", "?"),  # the latest sample did
    ("stirs", "f8"),  # how often it has left its rest lately
    ("stir_size", "f8"),  # and the mean logarithm of how far
    ("fractional", "?"),
    ("touched_zero", "?"),
]


@inline_kernel
def floor(state: Any, level: float, value: float, previous: float) -> float:
    """`value` is the sample being judged: the first step that a channel ever makes is all that is known of its
    resolution."""
    step = state.step if state.step_count else abs(value - previous)
    if state.step_count < KNOWN_STEPS:
        counts_things = state.touched_zero or not (state.fractional or value % 1)
        step = min(step or 1.0, 1.0) if counts_things else min(state.step, 0.1 * abs(level))
    flatness = max(state.repeats - 0.8, 0.0) / 0.2
    if flatness and state.stirs > KNOWN_STIRS:
        # An error rate that is mostly 0 comes in no fixed steps, but in a usual size.
        step = max(step, flatness * math.exp(state.stir_size))
    # 1e-15 of the level is what float64 itself cannot tell apart.
    return max(0.4 * step, (FLAT_SHARE_OF_LEVEL * flatness + 1e-15) * abs(level), SMALLEST)


@inline_kernel
def learn(state: Any, value: float, previous: float, count: int) -> None:
    state.fractional |= value % 1 != 0
    state.touched_zero |= value == 0
    if not count:
        return
    step = abs(value - previous)
    state.repeats += ((step == 0) - state.repeats) * max(1 / count, 0.005)
    state.stirs *= 1 - 1e-4
    if step and state.resting:
        state.stirs += 1
        state.stir_size += (math.log(step) - state.stir_size) / state.stirs
    state.resting = step == 0
    if step > 1e-14 * abs(value):
        if not state.step_count or step < 0.9 * state.step:
            state.step, state.step_count = step, 1
        elif step < 1.1 * state.step:
            state.step_count += 1
