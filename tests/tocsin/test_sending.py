import json
import time

import pytest

from detectors.errors import TocsinError
from stream.settings import Settings
from tests.support.deployment import Deployment
from tocsin.demo_plant import plant_samples
from tocsin.following import event_line, follow_events
from tocsin.sending import STEP_S, native_topic, send


def test_a_speed_holds_samples_back_and_keeps_their_times(bootstrap, tmp_path):
    chunks = [plant_samples(range(start, start + 50), 0) for start in (1_800_000_000, 1_800_000_050)]
    with Deployment(bootstrap, tmp_path) as deployment:
        began = time.monotonic()
        count = send(deployment.settings, deployment.input_topic, chunks, speed=99)
        assert time.monotonic() - began >= 1 - STEP_S
        sent = list(map(json.loads, deployment.raw(deployment.input_topic)))
    assert count == len(sent) == 900
    assert {sample["timestamp"] // 1000 for sample in sent} == set(range(1_800_000_000, 1_800_000_100))


def test_native_samples_are_not_sent_to_a_topic_of_another_format():
    with pytest.raises(TocsinError, match="--topic"):
        native_topic(Settings(input=[{"topics": ["lines"], "format": "influx"}]))


def test_following_drops_repeats_and_strays_and_keeps_names_from_steering_the_terminal(bootstrap, tmp_path):
    firing = {"id": "1", "name": "n", "labels": {}, "state": "firing", "kind": "anomaly", "started_at": 0}
    firing |= {"fired_at": 0, "summary": "[red]\x1b[2J\n is 5"}
    resolved = firing | {"state": "resolved", "ended_at": 1000, "end_reason": "recovered"}
    with Deployment(bootstrap, tmp_path) as deployment:
        deployment.send([firing, b"stray", {"id": 2}, resolved, firing], topic=deployment.topics.alerts)
        events = list(follow_events(deployment.settings, "alerts", wait=False))
        assert list(follow_events(deployment.settings, "alerts", wait=False, only_new=True)) == []
    assert [event_line(event).plain for event in events] == [
        r"1970-01-01T00:00:00Z 1 firing   [red]\x1b[2J\n is 5",
        r"1970-01-01T00:00:01Z 1 resolved [red]\x1b[2J\n is 5 (recovered)",
    ]
