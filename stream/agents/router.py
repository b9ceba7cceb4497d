"""The route agent's work: decode input, send each series to its partition of the log, and say how far that has got."""

import asyncio
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

import msgspec
import structlog
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from stream.agents.metrics import Metrics
from stream.agents.outbox import Outbox, Parcel
from stream.agents.sorting import Arrival, Sizes, Sorter
from stream.events import Output
from stream.formats.base import Decoder, RegistryUnavailable
from stream.formats.inputs import Input
from stream.formats.registry import decoder_for
from stream.kafka.fetcher import Cursor, Fetch
from stream.kafka.log import encode_record
from stream.kafka.topics import Topics
from stream.kafka.wire import Fetched, Wire, now_ms
from stream.records import Progress, Record, Tick
from stream.settings import Settings

# In a backlog, a partition waits when it is this many values ahead of the slowest, shared between all input partitions.
# Engines have to hold those that come out of turn.
AHEAD_VALUES = 500_000
# A partition that has not moved for this long is not waited for.
STALLED_S = 30
# Ticks let engines release what they hold, so a fast backlog needs more than one a second.
TICK_EVERY_VALUES = 100_000
_REGISTRY = "reach the Schema Registry"

log = structlog.get_logger()


class RouteState(msgspec.Struct):
    """Committed with an input partition's offset, for its next owner and for the other routers."""

    epoch: int
    through_ms: int = 0
    last_input_ms: int = 0
    version: int = 1


@dataclass(eq=False, kw_only=True)
class Source(Cursor):
    state: RouteState
    decoder: Decoder
    routed_offset: int  # Kafka has acknowledged all that came from below it
    ahead: deque[tuple[int, int]] = field(default_factory=deque)  # time and size of blocks that the slowest has not met


def _state_of(commit: OffsetAndMetadata | None) -> RouteState | None:
    """None if an administrator has set the offset, or nobody has."""
    try:
        return msgspec.json.decode(commit.metadata, type=RouteState) if commit else None
    except msgspec.DecodeError:
        return None


