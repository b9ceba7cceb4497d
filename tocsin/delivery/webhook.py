"""A JSON webhook."""

from collections.abc import Callable
from typing import Any

import msgspec

from stream.events import Alert, Incident
from stream.ledger import Entry, Ledger, series_of
from tocsin.delivery.feed import Feed

FORMAT_VERSION = 1


class Webhook(Feed):
    kind = "the webhook"
    # The alerts that go with an incident's start or end.
    alerts_of: Callable[[Entry[Incident]], list[Alert]] = staticmethod(lambda _: [])

    def _is_change(self, entry: Entry[Any]) -> bool:
        return True

    def _body(self, entries: list[Entry[Any]]) -> dict[str, Any]:
        alerts, incidents = dict[str, Alert](), list[Incident]()
        for entry in entries:
            if isinstance(event := entry.event, Alert):
                alerts[event.id] = event
                continue
            if event.state == "updated" and event.id not in self._told:
                event = msgspec.structs.replace(event, state="firing")
            incidents.append(event)
            if event.state != "updated":
                alerts |= {alert.id: alert for alert in self.alerts_of(entry)}
        about = {"version": FORMAT_VERSION, "deployment": self._settings.prefix}
        return about | {"alerts": list(alerts.values()), "incidents": incidents}


def leading_alerts(ledger: Ledger[Alert], entry: Entry[Incident]) -> list[Alert]:
    """An alert that outlasts its incident is given as ending with it, since nothing more will be said of it."""
    incident, found = entry.event, []
    leading = set(map(series_of, (*entry.opening.series, *incident.series)))
    for alert in (one.event for one in ledger if one.series in leading):
        if alert.ended_at is None and not entry.is_firing:
            ended_ms = max(incident.ended_at or 0, alert.started_at)
            alert = msgspec.structs.replace(alert, state="resolved", ended_at=ended_ms, end_reason=incident.end_reason)
        if alert.ended_at is None or alert.ended_at >= incident.started_at:
            found.append(alert)
    return found
