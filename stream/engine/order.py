"""Putting each series' samples back in order.

A sample that is the next one due, with all its channels, is let through at once. Any other is held, in a sorted list
per series, until everything that was sent up to a moment after it has arrived.
"""

from typing import Any, NamedTuple

import numpy as np

from detectors.compiled import inline_kernel, kernel
from detectors.table import Table
from stream.engine import cadence, rewind

# Cells held per partition. Beyond it, samples go through in the order they come.
MAX_HELD = 1_000_000
# The most that a sample waits for a channel that has been seen to come later than the others.
MAX_CHANNEL_WAIT_MS = 120_000
MAX_AHEAD_MS = 366 * 86_400_000
# Released values per channel that a repeat can be compared with.
REMEMBERED = 16
NEVER = 2**62
# Samples whose times advance this much faster than they are sent are a load of history.
LOAD_PACE = 3

# What becomes of a cell that is not let through.
LATE, CONFLICT, FUTURE, STRAY, FAILED = 1, 2, 3, 4, 5

CELL = np.dtype(
    [
        ("time_ms", "i8"),
        ("value", "f8"),
        ("origin", "i8"),
        ("sent_ms", "i8"),
        ("series", "i4"),
        ("channel", "i4"),
        ("source", "i4"),  # which input partition
        ("before", "i4"),  # neighbours in its series' list. Row 0 is never used, so 0 is none
        ("after", "i4"),
        ("least_span_ms", "f4"),  # once let through: over less time than this, a counter gives no rate
        ("sender", "i4"),  # tells apart those that take turns in one series, or is 0
        ("kind", "u1"),  # GAUGE, COUNTER or UNTYPED
        ("stale", "?"),  # no value, but word that the series has ended
        ("fate", "i1"),
    ],
    align=True,
)
SERIES = np.dtype(
    [
        ("count", "i8"),  # of samples let through
        ("last_ms", "i8"),
        ("last_sent_ms", "i8"),
        ("width", "i4"),  # cells of the last sample
        ("channel_count", "i4"),
        ("channel_wait_ms", "i4"),
        ("head", "i4"),
        ("cursor", "i4"),  # the latest insertion, near which the next one probably belongs
        ("first_heard_ms", "i8"),
        ("heard_ms", "i8"),
        ("pause_ms", "f8"),  # about the longest recent wait between two sendings
        ("paced_ms", "i8"),  # the time of the sample since which it has not come as a load of history
        ("paced_sent_ms", "i8"),
        ("stale_ms", "i8"),  # the time of its latest stale marker, or 0
        ("doubted", "?"),  # since it was last heard, its rules have changed or its sender has moved to another series
        *cadence.FIELDS,
        *rewind.FIELDS,
    ],
    align=True,
)
CHANNEL = np.dtype(
    [("count", "i8"), ("heard_ms", "i8"), ("time_ms", "i8", REMEMBERED), ("value", "f8", REMEMBERED)], align=True
)
POOL = np.dtype([("held", "i8"), ("top", "i8"), ("free", "i8")])


class _Work(NamedTuple):
    series: np.ndarray
    channels: np.ndarray
    cells: np.ndarray
    pool: np.ndarray
    catalog: np.ndarray
    wall_ms: int
    out: np.ndarray  # cells let through or turned away, in that order
    out_count: np.ndarray


@inline_kernel
def _emit(work: Any, cell: Any, fate: int) -> None:
    work.out[work.out_count[0]] = cell
    work.out[work.out_count[0]].fate = fate
    work.out_count[0] += 1


@inline_kernel
def _same(one: float, other: float) -> bool:
    return one == other or (np.isnan(one) and np.isnan(other))


@inline_kernel
def _pop_sample(work: Any, state: Any, fate: int) -> None:
    """Take the first held sample off its list."""
    cells, pool = work.cells, work.pool[0]
    time_ms, sent_ms, width = cells[state.head].time_ms, cells[state.head].sent_ms, 0
    least_span_ms = 0.0
    if not fate:
        rewind.note_leap(state, cells[state.head])
        cadence.learn(state, time_ms)
        if not state.count or time_ms - state.paced_ms > LOAD_PACE * (sent_ms - state.paced_sent_ms):
            state.paced_ms, state.paced_sent_ms = time_ms, sent_ms
        ahead = rewind.runs_ahead(state, cells[state.head], work.wall_ms)
        least_span_ms = np.inf if ahead else cadence.least_rate_span_ms(state)
    while state.head and cells[state.head].time_ms == time_ms:
        row = state.head
        cell = cells[row]
        cell.least_span_ms = least_span_ms
        _emit(work, cell, fate)
        if not fate:
            channel = work.channels[cell.channel]
            channel.time_ms[channel.count % REMEMBERED], channel.value[channel.count % REMEMBERED] = time_ms, cell.value
            channel.count += 1
        state.head, width = cell.after, width + 1
        if state.cursor == row:
            state.cursor = cell.after
        cell.after, pool.free, pool.held = pool.free, row, pool.held - 1
    cells[state.head].before = 0
    if not fate:
        state.count, state.last_ms, state.last_sent_ms, state.width = state.count + 1, time_ms, sent_ms, width


