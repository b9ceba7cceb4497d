import asyncio

import msgspec
import numpy as np
import pytest
from aiokafka.structs import TopicPartition

from stream.kafka import checkpoints
from stream.kafka.log import Marks, NewerFormat
from tests.support.deployment import Deployment

ARRAYS = {
    "noise": np.random.default_rng(0).random((300_000, 2)),
    "none": np.zeros((0, 7), np.uint8),
    "flags": np.array([True, False]),
}
EXTRAS = checkpoints.Extras(Marks({"in/0": (4, 99)}), {b"key": 5})


@pytest.fixture
def deployment(bootstrap, tmp_path):
    with Deployment(bootstrap, tmp_path, "partitions = 1") as deployment:
        deployment.topic_partition = TopicPartition(deployment.topics.checkpoints, 0)
        yield deployment


def writing(deployment, arrays):
    chunks = checkpoints.to_chunks(arrays, EXTRAS)
    return checkpoints.write(
        deployment.wire, deployment.topic_partition, chunks, log_offset=9, earlier_log_offset=0, state_bytes=1
    )


def load(deployment, pointer):
    return checkpoints.from_chunks(
        deployment.run(checkpoints.read(deployment.wire, deployment.topic_partition, pointer))
    )


def test_two_writers_at_once_do_not_mix(deployment):
    other = {"noise": ARRAYS["noise"] + 1}

    async def both():
        return await asyncio.gather(writing(deployment, ARRAYS), writing(deployment, other))

    pointers = deployment.run(both())
    assert pointers[1].first < pointers[0].last
    for pointer, arrays in zip(pointers, (ARRAYS, other), strict=True):
        np.testing.assert_equal(load(deployment, pointer)[0], arrays)
    assert load(deployment, pointers[0])[1] == EXTRAS


def test_a_checkpoint_that_is_not_whole_is_never_loaded(deployment):
    old, new = deployment.run(writing(deployment, ARRAYS)), deployment.run(writing(deployment, ARRAYS))
    deployment.run(checkpoints.delete_before(deployment.wire, deployment.topic_partition, new.first))
    changes = [{"checksum": new.checksum ^ 1}, {"chunks": new.chunks + 1}, {"last": new.last + 1}]
    for pointer in [old, *(msgspec.structs.replace(new, **change) for change in changes)]:
        with pytest.raises(checkpoints.CheckpointLost):
            load(deployment, pointer)
    with pytest.raises(NewerFormat):
        load(deployment, msgspec.structs.replace(new, version=2))
    np.testing.assert_equal(load(deployment, new)[0], ARRAYS)
