"""Slack's incoming webhooks."""

from html import escape
from typing import Any
from urllib.parse import quote

from stream.ledger import Entry
from tocsin.delivery import notice
from tocsin.delivery.feed import Feed

SECTION_CHARACTERS = 3000
HEADLINE_CHARACTERS = 1000


class Slack(Feed):
    kind = "Slack"
    batch = 1

    def _body(self, entries: list[Entry[Any]]) -> dict[str, Any]:
        """Users' text goes in plain-text objects, where it can neither mention anyone nor format anything."""
        [entry] = entries
        event = entry.event
        state = event.severity.capitalize() if entry.is_firing else f"Resolved ({event.end_reason})"
        headline = f"{state}: {event.summary}"[:HEADLINE_CHARACTERS]
        details = "\n".join(f"{title}: {text}" for title, text in notice.facts(entry).items())
        texts = [
            {"type": "plain_text", "text": one[:SECTION_CHARACTERS], "emoji": False} for one in (headline, details)
        ]
        for title, url in notice.links(entry, self._settings).items():
            link = f"<{escape(quote(url, safe=':/?#@!$&()*+,;=%'), quote=False)}|{title}>"
            if len(link) <= SECTION_CHARACTERS:
                texts.append({"type": "mrkdwn", "text": link, "verbatim": True})
        blocks = [{"type": "section", "text": text} for text in texts]
        return {"text": escape(headline, quote=False), "mrkdwn": False, "blocks": blocks}
