"""Keeping the alerts topic true to the engines.

A replay repeats what was published only under the same settings, and from the same checkpoint. Otherwise the topic can
be left with a firing alert that no engine will end, or without one that an engine has open. Whatever the cause, a lane
finds these by comparing the two, and publishes the missing event.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from aiokafka.structs import TopicPartition

from stream.engine.alerts import resolve
from stream.engine.silence import INPUT
from stream.events import Alert
from stream.kafka.reading import to_end
from stream.kafka.wire import Wire, now_ms
from stream.layout import Layout
from stream.ledger import Entry, Ledger
from stream.samples import series_key

Event = tuple[str, str]  # an alert's id and state


class Published:
    """What the alerts topic says is firing, by partition of the log."""

    def __init__(self, wire: Wire, topic: str, layout: Layout) -> None:
        self.read_s = 0.0  # on the monotonic clock: all that was acknowledged before then has been read
        self._wire, self._topic, self._layout = wire, topic, layout
        self._ledger, self._offsets = Ledger(Alert), defaultdict[int, int](int)
        self._firing: dict[int, dict[str, Entry]] = {number: {} for number in range(layout.partitions)}

    async def catch_up(self) -> None:
        began_s = time.monotonic()
        for number in range(max(1, self._wire.partition_count(self._topic))):
            tp = TopicPartition(self._topic, number)
            async for fetched in to_end(self._wire, tp, self._offsets[number], "alerts"):
                self._offsets[number] = fetched.records.next_offset
                self.note(self._ledger.read(fetched))
        self.read_s = began_s

    def note(self, changes: Iterable[Entry]) -> None:
        for entry in changes:
            firing = self._firing[self._partition_of(entry.event)]
            if entry.is_firing:
                firing[entry.event.id] = entry
            else:
                firing.pop(entry.event.id, None)

    def missing(self, partition: int, open_alerts: Iterable[Alert]) -> list[Alert]:
        """The events that would make the topic agree with these alerts of a partition. Thread-safe."""
        firing, known = self._firing[partition].copy(), {alert.id: alert for alert in open_alerts}
        unheard = [alert for alert in known.values() if alert.id not in firing and alert.id not in self._ledger.ended]
        orphans = [_expired(entry) for entry in firing.values() if entry.event.id not in known]
        return orphans + [alert for alert in unheard if self._partition_of(alert) == partition]

    def _partition_of(self, alert: Alert) -> int:
        return 0 if is_about_input(alert) else self._layout.partition_of(series_key(alert.name, alert.labels))


def is_about_input(alert: Alert) -> bool:
    return (alert.name, alert.labels, alert.kind) == (INPUT, {}, "no_data")


def _expired(entry: Entry) -> Alert:
    """Its times are the samples' own, which may be long past. So it lasted for as long as it stood in the topic."""
    return resolve(entry.event, entry.event.fired_at + max(0, now_ms() - entry.first.published_ms), "expired")


class Reconciler:
    """For one lane, from one takeover until the next."""

    def __init__(self, published: Published, partition: int, is_own: Callable[[Alert], bool]) -> None:
        self._published, self._partition, self._is_own = published, partition, is_own
        self._taken_ms, self._compared_s = now_ms(), time.monotonic()
        self._end_offset: int | None = None
        self._suspected, self._sent = set[Event](), set[Event]()

    def note_end(self, end_offset: int, asked_ms: int) -> None:
        """Of the log, as a fetch found it."""
        if self._end_offset is None and asked_ms > self._taken_ms:
            self._end_offset = end_offset

    def is_due(self, offset: int) -> bool:
        """The last owner may have published beyond its commit, but not beyond where the log ended at the takeover."""
        is_past = self._end_offset is not None and offset >= self._end_offset
        return is_past and self._published.read_s > self._compared_s

    def corrections(self, open_alerts: Iterable[Alert]) -> list[Alert]:
        """Call it when it is due, and Kafka has acknowledged all the lane's output.

        The topic was read a moment ago, so an event may only seem to be missing. One that is missing twice in a row,
        with a whole reading in between, was never published.
        """
        self._compared_s = time.monotonic()
        missing = filter(self._is_own, self._published.missing(self._partition, open_alerts))
        found = {(alert.id, alert.state): alert for alert in missing}
        sure = [event for event in found if event in self._suspected and event not in self._sent]
        self._suspected, self._sent = set(found), (self._sent & found.keys()).union(sure)
        return [found[event] for event in sure]
