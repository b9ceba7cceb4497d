"""How much evidence is too much for one series, given the false alerts that it may raise per week.

The peak of each stretch of samples goes into a fading histogram. Above its top fifth the tail is taken as exponential,
and followed out to the allowed rate; the fit starts from a prior. An incident counts once however long
it lasts, and not at all if it is far out, so incidents do not raise the threshold. Only bursts that come several times
a day do: those are the series' own.
"""

from typing import Any

import numpy as np

from detectors.compiled import inline_kernel, seldom
from detectors.time_units import DAY_MS, WEEK_MS

STRETCH = 32  # samples
# The shares of the peaks that lie above the prior's level, and that a series' tail is fitted to.
TAIL_SHARE, FITTED_SHARE = 0.1, 0.22
# The prior: about one peak in ten is above this level, by this much on average.
PRIOR_LEVEL, PRIOR_SCALE = 4.75, 1.1
# The worst of many channels is worse than one alone: by this many scales for each factor e.
WIDTH_SHARE = 1.45
# A slower series is held to the rate per sample of one with this interval.
SLOWEST_INTERVAL_MS = 60000.0

BINS, LOWEST, BIN_RATIO = 72, 0.2, 1.1
CENTRES = LOWEST * BIN_RATIO ** (np.arange(BINS) + 0.5)
# The prior counts for this many stretches towards the level, and this many tail peaks towards the scale.
PRIOR_STRETCHES, PRIOR_PEAKS = 10.0, 0.1
YOUNG_PEAKS, KNOWN_STRETCHES = 20.0, 100.0
# The tail of heavy-tailed noise still widens a little beyond where it is measured.
MARGIN = 1.25
# That of bursts widens much further: by this many times its scale's excess over this.
HEAVY_MARGIN, HEAVY_SCALE = 0.6, 0.55
# No one peak counts for more than this many scales.
CAP_SCALES = 1.6
# Channels that jump together add up, so the scale that is heavy grows with this power of the width, and the level at
# which an excursion begins by this much for each factor e.
HEAVY_WIDTH, HIGH_WIDTH = 0.75, 7.0
# Beyond this multiple of the fitted threshold, a peak is an incident.
FAR_OUT = 1.65
# However far out, peaks are bursts that belong to the series once there are this many more than so many a
# day, or than this share of the stretches.
SPARE_INCIDENTS, INCIDENTS_PER_DAY, BURST_SHARE = 1.5, 2.5, 0.04
LONGEST_EXCURSION = 45  # stretches
# Peaks fade over this long, or over this many stretches if those take longer.
FADE_MS, FADE_STRETCHES = 10 * DAY_MS, 430
BURST_MARGIN = 1.15

FIELDS = [
    ("threshold", "f8"),
    ("level", "f8"),
    ("fitted", "f8"),
    ("high", "f8"),  # a stretch that peaks above this is part of an excursion
    ("excursion_peak", "f8"),
    ("excursion_length", "i8"),
    ("stretch_peak", "f8"),
    ("stretch_count", "i8"),
    ("stretch_start_ms", "i8"),
    ("stretch_ms", "f8"),
]
COLD_FIELDS = [("peaks", "f4", BINS)]


@inline_kernel
def bin_of(evidence: float) -> int:
    return min(int(np.log(max(evidence, LOWEST) / LOWEST) / np.log(BIN_RATIO)), BINS - 1)


@seldom
def _exceeded_by(peaks: np.ndarray, count: float) -> float:
    """The evidence that this many of the peaks exceed."""
    for index in range(BINS - 1, -1, -1):
        if peaks[index] > count:
            return LOWEST * BIN_RATIO ** (index + 1 - count / peaks[index])
        count -= peaks[index]
    return LOWEST


@seldom
def _tail_scale(peaks: np.ndarray, level: float, ceiling: float, prior_scale: float) -> tuple[float, float]:
    """The mean excess over `level`, in which no one peak counts for much, and the number of peaks behind it."""
    scale, count = prior_scale, 0.0
    for _ in range(3):
        count, excess = 0.0, 0.0
        for index in range(bin_of(level), bin_of(ceiling) + 1):
            low, high = CENTRES[index] / np.sqrt(BIN_RATIO), CENTRES[index] * np.sqrt(BIN_RATIO)
            start = max(low, level)
            share = peaks[index] * max(high - start, 0.0) / (high - low)
            count, excess = count + share, excess + share * min((start + high) / 2 - level, CAP_SCALES * scale)
        scale = (excess / -np.expm1(-CAP_SCALES) + PRIOR_PEAKS * prior_scale) / (count + PRIOR_PEAKS)
    return scale, count


