"""Waiting for the lanes' replies to one action, question or backfill."""

import asyncio
import time
from contextlib import suppress
from typing import Self

import msgspec
from aiokafka.structs import TopicPartition

from detectors.errors import TocsinError
from stream.control.questions import Reply
from stream.kafka import clients
from stream.kafka.topics import Topics
from stream.kafka.wire import LATEST, RETRY_S, Wire
from stream.settings import Settings

# Without any reply. It covers a takeover from an instance that was killed.
LIMIT_S = 120
# After this long, it is worth asking whether any instance runs at all.
DOUBT_S = 5
_LANE = "replies"


class Replies:
    def __init__(self, settings: Settings, wire: Wire, partitions: int, identity: str) -> None:
        """Replies whose id starts with `identity` are kept, and those that have it alone are waited for."""
        self.heard: dict[tuple[str, int, str], Reply] = {}  # a crash may repeat one
        self._settings, self._wire, self._partitions, self._identity = settings, wire, partitions, identity
        self._topic_partition, self._offset = TopicPartition(Topics.of(settings).replies, 0), 0

    async def start(self) -> Self:
        wire, tp = self._wire, self._topic_partition
        while tp not in (ends := await wire.offsets(wire.leader(tp), [tp], LATEST, _LANE)):
            await asyncio.sleep(RETRY_S)
            await wire.watch([])
        self._offset = ends[tp]
        return self

    async def from_all(self, consequence: str, limit_s: float | None = None) -> list[Reply]:
        heard_s, is_running = time.monotonic(), False
        while missing := self._missing():
            if await self._read():
                heard_s = time.monotonic()
            if time.monotonic() - heard_s > (limit_s or LIMIT_S):
                numbers = ", ".join(map(str, missing))
                raise TocsinError(f"no reply from partition {numbers}; `tocsin status` says why. {consequence}")
            if time.monotonic() - heard_s > DOUBT_S and not is_running:
                is_running = await asyncio.to_thread(has_instances, self._settings)
                if not is_running:
                    raise TocsinError(
                        f"no pipeline is running: start `tocsin run`, and wait until it is ready. {consequence}"
                    )
        if error := next((reply.error for reply in self.heard.values() if reply.error), None):
            raise TocsinError(f"the pipeline refuses: {error}")
        return [reply for reply in self.heard.values() if reply.id == self._identity]

    def _missing(self) -> list[int]:
        own = [reply for reply in self.heard.values() if reply.id == self._identity]
        lanes = [[reply.lanes for reply in own if reply.partition == number] for number in range(self._partitions)]
        return [number for number, counts in enumerate(lanes) if len(counts) < min(counts, default=1)]

    async def _read(self) -> bool:
        count, wire = len(self.heard), self._wire
        for fetched in await wire.fetch(
            wire.leader(self._topic_partition), {self._topic_partition: self._offset}, 500, _LANE
        ):
            self._offset = fetched.records.next_offset
            for value in filter(None, fetched.records.values):
                with suppress(msgspec.DecodeError):
                    if (reply := msgspec.msgpack.decode(value, type=Reply)).id.startswith(self._identity):
                        self.heard[reply.id, reply.partition, reply.lane] = reply
        return len(self.heard) > count


def has_instances(settings: Settings) -> bool:
    with clients.admin(settings) as admin:
        return bool(clients.about_group(admin.describe_groups, settings.prefix)["members"])
