"""The latest samples of each series, and the windows that are cut from them when they fall due."""

from typing import NamedTuple

import numpy as np
from numba import njit

from detectors.base import Frame
from detectors.diffusion.norms import BANK, VIEW, WARM_UP, describe, observe, squash, unsquash
from detectors.diffusion.settings import MAX_WINDOW

SERIES = np.dtype(
    [
        ("model", "i8"),  # the fingerprint of the model that placed its channels
        ("seed", "i8"),
        ("alike", "?"),  # to the series that the model was trained on
        ("slots", "i8"),
        ("taken", "i8"),
        ("judged", "i8"),
        ("taken_active", "i8"),
        ("time_ms", "i8", MAX_WINDOW),
        ("active", "u1", MAX_WINDOW),
        ("warm", "u1", MAX_WINDOW),
    ],
    align=True,
)
PLACE = np.dtype([("placed", "?"), ("series", "i4"), ("slot", "i4")], align=True)
# A channel's ring is MAX_WINDOW rows of each of these, from row `channel * MAX_WINDOW`.
GIVEN = np.dtype([("value", "f8"), ("present", "?")])

DUE_SAMPLE = np.dtype(
    [
        ("time_ms", "i8"),
        ("series", "i4"),
        ("cells", "i4"),
        ("window", "i4"),
        ("position", "i4"),
        ("active", "?"),
        ("warm", "?"),
    ],
    align=True,
)
DUE_CELL = np.dtype(
    [
        ("value", "f8"),
        ("centre", "f8"),
        ("scale", "f8"),
        ("doubt", "f4"),
        ("channel", "i4"),
        ("window", "i4"),
        ("slot", "i4"),
        ("warm", "?"),
    ],
    align=True,
)


class State(NamedTuple):
    series: np.ndarray
    places: np.ndarray
    norms: np.ndarray
    given: np.ndarray
    views: np.ndarray


class Due(NamedTuple):
    """Windows for the network, and the samples and cells that they will judge."""

    cells_seen: np.ndarray  # float32, windows by (value, season, peer) by positions by slots
    traits: np.ndarray  # float32, windows by slots by (side, rough, miss)
    seed: np.ndarray  # int64 per window
    samples: np.ndarray
    cells: np.ndarray
    filled: np.ndarray  # how many windows, samples and cells are in use

    @classmethod
    def sized(cls, windows: int, length: int, slots: int, samples: int, cells: int) -> Due:
        cells_seen = np.zeros((windows, 3, length, slots), np.float32)
        cells_seen[:, 0] = np.nan
        return cls(
            cells_seen,
            np.zeros((windows, slots, 3), np.float32),
            np.zeros(windows, np.int64),
            np.zeros(samples, DUE_SAMPLE),
            np.zeros(cells, DUE_CELL),
            np.zeros(3, np.int64),
        )

    def trimmed(self) -> Due:
        windows, samples, cells = self.filled
        by_window = self.cells_seen[:windows], self.traits[:windows], self.seed[:windows]
        return Due(*by_window, self.samples[:samples], self.cells[:cells], self.filled)


