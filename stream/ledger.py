"""What the alerts topic or the incidents topic adds up to: those that are firing, and those that ended last."""

import hashlib
from collections import Counter, OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from aiokafka.structs import TopicPartition

from stream.events import Alert, Incident, Suspect, decode_event
from stream.kafka.reading import to_end
from stream.kafka.wire import Fetched, Wire
from stream.samples import series_key

REMEMBERED_ENDINGS = 20_000


def series_id(key: bytes) -> str:
    """Short, and the same everywhere: in links, and as a label in Alertmanager."""
    return hashlib.sha256(key).hexdigest()[:16]


def series_of(subject: Alert | Suspect) -> str:
    return series_id(series_key(subject.name, subject.labels))


class Position(NamedTuple):
    """Where and when an event was published."""

    partition: int
    offset: int
    published_ms: int


class Entry[Event: Alert | Incident = Alert](NamedTuple):
    event: Event  # its latest
    opening: Event  # and its first
    series: str  # of an incident, the one that led it at first
    first: Position
    latest: Position
    overlaps: bool = False  # it fired while its series had another open alert of its kind

    @property
    def is_firing(self) -> bool:
        return self.event.state != "resolved"


class Ledger[Event: Alert | Incident = Alert]:
    def __init__(self, kind: type[Event]) -> None:
        self.firing: dict[str, Entry[Event]] = {}  # by id, as are the ended
        self.ended: OrderedDict[str, Entry[Event]] = OrderedDict()
        self._kind, self._offsets = kind, Counter[int]()
        self._open: Counter[tuple[str, str]] = Counter()  # by series and kind

    def __iter__(self) -> Iterator[Entry[Event]]:
        yield from self.firing.values()
        yield from self.ended.values()

    async def catch_up(self, wire: Wire, topic: str) -> None:
        """Read on to where the topic ends now."""
        for partition in range(wire.partition_count(topic)):
            async for fetched in to_end(wire, TopicPartition(topic, partition), self._offsets[partition], topic):
                self._offsets[partition] = fetched.records.next_offset
                self.read(fetched)

    def read(self, fetched: Fetched) -> list[Entry[Event]]:
        """Returns what changed. Repeats after a crash change nothing, and nor do other people's messages."""
        records, changes = fetched.records, []
        for value, offset, ms in zip(records.values, records.offsets.tolist(), records.times_ms.tolist(), strict=True):
            try:
                event = msgspec.convert(decode_event(value or b""), self._kind)
            except ValueError, RecursionError:
                continue
            changes += self.add(event, Position(fetched.topic_partition.partition, offset, ms))
        return changes

    def add(self, event: Event, tp: Position) -> list[Entry[Event]]:
        if event.id in self.ended or (event.state == "resolved" and event.ended_at is None):
            return []
        if known := self.firing.get(event.id):
            if event.state == "firing" or _is_stale(event, known.event):
                return []
            entry = known._replace(event=event, latest=tp)
        else:
            series = _series_of(event)
            entry = Entry(event, event, series, tp, tp, overlaps=(series, _kind_of(event)) in self._open)
        kind = entry.series, _kind_of(event)
        self._open[kind] += entry.is_firing - bool(known)
        if not self._open[kind]:
            del self._open[kind]
        if entry.is_firing:
            self.firing[event.id] = entry
        else:
            self.firing.pop(event.id, None)
            self.ended[event.id] = entry
            if len(self.ended) > REMEMBERED_ENDINGS:
                self.ended.popitem(last=False)
        return [entry]


def _series_of(event: Alert | Incident) -> str:
    return series_of(event if isinstance(event, Alert) else event.series[0])


def _kind_of(event: Alert | Incident) -> str:
    return event.kind if isinstance(event, Alert) else event.id


def _is_stale(event: Alert | Incident, known: Alert | Incident) -> bool:
    are_incidents = isinstance(event, Incident) and isinstance(known, Incident)
    return are_incidents and event.state == "updated" and event.updated_at <= known.updated_at  # type: ignore[union-attr]
