"""Noise schedules, v-prediction, and the solvers that turn noise into an imputation."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from detectors.diffusion.settings import NOISE_LEVELS

# Predicts v = alpha * noise - sigma * clean from a noisy state and its level. Unlike a predicted noise, v gives a clean
# estimate without a division by alpha, which is nearly zero where sampling starts.
Denoise = Callable[[Tensor, int], Tensor]


class Schedule(NamedTuple):
    """At level t the state is `alpha[t] * clean + sigma[t] * noise`. Level 0 is clean."""

    alpha: list[float]
    sigma: list[float]

    @property
    def levels(self) -> int:
        return len(self.alpha) - 1

    def descent(self, steps: int) -> list[int]:
        """Evenly spaced levels from the noisiest down; distinct, and never 0."""
        return [self.levels * (steps - step) // steps for step in range(steps)]

    def log_ratio(self, level: int) -> float:
        return math.log(self.alpha[level] / self.sigma[level])


@cache
def schedule_named(name: str) -> Schedule:
    levels = NOISE_LEVELS[name]
    if name == "cosine":
        signal = np.cos((np.arange(levels + 1) / levels + 0.008) / 1.008 * np.pi / 2) ** 2
        beta = np.minimum(1 - signal[1:] / signal[:-1], 0.999)
    else:
        beta = np.linspace(0.0001**0.5, 0.5**0.5, levels) ** 2
    kept = np.cumprod([1, *(1 - beta)])
    return Schedule(np.sqrt(kept).tolist(), np.sqrt(1 - kept).tolist())


def solve(
    sampler: str, schedule: Schedule, steps: int, denoise: Denoise, state: Tensor, noise: Callable[[int], Tensor]
) -> Tensor:
    """The clean estimate after `steps` calls of `denoise`. Only `ddpm` asks for `noise` at the levels on the way."""
    alpha, sigma = schedule
    levels = schedule.descent(steps)
    earlier, earlier_stride = None, 0.0
    for level, lower in pairwise(levels):
        clean = alpha[level] * state - sigma[level] * denoise(state, level)
        stride = schedule.log_ratio(lower) - schedule.log_ratio(level)
        if sampler == "ddpm":
            # The posterior of the lower level given this one and the clean estimate, for any gap between the two.
            renewed = -math.expm1(-2 * stride)
            state = (1 - renewed) * alpha[lower] / alpha[level] * state + renewed * alpha[lower] * clean
            state = state + sigma[lower] * math.sqrt(renewed) * noise(lower)
            continue
        aim = clean
        # DPM-Solver++(2M) is DDIM with an extrapolated clean estimate. Its last stride is too long to extrapolate over.
        if sampler == "dpm++" and earlier is not None and lower != levels[-1]:
            aim = clean + stride / (2 * earlier_stride) * (clean - earlier)
        state = sigma[lower] / sigma[level] * state - alpha[lower] * math.expm1(-stride) * aim
        earlier, earlier_stride = clean, stride
    return alpha[levels[-1]] * state - sigma[levels[-1]] * denoise(state, levels[-1])


def _mix(number: Tensor) -> Tensor:
    """A 32-bit hash, in arithmetic that cannot overflow an int64."""
    for _ in range(2):
        number = ((number >> 16) ^ number) * 0x45D9F3B & 0xFFFFFFFF
    return (number >> 16) ^ number


def keyed_noise(seed: Tensor, draw: int, length: int, slots: int) -> Tensor:
    """Standard normal noise that depends only on seed, draw, position and slot: not on the batch or the device."""
    positions, places = torch.arange(length, device=seed.device), torch.arange(slots, device=seed.device)
    stream = _mix(_mix(_mix(seed >> 32 & 0xFFFFFFFF) ^ (seed & 0xFFFFFFFF)) ^ draw)
    bits = _mix(stream[:, None, None] ^ _mix(positions[:, None] * 1024 + places))
    return math.sqrt(2) * torch.erfinv(((bits >> 9) + 0.5) / 2**22 - 1)


def median(samples: Tensor) -> Tensor:
    """Over the first axis. `torch.median` takes the lower of two middle values, which would bias every imputation."""
    ordered = samples.sort(dim=0).values
    return (ordered[(len(samples) - 1) // 2] + ordered[len(samples) // 2]) / 2
