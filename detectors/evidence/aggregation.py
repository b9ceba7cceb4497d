"""From the sudden evidence of a sample's channels to that of the sample."""

from typing import Any

import numpy as np

from detectors.compiled import argmax, inline_kernel
from detectors.evidence.terms import AGGREGATION

# A channel whose evidence passes this in more than about one stretch of fifty is scaled down.
STRETCH_SAMPLES, QUIET_PEAK = 32, 2.25
# Its own evidence is scaled this much less than its support, so that a channel of plain noise keeps all of it.
OWN_SHARE = 1.3
# A channel's usual peak moves by these factors: after a stretch above it, in a long incident, and after any other.
RISE, SLOW_RISE, FALL = 1.25, 1.03, 0.995
# A channel backs up another by its distance above the first of these, which common noise stays under, up to the second.
LEAST_DISTANCE, MOST_SUPPORT = 2.0, 12.0
# Among more channels than this, it is the share of them that counts.
CROWD = 64.0
# Thresholds tell evidence apart only up to 200.
MOST_AGGREGATION = 180.0

FIELDS = [("peak", "f4"), ("usual_peak", "f4"), ("was_high", "?")]


@inline_kernel
def among_others(state: Any, evidence: float, distance: float, age: int) -> tuple[float, float]:
    """A channel's evidence, and its support for another's.

    The channels of a series share one threshold, so one that often bursts is scaled down, or it would hide the rest.
    """
    usual_peak = max(state.usual_peak, QUIET_PEAK)
    state.peak = max(state.peak, evidence)
    if age % STRETCH_SAMPLES == 0:
        high = state.peak > usual_peak
        rise = SLOW_RISE if state.was_high and usual_peak <= 2 * QUIET_PEAK else RISE
        state.usual_peak = usual_peak * (rise if high else FALL)
        state.peak, state.was_high = 0.0, high
    share = np.sqrt(QUIET_PEAK / usual_peak)
    return evidence * min(OWN_SHARE * share, 1.0), min(max(distance * share - LEAST_DISTANCE, 0.0), MOST_SUPPORT)


@inline_kernel
def combine(evidence: np.ndarray, cells: np.ndarray, weights: np.ndarray) -> float:
    """That of the worst channel, and more for the `support` of each other cell."""
    worst, total = argmax(evidence), 0.0
    for index in range(len(evidence)):
        total += cells[index].support * (index != worst)
    others = weights[AGGREGATION] * total * min(CROWD / len(evidence), 1.0)
    return evidence[worst] + others / (1 + others / MOST_AGGREGATION)
