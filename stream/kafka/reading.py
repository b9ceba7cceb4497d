"""Reading partitions up to where they end now."""

import math
from collections.abc import AsyncIterator
from contextlib import closing

import kafka
from aiokafka.structs import TopicPartition
from kafka.errors import KafkaError

from detectors.errors import TocsinError
from stream.kafka import clients
from stream.kafka.topics import Topics
from stream.kafka.wire import Fetched, Wire
from stream.settings import Settings


async def to_end(
    wire: Wire, tp: TopicPartition, offset: int, lane: str, end_offset: float = math.inf
) -> AsyncIterator[Fetched]:
    """From `offset`, or else from the earliest record that is left. It stops early once it is past `end_offset`."""
    while offset < end_offset:
        for fetched in await wire.fetch(wire.leader(tp), {tp: offset}, 0, lane):
            offset = fetched.records.next_offset
            if not fetched.started_over:
                end_offset = min(end_offset, fetched.end_offset)
                yield fetched


def offsets_since(settings: Settings, since_ms: int) -> list[range]:
    """Of each partition of the log: the records that were written from then on."""
    topic = Topics.of(settings).samples
    try:
        with closing(clients.consumer(settings)) as consumer:
            topic_partitions = [
                kafka.TopicPartition(topic, one) for one in sorted(consumer.partitions_for_topic(topic) or ())
            ]
            if not topic_partitions:
                raise TocsinError(f"there is no topic {topic} to learn from; `tocsin run` makes and fills it")
            firsts, ends = (
                consumer.offsets_for_times(dict.fromkeys(topic_partitions, max(since_ms, 0))),
                consumer.end_offsets(topic_partitions),
            )
    except KafkaError as error:
        raise TocsinError(f"cannot read {topic}: {error}") from None
    return [range(first.offset if (first := firsts[tp]) else ends[tp], ends[tp]) for tp in topic_partitions]