@seldom
def refit(state: Any, width: int, alerts_per_week: float) -> None:
    prior_level, prior_scale = PRIOR_LEVEL + WIDTH_SHARE * PRIOR_SCALE * np.log(width), PRIOR_SCALE
    peaks, total = state.peaks, state.peaks.sum()
    # A young series has no top fifth to speak of, so its tail starts lower down.
    share = min(max(YOUNG_PEAKS / (total + PRIOR_STRETCHES), FITTED_SHARE), 0.5)
    start = prior_level - prior_scale * np.log(share / TAIL_SHARE)
    level = (total * _exceeded_by(peaks, share * total) + PRIOR_STRETCHES * start) / (total + PRIOR_STRETCHES)
    state.level = level
    # Peaks that run higher than the prior's also spread wider, and their height is known much sooner.
    expected_scale = prior_scale * min(max(level / max(start, LOWEST), 0.7), 2.0) ** 2 / MARGIN
    ceiling = FAR_OUT * max(state.fitted, level + 3 * prior_scale)
    scale, count = _tail_scale(peaks, level, ceiling, expected_scale)
    # Until the series' pace is known, one sample a minute. A slow series could afford so many alerts per sample that
    # they would come from the bulk of its peaks rather than their tail, so it is held to the rate of a faster one.
    rate = alerts_per_week * min(state.stretch_ms or STRETCH * 60_000.0, STRETCH * SLOWEST_INTERVAL_MS) / WEEK_MS
    # A scale known from few peaks may be too small, which makes the tail wider than exponential.
    known = count + 35
    scale = MARGIN * scale + HEAVY_MARGIN * max(scale - HEAVY_SCALE * width**HEAVY_WIDTH, 0.0)
    state.fitted = level + scale * known * (max(share / rate, 2.0) ** (1 / known) - 1)
    # Where the fitted peaks are all bursts, their tail ends much sooner than an exponential one.
    if level > 3 * prior_level and total > KNOWN_STRETCHES:
        state.fitted = min(state.fitted, 1.25 * _exceeded_by(peaks, 0.02 * total))
    # A young series gets no less than the prior's threshold, and an old one its level: it may have hidden its tail.
    doubt = KNOWN_STRETCHES / (total + KNOWN_STRETCHES)
    state.fitted = max(state.fitted, prior_level + doubt * prior_scale * np.log(max(TAIL_SHARE / rate, 1.0)))
    most_incidents = (rate + min(INCIDENTS_PER_DAY * state.stretch_ms / DAY_MS, BURST_SHARE)) * total + SPARE_INCIDENTS
    state.threshold = max(state.fitted, BURST_MARGIN * _exceeded_by(peaks, most_incidents))
    state.high = max(level, prior_level + HIGH_WIDTH * np.log(width), 0.45 * state.threshold)


@seldom
def _end_stretch(state: Any, time_ms: int) -> None:
    lasted_ms = max(time_ms - state.stretch_start_ms, 1) * STRETCH / (STRETCH - 1)
    pace_ms = state.stretch_ms or lasted_ms
    state.stretch_ms = pace_ms + 0.2 * (min(lasted_ms, 3 * pace_ms) - pace_ms)
    kept = np.float32(1 - min(state.stretch_ms / FADE_MS, 1 / FADE_STRETCHES))
    for index in range(BINS):
        state.peaks[index] *= kept
    # A run of high stretches is one excursion. It is counted when it ends, or it would raise its own threshold.
    high = state.stretch_peak > state.high
    if state.excursion_length and (not high or state.excursion_length >= LONGEST_EXCURSION):
        state.peaks[bin_of(state.excursion_peak)] += 1
        state.excursion_length, state.excursion_peak = 0, 0.0
    if high:
        state.excursion_length += 1
        state.excursion_peak = max(state.excursion_peak, state.stretch_peak)
    else:
        state.peaks[bin_of(state.stretch_peak)] += 1


@inline_kernel
def learn(state: Any, time_ms: int, evidence: float) -> bool:
    """Return whether a stretch has ended, after which the threshold is to be refitted."""
    if not state.stretch_count:
        state.stretch_start_ms, state.stretch_peak = time_ms, 0.0
    # What has a precedent says nothing about the other hours.
    if state.precedent < state.fitted or evidence < state.level or evidence > state.precedent:
        state.stretch_peak = max(state.stretch_peak, evidence)
    state.stretch_count = (state.stretch_count + 1) % STRETCH
    if state.stretch_count:
        return False
    _end_stretch(state, time_ms)
    return True
