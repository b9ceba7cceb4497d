"""One deployment, started again and again under other rules, or without its state."""

import re
import signal
from itertools import count

import psutil
from aiokafka.structs import TopicPartition

from stream.agents.score_state import FAST, SLOW, ScoreState
from stream.kafka.log import decode_record
from stream.log_records import Tick
from tests.support.deployment import Deployment, wait_for
from tests.support.oracle import assert_as_replayed, message
from tests.support.traffic import Traffic

SLOW_RULE = '[{"name": "slow", "detector": "curriculum"}]'


def messages(steps, name="m", series_count=24):
    return [message(series, step, name) for step in steps for series in range(series_count)]


def lanes_of(deployment):
    commits = deployment.committed(deployment.topics.samples)
    return [ScoreState.of(commit).lanes for _, commit in sorted(commits.items())]


def test_a_slow_detector_that_comes_and_goes_moves_no_series_and_delays_none(bootstrap, tmp_path):
    with Deployment(
        bootstrap, tmp_path, 'partitions = 2\ncheckpoint_every = "0s"\nsession_timeout = "4s"'
    ) as deployment:
        deployment.send(messages(range(155)))
        first = deployment.start()
        deployment.events("scores", 24 * 155)
        assert first.stop() == 0

        second = deployment.start(TOCSIN_RULE=SLOW_RULE).wait_until_ready()
        [pid] = re.findall(r"worker started.*detector='curriculum'.*pid=(\d+)", second.log)
        worker = psutil.Process(int(pid))
        worker.suspend()
        deployment.send(messages(range(100), "slow", 4))
        deployment.send(messages(range(155, 300)))
        assert assert_as_replayed(deployment, messages(range(300))) == (0, 0)
        assert deployment.events("scores", name="slow", warming_up=False) == []
        wait_for(lambda: all(own[SLOW].published < own[FAST].published for own in lanes_of(deployment)), "a commit")

        # The next owner takes up each lane where it was.
        second.stop(signal.SIGKILL)
        worker.kill()
        third = deployment.start(TOCSIN_RULE=SLOW_RULE)
        wait_for(lambda: len(distinct(deployment, "slow")) == 400, "the slow series")
        assert third.metric("tocsin_series") == 28

        # An idle lane's checkpoint does not keep all the later ones of a busy lane.
        idle, steps = lanes_of(deployment), count(step=200)

        def has_moved_on():
            first = next(steps)
            deployment.send(messages(range(first, first + 200), "busy", 8), partition=0)
            deployment.events("scores", 8 * (first + 200), name="busy")
            return all(
                now[SLOW].checkpoint != was[SLOW].checkpoint
                for was, now in zip(idle, lanes_of(deployment), strict=True)
            )

        wait_for(has_moved_on, "the idle lanes to checkpoint", 90)
        assert third.stop() == 0

        deployment.send(messages(range(300, 400)))
        last = deployment.start()
        assert_as_replayed(deployment, messages(range(400)))
        assert not any("checkpoint lost" in instance.log for instance in (third, last))
        assert deployment.events("rejected") == deployment.events("alerts", kind="no_data") == []


def distinct(deployment, name):
    return {(one["labels"]["n"], one["timestamp"]) for one in deployment.events("scores", name=name)}


def test_after_a_kill_and_a_change_of_rules_the_alerts_topic_agrees_with_the_engines(bootstrap, tmp_path):
    """The input ends during an incident of each series. The change hides two, and shows a third as it goes on."""
    names = "kept", "ignored", "tolerated", "revealed"
    before = '[{"name": "revealed", "min_deviation": 1e6}]'
    after = '[{"name": "tolerated", "min_deviation": 1e6}, {"name": "ignored", "ignore": true}]'
    with Deployment(bootstrap, tmp_path, 'partitions = 2\nsession_timeout = "4s"') as deployment:
        first = deployment.start(TOCSIN_RULE=before).wait_until_ready()
        deployment.send([message(0, step, name) for step in range(157) for name in names], partition=0)
        deployment.events("scores", 4 * 157)
        wait_for(lambda: len(deployment.firing()) == 3, "the alerts")
        was, ends = deployment.firing(), deployment.end_offsets(deployment.topics.samples)
        wait_for(
            lambda: all(one.offset >= ends[n] for n, one in deployment.committed(deployment.topics.samples).items()),
            "the commit",
        )
        first.stop(signal.SIGKILL)

        deployment.start(TOCSIN_RULE=after)
        wait_for(lambda: sorted(one["name"] for one in deployment.firing().values()) == ["kept"], "it", 90)
        expired = deployment.events("alerts", end_reason="expired")
        assert sorted(was[alert["id"]]["name"] for alert in expired) == ["ignored", "tolerated"]

        deployment.send([message(0, step, name) for step in range(157, 250) for name in names], partition=0)
        deployment.events("alerts", 1, name="revealed", state="resolved")
        wait_for(lambda: not deployment.firing(), "every alert to end")
        assert deployment.events("alerts", name="kept", state="resolved")[-1]["end_reason"] == "recovered"


def test_an_alert_ends_when_its_checkpoint_and_its_samples_are_gone(bootstrap, tmp_path):
    with Deployment(bootstrap, tmp_path, "partitions = 1") as deployment:
        deployment.send(messages(range(157), series_count=1))
        first = deployment.start()
        deployment.events("scores", 157)
        [identity] = wait_for(deployment.firing, "the alert")
        assert first.stop() == 0
        for topic in (deployment.topics.checkpoints, deployment.topics.samples):
            deployment.run(deployment.wire.delete_before(TopicPartition(topic, 0), -1, "test"))

        deployment.start()
        [ending] = deployment.events("alerts", 1, id=identity, state="resolved")
        assert ending["end_reason"] == "expired"
        assert ending["ended_at"] >= ending["fired_at"]


def test_an_instance_that_stops_names_its_joins_after_the_last_samples_that_they_made(bootstrap, tmp_path):
    """Or in a rolling restart, those samples would pass for a sign that the series outlives its join."""
    with Deployment(bootstrap, tmp_path, "partitions = 1") as deployment:
        traffic = Traffic(deployment, 0.02)
        traffic.start()
        try:
            instance = deployment.start(TOCSIN_RULE='[{"name": "ruled_*", "join": "ruled"}]')
            deployment.events("scores", 20, name="ruled")
            assert instance.stop() == 0
        finally:
            traffic.over.set()
            traffic.join()
        last = decode_record(deployment.raw(deployment.topics.samples)[-1])
        assert isinstance(last, Tick)
        assert list(last.joins) == ["ruled"]
