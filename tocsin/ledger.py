"""What the alerts topic adds up to: the alerts that are firing, and those that ended last."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from stream.encode import decode_event
from stream.engine.alerts import resolve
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

    @property
    def is_firing(self) -> bool:
        return self.alert.state == "firing"

    @property
    def slot(self) -> tuple[str, str]:
        """A series has one alert of each kind at a time."""
        return self.series, self.alert.kind


class Ledger:
    def __init__(self) -> None:
        self.firing: dict[tuple[str, str], Entry] = {}
        self.ended: OrderedDict[str, Entry] = OrderedDict()

    def __iter__(self) -> Iterator[Entry]:
        yield from self.firing.values()
        yield from self.ended.values()

    def read(self, fetched: Fetched) -> list[Entry]:
        """Returns what changed. Repeats after a crash change nothing, and nor do other people's messages."""
        records, changes = fetched.records, []
        for value, offset, ms in zip(records.values, records.offsets.tolist(), records.times_ms.tolist(), strict=True):
            try:
                alert = msgspec.convert(decode_event(value or b""), Alert)
            except (ValueError, RecursionError):
                continue
            changes += self.add(alert, Place(fetched.place.partition, offset, ms))
        return changes

    def add(self, alert: Alert, place: Place) -> list[Entry]:
        if alert.id in self.ended or (alert.state == "resolved" and alert.ended_at is None):
            return []
        entry = Entry(alert, series_of(alert), place, place)
        earlier = self.firing.get(entry.slot)
        if earlier and earlier.alert.id == alert.id:
            return [] if entry.is_firing else [self._end(self.firing.pop(entry.slot), alert, place)]
        if not entry.is_firing:
            return [self._end(entry, alert, place)]
        if earlier and earlier.first.published_ms > place.published_ms:
            return []  # read out of turn, from the partition that the series had before the topic grew
        self.firing[entry.slot] = entry
        if not earlier:
            return [entry]
        # The pipeline has lost its state, and will never end the earlier one.
        return [self._end(earlier, resolve(earlier.alert, alert.started_at, "expired"), place), entry]

    def _end(self, entry: Entry, alert: Alert, place: Place) -> Entry:
        entry = self.ended[alert.id] = entry._replace(alert=alert, latest=place)
        if len(self.ended) > REMEMBERED_ENDINGS:
            self.ended.popitem(last=False)
        return entry