class Router:
    def __init__(self, settings: Settings, sorter: Sorter, wire: Wire, outbox: Outbox, metrics: Metrics) -> None:
        self.sources: dict[TopicPartition, Source] = {}
        self.inputs: dict[str, Input] = {}
        self.working = asyncio.Lock()
        self._sorter, self._wire, self._outbox, self._metrics = sorter, wire, outbox, metrics
        self._samples_topic = Topics.of(settings).samples
        self.decoder_for = cache(decoder_for)
        self._progress: dict[TopicPartition, tuple[int, float]] = {}  # of all routers: `through_ms`, and when it moved
        self._values_since_tick = 0

    def places(self) -> list[TopicPartition]:
        """Every input partition, whoever owns it."""
        counts = self._input_counts()
        return [TopicPartition(topic, partition) for topic, count in counts.items() for partition in range(count)]

    def follow(self, inputs: dict[str, Input]) -> None:
        self.inputs = inputs
        self.sources = {place: source for place, source in self.sources.items() if place.topic in inputs}

    def own(self, places: set[TopicPartition], commits: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        self.sources = {}
        for place in sorted(places):
            offset = commits[place].offset if place in commits else 0
            state = _state_of(commits.get(place)) or RouteState(epoch=now_ms())
            decoder = self.decoder_for(self.inputs[place.topic])
            self.sources[place] = Source(place, offset, offset, state=state, decoder=decoder, routed_offset=offset)
        self._progress.clear()
        self.hear(commits)

    def commits(self) -> dict[TopicPartition, OffsetAndMetadata]:
        return {
            place: OffsetAndMetadata(source.routed_offset, msgspec.json.encode(source.state).decode())
            for place, source in self.sources.items()
        }

    def is_behind(self) -> bool:
        return any(source.routed_offset < source.end_offset for source in self.sources.values())

    def hear(self, commits: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        """Take in the other routers' progress."""
        for place in self.places():
            state = self.sources[place].state if place in self.sources else _state_of(commits.get(place))
            self._note_progress(place, state.through_ms if state else 0)
        self._pace()

    async def route(self, fetch: Fetch[Source]) -> None:
        await self._outbox.lease.held()
        async with self.working:
            fetch = [(source, fetched) for source, fetched in fetch if self.sources.get(source.place) is source]
            for source, fetched in fetch:
                self._note_jump(source, fetched)
            wall_ms = now_ms()
            parcel, sizes = await self._prepare(fetch, wall_ms)
            await self._outbox.send(parcel)
            for source, fetched in fetch:
                samples, values = sizes.get(source.place, (0, 0))
                self._advance(source, fetched, wall_ms, values)
                self._metrics.received.labels(source.place.topic).inc(samples)
            self._pace()
        if self._values_since_tick > TICK_EVERY_VALUES:
            await self.tick()

    async def tick(self) -> None:
        self._values_since_tick = 0
        progress = [
            Progress(place.topic, place.partition, source.state.through_ms, source.state.last_input_ms)
            for place, source in self.sources.items()
        ]
        await self.announce([Tick(now_ms(), self._input_counts(), progress, self._sorter.joins)])

    async def announce(self, records: list[Record], partitions: list[int] | None = None) -> None:
        """Write to these partitions of the log; by default, to all."""
        values = list(map(encode_record, records))
        chosen = range(self._sorter.partitions) if partitions is None else partitions
        await self._wire.send([b for own in chosen for b in self._wire.batches(self._samples_topic, values, None, own)])

    async def _prepare(self, fetch: Fetch[Source], wall_ms: int) -> tuple[Parcel, Sizes]:
        if not any(fetched.records.values or fetched.records.unreadable for _, fetched in fetch):
            return Parcel(), {}
        while True:
            try:
                prepared = await asyncio.to_thread(self._decode, fetch, wall_ms)
            except RegistryUnavailable as error:
                self._wire.troubles.begin(_REGISTRY, str(error))
                await asyncio.sleep(1)
            else:
                self._wire.troubles.end(_REGISTRY)
                return prepared

    def _decode(self, fetch: Fetch[Source], wall_ms: int) -> tuple[Parcel, Sizes]:
        arrivals = [
            Arrival(source.place, one.records, source.decoder, _sent_ms(source, one, wall_ms), source.state.epoch)
            for source, one in fetch
        ]
        blocks, rejections, sizes = self._sorter.sort(arrivals)
        parcel = self._outbox.parcel(Output(rejections=rejections))
        for owner, values in enumerate(blocks):
            parcel.batches += self._wire.batches(self._samples_topic, values, partition=owner)
        return parcel, sizes

    def _note_jump(self, source: Source, fetched: Fetched) -> None:
        if not fetched.started_over:
            return
        topic, partition = source.place
        skipped = fetched.records.next_offset - fetched.asked_offset
        if skipped <= 0:
            log.warning("input offsets have gone back; reading from the start", topic=topic, partition=partition)
            source.state = msgspec.structs.replace(source.state, epoch=max(now_ms(), source.state.epoch + 1))
            source.routed_offset = fetched.records.next_offset
        elif source.state.through_ms:
            log.error("Kafka deleted input before it was read", topic=topic, partition=partition, records=skipped)
            self._metrics.skipped.labels(topic).inc(skipped)

    def _advance(self, source: Source, fetched: Fetched, wall_ms: int, values: int) -> None:
        state, times_ms = source.state, fetched.records.times_ms
        source.routed_offset = fetched.records.next_offset
        if source.routed_offset >= fetched.end_offset:
            state.through_ms = max(state.through_ms, fetched.asked_ms)
        elif len(times_ms):
            state.through_ms = max(state.through_ms, min(int(times_ms.min()), fetched.asked_ms))
        if len(times_ms):
            state.last_input_ms = max(state.last_input_ms, _sent_ms(source, fetched, wall_ms))
            if source.routed_offset < fetched.end_offset:
                source.ahead.append((state.through_ms, values))
        self._values_since_tick += values
        self._note_progress(source.place, state.through_ms)

    def _note_progress(self, place: TopicPartition, through_ms: int) -> None:
        if place not in self._progress or through_ms > self._progress[place][0]:
            self._progress[place] = through_ms, time.monotonic()

    def _pace(self) -> None:
        """Pause the partitions that run too far ahead. The slowest never is, so something always moves."""
        fresh = time.monotonic() - STALLED_S
        slowest_ms = min((through_ms for through_ms, moved in self._progress.values() if moved > fresh), default=None)
        share = AHEAD_VALUES // max(1, len(self._progress))
        for source in self.sources.values():
            while source.ahead and (slowest_ms is None or source.ahead[0][0] <= slowest_ms):
                source.ahead.popleft()
            caught_up = source.routed_offset >= source.end_offset
            source.has_room = caught_up or sum(values for _, values in source.ahead) <= share

    def _input_counts(self) -> dict[str, int]:
        return {topic: count for topic in self.inputs if (count := self._wire.partition_count(topic))}


def _sent_ms(source: Source, fetched: Fetched, wall_ms: int) -> int:
    if fetched.records.next_offset >= fetched.end_offset or not fetched.records.values:
        return wall_ms
    # Producers stamp records as they please, but what had not been routed by `through_ms` was sent after it.
    return min(max(int(fetched.records.times_ms.max()), source.state.through_ms), wall_ms)
