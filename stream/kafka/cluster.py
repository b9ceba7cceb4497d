"""aiokafka's client, made to go on when one broker of several is frozen.

A frozen broker accepts connections and never answers. aiokafka would wait for it until each request timed out, and
meanwhile open no other connection. tests/stream/agents/test_faults.py checks what is assumed of its internals.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiokafka import errors
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.cluster import ClusterMetadata
from aiokafka.conn import AIOKafkaConnection, create_conn
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.structs import TopicPartition

from stream.kafka.protocol import NO_EPOCH, AskMetadata, Metadata, error_for

# A question that any broker can answer goes to the next one too after this long.
HEDGE_S = 0.3
ANY_BROKER_LIMIT_S = 10
# Requests are looked at this often. While one is overdue, the cluster is asked whether its leaders have changed.
WATCH_S = 0.5
OVERDUE_S = 1.5
SILENT_S = 3
# A broker that wakes from a freeze tells of leaders that are no more. If all do for this long, they are right.
STALE_LIMIT_S = 60

Node = int | tuple[str, int]  # a broker's id, or the address of a bootstrap server


async def first_answer[Result](attempts: Iterable[Callable[[], Awaitable[Result]]], failure: type[Exception]) -> Result:
    """Begin each attempt when the one before has failed or is slow. If all raise `failure`, so does this."""
    remaining, running = list(attempts), set[asyncio.Future[Result]]()
    try:
        while True:
            if remaining:
                running.add(asyncio.ensure_future(remaining.pop(0)()))
            done, running = await asyncio.wait(
                running, timeout=HEDGE_S if remaining else None, return_when=asyncio.FIRST_COMPLETED
            )
            for task in sorted(done, key=lambda task: task.exception() is not None):
                if not isinstance(task.exception(), failure):
                    return task.result()
            if not running and not remaining:
                return done.pop().result()
    finally:
        for task in running:
            task.cancel()


@dataclass(eq=False)
class _Request:
    node: Node
    lane: object
    topic_partitions: Collection[TopicPartition]
    # Counted, not read from a clock: a freeze of this process is not the broker's fault.
    waited_s: float = 0


class Client(AIOKafkaClient):
    """`on_watch` is told twice a second which brokers have left a request unanswered for too long."""

    def __init__(self, *, on_watch: Callable[[set[int]], None] = lambda _: None, **options: Any) -> None:
        super().__init__(**options)
        self.metadata = Metadata(None, {}, {})
        self._on_watch = on_watch
        self._requests: set[_Request] = set()
        self._connecting: dict[tuple[Node, object], asyncio.Task[AIOKafkaConnection | None]] = {}
        self._watching: asyncio.Task[None] | None = None
        self._answered_last: Node | None = None
        self._updated_at = time.monotonic()

    async def bootstrap(self) -> None:
        if not await self._metadata_update(self.cluster, ()):
            self.disconnect()
            raise errors.KafkaConnectionError(f"no answer from {self._bootstrap_servers}")
        self._sync_task = asyncio.create_task(self._md_synchronizer())
        self._watching = asyncio.create_task(self._watch())

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
        self.disconnect()
        await super().close()

    async def send(
        self,
        node_id: Node,
        request: Any,
        *,
        group: object = ConnectionGroup.DEFAULT,
        topic_partitions: Collection[Any] = (),
    ) -> Any:
        """A request that hangs is given up when the broker is fenced, or no longer leads all of `topic_partitions`."""
        self._requests.add(pending := _Request(node_id, group, topic_partitions))
        try:
            if (connection := await self._get_conn(node_id, group=group)) is None:
                raise errors.NodeNotReadyError(f"broker {node_id}")
            try:
                return await connection.send(request)
            except TimeoutError:
                self._drop(node_id, group)
                self.force_metadata_update()
                raise errors.RequestTimedOutError from None
        finally:
            self._requests.discard(pending)

    async def ask_any[Result](self, request: Any, read: Callable[[Any], Result]) -> Result:
        """The first answer that `read` does not refuse, from the known brokers or else the bootstrap servers."""

        async def ask(node: Node) -> Result:
            result = read(await self.send(node, request))
            self._answered_last = node
            return result

        known = [broker.nodeId for broker in self.cluster.brokers()]
        known.sort(key=lambda node: (node != self._answered_last, random.random()))
        nodes = [*known, *((host, port) for host, port, _ in self.hosts)]
        try:
            async with asyncio.timeout(ANY_BROKER_LIMIT_S):
                return await first_answer((partial(ask, node) for node in nodes), errors.KafkaError)
        except TimeoutError:
            for node in nodes:
                self._drop(node, ConnectionGroup.DEFAULT)
            raise errors.RequestTimedOutError from None

    async def coordinator_lookup(self, coordinator_type: int, coordinator_key: str) -> int:
        response = await self.ask_any(FindCoordinatorRequest(coordinator_key, coordinator_type), lambda answer: answer)
        if response.error_code:
            raise error_for(response.error_code)
        return response.coordinator_id

    async def _metadata_update(self, cluster_metadata: ClusterMetadata, topics: Collection[str] | None) -> bool:
        request = AskMetadata(None if topics is None else list(topics))
        try:
            metadata = await self.ask_any(request, lambda response: self._unless_stale(request.read(response)))
        except errors.KafkaError:
            return False
        cluster_metadata.update_metadata(metadata.response)
        if cluster_metadata is self.cluster:
            self.metadata, self._updated_at = metadata, time.monotonic()
            self._abandon()
        return True

    def _unless_stale(self, metadata: Metadata) -> Metadata:
        known = self.metadata
        is_older = any(
            NO_EPOCH < epoch < known.leader_epochs.get(tp, NO_EPOCH)
            and metadata.topic_ids[tp.topic] == known.topic_ids[tp.topic]
            for tp, epoch in metadata.leader_epochs.items()
        )
        if not metadata.response.brokers or (is_older and time.monotonic() < self._updated_at + STALE_LIMIT_S):
            raise errors.StaleMetadata
        return metadata

    def _abandon(self) -> None:
        # Those to bootstrap servers go too, unless a question is under way there.
        asked = {request.node for request in self._requests if isinstance(request.node, tuple)}
        for node, lane in [*self._conns, *self._connecting]:
            if node not in asked and self.cluster.broker_metadata(node) is None:
                self._drop(node, lane)
        for request in self._requests:
            leaders = map(self.cluster.leader_for_partition, request.topic_partitions)
            if request.waited_s >= OVERDUE_S and any(leader != request.node for leader in leaders):
                self._drop(request.node, request.lane)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_S)
            for request in self._requests:
                request.waited_s += WATCH_S
            if self._connecting or any(request.waited_s >= OVERDUE_S for request in self._requests):
                self.force_metadata_update()
            self._on_watch(
                {one.node for one in self._requests if one.waited_s >= SILENT_S and isinstance(one.node, int)}
            )

    async def _get_conn(
        self, node_id: Node, *, group: object = ConnectionGroup.DEFAULT, no_hint: bool = False
    ) -> AIOKafkaConnection | None:
        key = node_id, group
        if key in self._conns and self._conns[key].connected():
            return self._conns[key]
        if key not in self._connecting:
            self._connecting[key] = asyncio.create_task(self._connect(node_id, group))
        connecting = self._connecting[key]
        await asyncio.wait([connecting])  # others may be waiting for it too, so a cancellation must not reach it
        return None if connecting.cancelled() else connecting.result()

    async def _connect(self, node: Node, lane: object) -> AIOKafkaConnection | None:
        try:
            if isinstance(node, tuple):
                host, port = node
            elif broker := self.cluster.broker_metadata(node):
                host, port = broker.host, broker.port
            else:
                raise errors.StaleMetadata
            self._conns[node, lane] = connection = await create_conn(
                host,
                port,
                client_id=self._client_id,
                request_timeout_ms=self._request_timeout_ms,
                ssl_context=self._ssl_context,
                security_protocol=self._security_protocol,
                on_close=self._on_connection_closed,
                max_idle_ms=self._connections_max_idle_ms,
                sasl_mechanism=self._sasl_mechanism,
                sasl_plain_username=self._sasl_plain_username,
                sasl_plain_password=self._sasl_plain_password,
                sasl_oauth_token_provider=self._sasl_oauth_token_provider,
            )
            return connection
        except OSError, errors.KafkaError:
            if self._sync_task:
                self.force_metadata_update()
            return None
        finally:
            if self._connecting.get((node, lane)) is asyncio.current_task():
                del self._connecting[node, lane]

    def _drop(self, node: Node, lane: object) -> None:
        if connecting := self._connecting.pop((node, lane), None):
            connecting.cancel()
        if connection := self._conns.pop((node, lane), None):
            if connection._writer:
                connection._writer.transport.abort()  # closing would first wait for the broker to take what is unsent
            connection.close()

    def disconnect(self) -> None:
        for node, lane in [*self._conns, *self._connecting]:
            self._drop(node, lane)
