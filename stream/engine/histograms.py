"""The running totals of a cumulative histogram, once they are rates, into its rate, its mean and a high quantile.

Its count comes in the channel `rate`, its sum in `mean`, its last bucket in `p95`, and each other bucket in a channel
such as `le=0.5`, which is not scored. Several histograms in one series each put their name and a dot before those.
"""

import re
import zlib

import numpy as np

from detectors.base import Frame, Names
from detectors.compiled import inline_kernel, kernel
from detectors.table import Table

RATE, MEAN, QUANTILE, BUCKET = "rate", "mean", "p95", "le="
SHARE = 0.95

_NAME = re.compile(rf"(|.*\.)(?:({RATE}|{MEAN}|{QUANTILE})|{BUCKET}(-inf|-?\d+(?:\.\d+)?(?:e[-+]\d+)?))", re.DOTALL)
_UNREAD, _NO_PART, _COUNT, _SUM, _BUCKET, _LAST_BUCKET = range(6)
_ROLES = {RATE: _COUNT, MEAN: _SUM, QUANTILE: _LAST_BUCKET, None: _BUCKET}
CHANNEL = np.dtype(
    [
        ("bound", "f8"),
        ("histogram", "u4"),  # a checksum of its name
        ("parts", "i2"),  # how many the latest mean or quantile was worked out from
        ("role", "i1"),
    ],
    align=True,
)


def _read(name: str) -> tuple[float, int, int, int]:
    if match := _NAME.fullmatch(name):
        return float(match[3] or 0), zlib.crc32(match[1].encode()), 0, _ROLES[match[2]]
    return 0.0, 0, 0, _NO_PART


@kernel
def _fold(channels: np.ndarray, frame: Frame, cells: np.ndarray, histogram: np.ndarray) -> None:
    """`cells` are in order of `histogram`, role and bound."""
    count, first_bucket = np.nan, 0
    for index, cell in enumerate(cells):
        channel, rate = channels[frame.channel[cell]], frame.value[cell]
        if not index or histogram[index] != histogram[index - 1]:
            count, first_bucket = np.nan, index
        if channel.role == _COUNT:
            count, first_bucket = rate, index + 1
        elif channel.role == _SUM:
            # A sum that has never come with a count is a counter like any other.
            channel.parts |= index > 0 and histogram[index] == histogram[index - 1]
            first_bucket = index + 1
            if channel.parts:
                frame.value[cell] = rate / count if count > 0 and np.isfinite(rate / count) else np.nan
        elif channel.role == _LAST_BUCKET:
            quantile, parts = _quantile(channels, frame, cells[first_bucket:index], SHARE * rate)
            # Without some of its buckets, it would jump.
            frame.value[cell], channel.parts = quantile if rate > 0 and parts >= channel.parts else np.nan, parts


@inline_kernel
def _quantile(channels: np.ndarray, frame: Frame, buckets: np.ndarray, rank: float) -> tuple[float, int]:
    """As Prometheus has it: on a line through its bucket, and at most the last bound. Also how many had a rate."""
    quantile, lower, below, parts, is_found = np.nan, 0.0, 0.0, 0, False
    for cell in buckets:
        bound, rate = channels[frame.channel[cell]].bound, frame.value[cell]
        if not np.isnan(rate):
            if not is_found:
                lower, quantile, is_found = lower if parts else min(bound, 0.0), bound, rate >= rank
                if is_found:
                    quantile = lower + (bound - lower) * (rank - below) / (rate - below)
                lower, below = bound, rate
            parts += 1
    return quantile if np.isfinite(quantile) else np.nan, parts


class Histograms:
    def __init__(self, names: Names) -> None:
        self._names, self.channels = names, Table(CHANNEL, "channel")

    def fold(self, frame: Frame, counter_cells: np.ndarray) -> np.ndarray:
        """Write means and quantiles into the frame. Return a mask of the cells that are to be scored."""
        channels, rows = self.channels.reserve(len(self._names.channels)), frame.channel[counter_cells]
        if len(unread := np.unique(rows[channels["role"][rows] == _UNREAD])):
            channels[unread] = [_read(self._names.channels[row]) for row in unread.tolist()]
        cells, kept = counter_cells[channels["role"][rows] != _NO_PART], np.ones(len(frame.value), bool)
        if len(cells):
            parts = channels[frame.channel[cells]]
            histogram = frame.sample_of_cell[cells] << 32 | parts["histogram"]
            order = np.lexsort((parts["bound"], parts["role"], histogram))
            _fold(channels, frame, cells[order], histogram[order])
            kept[cells[parts["role"] == _BUCKET]] = False
        return kept
