"""Tocsin's own topics on a broker whose disk has changed some bytes. Kafka serves those unchecked."""

import pytest
from aiokafka.structs import TopicPartition

from stream.kafka import checkpoints
from stream.kafka.log import encode_record
from stream.kafka.wire import now_ms
from tests.stream.kafka.their_batches import their_batch
from tests.support.deployment import Deployment
from tests.trainer.test_history import block, read
from tocsin.broker import Broker

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(0, tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


def flip(broker, tp, content, distance):
    """Change the byte that lies this far from `content`."""
    [segment] = (broker.folder / "data" / f"{tp.topic}-{tp.partition}").glob("*.log")
    with segment.open("r+b") as file:
        stored = file.read()
        file.seek(at := stored.index(content) + distance)
        file.write(bytes([stored[at] ^ 0xFF]))


def test_history_passes_over_tombstones_and_damaged_batches(broker, tmp_path):
    with Deployment(broker.bootstrap, tmp_path, "partitions = 1") as deployment:
        tp = TopicPartition(deployment.topics.samples, 0)
        values = [encode_record(block(["a"], [second])) for second in range(3)]
        batches = [their_batch([value], times_ms=[now_ms()]) for value in (None, *values)]
        deployment.run(deployment.wire.send([(tp, batch) for batch in batches]))
        flip(broker, tp, values[1], -2)  # in the length of its value
        assert read(deployment) == {"a": [0, 2]}


def test_a_checkpoint_is_read_past_a_tombstone_and_given_up_when_damaged(broker, tmp_path):
    with Deployment(broker.bootstrap, tmp_path, "partitions = 1") as deployment:
        wire, tp, chunks = deployment.wire, TopicPartition(deployment.topics.checkpoints, 0), [b"first", b"second"]
        about = {"log_offset": 0, "earlier_log_offset": 0, "state_bytes": 1}
        pointer = deployment.run(checkpoints.write(wire, tp, chunks[:], **about))
        deployment.run(wire.send([(tp, their_batch([None]))]))
        assert deployment.run(checkpoints.read(wire, tp, pointer)) == chunks
        flip(broker, tp, b"second", 0)
        with pytest.raises(checkpoints.CheckpointLost, match="damaged"):
            deployment.run(checkpoints.read(wire, tp, pointer))
