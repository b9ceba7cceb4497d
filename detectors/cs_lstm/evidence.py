"""From the branches' forecasts to one figure of surprise per channel."""

from typing import Any

import numpy as np
from numba import njit

from detectors.compiled import lean
from detectors.cs_lstm import company, drift, records
from detectors.cs_lstm.plain import CYCLE, EARLY_GAIN, ERROR_TO_DEVIATION, LARGEST, LAST, SLOW, TODAY, clip
from detectors.cs_lstm.settled import LEEWAY, PACE, SHAPE, VIEW, VIEW_SPREAD
from detectors.cs_lstm.trackers import FLOOR, OFFSETS, USUAL_ERRORS

FRESH_STEPS, WARM_UP_STEPS, SHAPE_STEPS = 8, 52, 128
# From Student's scale, as the network gives it, to a standard deviation.
SPREAD_TO_DEVIATION = 1.15
CONTEXT_WEIGHT, MAJOR_WEIGHT, MINOR_WEIGHT = 1.5, 0.6, 0.3
# The mean of the last few errors, and what makes it a number of deviations again.
LEAN_GAIN, LEAN_TO_Z = 0.3, 2.4
# Surprise lingers, so that many mild deviations add up.
LINGER_WEIGHT, LINGER_GAIN, LINGER_LIMIT = 0.2, 0.01, 5.0
# Drift alone is enough to alert on a quiet channel, and ranks below a sharp incident on any other.
DRIFT_EVIDENCE = 11.0
SHOWN_DEVIATIONS = 3.5

STATE = np.dtype(
    [
        ("age", "i8"),
        ("spread", "f8", 2),
        ("mismatch", "f8"),
        ("lean", "f8"),
        ("lingering", "f8"),
        *records.FIELDS,
        *drift.FIELDS,
        *company.FIELDS,
    ]
)


@lean
def _odds(z: float) -> float:
    """Against an error of `z` deviations, under a heavy tail. Evidence is a weighted sum of their logarithms."""
    return 1 + min(z * z, 1e12) / 9


@lean
def _follow(usual: float, value: float, age: int) -> float:
    return usual + min(max(EARLY_GAIN / age, 0.001), 1.0) * (min(value, 3 * usual) - usual)


@lean
def _branch(state: Any, steps: Any, forecast: np.ndarray, step: int, branch: int, value: float) -> tuple[float, float]:
    """The value that a branch expects, and the standard deviation around it."""
    scale, age, leeway = steps.scale[step], steps.age[step], steps.settled[step, LEEWAY]
    expected, present = steps.centre[step] + scale * forecast[step, branch, 0], scale * forecast[step, branch, 1]
    usual = max(state.spread[branch], scale * steps.plain[step, FLOOR]) if age > FRESH_STEPS else present
    state.spread[branch] = _follow(usual, present, age)
    # Around a job, the day's profile knows as much as a branch, which is wary of large steps.
    if leeway and abs(value - steps.settled[step, VIEW]) < abs(value - expected):
        expected = steps.settled[step, VIEW]
    # A branch grows unsure as an incident goes on, which would hide the rest of it. So its spread counts for a quarter,
    # and its long-run mean for the rest.
    return expected, SPREAD_TO_DEVIATION * usual * np.sqrt(np.sqrt(present / usual)) + leeway


@lean
def _plain_odds(steps: Any, step: int, kind: int, value: float, leeway: float) -> float:
    scale = steps.scale[step]
    error = value - steps.centre[step] - scale * steps.plain[step, OFFSETS + kind]
    return _odds(error / (ERROR_TO_DEVIATION * scale * steps.plain[step, USUAL_ERRORS + kind] + leeway))


@lean
def _shape_odds(state: Any, steps: Any, step: int) -> float:
    age, mismatch = steps.age[step], steps.settled[step, SHAPE]
    usual = max(state.mismatch, steps.scale[step] * steps.plain[step, FLOOR]) if age > SHAPE_STEPS else mismatch
    state.mismatch = _follow(usual, mismatch, max(age - SHAPE_STEPS, 1))
    return _odds(4 * min(max(mismatch / usual - 1, 0.0), 10.0))


@njit(cache=True, nogil=True)
def weigh(states: np.ndarray, steps: Any, forecast: np.ndarray, sample_of_cell: np.ndarray, out: Any) -> None:
    """Fill in the verdicts."""
    support = np.zeros(len(sample_of_cell))
    for step in range(len(steps.cell)):
        cell, age = steps.cell[step], steps.age[step]
        state, value = states[out.frame.channel[cell]], clip(out.frame.value[cell], LARGEST)
        if age < state.age:
            records.clear(state)
        state.age = age

        shown, shown_spread = _branch(state, steps, forecast, step, 0, value)
        seasonal, seasonal_spread = _branch(state, steps, forecast, step, 1, value)
        leeway = steps.settled[step, LEEWAY]
        view, view_spread = steps.settled[step, VIEW], steps.settled[step, VIEW_SPREAD] + leeway
        context_z, seasonal_z = (value - shown) / shown_spread, (value - seasonal) / seasonal_spread
        view_z = (value - view) / view_spread
        over_record, over_runner_up = records.compare(state, value - shown, shown_spread, age)
        state.lean += LEAN_GAIN * (clip(context_z, 8.0) - state.lean)
        shape = _shape_odds(state, steps, step)
        if age < WARM_UP_STEPS:
            state.lingering = 0.0
            continue

        record = 1 + min(over_record, 2.0) ** 4
        minor = _odds(view_z) * _odds(LEAN_TO_Z * state.lean) * _odds(3 * over_runner_up) * shape
        for kind in (SLOW, TODAY, CYCLE, LAST):
            minor *= _plain_odds(steps, step, kind, value, leeway)
        evidence = CONTEXT_WEIGHT * np.log(_odds(context_z)) + MAJOR_WEIGHT * np.log(
            _odds(view_z) * record * _odds(seasonal_z)
        )
        evidence += MINOR_WEIGHT * np.log(minor)
        state.lingering += LINGER_GAIN * (min(evidence, LINGER_LIMIT) - state.lingering)
        evidence += LINGER_WEIGHT * state.lingering

        pace = steps.settled[step, PACE]
        drifting = pace and drift.is_drifting(state, view_z, pace)
        if drifting:
            evidence = max(evidence, DRIFT_EVIDENCE)
        # Users see the contextual forecast, unless it has begun to follow a deviation that another view still sees.
        if not drifting and abs(context_z) < SHOWN_DEVIATIONS < abs(seasonal_z):
            shown, shown_spread = seasonal, seasonal_spread
        elif drifting or abs(context_z) < SHOWN_DEVIATIONS < abs(view_z):
            shown, shown_spread = view, view_spread

        sample = sample_of_cell[cell]
        state.has_company |= out.frame.first_cell[sample + 1] - out.frame.first_cell[sample] > 1
        if state.has_company:
            far = _plain_odds(steps, step, SLOW, value, 0.0) * _plain_odds(steps, step, TODAY, value, 0.0)
            evidence, support[cell] = company.among_others(state, evidence, np.log(far), age)
        out.expected[cell], out.spread[cell], out.blame[cell] = shown, shown_spread, evidence
    company.combine(out, support)
