"""Alertmanager's API v2. It forgets an alert unless told again and again, so nothing need be stored here."""

import re
import time
from typing import Any

import aiohttp
from yarl import URL

from stream.events import Alert, Incident
from stream.kafka.wire import now_ms
from stream.ledger import Entry
from stream.samples import describe
from stream.settings import Settings
from tocsin.delivery import notice
from tocsin.delivery.receiver import BATCH_ALERTS, Freshness, Receiver, Undelivered

# As Prometheus does it.
RESEND_S = 60
VALID_MS = 4 * RESEND_S * 1000
REPEAT_ENDING_MS = 5 * 60_000
ALERT_NAMES = {
    "anomaly": "MetricAnomaly",
    "no_data": "MetricSilent",
    "limit": "MetricLimit",
    "forecast": "MetricFilling",
}

Slot = tuple[str, str, str]  # alerts that share one have the same labels


class Alertmanager(Receiver):
    kind = "Alertmanager"

    def __init__(self, url: URL, session: aiohttp.ClientSession, freshness: Freshness, settings: Settings) -> None:
        super().__init__(url.joinpath("api/v2/alerts"), session, freshness)
        self._settings = settings
        # Alertmanager knows an alert by its labels, so only the latest of each slot may be sent.
        self._latest: dict[Slot, Entry[Any]] = {}
        self._due: set[Slot] = set()
        self._told: set[Slot] = set()
        self._resend_at = 0.0

    def note(self, entry: Entry[Any]) -> None:
        if self._is_news(entry):
            self._latest[_slot(entry)] = entry
            self._due.add(_slot(entry))
        else:
            self._forget(_slot(entry))

    async def deliver(self) -> None:
        if time.monotonic() >= self._resend_at:
            self._resend_at = time.monotonic() + RESEND_S
            self._due |= self._latest.keys()
        for slot in [slot for slot in self._due if not self._is_news(self._latest[slot])]:
            self._forget(slot)
        due = [slot for slot in self._due if not self._freshness.is_held(self._latest[slot])]
        for start in range(0, len(due), BATCH_ALERTS):
            entries = [self._latest[slot] for slot in due[start : start + BATCH_ALERTS] if slot in self._latest]
            self._due -= set(map(_slot, entries))
            self._told |= set(map(_slot, entries))
            try:
                await self._send(entries)
            except Undelivered:
                self._resend_at = 0  # it may come back with nothing
                raise

    def _body(self, entries: list[Entry[Any]]) -> list[dict[str, Any]]:
        return [payload(entry, self._settings, now_ms()) for entry in entries]

    def _is_news(self, entry: Entry[Any]) -> bool:
        if entry.is_firing:
            return True
        is_known = _slot(entry) in self._told or not self._freshness.ended_long_ago(entry)
        return is_known and now_ms() - entry.latest.published_ms < REPEAT_ENDING_MS

    def _forget(self, slot: Slot) -> None:
        self._latest.pop(slot, None)
        self._due.discard(slot)
        self._told.discard(slot)


def _slot(entry: Entry[Any]) -> Slot:
    """Alerts that follow one another share their labels, so that Alertmanager notifies once of a series that flaps."""
    if isinstance(entry.event, Incident):
        return "", "", entry.event.id
    return entry.series, entry.event.kind, entry.event.id if entry.overlaps else ""


def payload(entry: Entry[Any], settings: Settings, wall_ms: int) -> dict[str, Any]:
    """Alertmanager compares `endsAt` with its own clock, so that is in wall time whatever the samples' times are."""
    event, links = entry.event, notice.links(entry, settings)
    labels, annotations = _of_alert(entry) if isinstance(event, Alert) else _of_incident(entry)
    # Other labels would be another alert to Alertmanager, and page again.
    labels |= {"severity": entry.opening.severity, "deployment": settings.prefix}
    for label, text in sorted(entry.opening.labels.items()):
        name = re.sub(r"^(?=\d|$)|[^A-Za-z0-9_]", "_", label)
        while name in labels or name == "alert_id":
            name = f"exported_{name}"
        labels[name] = text
    annotations |= {"summary": event.summary, "id": event.id, "end_reason": event.end_reason}
    annotations["runbook_url"] = links.get("Runbook")
    ends_ms = wall_ms + VALID_MS if entry.is_firing else min(entry.latest.published_ms, wall_ms)
    body = {
        "labels": labels,
        "annotations": {name: str(value) for name, value in annotations.items() if value},
        "startsAt": notice.rfc3339(min(event.started_at, entry.first.published_ms, wall_ms, ends_ms)),
        "endsAt": notice.rfc3339(ends_ms),
    }
    return body | ({"generatorURL": links["Chart"]} if "Chart" in links else {})


def _of_alert(entry: Entry[Alert]) -> tuple[dict[str, str], dict[str, Any]]:
    alert = entry.event
    labels = {"alertname": ALERT_NAMES[alert.kind], "metric": alert.name, "series_id": entry.series}
    return labels | ({"alert_id": alert.id} if entry.overlaps else {}), {
        "series": describe(alert.name, alert.labels),
        "channels": ", ".join(culprit.channel for culprit in alert.channels),
        "peak_score": alert.peak_score,
        "model": alert.model,
    }


def _of_incident(entry: Entry[Incident]) -> tuple[dict[str, str], dict[str, Any]]:
    annotations = {"series": notice.facts(entry)["Look first at"], "series_count": entry.event.series_count}
    annotations["acknowledged_by"] = entry.event.acknowledged_by
    return {"alertname": "MetricIncident", "incident_id": entry.event.id}, annotations
