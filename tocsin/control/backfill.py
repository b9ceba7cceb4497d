"""Teaching a running deployment its series' history.

The history is scored here, and after it the live samples that the log holds from where it ends. So each series is
learned as if its history had come first. Only what was learned goes to the pipeline, which alerts on none of it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
from aiokafka.structs import TopicPartition

from detectors.runner import Runner
from detectors.table import Table
from stream.agents.pinning import read as read_layout
from stream.control.actions import Selector, new_id
from stream.control.questions import Latest
from stream.engine.engine import Engine
from stream.engine.replicas import shared_key
from stream.engine.shaping import Shaper
from stream.files.ordering import in_time_order
from stream.kafka.log import LogError, decode_record
from stream.kafka.reading import offsets_since, to_end
from stream.layout import Layout
from stream.log_records import Ask, Block, Teach
from stream.samples import Samples
from stream.texts import Numbering
from tocsin.control.remote import Remote

# A producer's clock may run this far ahead of the broker's.
SKEW_MS = 600_000


class Taught(NamedTuple):
    samples: int
    series: int  # in the history
    taught: int
    unheard: int  # of those, how many have had no live sample
    refused: int  # channels that found no room


class _Ends:
    """Where each series' history ends."""

    def __init__(self) -> None:
        self._numbering, self._last_ms = Numbering(), Table(np.int64)
        self._count = 0  # series that are numbered later have no history

    @property
    def earliest_ms(self) -> int:
        return int(self._last_ms.rows.min())

    def note(self, samples: Samples) -> None:
        numbers = self._numbering(samples.keys)
        self._last_ms.reserve(len(self._numbering))[self._count :] = -(2**62)
        self._count = len(self._numbering)
        np.maximum.at(self._last_ms.rows, numbers[samples.series], samples.time_ms)

    def after(self, samples: Samples) -> Samples:
        numbers = self._numbering(samples.keys)[samples.series]
        is_later = samples.time_ms > self._last_ms.rows[np.minimum(numbers, self._count - 1)]
        return samples.take(is_later & (numbers < self._count))


def backfill(remote: Remote, history: Iterable[Samples], on_progress: Callable[[float], None]) -> Taught:
    """`on_progress` is told of the share that has been sent, once the history is read."""
    settings = remote.journal.settings(remote.settings)
    remote.ask(Latest(Selector.exactly([])))  # a pipeline that is down is to be found out before the work
    layout = remote.run(read_layout(remote.wire, TopicPartition(remote.topics.layout, 0), remote.partitions))
    assert layout is not None  # an instance has replied
    engine, shaper, ends, samples = (
        Engine(settings, Runner(settings.device)),
        Shaper(settings.rules(), layout),
        _Ends(),
        0,
    )
    partitions = set[int]()
    for chunk in history:
        if len(shaped := shaper.apply(chunk)):
            ends.note(shaped)
            partitions.update(np.flatnonzero(np.bincount(shaper.partitions(shaped))).tolist())
            samples += sum(len(scores.score) for scores in engine.process_file_chunk(shaped).scores)
    samples += sum(len(scores.score) for scores in engine.finish().scores)
    if not engine.series_count:
        return Taught(0, 0, 0, 0, 0)

    replies, numbers = remote.replies(identity := new_id()), count()
    for partition, offsets in enumerate(offsets_since(settings, ends.earliest_ms - SKEW_MS)):
        if partition in partitions:
            for chunk, _ in in_time_order(map(ends.after, _live(remote, partition, offsets.start))):
                engine.process_file_chunk(chunk)
            for state in engine.warm_starts(partial(_is_in, layout, partition)):
                remote.write([Teach(f"{identity}/{next(numbers)}", state)], [partition])
        on_progress((partition + 1) / remote.partitions)
    remote.write([Ask(identity, Latest(Selector.exactly([])))], range(remote.partitions))
    remote.run(replies.from_all("The history is recorded, and is taught there once the pipeline gets to it."))
    counts = sum((Counter(reply.counts) for reply in replies.heard.values()), Counter[str]())
    return Taught(
        samples,
        engine.series_count,
        sum(reply.series for reply in replies.heard.values()),
        counts["unheard"],
        counts["refused"],
    )


def _is_in(layout: Layout, partition: int, key: bytes) -> bool:
    return layout.partition_of(shared_key(key)) == partition


def _live(remote: Remote, partition: int, offset: int) -> Iterator[Samples]:
    fetches = to_end(remote.wire, TopicPartition(remote.topics.samples, partition), offset, "history")

    async def fetch() -> list[bytes | None] | None:
        fetched = await anext(fetches, None)
        return fetched.records.values if fetched else None

    while (values := remote.run(fetch())) is not None:
        for value in filter(None, values):
            with suppress(LogError):
                if isinstance(record := decode_record(value), Block):
                    yield record.samples
