"""Produce and fetch requests that carry whole record batches, over aiokafka's connections."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import structlog
from aiokafka import errors
from aiokafka.protocol.admin import DeleteRecordsRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.structs import TopicPartition

from detectors.errors import TocsinError
from stream.kafka import clients
from stream.kafka.batches import DamagedBatch, Records, pack, unpack
from stream.kafka.cluster import Client
from stream.kafka.protocol import READ_COMMITTED, AskRecords, FetchAnswer, Metadata, by_topic, error_for
from stream.kafka.troubles import Troubles, cause_of
from stream.settings import Settings

REQUEST_LIMIT_MS = 30_000
RETRY_S = 0.25
PARTITION_FETCH_BYTES = 1 << 20
FETCH_BYTES = 8 << 20
MAX_REQUEST_BYTES = 1_046_528  # Azure Event Hubs refuses more
# A failure that is not tried again for this long is of a partition that has gone to another instance, or is deleted.
LAPSE_S = 5
# A broker that wakes from a freeze lacks the latest records, and for a moment still takes itself for their leader.
DOUBT_S = 3
REFETCHES = 3
EARLIEST, LATEST = -2, -1
_ALL_REPLICAS = -1
# The most that a produce request's header takes, and each batch's entry besides its topic's name.
_HEADER_BYTES, _ENTRY_BYTES = 256, 14

log = structlog.get_logger()
Batch = tuple[TopicPartition, bytes]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Fetched(NamedTuple):
    topic_partition: TopicPartition
    asked_offset: int
    records: Records
    end_offset: int  # of what may be read: the last stable offset
    asked_ms: int  # when the request left: whatever had been written by then is below `high_watermark`
    started_over: bool = False  # `asked_offset` is not in the partition any more; go on from its earliest
    high_watermark: int = 0  # above `end_offset` while a transaction is open
    topic_id: bytes = b""  # empty if the broker has none


class Wire:
    """Requests on different `lane`s use different connections, so a waiting fetch delays nothing else."""

    def __init__(self, settings: Settings, topics: Iterable[str], patience_s: float = float("inf")) -> None:
        self.troubles = Troubles()
        self._settings, self._topics, self._patience_s = settings, set(topics), patience_s
        self._failed_at: dict[str, float] = {}  # by activity
        self._silent: set[int] = set()
        self._doubted: dict[TopicPartition, float] = {}
        self._refetches: dict[TopicPartition, int] = {}

    async def __aenter__(self) -> Self:
        self._client = Client(
            on_watch=self._review,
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

    async def unreadable(self, topics: Collection[str]) -> set[str]:
        """Those that this user may not read. Any broker says so, before it looks at the offset or at who leads."""
        request = AskRecords({TopicPartition(topic, 0): 2**62 for topic in topics}, Metadata(None, {}, {}), 0, 0, 1, 1)
        answers = await self._client.ask_any(request, request.read) if topics else []
        return {one.topic_partition.topic for one in answers if one.code == errors.TopicAuthorizationFailedError.errno}

    def reconnect(self) -> None:
        """Requests under way fail, and are made again as after any broken connection."""
        self._client.disconnect()

    def partition_count(self, topic: str) -> int:
        return len(self._client.cluster.partitions_for_topic(topic) or ())

    def leader(self, tp: TopicPartition) -> int:
        """-1 while there is none."""
        leader = self._client.cluster.leader_for_partition(tp)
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
        for index, (tp, _) in enumerate(batches):
            waiting[tp].append(index)
        offsets = [0] * len(batches)
        while waiting:
            # A request may hold only one batch for each partition.
            by_leader: dict[int, dict[TopicPartition, bytes]] = defaultdict(dict)
            for tp, indexes in waiting.items():
                by_leader[self.leader(tp)][tp] = batches[indexes[0]][1]
            answers = await asyncio.gather(
                *(self._produce(node, some, lane) for node, own in by_leader.items() for some in _requests(own))
            )
            failures = {}
            for tp, answer in (item for own in answers for item in own.items()):
                activity = f"write to {tp.topic} [{tp.partition}]"
                if isinstance(answer, Exception):
                    failures[activity] = answer
                    continue
                self._succeeded(activity)
                offsets[waiting[tp].popleft()] = answer
                if not waiting[tp]:
                    del waiting[tp]
            if failures:
                await self._back_off(failures)
        return offsets

    async def _produce(
        self, node: int, batches: Mapping[TopicPartition, bytes], lane: str
    ) -> dict[TopicPartition, int | Exception]:
        topics = by_topic((tp, (batch,)) for tp, batch in batches.items())
        try:
            request = ProduceRequest(None, _ALL_REPLICAS, REQUEST_LIMIT_MS, topics)
            response = await self._ask(node, request, lane, batches)
        except errors.KafkaError as error:
            return dict.fromkeys(batches, error)
        return {
            TopicPartition(topic, partition): error_for(code) if code else offset
            for topic, partitions in response.topics
            for partition, code, offset, *_ in partitions
        }

    async def fetch(
        self, node: int, offsets: Mapping[TopicPartition, int], wait_ms: int, lane: str, min_bytes: int = 1
    ) -> list[Fetched]:
        """One request to the leader of these partitions. Those that fail are left out, to be asked for again."""
        asked_ms, metadata = now_ms(), self._client.metadata
        asked = {tp: max(offset, 0) for tp, offset in offsets.items()}
        request = AskRecords(asked, metadata, wait_ms, min_bytes, FETCH_BYTES, PARTITION_FETCH_BYTES)
        fetched, failures = [], {}
        try:
            answers = request.read(await self._ask(node, request, lane, offsets))
        except errors.KafkaError as error:
            answers, failures = [], dict.fromkeys(map(_reading, offsets), error)
        for answer in answers:
            tp, topic_id = answer.topic_partition, metadata.topic_ids.get(answer.topic_partition.topic, b"")
            try:
                fetched.append(await self._read(node, answer, offsets[tp], asked_ms, topic_id, lane))
            except errors.KafkaError as error:
                failures[_reading(tp)] = error
            else:
                if self._failed_at:
                    self._succeeded(_reading(tp))
        if failures:
            await self._back_off(failures, 0 if any(one.records.values for one in fetched) else RETRY_S)
        return fetched

    async def _read(
        self, node: int, answer: FetchAnswer, offset: int, asked_ms: int, topic_id: bytes, lane: str
    ) -> Fetched:
        tp = answer.topic_partition
        if answer.code == errors.OffsetOutOfRangeError.errno:
            earliest = (await self.offsets(node, [tp], EARLIEST, lane)).get(tp)
            if earliest is None:
                raise errors.NotLeaderForPartitionError
            if earliest <= offset and time.monotonic() < self._doubted.setdefault(tp, time.monotonic()) + DOUBT_S:
                raise errors.OffsetOutOfRangeError(tp.topic)
            return Fetched(tp, offset, unpack(b"", earliest), earliest + 1, asked_ms, True, earliest + 1, topic_id)
        self._doubted.pop(tp, None)
        if answer.code:
            raise error_for(answer.code, tp.topic)
        records = self._unpack(answer, max(offset, 0))
        # Some brokers have no transactions, and give no last stable offset.
        end_offset = answer.high_watermark if answer.last_stable_offset < 0 else answer.last_stable_offset
        return Fetched(tp, offset, records, end_offset, asked_ms, False, answer.high_watermark, topic_id)

    def _unpack(self, answer: FetchAnswer, offset: int) -> Records:
        """A damaged batch is fetched again, in case it was damaged on the way. If it stays so, it is passed over."""
        refetches = self._refetches.pop(answer.topic_partition, 0)
        try:
            return unpack(answer.data, offset, answer.aborted, strict=True)
        except DamagedBatch as damage:
            if refetches < REFETCHES:
                self._refetches[answer.topic_partition] = refetches + 1
                raise errors.CorruptRecordException(str(damage)) from None
            topic, partition = answer.topic_partition
            log.error("passing over a damaged record batch", topic=topic, partition=partition, cause=str(damage))
            return unpack(answer.data, offset, answer.aborted)

    async def offsets(
        self,
        node: int,
        topic_partitions: Collection[TopicPartition],
        which: int,
        lane: str,
        isolation: int = READ_COMMITTED,
    ) -> dict[TopicPartition, int]:
        """The EARLIEST or the LATEST, from their leader. Partitions that fail are left out."""
        request = OffsetRequest(-1, isolation, by_topic((tp, (which,)) for tp in topic_partitions))
        return {
            TopicPartition(topic, partition): offset
            for topic, partitions in (await self._ask(node, request, lane, topic_partitions)).topics
            for partition, code, _, offset, *_ in partitions
            if not code
        }

    async def delete_before(self, tp: TopicPartition, offset: int, lane: str) -> None:
        request = DeleteRecordsRequest(by_topic([(tp, (offset,))]), REQUEST_LIMIT_MS)
        [(_, [(_, _, code, *_)], *_)] = (await self._ask(self.leader(tp), request, lane, [tp])).topics
        if code:
            raise error_for(code, tp.topic)

    async def _ask(self, node: int, request: Any, lane: str, topic_partitions: Collection[TopicPartition]) -> Any:
        if node < 0:
            raise errors.LeaderNotAvailableError()
        return await self._client.send(node, request, group=lane, topic_partitions=topic_partitions)

    async def _back_off(self, failures: Mapping[str, Exception], pause_s: float = RETRY_S) -> None:
        for activity, error in failures.items():
            self._failed_at[activity] = time.monotonic()
            if self.troubles.begin(activity, error) > self._patience_s:
                raise TocsinError(f"cannot {activity}: {cause_of(error)}")
        self._client.force_metadata_update()
        await asyncio.sleep(pause_s)

    def _succeeded(self, activity: str) -> None:
        if self._failed_at.pop(activity, None):
            self.troubles.end(activity)

    def _review(self, silent: set[int]) -> None:
        for node in silent:
            self.troubles.begin(f"use broker {node}", "a request to it hangs")
        for node in self._silent - silent:
            self.troubles.end(f"use broker {node}")
        self._silent = silent
        for activity, failed_at in list(self._failed_at.items()):
            if not silent and time.monotonic() > failed_at + LAPSE_S:
                del self._failed_at[activity]
                self.troubles.forget(activity)


def _reading(tp: TopicPartition) -> str:
    return f"read {tp.topic} [{tp.partition}]"


def _requests(batches: Mapping[TopicPartition, bytes]) -> Iterator[dict[TopicPartition, bytes]]:
    """The batches for one broker, in as few requests as stay within the limit."""
    request: dict[TopicPartition, bytes] = {}
    size = _HEADER_BYTES
    for tp, batch in batches.items():
        entry_bytes = _ENTRY_BYTES + len(tp.topic) + len(batch)
        if request and size + entry_bytes > MAX_REQUEST_BYTES:
            yield request
            request, size = {}, _HEADER_BYTES
        request[tp], size = batch, size + entry_bytes
    yield request
