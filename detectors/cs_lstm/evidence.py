"""From the branches' forecasts to one figure of surprise per channel."""

from typing import Any

import numpy as np
from numba import njit

from detectors.cs_lstm.plain import EARLY_GAIN, LARGEST
from detectors.cs_lstm.settled import LEEWAY, PACE, SHAPE, VIEW, VIEW_SPREAD
from detectors.cs_lstm.trackers import FLOOR

FRESH_STEPS, WARM_UP_STEPS, SHAPE_STEPS = 8, 52, 128
# Student's scale, as the network gives it, to a standard deviation.
SPREAD_TO_DEVIATION = 1.15
CONTEXT_WEIGHT, SEASONAL_WEIGHT, SETTLED_WEIGHT, SHAPE_WEIGHT = 1.3, 0.4, 0.8, 0.3
# Surprise lingers, so that many mild deviations add up.
LINGER_WEIGHT, LINGER_GAIN = 0.5, 0.03
# Drift alone is enough to alert on a quiet channel, and ranks below a sharp incident on any other.
DRIFT_EVIDENCE, DRIFT_GAIN, DRIFT_ROUND = 6.0, 0.1, 720
SHOWN_DEVIATIONS = 3.5
PEAK_STEPS, QUIET_PEAK, OTHERS_WEIGHT = 32, 3.5, 1.5

STATE = np.dtype(
    [
        ("spread", "f8", 2),
        ("mismatch", "f8"),
        ("drift", "f8"),
        ("drift_steps", "f8"),
        ("drift_lately", "f8"),
        ("drift_before", "f8"),
        ("drifting", "?"),
        ("lingering", "f8"),
        ("has_company", "?"),
        ("peak", "f8"),  # of the evidence in this stretch
        ("was_high", "?"),  # in the one before
        ("usual_peak", "f8"),  # about one stretch in fifty starts a burst above this
    ]
)


@njit(cache=True, inline="always")
def _surprise(z: float) -> float:
    return np.log(1 + min(z * z, 1e12) / 9)


@njit(cache=True, inline="always")
def _follow(usual: float, value: float, age: int) -> float:
    return usual + min(max(EARLY_GAIN / age, 0.001), 1.0) * (min(value, 3 * usual) - usual)


@njit(cache=True, inline="always")
def _is_drifting(state: Any, z: float, pace: float) -> bool:
    """Whether the deviation from the settled view keeps its sign, in a channel that does not usually wander."""
    gain = DRIFT_GAIN * min(pace, 1.0)
    state.drift += gain * (min(max(z, -8.0), 8.0) - state.drift)
    if abs(z) < 1:
        state.drift *= 1 - 2 * gain
    state.drift_lately = max(state.drift_lately, abs(state.drift))
    state.drift_steps += pace
    if state.drift_steps >= DRIFT_ROUND:
        state.drift_steps = 0.0
        state.drift_before, state.drift_lately = max(state.drift_lately, 0.95 * state.drift_before, 0.8), 0.0
    if not state.drift_before:
        return False
    # Once it has been reached, it takes a good deal less to keep it, or a slow climb would flap.
    ratio = abs(state.drift) / state.drift_before
    state.drifting = ratio >= (2 if state.drifting else 4)
    return state.drifting


@njit(cache=True, inline="always")
def _among_others(state: Any, evidence: float, age: int) -> float:
    """The channels of a series share one threshold, so one that often bursts is scaled down, or it would hide the
    rest."""
    usual_peak = max(state.usual_peak, QUIET_PEAK)
    state.peak = max(state.peak, evidence)
    if age % PEAK_STEPS == 0:
        high = state.peak > usual_peak
        # A long incident in a quiet channel counts little more than a short one.
        rise = 1.03 if state.was_high and usual_peak <= 2 * QUIET_PEAK else 1.25
        state.usual_peak = usual_peak * (rise if high else 0.995)
        state.peak, state.was_high = 0.0, high
    return evidence * QUIET_PEAK / usual_peak


@njit(cache=True, nogil=True)
def weigh(states: np.ndarray, steps: Any, forecast: np.ndarray, sample_of_cell: np.ndarray, out: Any) -> None:
    """Fill in the verdicts. A sample's evidence is that of its worst channel, and more if others are surprising too."""
    for step in range(len(steps.cell)):
        cell, scale, age = steps.cell[step], steps.scale[step], steps.age[step]
        state, value = states[out.frame.channel[cell]], min(max(out.frame.value[cell], -LARGEST), LARGEST)
        floor = scale * steps.inputs[step, FLOOR]
        evidence, shown, shown_spread, shown_z = 0.0, 0.0, 0.0, 0.0
        for view in range(3):
            if view < 2:
                expected, present = (
                    steps.centre[step] + scale * forecast[step, view, 0],
                    scale * forecast[step, view, 1],
                )
                # A branch grows unsure as an incident goes on, which would hide the rest of it. So its spread counts
                # for a quarter, and its long-run mean for the rest.
                usual = max(state.spread[view], floor) if age > FRESH_STEPS else present
                spread = SPREAD_TO_DEVIATION * usual * np.sqrt(np.sqrt(present / usual))
                state.spread[view] = _follow(usual, present, age)
            else:
                expected, spread = steps.settled[step, VIEW], steps.settled[step, VIEW_SPREAD]
            if steps.settled[step, LEEWAY]:
                # Around a job, the day's profile knows as much as a branch, which is wary of large steps.
                spread += steps.settled[step, LEEWAY]
                if abs(value - steps.settled[step, VIEW]) < abs(value - expected):
                    expected = steps.settled[step, VIEW]
            z = abs(value - expected) / spread
            evidence += (CONTEXT_WEIGHT, SEASONAL_WEIGHT, SETTLED_WEIGHT)[view] * _surprise(z)
            # Users see the contextual forecast, unless it has begun to follow a deviation that another view still sees.
            if view == 0 or shown_z < SHOWN_DEVIATIONS < z:
                shown, shown_spread, shown_z = expected, spread, z

        mismatch = steps.settled[step, SHAPE]
        usual = max(state.mismatch, floor) if age > SHAPE_STEPS else mismatch
        state.mismatch = _follow(usual, mismatch, max(age - SHAPE_STEPS, 1))
        evidence += SHAPE_WEIGHT * _surprise(4 * min(max(mismatch / usual - 1, 0.0), 10.0))
        if age < WARM_UP_STEPS:
            state.lingering = 0.0
            continue
        state.lingering += LINGER_GAIN * (min(evidence, 4.0) - state.lingering)
        evidence += LINGER_WEIGHT * state.lingering
        pace = steps.settled[step, PACE]
        if pace and _is_drifting(state, (value - expected) / spread, pace):
            evidence = max(evidence, DRIFT_EVIDENCE)
            shown, shown_spread = expected, spread

        sample = sample_of_cell[cell]
        state.has_company |= out.frame.first_cell[sample + 1] - out.frame.first_cell[sample] > 1
        if state.has_company:
            evidence = _among_others(state, evidence, age)
        out.expected[cell], out.spread[cell], out.blame[cell] = shown, shown_spread, evidence

    for sample in range(len(out.evidence)):
        worst, beyond = -1.0, 0.0
        for cell in range(out.frame.first_cell[sample], out.frame.first_cell[sample + 1]):
            if not np.isnan(out.expected[cell]):
                worst, beyond = max(worst, out.blame[cell]), beyond + max(out.blame[cell] - QUIET_PEAK / 2, 0.0)
        if worst >= 0:
            out.evidence[sample] = worst + OTHERS_WEIGHT * np.log1p(beyond - max(worst - QUIET_PEAK / 2, 0.0))
