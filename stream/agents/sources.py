"""How far each input partition has been routed, and which must wait for the others."""

import time
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from stream.formats.base import Decoder
from stream.kafka.fetcher import Cursor
from stream.kafka.wire import Fetched, now_ms

# A partition waits when it is this many values ahead of the slowest, shared between all input partitions. Engines have
# to hold those that come out of turn.
AHEAD_VALUES = 500_000
# Live input is ahead only once the slowest lags by more than this. Other routers' progress is always a little stale.
LIVE_SLACK_MS = 5000
# A partition whose broker does not answer for this long is not waited for, unless input is known to wait there.
UNANSWERED_S = 30
# Of an open transaction or a backlog. Older marks matter more, and to lack one only delays the watermark.
MAX_MARKS = 1000


class RouteState(msgspec.Struct):
    """Committed with an input partition's offset, for its next owner and for the other routers."""

    epoch: int
    watermark_ms: int = msgspec.field(default=0, name="through_ms")
    last_input_ms: int = 0
    version: int = 1
    awaited: bool = False  # as in `Progress`
    topic_id: bytes = b""  # of the topic that the offset belongs to; empty if the broker has none

    @classmethod
    def of(cls, commit: OffsetAndMetadata | None) -> RouteState | None:
        """None if an administrator has set the offset, or nobody has."""
        try:
            return msgspec.json.decode(commit.metadata or "", type=cls) if commit else None
        except msgspec.DecodeError:
            return None


@dataclass(eq=False, kw_only=True)
class Source(Cursor):
    state: RouteState
    decoder: Decoder
    routed_offset: int  # Kafka has acknowledged all that came from below it
    high_watermark: int = 0  # above `end_offset` while a transaction is open
    unanswered_s: float = 0
    # High watermarks not reached yet, each with a time by which all that had been sent was below it.
    marks: deque[tuple[int, int]] = field(default_factory=deque)
    ahead: deque[tuple[int, int]] = field(default_factory=deque)  # time and size of blocks that the slowest has not met
    ahead_values: int = 0

    def start_over(self, offset: int) -> None:
        """Its offsets now mean other records than before."""
        self.state.epoch = max(now_ms(), self.state.epoch + 1)
        self.fetch_offset = self.routed_offset = self.end_offset = self.high_watermark = offset
        self.marks.clear()

    def sent_ms(self, fetched: Fetched, wall_ms: int) -> int:
        if fetched.records.next_offset >= fetched.end_offset or not fetched.records.values:
            return wall_ms
        # Producers stamp records as they please, but what had not been routed by `watermark_ms` was sent after it.
        return min(max(int(fetched.records.times_ms.max()), self.state.watermark_ms), wall_ms)

    def advance(self, fetched: Fetched, wall_ms: int, values: int) -> None:
        """All of it has been routed."""
        state, times_ms, marks = self.state, fetched.records.times_ms, self.marks
        self.routed_offset, self.unanswered_s, state.awaited = fetched.records.next_offset, 0, True
        if fetched.started_over:
            return
        self.high_watermark = fetched.high_watermark
        while marks and marks[-1][0] >= fetched.high_watermark:
            marks.pop()
        if len(marks) < MAX_MARKS or fetched.high_watermark <= self.routed_offset:
            marks.append((fetched.high_watermark, fetched.asked_ms))
        while marks and marks[0][0] <= self.routed_offset:
            state.watermark_ms = max(state.watermark_ms, marks.popleft()[1])
        if len(times_ms):
            if marks:
                state.watermark_ms = max(state.watermark_ms, min(int(times_ms.min()), marks[0][1]))
            state.last_input_ms = max(state.last_input_ms, self.sent_ms(fetched, wall_ms))
            is_live = self.routed_offset >= fetched.end_offset
            self.ahead.append((state.watermark_ms - LIVE_SLACK_MS * is_live, values))
            self.ahead_values += values

    def wait(self, seconds: float) -> None:
        """Time has passed in which its broker could have answered."""
        self.unanswered_s += seconds * self.has_room
        has_backlog = self.routed_offset < max(self.end_offset, self.high_watermark)
        self.state.awaited = has_backlog or self.unanswered_s < UNANSWERED_S


class Reach(NamedTuple):
    """How far an input partition has got, whoever routes it."""

    watermark_ms: int
    offset: int
    awaited: bool
    moved_s: float  # on the monotonic clock


class Pacer:
    """Pauses the partitions that run too far ahead. The slowest never is, so something always moves."""

    def __init__(self) -> None:
        self.slowest: tuple[TopicPartition, Reach] | None = None
        self._reaches: dict[TopicPartition, Reach] = {}

    def hear(
        self, topic_partitions: Collection[TopicPartition], commits: Mapping[TopicPartition, OffsetAndMetadata]
    ) -> None:
        """Take in the other routers' progress. `topic_partitions` are all the input partitions there are."""
        self._reaches = {tp: reach for tp, reach in self._reaches.items() if tp in topic_partitions}
        for tp in topic_partitions:
            if state := RouteState.of(commits.get(tp)):
                self._note(tp, state, commits[tp].offset)
            elif tp not in self._reaches:
                self._note(tp, RouteState(0), 0)

    def pace(self, sources: Collection[Source]) -> None:
        for source in sources:
            if source.topic_partition in self._reaches:
                self._note(source.topic_partition, source.state, source.routed_offset)
        lately_s = time.monotonic() - UNANSWERED_S
        counted = [(tp, one) for tp, one in self._reaches.items() if one.awaited or one.moved_s > lately_s]
        self.slowest = min(counted, key=lambda entry: (entry[1].watermark_ms, entry[1].moved_s), default=None)
        share = AHEAD_VALUES // max(1, len(self._reaches))
        for source in sources:
            while source.ahead and (self.slowest is None or source.ahead[0][0] <= self.slowest[1].watermark_ms):
                source.ahead_values -= source.ahead.popleft()[1]
            source.has_room = source.ahead_values <= share

    def _note(self, tp: TopicPartition, state: RouteState, offset: int) -> None:
        known = self._reaches.get(tp)
        moved_s = known.moved_s if known and known[:2] == (state.watermark_ms, offset) else time.monotonic()
        self._reaches[tp] = Reach(state.watermark_ms, offset, state.awaited, moved_s)
