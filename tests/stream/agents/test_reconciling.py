import time

import pytest

from stream.agents.reconciling import Published, Reconciler
from stream.kafka.wire import now_ms
from stream.layout import Layout
from stream.samples import series_key
from tests.support.alerting import ended, fired, publish
from tests.support.deployment import Deployment

LAYOUT = Layout(2, {series_key("a", {}): 0, series_key("elsewhere", {}): 1, series_key("slow", {}): 0})


@pytest.fixture
def lane(bootstrap, tmp_path):
    """`compare` reads the topic, and returns what the fast lane of partition 0 would then publish."""
    with Deployment(bootstrap, tmp_path, "partitions = 1") as deployment:
        published = Published(deployment.wire, deployment.topics.alerts, LAYOUT)
        reconciler = Reconciler(published, 0, lambda alert: alert.name != "slow")
        reconciler.note_end(10, now_ms() + 1)

        def compare(*open_alerts):
            assert not reconciler.is_due(10)
            deployment.run(published.catch_up())
            assert reconciler.is_due(10)
            return [(alert.id, alert.state, alert.end_reason) for alert in reconciler.corrections(open_alerts)]

        deployment.compare = compare
        yield deployment


def test_of_several_alerts_of_one_series_the_lost_one_ends_and_the_unpublished_one_fires_once(lane):
    kept, lost, unpublished, over = (fired("a", minutes) for minutes in range(1, 5))
    silence = fired("tocsin.input", kind="no_data")
    publish(lane, kept, lost, over, ended(over), over, fired("elsewhere"), fired("slow"), silence)
    with lane.producer() as producer:
        for value in (None, b"stray", b"\x08\x96\x01", b"{}"):
            producer.send(lane.topics.alerts, value, b"key").get()
    open_alerts = kept, unpublished, over, fired("elsewhere", 9)
    assert lane.compare(*open_alerts) == []
    assert lane.compare(*open_alerts) == [
        (lost.id, "resolved", "expired"),
        (silence.id, "resolved", "expired"),
        (unpublished.id, "firing", None),
    ]
    assert lane.compare(*open_alerts) == []


def test_events_that_were_published_after_the_reading_are_not_taken_for_missing(lane):
    ending, beginning = fired("a", 2), fired("a", 1)
    publish(lane, ending)
    assert lane.compare(beginning) == []
    publish(lane, ended(ending), beginning)
    assert lane.compare(beginning) == []


def test_a_lane_waits_until_it_has_repeated_all_that_its_last_owner_may_have_published():
    published = Published(None, "alerts", LAYOUT)
    reconciler, published.read_s = Reconciler(published, 0, bool), time.monotonic() + 1
    reconciler.note_end(5, now_ms() - 1000)
    assert not reconciler.is_due(7)
    reconciler.note_end(10, now_ms() + 1)
    reconciler.note_end(20, now_ms() + 2)
    assert [reconciler.is_due(offset) for offset in (9, 10)] == [False, True]
