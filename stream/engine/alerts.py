"""Alert events: their ids, their culprits and their one-sentence summaries."""

import hashlib
import math
from typing import Any

import msgspec
import numpy as np

from detectors.base import NEW_NORMAL_SAMPLES, Verdicts
from stream.engine import watch
from stream.engine.catalog import Catalog
from stream.events import Alert, Culprit, Scores
from stream.samples import describe, parse_key, series_key

MAX_CULPRITS = 5


def fire(name: str, labels: dict[str, str], kind: Any, started_ms: int, **fields: Any) -> Alert:
    """The id follows from what fired and when, so an alert that is published twice can be recognised."""
    identity = b"%b %b %d" % (series_key(name, labels), kind.encode(), started_ms)
    alert_id = hashlib.sha256(identity).hexdigest()[:16]
    return Alert(id=alert_id, name=name, labels=labels, state="firing", kind=kind, started_at=started_ms, **fields)


def resolve(alert: Alert, ended_ms: int, reason: str, **fields: Any) -> Alert:
    ended_ms = max(ended_ms, alert.started_at)
    return msgspec.structs.replace(alert, state="resolved", ended_at=ended_ms, end_reason=reason, **fields)


def _number(value: float, resolution: float) -> str:
    """With just enough digits to tell apart values that are `resolution` apart."""
    decimals = max(0, -math.floor(math.log10(resolution))) if 0 < resolution < math.inf else 0
    if abs(value) >= 1e15 or decimals > 6:
        digits = max(math.ceil(math.log10(abs(value) or 1)) + decimals, 2)
        return f"{value:.{min(digits, 6 if abs(value) >= 1e15 else 15)}g}"
    return f"{round(value, decimals) + 0.0:.{decimals}f}"


def summarise(name: str, labels: dict[str, str], culprit: Culprit, stuck: bool = False) -> str:
    subject = describe(name, labels) + ("" if culprit.channel == "value" else f" {culprit.channel}")
    if stuck:
        return f"{subject} is stuck at {culprit.value:.15g}"
    width = culprit.upper - culprit.lower
    value = _number(culprit.value, width / 20)
    value = value.rstrip("0").rstrip(".") if "." in value and "e" not in value else value
    band = f"{_number(culprit.lower, width / 3)} to {_number(culprit.upper, width / 3)}"
    if culprit.lower <= culprit.value <= culprit.upper:
        return f"{subject} is {value}, within {band}, but does not move as it usually does"
    return f"{subject} is {value}, expected {band}"


class AnomalyAlerts:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.open: dict[int, Alert] = {}  # by series row

    def announce(self, changes: np.ndarray, verdicts: Verdicts, scores: Scores) -> list[Alert]:
        alerts = []
        for change in changes:
            sample, peak = change["sample"], round(float(change["peak"]), 4)
            series = int(verdicts.frame.series[sample])
            cells = range(scores.first_cell[sample], scores.first_cell[sample + 1])
            if change["kind"] == watch.FIRED:
                culprits = _culprits(cells, int(change["cell"]), bool(change["stuck"]), verdicts, scores)
                name, labels = msgspec.structs.astuple(parse_key(scores.key[sample]))
                alert = self.open[series] = fire(
                    name,
                    labels,
                    "anomaly",
                    int(change["started_ms"]),
                    fired_at=int(scores.time_ms[sample]),
                    peak_score=peak,
                    model=scores.model,
                    channels=culprits,
                    summary=summarise(name, labels, culprits[0], bool(change["stuck"]))
                    + _others(cells, int(change["cell"]), scores),
                )
            else:
                alert = self.open.pop(series)
                culprit = alert.channels[0]
                values = [scores.value[cell] for cell in cells if scores.channel[cell] == culprit.channel]
                stayed = any(abs(value - culprit.value) <= abs(value - culprit.expected) for value in values)
                reason = "new_normal" if stayed and change["age"] >= NEW_NORMAL_SAMPLES else "recovered"
                reason = "suspended" if change["kind"] == watch.SUSPENDED else reason
                alert = resolve(alert, int(change["ended_ms"]), reason, peak_score=peak)
            alerts.append(alert)
        return alerts


def _others(cells: range, first: int, scores: Scores) -> str:
    """An outage of a whole host must not read like that of one metric. Twice the bounds leaves out mere noise."""
    far = sum(
        abs(scores.value[cell] - scores.expected[cell]) > scores.upper[cell] - scores.lower[cell]
        for cell in cells
        if cell != first
    )
    return f"; {far} other {'channel is' if far == 1 else 'channels are'} far off too" if far else ""


def _culprits(cells: range, first: int, stuck: bool, verdicts: Verdicts, scores: Scores) -> list[Culprit]:
    judged = [] if stuck else [cell for cell in cells if np.isfinite(scores.value[cell] + scores.expected[cell])]
    ranked = [first, *sorted(set(judged) - {first}, key=lambda cell: (-verdicts.blame[cell], scores.channel[cell]))]
    total = float(verdicts.blame[ranked].sum())
    culprits = []
    for cell in ranked[:MAX_CULPRITS]:
        value = float(scores.value[cell])
        band = np.nan_to_num([scores.expected[cell], scores.lower[cell], scores.upper[cell]], nan=value)
        expected, lower, upper = band.tolist()
        share = float(verdicts.blame[cell]) / total if total else 1 / len(ranked)
        culprits.append(Culprit(scores.channel[cell], value, expected, lower, upper, math.floor(share * 1000) / 1000))
    return culprits
