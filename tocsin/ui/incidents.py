"""A deployment's incidents with their events, and their members."""

from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from aiokafka.structs import TopicPartition

from stream.events import Incident, Members, Suspect, decode_event
from stream.kafka.reading import to_end
from stream.kafka.wire import Fetched, Wire
from stream.ledger import REMEMBERED_ENDINGS, Ledger, series_of
from tocsin.ui.search import searchable

KEPT_EVENTS = 30
# Incidents whose members are in memory. The others' are read when someone looks.
KEPT_ROSTERS = 4


class Incidents:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.ledger, self.events = Ledger(Incident), dict[str, list[Incident]]()

    def read(self, fetched: Fetched) -> None:
        for entry in self.ledger.read(fetched):
            events = self.events.setdefault(entry.event.id, [])
            events[KEPT_EVENTS - 1 :] = [entry.event]
        if len(self.events) > len(self.ledger.firing) + len(self.ledger.ended):
            self.events = {entry.event.id: self.events[entry.event.id] for entry in self.ledger}


class Member(NamedTuple):
    series: Suspect  # a `Joiner`, unless only the incident's event names it
    text: str  # what a search looks in


@dataclass
class _Stretch:
    """Of the members topic."""

    first_offset: int
    end_offset: int = 0
    count: int = 0


@dataclass
class _Roster:
    next_offset: int
    members: dict[str, Member] = field(default_factory=dict)


def _decoded(fetched: Fetched) -> list[tuple[int, Members]]:
    found = []
    for offset, value in zip(fetched.records.offsets.tolist(), fetched.records.values, strict=True):
        with suppress(ValueError, RecursionError):
            found.append((offset, msgspec.convert(decode_event(value or b""), Members)))
    return found


class Rosters:
    def __init__(self, wire: Wire, topic: str) -> None:
        self._wire, self._topic_partition = wire, TopicPartition(topic, 0)
        self.forget()

    def forget(self) -> None:
        self._stretches, self._rosters = OrderedDict[str, _Stretch](), OrderedDict[str, _Roster]()

    def read(self, fetched: Fetched) -> None:
        for offset, members in _decoded(fetched):
            stretch = self._stretches.setdefault(members.incident, _Stretch(offset))
            stretch.end_offset, stretch.count = offset + 1, max(stretch.count, members.first + len(members.series))
            if len(self._stretches) > 2 * REMEMBERED_ENDINGS:
                self._stretches.popitem(last=False)

    def count(self, incident: str) -> int:
        return self._stretches[incident].count if incident in self._stretches else 0

    async def of(self, incident: str) -> dict[str, Member]:
        """By series, as they joined."""
        if (stretch := self._stretches.get(incident)) is None:
            return {}
        roster = self._rosters[incident] = self._rosters.pop(incident, _Roster(stretch.first_offset))
        if len(self._rosters) > KEPT_ROSTERS:
            self._rosters.popitem(last=False)
        async for fetched in to_end(
            self._wire, self._topic_partition, roster.next_offset, "members", stretch.end_offset
        ):
            for _, members in _decoded(fetched):
                for one in members.series if members.incident == incident else ():
                    roster.members.setdefault(series_of(one), Member(one, searchable(one.name, one.labels)))
            roster.next_offset = fetched.records.next_offset
        return roster.members
