"""The score agent's work for one partition of the log, and the order of events that makes it safe:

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
from typing import Any, NamedTuple

import msgspec
import structlog
from aiokafka.errors import KafkaError
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from detectors.base import Infer
from stream.agents.metrics import Metrics
from stream.agents.outbox import Outbox, Parcel
from stream.agents.scoring import Call, EngineFailed, Scoring
from stream.agents.supply import Supply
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
GUESSED_SERIES_BYTES = 12_000
# Or until a replay would keep a slow detector busy for this long, or have this many hours of ticks to read.
SLOW_REPLAY_S = 30
MAX_CHECKPOINT_AGE_S = 4 * 3600
RETRY_FAILED_S = 30
CAUGHT_UP_MS = 2000

log = structlog.get_logger()


class ScoreState(msgspec.Struct):
    """Committed with the offset of a partition of the log."""

    partitions: int
    checkpoint: checkpoints.Pointer | None = None
    version: int = 1

    @classmethod
    def of(cls, commit: OffsetAndMetadata | None) -> "ScoreState | None":
        try:
            return msgspec.json.decode(commit.metadata, type=cls) if commit else None
        except msgspec.DecodeError:
            return None


@dataclass(frozen=True)
class Shared:
    """What the partitions of one instance have in common."""

    settings: Settings
    partitions: int
    wire: Wire
    outbox: Outbox
    infer: Infer
    supply: Supply
    metrics: Metrics
    may_work: asyncio.Event
    wake_fetcher: Callable[[], None]


class Census(NamedTuple):
    series: int = 0
    series_limit: int = 0
    held: int = 0
    set_aside: int = 0
    models: dict[str, str] = {}  # noqa: RUF012


class Lane:
    def __init__(self, shared: Shared, number: int, commit: OffsetAndMetadata | None) -> None:
        topics = Topics.of(shared.settings)
        self.number, self.place = number, TopicPartition(topics.samples, number)
        self.name = "fast"
        self.cursor = Cursor(self.place, has_room=False)
        self.working = asyncio.Lock()
        self.census = Census()
        self.recovered = False
        self.offset = 0  # the engine has had all records below it
        self.published = commit.offset if commit else 0
        state = ScoreState.of(commit)
        self.pointer = self.committed_pointer = state.checkpoint if state else None
        # Those that a recovery may need: of the committed checkpoint, and of every switch since.
        self.needed_models: set[str] = set()

        self._shared, self._checkpoints = shared, TopicPartition(topics.checkpoints, number)
        self._thread = ThreadPoolExecutor(1, f"engine-{number}")
        self._scoring: Scoring | None = None
        self._inbox: list[tuple[int, int, bytes | None]] = []
        self._jump: Fetched | None = None
        self._arrived = asyncio.Event()
        self._wary = range(0)
        self._saving: asyncio.Task[None] | None = None
        self._saved_at, self._unsaved_values, self._must_save = time.monotonic(), 0, False
        self._series_bytes = GUESSED_SERIES_BYTES
        self._pruned_for, self._saved_models = self.pointer, set[str]()
        self._began, self._latest_call = time.monotonic(), range(0)

    def adopt(self, commit: OffsetAndMetadata | None) -> bool:
        """After a rebalance: whether this engine can go on. It can unless another owner has checkpointed meanwhile."""
        state = ScoreState.of(commit)
        theirs = state.checkpoint if state else None
        if theirs and theirs != self.pointer and (not self.pointer or theirs.last > self.pointer.last):
            return False
        self.published = max(self.published, commit.offset if commit else 0)
        self.recovered &= self.offset >= self.published
        return True

    def commit(self) -> OffsetAndMetadata:
        state = ScoreState(self._shared.partitions, self.pointer)
        return OffsetAndMetadata(self.published, msgspec.json.encode(state).decode())

    def is_caught_up(self) -> bool:
        return self.recovered and (self.waiting_since_ms or now_ms()) > now_ms() - CAUGHT_UP_MS

    @property
    def waiting_since_ms(self) -> int | None:
        return self._inbox[0][1] if self._inbox else None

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
        self._inbox += zip(records.offsets.tolist(), records.times_ms.tolist(), records.values, strict=True)
        if fetched.started_over:
            self._jump = fetched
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
        return f"score partition {self.number}"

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
                log.error("checkpoint lost; rebuilding from recent samples", partition=self.number, cause=str(error))
                shared.metrics.checkpoints_lost.inc()
                self.offset, self._must_save = self.pointer.earlier_log_offset, True
        about = shared.settings, self.number, shared.partitions, shared.infer, shared.supply
        self._scoring = await self._in_thread(Scoring, *about, chunks)
        del chunks
        release_freed_memory()
        self._take_census()
        if self.pointer and self.census.series:
            self._series_bytes = self.pointer.state_bytes // self.census.series
        self._inbox, self._jump, self.cursor = [], None, Cursor(self.place, self.offset, self.offset, has_room=False)
        self._arrived.clear()
        self._update_room()

    async def _follow(self) -> None:
        """Returns if the engine has failed."""
        while True:
            if not self.recovered and self.offset >= self.published:
                self.recovered, took_s = True, time.monotonic() - self._began
                self._shared.metrics.recovery.observe(took_s)
                log.info("took over", partition=self.number, series=self.census.series, seconds=round(took_s, 2))
            await self._arrived.wait()
            await self._shared.may_work.wait()
            try:
                async with self.working:
                    await (self._score_some() if self._inbox else self._take_jump())
                    if self._checkpoint_is_due():
                        await self._begin_checkpoint()
            except EngineFailed as failure:
                self._scoring, self.cursor = None, Cursor(self.place, has_room=False)
                await self._note_failure(failure)
                return
            if not self._inbox and not self._jump:
                self._arrived.clear()
            self._update_room()

    async def _score_some(self) -> None:
        # A call lies wholly on one side of the committed offset, and of either end of what has failed.
        first = self._inbox[0][0]
        edges = [edge for edge in (self.published, self._wary.start, self._wary.stop) if edge > first]
        entries = self._inbox[: bisect_left(self._inbox, (min(edges),))] if edges else self._inbox[:]
        is_new, is_wary = first >= self.published, first in self._wary
        call, parcel = await self._in_thread(self._score, entries, is_new, is_wary)
        await self._shared.outbox.send(parcel)
        del self._inbox[: call.taken]
        self.offset = entries[call.taken - 1][0] + 1
        self.published = max(self.published, self.offset)
        self._unsaved_values += call.values
        self._take_census()
        if is_wary:
            self._shared.wire.troubles.end(self._activity)
            self._must_save = True
        if is_new and call.values:
            self._shared.metrics.batch_size.observe(call.values)
            self._shared.metrics.latency.observe(max(0, now_ms() - call.routed_ms) / 1000)

    def _score(self, entries: list[tuple[int, int, bytes | None]], is_new: bool, is_wary: bool) -> tuple[Call, Parcel]:
        assert self._scoring is not None
        call = self._scoring.decode(entries)
        self._latest_call = range(entries[0][0], entries[call.taken - 1][0] + 1)
        output = self._scoring.process_warily(call) if is_wary else self._scoring.process(call)
        return call, self._shared.outbox.parcel(output) if is_new else Parcel()

    async def _note_failure(self, failure: EngineFailed) -> None:
        if self._latest_call.start in self._wary:
            self._shared.wire.troubles.begin(self._activity, str(failure), at_once=True)
            await asyncio.sleep(RETRY_FAILED_S)
        else:
            log.warning("a batch keeps failing; looking for the series at fault", cause=str(failure))
            self._wary = self._latest_call

    async def _take_jump(self) -> None:
        assert self._jump is not None
        asked, earliest = self._jump.asked_offset, self._jump.records.next_offset
        if earliest <= asked:
            log.error("the samples topic has lost its latest records", partition=self.number)
            self.published = earliest
        elif asked or self.published:
            log.error("Kafka deleted samples that were still needed", partition=self.number, records=earliest - asked)
            self._shared.metrics.skipped.labels(self.place.topic).inc(max(0, earliest - self.published))
        self.offset, self.published, self._jump = earliest, max(self.published, earliest), None
        self._must_save = True

    def _update_room(self) -> None:
        had_room, size = self.cursor.has_room, sum(len(value or b"") for _, _, value in self._inbox)
        self.cursor.has_room = size < INBOX_BYTES and not self._jump
        if self.cursor.has_room and not had_room:
            self._shared.wake_fetcher()

    def _take_census(self) -> None:
        assert self._scoring is not None
        engine, set_aside = self._scoring.engine, len(self._scoring.extras.set_aside)
        counts = engine.series_count, self._scoring.series_limit, engine.held_count
        self.census = Census(*counts, set_aside, engine.models)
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
        return is_worth_it and age_s >= self._shared.settings.checkpoint_every.total_seconds()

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

    async def prune(self) -> None:
        """Delete the checkpoints before the committed one."""
        pointer = self.committed_pointer
        if pointer is None or pointer == self._pruned_for:
            return
        self._pruned_for = pointer
        if pointer == self.pointer:
            self.needed_models = self._saved_models | set(self.census.models.values())
        try:
            await checkpoints.delete_older(self._shared.wire, self._checkpoints, pointer)
        except KafkaError as error:
            log.warning("cannot delete old checkpoints; retention will", partition=self.number, cause=str(error))
