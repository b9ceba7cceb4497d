"""Any number of samples into time order, in bounded memory: a merge sort whose runs wait in a temporary file."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import IO, Any

import numpy as np

from stream.formats.columns import compacted
from stream.samples import Samples
from stream.texts import Texts

CHUNK_CELLS = 1 << 18
STRIDE = 256  # of the times in a run, one in this many stays in memory

# series, channel, time_ms, value, counter, origin, stated
Columns = list[np.ndarray]
_SERIES, _TIME = 0, 2


def in_time_order(parts: Iterable[Samples]) -> Iterator[tuple[Samples, float]]:
    """Chunks ordered by time, then series, then arrival, each with the share done. No instant is split."""
    keys: dict[bytes, int] = defaultdict(count().__next__)
    channels: dict[str, int] = defaultdict(count().__next__)
    with tempfile.TemporaryFile() as spool:
        runs: list[_Run] = []
        waiting: list[Columns] = []
        cells = spooled = 0
        for part in filter(len, parts):
            series, channel = (
                _renumbered(keys, part.keys, part.series),
                _renumbered(channels, part.channels, part.channel),
            )
            stated = np.zeros(len(part), bool) if part.stated is None else part.stated
            waiting.append([series, channel, part.time_ms, part.value, part.counter, part.origin, stated])
            cells += len(part)
            if cells - spooled >= CHUNK_CELLS:
                runs.append(_Run(spool, _merged(waiting)))
                waiting, spooled = [], cells
        if runs and waiting:
            runs.append(_Run(spool, _merged(waiting)))
        all_keys, all_channels, done = list(keys), list(channels), 0
        for pieces in filter(None, _slices(runs) if runs else [waiting]):
            columns = _merged(pieces)
            instant = np.cumsum(np.diff(columns[_TIME], prepend=0) != 0)
            series, channel, time_ms, value, counter, origin, stated = _sorted(
                columns, instant * len(all_keys) + columns[_SERIES]
            )
            used_keys, series = compacted(all_keys, series)
            used_channels, channel = compacted(all_channels, channel)
            done += len(series)
            rest = time_ms, value, counter, origin, stated if stated.any() else None
            yield Samples(Texts.of(used_keys), used_channels, series, channel, *rest), done / cells


class _Run:
    def __init__(self, spool: IO[bytes], columns: Columns) -> None:
        self.spool, self.length, self.taken = spool, len(columns[_TIME]), 0
        self.fences = columns[_TIME][::STRIDE].copy()
        self.next_ms = self.fences[0]
        self.layout = []
        for column in columns:
            self.layout.append((spool.tell(), column.dtype))
            spool.write(np.ascontiguousarray(column).data)

    def take_before(self, end_ms: int) -> Columns:
        times = self._read(_TIME, min(int(np.searchsorted(self.fences, end_ms)) * STRIDE + 1, self.length))
        stop = self.taken + int(np.searchsorted(times, end_ms))
        columns = [self._read(column, stop) for column in range(len(self.layout))]
        self.next_ms = times[stop - self.taken] if stop < self.length else np.iinfo(np.int64).max
        self.taken = stop
        return columns

    def _read(self, column: int, stop: int) -> np.ndarray:
        offset, dtype = self.layout[column]
        self.spool.seek(offset + self.taken * dtype.itemsize)
        return np.frombuffer(self.spool.read((stop - self.taken) * dtype.itemsize), dtype)


def _slices(runs: list[_Run]) -> Iterator[list[Columns]]:
    fences, step = np.sort(np.concatenate([run.fences for run in runs])), CHUNK_CELLS // STRIDE
    for end_ms in [*fences[step::step].tolist(), np.iinfo(np.int64).max]:
        yield [run.take_before(end_ms) for run in runs if run.next_ms < end_ms]


def _renumbered(numbers: dict[Any, int], names: Sequence[Any], indexes: np.ndarray) -> np.ndarray:
    return np.fromiter(map(numbers.__getitem__, names), np.int32, len(names))[indexes]


def _merged(pieces: list[Columns]) -> Columns:
    columns = [np.concatenate(column) for column in zip(*pieces, strict=True)]
    return _sorted(columns, columns[_TIME])


def _sorted(columns: Columns, by: np.ndarray) -> Columns:
    if (by[1:] >= by[:-1]).all():
        return columns
    order = np.argsort(by, kind="stable")
    return [column[order] for column in columns]
