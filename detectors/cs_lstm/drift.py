"""A slow climb away from the day, which no single sample gives away."""

from typing import Any

from numba import njit

from detectors.cs_lstm.plain import clip

GAIN, ROUND_MINUTES = 0.1, 720

FIELDS = [
    ("drift", "f8"),
    ("drift_steps", "f8"),
    ("drift_lately", "f8"),
    ("drift_before", "f8"),
    ("drifting", "?"),
]


@njit(cache=True, inline="always")
def is_drifting(state: Any, z: float, pace: float) -> bool:
    """Whether the deviation from the settled view keeps its sign, in a channel that does not usually wander."""
    gain = GAIN * min(pace, 1.0)
    state.drift += gain * (clip(z, 8.0) - state.drift)
    if abs(z) < 1:
        state.drift *= 1 - 2 * gain
    state.drift_lately = max(state.drift_lately, abs(state.drift))
    state.drift_steps += pace
    if state.drift_steps >= ROUND_MINUTES:
        state.drift_steps = 0.0
        state.drift_before, state.drift_lately = max(state.drift_lately, 0.95 * state.drift_before, 0.8), 0.0
    if not state.drift_before:
        return False
    # Once it has been reached, it takes a good deal less to keep it, or a slow climb would flap.
    ratio = abs(state.drift) / state.drift_before
    state.drifting = ratio >= (2 if state.drifting else 4)
    return state.drifting
