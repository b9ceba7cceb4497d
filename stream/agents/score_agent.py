"""The score agent: the partitions of the log that this instance owns, their commits and their models."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

import structlog
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from detectors.errors import TocsinError
from stream.agents.lane import Lane, ScoreState, Shared
from stream.agents.metrics import Metrics
from stream.agents.outbox import Outbox
from stream.agents.sorting import Sorter
from stream.agents.supply import Supply
from stream.kafka.fetcher import Cursor, Fetch, Fetcher
from stream.kafka.log import NewerFormat
from stream.kafka.topics import Topics
from stream.kafka.wire import Wire
from stream.records import Record, Switch
from stream.settings import Settings
from stream.workers.pool import Pool

PRUNE_S = 1

Commits = Mapping[TopicPartition, OffsetAndMetadata]

log = structlog.get_logger()


class Announce(Protocol):
    async def __call__(self, records: list[Record], partitions: list[int] | None = None) -> None: ...


class ScoreAgent:
    def __init__(
        self,
        settings: Settings,
        sorter: Sorter,
        wire: Wire,
        pool: Pool,
        outbox: Outbox,
        metrics: Metrics,
        *,
        may_work: asyncio.Event,
        deliver: Callable[[TopicPartition, Fetch[Cursor]], Awaitable[None]],
        announce: Announce,
        spawn: Callable[[Awaitable[None]], asyncio.Task[None]],
    ) -> None:
        """`deliver` leads to `receive`. `announce` writes to the log. `spawn` starts a task that must never end."""
        self.supply = Supply(settings, pool)
        self._topics, self._announce, self._spawn = Topics.of(settings), announce, spawn
        self._partitions: dict[int, Lane] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._announced: dict[str, str] = {}
        # Each router writes to the log in rounds of its own. A pause of half a round seldom delays a lone one.
        pause_s = settings.batch_wait.total_seconds() / 2
        self.fetchers: list[Fetcher[Cursor]] = [Fetcher(wire, "samples", self._cursors, deliver, pause_s)]
        self._shared = Shared(
            settings, sorter.partitions, wire, outbox, pool, self.supply, metrics, may_work, self.wake
        )

    @property
    def lanes(self) -> list[Lane]:
        """Of all the partitions that are owned here."""
        return list(self._partitions.values())

    def places(self) -> list[TopicPartition]:
        """Every partition of the log, whoever owns it."""
        return [TopicPartition(self._topics.samples, number) for number in range(self._shared.partitions)]

    async def start(self) -> None:
        """Before any input is routed, so that it meets the live models."""
        await self._switch_models()

    def chores(self) -> dict[Callable[[], Awaitable[None]], float]:
        """What to call again and again, and the seconds between calls."""
        return {self.prune: PRUNE_S, self._switch_models: self._shared.settings.model_poll.total_seconds()}

    def wake(self) -> None:
        for fetcher in self.fetchers:
            fetcher.wake()

    def receive(self, fetch: Fetch[Cursor]) -> None:
        lanes = {lane.cursor: lane for lane in self.lanes}
        for cursor, fetched in fetch:
            if cursor in lanes:
                lanes[cursor].receive(fetched)

    async def own(self, places: set[TopicPartition], commits: Commits) -> None:
        """Take up an assignment. `commits` are those of all `places()`."""
        self._check(commits)
        for place in self.places():
            number, commit = place.partition, commits.get(place)
            if number in self._partitions and not (place in places and self._partitions[number].adopt(commit)):
                del self._partitions[number]
                self._tasks.pop(number).cancel()
            if place in places and number not in self._partitions:
                self._open(number, commit)

    def commits(self) -> dict[TopicPartition, OffsetAndMetadata]:
        return {lane.place: lane.commit() for lane in self.lanes}

    def note_committed(self, commits: Commits) -> None:
        """Kafka has accepted these."""
        for lane in self.lanes:
            if state := ScoreState.of(commits.get(lane.place)):
                lane.committed_pointer = state.checkpoint

    async def save_for_successor(self) -> None:
        await asyncio.gather(*(lane.save_for_successor() for lane in self.lanes))

    async def prune(self) -> None:
        for lane in self.lanes:
            await lane.prune()

    async def close(self) -> None:
        self.supply.closed.set()
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def reopen(self, lane: Lane) -> None:
        """Start it again from its checkpoint."""
        self._tasks.pop(lane.number).cancel()
        self._open(lane.number, lane.commit())

    def _open(self, number: int, commit: OffsetAndMetadata | None) -> None:
        self._partitions[number] = Lane(self._shared, number, commit)
        self._tasks[number] = self._spawn(self._partitions[number].run())

    def _check(self, commits: Commits) -> None:
        count = self._shared.partitions
        counts = {count, self._shared.wire.partition_count(self._topics.samples) or count}
        for state in filter(None, (ScoreState.of(commits.get(place)) for place in self.places())):
            if state.version > ScoreState(0).version:
                raise NewerFormat("the consumer group was last used by a later version of tocsin: upgrade this one")
            counts.add(state.partitions)
        if len(counts) > 1:
            raise TocsinError(
                f"{self._topics.samples} had {min(counts)} partitions and now has {max(counts)}, which parts series"
                f" from their state. Stop all instances and delete it and {self._topics.checkpoints}, or use another"
                " prefix; set `partitions` as you want it. Series then warm up again."
            )

    def _cursors(self) -> list[Cursor]:
        return [lane.cursor for lane in self.lanes] if self._shared.may_work.is_set() else []

    async def _switch_models(self) -> None:
        live = await asyncio.to_thread(self.supply.live)
        if live is None:
            return
        # Announced to all, ahead of the input that this router sends. After that each owner sees to its own partitions,
        # so instances that disagree about the store do not undo each other's switches.
        if news := _switches(live, self._announced):
            log.info("switching models", live=live)
            await self._announce(news)
            self._announced |= live
        else:
            for lane in self.lanes:
                if lane.is_caught_up() and (overdue := _switches(live, lane.census.models)):
                    await self._announce(overdue, [lane.number])
        needs = {lane.number: lane.needed_models | set(live.values()) for lane in self.lanes if lane.recovered}
        await asyncio.to_thread(self.supply.hold, needs)


def _switches(live: dict[str, str], current: dict[str, str]) -> list[Record]:
    return [Switch(group, name) for group, name in live.items() if current.get(group) != name]
