"""What the alerts topic adds up to: the alerts that are firing, and those that ended last."""

import hashlib
from collections import Counter, OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from stream.encode import decode_event
from stream.events import Alert
from stream.kafka.wire import Fetched
from stream.samples import series_key

REMEMBERED_ENDINGS = 20_000


def series_id(key: bytes) -> str:
    """Short, and the same everywhere: in links, and as a label in Alertmanager."""
    return hashlib.sha256(key).hexdigest()[:16]


def series_of(alert: Alert) -> str:
    return series_id(series_key(alert.name, alert.labels))


class Place(NamedTuple):
    """Where and when an event was published."""

    partition: int
    offset: int
    published_ms: int


class Entry(NamedTuple):
    alert: Alert  # its latest event
    series: str
    first: Place
    latest: Place
    overlaps: bool = False  # it fired while its series had another open alert of its kind

    @property
    def is_firing(self) -> bool:
        return self.alert.state == "firing"


class Ledger:
    def __init__(self) -> None:
        self.firing: dict[str, Entry] = {}  # by id, as are the ended
        self.ended: OrderedDict[str, Entry] = OrderedDict()
        self._open: Counter[tuple[str, str]] = Counter()  # by series and kind

    def __iter__(self) -> Iterator[Entry]:
        yield from self.firing.values()
        yield from self.ended.values()

    def read(self, fetched: Fetched) -> list[Entry]:
        """Returns what changed. Repeats after a crash change nothing, and nor do other people's messages."""
        records, changes = fetched.records, []
        for value, offset, ms in zip(records.values, records.offsets.tolist(), records.times_ms.tolist(), strict=True):
            try:
                alert = msgspec.convert(decode_event(value or b""), Alert)
            except ValueError, RecursionError:
                continue
            changes += self.add(alert, Place(fetched.place.partition, offset, ms))
        return changes

    def add(self, alert: Alert, place: Place) -> list[Entry]:
        if alert.id in self.ended or (alert.state == "resolved" and alert.ended_at is None):
            return []
        series = series_of(alert)
        kind, known = (series, alert.kind), self.firing.get(alert.id)
        entry = known or Entry(alert, series, place, place, overlaps=kind in self._open)
        if alert.state == "firing":
            if known:
                return []
            self.firing[alert.id] = entry
            self._open[kind] += 1
            return [entry]
        if self.firing.pop(alert.id, None):
            self._open[kind] -= 1
            if not self._open[kind]:
                del self._open[kind]
        entry = self.ended[alert.id] = entry._replace(alert=alert, latest=place)
        if len(self.ended) > REMEMBERED_ENDINGS:
            self.ended.popitem(last=False)
        return [entry]
