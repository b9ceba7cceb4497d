"""One running instance: its share of the partitions, and the rounds of commits and ticks."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress

import structlog
from aiokafka.errors import KafkaError
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from detectors.compiled import explaining_waits
from stream.agents.control_agent import ControlAgent
from stream.agents.faust_app import HIDDEN, App
from stream.agents.incident_agent import IncidentAgent
from stream.agents.lane import Lane
from stream.agents.metrics import Metrics
from stream.agents.outbox import Outbox
from stream.agents.router import Router
from stream.agents.score_agent import ScoreAgent
from stream.agents.sorting import Sorter
from stream.agents.sources import Source
from stream.agents.stalls import PROBE_EVERY_S, ROUND_S, Position, StallGuard, note_stall
from stream.kafka.fetcher import Cursor, Fetch, Fetcher
from stream.kafka.topics import ReceiverTopics, match_inputs, named_inputs
from stream.kafka.wire import Fetched, Wire
from stream.rehearsal import precompile
from stream.settings import Settings
from stream.workers.pool import SLOW_TIMEOUT_FACTOR, Pool

FIND_TOPICS_S = 5
# How long a rebalance or a stop waits for the work in hand, and for a commit. What is left is done again.
DRAIN_LIMIT_S = 5
COMMIT_LIMIT_S = 5
HANDOVER_LIMIT_S = 20
TRICKLE_BYTES = 8192  # about 80 samples, for each partition of the log
_COMMIT = "commit offsets"

log = structlog.get_logger()


class Instance:
    def __init__(self, settings: Settings, partitions: int, wire: Wire, pool: Pool, metrics: Metrics) -> None:
        self.settings, self.wire, self.pool = settings, wire, pool
        self.outbox, self._sorter = Outbox(settings, wire, metrics), Sorter(settings, partitions, wire)
        self.router = Router(settings, self._sorter, wire, self.outbox, metrics)
        self.generation: int | None = None  # of the consumer group; None between assignments
        self.stopping = False
        self.guard = StallGuard(wire)
        self.unreadable: set[str] = set()  # input topics that this user may not read
        self.failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        self._may_work = asyncio.Event()
        self._settled, self._left = asyncio.Event(), asyncio.Event()  # no rebalance is under way; out of the group
        self._committing = asyncio.Lock()
        self._assignment: set[TopicPartition] = set()
        self._chores: list[asyncio.Task[None]] = []
        self._guarding: list[asyncio.Task[None]] = []
        self._metrics = metrics
        wait_s, trickle_bytes = settings.batch_wait.total_seconds(), TRICKLE_BYTES * partitions
        self._input_fetcher: Fetcher[Source] = Fetcher(
            wire, "input", self._sources, self._deliver, wait_s, trickle_bytes
        )
        self.scorer = ScoreAgent(
            settings,
            self._sorter,
            wire,
            pool,
            self.outbox,
            metrics,
            may_work=self._may_work,
            deliver=self._deliver,
            announce=self.router.announce,
            spawn=self._spawn,
        )
        self.control = ControlAgent(settings, wire, self._sorter, self.router, self.scorer)
        self._app: App | None = None
        self.incidents: IncidentAgent | None = None
        self._tracking: asyncio.Task[None] | None = None

    @property
    def app(self) -> App:
        assert self._app is not None
        return self._app

    async def start(self) -> None:
        with explaining_waits(log.info):
            await asyncio.to_thread(precompile, set(self.settings.rules().groups().values()), self.pool)
            for source in self.settings.input:
                await asyncio.to_thread(self.router.decoder_for, source)  # some compile when they are made
        await self._find_inputs()
        # Before any input is routed, so that it meets its series' state, the live models and the present time.
        await self._sorter.start()
        await self.control.start()
        await self.scorer.start()
        await self.router.tick()
        self._app = App(self.settings, list(self.router.inputs), self)
        await self._app.start()
        self._start_chores()
        guarding = _every(ROUND_S, self._check_progress), _every(PROBE_EVERY_S, self.guard.probe)
        self._guarding = list(map(self._spawn, guarding))

    def _start_chores(self) -> None:
        rounds = {
            self.app.keep_membership: ROUND_S,
            self._commit: ROUND_S,
            self.router.tick: ROUND_S,
            self._hear_routers: ROUND_S,
            self._find_inputs: FIND_TOPICS_S,
            **self.scorer.chores(),
        }
        loops = [_every(period_s, chore) for chore, period_s in rounds.items()]
        loops += [self.control.run(), self._input_fetcher.run(), *(fetcher.run() for fetcher in self.scorer.fetchers)]
        self._chores = list(map(self._spawn, loops))

    async def stop(self) -> None:
        """Finish the work in hand, checkpoint, commit, and leave the group. Each step has a time limit."""
        self.stopping = True
        for task in self._guarding:
            task.cancel()
        if self._app and not self.failure.done():
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if self.wire.troubles.lasting else HANDOVER_LIMIT_S):
                    await self._settled.wait()
                    await self._drain()
                    await self.router.tick()  # engines learn from it which joins made the last samples
                    await self._commit()
                    await self.scorer.save_for_successor()
            await self._commit()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.scorer.prune(), 1)
        for task in self._chores:
            task.cancel()
        self._stop_tracking()
        await self.scorer.close()
        await asyncio.gather(*self._chores, return_exceptions=True)
        if self._app:
            await asyncio.wait([asyncio.create_task(self._leave())], timeout=DRAIN_LIMIT_S)

    async def _leave(self) -> None:
        await self.app.leave()
        self._left.set()
        await self.app.stop()

    def fail(self, error: BaseException) -> None:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if not self.failure.done():
            self.failure.set_exception(error)

    async def route(self, fetch: Fetch[Source]) -> None:
        if self._may_work.is_set():
            await self.router.route(fetch)

    async def score(self, fetch: Fetch[Cursor]) -> None:
        self.scorer.receive(fetch)

    async def track(self, fetched: Fetched) -> None:
        if self.incidents:
            await self.incidents.receive(fetched)

    def _start_tracking(self, commit: OffsetAndMetadata | None) -> None:
        self._stop_tracking()
        self.incidents = IncidentAgent(self.settings, self.wire, self.outbox, commit)
        self._tracking = self._spawn(self.incidents.run(self.app.deliver))

    def _stop_tracking(self) -> None:
        if self._tracking:
            self._tracking.cancel()
        self.incidents = self._tracking = None

    async def revoked(self) -> None:
        """Engines stay: most partitions come straight back."""
        if self.stopping and self._settled.is_set():
            # Instances are often stopped together. The rebalance waits, so that this one's last commit is accepted.
            await self._left.wait()
            return
        self._settled.clear()
        if self.generation is not None:
            await self._drain()
            await self._commit()
        self.generation = None
        self._stop_tracking()
        self.outbox.lease.hold_until(0)

    async def assigned(self, topic_partitions: set[TopicPartition], generation: int) -> None:
        if self.scorer.loader.closed.is_set():
            return
        await self._match_inputs()
        pulses = IncidentAgent.place_of(self.settings)
        commits = await self.app.committed(
            {pulses, *topic_partitions, *self.scorer.topic_partitions(), *self.router.topic_partitions()}
        )
        await self.scorer.own(topic_partitions, commits)
        self._assignment = topic_partitions
        self.router.own({tp for tp in self._input_partitions() if commits.get(tp) is not HIDDEN}, commits)
        log_partitions = sorted({lane.number for lane in self.scorer.lanes})
        if 0 in log_partitions:
            self._start_tracking(commits.get(pulses))
        log.info("assigned", input_partitions=len(self.router.sources), log_partitions=log_partitions)
        self.generation = generation
        await self._commit()
        self._settled.set()
        if not self.stopping:
            self._may_work.set()
        self._input_fetcher.wake()
        self.scorer.wake()

    def _spawn(self, work: Awaitable[None]) -> asyncio.Task[None]:
        task = asyncio.ensure_future(work)
        task.add_done_callback(lambda _: None if task.cancelled() else self.fail(task.exception() or RuntimeError()))
        return task

    def _sources(self) -> list[Source]:
        return list(self.router.sources.values()) if self._may_work.is_set() else []

    async def _deliver(self, tp: TopicPartition, fetch: Fetch) -> None:
        def undo() -> None:
            for cursor, fetched in fetch:
                cursor.fetch_offset = fetched.asked_offset

        await self.app.deliver(tp, fetch, undo)

    def _input_partitions(self) -> set[TopicPartition]:
        return {tp for tp in self._assignment if tp.topic in self.router.inputs}

    async def _check_progress(self) -> None:
        limit_s, slowest = self.settings.stall_timeout.total_seconds(), self.router.pacer.slowest
        waits_for = (slowest[0], slowest[1].moved_s) if slowest else None
        positions: dict[Hashable, Position] = {
            tp: Position(tp, one.routed_offset, one.end_offset, limit_s, None if one.has_room else waits_for)
            for tp, one in self.router.sources.items()
        }
        lanes = {(lane.number, lane.name): lane for lane in self.scorer.lanes}
        # The pool replaces a worker that takes too long, and a slow detector's batch may rightly take minutes.
        inference_s = self.settings.worker_timeout.total_seconds() * SLOW_TIMEOUT_FACTOR
        for key, lane in lanes.items():
            own_limit_s = limit_s + inference_s * lane.inferring
            positions[key] = Position(lane.topic_partition, lane.offset, lane.cursor.end_offset, own_limit_s)
        if agent := self.incidents:
            positions[agent.topic_partition] = Position(agent.topic_partition, agent.offset, agent.end_offset, limit_s)
        if due := self.guard.restarts_due(positions):
            stalled = sorted({"{} [{}]".format(*positions[reader].topic_partition) for reader in due})
            log.error("input waits and makes no progress; restarting the work on it", partitions=stalled)
            self._metrics.restarts.inc()
            if self.incidents and self.incidents.topic_partition in due:
                self._start_tracking(self.incidents.commit())
            await self._restart([lanes[key] for key in lanes if due.get(key)])

    async def _restart(self, stalled_again: list[Lane]) -> None:
        """Every loop and connection. An engine costs a recovery, so it goes only when that has not helped."""
        is_explained = bool(self.wire.troubles.lasting)
        for task in self._chores:
            task.cancel()
        await asyncio.wait(self._chores, timeout=DRAIN_LIMIT_S)
        self.wire.reconnect()
        self.router.rewind()
        self._start_chores()
        if not (self._may_work.is_set() and self.outbox.lease.is_held()):
            self.app.rejoin()
        elif not is_explained:
            for lane in self.scorer.lanes:
                if lane in stalled_again:
                    self.scorer.reopen(lane)

    async def _drain(self) -> None:
        self._may_work.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_LIMIT_S if self.outbox.lease.is_held() else 0):
                for working in [self.router.working, *(lane.working for lane in self.scorer.lanes)]:
                    async with working:
                        pass

    async def _commit(self) -> None:
        async with self._committing:
            generation, began = self.generation, time.monotonic()
            if generation is None:
                return
            offsets = self.router.commits() | self.scorer.commits()
            if self.incidents:
                offsets[self.incidents.topic_partition] = self.incidents.commit()
            noted = {tp: note_stall(offsets[tp], one) for tp, one in self.guard.stalled.items() if tp in offsets}
            try:
                async with asyncio.timeout(COMMIT_LIMIT_S):
                    await self.app.commit_offsets(offsets | noted, generation)
            except (KafkaError, TimeoutError) as error:
                self.wire.troubles.begin(_COMMIT, error)
                return
            self.wire.troubles.end(_COMMIT)
            if self.generation == generation:
                self.outbox.lease.hold_until(began + self.settings.session_timeout.total_seconds())
            self.scorer.note_committed(offsets)

    async def _hear_routers(self) -> None:
        topic_partitions = self.router.topic_partitions()
        if self.generation is not None:
            with suppress(KafkaError, TimeoutError):
                async with asyncio.timeout(COMMIT_LIMIT_S):
                    self.router.hear(await self.app.committed(set(topic_partitions) - self.router.sources.keys()))
            self._input_fetcher.wake()

    async def _match_inputs(self) -> None:
        existing, received = set(named_inputs(self.settings)), ReceiverTopics.of(self.settings).received
        if received not in self.router.inputs:
            await self.wire.watch([received])
        if received in self.router.inputs or self.wire.partition_count(received):
            existing.add(received)
        if any(source.pattern for source in self.settings.input):
            try:
                existing |= await self.wire.all_topics()
            except KafkaError:
                existing |= self.router.inputs.keys()
        inputs = match_inputs(self.settings, existing)
        with suppress(KafkaError):
            known, self.unreadable = self.unreadable, await self.wire.unreadable(inputs)
            for topic in sorted(self.unreadable - known):
                log.error("may not read an input topic; going on without it", topic=topic)
            for topic in sorted((known - self.unreadable) & inputs.keys()):
                log.info("may read an input topic again", topic=topic)
        inputs = {topic: source for topic, source in inputs.items() if topic not in self.unreadable}
        await self.wire.watch(inputs, forget=self.router.inputs.keys() - inputs.keys())
        self.router.follow(inputs)

    async def _find_inputs(self) -> None:
        await self._match_inputs()
        if self._app:
            await self._app.follow(list(self.router.inputs))
            if self._settled.is_set() and self._input_partitions() != self.router.sources.keys():
                self._app.rejoin()  # a topic was out of reach for a moment, and the group did not notice


async def _every(period_s: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(period_s)
        await chore()
