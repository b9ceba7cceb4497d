"""A deployment's layout, recorded once in the layout topic.

Release 0.1.0 placed series by their detectors. So the first instance to find no layout looks where each series' state
is, and pins those that are not where their keys would put them. Of instances that do so at once, the first to finish
is followed by all.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, repeat

import msgspec
import structlog
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from stream.agents.score_state import ScoreState
from stream.engine import snapshot
from stream.engine.naming import labels_of_one_run
from stream.kafka import checkpoints, clients
from stream.kafka.log import LogError, NewerFormat, decode_record
from stream.kafka.reading import to_end
from stream.kafka.topics import Topics
from stream.kafka.wire import Wire
from stream.layout import Layout
from stream.log_records import Block
from stream.samples import parse_key
from stream.settings import Settings

FORMAT_VERSION = 1
PAGE_BYTES = 500_000
_LANE = "the layout"

Heard = Iterable[tuple[bytes, int]]  # series' keys, each with when a sample of it was sent

log = structlog.get_logger()


class _Version(msgspec.Struct):
    version: int


class _Page(_Version):
    """One record. Its key is its `id` and `number`, which never repeat, so compaction removes none."""

    id: bytes
    number: int
    pages: int
    partitions: int
    pins: dict[bytes, int]


async def load_layout(settings: Settings, partitions: int, wire: Wire) -> Layout:
    """The one for this many partitions. It is recorded first if there is none."""
    tp = TopicPartition(Topics.of(settings).layout, 0)
    while (layout := await read(wire, tp, partitions)) is None:
        pins = await _find_pins(settings, partitions, wire)
        await write(wire, tp, Layout(partitions, pins))
        log.info("recorded the layout", partitions=partitions, pinned_series=len(pins))
    return layout


async def read(wire: Wire, tp: TopicPartition, partitions: int) -> Layout | None:
    """The first that is whole. Tombstones and other people's messages are passed over."""
    layouts: dict[bytes, dict[int, _Page]] = defaultdict(dict)
    async for fetched in to_end(wire, tp, 0, _LANE):
        for value in filter(None, fetched.records.values):
            with suppress(ValueError, RecursionError, msgspec.DecodeError):
                if (version := msgspec.msgpack.decode(value, type=_Version).version) > FORMAT_VERSION:
                    raise NewerFormat(
                        f"{tp.topic} holds format {version}; this tocsin reads {FORMAT_VERSION}: upgrade it"
                    )
                page = msgspec.msgpack.decode(value, type=_Page)
                (pages := layouts[page.id])[page.number] = page
                if page.partitions == partitions and len(pages) == page.pages:
                    return Layout(partitions, {key: own for one in pages.values() for key, own in one.pins.items()})
    return None


async def write(wire: Wire, tp: TopicPartition, layout: Layout) -> None:
    shares, size_bytes = [dict[bytes, int]()], 0
    for key, partition in layout.pins.items():
        if size_bytes > PAGE_BYTES:
            shares.append({})
            size_bytes = 0
        shares[-1][key] = partition
        size_bytes += len(key) + 8
    identity = os.urandom(8)
    pages = [_Page(FORMAT_VERSION, identity, n, len(shares), layout.partitions, pins) for n, pins in enumerate(shares)]
    keys = [b"%b/%d" % (identity.hex().encode(), page.number) for page in pages]
    await wire.send(wire.batches(tp.topic, list(map(msgspec.msgpack.encode, pages)), keys, tp.partition), _LANE)


async def _find_pins(settings: Settings, partitions: int, wire: Wire) -> dict[bytes, int]:
    """A series that 0.1.0 had moved has state in two partitions. It stays where it was heard last."""
    topics, commits = Topics.of(settings), await asyncio.to_thread(_commits, settings)
    latest: dict[bytes, tuple[int, int]] = {}
    for number in range(partitions):
        state = ScoreState.of(commits.get(TopicPartition(topics.samples, number)))
        async for heard in _series_in(wire, topics, number, state):
            for key, sent_ms in heard:
                latest[key] = max(latest.get(key, (sent_ms, number)), (sent_ms, number))
    unpinned = Layout(partitions)
    # A pin also keeps a series under the labels that its state is stored with.
    return {
        key: number
        for key, (_, number) in latest.items()
        if number != unpinned.partition_of(key) or labels_of_one_run(parse_key(key).labels)
    }


def _commits(settings: Settings) -> dict[TopicPartition, OffsetAndMetadata]:
    with clients.admin(settings) as admin:
        commits = clients.about_group(admin.list_group_offsets, settings.prefix)
    return {TopicPartition(*tp): OffsetAndMetadata(one.offset, one.metadata) for tp, one in commits.items()}


async def _series_in(wire: Wire, topics: Topics, number: int, state: ScoreState) -> AsyncIterator[Heard]:
    """All that a recovery of this partition would meet: in its checkpoints, and in the log after them."""
    offsets = []
    for pointer in {lane.checkpoint for lane in state.lanes.values()}:
        if pointer is None:
            offsets.append(0)
            continue
        try:
            chunks = await checkpoints.read(wire, TopicPartition(topics.checkpoints, number), pointer)
        except checkpoints.CheckpointLost:
            offsets.append(pointer.earlier_log_offset)  # the lane will say so
        else:
            offsets.append(pointer.log_offset)
            yield await asyncio.to_thread(_in_checkpoint, chunks)
    async for fetched in to_end(wire, TopicPartition(topics.samples, number), min(offsets), _LANE):
        yield dict(_in_log(fetched.records.values)).items()


def _in_checkpoint(chunks: list[bytes]) -> Heard:
    stored = snapshot.unpack(checkpoints.from_chunks(chunks)[0])
    heard_ms = chain(stored.tables["order.series"]["heard_ms"].tolist(), repeat(0))
    return [(key.encode(), ms) for key, ms in zip(stored.document["catalog"]["keys"], heard_ms, strict=False) if key]


def _in_log(values: list[bytes | None]) -> Iterator[tuple[bytes, int]]:
    for value in filter(None, values):
        with suppress(LogError):
            if isinstance(record := decode_record(value), Block):
                yield from zip(record.samples.keys, repeat(max((part.sent_ms for part in record.parts), default=0)))
