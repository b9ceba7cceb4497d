"""The incident agent. One runs in a deployment, on the instance that owns the log's first partition.

Its output is a function of the pulses topic. It recovers from a checkpoint and a replay, and publishes only what the
incidents topic does not hold yet.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

import msgspec
import numpy as np
import structlog
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from stream.agents.outbox import Outbox
from stream.events import Incident, Output
from stream.incidents.pacing import Pace, Pacer
from stream.kafka import checkpoints
from stream.kafka.log import NewerFormat
from stream.kafka.pulses import decode_report
from stream.kafka.topics import Topics
from stream.kafka.wire import Fetched, Wire, now_ms
from stream.ledger import Ledger, Position
from stream.settings import Settings

FORMAT_VERSION = 1
ROUND_S, IDLE_WAIT_MS = 0.5, 1000
# A checkpoint follows soon after an event, since a replay under other settings might not repeat that.
CHECKPOINT_S, EVENT_CHECKPOINT_S = 600, 10
_LANE = "incidents"

log = structlog.get_logger()


class _Committed(msgspec.Struct):
    version: int = FORMAT_VERSION
    checkpoint: checkpoints.Pointer | None = None


class IncidentAgent:
    def __init__(self, settings: Settings, wire: Wire, outbox: Outbox, commit: OffsetAndMetadata | None) -> None:
        self.topic_partition = self.place_of(settings)
        self.offset = self.end_offset = 0
        self._settings, self._wire, self._outbox = settings, wire, outbox
        self._pacer, self._ledger = Pacer(settings.false_pages_per_week), Ledger(Incident)
        self._saved_at, self._has_news, self._is_reconciled = time.monotonic(), False, False
        try:
            committed = msgspec.json.decode(commit.metadata if commit else "{}", type=_Committed)
        except msgspec.DecodeError:
            committed = _Committed()
        if committed.version > FORMAT_VERSION:
            raise NewerFormat("incidents were last tracked by a later version of tocsin: upgrade this one")
        self._pointer = committed.checkpoint

    @staticmethod
    def place_of(settings: Settings) -> TopicPartition:
        return TopicPartition(Topics.of(settings).pulses, 0)

    @property
    def open_count(self) -> int:
        return len(self._ledger.firing)

    def commit(self) -> OffsetAndMetadata:
        return OffsetAndMetadata(self.offset, msgspec.json.encode(_Committed(checkpoint=self._pointer)).decode())

    async def run(self, deliver: Callable[[TopicPartition, Fetched], Awaitable[None]]) -> None:
        """`deliver` leads to `receive`."""
        wire = self._wire
        await self._ledger.catch_up(wire, Topics.of(self._settings).incidents)
        await self._restore()
        while True:
            for fetched in await wire.fetch(
                wire.leader(self.topic_partition), {self.topic_partition: self.offset}, IDLE_WAIT_MS, _LANE
            ):
                await deliver(self.topic_partition, fetched)
            if self.offset >= self.end_offset:
                await asyncio.sleep(ROUND_S)

    async def receive(self, fetched: Fetched) -> None:
        events = await asyncio.to_thread(self._track, fetched.records.values)
        if not self._is_reconciled and not fetched.started_over and fetched.records.next_offset >= fetched.end_offset:
            self._is_reconciled = True
            await self._publish(events)
            events = self._orphans()
        await self._publish(events)
        self.offset, self.end_offset = fetched.records.next_offset, fetched.end_offset
        if time.monotonic() - self._saved_at > (EVENT_CHECKPOINT_S if self._has_news else CHECKPOINT_S):
            await self._save()

    def _track(self, values: list[bytes | None]) -> list[Incident]:
        events = []
        for report in filter(None, map(decode_report, values)):
            try:
                events += self._pacer.hear(report)
            except Exception:
                # The same record would fail again after a restart, and stop all scoring with it.
                log.exception("tracking incidents failed; starting afresh")
                self._pacer, self._is_reconciled = Pacer(self._settings.false_pages_per_week), False
        return events

    async def _publish(self, events: list[Incident]) -> None:
        # A replay after a crash repeats members, which does no harm.
        members = [one for one in self._pacer.tracker.newcomers() if one.incident not in self._ledger.ended]
        news = [event for event in events if self._ledger.add(event, Position(0, 0, now_ms()))]
        if news or members:
            await self._outbox.send(self._outbox.parcel(Output(incidents=news, members=members)))
            self._has_news = True

    def _orphans(self) -> list[Incident]:
        """The ends of incidents whose state is lost."""
        known = {incident.id for incident in self._pacer.tracker.open}
        lost = (entry.event for entry in self._ledger.firing.values() if entry.event.id not in known)
        return [
            msgspec.structs.replace(one, state="resolved", ended_at=one.updated_at, end_reason="expired")
            for one in lost
        ]

    async def _restore(self) -> None:
        if not self._pointer:
            return
        try:
            chunks = await checkpoints.read(self._wire, self.topic_partition, self._pointer)
        except checkpoints.CheckpointLost as error:
            log.error("the checkpoint of incidents is lost; rebuilding from recent pulses", cause=str(error))
            self._pointer = None
            return
        pace = msgspec.msgpack.decode(checkpoints.from_chunks(chunks)[0]["pace"].data, type=Pace)
        self._pacer, self.offset = Pacer(self._settings.false_pages_per_week, pace), self._pointer.log_offset

    async def _save(self) -> None:
        packed = np.frombuffer(msgspec.msgpack.encode(self._pacer.state()), np.uint8)
        chunks = checkpoints.to_chunks({"pace": packed}, checkpoints.Extras())
        await self._outbox.lease.held()
        about = {"log_offset": self.offset, "earlier_log_offset": 0, "state_bytes": len(packed)}
        self._pointer = await checkpoints.write(self._wire, self.topic_partition, chunks, **about)
        self._saved_at, self._has_news = time.monotonic(), False
