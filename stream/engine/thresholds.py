"""How much evidence is too much for one series, given the false alerts that it may raise per week.

The peak of each stretch of samples goes into a fading histogram. Above its top tenth the tail is taken as exponential, and
followed out to the allowed rate. Peaks over the threshold are left out of the fit, which is corrected for their absence, so
an incident of any size or length cannot raise it. The fit starts from the model's calibration.

Beside that stands precedent: what happened at this hour on both of the last two days, or of the last two weeks, is no news.
"""

from typing import Any

import numpy as np
from numba import njit

STRETCH = 32  # samples; an excursion shorter than this counts once
TAIL_SHARE = 0.1
WEEK_MS, HOUR_MS = 604_800_000, 3_600_000

BINS, LOWEST, BIN_RATIO = 72, 0.2, 1.1
CENTRES = LOWEST * BIN_RATIO ** (np.arange(BINS) + 0.5)
# The calibration counts for this many stretches towards the level, and this many tail peaks towards the scale.
PRIOR_STRETCHES, PRIOR_PEAKS = 10.0, 10.0
# The tail of heavy-tailed noise still widens a little beyond where it is measured.
MARGIN = 1.15
PRECEDENT_MARGIN = 1.25

FIELDS = [
    ("threshold", "f8"),
    ("stretch_peak", "f8"),
    ("stretch_count", "i8"),
    ("stretch_start_ms", "i8"),
    ("stretch_ms", "f8"),
    ("peaks", "f4", BINS),
    ("hour", "i8"),
    ("hour_peak", "f8"),
    ("precedent", "f8"),
    ("hours", "u1", 2 * 168 + 8),  # the peak of each of the last two weeks' hours, as a bin plus one
]


@njit(cache=True, inline="always")
def _bin(evidence: float) -> int:
    return min(int(np.log(max(evidence, LOWEST) / LOWEST) / np.log(BIN_RATIO)), BINS - 1)


@njit(cache=True)
def _tail_level(peaks: np.ndarray, total: float) -> float:
    wanted = TAIL_SHARE * total
    for index in range(BINS - 1, -1, -1):
        if peaks[index] > wanted:
            return LOWEST * BIN_RATIO ** (index + 1 - wanted / peaks[index])
        wanted -= peaks[index]
    return LOWEST


@njit(cache=True)
def refit(state: Any, prior_level: float, prior_scale: float, alerts_per_week: float) -> None:
    total = state.peaks.sum()
    level = (total * _tail_level(state.peaks, total) + PRIOR_STRETCHES * prior_level) / (total + PRIOR_STRETCHES)
    # A series that has been perfectly still has shown nothing of its tail.
    level = max(level, 0.6 * prior_level)
    # Until the series' pace is known, one sample a minute.
    rate = alerts_per_week * (state.stretch_ms or STRETCH * 60_000.0) / WEEK_MS
    odds = max(TAIL_SHARE / rate, 2.0)
    # The fit looks at least this far out, or a generous budget would leave it nothing to fit.
    cut = max(state.threshold, level + 5 * prior_scale)

    count, excess = 0.0, 0.0
    for index in range(_bin(level), _bin(cut) + 1):
        low, high = CENTRES[index] / np.sqrt(BIN_RATIO), CENTRES[index] * np.sqrt(BIN_RATIO)
        start, end = max(low, level), min(high, cut)
        share = state.peaks[index] * max(end - start, 0.0) / (high - low)
        count, excess = count + share, excess + share * ((start + end) / 2 - level)
    scale = prior_scale
    for _ in range(4):
        unseen = count / max(np.expm1((cut - level) / scale), 4.0)
        scale = (excess + unseen * (cut - level + scale) + PRIOR_PEAKS * prior_scale) / (count + unseen + PRIOR_PEAKS)
    scale = MARGIN * max(scale, 0.5 * prior_scale)
    # A scale known from few peaks may be too small, which makes the tail wider than exponential.
    known = count + 3 * PRIOR_PEAKS
    state.threshold = level + scale * known * (odds ** (1 / known) - 1)


@njit(cache=True, inline="always")
def _around(hours: np.ndarray, hour: int) -> int:
    """An hour either way allows for jobs that start late, and for summer time."""
    return max(hours[(hour - 1) % len(hours)], hours[hour % len(hours)], hours[(hour + 1) % len(hours)])


@njit(cache=True)
def _enter_hour(state: Any, hour: int) -> None:
    hours = state.hours
    hours[state.hour % len(hours)] = _bin(state.hour_peak) + 1
    for skipped in range(state.hour + 1, min(hour, state.hour + len(hours)) + 1):
        hours[skipped % len(hours)] = 0
    state.hour, state.hour_peak = hour, 0.0
    daily = min(_around(hours, hour - 24), _around(hours, hour - 48))
    weekly = min(_around(hours, hour - 168), _around(hours, hour - 336))
    seen = max(daily, weekly)
    state.precedent = PRECEDENT_MARGIN * CENTRES[seen - 1] if seen else 0.0


@njit(cache=True, inline="always")
def current(state: Any, time_ms: int) -> float:
    if time_ms // HOUR_MS != state.hour:
        _enter_hour(state, time_ms // HOUR_MS)
    return max(state.threshold, state.precedent)


@njit(cache=True, inline="always")
def learn(state: Any, time_ms: int, evidence: float, in_old_alert: bool) -> bool:
    """Return whether a stretch has ended, after which the threshold is to be refitted."""
    state.hour_peak = max(state.hour_peak, evidence)
    if not state.stretch_count:
        state.stretch_start_ms, state.stretch_peak = time_ms, 0.0
    state.stretch_peak = max(state.stretch_peak, evidence)
    state.stretch_count += 1
    if state.stretch_count < STRETCH:
        return False
    state.stretch_count = 0
    lasted_ms = (time_ms - state.stretch_start_ms) * STRETCH / (STRETCH - 1)
    pace_ms = state.stretch_ms or lasted_ms
    state.stretch_ms = pace_ms + 0.2 * (min(lasted_ms, 3 * pace_ms) - pace_ms)
    if not in_old_alert:
        # Peaks fade over three weeks, or over a thousand stretches if those take longer.
        state.peaks[:] *= np.float32(1 - min(state.stretch_ms / (3 * WEEK_MS), 0.001))
        state.peaks[_bin(state.stretch_peak)] += 1
    return True
