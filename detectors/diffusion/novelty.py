"""How far a channel is from anything it has done before: in its level, in its steps, or in how lively it is.

An error in units of the usual error cannot tell a frequent burst from the first of its kind, and is
smallest when a lively channel goes still. The range that each quantity has kept to tells both.
"""

import numpy as np

from detectors.compiled import lean
from detectors.diffusion.norms import MEMORY

# A range closes this share of its distance to a value outside it. Slowly, or an incident would soon be no news.
LEVEL_GAIN, STEP_GAIN = 0.02, 0.002
# A young range grows faster, though never enough to take in one glitch.
YOUNG_SAMPLES, MOST_GAIN = 8, 0.1
TRUSTED_SAMPLES = 400
RECENT_GAIN, LIVELINESS_GAIN = 0.4, 0.03
# This share of a range's width, outside it, is as surprising as an error of three usual errors.
NOTABLE_SHARE = 0.2
# Added to the widths, or any change of a flat channel would be boundless news.
WIDTH_FLOOR, STEP_FLOOR = 0.2, 0.4
# The cap on each kind bounds how long an incident's evidence takes to fade.
MOST = 6.0
LEVEL_WEIGHT, LIVELINESS_WEIGHT = 0.5, 0.1

NOVELTY_FIELDS = [
    ("recent", "f8"),  # the mean of the last few deviations, from which a step is measured
    ("liveliness", "f8"),  # the mean step of late
    ("level_range", "f8", 2),
    ("step_range", "f8", 2),
    ("liveliness_range", "f8", 2),
]


@lean
def trust(count: float) -> float:
    """From 0 to 1: how much of what a channel does is likely to have been seen in this many values."""
    return count**2 / (count**2 + TRUSTED_SAMPLES**2)


@lean
def _beyond(bounds: np.ndarray, value: float, gain: float, floor: float) -> float:
    """The surprise of a value outside the bounds, which then move towards it."""
    low, high = bounds[0], bounds[1]
    width, outside = high - low, max(value - high, low - value)
    bounds[0] += gain * (value - low) if value < low else width / MEMORY
    bounds[1] += gain * (value - high) if value > high else -width / MEMORY
    return min(np.log1p((outside / (NOTABLE_SHARE * (width + floor))) ** 2), MOST) if outside > 0 else 0.0


@lean
def novelty_of(ranges: np.void, deviation: float) -> float:
    """`deviation` is from the daily profile, in squashed units."""
    count = ranges["count"] + 1
    # Not the network's error: trained on a short history, it is too exact there, and at a loss on any new level.
    step = abs(deviation - ranges["recent"])
    ranges["recent"] += RECENT_GAIN * (deviation - ranges["recent"])
    young = min(YOUNG_SAMPLES / count, MOST_GAIN)
    ranges["liveliness"] += max(LIVELINESS_GAIN, 1 / count) * (step - ranges["liveliness"])
    # Roots, so that half the usual step is about as far from it as twice.
    size, liveliness, gain = np.sqrt(step), np.sqrt(ranges["liveliness"]), max(STEP_GAIN, young)
    ranges["step_range"][0] = 0  # one small step is never news
    if count < 1 / LIVELINESS_GAIN:
        ranges["liveliness_range"][0] = ranges["liveliness_range"][1] = liveliness
    novelty = (
        _beyond(ranges["step_range"], size, gain, STEP_FLOOR)
        + LEVEL_WEIGHT * _beyond(ranges["level_range"], deviation, max(LEVEL_GAIN, young), WIDTH_FLOOR)
        + LIVELINESS_WEIGHT * _beyond(ranges["liveliness_range"], liveliness, gain, WIDTH_FLOOR)
    )
    return novelty * trust(count)
