"""The route agent's work: decode input, send each series to its partition of the log, and say how far that has got."""

import asyncio
import time
from collections.abc import Mapping
from functools import cache

import msgspec
import structlog
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from stream.agents.metrics import Metrics
from stream.agents.outbox import Outbox, Parcel
from stream.agents.sorting import Arrival, Sizes, Sorter
from stream.agents.sources import Pacer, RouteState, Source
from stream.events import Output
from stream.formats.base import RegistryUnavailable, decoder_for
from stream.formats.inputs import Input
from stream.kafka.fetcher import Fetch
from stream.kafka.log import encode_record
from stream.kafka.topics import Topics
from stream.kafka.wire import Fetched, Wire, now_ms
from stream.log_records import Progress, Record, Tick
from stream.settings import Settings

# Ticks let engines release what they hold, so a fast backlog needs more than one a second.
TICK_EVERY_VALUES = 100_000
_REGISTRY = "reach the Schema Registry"

log = structlog.get_logger()


class Router:
    def __init__(self, settings: Settings, sorter: Sorter, wire: Wire, outbox: Outbox, metrics: Metrics) -> None:
        self.sources: dict[TopicPartition, Source] = {}
        self.inputs: dict[str, Input] = {}
        self.working = asyncio.Lock()
        self._sorter, self._wire, self._outbox, self._metrics = sorter, wire, outbox, metrics
        self._samples_topic = Topics.of(settings).samples
        self.decoder_for = cache(decoder_for)
        self.pacer = Pacer()
        self._values_since_tick, self._ticked_s = 0, time.monotonic()

    def topic_partitions(self) -> list[TopicPartition]:
        """Every input partition, whoever owns it."""
        counts = self._input_counts()
        return [TopicPartition(topic, partition) for topic, count in counts.items() for partition in range(count)]

    def follow(self, inputs: dict[str, Input]) -> None:
        self.inputs = inputs
        self.sources = {tp: source for tp, source in self.sources.items() if tp.topic in inputs}

    def own(self, topic_partitions: set[TopicPartition], commits: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        self.sources = {}
        for tp in sorted(topic_partitions):
            offset = commits[tp].offset if tp in commits else 0
            state = RouteState.of(commits.get(tp)) or RouteState(epoch=now_ms())
            state.awaited = True
            decoder = self.decoder_for(self.inputs[tp.topic])
            self.sources[tp] = Source(tp, offset, offset, state=state, decoder=decoder, routed_offset=offset)
        self.hear(commits)

    def rewind(self) -> None:
        """Fetch again whatever has been fetched and not routed."""
        for source in self.sources.values():
            source.fetch_offset = source.routed_offset

    def commits(self) -> dict[TopicPartition, OffsetAndMetadata]:
        return {
            tp: OffsetAndMetadata(source.routed_offset, msgspec.json.encode(source.state).decode())
            for tp, source in self.sources.items()
        }

    def hear(self, commits: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        self.pacer.hear(set(self.topic_partitions()), commits)
        self.pacer.pace(self.sources.values())

    async def route(self, fetch: Fetch[Source]) -> None:
        await self._outbox.lease.held()
        async with self.working:
            fetch = [
                (source, fetched) for source, fetched in fetch if self.sources.get(source.topic_partition) is source
            ]
            fetch = [(source, fetched) for source, fetched in fetch if self._is_same_topic(source, fetched)]
            for source, fetched in fetch:
                self._note_jump(source, fetched)
            wall_ms = now_ms()
            parcel, sizes = await self._prepare(fetch, wall_ms)
            await self._outbox.send(parcel)
            for source, fetched in fetch:
                samples, values = sizes.get(source.topic_partition, (0, 0))
                source.advance(fetched, wall_ms, values)
                self._values_since_tick += values
                self._metrics.received.labels(source.topic_partition.topic).inc(samples)
            self.pacer.pace(self.sources.values())
        if self._values_since_tick > TICK_EVERY_VALUES:
            await self.tick()

    async def tick(self) -> None:
        # While this instance is frozen or cannot write, it is not the input's broker that fails to answer.
        waited_s = min(time.monotonic() - self._ticked_s, 1)
        self._values_since_tick, self._ticked_s, progress = 0, time.monotonic(), []
        for tp, source in self.sources.items():
            source.wait(waited_s)
            state = source.state
            progress.append(Progress(tp.topic, tp.partition, state.watermark_ms, state.last_input_ms, state.awaited))
        await self.announce([Tick(now_ms(), self._input_counts(), progress, self._sorter.joins)])

    async def announce(self, records: list[Record], partitions: list[int] | None = None) -> int:
        """Write to these partitions of the log; by default, to all. Returns an offset that the records are below."""
        values = list(map(encode_record, records))
        chosen = range(self._sorter.partitions) if partitions is None else partitions
        batches = [batch for own in chosen for batch in self._wire.batches(self._samples_topic, values, None, own)]
        return max(await self._wire.send(batches), default=0) + len(records)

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
            Arrival(
                source.topic_partition, one.records, source.decoder, source.sent_ms(one, wall_ms), source.state.epoch
            )
            for source, one in fetch
        ]
        blocks, rejections, sizes = self._sorter.sort(arrivals)
        parcel = self._outbox.parcel(Output(rejections=rejections))
        for owner, values in enumerate(blocks):
            parcel.batches += self._wire.batches(self._samples_topic, values, partition=owner)
        return parcel, sizes

    def _is_same_topic(self, source: Source, fetched: Fetched) -> bool:
        """If not, the source starts over: a topic that was deleted and made again may already be past its offset."""
        known, source.state.topic_id = source.state.topic_id, fetched.topic_id or source.state.topic_id
        if known in (b"", source.state.topic_id):
            return True
        topic, partition = source.topic_partition
        log.warning("an input topic was made anew; reading it from the start", topic=topic, partition=partition)
        source.start_over(0)
        return False

    def _note_jump(self, source: Source, fetched: Fetched) -> None:
        if not fetched.started_over:
            return
        topic, partition = source.topic_partition
        skipped = fetched.records.next_offset - fetched.asked_offset
        if skipped <= 0:
            log.warning("input offsets have gone back; reading from the start", topic=topic, partition=partition)
            source.start_over(fetched.records.next_offset)
        elif source.state.watermark_ms:
            log.error("Kafka deleted input before it was read", topic=topic, partition=partition, records=skipped)
            self._metrics.skipped.labels(topic).inc(skipped)

    def _input_counts(self) -> dict[str, int]:
        return {topic: count for topic in self.inputs if (count := self._wire.partition_count(topic))}
