"""What each kind of receiver is told over an incident's life, against local servers."""

import asyncio
from functools import partial

import aiohttp
import pytest
from msgspec.structs import replace
from yarl import URL

from stream.events import Alert, Incident, Suspect
from stream.kafka.wire import now_ms
from stream.ledger import Ledger, Position
from stream.routes import Route
from stream.settings import Settings
from tests.support.alerting import EVERYTHING, MINUTE_MS, fired, webhook
from tocsin.delivery.alertmanager import Alertmanager
from tocsin.delivery.pagerduty import PagerDuty
from tocsin.delivery.receiver import Freshness, Undelivered
from tocsin.delivery.slack import Slack
from tocsin.delivery.webhook import Webhook, leading_alerts

SETTINGS = Settings(webhook_wait=0, ui_url="http://localhost:8090")
LABELS = {"team": "db", "host": "<!channel>"}


def life():
    times = dict.fromkeys(("started_at", "fired_at", "updated_at"), now_ms() - MINUTE_MS)
    about = {"labels": LABELS, "series": [Suspect("disk", LABELS)], "series_count": 1, "severity": "warning"}
    first = Incident(id="1", state="firing", summary="<!here> " * 500, runbook="https://a.example/|>", **times, **about)
    grown = replace(first, state="updated", updated_at=now_ms(), labels={}, series_count=9, severity="critical")
    return first, grown, replace(grown, state="resolved", ended_at=now_ms(), end_reason="recovered")


def told(kind, route=EVERYTHING, alerts=(), status=200, events=None):
    """A feed is started anew for each event, as after a kill."""
    events = events or life()

    async def tell(url):
        async with aiohttp.ClientSession() as session:
            marks, known = {}, Ledger(Alert)
            common = url, session, Freshness(15 * MINUTE_MS), SETTINGS
            for alert in alerts:
                known.add(alert, Position(0, 0, now_ms()))
            for count in range(1, len(events) + 1):
                read, ledger = partial(dict, {0: count}), Ledger(Incident)
                receiver = kind(*common) if kind is Alertmanager else kind(*common, route, marks, read)
                receiver.alerts_of = partial(leading_alerts, known)
                for offset, event in enumerate(events[:count]):
                    receiver.note(*ledger.add(event, Position(0, offset, now_ms())))
                await receiver.deliver()
                marks = getattr(receiver, "marks", {})

    with webhook() as hook:
        hook.answer = lambda body: status
        asyncio.run(tell(URL(hook.url)))
    return hook.accepted


def test_alertmanager_gets_the_same_labels_however_the_incident_grows():
    [first], [grown], [ended] = told(Alertmanager)
    assert first["labels"] == grown["labels"] == ended["labels"]
    assert first["labels"].items() >= LABELS.items()
    assert (grown["annotations"]["series_count"], ended["annotations"]["end_reason"]) == ("9", "recovered")


def test_a_webhook_gets_the_leading_series_alerts_as_the_incident_opens_and_ends():
    bodies = told(Webhook, alerts=[fired("disk", labels=LABELS), fired("bystander")])
    assert [[one["state"] for one in body["incidents"]] for body in bodies] == [["firing"], ["updated"], ["resolved"]]
    alerts = [[(one["name"], one["state"]) for one in body["alerts"]] for body in bodies]
    assert alerts == [[("disk", "firing")], [], [("disk", "resolved")]]


def test_slack_hears_of_the_start_and_the_end_and_users_text_stays_text():
    first, ended = told(Slack)
    assert (first["text"][:22], ended["text"][:21]) == ("Warning: &lt;!here&gt;", "Resolved (recovered):")
    texts = [block["text"] for block in first["blocks"]]
    chart, runbook = (text["text"] for text in texts if text["type"] != "plain_text")
    assert chart.startswith("<http://localhost:8090/#incident=")
    assert runbook == "<https://a.example/%7C%3E|Runbook>"
    assert max(len(text["text"]) for text in texts) <= 3000


@pytest.mark.parametrize(
    ("choice", "severity"),
    [({}, "warning"), ({"labels": {"team": "d*"}}, "warning"), ({"severity": "error"}, "critical")],
)
def test_pagerduty_gets_one_trigger_and_one_resolve_under_one_key(choice, severity):
    trigger, resolve = told(PagerDuty, Route(name="pager", pagerduty_key="secret", **choice))
    assert resolve == {"routing_key": "secret", "dedup_key": trigger["dedup_key"], "event_action": "resolve"}
    assert (trigger["event_action"], trigger["payload"]["severity"]) == ("trigger", severity)
    assert len(trigger["payload"]["summary"]) == 1024


def test_a_route_for_other_labels_hears_nothing():
    assert told(PagerDuty, Route(name="pager", pagerduty_key="secret", labels={"team": "web"})) == []


def test_a_wrong_pagerduty_key_drops_no_page():
    with pytest.raises(Undelivered, match="400"):
        told(PagerDuty, Route(name="pager", pagerduty_key="wrong"), status=400)


def test_pagerduty_hears_of_an_acknowledgement():
    first, grown, ended = life()
    taken = replace(grown, updated_at=grown.updated_at + 1, acknowledged_by="ana")
    messages = told(PagerDuty, Route(name="pager", pagerduty_key="key"), events=[first, grown, taken, ended])
    assert [message["event_action"] for message in messages] == ["trigger", "acknowledge", "resolve"]
    assert len({message["dedup_key"] for message in messages}) == 1
