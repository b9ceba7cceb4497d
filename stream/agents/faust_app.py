"""The Faust app, with one event per fetch. Every use of Faust's and aiokafka's consumer internals is in this file.

Faust keeps us in the consumer group, from a thread of its own, and feeds the agents. It does not fetch or commit: it
would make objects for each record, and it commits past events that failed or whose output was never acknowledged.
tests/stream/agents/test_faust_app.py checks each assumption made here.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import aiokafka.consumer.consumer
import faust
import structlog
from aiokafka import AIOKafkaConsumer, errors
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.structs import OffsetAndMetadata, TopicPartition
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode.threads import WorkerThread

from detectors.errors import TocsinError
from stream.kafka import clients
from stream.kafka.cluster import Client
from stream.kafka.protocol import by_topic, error_for
from stream.kafka.topics import Topics
from stream.rules import milliseconds
from stream.settings import Settings

METADATA_AGE_MS = 10_000  # how soon the group notices a new partition
REBALANCE_LIMIT_MS = 60_000
# An instance whose main thread is stuck for this long gives its partitions to the others.
STUCK_LIMIT_MS = 300_000
RETRY_S = 0.25
# Stands for the commit of an input partition that this user may not see.
HIDDEN = OffsetAndMetadata(-1, "")
# What one input topic may answer, while the group is as it should be.
_OF_ONE_TOPIC = (errors.UnknownTopicOrPartitionError.errno, errors.TopicAuthorizationFailedError.errno)
_COORDINATOR_GONE = (errors.GroupCoordinatorNotAvailableError, errors.NotCoordinatorForGroupError)

aiokafka.consumer.consumer.AIOKafkaClient = Client  # a consumer takes none from outside

for _library in ("faust", "mode"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)

log = structlog.get_logger()


class Member(Protocol):
    async def route(self, fetch: Any) -> None: ...
    async def score(self, fetch: Any) -> None: ...
    async def track(self, fetch: Any) -> None: ...
    async def revoked(self) -> None: ...
    async def assigned(self, topic_partitions: set[TopicPartition], generation: int) -> None: ...
    def fail(self, error: BaseException) -> None: ...


class _Delivery(NamedTuple):
    fetch: Any
    handled: asyncio.Future[None]


class _Thread(WorkerThread):
    """One that waits for a broker that is down must not keep the process from ending."""

    def start(self) -> None:
        self.daemon = True
        super().start()

    def stop(self) -> None:
        self.join(1)


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    Worker = _Thread

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        settings = transport.app.settings
        session_ms = milliseconds(settings.session_timeout)
        return AIOKafkaConsumer(
            bootstrap_servers=clients.servers(settings),
            group_id=settings.prefix,
            # Partitions are dealt in order of name. By age, an instance that joins displaces the others least.
            client_id=f"{settings.prefix}-{time.time_ns()}",
            enable_auto_commit=False,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 4),
            rebalance_timeout_ms=REBALANCE_LIMIT_MS,
            request_timeout_ms=REBALANCE_LIMIT_MS + 5000,
            max_poll_interval_ms=STUCK_LIMIT_MS,
            metadata_max_age_ms=METADATA_AGE_MS,
            retry_backoff_ms=250,
            **clients.security(settings),
        )

    async def on_start(self) -> None:
        await super().on_start()
        consumer = self._ensure_consumer()
        await consumer._fetcher.close()
        # Or a subscription that is replaced while the coordinator is looked for fails an assertion, which is fatal.
        need_rejoin = consumer._coordinator.need_rejoin
        consumer._coordinator.need_rejoin = lambda subscription: not subscription.active or need_rejoin(subscription)


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        app: Any = self.app
        await app.guarded(app.member.revoked())

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        app: Any = self.app
        await app.guarded(app.member.assigned({TopicPartition(*tp) for tp in assigned}, generation_id))
        app.on_rebalance_end()

    async def commit(self, *_: Any, **__: Any) -> bool:
        return False

    async def verify_all_partitions_active(self) -> None:
        """It would ask the fetcher that was closed."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Boot(BootStrategy):
    def server(self) -> Iterable[Any]:
        """No producer, web server, tables, leader election or reply topic."""
        return [self.app.consumer, self.app.agents, self.app.topics]


