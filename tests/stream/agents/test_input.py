"""Input that is out of reach, blocked, replaced or damaged. One instance, on a broker of its own that has ACLs."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from aiokafka.structs import TopicPartition
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from stream.agents.sources import RouteState
from stream.kafka import clients
from stream.kafka.topics import ensure_topics
from stream.kafka.wire import now_ms
from tests.support.deployment import LIMIT_S, Deployment, wait_for
from tests.support.oracle import assert_as_replayed, message
from tocsin.broker import Broker

pytestmark = pytest.mark.kafka
PROPERTIES = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    "socket.request.max.bytes": 1_046_528,  # as Azure Event Hubs has it
}
CONFIG = """
partitions = 2
reorder_wait = "0.5s"
stall_timeout = "3s"

[[input]]
pattern = "$PREFIX-in.*"
"""


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(0, tmp_path_factory.mktemp("kafka"), PROPERTIES) as broker:
        yield broker


@pytest.fixture(scope="module")
def deployment(broker, tmp_path_factory):
    with Deployment(broker.bootstrap, tmp_path_factory.mktemp("input"), CONFIG) as deployment:
        paths = [str(Path(__file__).parents[2] / "support" / "hangs"), os.environ.get("PYTHONPATH")]
        deployment.start(PYTHONPATH=os.pathsep.join(filter(None, paths)))
        yield deployment


@pytest.fixture
def instance(deployment):
    return deployment.instances[0].wait_until_ready()


def faults_of_status(deployment):
    status = deployment.spawn("status", stdout=subprocess.PIPE)
    return [line for line in status.communicate(timeout=LIMIT_S)[0].splitlines() if line.startswith("Fault")]


def series(name, steps=range(300)):
    return [message(1, step, name) for step in steps]


def test_a_topic_that_may_not_be_read_is_named_and_the_others_go_on_until_it_may(deployment, instance):
    topic = f"{deployment.input_topic}-secret"

    def allow(*operations):
        resource = ResourcePattern(ResourceType.TOPIC, topic)
        with clients.admin(deployment.settings) as admin:
            acls = [ACL("User:ANONYMOUS", "*", one, ACLPermissionType.ALLOW, resource) for one in operations]
            assert not admin.create_acls(acls)["failed"]

    allow(ACLOperation.CREATE, ACLOperation.WRITE, ACLOperation.DELETE)
    ensure_topics(deployment.settings, {topic: {}})
    deployment.send(series("secret"), topic=topic)
    wait_for(lambda: instance.metric("tocsin_unreadable_topics") == 1, "it to be noticed")
    deployment.send(series("public"))
    assert_as_replayed(deployment, series("public"))
    [fault] = faults_of_status(deployment)
    assert f"may not read {topic}" in fault
    assert len(re.findall(f"may not read.*{topic}", instance.log)) == 1
    assert instance.get("/readyz")[0] == 200

    allow(ACLOperation.READ)
    assert_as_replayed(deployment, series("secret"))
    assert instance.metric("tocsin_unreadable_topics") == 0


def test_an_open_transaction_makes_no_other_producers_samples_late(deployment, instance):
    producer = deployment.producer(transactional_id=deployment.prefix)
    producer.init_transactions()
    producer.begin_transaction()
    producer.send(deployment.input_topic, json.dumps(message(1, 0, "slow")).encode(), partition=0).get(LIMIT_S)
    deployment.send(series("bystander"))
    sent_ms = now_ms()

    def watermark_ms(partition):
        return RouteState.of(deployment.committed(deployment.input_topic)[partition]).watermark_ms

    wait_for(lambda: watermark_ms(1) > sent_ms + 4000, "the other partition to get well past them")
    assert watermark_ms(0) < sent_ms
    assert instance.get("/readyz")[0] == 200
    producer.commit_transaction()
    producer.close()
    assert_as_replayed(deployment, series("bystander"))
    assert deployment.events("rejected", cause="late") == []


def test_a_topic_that_is_made_anew_and_is_past_the_old_offset_loses_nothing(deployment, instance):
    topic, messages = f"{deployment.input_topic}-remade", series("remade")
    ensure_topics(deployment.settings, {topic: {}})
    deployment.send(messages[:20], topic=topic)
    deployment.events("scores", 20, name="remade")
    with instance.frozen():
        with clients.admin(deployment.settings) as admin:
            admin.delete_topics([topic])
        wait_for(lambda: topic not in deployment.run(deployment.wire.all_topics()), "the deletion")
        ensure_topics(deployment.settings, {topic: {}})
        deployment.send(messages[20:], topic=topic)
    assert_as_replayed(deployment, messages)
    assert deployment.events("rejected", cause="late") == []


def flip_a_bit(broker, tp, text):
    """In the broker's own file, which it serves unchecked."""
    [segment] = (broker.folder / "data" / f"{tp.topic}-{tp.partition}").glob("*.log")
    with segment.open("r+b") as file:
        file.seek(file.read().index(text) + len(text))
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))


def test_a_batch_that_was_damaged_only_once_is_fetched_again(broker, deployment):
    tp, wire = TopicPartition(f"{deployment.prefix}-flaky", 0), deployment.wire
    ensure_topics(deployment.settings, {tp.topic: {}})
    deployment.send([b"reading 1"], topic=tp.topic, partition=0)
    flip_a_bit(broker, tp, b"reading ")
    assert deployment.run(wire.fetch(wire.leader(tp), {tp: 0}, 0, "test")) == []
    flip_a_bit(broker, tp, b"reading ")
    assert deployment.raw(tp.topic) == [b"reading 1"]


def test_a_batch_that_stays_damaged_is_rejected_and_its_neighbours_are_scored(broker, deployment, instance):
    tp = TopicPartition(deployment.input_topic, 0)
    with instance.frozen():
        # The first answers the fetch that is under way.
        deployment.send(series("before", [0]), partition=0)
        deployment.raw(tp.topic)
        for name in ("damaged-1", "after"):
            deployment.send(series(name, [0]), partition=0)
        flip_a_bit(broker, tp, b"damaged-")
    deployment.events("scores", 1, name="after")
    [rejection] = deployment.events("rejected", 1, cause="malformed")
    assert (rejection["topic"], rejection["partition"]) == tp
    assert "checksum" in rejection["reason"]
    assert not any(score["name"].startswith("damaged") for score in deployment.events("scores"))


def test_no_produce_request_is_larger_than_event_hubs_takes(deployment):
    topic, values = f"{deployment.prefix}-large", [os.urandom(800_000) for _ in range(4)]
    ensure_topics(deployment.settings, {topic: {}})
    deployment.send(values, topic=topic)
    assert sorted(deployment.raw(topic)) == sorted(values)


@pytest.mark.parametrize("work", ["routing", "scoring"])
def test_work_that_hangs_for_no_known_reason_is_reported_and_restarted(deployment, instance, work):
    topic = deployment.input_topic if work == "routing" else deployment.topics.samples
    (hang := deployment.folder / f"hang-{work}").touch()
    deployment.send(series(work))
    wait_for(lambda: f"{topic} [0] is stalled" in instance.get("/readyz")[1], "/readyz to fail")
    wait_for(lambda: instance.metric("tocsin_stalled_partitions") == 2, "the metric")
    if work == "routing":
        wait_for(lambda: any(f"no progress in {topic} [0]" in one for one in faults_of_status(deployment)), "status")
    hang.unlink()
    assert_as_replayed(deployment, series(work))
    instance.wait_until_ready()
    assert instance.metric("tocsin_stalled_partitions") == 0
    assert deployment.events("rejected", cause="late") == []
