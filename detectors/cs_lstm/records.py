"""A channel's largest recent errors in each direction. A burst that it has made before is less news than a record."""

from typing import Any

from numba import njit

# An error goes on record a round or two later, so that an incident is not measured against itself.
ROUND_STEPS = 64
FADE = 0.99
# A young channel has no records, but its noise will soon set these.
LEAST_DEVIATIONS = 3.0
# One wild value must not set a record that stands for months.
MOST_GROWTH = 4.0

FIELDS = [("round_errors", "f8", (2, 2)), ("records", "f8", (2, 2))]  # by direction; the latest or the largest first


@njit(cache=True, inline="always")
def compare(state: Any, error: float, spread: float, age: int) -> tuple[float, float]:
    """The error's size over the record, and over the runner-up."""
    side, size = int(error > 0), abs(error)
    least = LEAST_DEVIATIONS * spread
    ratios = size / (max(state.records[side, 0], least) + spread), size / (max(state.records[side, 1], least) + spread)
    state.round_errors[side, 0] = max(state.round_errors[side, 0], size / max(ratios[0] / MOST_GROWTH, 1.0))
    if age % ROUND_STEPS == 0:
        for side in range(2):
            latest, entered = state.round_errors[side, 0], state.round_errors[side, 1]
            if age <= 2 * ROUND_STEPS:
                latest, entered = 0.0, latest
            record, runner_up = FADE * state.records[side, 0], FADE * state.records[side, 1]
            state.records[side, 0], state.records[side, 1] = max(record, entered), max(runner_up, min(record, entered))
            state.round_errors[side, 0], state.round_errors[side, 1] = 0.0, latest
    return ratios


@njit(cache=True, inline="always")
def clear(state: Any) -> None:
    state.round_errors[:], state.records[:] = 0.0, 0.0
