import msgpack
import pytest
from aiokafka.structs import TopicPartition

from stream.agents import pinning
from stream.kafka.log import NewerFormat, encode_record
from stream.layout import Layout
from stream.log_records import Block
from stream.replay import samples_of
from tests.support.deployment import Deployment
from tests.support.scoring import series


@pytest.fixture
def deployment(bootstrap, tmp_path):
    with Deployment(bootstrap, tmp_path, "partitions = 3") as deployment:
        deployment.topic_partition = TopicPartition(deployment.topics.layout, 0)
        yield deployment


def load(deployment):
    return deployment.run(pinning.load_layout(deployment.settings, 3, deployment.wire))


def test_the_first_whole_layout_for_this_many_partitions_holds(deployment):
    large = Layout(3, {b"%100d" % number: number % 3 for number in range(30_000)})
    torn = {"version": 1, "id": b"torn", "number": 0, "pages": 2, "partitions": 3, "pins": {b"a": 1}}
    nested = b"\x81\xa1a" + b"\x91" * 100_000
    deployment.send([b"stray", nested, msgpack.packb(torn)], [b"1", b"2", b"3"], deployment.topics.layout)
    with deployment.producer() as producer:
        producer.send(deployment.topics.layout, key=b"tombstone").get()
    for layout in (Layout(2, {b"a": 1}), large, Layout(3, {b"a": 2})):
        deployment.run(pinning.write(deployment.wire, deployment.topic_partition, layout))
    assert load(deployment) == large


def test_it_is_recorded_once_and_a_series_in_two_partitions_stays_where_it_was_heard_last(deployment):
    samples = samples_of([series([1])])
    [key] = samples.keys
    natural = Layout(3).partition_of(key)

    def route(partition, sent_ms):
        deployment.send([encode_record(Block.of(samples, sent_ms))], None, deployment.topics.samples, partition % 3)

    route(natural, 1000)
    route(natural + 1, 3000)
    route(natural + 2, 2000)
    assert load(deployment).pins == {key: (natural + 1) % 3}
    route(natural + 2, 4000)
    assert load(deployment).pins == {key: (natural + 1) % 3}
    assert len(deployment.raw(deployment.topics.layout)) == 1


def test_a_stored_series_with_a_random_instance_id_is_pinned_where_it_is(deployment):
    samples = samples_of([series([1], labels={"service.instance.id": "627cc493-f310-47de-96bd-71410b7dec09"})])
    natural = Layout(3).partition_of(samples.keys[0])
    deployment.send([encode_record(Block.of(samples, 1000))], None, deployment.topics.samples, natural)
    assert load(deployment).pins == {samples.keys[0]: natural}


def test_a_later_format_is_refused(deployment):
    deployment.send([msgpack.packb({"version": 2})], [b"key"], deployment.topics.layout)
    with pytest.raises(NewerFormat, match="format 2"):
        load(deployment)
