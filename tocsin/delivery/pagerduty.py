"""PagerDuty's Events API v2: a trigger, an acknowledgement and a resolve under one key."""

from typing import Any

from stream.events import Incident
from stream.ledger import Entry
from tocsin.delivery import notice
from tocsin.delivery.feed import Feed

SUMMARY_CHARACTERS, SOURCE_CHARACTERS = 1024, 255


def _is_acknowledged(entry: Entry[Any]) -> bool:
    return isinstance(entry.event, Incident) and entry.event.acknowledged_by is not None


class PagerDuty(Feed):
    kind = "PagerDuty"
    batch = 1
    # It answers 400 to a wrong key, which is no fault of the page.
    refusals = (413,)

    def _is_change(self, entry: Entry[Any]) -> bool:
        return _is_acknowledged(entry)

    def _done(self, entry: Entry[Any]) -> None:
        was_triggered = entry.event.id in self._told
        super()._done(entry)
        if entry.is_firing and _is_acknowledged(entry) and not was_triggered and not self._earlier_marks:
            self._pending.setdefault(entry.event.id, entry)

    def _body(self, entries: list[Entry[Any]]) -> dict[str, Any]:
        [entry], key = entries, self._route.pagerduty_key
        assert key is not None
        event, prefix, facts = entry.event, self._settings.prefix, notice.facts(entry)
        body = {"routing_key": key.get_secret_value(), "dedup_key": f"{prefix}/{event.id}"}
        if not entry.is_firing:
            return body | {"event_action": "resolve"}
        if _is_acknowledged(entry) and event.id in self._told:
            return body | {"event_action": "acknowledge"}
        payload = {
            "summary": event.summary[:SUMMARY_CHARACTERS],
            "source": facts.get("Where", prefix)[:SOURCE_CHARACTERS],
            "severity": event.severity,
            "timestamp": notice.rfc3339(event.started_at),
            "custom_details": facts,
        }
        links = [{"href": url, "text": title} for title, url in notice.links(entry, self._settings).items()]
        return body | {"event_action": "trigger", "payload": payload, "client": "tocsin", "links": links}
