"""The evidence of one sample against its forecast and its baseline.

Errors are measured in the channel's own usual error, so neither the detector nor its training moves the evidence's
scale, and a model needs no calibration.
"""

from typing import Any

import numpy as np

from detectors.baseline.scale import EARLY_GAIN, ERROR_TO_DEVIATION
from detectors.compiled import clip, inline_kernel, seldom
from detectors.evidence import extremes
from detectors.evidence.extremes import FIRST, PEAK
from detectors.evidence.terms import ERROR, LEAN, ODDNESS, RECORD, TODAY

# Long-run means forget at this rate, and take in no more than this many times themselves.
USUAL_GAIN, USUAL_CLIP = 0.001, 4.0
# A detector grows unsure as an incident goes on, which would hide the rest of it. So its spread counts by this power.
SPREAD_POWER = 0.45
# Errors of fewer deviations than this say little.
PLAIN_DEVIATIONS = 3.0
# A young channel's forecast errors are doubted by half at this many samples, and its distances at this many.
YOUNG_SAMPLES, YOUNG_DISTANCE_SAMPLES = 18.0, 50.0
# At a time of day whose error is over this many times the day's, this share of the excess is allowed for.
RESTLESS_ERRORS, LEEWAY_SHARE = 2.0, 0.75
# A round may raise the record of errors by this factor, and beating it by more than the second says nothing more.
RECORD_GROWTH, MOST_OVER_RECORD = 4.0, 2.5
ROUND_SAMPLES = 1440.0
# The mean of the last few errors, each up to this many deviations.
LEAN_GAIN, MOST_LEAN = 0.3, 8.0
# The deviations that 1 stands for: in that mean, and in oddness above its usual, which counts up to this.
LEAN_DEVIATIONS, ODD_DEVIATIONS, MOST_ODDNESS = 2.4, 4.0, 10.0

FIELDS = [
    ("error", "f4"),  # long-run means, like the next two; the first two at a time of day whose shape is 1
    ("spread", "f4"),
    ("oddness", "f4"),
    ("odd_count", "i4"),
    ("lean", "f4"),
    ("round_left", "i4"),
    ("rounds", "i4"),
    ("record", "f4", 2),  # by side
    ("records", "f4", (2, extremes.SIZE)),
]


@inline_kernel
def _odds(deviations: float) -> float:
    """Against an error of this size, under a heavy tail, as a logarithm."""
    return np.log(np.float32(1 + min((deviations / PLAIN_DEVIATIONS) ** 2, 1e12)))


@inline_kernel
def _follow(usual: float, value: float, count: int) -> float:
    return usual + min(max(EARLY_GAIN / count, USUAL_GAIN), 1.0) * (min(value, USUAL_CLIP * usual) - usual)


@inline_kernel
def _leeway(usual: Any) -> float:
    excess = usual.today_error - RESTLESS_ERRORS * usual.day_error
    return LEEWAY_SHARE * excess if excess > 0 else 0.0


@seldom
def _end_round(state: Any, usual: Any) -> None:
    least = PLAIN_DEVIATIONS * max(ERROR_TO_DEVIATION * state.error, usual.floor)
    for side in range(2):
        own = state.records[side]
        extremes.end_round(own, least, RECORD_GROWTH * max(own[FIRST], least), state.rounds)
        state.record[side] = extremes.blend(own, least, 0.5)
    state.rounds, state.round_left = state.rounds + 1, extremes.round_length(usual.age, ROUND_SAMPLES)


@inline_kernel
def of_forecast(
    state: Any, usual: Any, error: float, spread: float, oddness: float, weights: np.ndarray
) -> tuple[float, float]:
    """Return the evidence, and the standard deviation that it grants the error."""
    shape, age = usual.shape, usual.age
    floor, size, spread, side = usual.floor / shape, abs(error) / shape, spread / shape, int(error > 0)
    if age == 1 or not state.spread:
        state.error, state.spread, state.oddness, state.odd_count = usual.noise / shape, spread, 0.0, 0
        state.lean, state.rounds, state.round_left, state.records[:] = 0.0, 0, 0, 0.0
    if state.round_left <= 0:
        _end_round(state, usual)
    usual_error, usual_spread = max(state.error, floor), max(state.spread, floor)
    deviation = ERROR_TO_DEVIATION * usual_error * shape * np.float32(spread / usual_spread) ** np.float32(SPREAD_POWER)
    deviation = deviation * (1 + YOUNG_SAMPLES / (age + 1)) + _leeway(usual)
    # The first error is not all that is known of a channel.
    state.error, state.spread = _follow(usual_error, size, age + 4), _follow(usual_spread, spread, age + 4)
    state.records[side, PEAK] = max(state.records[side, PEAK], size)
    state.round_left -= 1
    state.lean += LEAN_GAIN * (clip(error / deviation, MOST_LEAN) - state.lean)

    over_record = min(abs(error) / (state.record[side] * shape + deviation), MOST_OVER_RECORD)
    evidence = weights[ERROR] * _odds(error / deviation) + weights[RECORD] * _odds(PLAIN_DEVIATIONS * over_record**2)
    evidence += weights[LEAN] * _odds(LEAN_DEVIATIONS * state.lean)
    if oddness:
        state.odd_count = min(state.odd_count + 1, 2**30)
        usual_oddness = state.oddness or oddness
        evidence += weights[ODDNESS] * _odds(ODD_DEVIATIONS * min(max(oddness / usual_oddness - 1, 0.0), MOST_ODDNESS))
        state.oddness = _follow(usual_oddness, oddness, state.odd_count)
    return evidence, deviation


@inline_kernel
def of_distance(usual: Any, value: float, weights: np.ndarray) -> tuple[float, float]:
    """Return the evidence, and the distance from the baseline by which channels back each other up."""
    scale, leeway = ERROR_TO_DEVIATION * (1 + YOUNG_DISTANCE_SAMPLES / (usual.age + 1)), _leeway(usual)
    level = today = _odds((value - usual.level) / (scale * max(usual.level_error, usual.floor) + leeway))
    if not np.isnan(usual.today):
        today = _odds((value - usual.today) / (scale * max(usual.day_error, usual.floor) + leeway))
    return weights[TODAY] * today, level + today