@inline_kernel
def _first_has(work: Any, state: Any, width: int) -> bool:
    """Whether the first held sample has this many cells."""
    cells, row = work.cells, state.head
    for _ in range(width - 1):
        row = cells[row].after
        if not row or cells[row].time_ms != cells[state.head].time_ms:
            return False
    return True


@inline_kernel
def _release_due(work: Any, state: Any) -> None:
    while state.head and cadence.is_due(state, work.cells[state.head].time_ms):
        # Nothing says which metrics a join is still to be given.
        if work.catalog[work.cells[state.head].series].joined:
            return
        if not _first_has(work, state, state.channel_count if state.channel_wait_ms else state.width):
            return
        _pop_sample(work, state, 0)


@inline_kernel
def _hold(work: Any, state: Any, cell: Any) -> None:
    cells, pool = work.cells, work.pool[0]
    place = (cell.time_ms, cell.channel)
    before = state.cursor or state.head
    while before and (cells[before].time_ms, cells[before].channel) > place:
        before = cells[before].before
    after = cells[before].after if before else state.head
    while after and (cells[after].time_ms, cells[after].channel) <= place:
        before, after = after, cells[after].after
    if before and (cells[before].time_ms, cells[before].channel) == place:
        if not _same(cells[before].value, cell.value):
            _emit(work, cell, CONFLICT)
        return
    if pool.free:
        row, pool.free = pool.free, cells[pool.free].after
    else:
        row = pool.top = pool.top + 1
    pool.held += 1
    cells[row] = cell
    cells[row].before, cells[row].after, cells[after].before, state.cursor = before, after, row, row
    if before:
        cells[before].after = row
    else:
        state.head = row


@inline_kernel
def _turn_away(work: Any, state: Any, cell: Any) -> bool:
    """A cell at or before the last sample let through: a repeat, a conflict, or late. False if it rewinds instead."""
    channel = work.channels[cell.channel]
    for slot in range(min(channel.count, REMEMBERED)):
        if channel.time_ms[slot] == cell.time_ms:
            if not _same(channel.value[slot], cell.value):
                _emit(work, cell, CONFLICT)
            return True
    if rewind.takes_over(state, cell):
        while state.head:
            _pop_sample(work, state, STRAY)
        state.last_ms, state.beat_ms, state.last_sent_ms = state.rival_ms, state.rival_ms, state.rival_sent_ms
        state.leap_count, state.leap_from_ms, state.leap_to_ms = 0, 0, 0
        state.beats *= state.beats > rewind.LEAP_SAMPLES  # or else the wrong clock has set its pace
        return False
    if not channel.count or cell.time_ms > channel.time_ms[(channel.count - 1) % REMEMBERED]:
        # This channel travels in messages of its own, so later samples wait for it.
        later_ms = max(cell.sent_ms - cell.time_ms - (state.last_sent_ms - state.last_ms), 0)
        if later_ms < MAX_CHANNEL_WAIT_MS and state.channel_count > 1:
            state.channel_wait_ms = max(state.channel_wait_ms, min(1.25 * later_ms + 1000, MAX_CHANNEL_WAIT_MS))
    _emit(work, cell, LATE)
    return True


@inline_kernel
def _hear(state: Any, sent_ms: int, time_ms: int) -> None:
    state.rival_sendings, state.doubted = 0, False
    if sent_ms > state.heard_ms:
        state.first_heard_ms = state.first_heard_ms or sent_ms
        if state.heard_ms:
            # One outage must not make every later silence seem usual. A wait is no outage if no sample is missing and
            # the series has never been sent for as long: it comes in batches.
            pause_ms, is_whole = sent_ms - state.heard_ms, time_ms - state.last_ms < 2 * state.interval_ms
            if not is_whole or pause_ms < state.heard_ms - state.first_heard_ms:
                pause_ms = min(pause_ms, max(2 * state.pause_ms, 60_000))
            state.pause_ms = max(0.95 * state.pause_ms, pause_ms)
        state.heard_ms = sent_ms


@kernel
def _admit(work: Any, arrivals: np.ndarray) -> None:
    for index in range(len(arrivals)):
        cell = arrivals[index]
        state, channel = work.series[cell.series], work.channels[cell.channel]
        state.channel_count += channel.heard_ms == 0
        channel.heard_ms = max(channel.heard_ms, cell.sent_ms, 1)
        # A series whose samples are all turned away is not heard, and so raises no_data.
        if cell.time_ms > max(cell.sent_ms, work.wall_ms) + MAX_AHEAD_MS:
            _emit(work, cell, FUTURE)
        elif cell.stale:
            # What has never been heard would never expire.
            state.stale_ms, state.heard_ms = max(state.stale_ms, cell.time_ms), state.heard_ms or channel.heard_ms
        elif not state.count or cell.time_ms > state.last_ms or not _turn_away(work, state, cell):
            _hear(state, cell.sent_ms, cell.time_ms)
            _hold(work, state, cell)
        if index + 1 < len(arrivals):
            following = arrivals[index + 1]
            same_record = following.origin == cell.origin and following.source == cell.source
            if same_record and following.series == cell.series and following.time_ms == cell.time_ms:
                continue
        _release_due(work, state)
        if state.head and work.pool[0].held > MAX_HELD:
            _pop_sample(work, state, 0)
            _release_due(work, state)


