"""How noisy a channel is, and how that follows the time of day. Steps measure it: no slow deviation moves them."""

import math
from typing import Any

import numpy as np

from detectors.baseline.day import CLIP_ERRORS, DAY_GAIN
from detectors.baseline.profiles import DAY_SLOTS
from detectors.compiled import clip, inline_kernel, seldom
from detectors.time_units import DAY_MS

# Young averages move by this over their count. At 1 they would be plain means, and slow to forget a poor start.
EARLY_GAIN = 2.0
# From a mean error to a standard deviation.
ERROR_TO_DEVIATION = 1.25
MEMORY_MS, MEMORY_SAMPLES = 2 * DAY_MS, 200
# A slot's steps count for half when there are this many: slow series learn their day's noise over more days.
HALF_TRUSTED_STEPS = 6.0
# In logarithms: the most that one day may tell a slot.
MOST_CHANGE = 1.5
# Deviations that last follow the time of day less than the noise does.
SHAPE_POWER = 0.8

FIELDS = [
    ("noise", "f8"),  # the mean step, at a time of day whose `shape` is 1
    ("shape", "f4"),
    ("steps_count", "i4"),  # in this slot
    ("steps_sum", "f8"),
]
COLD_FIELDS = [("log_noise", "f4", DAY_SLOTS)]  # by slot, less their mean


@inline_kernel
def start(state: Any, noise: float) -> None:
    state.noise, state.shape, state.steps_count, state.steps_sum, state.log_noise[:] = noise, 1.0, 0, 0.0, 0.0


@inline_kernel
def learn(state: Any, step: float, floor: float) -> None:
    gain = max(EARLY_GAIN / state.settled, min(state.interval_ms / MEMORY_MS, 1 / MEMORY_SAMPLES))
    state.noise += gain * (min(step / state.shape, CLIP_ERRORS * max(state.noise, floor)) - state.noise)


@seldom
def end_slot(state: Any, slot: int, next_slot: int, floor: float) -> None:
    logs = state.log_noise
    if state.steps_count:
        seen = (state.steps_sum / state.steps_count + floor) / (state.noise + floor)
        trust = state.steps_count / (state.steps_count + HALF_TRUSTED_STEPS)
        gain = trust * max(1 / (slot // DAY_SLOTS + 2), DAY_GAIN)
        change = gain * clip(math.log(seen) - logs[slot % DAY_SLOTS], MOST_CHANGE)
        reach = min(max(next_slot - slot, 1), DAY_SLOTS // 8)
        for offset in range(-reach, reach + 1):
            logs[(slot + offset) % DAY_SLOTS] += change if offset == 0 else change * (1 - trust)
    state.steps_count, state.steps_sum, total = 0, 0.0, np.float32(0)
    for index in range(DAY_SLOTS):
        total += logs[index]
    state.shape = math.exp(SHAPE_POWER * (logs[next_slot % DAY_SLOTS] - total / DAY_SLOTS))
