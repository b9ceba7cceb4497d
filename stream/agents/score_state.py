"""What is committed with the offset of a partition of the log: how far each of its lanes is."""

from collections.abc import Mapping

import msgspec
from aiokafka.structs import OffsetAndMetadata

from stream.kafka.checkpoints import Pointer
from stream.kafka.log import NewerFormat

FORMAT_VERSION = 2
FAST, SLOW = "fast", "slow"


class LaneState(msgspec.Struct, frozen=True):
    published: int = 0  # Kafka has acknowledged all output from below this offset
    checkpoint: Pointer | None = None


class _Version(msgspec.Struct):
    version: int = 1


class _Format1(msgspec.Struct):
    partitions: int
    checkpoint: Pointer | None = None


class ScoreState(msgspec.Struct):
    partitions: int | None  # None if an administrator has set the offset, or nobody has
    lanes: dict[str, LaneState]
    version: int = FORMAT_VERSION

    @classmethod
    def of(cls, commit: OffsetAndMetadata | None) -> ScoreState:
        if commit is None:
            return cls(None, {FAST: LaneState()})
        try:
            version = msgspec.json.decode(commit.metadata or "", type=_Version).version
            if version > FORMAT_VERSION:
                raise NewerFormat("the consumer group was last used by a later version of tocsin: upgrade this one")
            if version == FORMAT_VERSION:
                return msgspec.json.decode(commit.metadata, type=cls)
            old = msgspec.json.decode(commit.metadata, type=_Format1)
            return cls(old.partitions, {FAST: LaneState(commit.offset, old.checkpoint)})
        except msgspec.DecodeError:
            return cls(None, {FAST: LaneState(commit.offset)})

    def lane(self, name: str) -> LaneState:
        """A lane that is new starts as a copy of the other, and keeps the series that are now its own."""
        return self.lanes.get(name) or next(iter(self.lanes.values()))


def commit_of(partitions: int, lanes: Mapping[str, LaneState]) -> OffsetAndMetadata:
    """The offset is that of the lane that is furthest behind, so Kafka's own tools show the true lag."""
    metadata = msgspec.json.encode(ScoreState(partitions, dict(lanes))).decode()
    return OffsetAndMetadata(min(lane.published for lane in lanes.values()), metadata)