@inline_kernel
def _leap_wait_ms(work: Any, state: Any) -> float:
    """How long the first held sample waits for others to gainsay it, if it is dated far beyond its series; else 0."""
    head = work.cells[state.head]
    leap_ms = rewind.leap_ms(state, head)
    if not state.count or leap_ms < max(20 * state.interval_ms, rewind.LEAP_MS):
        return 0.0
    usual_ms = max(state.interval_ms, state.pause_ms, 10_000)
    if rewind.runs_ahead(state, head, work.wall_ms):
        return 5 * usual_ms
    row = head.after
    while row and work.cells[row].time_ms == head.time_ms:
        row = work.cells[row].after
    is_alone = not row or work.cells[row].time_ms - head.time_ms > leap_ms
    return 3 * usual_ms if is_alone and cadence.is_regular(state) else 0.0


@kernel
def _release_waited(work: Any, arrived_ms: int, wait_ms: int) -> None:
    for row in range(len(work.series)):
        state = work.series[row]
        while state.head:
            head = work.cells[state.head]
            waited_ms = arrived_ms - head.sent_ms
            if waited_ms < wait_ms:
                break
            if waited_ms < state.channel_wait_ms and not _first_has(work, state, state.channel_count):
                break
            fate, leap_wait_ms = 0, _leap_wait_ms(work, state)
            if arrived_ms < NEVER and leap_wait_ms:
                # Letting it through would make the samples that follow late, so see first whether any do.
                if state.last_sent_ms > head.sent_ms + wait_ms:
                    fate = STRAY
                elif waited_ms < leap_wait_ms:
                    break
            _pop_sample(work, state, fate)
            _release_due(work, state)


@kernel
def _drop(work: Any, series: np.ndarray) -> None:
    for row in series:
        while work.series[row].head:
            _pop_sample(work, work.series[row], FAILED)


@kernel
def _list_held(work: Any) -> None:
    for state in work.series:
        row = state.head
        while row:
            _emit(work, work.cells[row], 0)
            row = work.cells[row].after


class Order:
    def __init__(self, catalog_series: Table) -> None:
        self.series, self.channels = Table(SERIES, "series"), Table(CHANNEL, "channel")
        self.wall_ms = 0
        self._catalog_series, self._cells, self._pool = catalog_series, Table(CELL), Table(POOL)
        self._pool.reserve(1)

    def tables(self) -> dict[str, Table]:
        return {"series": self.series, "channels": self.channels, "cells": self._cells, "pool": self._pool}

    @property
    def held_count(self) -> int:
        return int(self._pool.rows["held"][0])

    def held_channels(self) -> np.ndarray:
        return self._run(_list_held, 0)["channel"]

    def admit(self, arrivals: np.ndarray) -> np.ndarray:
        """Take in cells. Return those that go through, with fate 0, and those that are turned away."""
        self.series.reserve(arrivals["series"].max() + 1)
        self.channels.reserve(arrivals["channel"].max() + 1)
        self._cells.reserve(self.held_count + len(arrivals) + 1)
        return self._run(_admit, len(arrivals), arrivals)

    def release(self, arrived_ms: int = NEVER, wait_ms: int = 0) -> np.ndarray:
        """Let through what has waited long enough, now that all input sent before `arrived_ms` is in."""
        if not self.held_count:
            return np.empty(0, CELL)
        return self._run(_release_waited, 0, arrived_ms, wait_ms)

    def drop(self, series: np.ndarray) -> None:
        """Give up what is held of these series."""
        if self.series.rows["head"][series].any():
            self._run(_drop, 0, series)

    def renumber_channels(self, kept: np.ndarray) -> None:
        """Each of these rows is now at its index."""
        self._cells.rows["channel"] = np.searchsorted(kept, self._cells.rows["channel"])

    def _run(self, loop: Any, arriving: int, *arguments: Any) -> np.ndarray:
        out, count = np.empty(self.held_count + arriving, CELL), np.zeros(1, np.int64)
        tables = self.series, self.channels, self._cells, self._pool, self._catalog_series
        loop(_Work(*(table.rows for table in tables), self.wall_ms, out, count), *arguments)  # type: ignore[arg-type,call-arg]
        if not self.held_count:
            # A burst leaves no large table behind, in memory or in checkpoints.
            self._pool.rows[0], self._cells.rows = (0, 0, 0), np.zeros(0, CELL)
        # A small result must not keep the whole buffer alive.
        return out[: count[0]] if 2 * count[0] > len(out) else out[: count[0]].copy()
