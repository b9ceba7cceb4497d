"""What a message to a person says of an incident or an alert, whichever service carries it."""

from datetime import UTC, datetime
from typing import Any

from yarl import URL

from stream.events import Alert, Incident, Suspect
from stream.ledger import Entry
from stream.samples import describe
from stream.settings import Settings

NAMED_SERIES = 5


def suspects(event: Alert | Incident) -> list[Suspect]:
    return [Suspect(event.name, event.labels)] if isinstance(event, Alert) else event.series


def facts(entry: Entry[Any]) -> dict[str, str]:
    event = entry.event
    found = {
        "Where": ", ".join(f"{label}={text}" for label, text in event.labels.items()),
        "Since": rfc3339(event.started_at),
        "Look first at": ", ".join(describe(one.name, one.labels) for one in suspects(event)[:NAMED_SERIES]),
        "Id": event.id,
    }
    return {title: text for title, text in found.items() if text}


def links(entry: Entry[Any], settings: Settings) -> dict[str, str]:
    event, found = entry.event, {}
    if settings.ui_url:
        place = f"series={entry.series}&alert={event.id}" if isinstance(event, Alert) else f"incident={event.id}"
        found["Chart"] = str(URL(str(settings.ui_url)).with_fragment(place))
    return found | ({"Runbook": event.runbook} if event.runbook else {})


def rfc3339(time_ms: int) -> str:
    return datetime.fromtimestamp(max(time_ms, 0) / 1000, UTC).isoformat(timespec="milliseconds")
