"""Runs of rows."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Spans(NamedTuple):
    """Ranges of rows, in order and not overlapping. `stop` is exclusive."""

    start: np.ndarray
    stop: np.ndarray

    @classmethod
    def where(cls, flags: np.ndarray) -> Spans:
        changes = np.flatnonzero(np.diff(flags.astype(bool), prepend=False, append=False))
        return cls(changes[0::2], changes[1::2])

    def bridged(self, gap_rows: int) -> Spans:
        """Neighbours with fewer than this many rows between them become one."""
        bridges = np.flatnonzero(self.start[1:] - self.stop[:-1] < gap_rows)
        return Spans(np.delete(self.start, bridges + 1), np.delete(self.stop, bridges))

    def peaks(self, score: np.ndarray) -> np.ndarray:
        """The highest score in each span."""
        return np.maximum.reduceat(np.append(score, 0), np.column_stack(self).ravel())[0::2]


def series_spans(keys: np.ndarray) -> Iterator[tuple[bytes, int, int]]:
    """Each run of one series' key, with its start and stop."""
    edges = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(keys)]
    return ((keys[start], start, stop) for start, stop in pairwise(edges) if start < stop)
