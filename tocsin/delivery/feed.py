"""A receiver that hears of each change at least once. How far it has heard is a consumer group's offset."""

import asyncio
import time
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any, ClassVar, NamedTuple

import aiohttp
import kafka
from kafka.errors import NoError
from kafka.structs import OffsetAndMetadata
from yarl import URL

from detectors.errors import TocsinError
from stream.kafka import clients
from stream.kafka.topics import Topics
from stream.kafka.wire import Troubles
from stream.ledger import Entry
from stream.routes import Route
from stream.settings import Settings
from tocsin.delivery.notice import suspects
from tocsin.delivery.receiver import BATCH_ALERTS, Freshness, Receiver

# Kafka drops a group's offsets some days after their last commit.
RECOMMIT_S = 3600
RETRY_COMMIT_S = 10


class Mark(NamedTuple):
    """The receiver has heard of all below `offset`, except for late alerts from `held_from` on."""

    offset: int = 0
    held_from: int = 0


def delivered_topic(settings: Settings) -> str:
    return getattr(Topics.of(settings), settings.deliver)


def load_marks(settings: Settings, name: str) -> dict[int, Mark]:
    with clients.admin(settings) as admin:
        commits = clients.about_group(admin.list_group_offsets, f"{settings.prefix}.{name}")
    # An administrator who sets the offsets leaves no metadata.
    held_from = {tp: (commit.metadata or "").removeprefix("v1 held_from=") for tp, commit in commits.items()}
    return {
        tp.partition: Mark(commit.offset, int(held_from[tp]) if held_from[tp].isdecimal() else commit.offset)
        for tp, commit in commits.items()
        if tp.topic == delivered_topic(settings)
    }


def store_marks(settings: Settings, name: str, marks: Mapping[int, Mark]) -> None:
    topic = delivered_topic(settings)
    offsets = {
        kafka.TopicPartition(topic, partition): OffsetAndMetadata(mark.offset, f"v1 held_from={mark.held_from}")
        for partition, mark in marks.items()
    }
    with clients.admin(settings) as admin:
        for error in admin.alter_group_offsets(f"{settings.prefix}.{name}", offsets).values():
            if error is not NoError:
                raise error()


class Feed(Receiver):
    batch: ClassVar[int] = BATCH_ALERTS

    def __init__(
        self,
        url: URL,
        session: aiohttp.ClientSession,
        freshness: Freshness,
        settings: Settings,
        route: Route,
        marks: Mapping[int, Mark],
        read_so_far: Callable[[], dict[int, int]],
    ) -> None:
        """It is told the whole topic; `marks` say how much of that an earlier process has delivered."""
        super().__init__(url, session, freshness)
        self.marks = dict(marks)  # as far as is delivered, for `keep_marks`
        self._settings, self._read_so_far, self._earlier_marks = settings, read_so_far, dict(marks)
        self._route = route
        self._pending: dict[str, Entry[Any]] = {}
        self._told: set[str] = set()  # the alerts that it takes to be firing
        self._sending: set[str] = set()
        self._due_since: float | None = None

    def note(self, entry: Entry[Any]) -> None:
        identity, mark = entry.event.id, self._earlier_marks.get(entry.latest.partition, Mark())
        was_held = entry.is_firing and self._freshness.is_late(entry) and entry.latest.offset >= mark.held_from
        if entry.latest.offset < mark.offset and not was_held:
            if identity in self._told or self._is_routed(entry):
                self._done(entry)
        elif self._is_news(entry):
            self._pending[identity] = entry
        else:
            self._pending.pop(identity, None)

    async def deliver(self) -> None:
        self._earlier_marks.clear()  # they are used up, and a topic that is made anew starts from offset 0 again
        self._pending = {identity: entry for identity, entry in self._pending.items() if self._is_news(entry)}
        marks, due = {partition: Mark(offset, offset) for partition, offset in self._read_so_far().items()}, []
        for entry in self._pending.values():
            if self._freshness.is_held(entry):
                mark = marks[entry.first.partition]
                marks[entry.first.partition] = mark._replace(held_from=min(mark.held_from, entry.first.offset))
            else:
                due.append(entry)
        if due:
            self._due_since = self._due_since or time.monotonic()
            if self.batch > 1 and time.monotonic() - self._due_since < self._settings.webhook_wait.total_seconds():
                return
            await self._send_all(sorted(due, key=lambda entry: entry.latest))
        self._due_since, self.marks = None, marks

    async def keep_marks(self) -> None:
        """Apart from delivery, which must go on while Kafka is down."""
        troubles, activity, stored, stored_at = (
            Troubles(),
            f"save the position of {self.title}",
            self.marks,
            time.monotonic(),
        )
        while True:
            await asyncio.sleep(RETRY_COMMIT_S if troubles.lasting else 0.5)
            if (marks := self.marks) != stored or time.monotonic() - stored_at > RECOMMIT_S:
                try:
                    await asyncio.to_thread(store_marks, self._settings, self._route.name, marks)
                except TocsinError as error:
                    troubles.begin(activity, error, at_once=True)
                else:
                    troubles.end(activity)
                    stored, stored_at = marks, time.monotonic()

    async def _send_all(self, due: list[Entry[Any]]) -> None:
        # An alert may end, and stop being news, while an earlier batch is on its way.
        remaining = (entry for entry in due if entry.event.id in self._pending)
        while batch := list(islice(remaining, self.batch)):
            self._sending = {entry.event.id for entry in batch}
            try:
                await self._send(batch)
            finally:
                self._sending = set()

    def _is_change(self, entry: Entry[Any]) -> bool:
        """Whether the receiver wants this update of what it has been told of."""
        return False

    def _is_routed(self, entry: Entry[Any]) -> bool:
        return self._route.takes(entry.event.severity, suspects(entry.event)[0].labels)

    def _is_news(self, entry: Entry[Any]) -> bool:
        identity = entry.event.id
        if identity in self._told:
            return self._is_change(entry) or not entry.is_firing
        return identity in self._sending or (self._is_routed(entry) and not self._freshness.ended_long_ago(entry))

    def _done(self, entry: Entry[Any]) -> None:
        identity = entry.event.id
        (self._told.add if entry.is_firing else self._told.discard)(identity)
        if not entry.is_firing or self._pending.get(identity) is entry:
            self._pending.pop(identity, None)
