"""A broker that holds what release 0.1.0 left in it, and an instance of today's."""

import json
import shutil
import subprocess
from pathlib import Path

import kafka
import msgpack
import pytest
from aiokafka.structs import TopicPartition

from stream.agents import pinning
from stream.kafka import clients
from stream.layout import Layout
from stream.samples import parse_key
from tests.fixtures import plant
from tests.support.deployment import Deployment, wait_for
from tests.support.oracle import sample_of

RELEASE_COMMIT = "899dda1"
RELEASED = Path(plant.__file__).parent / "0.1.0"
CALM, ALERTING = (msgpack.unpackb((RELEASED / f"{name}.msgpack").read_bytes()) for name in ("calm", "alerting"))
LOOK_AHEAD_STEPS = 32  # more than a slow detector waits for


def restore(deployment, commits, **records_by_kind):
    """Each record at its own offset. What the fixtures lack before them is deleted, as if by retention."""
    shutil.copytree(RELEASED / "store", deployment.settings.model_store)
    for kind, partitions in records_by_kind.items():
        for number, records in enumerate(partitions):
            tp, first = TopicPartition(getattr(deployment.topics, kind), number), records[0][0]
            deployment.send([b""] * first + [value for *_, value in records], topic=tp.topic, partition=number)
            deployment.run(deployment.wire.delete_before(tp, first, "test"))
    offsets = {
        kafka.TopicPartition(deployment.topics.samples, number): kafka.OffsetAndMetadata(offset, metadata, -1)
        for number, (offset, metadata) in enumerate(commits)
    }
    consumer = clients.consumer(deployment.settings, group_id=deployment.prefix)
    consumer.commit(offsets)
    consumer.close()


def scores_of(deployment, steps):
    """Once each sample of these steps has one."""
    wanted = set(map(sample_of, plant.messages(steps)))
    wait_for(lambda: wanted <= set(map(sample_of, deployment.events("scores"))), "the scores")
    return [score for score in deployment.events("scores") if sample_of(score) in wanted]


def send(deployment, steps):
    deployment.send([plant.messages([step]) for step in steps], partition=0)


def assert_goes_on(deployment):
    """Start where the release stopped. The pumps have a slow detector, and so had a partition of their own."""
    before, was_firing = len(deployment.events("alerts")), deployment.firing()
    assert sorted((one["name"], int(one["labels"]["n"])) for one in was_firing.values()) == sorted(plant.FAULTY)

    instance = deployment.start().wait_until_ready()
    assert instance.metric("tocsin_series") == len(plant.SERIES)
    steps = range(plant.STOPPED_AT_STEP, plant.STOPPED_AT_STEP + 2 * plant.DAY_STEPS)
    send(deployment, range(steps.start, steps.stop + LOOK_AHEAD_STEPS))
    scores = scores_of(deployment, steps)
    assert len(scores) == len(steps) * len(plant.SERIES)
    assert not any(score["warming_up"] for score in scores)
    wait_for(lambda: not was_firing.keys() & deployment.firing(), "the alerts to end")
    after = deployment.events("alerts")[before:]
    ends = sorted((one["id"], one["end_reason"]) for one in after if one["id"] in was_firing)
    assert ends == [(identity, "recovered") for identity in sorted(was_firing)]
    assert instance.metric("tocsin_series") == len(plant.SERIES)
    assert instance.metric("tocsin_checkpoints_lost_total") == 0
    assert deployment.events("rejected") == deployment.events("alerts", kind="no_data") == []
    return scores


def test_series_stay_warm_where_they_were_and_open_alerts_end_under_their_ids(bootstrap, tmp_path):
    with Deployment(bootstrap, tmp_path, plant.CONFIG) as deployment:
        restore(deployment, **ALERTING)
        assert {score["model"] for score in assert_goes_on(deployment)} == {"queues@v2", "curriculum@shipped"}


@pytest.mark.long
def test_a_running_instance_of_the_release_is_stopped_and_replaced(bootstrap, tmp_path):
    archive, release = tmp_path / "release.zip", tmp_path / "release"
    command = ["git", "archive", "--output", archive, RELEASE_COMMIT]
    if not shutil.which("git") or subprocess.run(command, cwd=Path(__file__).parents[3]).returncode:
        pytest.skip("needs the repository's history")
    shutil.unpack_archive(archive, release)
    with Deployment(bootstrap, tmp_path, plant.CONFIG) as deployment:
        old = deployment.start(PYTHONPATH=str(release)).wait_until_ready()
        send(deployment, range(plant.STOPPED_AT_STEP))
        deployment.events("scores", plant.STOPPED_AT_STEP * len(plant.SERIES))
        assert old.stop() == 0
        assert deployment.raw(deployment.topics.layout) == [], "that was not the release"
        assert_goes_on(deployment)


def test_records_that_it_had_routed_and_not_scored_are_scored(bootstrap, tmp_path):
    with Deployment(bootstrap, tmp_path, plant.CONFIG) as deployment:
        restore(deployment, **CALM | {"samples": ALERTING["samples"]})
        known = len(deployment.events("alerts"))
        deployment.start()
        steps = range(plant.HISTORY_STEPS, plant.STOPPED_AT_STEP)
        send(deployment, range(steps.stop, steps.stop + LOOK_AHEAD_STEPS))
        scores = scores_of(deployment, steps)
        assert len(scores) == len(steps) * len(plant.SERIES)
        assert not any(score["warming_up"] for score in scores)
        fired = deployment.events("alerts", known + 2)[known:]
        assert {(alert["name"], int(alert["labels"]["n"])) for alert in fired} >= set(plant.FAULTY)
        assert deployment.events("rejected") == []


@pytest.mark.parametrize("has_checkpoints", [True, False])
def test_the_layout_is_that_of_the_stored_series_whatever_the_rules_are_now(bootstrap, tmp_path, has_checkpoints):
    with Deployment(bootstrap, tmp_path, "partitions = 3") as deployment:
        kept = {"checkpoints": ALERTING["checkpoints"]} if has_checkpoints else {"samples": ALERTING["samples"]}
        restore(deployment, ALERTING["commits"], **kept)
        layout = deployment.run(pinning.load_layout(deployment.settings, 3, deployment.wire))
        assert layout.pins
        for key in (json.dumps(one, separators=",:").encode() for one in keys_of(plant.messages([0]))):
            assert (layout.partition_of(key) == 2) == (parse_key(key).name == "pump")
        assert all(Layout(3).partition_of(key) != number for key, number in layout.pins.items())


def keys_of(messages):
    return [{"name": one["name"], "labels": one["labels"]} for one in messages]