class App(faust.App):
    BootStrategy = _Boot

    def __init__(self, settings: Settings, inputs: Collection[str], member: Member) -> None:
        super().__init__(
            settings.prefix, loop=asyncio.get_running_loop(), topic_allow_declare=False, broker_commit_interval=3600
        )
        self.settings, self.member, self._samples_topic = settings, member, Topics.of(settings).samples
        # Faust insists on a name here, but a pattern may match nothing yet.
        source = self.topic(*inputs or ["none"])
        source.topics = self._input_names = tuple(inputs)
        self._channels = {name: self.loop.create_future() for name in ("route", "score", "track")}
        self._agent_of = {self._samples_topic: "score", Topics.of(settings).pulses: "track"}

        @self.agent(source, name="route")
        async def route(stream: Any) -> None:
            await self._serve("route", stream, member.route)

        @self.agent(self.topic(self._samples_topic), name="score")
        async def score(stream: Any) -> None:
            await self._serve("score", stream, member.score)

        # The group does not deal out the pulses topic: it goes with the log's first partition.
        @self.agent(self.channel(), name="track")
        async def track(stream: Any) -> None:
            await self._serve("track", stream, member.track)

    async def _serve(self, name: str, stream: Any, handle: Callable[[Any], Awaitable[None]]) -> None:
        self._channels[name].set_result(stream.channel)

        async def work(delivery: _Delivery) -> None:
            if delivery.handled.done():
                return
            if not await self.guarded(handle(delivery.fetch)):
                await asyncio.Future()  # until the app is stopped
            if not delivery.handled.done():
                delivery.handled.set_result(None)

        async for delivery in stream:
            working = asyncio.create_task(work(delivery))
            try:
                await asyncio.wait([delivery.handled])
            finally:
                working.cancel()

    async def guarded(self, work: Awaitable[None]) -> bool:
        """Whether it went well. Faust would log an exception and go on with the next event."""
        try:
            await work
        except Exception as error:
            self.member.fail(error)
            return False
        return True

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self, loop=self.loop)

    def _create_directories(self) -> None:
        """Nothing is kept on disk."""

    async def on_start(self) -> None:
        await super().on_start()
        self.tables._tables_registered.set()  # type: ignore[attr-defined]
        self.flow_control.resume()

    async def on_started(self) -> None:
        """There are no tables to wait for."""

    async def on_stop(self) -> None:
        """The member has drained and committed."""

    async def deliver(self, tp: TopicPartition, fetch: Any, undo: Callable[[], object] = bool) -> None:
        """Hand a fetch to the agent of `tp`, and wait until it has been dealt with.

        It goes as a bare value. Faust would drop a message or an event without a word, if a rebalance overtook it.
        To cancel this cancels the agent's work on it, and calls `undo` unless that work was done.
        """
        delivery = _Delivery(fetch, self.loop.create_future())
        try:
            channel = await asyncio.shield(self._channels[self._agent_of.get(tp.topic, "route")])
            await channel.put(delivery)
            await delivery.handled
        finally:
            delivery.handled.cancel()
            if delivery.handled.cancelled():
                undo()

    async def follow(self, inputs: Collection[str]) -> None:
        """Change the input topics."""
        if tuple(inputs) == self._input_names:
            return
        self._input_names = tuple(inputs)
        conductor: Any = self.topics
        for channel in conductor:
            if self._samples_topic not in channel.topics:
                channel.topics = tuple(inputs)
        await self.consumer.subscribe(await conductor._update_indices())

    def rejoin(self) -> None:
        thread = self.consumer._thread  # type: ignore[attr-defined]
        thread.thread_loop.call_soon_threadsafe(thread._consumer._coordinator.request_rejoin)

    async def commit_offsets(self, offsets: Mapping[TopicPartition, OffsetAndMetadata], generation: int) -> None:
        """One attempt. aiokafka's own would try again after rejoining, for partitions that are then someone else's.

        An input topic that is deleted, or no longer readable, does not fail the commit of the others.
        """

        async def attempt(consumer: Any) -> None:
            coordinator = consumer._coordinator
            if coordinator.generation != generation:
                raise errors.IllegalGenerationError
            if not offsets:
                return
            member = coordinator.group_id, generation, coordinator.member_id
            request = OffsetCommitRequest(
                *member, OffsetCommitRequest.DEFAULT_RETENTION_TIME, by_topic(offsets.items())
            )
            for topic, partitions in (await coordinator._send_req(request)).topics:
                for _, code in partitions:
                    self._check(coordinator, code, topic)

        await self._in_thread(attempt)

    async def committed(self, topic_partitions: Collection[TopicPartition]) -> dict[TopicPartition, OffsetAndMetadata]:
        """Also of partitions that other instances own. It waits for a coordinator that is moving or loading.

        aiokafka's own takes such a coordinator's refusal for an answer that nothing was ever committed.
        """
        topics = [
            (topic, [number for (number,) in rows]) for topic, rows in by_topic((one, ()) for one in topic_partitions)
        ]

        async def attempt(coordinator: Any) -> dict[TopicPartition, OffsetAndMetadata]:
            await coordinator.ensure_coordinator_known()
            response = await coordinator._send_req(OffsetFetchRequest(coordinator.group_id, topics))
            self._check(coordinator, getattr(response, "error_code", 0))
            commits = {}
            for topic, partitions in response.topics:
                for number, offset, metadata, code in partitions:
                    self._check(coordinator, code, topic)
                    if code == errors.TopicAuthorizationFailedError.errno:
                        commits[TopicPartition(topic, number)] = HIDDEN
                    elif offset >= 0:
                        commits[TopicPartition(topic, number)] = OffsetAndMetadata(offset, metadata or "")
            return commits

        async def persist(consumer: Any) -> dict[TopicPartition, OffsetAndMetadata]:
            while True:
                try:
                    return await attempt(consumer._coordinator)
                except errors.KafkaError as error:
                    if not error.retriable:
                        raise
                await asyncio.sleep(RETRY_S)

        return await self._in_thread(persist) if topic_partitions else {}

    def _check(self, coordinator: Any, code: int, topic: str | None = None) -> None:
        """Heartbeats see to the errors that call for joining again."""
        if code and not (code in _OF_ONE_TOPIC and topic not in (None, self._samples_topic)):
            error = error_for(code)
            if isinstance(error, _COORDINATOR_GONE):
                coordinator.coordinator_dead()
            raise error

    async def keep_membership(self) -> None:
        """Show that the main thread lives, and collect errors: until then, aiokafka does not try to join again."""

        async def poll(consumer: Any) -> None:
            with consumer._subscription.fetch_context():
                try:
                    consumer._coordinator.check_errors()
                except errors.KafkaError as error:
                    refusals = errors.GroupAuthorizationFailedError | errors.InvalidSessionTimeoutError
                    if isinstance(error, refusals) or consumer._coordinator._coordination_task.done():
                        raise TocsinError(f"cannot join the consumer group {self.settings.prefix}: {error}") from None
                    log.warning("error in the consumer group; joining again", cause=str(error))

        await self._in_thread(poll)

    async def leave(self) -> None:
        """At once. aiokafka would first see a rebalance through, and be given partitions again."""

        async def leave_now(consumer: Any) -> None:
            if consumer:
                coordinator = consumer._coordinator
                for task in filter(None, (coordinator._coordination_task, coordinator._heartbeat_task)):
                    task.cancel()
                await coordinator._maybe_leave_group()

        await self._in_thread(leave_now)

    async def _in_thread[Result](self, work: Callable[[Any], Coroutine[Any, Any, Result]]) -> Result:
        thread = self.consumer._thread  # type: ignore[attr-defined]
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(thread._consumer), thread.thread_loop))
