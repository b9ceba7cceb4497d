"""A channel that is on or off, at no fixed times, has two usual values, and is judged against the nearer."""

from typing import Any

from detectors.baseline.day import CLIP_ERRORS
from detectors.baseline.scale import EARLY_GAIN
from detectors.compiled import clip, inline_kernel

MEMORY_SAMPLES = 5000
# Regimes must explain a channel this many times better than its day does, and half as well to stay in use.
BETTER = 4.0
# Each needs this share of the samples, and the channel must have settled in the other this often.
LEAST_SHARE, LEAST_SWITCHES, SETTLED_SAMPLES = 0.05, 4, 3

FIELDS = [
    ("by_regime", "?"),
    ("regime", "u1"),  # 1 for the upper
    ("switches", "u1"),
    ("dwell", "i4"),  # samples since the last switch
    ("regimes", "f8", 2),
    ("regime_counts", "f4", 2),
    ("regime_error", "f4"),
    ("upper_share", "f4"),
]


@inline_kernel
def start(state: Any, level: float) -> None:
    state.by_regime, state.switches, state.dwell, state.regimes[:] = False, 0, 0, level
    state.regime_counts[:], state.regime_error, state.upper_share = 0.0, 0.0, 0.5


@inline_kernel
def nearest(state: Any, value: float) -> int:
    return int(2 * value > state.regimes[0] + state.regimes[1])


@inline_kernel
def suit(state: Any, floor: float) -> bool:
    slack = 2.0 if state.by_regime else 1.0
    better = slack * min(state.day_error, state.level_error) > BETTER * max(state.regime_error, floor / CLIP_ERRORS)
    shared = slack * min(state.upper_share, 1 - state.upper_share) > LEAST_SHARE
    # A count that is 0 or 1 by chance has no regimes.
    return better and shared and state.switches >= LEAST_SWITCHES and state.level_error * slack > BETTER * state.noise


@inline_kernel
def learn(state: Any, value: float, floor: float, frozen: bool) -> None:
    """Two means, online. The gap may grow by a multiple of itself, so no one wild value captures a regime."""
    regime = nearest(state, value)
    state.dwell, state.regime = min(state.dwell + 1, 2**30) if regime == state.regime else 1, regime
    state.switches += state.dwell == SETTLED_SAMPLES and state.switches < 255
    if frozen:
        return
    state.regime_counts[regime] = min(state.regime_counts[regime] + 1, MEMORY_SAMPLES)
    miss = clip(value - state.regimes[regime], CLIP_ERRORS * max(state.regimes[1] - state.regimes[0], floor))
    state.regimes[regime] += miss * min(EARLY_GAIN / state.regime_counts[regime], 1.0)
    gain = min(EARLY_GAIN / (state.regime_counts[0] + state.regime_counts[1]), 1.0)
    state.regime_error += gain * (abs(miss) - state.regime_error)
    state.upper_share += gain * (regime - state.upper_share)
