"""The cells of a table's channels into values, with a count of those that give none."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream.files.arrays import Columns, Place, among, as_text, shown
from stream.files.roles.names import STATUS
from stream.files.sources import Source
from stream.files.values.marks import Marks
from stream.files.values.numbers import FALSE, TRUE, Numbers


class Streams(NamedTuple):
    """The rows of a block by series and, in a long table, by channel."""

    codes: np.ndarray  # by row, and good for this block only
    key_of: Callable[[int], Hashable]  # of a row, and the same in every block


class Readings:
    def __init__(self, source: Source, numbers: Numbers) -> None:
        self.source, self.numbers, self.marks = source, numbers, Marks(source)
        self.expects_text = False  # text among the values is no fault

    def read(
        self, channels: Columns, is_sample: np.ndarray, streams: Streams, place: Place
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values by row and channel, and which of them to keep."""
        values = np.empty((len(channels), len(is_sample)))
        bad, kept = np.empty((2, *values.shape), bool)
        for index, (name, column) in enumerate(channels.items()):
            values[index], bad[index] = self.numbers.parse(name, column)
            values[index, ~is_sample] = np.nan
            bad[index] &= is_sample
            kept[index] = is_sample & ~bad[index]
            if bad[index].any():
                is_text = bad[index].copy()
                if not self.expects_text:
                    is_text = _of_text_series(name, column, values[index], is_text, streams)
                self.source.passed_over["value of text"] += int((is_text & is_sample).sum())
                kept[index] &= ~is_text
                bad[index] &= ~is_text
            values[index, self.marks.find(name, values[index], *streams)] = np.nan
            if (gaps := kept[index] & ~np.isfinite(values[index])).any():
                self._count_missing(column.filter(gaps))

        def message(row: int) -> str:
            name = list(channels)[bad[:, row].argmax()]
            advice = "--missing TEXT marks a gap, --decimal sets the decimal mark, --labels or --ignore take the column"
            return f"{shown(channels[name], row)} in column {name!r} is not a number like those before it; {advice}"

        self.source.refuse_rows(np.asarray(bad.any(axis=0)), message, place)
        return values.T, kept.T

    def _count_missing(self, cells: pa.Array) -> None:
        counts = pc.value_counts(as_text(cells))
        for written, count in zip(*(part.to_pylist() for part in counts.flatten()), strict=True):
            self.source.missing[repr(written) if written else "empty"] += count


def _of_text_series(name: str, column: pa.Array, values: np.ndarray, bad: np.ndarray, streams: Streams) -> np.ndarray:
    """The rows of series that hold words and no number, such as a thermostat's mode among the sensors of a home."""
    is_number = ~np.isnan(values) & ~among(as_text(column), TRUE + FALSE)
    if not is_number.any():
        return np.zeros(len(values), bool)
    worded, word_counts = np.unique(streams.codes[bad], return_counts=True)
    if not STATUS.search(name):
        worded = worded[word_counts > 1]  # a lone word is more likely a spoiled number
    return np.isin(streams.codes, np.setdiff1d(worded, streams.codes[is_number]))
