"""The latest samples of each series, and the windows that are cut from them when they fall due."""

from typing import NamedTuple

import numpy as np

from detectors.base import Frame
from detectors.baseline import slots
from detectors.baseline.channel import USUAL
from detectors.baseline.slots import BANK
from detectors.compiled import compiled, helper
from detectors.diffusion import views
from detectors.diffusion.settings import MAX_WINDOW

SERIES = np.dtype(
    [
        ("model", "i8"),  # the fingerprint of the model that placed its channels
        ("seed", "i8"),
        ("window", "i8"),  # that model's
        ("first", "i8"),  # the earliest sample that a window may hold
        ("taken", "i8"),
        ("judged", "i8"),
        ("time_ms", "i8", MAX_WINDOW),
        ("active", "u1", MAX_WINDOW),
    ],
    align=True,
)
CHANNEL = np.dtype([*slots.FIELDS, ("healthy", "f8")], align=True)  # with the last value that was as expected
# A channel's ring is as many rows of this and of USUAL as the longest window needs.
GIVEN = np.dtype([("value", "f8"), ("present", "?")], align=True)

DUE_SAMPLE = np.dtype(
    [("time_ms", "i8"), ("series", "i4"), ("cells", "i4"), ("window", "i4"), ("position", "i4"), ("active", "?")],
    align=True,
)
DUE_CELL = np.dtype(
    [("value", "f8"), ("level", "f8"), ("scale", "f8"), ("channel", "i4"), ("window", "i4"), ("slot", "i4")], align=True
)


class State(NamedTuple):
    series: np.ndarray
    channels: np.ndarray
    given: np.ndarray  # channels by the ring's length, like the next
    usuals: np.ndarray


class Layout(NamedTuple):
    rows: np.ndarray  # series by slots: the channel row in each, or -1
    widths: np.ndarray  # by series: the slots up to its last


class Due(NamedTuple):
    """Windows for the network, and the samples and cells that they will judge."""

    seen: np.ndarray  # see `views.blank`, like the next
    traits: np.ndarray
    seed: np.ndarray  # int64 per window
    samples: np.ndarray
    cells: np.ndarray
    usual: np.ndarray  # per cell
    filled: np.ndarray  # how many windows, samples and cells are in use

    @classmethod
    def sized(cls, windows: int, length: int, slots: int, samples: int, cells: int) -> Due:
        return cls(
            *views.blank(windows, length, slots),
            np.zeros(windows, np.int64),
            np.zeros(samples, DUE_SAMPLE),
            np.zeros(cells, DUE_CELL),
            np.empty(cells, USUAL),
            np.zeros(3, np.int64),
        )

    def trimmed(self) -> Due:
        windows, samples, cells = self.filled
        by_window = self.seen[:windows], self.traits[:windows], self.seed[:windows]
        return Due(*by_window, self.samples[:samples], self.cells[:cells], self.usual[:cells], self.filled)


@helper()
def _cut(state: State, series_row: int, rows: np.ndarray, end: int, count: int, due: Due) -> None:
    """Add the window of each bank that ends before sample `end`, and the next `count` samples to be judged by them."""
    series, length, first_window = state.series[series_row], due.seen.shape[2], due.filled[0]
    first, origins = max(end - length, series.first), np.empty(len(rows), np.int64)
    for slot, row in enumerate(rows):
        window = first_window + slot // BANK
        due.seed[window] = series.seed + 1_000_003 * (slot // BANK) + series.time_ms[(end - 1) % MAX_WINDOW]
        if row >= 0:
            values, seen, traits = state.given[row]["value"], due.seen[window], due.traits[window]
            origins[slot] = views.draw(values, state.usuals[row], first, end, slot % BANK, seen, traits)
    due.filled[0] += (len(rows) + BANK - 1) // BANK

    slots_by_row = np.argsort(rows)
    for number in range(series.judged, series.judged + count):
        sample, at = due.samples[due.filled[1]], number % state.given.shape[1]
        sample.series, sample.window, sample.position = series_row, first_window, number - end + length
        sample.time_ms, sample.active = series.time_ms[number % MAX_WINDOW], series.active[number % MAX_WINDOW]
        due.filled[1] += 1
        for slot in slots_by_row:
            row = rows[slot]
            if row >= 0 and state.given[row, at].present:
                cell, origin = due.cells[due.filled[2]], state.usuals[row, origins[slot]]
                cell.channel, cell.value = row, state.given[row, at].value
                cell.window, cell.slot = first_window + slot // BANK, slot % BANK
                cell.level, cell.scale = origin.level, views.scale_of(origin)
                due.usual[due.filled[2]] = state.usuals[row, at]
                sample.cells += 1
                due.filled[2] += 1
    series.judged += count


@helper()
def _cut_waiting(state: State, series_row: int, rows: np.ndarray, hop: int, block: int, due: Due) -> None:
    series = state.series[series_row]
    # More than one hop waits only after a switch from a model that looked further ahead.
    while series.taken - series.judged >= hop + block:
        _cut(state, series_row, rows, series.judged + hop + block, hop, due)


@compiled()
def take(
    state: State, frame: Frame, usual: np.ndarray, starts: np.ndarray, layout: Layout, hop: int, block: int, due: Due
) -> None:
    """Take in samples. Run i of one series starts at sample `starts[i]`, and has row i of the layout."""
    for run, width in enumerate(layout.widths):
        series_row, rows = frame.series[starts[run]], layout.rows[run, :width]
        series = state.series[series_row]
        for sample in range(starts[run], starts[run + 1]):
            at, number = series.taken % state.given.shape[1], series.taken % MAX_WINDOW
            for row in rows:
                if row >= 0:
                    state.given[row, at].value, state.given[row, at].present = np.nan, False
            for cell in range(frame.first_cell[sample], frame.first_cell[sample + 1]):
                given = state.given[frame.channel[cell], at]
                given.value, given.present = frame.value[cell], True
                state.usuals[frame.channel[cell], at] = usual[cell]
            series.time_ms[number], series.active[number] = frame.time_ms[sample], frame.active[sample]
            series.taken += 1
            _cut_waiting(state, series_row, rows, hop, block, due)


@compiled()
def drain(state: State, series_rows: np.ndarray, layout: Layout, hop: int, block: int, due: Due) -> None:
    """Cut windows for all that waits, with whatever look-ahead there is."""
    for run, series_row in enumerate(series_rows):
        series, rows = state.series[series_row], layout.rows[run, : layout.widths[run]]
        _cut_waiting(state, series_row, rows, hop, block, due)
        if series.taken > series.judged:
            _cut(state, series_row, rows, series.taken, series.taken - series.judged, due)
