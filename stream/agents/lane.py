"""A lane: the series of one partition of the log that have fast detectors, or those that have slow ones.

Each lane reads the log at its own pace, with its own engine and checkpoints. This order of events makes it safe:

1. Load the checkpoint that the last commit points to.
2. Replay the log from there, dropping the output of records below the committed offset.
3. Score on. An offset may be committed once Kafka has acknowledged all output from below it.
4. Now and then write a checkpoint. Later commits point to it, and then those before it are deleted.
"""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import structlog
from aiokafka.structs import TopicPartition

from detectors.base import Infer
from stream.agents.metrics import Metrics
from stream.agents.model_loader import ModelLoader
from stream.agents.outbox import Outbox, Parcel
from stream.agents.reconciling import Published, Reconciler
from stream.agents.score_state import LaneState
from stream.agents.scoring import Call, EngineFailed, Logged, Role, Scoring
from stream.agents.turns import Turns
from stream.events import Alert, Output
from stream.kafka import checkpoints
from stream.kafka.fetcher import Cursor
from stream.kafka.topics import Topics
from stream.kafka.wire import Fetched, Wire, now_ms
from stream.memory import release_freed_memory
from stream.settings import Settings

INBOX_BYTES = 1 << 20
# A checkpoint waits until this much state has been paid for by each value since the last. A score event is twice the
# size, so checkpoints write less than scores do, and a recovery replays about 140 samples of each series.
STATE_BYTES_PER_VALUE = 80
GUESSED_SERIES_BYTES = 13_500
# Or until a replay would keep a slow detector busy for this long, or have this many hours of ticks to read.
SLOW_REPLAY_S = 30
MAX_CHECKPOINT_AGE_S = 4 * 3600
RETRY_FAILED_S = 30
CAUGHT_UP_MS = 2000

_offset_of = attrgetter("offset")

log = structlog.get_logger()


@dataclass(frozen=True)
class Shared:
    """What the lanes of one instance have in common."""

    settings: Callable[[], Settings]  # with the rules in force
    wire: Wire
    outbox: Outbox
    infer: Infer
    loader: ModelLoader
    metrics: Metrics
    may_work: asyncio.Event
    wake_fetcher: Callable[[], None]
    turns: Turns
    published: Published


class Census(NamedTuple):
    series: int = 0
    series_limit: int = 0
    held: int = 0
    quarantined: int = 0
    models: dict[str, str] = {}  # noqa: RUF012
    acted: str = ""


