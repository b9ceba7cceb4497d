"""The versions of Metadata and Fetch that carry topic ids and leader epochs, which aiokafka lacks.

Each falls back on aiokafka's versions for an older broker, and its answer has the same shape either way.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from io import BytesIO
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.protocol.api import RequestStruct, Response
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest, MetadataResponse_v1
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactBytes,
    CompactString,
    Int8,
    Int16,
    Int32,
    Int64,
    Schema,
)
from aiokafka.structs import TopicPartition

NO_ID = bytes(16)
NO_EPOCH = -1
READ_UNCOMMITTED, READ_COMMITTED = 0, 1
Versions = dict[int, tuple[int, int]]

_ERRORS_THAT_AIOKAFKA_LACKS = {
    74: errors.NotLeaderForPartitionError,  # FENCED_LEADER_EPOCH
    75: errors.NotLeaderForPartitionError,  # UNKNOWN_LEADER_EPOCH
    78: errors.LeaderNotAvailableError,  # OFFSET_NOT_AVAILABLE
    100: errors.UnknownTopicOrPartitionError,  # UNKNOWN_TOPIC_ID
    103: errors.UnknownTopicOrPartitionError,  # INCONSISTENT_TOPIC_ID
}


def error_for(code: int, *about: str) -> errors.KafkaError:
    return (_ERRORS_THAT_AIOKAFKA_LACKS.get(code) or errors.for_code(code))(*about)


def by_topic(rows: Iterable[tuple[TopicPartition, tuple[Any, ...]]]) -> list[tuple[str, list[Any]]]:
    topics = defaultdict(list)
    for tp, fields in rows:
        topics[tp.topic].append((tp.partition, *fields))
    return list(topics.items())


class _Uuid:
    encode = bytes

    @staticmethod
    def decode(data: BytesIO) -> bytes:
        return data.read(16)


_TEXT, _NODES = CompactString("utf-8"), CompactArray(Int32)


def _fields(**fields: Any) -> Schema:
    return Schema(*fields.items(), tagged_fields=())


def _rows(**fields: Any) -> CompactArray:
    return CompactArray(_fields(**fields))


def _offers(versions: Versions, request: type[RequestStruct]) -> bool:
    lowest, highest = versions.get(request.API_KEY, (0, 0))
    return lowest <= request.API_VERSION <= highest


class _MetadataResponse10(Response):
    API_KEY, API_VERSION = 3, 10
    SCHEMA = _fields(
        throttle_ms=Int32,
        brokers=_rows(node=Int32, host=_TEXT, port=Int32, rack=_TEXT),
        cluster_id=_TEXT,
        controller_id=Int32,
        topics=_rows(
            code=Int16,
            name=_TEXT,
            id=_Uuid,
            is_internal=Boolean,
            partitions=_rows(
                code=Int16, number=Int32, leader=Int32, epoch=Int32, replicas=_NODES, in_sync=_NODES, offline=_NODES
            ),
            operations=Int32,
        ),
        operations=Int32,
    )


class _MetadataRequest10(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 10, _MetadataResponse10
    SCHEMA = _fields(
        topics=_rows(id=_Uuid, name=_TEXT), create=Boolean, cluster_operations=Boolean, topic_operations=Boolean
    )


class Metadata(NamedTuple):
    response: Any  # as aiokafka's `ClusterMetadata` takes it
    topic_ids: dict[str, bytes]
    leader_epochs: dict[TopicPartition, int]


class AskMetadata(NamedTuple):
    """It never creates a topic: asking where one is would bring it back after its owner has deleted it."""

    topics: Collection[str] | None  # None for all

    def prepare(self, versions: Versions) -> RequestStruct:
        if not _offers(versions, _MetadataRequest10):
            return MetadataRequest(None if self.topics is None else list(self.topics), False).prepare(versions)
        topics: Any = None if self.topics is None else [(NO_ID, topic) for topic in self.topics]
        return _MetadataRequest10(topics, False, False, False)

    def read(self, response: Any) -> Metadata:
        if response.API_VERSION < _MetadataRequest10.API_VERSION:
            return Metadata(response, {}, {})
        topics = list[tuple[Any, ...]]()
        ids, epochs = {}, dict[TopicPartition, int]()
        for code, name, topic_id, is_internal, partitions, *_ in response.topics:
            topics.append((code, name, is_internal, [(*row[:3], *row[4:6]) for row in partitions]))
            if not code and topic_id != NO_ID:
                ids[name] = topic_id
                epochs |= {TopicPartition(name, number): epoch for _, number, _, epoch, *_ in partitions}
        brokers = [broker[:4] for broker in response.brokers]
        return Metadata(MetadataResponse_v1(brokers, response.controller_id, topics), ids, epochs)


class _FetchResponse13(Response):
    API_KEY, API_VERSION = 1, 13
    SCHEMA = _fields(
        throttle_ms=Int32,
        error_code=Int16,
        session_id=Int32,
        topics=_rows(
            id=_Uuid,
            partitions=_rows(
                number=Int32,
                code=Int16,
                high_watermark=Int64,
                last_stable_offset=Int64,
                log_start_offset=Int64,
                aborted=_rows(producer=Int64, first_offset=Int64),
                preferred_replica=Int32,
                records=CompactBytes,
            ),
        ),
    )


class _FetchRequest13(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = 1, 13, _FetchResponse13
    SCHEMA = _fields(
        replica=Int32,
        wait_ms=Int32,
        min_bytes=Int32,
        max_bytes=Int32,
        isolation=Int8,
        session_id=Int32,
        session_epoch=Int32,
        topics=_rows(
            id=_Uuid,
            partitions=_rows(
                number=Int32, epoch=Int32, offset=Int64, last_epoch=Int32, log_start_offset=Int64, max_bytes=Int32
            ),
        ),
        forgotten=_rows(id=_Uuid, partitions=_NODES),
        rack=_TEXT,
    )


class FetchAnswer(NamedTuple):
    topic_partition: TopicPartition
    code: int
    high_watermark: int
    last_stable_offset: int
    aborted: list[tuple[int, int]]
    data: bytes


class AskRecords(NamedTuple):
    """By id, a topic that was made again is not taken for the old one. By epoch, a former leader does not answer."""

    offsets: Mapping[TopicPartition, int]
    metadata: Metadata
    wait_ms: int
    min_bytes: int
    max_bytes: int
    partition_bytes: int

    def prepare(self, versions: Versions) -> RequestStruct:
        ids, epochs = self.metadata.topic_ids, self.metadata.leader_epochs
        limits, size = (self.wait_ms, self.min_bytes, self.max_bytes, READ_COMMITTED), self.partition_bytes
        if not (_offers(versions, _FetchRequest13) and all(tp.topic in ids for tp in self.offsets)):
            topics = by_topic((tp, (offset, size)) for tp, offset in self.offsets.items())
            return FetchRequest(*limits, topics).prepare(versions)
        topics = by_topic(
            (tp, (epochs.get(tp, NO_EPOCH), offset, NO_EPOCH, -1, size)) for tp, offset in self.offsets.items()
        )
        return _FetchRequest13(-1, *limits, 0, -1, [(ids[topic], rows) for topic, rows in topics], [], "")

    def read(self, response: Any) -> list[FetchAnswer]:
        if code := getattr(response, "error_code", 0):
            raise error_for(code)
        names = {self.metadata.topic_ids.get(tp.topic): tp.topic for tp in self.offsets}
        answers = []
        for topic, partitions, *_ in response.topics:
            for number, code, high_watermark, last_stable_offset, *rest in partitions:
                aborted = [row[:2] for field in rest if isinstance(field, list) for row in field]
                data = next((field for field in rest if isinstance(field, bytes)), b"")
                tp = TopicPartition(names.get(topic, topic), number)
                answers.append(FetchAnswer(tp, code, high_watermark, last_stable_offset, aborted, data))
        return answers
