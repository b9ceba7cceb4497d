"""The state machine that makes one alert of one fault, and keeps it open until the fault is over.

A series has a few seats for alerts, so that an open one never hides a new fault. A channel holds an alert open in one
of two ways: its baseline says that it is still away, or it has not come back from the step that raised the alert.
"""

from typing import Any

import numpy as np

from detectors.baseline.acceptance import LONGER, patience_ms
from detectors.baseline.level import FOLLOW_SAMPLES
from detectors.compiled import inline_kernel, seldom

SEATS = 3
IDLE, PENDING, FIRING = range(3)
FIRED, RECOVERED, ACCEPTED, SUSPENDED = range(1, 5)
# What a sample says of an alert. A fault that may be ending neither prolongs its alert nor lets it resolve.
CALM, ENDING, WRONG = range(3)
# An alert resolves after this many calm samples and this long; or, in a slow series, after the second pair.
CALM_SAMPLES, CALM_MS = 25, 60_000
SLOW_CALM_SAMPLES, SLOW_CALM_MS = 3, 7_200_000
# A step is undone once this many samples in a row are nearer to where it began.
BACK_SAMPLES = 3
# For this long after a fault, forecasts may still expect it.
WARY_SAMPLES = 2 * FOLLOW_SAMPLES

ALERT = np.dtype(
    [
        ("phase", "i1"),
        ("accepted", "?"),
        ("calm_count", "i4"),
        ("started_ms", "i8"),
        ("last_wrong_ms", "i8"),
        ("calm_since_ms", "i8"),
        ("patience_ms", "i8"),
        ("peak", "f8"),
    ],
    align=True,
)
# A channel's part in one alert, and its worst point.
PART = np.dtype(
    [
        ("anchor", "f8"),  # where it would be without the step, less its usual day
        ("step_ms", "i8"),
        ("step", "f4"),  # 0 once undone
        ("back_count", "i2"),
        ("anchored", "?"),
        ("by_day", "?"),  # the usual day was known at the step
        ("blame", "f4"),
        ("worst", "f4"),  # the largest distance from the expected value
        ("time_ms", "i8"),
        ("value", "f8"),
        ("expected", "f8"),
        ("lower", "f8"),
        ("upper", "f8"),
    ],
    align=True,
)
CHANNEL_FIELDS = [
    ("owner", "i1"),  # the seat, plus one, of the alert that its lasting fault belongs to
    ("wary", "i2"),  # samples for which a return to normal is expected
    ("fine", "f4", 2),  # deviations up to this size, downwards and upwards, have been called fine
    ("fine_still", "?"),  # and so has its being stuck, or a change in its liveliness
]


@inline_kernel
def _anchor(part: Any, usual: Any) -> float:
    return part.anchor + (usual.course if part.by_day else 0.0)


@inline_kernel
def note_step(part: Any, time_ms: int, usual: Any, value: float, expected: float) -> None:
    part.by_day = not np.isnan(usual.course)
    part.anchor = expected - (usual.course if part.by_day else 0.0)
    part.step, part.step_ms, part.back_count, part.anchored = value - expected, time_ms, 0, True


@seldom
def way_back(parts: np.ndarray, usual: Any, value: float) -> float:
    """Of the places where a channel was before its faults, the nearest to the value."""
    nearest = usual.usual
    for part in parts:
        if part.anchored and abs(value - _anchor(part, usual)) < abs(value - nearest):
            nearest = _anchor(part, usual)
    return nearest


@inline_kernel
def follow_step(part: Any, alert: Any, usual: Any, value: float, time_ms: int) -> int:
    if not (value - _anchor(part, usual)) / part.step > 0.5:
        part.back_count += 1
        part.step *= part.back_count < BACK_SAMPLES
        return ENDING
    part.back_count = 0
    if time_ms - part.step_ms >= alert.patience_ms * (LONGER if value == 0 > part.step else 1):
        part.step, alert.accepted = 0.0, True
    return WRONG


@inline_kernel
def begin(alert: Any, time_ms: int, accept_after_ms: int, age_ms: int) -> None:
    alert.phase, alert.accepted, alert.started_ms, alert.peak = PENDING, False, time_ms, 0.0
    alert.patience_ms = patience_ms(accept_after_ms, age_ms)


@inline_kernel
def advance(alert: Any, time_ms: int, verdict: int, policy: Any) -> int:
    """One sample through the state machine. Return the change that it makes, if any."""
    # The series may have been rewound.
    alert.started_ms, alert.last_wrong_ms = min(alert.started_ms, time_ms), min(alert.last_wrong_ms, time_ms)
    if verdict == WRONG:
        alert.calm_count, alert.last_wrong_ms = 0, time_ms
        if alert.phase == PENDING and time_ms - alert.started_ms >= policy.fire_after_ms:
            alert.phase = FIRING
            return FIRED
        return 0
    alert.calm_count = min(alert.calm_count + 1, 2**30)
    if alert.calm_count == 1:
        alert.calm_since_ms = time_ms
    if alert.phase == PENDING:
        alert.phase = PENDING if alert.calm_count < 2 else IDLE
        return 0
    calm_ms, count = time_ms - alert.last_wrong_ms, alert.calm_count
    if policy.resolve_after_ms >= 0:
        over = calm_ms >= policy.resolve_after_ms
    else:
        over = (count >= CALM_SAMPLES and calm_ms >= CALM_MS) or (
            count >= SLOW_CALM_SAMPLES and calm_ms >= SLOW_CALM_MS
        )
    if not over or verdict == ENDING:
        return 0
    alert.phase = IDLE
    return ACCEPTED if alert.accepted else RECOVERED
