"""From ordered cells to what detectors read: counters become rates, and gates and maintenance mark samples inactive."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from detectors.base import Frame
from detectors.compiled import compiled
from detectors.table import Table
from stream.engine import counters
from stream.engine.catalog import Catalog
from stream.engine.histograms import Histograms
from stream.samples import COUNTER

GATE = np.dtype([("closed", "?")])


@compiled(nogil=True)
def _group_by_series(cells: np.ndarray, series_count: int) -> np.ndarray:
    """A stable counting sort."""
    starts = np.zeros(series_count + 1, np.int64)
    for cell in cells:
        starts[cell.series + 1] += 1
    starts = np.cumsum(starts)
    order = np.empty(len(cells), np.int64)
    for index in range(len(cells)):
        order[starts[cells[index].series]] = index
        starts[cells[index].series] += 1
    return order


@compiled(nogil=True)
def _build(
    cells: np.ndarray,
    order: np.ndarray,
    catalog: np.ndarray,
    channels: np.ndarray,
    gates: np.ndarray,
    out: Frame,
    turned: np.ndarray,
) -> int:
    samples = 0
    for position, index in enumerate(order):
        cell = cells[index]
        if not samples or cell.series != out.series[samples - 1] or cell.time_ms != out.time_ms[samples - 1]:
            out.series[samples], out.time_ms[samples], out.first_cell[samples] = cell.series, cell.time_ms, position
            samples += 1
        value = cell.value
        if not np.isnan(value):
            value, turned[position] = counters.follow(channels[cell.channel], cell)
        out.channel[position], out.value[position] = cell.channel, value if np.isfinite(value) else np.nan
        series, gate = catalog[cell.series], gates[cell.series]
        if cell.channel == series.gate and not np.isnan(value):
            gate.closed = not series.above < value < series.below
        out.active[samples - 1] = series.gate < 0 or not gate.closed
    out.first_cell[samples] = len(order)
    return samples


def _without(frame: Frame, kept: np.ndarray) -> Frame:
    """Only the cells of this mask, and the samples that have any."""
    first_cell = np.append(0, kept.cumsum())[frame.first_cell]
    samples = np.flatnonzero(np.diff(first_cell))
    per_sample = frame.series[samples], frame.time_ms[samples], frame.active[samples]
    return Frame(*per_sample, np.append(first_cell[samples], first_cell[-1]), frame.channel[kept], frame.value[kept])


def _cut_at_turns(frame: Frame, turned: np.ndarray) -> Iterator[tuple[np.ndarray, Frame]]:
    """The n-th piece has each series from its n-th sample with a turned cell, up to its next."""
    sample_of_cell = frame.sample_of_cell
    turns = np.bincount(sample_of_cell[turned], minlength=len(frame.series)) > 0
    so_far = turns.cumsum()
    piece = so_far - (so_far - turns)[np.searchsorted(frame.series, frame.series)]
    by_piece, channels, piece_of_turn = (
        np.argsort(piece, kind="stable"),
        frame.channel[turned],
        piece[sample_of_cell[turned]],
    )
    for number, (start, end) in enumerate(pairwise([0, *np.bincount(piece).cumsum().tolist()])):
        if end > start:
            yield channels[piece_of_turn == number], frame.take(by_piece[start:end])


class Framing:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._histograms = catalog, Histograms(catalog.names)
        self._counters, self._gates = Table(counters.STATE, "channel"), Table(GATE, "series")

    def tables(self) -> dict[str, Table]:
        return {"gates": self._gates, "counters": self._counters, "histograms": self._histograms.channels}

    def frames(self, cells: np.ndarray) -> Iterator[tuple[np.ndarray, Frame]]:
        """Each with the rows of the channels that turn from levels into rates, or back, as it begins."""
        catalog, count = self._catalog, len(cells)
        out = Frame(
            series=np.empty(count, np.int32),
            time_ms=np.empty(count, np.int64),
            active=np.empty(count, np.bool_),
            first_cell=np.empty(count + 1, np.int64),
            channel=np.empty(count, np.int32),
            value=np.empty(count),
        )
        order, turned = _group_by_series(cells, len(catalog.names.series)), np.zeros(count, np.bool_)
        states = self._counters.reserve(len(catalog.names.channels)), self._gates.reserve(len(catalog.names.series))
        samples = _build(cells, order, catalog.series.rows, *states, out, turned)
        frame = Frame(
            out.series[:samples], out.time_ms[:samples], out.active[:samples], out.first_cell[: samples + 1], *out[4:]
        )
        for index, policy in enumerate(catalog.policies):
            for window in policy.maintenance:
                ruled = np.flatnonzero(catalog.series.rows["policy"][frame.series] == index)
                frame.active[ruled[window.covers(frame.time_ms[ruled])]] = False
        if (is_counter := cells["kind"] == COUNTER).any():
            kept = self._histograms.fold(frame, np.flatnonzero(is_counter[order]))
            if not kept.all():
                frame, turned = _without(frame, kept), turned[kept]
        if turned.any():
            yield from _cut_at_turns(frame, turned)
        elif len(frame.series):
            yield frame.channel[:0], frame
