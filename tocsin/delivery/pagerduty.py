"""PagerDuty's Events API v2: a trigger and a resolve under one key."""

from typing import Any

from stream.ledger import Entry
from tocsin.delivery import notice
from tocsin.delivery.feed import Feed

SUMMARY_CHARACTERS, SOURCE_CHARACTERS = 1024, 255


class PagerDuty(Feed):
    kind = "PagerDuty"
    batch = 1
    # It answers 400 to a wrong key, which is no fault of the page.
    refusals = (413,)

    def _body(self, entries: list[Entry[Any]]) -> dict[str, Any]:
        [entry], key = entries, self._route.pagerduty_key
        assert key is not None
        event, prefix, facts = entry.event, self._settings.prefix, notice.facts(entry)
        body = {"routing_key": key.get_secret_value(), "dedup_key": f"{prefix}/{event.id}"}
        if not entry.is_firing:
            return body | {"event_action": "resolve"}
        payload = {
            "summary": event.summary[:SUMMARY_CHARACTERS],
            "source": facts.get("Where", prefix)[:SOURCE_CHARACTERS],
            "severity": event.severity,
            "timestamp": notice.rfc3339(event.started_at),
            "custom_details": facts,
        }
        links = [{"href": url, "text": title} for title, url in notice.links(entry, self._settings).items()]
        return body | {"event_action": "trigger", "payload": payload, "client": "tocsin", "links": links}
