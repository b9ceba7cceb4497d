"""The score agent: the partitions of the log that this instance owns, their commits and their models."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Protocol

import structlog
from aiokafka.errors import KafkaError
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from detectors.errors import TocsinError
from stream.agents.lane import Lane, Shared
from stream.agents.metrics import Metrics
from stream.agents.model_loader import ModelLoader
from stream.agents.outbox import Outbox
from stream.agents.reconciling import Published
from stream.agents.score_state import LaneState, ScoreState, commit_of
from stream.agents.scoring import Role, speeds_of
from stream.agents.sorting import Sorter
from stream.agents.turns import Turns
from stream.kafka import checkpoints
from stream.kafka.fetcher import Cursor, Fetch, Fetcher
from stream.kafka.topics import Topics
from stream.kafka.wire import Wire
from stream.log_records import Record, Switch
from stream.settings import Settings
from stream.workers.pool import Pool

PRUNE_S = 1
READ_ALERTS_S = 2
# The checkpoints topic can only be cut from its start, so one lane's old checkpoint keeps all later ones of the other.
# It is replaced once they take this many times the room that is needed.
KEPT_CHECKPOINTS = 3

Commits = Mapping[TopicPartition, OffsetAndMetadata]

log = structlog.get_logger()


class Announce(Protocol):
    async def __call__(self, records: list[Record], partitions: list[int] | None = None) -> int: ...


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
        self.loader = ModelLoader(settings, pool)
        self._topics, self._announce, self._spawn = Topics.of(settings), announce, spawn
        self._settings, self._sorter, self._wire, self._may_work = settings, sorter, wire, may_work
        self._pool = pool
        self._share = partial(
            Shared,
            lambda: self._settings,
            wire,
            outbox,
            pool,
            self.loader,
            metrics,
            may_work,
            self.wake,
            Turns(settings.workers),
        )
        self._speeds = speeds_of(settings.rules())
        self._lanes: dict[Role, Lane] = {}
        self._tasks: dict[Role, asyncio.Task[None]] = {}
        self._pruned: dict[int, int] = {}  # by partition: the offset of the checkpoints topic that it was cut at
        self._announced: dict[str, str] = {}
        # Each router writes to the log in rounds of its own. A pause of half a round seldom delays a lone one.
        pause_s = settings.batch_wait.total_seconds() / 2
        self.fetchers: list[Fetcher[Cursor]] = [
            Fetcher(wire, "slow samples" if is_slow else "samples", partial(self._cursors, is_slow), deliver, pause_s)
            for is_slow in (False, True)
        ]

    @property
    def lanes(self) -> list[Lane]:
        """Of all the partitions that are owned here."""
        return list(self._lanes.values())

    def topic_partitions(self) -> list[TopicPartition]:
        """Every partition of the log, whoever owns it."""
        return [TopicPartition(self._topics.samples, number) for number in range(self._sorter.partitions)]

    async def start(self) -> None:
        """After the sorter's, and before any input is routed, so that it meets the live models."""
        self._shared = self._share(Published(self._wire, self._topics.alerts, self._sorter.layout))
        await self._switch_models()

    def chores(self) -> dict[Callable[[], Awaitable[None]], float]:
        """What to call again and again, and the seconds between calls."""
        return {
            self.prune: PRUNE_S,
            self._shared.published.catch_up: READ_ALERTS_S,
            self._switch_models: self._settings.model_poll.total_seconds(),
        }

    def wake(self) -> None:
        for fetcher in self.fetchers:
            fetcher.wake()

    def receive(self, fetch: Fetch[Cursor]) -> None:
        lanes = {lane.cursor: lane for lane in self.lanes}
        for cursor, fetched in fetch:
            if cursor in lanes:
                lanes[cursor].receive(fetched)

    async def own(self, topic_partitions: set[TopicPartition], commits: Commits) -> None:
        """Take up an assignment. `commits` are those of all `topic_partitions()`."""
        states = {tp: ScoreState.of(commits.get(tp)) for tp in self.topic_partitions()}
        self._check(states.values())
        for tp, state in states.items():
            for role in self._roles(tp.partition):
                if role in self._lanes and not (
                    tp in topic_partitions and self._lanes[role].adopt(state.lane(role.name))
                ):
                    del self._lanes[role]
                    self._tasks.pop(role).cancel()
                if tp in topic_partitions and role not in self._lanes:
                    self._open(role, state.lane(role.name))

    def obey(self, settings: Settings) -> None:
        """Other rules are in force. If they need other lanes, each partition is taken over anew."""
        rules, self._settings = settings.rules(), settings
        self.loader.groups = rules.groups()
        for detector in rules.groups().values():
            self._pool.start(detector)
        if speeds_of(rules) == self._speeds:
            return
        self._speeds = speeds_of(rules)
        for number, lanes in self._by_partition().items():
            state = ScoreState(self._sorter.partitions, {lane.name: lane.state for lane in lanes})
            for lane in lanes:
                del self._lanes[lane.role]
                self._tasks.pop(lane.role).cancel()
            for role in self._roles(number):
                self._open(role, state.lane(role.name))

    def _roles(self, number: int) -> list[Role]:
        return [Role(number, self._sorter.partitions, is_slow, len(self._speeds) == 1) for is_slow in self._speeds]

    def reopen(self, lane: Lane) -> None:
        """Start it again from its checkpoint."""
        self._tasks.pop(lane.role).cancel()
        self._open(lane.role, lane.state)
        self._lanes[lane.role].committed_pointer = lane.committed_pointer

    def commits(self) -> dict[TopicPartition, OffsetAndMetadata]:
        return {
            lanes[0].topic_partition: commit_of(self._sorter.partitions, {lane.name: lane.state for lane in lanes})
            for lanes in self._by_partition().values()
        }

    def note_committed(self, commits: Commits) -> None:
        """Kafka has accepted these."""
        for lane in self.lanes:
            if lane.topic_partition in commits:
                lane.note_committed(ScoreState.of(commits[lane.topic_partition]).lane(lane.name))

    async def save_for_successor(self) -> None:
        await asyncio.gather(*(lane.save_for_successor() for lane in self.lanes))

    async def prune(self) -> None:
        """Delete the checkpoints that come before all the committed ones."""
        for number, lanes in self._by_partition().items():
            pointers = [lane.committed_pointer for lane in lanes if lane.committed_pointer]
            if not pointers:
                continue
            # A lane that has none may be writing its first.
            firsts = {lane: lane.committed_pointer.first if lane.committed_pointer else 0 for lane in lanes}
            oldest = min(lanes, key=firsts.__getitem__)
            if max(firsts.values()) - firsts[oldest] > KEPT_CHECKPOINTS * sum(one.chunks for one in pointers):
                oldest.request_checkpoint()
            if firsts[oldest] != self._pruned.get(number, 0):
                self._pruned[number] = firsts[oldest]
                try:
                    tp = TopicPartition(self._topics.checkpoints, number)
                    await checkpoints.delete_before(self._wire, tp, firsts[oldest])
                except KafkaError as error:
                    log.warning("cannot delete old checkpoints; retention will", partition=number, cause=str(error))

    async def close(self) -> None:
        self.loader.closed.set()
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def _open(self, role: Role, state: LaneState) -> None:
        self._lanes[role] = Lane(self._shared, role, state)
        self._tasks[role] = self._spawn(self._lanes[role].run())

    def _by_partition(self) -> dict[int, list[Lane]]:
        found: dict[int, list[Lane]] = {}
        for lane in self.lanes:
            found.setdefault(lane.number, []).append(lane)
        return found

    def _check(self, states: Iterable[ScoreState]) -> None:
        known = self._sorter.partitions, self._wire.partition_count(self._topics.samples)
        counts = set(filter(None, (*known, *(state.partitions for state in states))))
        if len(counts) > 1:
            raise TocsinError(
                f"{self._topics.samples} had {min(counts)} partitions and now has {max(counts)}, which parts series"
                f" from their state. Stop all instances and delete it and {self._topics.checkpoints}, or use another"
                " prefix; set `partitions` as you want it. Series then warm up again."
            )

    def _cursors(self, is_slow: bool) -> list[Cursor]:
        return [lane.cursor for lane in self.lanes if lane.is_slow == is_slow] if self._may_work.is_set() else []

    async def _switch_models(self) -> None:
        live = await asyncio.to_thread(self.loader.live)
        if live is None:
            return
        # Announced to all, ahead of the input that this router sends. After that each owner sees to its own partitions,
        # so instances that disagree about the store do not undo each other's switches.
        if news := _switches(live, self._announced):
            log.info("switching models", live=live)
            await self._announce(news)
            self._announced |= live
        else:
            for number, lanes in self._by_partition().items():
                overdue = (_switches(live, lane.census.models) for lane in lanes if lane.is_caught_up())
                if switches := next(filter(None, overdue), None):
                    await self._announce(switches, [number])
        needs = {
            number: set(live.values()).union(*(lane.needed_models for lane in lanes))
            for number, lanes in self._by_partition().items()
            if all(lane.recovered for lane in lanes)
        }
        await asyncio.to_thread(self.loader.hold, needs)


def _switches(live: dict[str, str], current: dict[str, str]) -> list[Record]:
    return [Switch(group, name) for group, name in live.items() if current.get(group) != name]
