"""The types of metric families, which remote write 1.0 sends apart from their samples.

Prometheus sends them once a minute, to whichever receiver its request reaches. So they go to a compacted topic that
every receiver follows: all then mark a series alike, also after a restart. The mark is written with the samples, so
reading those again gives the same result whatever has been stated since.
"""

import asyncio
from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec
from aiokafka.structs import TopicPartition

from stream.formats.columns import BAD_DATA
from stream.formats.remote_write import MetricType
from stream.kafka.reading import to_end
from stream.kafka.wire import Batch, Wire, now_ms

MAX_FAMILIES = 200_000
RENEW_MS = 3_600_000  # a statement is written again when it is this old
# Targets may disagree about a family, and then neither is believed. A type that is no longer stated lapses after this.
DISPUTE_MS = 3 * RENEW_MS
FOLLOW_S = 0.5

# The series that a family of each type has, besides the one of its own name.
_SUFFIXES = {
    MetricType.COUNTER: ("total", "created"),
    MetricType.HISTOGRAM: ("count", "sum", "bucket", "created"),
    MetricType.GAUGEHISTOGRAM: ("gcount", "gsum", "count", "sum", "bucket"),
    MetricType.SUMMARY: ("count", "sum", "created"),
    MetricType.INFO: ("info",),
}


class Statement(NamedTuple):
    family: str
    type: MetricType


class _Record(msgspec.Struct):
    version: Literal[1]
    family: str
    type: MetricType
    stated_ms: int


_decode = msgspec.json.Decoder(_Record).decode


def is_counter(name: str, labels: dict[str, str], type: MetricType) -> bool:
    """Whether this series, of a family of this type, is a running total."""
    if type == MetricType.SUMMARY and "quantile" in labels:
        return False
    if type == MetricType.COUNTER:
        return not name.endswith("_created")
    return type in (MetricType.HISTOGRAM, MetricType.SUMMARY) and name.endswith(("_count", "_sum", "_bucket"))


class Families:
    def __init__(self) -> None:
        self.changes = 0  # grows whenever `type_of` may answer differently
        self._stated_ms: dict[str, dict[MetricType, int]] = {}
        self._types: dict[str, MetricType] = {}

    def type_of(self, name: str) -> MetricType:
        """That of the family that a series of this name belongs to."""
        if name in self._types:
            return self._types[name]
        family, _, suffix = name.rpartition("_")
        type = self._types.get(family, MetricType.UNKNOWN)
        return type if suffix in _SUFFIXES.get(type, ()) else MetricType.UNKNOWN

    def is_due(self, statement: Statement, time_ms: int) -> bool:
        """Whether it needs to be written."""
        known = self._stated_ms.get(statement.family)
        if known is None:
            return len(self._types) < MAX_FAMILIES
        return known.get(statement.type, 0) + RENEW_MS <= time_ms

    def learn(self, statement: Statement, time_ms: int) -> None:
        """The order of statements makes no difference."""
        family, type = statement
        if family not in self._types and len(self._types) >= MAX_FAMILIES:
            return
        known = self._stated_ms.setdefault(family, {})
        known[type] = max(time_ms, known.get(type, 0))
        current = [type for type, stated_ms in known.items() if stated_ms + DISPUTE_MS > max(known.values())]
        agreed = current[0] if len(current) == 1 else MetricType.UNKNOWN
        if self._types.get(family) != agreed:
            self._types[family] = agreed
            self.changes += 1


class SharedFamilies(Families):
    """Those in the topic."""

    def __init__(self, wire: Wire, topic: str) -> None:
        super().__init__()
        self._wire, self._topic_partition, self._offset = wire, TopicPartition(topic, 0), 0

    def batches(self, statements: Iterable[Statement]) -> list[Batch]:
        """What is to be written of these."""
        time_ms = now_ms()
        due = [statement for statement in statements if self.is_due(statement, time_ms)]
        values = [msgspec.json.encode(_Record(1, *statement, time_ms)) for statement in due]
        return self._wire.batches(self._topic_partition.topic, values, list(map(msgspec.json.encode, due)), partition=0)

    async def catch_up(self) -> None:
        async for fetched in to_end(self._wire, self._topic_partition, self._offset, "metadata"):
            self._offset = fetched.records.next_offset
            for value in fetched.records.values:
                try:
                    record = _decode(value or b"")
                except BAD_DATA:
                    continue
                self.learn(Statement(record.family, record.type), record.stated_ms)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(FOLLOW_S)
            await self.catch_up()
