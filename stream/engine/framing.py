"""From ordered cells to what detectors read: counters become rates, and gates and maintenance mark samples inactive."""

import numpy as np
from numba import njit

from detectors.base import Frame
from detectors.table import Table
from stream.engine.catalog import COUNT, SUM, Catalog

COUNTER = np.dtype([("total", "f8"), ("time_ms", "i8"), ("known", "?")], align=True)
GATE = np.dtype([("closed", "?")])


@njit(cache=True, nogil=True)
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


@njit(cache=True, nogil=True)
def _build(
    cells: np.ndarray, order: np.ndarray, catalog: np.ndarray, counters: np.ndarray, gates: np.ndarray, out: Frame
) -> int:
    samples = 0
    for position, index in enumerate(order):
        cell = cells[index]
        if not samples or cell.series != out.series[samples - 1] or cell.time_ms != out.time_ms[samples - 1]:
            out.series[samples], out.time_ms[samples], out.first_cell[samples] = cell.series, cell.time_ms, position
            samples += 1
        value = cell.value
        if cell.counter and not np.isnan(value):
            counter, total = counters[cell.channel], value
            span_ms, value = cell.time_ms - counter.time_ms, np.nan
            # An echo leaves its growth to the next sample. No span is long enough where a clock has just run ahead.
            if not (counter.known and 0 < span_ms < cell.least_span_ms < np.inf):
                # Across a reset the rate is unknown. Counting from zero would understate it, and look like a dip.
                if counter.known and total >= counter.total and span_ms > 0 and span_ms >= cell.least_span_ms:
                    value = (total - counter.total) / span_ms * 1000
                counter.total, counter.time_ms, counter.known = total, cell.time_ms, True
        out.channel[position], out.value[position] = cell.channel, value if np.isfinite(value) else np.nan
        series, gate = catalog[cell.series], gates[cell.series]
        if cell.channel == series.gate and not np.isnan(value):
            gate.closed = not series.above < value < series.below
        out.active[samples - 1] = series.gate < 0 or not gate.closed
    out.first_cell[samples] = len(order)
    return samples


class Framing:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.counters, self.gates = Table(COUNTER, "channel"), Table(GATE, "series")

    def frame(self, cells: np.ndarray) -> Frame:
        catalog, count = self._catalog, len(cells)
        out = Frame(
            series=np.empty(count, np.int32),
            time_ms=np.empty(count, np.int64),
            active=np.empty(count, np.bool_),
            first_cell=np.empty(count + 1, np.int64),
            channel=np.empty(count, np.int32),
            value=np.empty(count),
        )
        order = _group_by_series(cells, len(catalog.names.series))
        counters = self.counters.reserve(len(catalog.names.channels))
        samples = _build(
            cells, order, catalog.series.rows, counters, self.gates.reserve(len(catalog.names.series)), out
        )
        frame = Frame(
            out.series[:samples], out.time_ms[:samples], out.active[:samples], out.first_cell[: samples + 1], *out[4:]
        )
        if cells["counter"].any():
            self._divide_sums(frame, np.flatnonzero(cells["counter"][order]))
        for index, policy in enumerate(catalog.policies):
            for window in policy.maintenance:
                ruled = np.flatnonzero(catalog.series.rows["policy"][frame.series] == index)
                frame.active[ruled[window.covers(frame.time_ms[ruled])]] = False
        return frame

    def _divide_sums(self, frame: Frame, counter_cells: np.ndarray) -> None:
        """A cumulative histogram comes as its running count, `rate`, and running sum, `mean`."""
        channels = self._catalog.channels.rows[frame.channel[counter_cells]]
        sums, counts = (np.flatnonzero(channels["moment"] == moment) for moment in (SUM, COUNT))
        if len(sums) and len(counts):
            pairs = channels["histogram_hash"] + frame.sample_of_cell[counter_cells]
            _, of_sums, of_counts = np.intersect1d(pairs[sums], pairs[counts], return_indices=True)
            sums, counts = counter_cells[sums[of_sums]], counter_cells[counts[of_counts]]
            with np.errstate(all="ignore"):
                mean = frame.value[sums] / frame.value[counts]
            frame.value[sums] = np.where(np.isfinite(mean), mean, np.nan)
