"""Which partition of the samples topic holds each series. Rules have no say, so changing them moves no state."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Layout:
    partitions: int
    pins: Mapping[bytes, int] = field(default_factory=dict)  # series whose state was elsewhere when this was recorded

    def partition_of(self, key: bytes) -> int:
        # A checksum's low bits alone spread keys that differ in one digit unevenly.
        return self.pins.get(key, (zlib.crc32(key) * 0x5BD1E995 >> 24) % self.partitions)