class Lane:
    def __init__(self, shared: Shared, role: Role, state: LaneState) -> None:
        topics, number = Topics.of(shared.settings()), role.number
        self.role, self.number, self.topic_partition = role, number, TopicPartition(topics.samples, number)
        self.name, self.is_slow = role.name, role.is_slow
        self.cursor = Cursor(self.topic_partition, has_room=False)
        self.working = asyncio.Lock()
        self.census = Census()
        self.recovered = False
        self.offset = 0  # the engine has had all records below it
        self.published = state.published
        self.pointer = self.committed_pointer = state.checkpoint
        # Those that a recovery may need: of the committed checkpoint, and of every switch since.
        self.needed_models: set[str] = set()

        self._shared, self._checkpoints = shared, TopicPartition(topics.checkpoints, number)
        self._thread = ThreadPoolExecutor(1, f"{role.name}-{number}")
        self._log = log.bind(partition=number, lane=role.name)
        self._reconcile_anew()
        self._scoring: Scoring | None = None
        self._inbox: list[Logged] = []
        self._jump: Fetched | None = None
        self._arrived = asyncio.Event()
        self._wary = range(0)
        self._saving: asyncio.Task[None] | None = None
        self._saved_at, self._unsaved_values, self._must_save = time.monotonic(), 0, False
        self._series_bytes = GUESSED_SERIES_BYTES
        self._saved_models = set[str]()
        self._began, self._latest_call = time.monotonic(), range(0)

    def adopt(self, state: LaneState) -> bool:
        """After a rebalance: whether this engine can go on. It can unless another owner has checkpointed meanwhile."""
        theirs = state.checkpoint
        if theirs and theirs != self.pointer and (not self.pointer or theirs.last > self.pointer.last):
            return False
        self.published = max(self.published, state.published)
        self._reconcile_anew()
        self.recovered &= self.offset >= self.published
        return True

    @property
    def state(self) -> LaneState:
        return LaneState(self.published, self.pointer)

    def note_committed(self, state: LaneState) -> None:
        if self.committed_pointer != state.checkpoint == self.pointer:
            self.needed_models = self._saved_models | set(self.census.models.values())
        self.committed_pointer = state.checkpoint

    def request_checkpoint(self) -> None:
        self._must_save |= not self._saving and self.pointer == self.committed_pointer

    def is_caught_up(self) -> bool:
        return self.recovered and (self.waiting_since_ms or now_ms()) > now_ms() - CAUGHT_UP_MS

    @property
    def waiting_since_ms(self) -> int | None:
        return self._inbox[0].time_ms if self._inbox else None

    @property
    def inferring(self) -> bool:
        """Whether it waits for a worker, which has a time limit of its own."""
        return bool(self._scoring and self._scoring.inferring)

    @property
    def warming_up_count(self) -> int:
        """Not in the census, which is taken after every call: this walks all series."""
        return self._scoring.engine.warming_up_count if self._scoring else 0

    def receive(self, fetched: Fetched) -> None:
        records = fetched.records
        arrived = list(map(Logged, records.offsets.tolist(), records.times_ms.tolist(), records.values))
        arrived += [Logged(offset, fetched.asked_ms, None, why) for offset, why in records.unreadable]
        self._inbox += sorted(arrived, key=_offset_of)
        if fetched.started_over:
            self._jump = fetched
        else:
            self._reconciler.note_end(fetched.end_offset, fetched.asked_ms)
        if self._inbox or self._jump:
            self._arrived.set()
        self._update_room()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as self._tasks:
                while True:
                    await self._restore()
                    await self._follow()
        finally:
            self._thread.shutdown(wait=False)
            self._shared.wire.troubles.forget(self._activity)

    @property
    def _activity(self) -> str:
        return f"score {'the slow series of ' * self.is_slow}partition {self.number}"

    async def _in_thread(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    async def _restore(self) -> None:
        shared, chunks = self._shared, None
        self._began, self.recovered = time.monotonic(), False
        if self._saving:
            await self._saving
        self.offset = self.pointer.log_offset if self.pointer else 0
        if self.pointer:
            try:
                chunks = await checkpoints.read(shared.wire, self._checkpoints, self.pointer)
            except checkpoints.CheckpointLost as error:
                self._log.error("checkpoint lost; rebuilding from recent samples", cause=str(error))
                shared.metrics.checkpoints_lost.inc()
                self.offset, self._must_save = self.pointer.earlier_log_offset, True
        about = shared.settings(), self.role, shared.infer, shared.loader
        self._scoring = await self._in_thread(Scoring, *about, chunks)
        del chunks
        release_freed_memory()
        self._take_census()
        if self.pointer and self.census.series:
            self._series_bytes = self.pointer.state_bytes // self.census.series
        self._inbox, self._jump, self.cursor = (
            [],
            None,
            Cursor(self.topic_partition, self.offset, self.offset, has_room=False),
        )
        self._arrived.clear()
        self._update_room()

    async def _follow(self) -> None:
        """Returns if the engine has failed."""
        while True:
            if not self.recovered and self.offset >= self.published:
                self.recovered, took_s = True, time.monotonic() - self._began
                self._shared.metrics.recovery.observe(took_s)
                self._log.info("took over", series=self.census.series, seconds=round(took_s, 2))
            await self._arrived.wait()
            await self._shared.may_work.wait()
            try:
                async with self.working:
                    await (self._score_some() if self._inbox else self._take_jump())
                    await self._reconcile()
                    if self._checkpoint_is_due():
                        await self._begin_checkpoint()
            except EngineFailed as failure:
                self._scoring, self.cursor = None, Cursor(self.topic_partition, has_room=False)
                await self._note_failure(failure)
                return
            if not self._inbox and not self._jump:
                self._arrived.clear()
            self._update_room()

    async def _score_some(self) -> None:
        # A call lies wholly on one side of the committed offset, and of either end of what has failed.
        first = self._inbox[0].offset
        edges = [edge for edge in (self.published, self._wary.start, self._wary.stop) if edge > first]
        entries = self._inbox[: bisect_left(self._inbox, min(edges), key=_offset_of)] if edges else self._inbox[:]
        is_new, is_wary = first >= self.published, first in self._wary
        score = partial(self._in_thread, self._score, entries, is_new, is_wary)
        call, parcel = await (score() if self.is_slow else self._shared.turns.take(score))
        await self._shared.outbox.send(parcel)
        del self._inbox[: call.taken]
        self.offset = entries[call.taken - 1].offset + 1
        self.published = max(self.published, self.offset)
        self._unsaved_values += call.values
        self._take_census()
        if is_wary:
            self._shared.wire.troubles.end(self._activity)
            self._must_save = True
        if is_new and call.values:
            self._shared.metrics.batch_size.observe(call.values)
            self._shared.metrics.latency.observe(max(0, now_ms() - call.routed_ms) / 1000)

    def _score(self, entries: list[Logged], is_new: bool, is_wary: bool) -> tuple[Call, Parcel]:
        assert self._scoring is not None
        call = self._scoring.decode(entries)
        self._latest_call = range(entries[0].offset, entries[call.taken - 1].offset + 1)
        output = self._scoring.process_warily(call) if is_wary else self._scoring.process(call)
        if not is_new:
            return call, Parcel()
        return call, self._shared.outbox.parcel(output, self._scoring.report(output, self._latest_call.stop))

    async def _reconcile(self) -> None:
        assert self._scoring is not None
        reconciler, outbox = self._reconciler, self._shared.outbox
        if not (self.offset >= self.published and reconciler.is_due(self.offset)):
            return
        alerts = await self._in_thread(reconciler.corrections, self._scoring.engine.open_alerts)
        # If the partition was another's meanwhile, then the topic is right and this engine is behind.
        if alerts and reconciler is self._reconciler and outbox.lease.is_held():
            ended = sum(alert.state == "resolved" for alert in alerts)
            self._log.warning("correcting the alerts topic", ended=ended, fired=len(alerts) - ended)
            self._scoring.engine.note_corrections(alerts)
            await outbox.send(await self._in_thread(outbox.parcel, Output(alerts=alerts)))
        elif alerts:
            self._reconcile_anew()

    def _reconcile_anew(self) -> None:
        self._reconciler = Reconciler(self._shared.published, self.number, self._is_own)

    def _is_own(self, alert: Alert) -> bool:
        assert self._scoring is not None
        return self._scoring.is_own(alert)

    async def _note_failure(self, failure: EngineFailed) -> None:
        if self._latest_call.start in self._wary:
            self._shared.wire.troubles.begin(self._activity, str(failure), at_once=True)
            await asyncio.sleep(RETRY_FAILED_S)
        else:
            self._log.warning("a batch keeps failing; looking for the series at fault", cause=str(failure))
            self._wary = self._latest_call

    async def _take_jump(self) -> None:
        assert self._jump is not None
        asked, earliest = self._jump.asked_offset, self._jump.records.next_offset
        if earliest <= asked:
            self._log.error("the samples topic has lost its latest records")
            self.published = earliest
        elif asked or self.published:
            self._log.error("Kafka deleted samples that were still needed", records=earliest - asked)
            self._shared.metrics.skipped.labels(self.topic_partition.topic).inc(max(0, earliest - self.published))
        self.offset, self.published, self._jump = earliest, max(self.published, earliest), None
        self._must_save = True
        self._reconcile_anew()

    def _update_room(self) -> None:
        had_room, size = self.cursor.has_room, sum(len(value or b"") for _, _, value, _ in self._inbox)
        self.cursor.has_room = size < INBOX_BYTES and not self._jump
        if self.cursor.has_room and not had_room:
            self._shared.wake_fetcher()

    def _take_census(self) -> None:
        assert self._scoring is not None
        engine, quarantined = self._scoring.engine, len(self._scoring.extras.quarantined)
        self.census = Census(
            engine.series_count, engine.max_series, engine.held_count, quarantined, engine.models, engine.acted
        )
        self.needed_models.update(engine.models.values())

    def _checkpoint_is_due(self) -> bool:
        assert self._scoring is not None
        age_s = time.monotonic() - self._saved_at
        if self._saving or self.offset < self.published:
            return False
        if self._must_save or age_s > MAX_CHECKPOINT_AGE_S or self._scoring.pardons_are_due():
            return True
        paid_for = self._unsaved_values * STATE_BYTES_PER_VALUE > self.census.series * self._series_bytes
        is_worth_it = paid_for or self._scoring.slow_seconds > SLOW_REPLAY_S
        return is_worth_it and age_s >= self._shared.settings().checkpoint_every.total_seconds()

    async def _begin_checkpoint(self) -> None:
        """Scoring stands still while the state is packed, and goes on while it is sent."""
        assert self._scoring is not None
        began = await self._in_thread(time.thread_time)
        chunks, state_bytes = await self._in_thread(self._scoring.checkpoint)
        self._shared.metrics.checkpoint_cpu.inc(await self._in_thread(time.thread_time) - began)
        self._saved_at, self._unsaved_values, self._must_save = time.monotonic(), 0, False
        self._series_bytes = state_bytes // max(1, self.census.series)
        self._saving = self._tasks.create_task(self._save(chunks, self.offset, state_bytes))

    async def _save(self, chunks: list[bytes], offset: int, state_bytes: int) -> None:
        shared, size, models = self._shared, sum(map(len, chunks)), set(self.census.models.values())
        await shared.outbox.lease.held()
        self.pointer = await checkpoints.write(
            shared.wire,
            self._checkpoints,
            chunks,
            log_offset=offset,
            earlier_log_offset=min(offset, self.pointer.log_offset) if self.pointer else 0,
            state_bytes=state_bytes,
        )
        self._saving, self._saved_models = None, models
        release_freed_memory()
        shared.metrics.checkpoints.inc()
        shared.metrics.written.labels(self._checkpoints.topic).inc(size)

    async def save_for_successor(self) -> None:
        """At a clean stop. Its settings may differ, and then a replay would not repeat what has been published."""
        async with self.working:
            if self._saving:
                await self._saving
            if self._scoring and self.recovered and self.offset >= self.published:
                await self._begin_checkpoint()
                assert self._saving is not None
                await self._saving
