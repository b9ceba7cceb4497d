"""The values that a channel could take: no negative counts, no share above 1 or 100."""

from typing import Any

import numpy as np

from detectors.compiled import inline_kernel

# A fall counts by its ratio, down to this share of the usual value. Below that lies a total outage.
OUTAGE_SHARE = 0.02

FIELDS = [("lowest", "f8"), ("highest", "f8")]


@inline_kernel
def learn(state: Any, value: float) -> None:
    state.lowest = min(state.lowest, value) if state.count else value
    state.highest = max(state.highest, value) if state.count else value


@inline_kernel
def bounds(state: Any) -> tuple[float, float]:
    """A bound holds until a value passes it. A channel that has only been 0 may be anything above."""
    if state.lowest < 0:
        return -np.inf, 0.0 if state.highest <= 0 else np.inf
    return 0.0, np.inf if state.highest > 100 or not state.highest else 100.0 if state.highest > 1 else 1.0


@inline_kernel
def deviation(state: Any, value: float, usual: float, floor: float) -> float:
    """For a quantity, zero is as far from its usual value as can be: a fall counts by its ratio."""
    if state.lowest < 0 or value >= 0.9 * usual:
        return value - usual
    least = max(OUTAGE_SHARE * usual, floor)
    return (usual + least) * np.log((value + least) / (usual + least))
