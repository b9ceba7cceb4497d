"""A series' past values, read from the samples topic. That holds eight days of them, and no scores."""

import asyncio
import time
from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from aiokafka.errors import KafkaError
from aiokafka.structs import TopicPartition

from detectors.errors import TocsinError
from stream.agents import pinning
from stream.engine.histograms import QUANTILE
from stream.engine.replicas import shared_key
from stream.files.ordering import in_time_order
from stream.kafka.log import decode_record
from stream.kafka.reading import to_end
from stream.kafka.topics import Topics
from stream.kafka.wire import Wire, now_ms
from stream.layout import Layout
from stream.log_records import Block
from stream.replay import histories
from stream.samples import COUNTER, Samples
from stream.settings import Settings
from tocsin.ui.cells import Lines, even_edges, fitted, unscored

# One reading takes at most this much of the topic, time and memory.
MOST_BYTES, LIMIT_S, MOST_VALUES = 256 << 20, 60, 1_000_000
# A file that was sent late has its series one after another, so one that is not found at once may still come.
PATIENT_BYTES = 8 << 20
CLOCK_SKEW_MS = 30_000
BUCKETS, MOST_WAITING = 1200, 64
REMEMBERED_READINGS, REMEMBERED_VALUES = 128, 1_000_000
# A reading that failed, or that reached to the present, is made again after this long.
FRESH_S = 20
_LANE = "history"


class Reading(NamedTuple):
    lines: Lines
    counters: set[str]  # the channels that are rates
    is_whole: bool


class History:
    def __init__(self, wire: Wire, topics: Topics) -> None:
        self._wire, self._topics, self._turn = wire, topics, asyncio.Lock()
        self._readings: OrderedDict[tuple[bytes, int, int], tuple[asyncio.Task[Reading], float]] = OrderedDict()
        self._layout: Layout | None = None

    def forget(self) -> None:
        self._layout = None
        while self._readings:
            self._readings.popitem()[1][0].cancel()

    def read(self, key: bytes, first_ms: int, last_ms: int) -> asyncio.Task[Reading] | None:
        """It may cover a little more, so that a moving chart can share it. None while too many are waiting."""
        edges_ms = even_edges(first_ms, max(last_ms, first_ms + 60_000), 8)
        name = key, int(edges_ms[0]), int(edges_ms[-1])
        task, begun_s = self._readings.get(name, (None, 0.0))
        if task and task.done() and time.time() - begun_s > FRESH_S:
            is_final = task.result().is_whole and last_ms + CLOCK_SKEW_MS < 1000 * begun_s and task.result().lines
            task = task if is_final else None
        if task is None:
            if sum(not other.done() for other, _ in self._readings.values()) >= MOST_WAITING:
                return None
            task = asyncio.create_task(self._read(*name))
            self._readings[name] = task, time.time()
        self._readings.move_to_end(name)
        self._make_room()
        return task

    def _make_room(self) -> None:
        done = [(name, task.result().lines) for name, (task, _) in self._readings.items() if task.done()]
        held = 0
        for newer, (name, lines) in enumerate(reversed(done)):
            held += sum(map(len, lines.values()))
            if newer >= REMEMBERED_READINGS or (newer and held > REMEMBERED_VALUES):
                del self._readings[name]

    async def _read(self, key: bytes, first_ms: int, last_ms: int) -> Reading:
        sieve, is_whole = _Sieve(key, first_ms, last_ms), False
        async with self._turn:
            with suppress(TimeoutError, KafkaError, TocsinError):
                async with asyncio.timeout(LIMIT_S):
                    is_whole = await self._scan(sieve)
            with suppress(OSError):  # ordering the samples takes a temporary file
                return Reading(await asyncio.to_thread(sieve.lines), sieve.counters, is_whole)
        return Reading({}, sieve.counters, False)

    async def _scan(self, sieve: _Sieve) -> bool:
        wire, topics = self._wire, self._topics
        if not (partitions := wire.partition_count(topics.samples)) or sieve.first_ms > now_ms() + CLOCK_SKEW_MS:
            return True
        if self._layout is None and wire.partition_count(topics.layout):
            self._layout = await pinning.read(wire, TopicPartition(topics.layout, 0), partitions)
        tp = TopicPartition(topics.samples, (self._layout or Layout(partitions)).partition_of(sieve.shared_key))
        # No sample is published before its own time.
        starts = await wire.offsets(wire.leader(tp), [tp], max(0, sieve.first_ms - CLOCK_SKEW_MS), _LANE)
        if starts.get(tp, -1) < 0:
            return tp in starts
        read_bytes = 0
        async for fetched in to_end(wire, tp, starts[tp], _LANE):
            earliest_ms = await asyncio.to_thread(sieve.take, fetched.records.values)
            read_bytes += fetched.records.size_bytes
            if sieve.is_past or (earliest_ms > sieve.last_ms and read_bytes > PATIENT_BYTES):
                break
            if read_bytes > MOST_BYTES or sieve.count > MOST_VALUES:
                return False
        return True


class _Sieve:
    """Picks one series' samples from records."""

    def __init__(self, key: bytes, first_ms: int, last_ms: int) -> None:
        self.key, self.first_ms, self.last_ms = key, first_ms, last_ms
        self.counters, self.count, self.is_past = set[str](), 0, False
        self.shared_key, self._pieces = shared_key(key), list[Samples]()
        # The keys of all its senders start like this.
        self._start = key[: key.index(b',"labels":')]

    def take(self, values: list[bytes | None]) -> float:
        """Returns the time of the earliest sample of any series."""
        earliest_ms = np.inf
        for value in filter(None, values):
            with suppress(TocsinError):
                if isinstance(record := decode_record(value), Block) and len(record.samples):
                    earliest_ms = min(earliest_ms, record.samples.time_ms.min())
                    self._take(record.samples)
        return earliest_ms

    def _take(self, samples: Samples) -> None:
        if self._start not in samples.keys.content.tobytes():
            return
        is_own = [key.startswith(self._start) and shared_key(key) == self.shared_key for key in samples.keys]
        if not len(own := np.flatnonzero(np.array(is_own)[samples.series])):
            return
        self.is_past = bool(samples.time_ms[own[-1]] > self.last_ms)
        piece = samples.take(own[(samples.time_ms[own] >= self.first_ms) & (samples.time_ms[own] <= self.last_ms)])
        self._pieces.append(piece)
        self.count += len(piece)
        self.counters.update(piece.channels[index] for index in np.unique(piece.channel[piece.counter == COUNTER]))

    def lines(self) -> Lines:
        """As the engine scores them: counters as rates, and a histogram as its rate, mean and quantile."""
        chunks = (chunk for chunk, _ in in_time_order(self._pieces))
        return {
            name: fitted(unscored(history.time_ms, values)[np.isfinite(values)], BUCKETS)
            for history in histories(chunks, Settings.model_construct(), shaped=True)
            if history.key == self.key
            for name, values in zip(history.channels, history.values.T, strict=True)
        }


def _count_of(channel: str) -> str:
    return f"{channel.removesuffix('mean')}rate"


def rates_among(counters: set[str]) -> set[str]:
    """Those that are scored per second, which a histogram's running sum and its last bucket are not."""
    means = {name for name in counters if name.rpartition(".")[2] == "mean" and _count_of(name) in counters}
    return {name for name in counters - means if name.rpartition(".")[2] != QUANTILE}
