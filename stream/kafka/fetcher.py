"""Keeps a fetch under way to each broker, for the partitions that have room for more."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from aiokafka.structs import TopicPartition

from stream.kafka.wire import Fetched, Wire

IDLE_WAIT_MS = 500
# A partition that is left out of a fetch for want of room cannot get in until that returns.
CROWDED_WAIT_MS = 25
# A trickle may gather for this many pauses more.
TRICKLE_PAUSES = 2


@dataclass(eq=False)
class Cursor:
    topic_partition: TopicPartition
    fetch_offset: int = 0
    end_offset: int = 0
    has_room: bool = True


type Fetch[AnyCursor: Cursor] = list[tuple[AnyCursor, Fetched]]


class Fetcher[AnyCursor: Cursor]:
    """A broker is asked again once its last answer has been dealt with: that is the backpressure.

    A round costs milliseconds however little it carries. So while nothing is behind, a broker is asked at most once in
    `pause_s`, and less often while it has under `trickle_bytes`.
    """

    def __init__(
        self,
        wire: Wire,
        lane: str,
        cursors: Callable[[], Iterable[AnyCursor]],
        deliver: Callable[[TopicPartition, Fetch[AnyCursor]], Awaitable[None]],
        pause_s: float = 0,
        trickle_bytes: int = 1,
    ) -> None:
        self._wire, self._lane, self._cursors, self._deliver, self._pause_s = wire, lane, cursors, deliver, pause_s
        self._trickle = int(TRICKLE_PAUSES * pause_s * 1000), trickle_bytes
        self._asking: dict[int, list[AnyCursor]] = {}
        self._flowing: set[int] = set()  # brokers whose last answer had records, and left none behind
        self._changed = asyncio.Event()

    def wake(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        """It may be cancelled and run again."""
        self._asking.clear()
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._changed.clear()
                busy = {cursor for cursors in self._asking.values() for cursor in cursors}
                by_leader = defaultdict(list)
                for cursor in self._cursors():
                    by_leader[self._wire.leader(cursor.topic_partition)].append(cursor)
                for node, cursors in by_leader.items():
                    ready = [cursor for cursor in cursors if cursor.has_room and cursor not in busy]
                    if ready and node not in self._asking:
                        self._asking[node] = ready
                        patience = self._trickle if node in self._flowing else (IDLE_WAIT_MS, 1)
                        patience = patience if len(ready) == len(cursors) else (CROWDED_WAIT_MS, 1)
                        tasks.create_task(self._ask(node, ready, *patience))
                with suppress(TimeoutError):
                    async with asyncio.timeout(1):
                        await self._changed.wait()

    async def _ask(self, node: int, cursors: list[AnyCursor], wait_ms: int, min_bytes: int) -> None:
        # A full answer leaves out the partitions that were named last, so those take turns.
        turn = time.monotonic_ns() // 1000 % len(cursors)
        by_partition = {cursor.topic_partition: cursor for cursor in cursors[turn:] + cursors[:turn]}
        offsets = {tp: cursor.fetch_offset for tp, cursor in by_partition.items()}
        answers = await self._wire.fetch(node, offsets, wait_ms, self._lane, min_bytes)
        answered, current = time.monotonic(), set(self._cursors())
        fetch = [
            (cursor, fetched)
            for fetched in answers
            if (cursor := by_partition[fetched.topic_partition]) in current
            and cursor.fetch_offset == fetched.asked_offset
        ]
        for cursor, fetched in fetch:
            cursor.fetch_offset, cursor.end_offset = fetched.records.next_offset, fetched.end_offset
        if fetch:
            await self._deliver(fetch[0][0].topic_partition, fetch)
        caught_up = all(cursor.fetch_offset >= cursor.end_offset for cursor in cursors)
        self._flowing.discard(node)
        if self._pause_s and caught_up and any(fetched.records.values for fetched in answers):
            self._flowing.add(node)
            await asyncio.sleep(answered + self._pause_s - time.monotonic())
        del self._asking[node]
        self.wake()
