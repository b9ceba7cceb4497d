"""Produce and fetch requests that carry whole record batches, over aiokafka's connections."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import aiokafka.client
import structlog
from aiokafka import errors
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.admin import DeleteRecordsRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.structs import TopicPartition

from detectors.errors import TocsinError
from stream.kafka import clients
from stream.kafka.batches import Records, pack, unpack
from stream.settings import Settings

REQUEST_LIMIT_MS = 30_000
RETRY_S = 0.25
# Elections and new topics cause errors for a moment, which are not worth a line in the log.
TROUBLE_AFTER_S = 2
PARTITION_FETCH_BYTES = 1 << 20
FETCH_BYTES = 8 << 20
EARLIEST = -2
_READ_COMMITTED = 1
_ALL_REPLICAS = -1
_UNREACHABLE = (
    errors.NodeNotReadyError,
    errors.KafkaConnectionError,
    errors.RequestTimedOutError,
    errors.LeaderNotAvailableError,
    errors.GroupCoordinatorNotAvailableError,
    TimeoutError,
)

# aiokafka has no setting for this. Asking where a topic is would bring it back after its owner has deleted it.
aiokafka.client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)

log = structlog.get_logger()
Batch = tuple[TopicPartition, bytes]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Fetched(NamedTuple):
    place: TopicPartition
    asked_offset: int
    records: Records
    end_offset: int
    asked_ms: int  # when the request left: whatever had been written by then is below `end_offset`
    started_over: bool = False  # `asked_offset` is not in the partition any more; go on from its earliest


class Troubles:
    """What is failing now, by activity. Each cause is logged when it has lasted a moment, and when it ends."""

    def __init__(self) -> None:
        self.lasting: dict[str, str] = {}
        self._since: dict[str, float] = {}

    def begin(self, activity: str, error: object, at_once: bool = False) -> float:
        """Returns for how many seconds it has been failing."""
        cause = _cause(error)
        failing_s = time.monotonic() - self._since.setdefault(activity, time.monotonic())
        if at_once or failing_s >= TROUBLE_AFTER_S:
            if cause not in self.lasting.values():
                log.error(f"cannot {activity}; trying until it works", cause=cause)
            self.lasting[activity] = cause
        return failing_s

    def end(self, activity: str) -> None:
        if list(self.lasting.values()).count(self.lasting.get(activity, "")) == 1:
            log.info(f"can {activity} again", after_s=round(time.monotonic() - self._since[activity]))
        self.forget(activity)

    def forget(self, activity: str) -> None:
        self._since.pop(activity, None)
        self.lasting.pop(activity, None)


def _cause(error: object) -> str:
    return "the broker is unreachable" if isinstance(error, _UNREACHABLE) else str(error).rstrip(": ")


class Wire:
    """Requests on different `lane`s use different connections, so a waiting fetch delays nothing else."""

    def __init__(self, settings: Settings, topics: Iterable[str], patience_s: float = float("inf")) -> None:
        self.troubles = Troubles()
        self._settings, self._topics, self._patience_s = settings, set(topics), patience_s

    async def __aenter__(self) -> Self:
        self._client = AIOKafkaClient(
            bootstrap_servers=clients.servers(self._settings),
            client_id=self._settings.prefix,
            request_timeout_ms=REQUEST_LIMIT_MS,
            **clients.security(self._settings),
        )
        try:
            await self._client.bootstrap()
        except errors.KafkaError:
            raise TocsinError(f"cannot reach Kafka at {self._settings.bootstrap}") from None
        await self.watch(self._topics)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    async def watch(self, topics: Iterable[str], forget: Iterable[str] = ()) -> None:
        """Learn where these topics' partitions are now."""
        self._topics = self._topics.union(topics).difference(forget)
        self._client.set_topics(self._topics)
        await self._client.force_metadata_update()

    async def all_topics(self) -> set[str]:
        return (await self._client.fetch_all_metadata()).topics()

    def partition_count(self, topic: str) -> int:
        return len(self._client.cluster.partitions_for_topic(topic) or ())

    def leader(self, place: TopicPartition) -> int:
        """-1 while there is none."""
        leader = self._client.cluster.leader_for_partition(place)
        return -1 if leader is None else leader

    def batches(
        self, topic: str, values: Sequence[bytes], keys: Sequence[bytes] | None = None, partition: int | None = None
    ) -> list[Batch]:
        """Records for one partition, or else spread by their keys."""
        count = max(1, self.partition_count(topic)) if partition is None else 1
        packed = pack(values, now_ms(), keys, partitions=count, first=partition or 0)
        return [(TopicPartition(topic, number), batch) for number, batch in packed]

    async def send(self, batches: Sequence[Batch], lane: str = "send") -> list[int]:
        """Return each batch's offset once every in-sync replica has it. Those of one partition keep their order."""
        waiting: dict[TopicPartition, deque[int]] = defaultdict(deque)
        for index, (place, _) in enumerate(batches):
            waiting[place].append(index)
        offsets = [0] * len(batches)
        while waiting:
            # A request may hold only one batch for each partition.
            by_leader: dict[int, dict[TopicPartition, bytes]] = defaultdict(dict)
            for place, indexes in waiting.items():
                by_leader[self.leader(place)][place] = batches[indexes[0]][1]
            answers = await asyncio.gather(*(self._produce(node, own, lane) for node, own in by_leader.items()))
            failures = {}
            for place, answer in (item for own in answers for item in own.items()):
                activity = f"write to {place.topic} [{place.partition}]"
                if isinstance(answer, Exception):
                    failures[activity] = answer
                    continue
                self.troubles.end(activity)
                offsets[waiting[place].popleft()] = answer
                if not waiting[place]:
                    del waiting[place]
            if failures:
                await self._back_off(failures)
        return offsets

    async def _produce(
        self, node: int, batches: Mapping[TopicPartition, bytes], lane: str
    ) -> dict[TopicPartition, int | Exception]:
        topics = _by_topic((place, (batch,)) for place, batch in batches.items())
        try:
            response = await self._ask(node, ProduceRequest(None, _ALL_REPLICAS, REQUEST_LIMIT_MS, topics), lane)
        except errors.KafkaError as error:
            return dict.fromkeys(batches, error)
        return {
            TopicPartition(topic, partition): errors.for_code(code)() if code else offset
            for topic, partitions in response.topics
            for partition, code, offset, *_ in partitions
        }

    async def fetch(
        self, node: int, offsets: Mapping[TopicPartition, int], wait_ms: int, lane: str, min_bytes: int = 1
    ) -> list[Fetched]:
        """One request to the leader of these partitions. Those that fail are left out, to be asked for again."""
        asked_ms, activity = now_ms(), f"read {lane} from Kafka"
        topics = _by_topic((place, (max(offset, 0), PARTITION_FETCH_BYTES)) for place, offset in offsets.items())
        fetched, failure = [], None
        try:
            request = FetchRequest(wait_ms, min_bytes, FETCH_BYTES, _READ_COMMITTED, topics)
            response = await self._ask(node, request, lane)
            for topic, partitions in response.topics:
                for partition, code, _, end_offset, *rest in partitions:
                    place = TopicPartition(topic, partition)
                    offset = offsets[place]
                    if code == errors.OffsetOutOfRangeError.errno:
                        earliest = await self._earliest(node, place, lane)
                        fetched.append(Fetched(place, offset, unpack(b"", earliest), earliest + 1, asked_ms, True))
                    elif code:
                        failure = errors.for_code(code)(topic)
                    else:
                        aborted = next((field for field in rest if isinstance(field, list)), ())
                        records = unpack(rest[-1] or b"", max(offset, 0), aborted)
                        fetched.append(Fetched(place, offset, records, end_offset, asked_ms))
        except errors.KafkaError as error:
            failure = error
        if failure is None:
            self.troubles.end(activity)
        else:
            await self._back_off({activity: failure}, 0 if any(one.records.values for one in fetched) else RETRY_S)
        return fetched

    async def _earliest(self, node: int, place: TopicPartition, lane: str) -> int:
        request = OffsetRequest(-1, _READ_COMMITTED, _by_topic([(place, (EARLIEST,))]))
        [(_, [(_, code, _, offset, *_)])] = (await self._ask(node, request, lane)).topics
        if code:
            raise errors.for_code(code)(place.topic)
        return offset

    async def delete_before(self, place: TopicPartition, offset: int, lane: str) -> None:
        request = DeleteRecordsRequest(_by_topic([(place, (offset,))]), REQUEST_LIMIT_MS)
        [(_, [(_, _, code, *_)], *_)] = (await self._ask(self.leader(place), request, lane)).topics
        if code:
            raise errors.for_code(code)(place.topic)

    async def _ask(self, node: int, request: Any, lane: str) -> Any:
        if node < 0:
            raise errors.LeaderNotAvailableError()
        return await self._client.send(node, request, group=lane)

    async def _back_off(self, failures: Mapping[str, Exception], pause_s: float = RETRY_S) -> None:
        for activity, error in failures.items():
            if self.troubles.begin(activity, error) > self._patience_s:
                raise TocsinError(f"cannot {activity}: {_cause(error)}")
        self._client.force_metadata_update()
        await asyncio.sleep(pause_s)


def _by_topic(rows: Iterable[tuple[TopicPartition, tuple[Any, ...]]]) -> list[tuple[str, list[Any]]]:
    topics = defaultdict(list)
    for place, fields in rows:
        topics[place.topic].append((place.partition, *fields))
    return list(topics.items())
