"""Samples as columns: what every decoder and file reader produces."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from stream.formats.columns import compacted, in_use

if TYPE_CHECKING:
    from stream.texts import Texts

MAX_CHANNELS = 1024  # of one series
# Starts the names that `tocsin export` writes. Prometheus may well send those back, and they are then ignored.
EXPORTED_PREFIX = "tocsin:"
# What a cell is once it has been shaped. Where nothing has said which of the first two, its values are to tell.
GAUGE, COUNTER, UNTYPED = range(3)
# The bits of the NaN with which Prometheus says that a series has ended.
STALE_BITS = 0x7FF0000000000002


class Series(msgspec.Struct, gc=False):
    name: str
    labels: dict[str, str]


_encode_key = msgspec.json.Encoder(order="deterministic").encode
parse_key = msgspec.json.Decoder(Series).decode


def series_key(name: str, labels: dict[str, str]) -> bytes:
    """A series' identity, and the Kafka key of its events: its name and sorted labels as JSON."""
    return _encode_key(Series(name, labels))


def describe(name: str, labels: Mapping[str, str]) -> str:
    """A series as people read it: `queue_depth{host=mq-2}`."""
    return name + ("{" + ", ".join(f"{label}={text}" for label, text in labels.items()) + "}" if labels else "")


def moment(time_ms: int) -> str:
    """A time as people read it: `2027-01-08T09:12:40Z`."""
    return f"{np.datetime64(time_ms // 1000, 's')}Z"


@dataclass(frozen=True)
class Samples:
    """One row per value, called a cell. The cells of one sample are adjacent."""

    keys: Texts  # distinct series keys
    channels: list[str]  # distinct channel names; a lone value is called "value"
    series: np.ndarray  # int32: index into `keys`
    channel: np.ndarray  # int32: index into `channels`
    time_ms: np.ndarray  # int64
    value: np.ndarray  # float64; anything not finite is missing, and STALE_BITS are no sample at all
    counter: np.ndarray  # bool: the value is a running total, to be scored as a rate. Once shaped, uint8: or UNTYPED
    origin: np.ndarray  # int64: where it came from: a decoder's record index, then the Kafka offset; or a file's row
    # bool: the format itself said whether the value is a counter, so its name has no say. None if it did for no value.
    # Only shaping reads this, so the samples topic does not hold it.
    stated: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.value)

    def cuts(self) -> np.ndarray:
        """The first cell of each sample but the first."""
        return 1 + np.flatnonzero(np.diff(self.series) | np.diff(self.time_ms) | np.diff(self.origin))

    def take(self, cells: np.ndarray) -> Samples:
        """The cells chosen by indexes or a mask, with only the keys and channel names that they use."""
        kept, series = in_use(len(self.keys), self.series[cells])
        channels, channel = compacted(self.channels, self.channel[cells])
        rest = self.time_ms[cells], self.value[cells], self.counter[cells], self.origin[cells]
        stated = None if self.stated is None else self.stated[cells]
        return Samples(self.keys.take(kept), channels, series, channel, *rest, stated)
