import asyncio
import re

import aiohttp
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from stream.events import Alert
from stream.kafka.wire import now_ms
from stream.ledger import Ledger, Position
from stream.settings import Settings
from tests.support import programs
from tests.support.alerting import MINUTE_MS, ended, fired, webhook
from tocsin.broker import free_port
from tocsin.delivery import alertmanager, notice
from tocsin.delivery.receiver import Freshness

DEFAULTS = Settings()


@settings(derandomize=True, deadline=None)
@given(
    st.dictionaries(
        st.text(max_size=4) | st.sampled_from(["alertname", "exported_alertname", "a.b", "a_b"]), st.text()
    ),
    st.integers(-(10**9), 10**9),
    st.booleans(),
)
def test_any_series_and_time_make_a_valid_alert_with_all_its_labels(labels, minutes_ago, is_over):
    alert, wall_ms = fired("x", minutes_ago, labels), now_ms()
    [entry] = Ledger(Alert).add(ended(alert) if is_over else alert, Position(0, 0, wall_ms))
    body = alertmanager.payload(entry, DEFAULTS, wall_ms)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) for name in body["labels"])
    assert (body["labels"]["alertname"], sorted(list(body["labels"].values())[5:])) == (
        "MetricAnomaly",
        sorted(labels.values()),
    )
    assert body["startsAt"] <= body["endsAt"]
    assert (body["endsAt"] > notice.rfc3339(wall_ms)) != is_over


def test_it_sends_again_what_fires_and_what_ended_lately_and_nothing_of_a_backlog(monkeypatch):
    monkeypatch.setattr(alertmanager, "RESEND_S", 0)
    again, recent, old, long_over = fired("again", 5), fired("recent"), fired("old", 600), fired("long over", 10)
    events = [(fired("lasting"), 0), (again, 0), (ended(again), 0), (fired("again"), 0), (ended(recent), 0)]
    events += [(old, 0), (ended(old), 0), (fired("held", 600), 0), (long_over, 10), (ended(long_over), 9)]

    async def two_rounds(url):
        async with aiohttp.ClientSession() as session:
            receiver, ledger = (
                alertmanager.Alertmanager(url, session, Freshness(15 * MINUTE_MS), DEFAULTS),
                Ledger(Alert),
            )
            for event, minutes_ago in events:
                for entry in ledger.add(event, Position(0, 0, now_ms() - minutes_ago * MINUTE_MS)):
                    receiver.note(entry)
            await receiver.deliver()
            await receiver.deliver()

    with webhook() as hook:
        asyncio.run(two_rounds(URL(hook.url)))
    states = [sorted((a["labels"]["metric"], "end_reason" in a["annotations"]) for a in body) for body in hook.accepted]
    assert states == 2 * [[("again", False), ("lasting", False), ("recent", True)]]


def test_a_real_alertmanager_keeps_apart_the_alerts_that_a_series_has_open_at_once(tmp_path):
    port, config, topic = free_port(), tmp_path / "alertmanager.yml", []
    config.write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]")
    first, second, third, fourth = (fired("pump", minutes, {"alert_id": "mine"}) for minutes in (4, 3, 2, 1))

    async def restart_and_deliver():
        async with aiohttp.ClientSession() as session:
            url, ledger = URL(f"http://127.0.0.1:{port}"), Ledger(Alert)
            receiver = alertmanager.Alertmanager(url, session, Freshness(15 * MINUTE_MS), DEFAULTS)
            for event, published_ms in topic:
                receiver.note(*ledger.add(event, Position(0, 0, published_ms)))
            await receiver.deliver()

    with programs.alertmanager(port, tmp_path / "data", config) as firing:
        for event, open_alerts in [
            (first, [first]),
            (second, [first, second]),
            (ended(second), [first]),
            (third, [first, third]),
            (ended(first), [third]),
            (ended(third), []),
            (fourth, [fourth]),
        ]:
            topic.append((event, now_ms()))
            asyncio.run(restart_and_deliver())
            assert sorted(one["annotations"]["id"] for one in firing()) == sorted(alert.id for alert in open_alerts)
        assert "alert_id" not in firing()[0]["labels"]
