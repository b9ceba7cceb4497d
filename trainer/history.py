"""A bounded sample of one group's recent history, from the samples topic."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Container, Sequence
from contextlib import aclosing, suppress

import numpy as np
import structlog
from aiokafka.structs import TopicPartition

from detectors.base import History
from stream.engine.order import MAX_AHEAD_MS
from stream.files.ordering import in_time_order
from stream.kafka.log import LogError, decode_record
from stream.kafka.reading import offsets_since, to_end
from stream.kafka.topics import Topics
from stream.kafka.wire import Wire, now_ms
from stream.log_records import Block
from stream.replay import histories
from stream.rules import Rules, milliseconds
from stream.samples import Samples, parse_key
from stream.settings import Settings
from stream.texts import Texts

# The topic interleaves its series, so a few can only be had by reading them all. One round reads at most this many.
READ_CELLS = 100_000_000
# What a record and a series cost in time and memory beyond their cells, in cells.
RECORD_CELLS, SERIES_CELLS = 30, 100
# When not all fits, series are dropped rather than cut shorter than this: a week of minutes.
ENOUGH_ROWS = 10_000
REMEMBERED_KEYS = 500_000
# Records fetched in one go, at first and at most.
FIRST_STRIDE, MAX_STRIDE = 64, 50_000
STALL_LIMIT_S = 60

log = structlog.get_logger()


class _Ranks(dict[bytes, float]):
    """A random number below 1 for each series of the group. Those below `limit` are in the sample."""

    def __init__(self, rules: Rules, group: str, salt: bytes, only: Container[bytes] | None) -> None:
        super().__init__()
        self.rules, self.group, self.salt, self.only, self.limit = rules, group, salt, only, 1.0

    def __missing__(self, key: bytes) -> float:
        if len(self) >= REMEMBERED_KEYS:
            self.clear()
        rank = int.from_bytes(hashlib.blake2b(key, digest_size=6, salt=self.salt).digest()) / 2**48
        if self.only is not None and key not in self.only:
            rank = 1.0
        elif rank < self.limit:
            series = parse_key(key)
            policy = self.rules.policy(series.name, series.labels)
            rank = rank if policy.model_group == self.group and not policy.ignore else 1.0
        self[key] = rank
        return rank

    def of(self, samples: Samples) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, samples.keys), float, len(samples.keys))


class Reservoir:
    """The latest samples of a random choice of a group's series: at most `cells`, and twice that while it fills."""

    def __init__(
        self, rules: Rules, group: str, cells: int, rng: np.random.Generator, only: Container[bytes] | None = None
    ) -> None:
        self._ranks, self._room = _Ranks(rules, group, rng.bytes(16), only), cells
        self._parts: list[Samples] = []
        self._used = 0

    @property
    def has_dropped_series(self) -> bool:
        return self._ranks.limit < 1

    def add(self, block: Block, offset: int) -> bool:
        """Blocks may come in any order. Returns whether this one had samples for it."""
        samples = block.samples
        wanted = (self._ranks.of(samples) < self._ranks.limit)[samples.series]
        wanted &= samples.time_ms <= now_ms() + MAX_AHEAD_MS
        if not wanted.any():
            return False
        part = samples.take(wanted)
        part.origin[:] = offset
        self._parts.append(part)
        self._used += len(part) + RECORD_CELLS
        if self._used > 2 * self._room:
            self._shrink()
        return True

    def samples(self) -> list[Samples]:
        """Of two values for one time, the one that was logged first comes first."""
        if self._parts:
            self._shrink()
        return self._parts

    def _shrink(self) -> None:
        samples = _concatenated(self._parts)
        self._parts = []
        order = np.lexsort((samples.origin, samples.time_ms, samples.series))
        series, cells = samples.series[order], np.bincount(samples.series)
        starts_row = np.append(True, (np.diff(series) != 0) | (np.diff(samples.time_ms[order]) != 0))
        enough = np.minimum(cells, ENOUGH_ROWS * cells // np.bincount(series[starts_row]))

        ranks = self._ranks.of(samples)
        ranked = np.argsort(ranks)
        fitting = max(int(np.searchsorted(np.maximum(enough[ranked], SERIES_CELLS).cumsum(), self._room, "right")), 1)
        if fitting < len(ranked):
            self._ranks.limit = ranks[ranked[fitting]]
        kept, allowed = ranked[:fitting], np.zeros_like(cells)
        allowed[kept] = enough[kept] + (self._room - enough[kept].sum()) // fitting
        from_the_end = cells.cumsum()[series] - np.arange(len(series))
        self._parts = [samples.take(order[from_the_end <= allowed[series]])]
        self._used = len(self._parts[0])


def _concatenated(parts: Sequence[Samples]) -> Samples:
    keys: dict[bytes, int] = {}
    channels: dict[str, int] = {}
    series = [np.array([keys.setdefault(key, len(keys)) for key in p.keys], np.int32)[p.series] for p in parts]
    channel = [
        np.array([channels.setdefault(c, len(channels)) for c in p.channels], np.int32)[p.channel] for p in parts
    ]
    rest = [[getattr(part, column) for part in parts] for column in ("time_ms", "value", "counter", "origin")]
    return Samples(Texts.of(list(keys)), list(channels), *map(np.concatenate, [series, channel, *rest]))


def recent_history(
    settings: Settings, group: str, rng: np.random.Generator, only: Container[bytes] | None = None
) -> list[History]:
    """Series of the group as its detector was given them, from what was routed within `refresh_history`."""
    reservoir = Reservoir(settings.rules(), group, settings.refresh_samples, rng, only)
    asyncio.run(
        _fill(reservoir, settings, offsets_since(settings, now_ms() - milliseconds(settings.refresh_history)), rng)
    )
    return histories((chunk for chunk, _ in in_time_order(reservoir.samples())), settings, shaped=True)


async def _fill(reservoir: Reservoir, settings: Settings, offsets: list[range], rng: np.random.Generator) -> None:
    topic, allowance = Topics.of(settings).samples, READ_CELLS
    async with Wire(settings, [topic], STALL_LIMIT_S) as wire:
        for number in rng.permutation(len(offsets)).tolist():
            # A partition is itself a random choice of series. Few, read far back, beat all of them read briefly.
            if allowance <= 0 or reservoir.has_dropped_series:
                break
            tp, search = TopicPartition(topic, number), READ_CELLS // len(offsets)
            allowance -= await _read_back(wire, tp, offsets[number], reservoir, allowance, search)


async def _read_back(
    wire: Wire, tp: TopicPartition, offsets: range, reservoir: Reservoir, allowance: int, search: int
) -> int:
    """Read the newest first, for `search` cells or, once the group turns up, `allowance`. Returns what was spent."""
    spent, found, stride = 0, False, FIRST_STRIDE
    while offsets and spent < (allowance if found else min(search, allowance)):
        spent_before = spent
        async with aclosing(_records(wire, tp, offsets[-stride:])) as records:
            async for offset, value in records:
                spent += RECORD_CELLS
                with suppress(LogError):  # someone's stray message, which the instances have passed over too
                    if isinstance(record := decode_record(value), Block):
                        found |= reservoir.add(record, offset)
                        spent += len(record.samples)
                if spent >= allowance:
                    break
        offsets = offsets[:-stride]
        affordable = stride * (allowance - spent) // max(spent - spent_before, 1)
        stride = max(min(2 * stride, MAX_STRIDE, affordable), FIRST_STRIDE)
    return spent


async def _records(wire: Wire, tp: TopicPartition, offsets: range) -> AsyncGenerator[tuple[int, bytes]]:
    async for fetched in to_end(wire, tp, offsets.start, "history", offsets.stop):
        records = fetched.records
        for offset, why in records.unreadable:
            if offset in offsets:
                log.warning("passing over some history", partition=tp.partition, offset=offset, cause=why)
        for offset, value in zip(records.offsets.tolist(), records.values, strict=True):
            if value and offset in offsets:
                yield offset, value
