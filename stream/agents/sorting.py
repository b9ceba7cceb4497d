"""Fetched input into blocks, for each partition of the log. It blocks, and so runs in a thread."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from stream.agents.pinning import load_layout
from stream.engine.shaping import Shaper
from stream.events import Rejection
from stream.formats.base import Decoder
from stream.kafka.batches import MAX_VALUE_BYTES, Records
from stream.kafka.log import encode_within
from stream.kafka.wire import Wire
from stream.log_records import Block, Part
from stream.rules import Rules
from stream.settings import Settings

# A block costs as much as a hundred samples, so input partitions share blocks until each stands for this much input.
SHARED_BYTES = 1 << 18

Sizes = dict[tuple[str, int], tuple[int, int]]  # how many samples and values each input partition gave


class Arrival(NamedTuple):
    """What one input partition has given."""

    topic_partition: tuple[str, int]  # topic and partition
    records: Records
    decoder: Decoder
    sent_ms: int
    epoch: int


class Sorted(NamedTuple):
    blocks: list[list[bytes]]  # encoded, by partition of the log
    rejections: list[Rejection]
    sizes: Sizes


class Sorter:
    """What a router does to its input: shaping by the rules, and placing each series."""

    def __init__(self, settings: Settings, partitions: int, wire: Wire) -> None:
        self.partitions = partitions
        self._settings, self._wire = settings, wire

    async def start(self) -> None:
        """Before the first `sort`."""
        self.layout = await load_layout(self._settings, self.partitions, self._wire)
        self.obey(self._settings.rules())

    def obey(self, rules: Rules) -> None:
        self._shaper, self.joins = Shaper(rules, self.layout), rules.joins()

    def sort(self, arrivals: Sequence[Arrival]) -> Sorted:
        return sort_input(arrivals, self._shaper)


def sort_input(arrivals: Sequence[Arrival], shaper: Shaper) -> Sorted:
    out = Sorted([[] for _ in range(shaper.layout.partitions)], [], {})
    for tp, records, *_ in arrivals:
        out.rejections.extend(Rejection("malformed", why, *tp, offset) for offset, why in records.unreadable)
    for group in _groups(arrivals, SHARED_BYTES * shaper.layout.partitions):
        block = _decode(group, shaper, out)
        owners = shaper.partitions(block.samples)
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            out.blocks[owner] += encode_within(block.take(np.flatnonzero(owners == owner)), MAX_VALUE_BYTES)
    return out


def _groups(arrivals: Sequence[Arrival], full_bytes: int) -> Iterator[list[Arrival]]:
    """Those that are decoded in one go."""
    waiting: dict[Decoder, list[Arrival]] = {}
    sizes: dict[Decoder, int] = {}
    for arrival in arrivals:
        if arrival.records.values:
            decoder = arrival.decoder
            waiting.setdefault(decoder, []).append(arrival)
            sizes[decoder] = sizes.get(decoder, 0) + arrival.records.size_bytes
            if sizes[decoder] >= full_bytes:
                del sizes[decoder]
                yield waiting.pop(decoder)
    yield from waiting.values()


def _decode(group: list[Arrival], shaper: Shaper, out: Sorted) -> Block:
    each = [arrival.records for arrival in group]
    values = list(chain.from_iterable(records.values for records in each))
    offsets = np.concatenate([records.offsets for records in each])
    arrival_of = np.repeat(np.arange(len(group)), [len(records.values) for records in each])
    samples, rejected = group[0].decoder.decode(values, np.concatenate([records.times_ms for records in each]))
    for record, cause, reason in rejected:
        topic, partition = group[arrival_of[record]].topic_partition
        out.rejections.append(Rejection(cause, reason, topic, partition, int(offsets[record]), values[record]))

    def counts(records: np.ndarray) -> list[int]:
        return np.bincount(arrival_of[records], minlength=len(group)).tolist()

    first_cells = np.append(0, samples.cuts())[: len(samples)]
    sizes = zip(counts(samples.origin[first_cells]), counts(samples.origin), strict=True)
    out.sizes.update(zip((arrival.topic_partition for arrival in group), sizes, strict=True))
    samples = shaper.apply(samples)
    parts = [
        Part(cells, arrival.sent_ms, *arrival.topic_partition, arrival.epoch, arrival.records.next_offset)
        for arrival, cells in zip(group, counts(samples.origin), strict=True)
    ]
    return Block(replace(samples, origin=offsets[samples.origin]), parts)
