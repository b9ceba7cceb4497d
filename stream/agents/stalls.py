"""The guard against work that stops for any reason: input waits in a partition, and the partition does not move.

It asks Kafka for the partitions' ends by itself, and so relies on none of the work that it watches.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from aiokafka.errors import KafkaError
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from stream.kafka.wire import LATEST, Wire

ROUND_S = 1
PROBE_EVERY_S = 2
PROBE_LIMIT_S = 1


class Position(NamedTuple):
    """Of one reader of a partition."""

    topic_partition: TopicPartition
    offset: int  # it has dealt with all records below
    end_offset: int  # as far as it knows
    limit_s: float  # until it moves again, the highest that it has given holds
    # If it is made to wait for another partition, that one's progress counts as its own.
    waits_for: tuple[TopicPartition, Hashable] | None = None


class Stall(NamedTuple):
    seconds: int
    waits_for: TopicPartition | None


@dataclass
class _Still:
    """Seconds are counted in rounds, so that a freeze of the whole process is no stall."""

    position: Position
    restarts: int = 0
    restarted_offset: int = 0
    end_offset: int = 0
    limit_s: float = 0
    still_s: int = 0
    waiting_s: int = 0


class StallGuard:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._readers: dict[Hashable, _Still] = {}

    @property
    def stalled(self) -> dict[TopicPartition, Stall]:
        return {
            one.position.topic_partition: Stall(one.waiting_s, (one.position.waits_for or [None])[0])
            for one in self._readers.values()
            if one.waiting_s >= one.limit_s
        }

    def restarts_due(self, positions: Mapping[Hashable, Position]) -> dict[Hashable, int]:
        """Called once a round. Returns the readers to restart now, each with how often it has been restarted before.

        Each restart gets twice the time of the last, so work that is only slow gets done in the end.
        """
        before, self._readers, due = self._readers, {}, {}
        for reader, position in positions.items():
            still = self._readers[reader] = before.get(reader) or _Still(position)
            if (position.offset, position.waits_for) != (still.position.offset, still.position.waits_for):
                # A restart goes back to a checkpoint. It has helped only once the reader gets further than before.
                restarts = 0 if position.offset > still.restarted_offset else still.restarts
                still = self._readers[reader] = _Still(position, restarts, still.restarted_offset)
            still.limit_s = max(still.limit_s, position.limit_s)
            is_waiting = position.offset < max(still.end_offset, position.end_offset)
            still.still_s, still.waiting_s = still.still_s + ROUND_S, (still.waiting_s + ROUND_S) * is_waiting
            if still.waiting_s >= still.limit_s * 2**still.restarts:
                due[reader] = still.restarts
                still.restarts, still.restarted_offset = still.restarts + 1, position.offset
        return due

    async def probe(self) -> None:
        """Learn whether anything waits in the partitions that seem to be idle."""
        by_leader = defaultdict(list)
        for still in self._readers.values():
            if still.still_s >= PROBE_EVERY_S:
                by_leader[self._wire.leader(still.position.topic_partition)].append(still)
        await asyncio.gather(*(self._probe(node, own) for node, own in by_leader.items()))

    async def _probe(self, node: int, readers: Collection[_Still]) -> None:
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(PROBE_LIMIT_S):
                ends = await self._wire.offsets(
                    node, {one.position.topic_partition for one in readers}, LATEST, "probe"
                )
            for still in readers:
                still.end_offset = ends.get(still.position.topic_partition, still.end_offset)


class _Noted(msgspec.Struct):
    stalled_s: int = 0


def note_stall(commit: OffsetAndMetadata, stall: Stall) -> OffsetAndMetadata:
    """Commits are what `tocsin status` can see of an instance."""
    fields = msgspec.json.decode(commit.metadata) | {"stalled_s": stall.seconds}
    return OffsetAndMetadata(commit.offset, msgspec.json.encode(fields).decode())


def stalled_s(metadata: str | None) -> int:
    try:
        return msgspec.json.decode(metadata or "", type=_Noted).stalled_s
    except msgspec.DecodeError:
        return 0
