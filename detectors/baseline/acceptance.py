"""When a lasting change becomes the new normal, and what the new normal is."""

from typing import Any

import numpy as np

from detectors.compiled import inline_kernel, seldom
from detectors.time_units import DAY_MS

BY_AGE, NEVER = -1, 2**60  # values of `accept_after_ms`
# A total outage, and a change that is still growing, get this many times as long.
LONGER = 3
QUARTERS = 4
# Growth is a gain of this share from each quarter of the time to the next.
GROWTH = 1.03

FIELDS = [
    ("away", "?"),
    ("accepting", "i1"),  # a person has called a change normal, which may take this many samples more to show
    ("away_since_ms", "i8"),
]
COLD_FIELDS = [
    ("patience_ms", "i8"),
    ("away_slot", "i8"),
    ("quarters", "f4", (QUARTERS, 2)),  # the sum and the count of the deviations' sizes
    ("reference", "f8", 2),  # a usual value and a value, from which the moments are measured
    ("moments", "f8", 5),  # fading sums of 1, usual, value, usual squared, and usual times value
]


@inline_kernel
def patience_ms(accept_after_ms: int, age_ms: int) -> int:
    return min(DAY_MS, max(age_ms, 1)) if accept_after_ms == BY_AGE else max(accept_after_ms, 1)


@seldom
def begin(state: Any, time_ms: int, value: float, usual: float) -> None:
    state.away_since_ms, state.away_slot, state.quarters[:], state.moments[:] = time_ms, state.slot, 0, 0
    state.reference[0], state.reference[1] = usual, value


@inline_kernel
def is_growing(state: Any) -> bool:
    sizes, growing = state.quarters, True
    for quarter in range(1, QUARTERS):
        growing &= sizes[quarter, 0] * sizes[quarter - 1, 1] > GROWTH * sizes[quarter - 1, 0] * sizes[quarter, 1]
    return growing


@seldom
def is_due(
    state: Any, time_ms: int, accept_after_ms: int, value: float, usual: float, size: float, outage: bool
) -> bool:
    """Take in one sample of a change."""
    patience = patience_ms(accept_after_ms, state.away_since_ms - state.born_ms)
    lasted_ms = max(time_ms - state.away_since_ms, 0)
    if lasted_ms < patience:
        quarter = state.quarters[QUARTERS * lasted_ms // patience]
        quarter[0], quarter[1] = quarter[0] + size, quarter[1] + 1
    old, new, moments = usual - state.reference[0], value - state.reference[1], state.moments
    keep = 1 - min(2 * state.interval_ms / min(patience, DAY_MS), 0.5)
    for index, term in enumerate((1.0, old, new, old * old, old * new)):
        moments[index] = keep * moments[index] + term
    return lasted_ms >= patience * (LONGER if outage or is_growing(state) else 1)


@inline_kernel
def new_normal(state: Any, noise: float) -> tuple[float, float]:
    """The offset and factor that best turn the usual values into those of the change. Noise favours a factor of 1."""
    moments = state.moments
    old, new = moments[1] / moments[0], moments[2] / moments[0]
    variance, covariance = moments[3] / moments[0] - old * old, moments[4] / moments[0] - old * new
    factor = max((covariance + noise * noise) / (variance + noise * noise), 0.0)
    factor = factor if np.isfinite(factor) else 1.0
    return state.reference[1] + new - factor * (state.reference[0] + old), factor
