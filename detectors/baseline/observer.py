"""The baselines of all channels, and a batch of samples through them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from detectors.base import Frame, History, Names
from detectors.baseline import channel, profiles, relations, resumption, slots
from detectors.baseline.acceptance import BY_AGE
from detectors.baseline.channel import LARGEST, USUAL
from detectors.baseline.deviations import SPARSE, Budget
from detectors.baseline.level import SEED_SAMPLES
from detectors.baseline.slots import BANK
from detectors.compiled import LINE_BYTES, clip, compiled, helper, inline_kernel, prefetch, prefetch_rows
from detectors.evidence.durations import HOME, TRACK
from detectors.evidence.terms import RELATION, TRACKS
from detectors.table import Table

DEFAULT_FALSE_ALERTS_PER_WEEK = 0.25
# What a series' rules ask of its baseline.
TOLERANCE = np.dtype([("alerts_per_week", "f8"), ("accept_after_ms", "i8")])
DEFAULT_TOLERANCES = np.array([(DEFAULT_FALSE_ALERTS_PER_WEEK, BY_AGE)], TOLERANCE)
# About this many times a week, some duration passes its third record.
RECORDS_PER_WEEK = 3.0

CELLS_AT_ONCE = 65_536

ROOTS_AT = dict(channel.STATE.fields or {})["roots"][1]


@inline_kernel
def _fetch_ahead(states: np.ndarray, tracks: np.ndarray, later: int, sooner: int) -> None:
    """With many channels, waiting for each one's state would take as long as the work. Which parts of its profiles a
    channel needs is known only once its first fields have come, so those are fetched earlier."""
    prefetch_rows(states, later, ROOTS_AT)
    prefetch_rows(tracks, later * TRACKS, 6 * LINE_BYTES)
    prefetch_rows(tracks, later * TRACKS + 2, 6 * LINE_BYTES)
    state, start = states[sooner], np.int64(states.ctypes.data) + sooner * states.itemsize + ROOTS_AT
    prefetch(start + 2 * profiles.index_of(profiles.DAY, state.minute + 1))
    prefetch(start + 2 * profiles.index_of(profiles.DAY_ERRORS, state.error_step))


@helper()
def _relate(frame: Frame, sample: int, states: np.ndarray, room: Any, related: np.ndarray, out: np.ndarray) -> None:
    cells, rows, values, scratch, found = room
    first, last, bank, banks = frame.first_cell[sample], frame.first_cell[sample + 1], 0, 1
    while bank < banks:
        count = 0
        for cell in range(first, last):
            slot = states[frame.channel[cell]].slot
            banks = max(banks, slot // BANK + 1)
            if slot // BANK == bank and not np.isnan(frame.value[cell]):
                cells[count], rows[count], values[count] = cell, frame.channel[cell], clip(frame.value[cell], LARGEST)
                count += 1
        if count > 1:
            relations.relate(states, rows[:count], values[:count], frame.time_ms[sample], scratch, found)
            for index in range(count):
                own = out[cells[index]]
                related[cells[index]] = found[index, 2] > 0
                own.fit, own.fit_error = found[index, 0], found[index, 1]
        bank += 1


@compiled(nogil=True, error_model="numpy")
def _observe(
    frame: Frame,
    states: np.ndarray,
    tracks: np.ndarray,
    companions: np.ndarray,
    tolerances: np.ndarray,
    out: np.ndarray,
) -> None:
    scratch, related = np.empty(2 * SEED_SAMPLES), np.zeros(len(out), np.bool_)
    cells, rows = np.empty((2, BANK), np.int64)
    room = cells, rows, np.empty(BANK), np.empty((3, BANK), np.float32), np.empty((BANK, 3))
    last_cell, budget, budget_of = len(out) - 1, Budget(0.0, 0.0, 0.0), (0.0, 0, 0)
    for sample in range(len(frame.series)):
        if not frame.active[sample]:
            continue
        first, last, tolerance = frame.first_cell[sample], frame.first_cell[sample + 1], tolerances[sample]
        for cell in range(first, last):
            out[cell].fit = np.nan
        lively = 0
        for cell in range(first, last if last - first > 1 else first):
            lively += states[frame.channel[cell]].repeats <= SPARSE
        if budget_of != (tolerance.alerts_per_week, lively, last - first):
            budget_of = tolerance.alerts_per_week, lively, last - first
            rarity = np.log(1 + RECORDS_PER_WEEK / tolerance.alerts_per_week)
            budget = Budget(rarity, np.log(max(lively, 1)), np.log(last - first))
        if last - first > 1:
            _relate(frame, sample, companions, room, related, out)
        for cell in range(first, last):
            row, later = frame.channel[cell], frame.channel[min(cell + 3, last_cell)]
            if later != row and last - first < 4:
                _fetch_ahead(states, tracks, later, frame.channel[cell + 1])
            if np.isnan(frame.value[cell]):
                continue
            own, value = tracks[row * TRACKS : (row + 1) * TRACKS], clip(frame.value[cell], LARGEST)
            channel.observe(
                states[row], own, frame.time_ms[sample], value, related[cell], tolerance, budget, out[cell], scratch
            )
            if last - first > 1:
                companions[row].frozen = own[RELATION].phase != HOME
                if out[cell].accepted:
                    companions[row].count, companions[row].fitted = 0, 0


class Baseline:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._channels, self._tracks = Table(channel.STATE, "channel"), Table(TRACK, "channel", TRACKS)
        self._relations = Table(relations.STATE, "channel")

    def tables(self) -> dict[str, Table]:
        return {"channels": self._channels, "tracks": self._tracks, "relations": self._relations}

    @property
    def channels(self) -> np.ndarray:
        return self._channels.reserve(len(self._names.channels))

    def resume(self) -> None:
        """After its tables were restored in part."""
        resumption.resume(self._channels.rows, self._tracks.reserve(len(self._channels.rows) * TRACKS))

    def observe(self, frame: Frame, tolerances: np.ndarray) -> np.ndarray:
        """One row of USUAL for each cell, given one of TOLERANCE for each sample."""
        rows = len(self._names.channels)
        if len(frame.value) > len(frame.series):
            states, widths, names = self._relations.reserve(rows), np.diff(frame.first_cell), self._names.channels
            slots.place(states, slots.unplaced(states, frame, names, (widths > 1).repeat(widths)), names, {})
        out = np.zeros(len(frame.value), USUAL)
        _observe(
            frame,
            self._channels.reserve(rows),
            self._tracks.reserve(rows * TRACKS),
            self._relations.rows,
            tolerances,
            out,
        )
        return out


def observed(history: History) -> Iterator[tuple[Frame, np.ndarray]]:
    """A whole series through a baseline of its own, piece by piece."""
    baseline, width = Baseline(Names([history.key], history.channels)), len(history.channels)
    for first in range(0, len(history.time_ms), rows_at_once := max(CELLS_AT_ONCE // width, 1)):
        values = history.values[first : first + rows_at_once]
        rows = len(values)
        frame = Frame(
            series=np.zeros(rows, np.int32),
            time_ms=history.time_ms[first : first + rows],
            active=np.ones(rows, bool),
            first_cell=np.arange(rows + 1) * width,
            channel=np.tile(np.arange(width, dtype=np.int32), rows),
            value=np.where(np.isfinite(values), values, np.nan).ravel(),
        )
        yield frame, baseline.observe(frame, DEFAULT_TOLERANCES.repeat(rows))
