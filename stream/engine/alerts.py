"""Alert events: their ids and their culprits."""

import hashlib
import math
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detectors.base import Forecasts
from detectors.evidence.terms import STUCK
from stream.engine import summaries
from stream.engine.alert_state import ACCEPTED, FIRED, RECOVERED, SUSPENDED
from stream.engine.catalog import Catalog
from stream.engine.seats import Changes
from stream.events import Alert, Culprit, Scores
from stream.rules import Policy
from stream.samples import parse_key, series_key

MAX_CULPRITS = 5
END_REASONS = {RECOVERED: "recovered", ACCEPTED: "new_normal", SUSPENDED: "suspended"}


class _Change(NamedTuple):
    kind: int
    sample: int
    seat: int
    cell: int
    cause: int
    started_ms: int
    ended_ms: int
    parts: int
    peak: float


def identify(subject: bytes, kind: str, started_ms: int, channel: str = "") -> str:
    """The id follows from what fired and when, so an alert that is published twice can be recognised."""
    identity = b"%b %b %d" % (subject, kind.encode(), started_ms) + (channel and f" {channel}").encode()
    return hashlib.sha256(identity).hexdigest()[:16]


def fire(
    name: str, labels: dict[str, str], kind: Any, started_ms: int, policy: Policy, channel: str = "", **fields: Any
) -> Alert:
    fields |= {"severity": policy.severity, "runbook": policy.runbook}
    alert_id = identify(series_key(name, labels), kind, started_ms, channel)
    return Alert(id=alert_id, name=name, labels=labels, state="firing", kind=kind, started_at=started_ms, **fields)


def resolve(alert: Alert, ended_ms: int, reason: str, **fields: Any) -> Alert:
    ended_ms = max(ended_ms, alert.started_at)
    return msgspec.structs.replace(alert, state="resolved", ended_at=ended_ms, end_reason=reason, **fields)


class AnomalyAlerts:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.open: dict[int, dict[int, Alert]] = {}  # by series row and seat

    def drop(self, series: int, seat: int) -> Alert:
        alert = self.open[series].pop(seat)
        if not self.open[series]:
            del self.open[series]
        return alert

    def announce(self, changes: Changes, forecasts: Forecasts, blame: np.ndarray, scores: Scores) -> list[Alert]:
        alerts, first = [], 0
        for change in map(_Change._make, changes.events.tolist()):
            series, parts = int(forecasts.frame.series[change.sample]), slice(first, first := first + change.parts)
            if change.kind == FIRED:
                seats = self.open.setdefault(series, {})
                policy = self._catalog.channel_policy(forecasts.frame.channel[change.cell])
                alerts.append(seats.setdefault(change.seat, _fired(change, forecasts, blame, scores, policy)))
            else:
                alerts.append(
                    self._ended(
                        self.drop(series, change.seat), change, changes.parts[parts], changes.part_channels[parts]
                    )
                )
        return alerts

    def _ended(self, alert: Alert, change: _Change, parts: np.ndarray, rows: np.ndarray) -> Alert:
        """Each channel is shown at its own worst, and blamed for its share of the whole alert."""
        alert = resolve(alert, change.ended_ms, END_REASONS[change.kind], peak_score=round(change.peak, 4))
        names = [self._catalog.names.channels[row] for row in rows]
        ranked = sorted(range(len(names)), key=lambda index: (-parts["blame"][index], names[index]))
        if ranked:
            points = parts[["value", "expected", "lower", "upper", "blame"]].tolist()
            alert.channels = _culprits([(names[index], *points[index]) for index in ranked])
            alert.summary = summaries.resolved(alert, int(parts["time_ms"][ranked[0]]))
        return alert


def _fired(change: _Change, forecasts: Forecasts, blame: np.ndarray, scores: Scores, policy: Policy) -> Alert:
    sample, lead = change.sample, change.cell
    cells = range(scores.first_cell[sample], scores.first_cell[sample + 1])
    others = [cell for cell in cells if cell != lead and np.isfinite(scores.value[cell] + scores.expected[cell])]
    # Twice the bounds leaves out mere noise.
    far = sum(abs(scores.value[at] - scores.expected[at]) > scores.upper[at] - scores.lower[at] for at in others)
    ranked = [lead, *sorted(others * (change.cause != STUCK), key=lambda cell: (-blame[cell], scores.channel[cell]))]
    columns = scores.value, scores.expected, scores.lower, scores.upper, blame
    culprits = _culprits([(scores.channel[cell], *(float(column[cell]) for column in columns)) for cell in ranked])
    name, labels = msgspec.structs.astuple(parse_key(scores.key[sample]))
    return fire(
        name,
        labels,
        "anomaly",
        change.started_ms,
        policy,
        fired_at=int(scores.time_ms[sample]),
        peak_score=round(change.peak, 4),
        model=scores.model,
        channels=culprits,
        summary=summaries.firing(name, labels, culprits[0], change.cause, forecasts.usual[lead], not others, far),
    )


def _culprits(ranked: list[tuple[Any, ...]]) -> list[Culprit]:
    """From each channel's name, value, band and blame."""
    total = sum(blame for *_, blame in ranked)
    return [
        Culprit(*fields, blame=math.floor((blame / total if total else 1 / len(ranked)) * 1000) / 1000)  # type: ignore[misc]
        for *fields, blame in ranked[:MAX_CULPRITS]
    ]
