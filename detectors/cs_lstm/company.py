"""From the evidence of a sample's channels to that of the sample."""

from typing import Any

import numpy as np
from numba import njit

PEAK_STEPS, QUIET_PEAK = 32, 3.5
# What a channel adds to its worst companion's evidence: its distance from the usual, between these bounds. Noise stays
# below the first, or channels that move together would alert on their common noise.
LEAST_DISTANCE, MOST_DISTANCE, SUPPORT_WEIGHT = 2.0, 12.0, 2.2
# Among more channels than this, it is the share of them that counts.
CROWD = 40
# Thresholds tell evidence apart only up to 200.
MOST_SUPPORT = 120.0

FIELDS = [
    ("has_company", "?"),
    ("peak", "f8"),  # of the evidence in this stretch
    ("was_high", "?"),  # in the one before
    ("usual_peak", "f8"),  # about one stretch in fifty starts a burst above this
]


@njit(cache=True, inline="always")
def among_others(state: Any, evidence: float, distance: float, age: int) -> tuple[float, float]:
    """A channel's evidence, and its support for another's.

    The channels of a series share one threshold, so one that often bursts is scaled down, or it would hide the rest.
    """
    usual_peak = max(state.usual_peak, QUIET_PEAK)
    state.peak = max(state.peak, evidence)
    if age % PEAK_STEPS == 0:
        high = state.peak > usual_peak
        # A long incident in a quiet channel counts little more than a short one.
        rise = 1.03 if state.was_high and usual_peak <= 2 * QUIET_PEAK else 1.25
        state.usual_peak = usual_peak * (rise if high else 0.995)
        state.peak, state.was_high = 0.0, high
    share = QUIET_PEAK / usual_peak
    support = min(max(distance * np.sqrt(share), LEAST_DISTANCE), MOST_DISTANCE) - LEAST_DISTANCE
    return evidence * share, SUPPORT_WEIGHT * support


@njit(cache=True)
def combine(out: Any, support: np.ndarray) -> None:
    """A sample's evidence is that of its worst channel, and more for each other that is far from usual too."""
    for sample in range(len(out.evidence)):
        worst, own, total, count = -1.0, 0.0, 0.0, 0
        for cell in range(out.frame.first_cell[sample], out.frame.first_cell[sample + 1]):
            if not np.isnan(out.expected[cell]):
                total, count = total + support[cell], count + 1
                if out.blame[cell] > worst:
                    worst, own = out.blame[cell], support[cell]
        if count:
            others = (total - own) * min(CROWD / count, 1.0)
            out.evidence[sample] = worst + others / (1 + others / MOST_SUPPORT)
