"""Incidents, alerts and series as the page takes them, whether from its server or from a report."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import Any

import msgspec

from detectors.time_units import DAY_MS
from stream.events import Alert, Incident, Suspect
from stream.ledger import series_of
from stream.samples import describe
from tocsin.ui.cells import Lines
from tocsin.ui.listing import Known

LEADING_SERIES = 6
# The samples that are charted around an alert or an incident. static/spans.js has the same.
SAMPLES_BEFORE, SAMPLES_AFTER = 150, 60
EARLIER_MS = {"day": DAY_MS, "week": 7 * DAY_MS}
_ONSETS = {"anomaly": "went wrong", "no_data": "fell silent", "limit": "passed a limit", "forecast": "began to run out"}

type Json = dict[str, Any]


def alert_row(alert: Alert, series: str) -> Json:
    return msgspec.structs.asdict(alert) | {"series": series}


def incident_row(incident: Incident, member_count: int) -> Json:
    """Events lag behind its members, since only a doubling makes one. The page shows its count and labels apart."""
    lead, count = incident.series[0], max(incident.series_count, member_count)
    gist = re.sub(r"^[\d,]+ series\b.*?, led by: ", "", incident.summary)
    gist = re.sub(rf"^{incident.series_count:,}(?= series\b)", f"{count:,}", gist)
    gist = gist.replace(describe(lead.name, lead.labels), _briefly(lead, incident), 1)
    row = msgspec.structs.asdict(incident) | {"summary": gist, "series_count": count, "lead": lead}
    return row | {"series": [describe(one.name, one.labels) for one in incident.series]}


def _briefly(series: Suspect | Alert, incident: Incident) -> str:
    return describe(series.name, {label: text for label, text in series.labels.items() if label not in incident.labels})


def series_row(identity: str, series: Suspect, state: str) -> Json:
    return {"id": identity, "name": series.name, "labels": series.labels, "state": state}


def facts_of(known: Known) -> Json:
    return {field: getattr(known, field) for field in ("first_ms", "last_ms", "step_ms", "samples", "model")}


def leaders(incident: Incident) -> dict[str, Suspect]:
    return {series_of(one): one for one in incident.series[:LEADING_SERIES]}


def span_of(event: Alert | Incident) -> tuple[int, float]:
    return event.started_at, math.inf if event.ended_at is None else event.ended_at


def during(incident: Incident, alerts: Collection[Alert]) -> list[Alert]:
    start_ms, end_ms = span_of(incident)
    return [alert for alert in alerts if alert.started_at <= end_ms and span_of(alert)[1] >= start_ms]


def leading_channels(alerts: Sequence[Alert], peaks: Lines, channels: Collection[str]) -> list[str]:
    """Of a series in an incident, given its alerts and its `peaks` in that time. Each is named once."""
    named = [alert.channels[0].channel for alert in alerts if alert.channels]
    return [name for name in dict.fromkeys([*named, *peaks, *channels]) if name in channels]


def timeline(events: Sequence[Incident], alerts: Collection[Alert]) -> list[Json]:
    """From an incident's events, and the alerts of its leading series."""
    first, last = events[0], events[-1]
    steps: list[Json] = [{"at": last.started_at, "kind": "began", "text": "Began"}]
    onsets, ends = defaultdict(list), defaultdict(list)
    for alert in during(last, alerts):
        onsets[alert.started_at, _ONSETS[alert.kind]].append(_briefly(alert, last))
        if alert.ended_at is not None:
            ends[alert.ended_at, alert.end_reason].append(_briefly(alert, last))
    for (at_ms, onset), names in onsets.items():
        steps.append({"at": at_ms, "kind": "alert", "text": f"{', '.join(dict.fromkeys(names))} {onset}"})
    for (at_ms, reason), names in ends.items():
        steps.append({"at": at_ms, "kind": "ended", "text": ", ".join(dict.fromkeys(names)), "end_reason": reason})
    size = f", with {first.series_count:,} series" if first.state == "firing" and first.series_count > 1 else ""
    steps.append({"at": last.fired_at, "kind": "firing", "text": f"The incident fired{size}"})
    for before, event in pairwise(events):
        if changes := "; ".join(_changes(before, event)):
            at_ms = min(event.updated_at, last.ended_at or event.updated_at)
            steps.append({"at": at_ms, "kind": "updated", "text": changes[0].upper() + changes[1:]})
    if last.ended_at is not None:
        steps.append({"at": last.ended_at, "kind": "ended", "text": "The incident", "end_reason": last.end_reason})
    return sorted(steps, key=lambda step: step["at"])


def _changes(before: Incident, event: Incident) -> Iterator[str]:
    if event.series_count > before.series_count:
        yield f"it grew to {event.series_count:,} series"
    if event.series[0] != before.series[0]:
        yield f"the lead went to {_briefly(event.series[0], event)}"
    if event.severity != before.severity:
        yield f"its severity became {event.severity}"
