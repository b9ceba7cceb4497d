"""An alert in one sentence, which fits its cause."""

import math
from typing import Any

from detectors.evidence.terms import DISTANCE, LIVELINESS, RELATION, STUCK
from stream.events import Alert, Culprit
from stream.samples import describe, parse_key

UNITS = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000))
ENDINGS = {"recovered": "recovered", "new_normal": "became the new normal", "suspended": "was suspended"}


def _number(value: float, resolution: float) -> str:
    """With just enough digits to tell apart values that are `resolution` apart."""
    decimals = max(0, -math.floor(math.log10(resolution))) if 0 < resolution < math.inf else 0
    if abs(value) >= 1e15 or decimals > 6:
        digits = max(math.ceil(math.log10(abs(value) or 1)) + decimals, 2)
        return f"{value:.{min(digits, 6 if abs(value) >= 1e15 else 15)}g}"
    return f"{round(value, decimals) + 0.0:.{decimals}f}"


def _value(value: float, culprit: Culprit) -> str:
    text = _number(value, (culprit.upper - culprit.lower) / 20)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def _band(culprit: Culprit) -> str:
    return " to ".join(_number(bound, (culprit.upper - culprit.lower) / 3) for bound in (culprit.lower, culprit.upper))


def duration(span_ms: float) -> str:
    unit, unit_ms = next((pair for pair in UNITS if span_ms >= 2 * pair[1]), UNITS[-1])
    return f"{round(span_ms / unit_ms)} {unit}"


def _subject(name: str, labels: dict[str, str], culprit: Culprit) -> str:
    return describe(name, labels) + ("" if culprit.channel == "value" else f" {culprit.channel}")


def _fault(culprit: Culprit, cause: int, usual: Any, alone: bool) -> str:
    value, offset, lasted = _value(culprit.value, culprit), float(usual["offset"]), duration(usual["lasted_ms"])
    if cause == STUCK:
        return f"is stuck at {culprit.value:.15g}"
    if cause == LIVELINESS:
        return f"has become much {'noisier' if offset > 0 else 'quieter'} than usual, around {value}"
    if cause in (DISTANCE, RELATION) and usual["lasted_ms"]:
        normal = (
            "its usual day" if cause == DISTANCE else "its usual levels" if alone else "what its other channels imply"
        )
        normal = "its usual level" if cause == DISTANCE and math.isnan(usual["course"]) else normal
        distance = f"{_value(abs(offset), culprit)} {'above' if offset > 0 else 'below'} {normal}"
        if usual["climbing"]:
            return f"has {'climbed' if offset > 0 else 'fallen'} for {lasted}, and is {distance}"
        return f"has been about {distance} for {lasted}, and is {value}"
    if culprit.lower <= culprit.value <= culprit.upper:
        return f"is {value}, within {_band(culprit)}, but does not move as it usually does"
    if cause == RELATION and not alone:
        return f"is {value}, while its other channels imply {_band(culprit)}"
    return f"is {value}, expected {_band(culprit)}"


def firing(name: str, labels: dict[str, str], culprit: Culprit, cause: int, usual: Any, alone: bool, far: int) -> str:
    """`usual` is what the baseline said of the culprit. `far` others are far off: a whole host is not one metric."""
    others = f"; {far} other {'channel is' if far == 1 else 'channels are'} far off too" if far else ""
    return f"{_subject(name, labels, culprit)} {_fault(culprit, cause, usual, alone)}{others}"


def worse(key: bytes, culprit: Culprit) -> str:
    series, value = parse_key(key), _value(culprit.value, culprit)
    return f"{_subject(series.name, series.labels, culprit)} is now {value}, expected {_band(culprit)}"


def past_limit(name: str, labels: dict[str, str], culprit: Culprit) -> str:
    side = "above" if culprit.value > culprit.expected else "below"
    value = _number(culprit.value, abs(culprit.value - culprit.expected) / 2)
    return f"{_subject(name, labels, culprit)} is {value}, {side} its limit of {culprit.expected:.15g}"


def filling(name: str, labels: dict[str, str], culprit: Culprit, due_ms: float) -> str:
    value, full = _number(culprit.value, abs(culprit.value - culprit.expected) / 10 or 1), f"{culprit.expected:.15g}"
    outlook = f"will reach {full} in about {duration(due_ms)}" if due_ms else f"has reached {full}"
    return f"{_subject(name, labels, culprit)} is {value}, and {outlook}"


def resolved(alert: Alert, worst_ms: int) -> str:
    culprit, lasted = alert.channels[0], duration((alert.ended_at or alert.started_at) - alert.started_at)
    when = f"{duration(worst_ms - alert.started_at)} in" if worst_ms > alert.started_at else "at the start"
    return (
        f"{_subject(alert.name, alert.labels, culprit)} {ENDINGS[alert.end_reason or '']} after {lasted}; at its worst,"
        f" {when}, it was {_value(culprit.value, culprit)}, expected {_band(culprit)}"
    )
