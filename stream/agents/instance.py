"""One running instance: its share of the partitions, and the rounds of commits, ticks and model switches."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog
from aiokafka.errors import KafkaError
from aiokafka.structs import TopicPartition

from detectors.compiled import explaining_waits
from detectors.errors import TocsinError
from stream.agents.faust_app import App
from stream.agents.metrics import Metrics
from stream.agents.outbox import Outbox
from stream.agents.partition import Partition, ScoreState, Shared
from stream.agents.router import Router, Source
from stream.agents.supply import Supply
from stream.kafka.fetcher import Cursor, Fetch, Fetcher
from stream.kafka.log import NewerFormat
from stream.kafka.topics import Topics, match_inputs, named_inputs
from stream.kafka.wire import Wire
from stream.records import Record, Switch
from stream.rehearsal import rehearse
from stream.settings import Settings
from stream.workers.pool import Pool

ROUND_S = 1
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
        self.supply, self.outbox = Supply(settings, pool), Outbox(settings, wire, metrics)
        self.router = Router(settings, partitions, wire, self.outbox, metrics)
        self.partitions: dict[int, Partition] = {}
        self.generation: int | None = None  # of the consumer group; None between assignments
        self.stopping = False
        self.failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        self._topics, self._may_work = Topics.of(settings), asyncio.Event()
        self._settled, self._left = asyncio.Event(), asyncio.Event()  # no rebalance is under way; out of the group
        self._committing = asyncio.Lock()
        self._chores: list[asyncio.Task[None]] = []
        self._scoring: dict[int, asyncio.Task[None]] = {}
        self._announced: dict[str, str] = {}
        wait_s, trickle_bytes = settings.batch_wait.total_seconds(), TRICKLE_BYTES * partitions
        self._input_fetcher: Fetcher[Source] = Fetcher(
            wire, "input", self._sources, self._deliver, wait_s, trickle_bytes
        )
        # Each router writes to the log in rounds of its own. A pause of half a round seldom delays a lone one.
        self._log_fetcher: Fetcher[Cursor] = Fetcher(wire, "samples", self._cursors, self._deliver, wait_s / 2)
        self._shared = Shared(
            settings, partitions, wire, self.outbox, pool, self.supply, metrics, self._may_work, self._log_fetcher.wake
        )
        self._app: App | None = None

    @property
    def app(self) -> App:
        assert self._app is not None
        return self._app

    async def start(self) -> None:
        with explaining_waits(log.info):
            await asyncio.to_thread(rehearse, set(self.settings.rules().groups().values()), self.pool)
            for source in self.settings.input:
                await asyncio.to_thread(self.router.decoder_for, source)  # some compile when they are made
        await self._find_inputs()
        # Before any input is routed, so that it meets the live models and the present time.
        await self._switch_models()
        await self.router.tick()
        self._app = App(self.settings, list(self.router.inputs), self)
        await self._app.start()
        rounds = {
            self._app.keep_membership: ROUND_S,
            self._commit: ROUND_S,
            self.router.tick: ROUND_S,
            self._hear_routers: ROUND_S,
            self._prune: ROUND_S,
            self._find_inputs: FIND_TOPICS_S,
            self._switch_models: self.settings.model_poll.total_seconds(),
        }
        loops = [_every(period_s, chore) for chore, period_s in rounds.items()]
        self._chores += map(self._spawn, [*loops, self._input_fetcher.run(), self._log_fetcher.run()])

    async def stop(self) -> None:
        """Finish the work in hand, checkpoint, commit, and leave the group. Each step has a time limit."""
        self.stopping = True
        if self._app and not self.failure.done():
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if self.wire.troubles.lasting else HANDOVER_LIMIT_S):
                    await self._settled.wait()
                    await self._drain()
                    await self._commit()
                    await asyncio.gather(*(partition.save_for_successor() for partition in self.partitions.values()))
            await self._commit()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._prune(), 1)
        self.supply.closed.set()
        tasks = [*self._chores, *self._scoring.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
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
        for cursor, fetched in fetch:
            partition = self.partitions.get(cursor.place.partition)
            if partition and partition.cursor is cursor:
                partition.receive(fetched)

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
        self.outbox.lease.hold_until(0)

    async def assigned(self, places: set[TopicPartition], generation: int) -> None:
        if self.supply.closed.is_set():
            return
        await self._match_inputs()
        log_places = [TopicPartition(self._topics.samples, number) for number in range(self._shared.partitions)]
        commits = await self.app.committed({*places, *log_places, *self.router.places()})
        counts = {self._shared.partitions, self.wire.partition_count(self._topics.samples) or self._shared.partitions}
        for state in filter(None, (ScoreState.of(commits.get(place)) for place in log_places)):
            if state.version > ScoreState(0).version:
                raise NewerFormat("the consumer group was last used by a later version of tocsin: upgrade this one")
            counts.add(state.partitions)
        if len(counts) > 1:
            raise TocsinError(
                f"{self._topics.samples} had {min(counts)} partitions and now has {max(counts)}, which parts series"
                f" from their state. Stop all instances and delete it and {self._topics.checkpoints}, or use another"
                " prefix; set `partitions` as you want it. Series then warm up again."
            )
        self.router.own({place for place in places if place.topic in self.router.inputs}, commits)
        for place in log_places:
            number, commit = place.partition, commits.get(place)
            if number in self.partitions and not (place in places and self.partitions[number].adopt(commit)):
                del self.partitions[number]
                self._scoring.pop(number).cancel()
            if place in places and number not in self.partitions:
                self.partitions[number] = Partition(self._shared, number, commit)
                self._scoring[number] = self._spawn(self.partitions[number].run())
        log.info("assigned", input_partitions=len(self.router.sources), log_partitions=sorted(self.partitions))
        self.generation = generation
        await self._commit()
        self._settled.set()
        if not self.stopping:
            self._may_work.set()
        self._input_fetcher.wake()
        self._log_fetcher.wake()

    def _spawn(self, work: Awaitable[None]) -> asyncio.Task[None]:
        task = asyncio.ensure_future(work)
        task.add_done_callback(lambda _: None if task.cancelled() else self.fail(task.exception() or RuntimeError()))
        return task

    def _sources(self) -> list[Source]:
        return list(self.router.sources.values()) if self._may_work.is_set() else []

    def _cursors(self) -> list[Cursor]:
        return [partition.cursor for partition in self.partitions.values()] if self._may_work.is_set() else []

    async def _deliver(self, place: TopicPartition, fetch: Fetch) -> None:
        await self.app.deliver(place, fetch)

    async def _drain(self) -> None:
        self._may_work.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_LIMIT_S if self.outbox.lease.is_held() else 0):
                for working in [self.router.working, *(partition.working for partition in self.partitions.values())]:
                    async with working:
                        pass

    async def _commit(self) -> None:
        async with self._committing:
            generation, began = self.generation, time.monotonic()
            if generation is None:
                return
            pointers = {partition: partition.pointer for partition in self.partitions.values()}
            offsets = self.router.commits() | {partition.place: partition.commit() for partition in pointers}
            try:
                async with asyncio.timeout(COMMIT_LIMIT_S):
                    await self.app.commit_offsets(offsets, generation)
            except (KafkaError, TimeoutError) as error:
                self.wire.troubles.begin(_COMMIT, error)
                return
            self.wire.troubles.end(_COMMIT)
            if self.generation == generation:
                self.outbox.lease.hold_until(began + self.settings.session_timeout.total_seconds())
            for partition, pointer in pointers.items():
                partition.committed_pointer = pointer

    async def _prune(self) -> None:
        for partition in list(self.partitions.values()):
            await partition.prune()

    async def _hear_routers(self) -> None:
        places = self.router.places()
        if self.generation is not None and self.router.is_behind():
            with suppress(KafkaError, TimeoutError):
                async with asyncio.timeout(COMMIT_LIMIT_S):
                    self.router.hear(await self.app.committed(set(places) - self.router.sources.keys()))
            self._input_fetcher.wake()

    async def _match_inputs(self) -> None:
        existing = set(named_inputs(self.settings))
        if any(source.pattern for source in self.settings.input):
            try:
                existing |= await self.wire.all_topics()
            except KafkaError:
                existing |= self.router.inputs.keys()
        inputs = match_inputs(self.settings, existing)
        await self.wire.watch(inputs, forget=self.router.inputs.keys() - inputs.keys())
        self.router.follow(inputs)

    async def _find_inputs(self) -> None:
        await self._match_inputs()
        if self._app:
            await self._app.follow(list(self.router.inputs))

    async def _switch_models(self) -> None:
        live = await asyncio.to_thread(self.supply.live)
        if live is None:
            return
        # Announced to all, ahead of the input that this router sends. After that each owner sees to its own partitions,
        # so instances that disagree about the store do not undo each other's switches.
        if news := _switches(live, self._announced):
            log.info("switching models", live=live)
            await self.router.announce(news)
            self._announced |= live
        else:
            for number, partition in list(self.partitions.items()):
                if partition.is_caught_up() and (overdue := _switches(live, partition.census.models)):
                    await self.router.announce(overdue, [number])
        needs = {
            number: partition.needed_models | set(live.values())
            for number, partition in self.partitions.items()
            if partition.recovered
        }
        await asyncio.to_thread(self.supply.hold, needs)


def _switches(live: dict[str, str], current: dict[str, str]) -> list[Record]:
    return [Switch(group, name) for group, name in live.items() if current.get(group) != name]


async def _every(period_s: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(period_s)
        await chore()