@njit(cache=True)
def _cut(state: State, series_row: int, rows: np.ndarray, end: int, count: int, due: Due) -> None:
    """Add the window of each bank that ends before sample `end`, and the next `count` samples to be judged by them."""
    series, length, first_window = state.series[series_row], due.cells_seen.shape[2], due.filled[0]
    for slot, row in enumerate(rows):
        window = first_window + slot // BANK
        due.seed[window] = series["seed"] + 1_000_003 * (slot // BANK) + series["time_ms"][(end - 1) % MAX_WINDOW]
        if row < 0:
            continue
        describe(state.norms[row], due.traits[window, slot % BANK])
        seen = due.cells_seen[window, :, :, slot % BANK]
        for position in range(max(length - end, 0), length):
            at = row * MAX_WINDOW + (end - length + position) % MAX_WINDOW
            if state.given[at]["present"]:
                view = state.views[at]
                seen[0, position], seen[1, position], seen[2, position] = view["value"], view["season"], view["peer"]
    due.filled[0] += (len(rows) + BANK - 1) // BANK

    slots_by_row = np.argsort(rows)
    for number in range(series["judged"], series["judged"] + count):
        sample, ring = due.samples[due.filled[1]], number % MAX_WINDOW
        sample["series"], sample["window"], sample["position"] = series_row, first_window, number - end + length
        sample["time_ms"], sample["active"] = series["time_ms"][ring], series["active"][ring]
        sample["warm"] = series["warm"][ring]
        due.filled[1] += 1
        for slot in slots_by_row:
            at = rows[slot] * MAX_WINDOW + ring
            if rows[slot] >= 0 and state.given[at]["present"]:
                cell, view = due.cells[due.filled[2]], state.views[at]
                cell["channel"], cell["value"] = rows[slot], state.given[at]["value"]
                cell["window"], cell["slot"] = first_window + slot // BANK, slot % BANK
                cell["centre"], cell["scale"], cell["warm"] = view["centre"], view["scale"], view["warm"]
                cell["doubt"] = view["doubt"]
                sample["cells"] += 1
                due.filled[2] += 1
    series["judged"] += count


@njit(cache=True)
def _cut_waiting(state: State, series_row: int, rows: np.ndarray, hop: int, block: int, due: Due) -> None:
    series = state.series[series_row]
    # More than one hop waits only after a switch from a model that looked further ahead.
    while series["taken"] - series["judged"] >= hop + block:
        _cut(state, series_row, rows, series["judged"] + hop + block, hop, due)


@njit(cache=True)
def take(state: State, frame: Frame, starts: np.ndarray, layout: np.ndarray, hop: int, block: int, due: Due) -> None:
    """Take in samples. Run i of one series starts at sample `starts[i]`, and has channel `layout[i, s]` in slot s."""
    values, views = np.empty(layout.shape[1]), np.zeros(layout.shape[1], VIEW)
    for run in range(len(layout)):
        series_row = frame.series[starts[run]]
        series = state.series[series_row]
        rows = layout[run, : series["slots"]]
        for sample in range(starts[run], starts[run + 1]):
            ring, active, time_ms = series["taken"] % MAX_WINDOW, frame.active[sample], frame.time_ms[sample]
            values[:] = np.nan
            for row in rows:
                if row >= 0:
                    state.given[row * MAX_WINDOW + ring]["present"] = False
            for cell in range(frame.first_cell[sample], frame.first_cell[sample + 1]):
                given = state.given[frame.channel[cell] * MAX_WINDOW + ring]
                given["value"], given["present"] = frame.value[cell], True
                if active:
                    values[state.places[frame.channel[cell]]["slot"]] = frame.value[cell]
            for first in range(0, len(rows), BANK):
                observe(state.norms, rows[first : first + BANK], values[first:], time_ms, views[first:])
            for slot, row in enumerate(rows):
                if row >= 0:
                    state.views[row * MAX_WINDOW + ring] = views[slot]
                    if views[slot]["warm"]:
                        series["taken_active"] = max(series["taken_active"], WARM_UP)
            series["time_ms"][ring], series["active"][ring] = time_ms, active
            series["warm"][ring] = series["taken_active"] >= WARM_UP
            series["taken"] += 1
            series["taken_active"] += active
            _cut_waiting(state, series_row, rows, hop, block, due)


@njit(cache=True)
def drain(state: State, series_rows: np.ndarray, layout: np.ndarray, hop: int, block: int, due: Due) -> None:
    """Cut windows for all that waits, with whatever look-ahead there is."""
    for run, series_row in enumerate(series_rows):
        series = state.series[series_row]
        rows = layout[run, : series["slots"]]
        _cut_waiting(state, series_row, rows, hop, block, due)
        if series["taken"] > series["judged"]:
            _cut(state, series_row, rows, series["taken"], series["taken"] - series["judged"], due)


@njit(cache=True)
def rescale(views: np.ndarray, centre: float, scale: float) -> None:
    """Put one channel's ring into new units, so that a change of model does not look like a step in the data."""
    for view in views:
        if not np.isnan(view["value"]):
            view["value"] = squash(unsquash(view["value"], view["centre"], view["scale"]), centre, scale)
            view["season"] = squash(unsquash(view["season"], view["centre"], view["scale"]), centre, scale)
            view["peer"] = squash(unsquash(view["peer"], view["centre"], view["scale"]), centre, scale)
            view["centre"], view["scale"] = centre, scale
