"""What every detector is given and must give back.

A detector has two halves. Its `Scorer` lives in the engine, remembers each series and never imports torch. Its
`Network` (see `detectors.network`) lives in a worker and remembers nothing. They exchange named arrays through `Infer`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from detectors.model import Model
from detectors.table import Table

Arrays = dict[str, np.ndarray]
Infer = Callable[[Model, Arrays], Arrays]


def cells_of(first_cell: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a choice of samples: their own `first_cell`, and the indexes of their cells."""
    widths = np.diff(first_cell)[samples]
    chosen = np.concatenate([[0], np.cumsum(widths)])
    return chosen, np.repeat(first_cell[samples] - chosen[:-1], widths) + np.arange(chosen[-1])


class Frame(NamedTuple):
    """Samples of many series: those of one series adjacent and in time order, after all it was given before.

    A sample is one or more cells, in order of channel row. Rows are small integers that the engine hands out, and
    reuses after `Scorer.forget`; a channel row belongs to one series. They differ from run to run, so no score may
    depend on them.
    """

    series: np.ndarray  # int32 per sample: the series' row
    time_ms: np.ndarray  # int64 per sample
    active: np.ndarray  # bool per sample: false in maintenance or behind a closed gate, where nothing is learned
    first_cell: np.ndarray  # int64 per sample, plus one: sample i owns cells first_cell[i]:first_cell[i + 1]
    channel: np.ndarray  # int32 per cell: the channel's row
    value: np.ndarray  # float64 per cell: finite, or NaN for missing

    @property
    def sample_of_cell(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.series)), np.diff(self.first_cell))

    def take(self, samples: np.ndarray) -> Frame:
        """The samples at these indexes."""
        first_cell, cells = cells_of(self.first_cell, samples)
        return Frame(
            self.series[samples],
            self.time_ms[samples],
            self.active[samples],
            first_cell,
            self.channel[cells],
            self.value[cells],
        )


class Forecasts(NamedTuple):
    """What a detector expected of some samples."""

    frame: Frame  # a detector that looks ahead hands samples back later than it got them
    usual: np.ndarray  # per cell: what the baseline said of it
    mean: np.ndarray  # float64 per cell; NaN where there is no forecast
    spread: np.ndarray  # float64 per cell: about one standard deviation of the value around `mean`
    oddness: np.ndarray  # float64 per cell: a measure of the detector's own, or 0. Only its ratio to its usual counts.


class Names(NamedTuple):
    """What the rows stand for. The engine keeps these lists current."""

    series: list[bytes]  # by series row: its key
    channels: list[str]  # by channel row: its name


class Scorer(ABC):
    """The memory of all series that one detector watches. The model may differ from call to call."""

    def __init__(self, names: Names, infer: Infer) -> None:
        self.names, self.infer = names, infer

    @abstractmethod
    def score(self, frame: Frame, usual: np.ndarray, model: Model) -> Forecasts:
        """Take in samples with what the baseline said of each cell, and answer those whose look-ahead is complete."""

    def flush(self, series: np.ndarray, model: Model) -> Forecasts | None:
        """Answer the samples of these series that still wait for their look-ahead."""
        return None

    def forget(self, series: np.ndarray, channels: np.ndarray) -> None:
        """Drop what is known of these rows, which will be given to others. A series may lose some of its channels."""
        for table in self.tables().values():
            table.clear(series if table.per == "series" else channels)

    @abstractmethod
    def tables(self) -> dict[str, Table]:
        """The whole state, for checkpoints. Restoring one replaces each table's `rows`."""

    def make_room(self, stored: Arrays) -> None:
        """Before these tables are restored: widen those of its own whose layout depends on the models it has met."""
        return


class History(NamedTuple):
    """One series, whole and in time order, to learn from."""

    key: bytes
    channels: list[str]
    time_ms: np.ndarray  # int64 per sample
    values: np.ndarray  # float64, samples by channels; NaN for missing or left out
