"""Putting each series' samples back in order.

A sample that is the next one due, with all its channels, is let through at once. Any other is held, in a sorted list
per series, until everything that was sent up to a moment after it has arrived.
"""

from typing import Any, NamedTuple

import numpy as np

from detectors.compiled import lean
from detectors.table import Table

# Cells held per partition. Beyond it, samples go through in the order they come.
MAX_HELD = 1_000_000
# However far the slowest input partition is behind, nothing waits longer.
MAX_WAIT_MS = 600_000
MAX_AHEAD_MS = 366 * 86_400_000
# Released values per channel that a repeat can be compared with.
REMEMBERED = 16
NEVER = 2**62

# What becomes of a cell that is not let through.
LATE, CONFLICT, FUTURE, STRAY, FAILED = 1, 2, 3, 4, 5

CELL = np.dtype(
    [
        ("time_ms", "i8"),
        ("value", "f8"),
        ("origin", "i8"),
        ("sent_ms", "i8"),
        ("routed_ms", "i8"),
        ("series", "i4"),
        ("channel", "i4"),
        ("source", "i4"),  # which input partition
        ("before", "i4"),  # neighbours in its series' list. Row 0 is never used, so 0 is none
        ("after", "i4"),
        ("counter", "?"),
        ("fate", "i1"),
    ],
    align=True,
)
SERIES = np.dtype(
    [
        ("count", "i8"),  # of samples let through
        ("last_ms", "i8"),
        ("last_sent_ms", "i8"),
        ("interval_ms", "f8"),
        ("shortest_ms", "f8"),  # about the shortest recent step, which shows a quicker pace before `interval_ms` does
        ("regularity", "f8"),  # the share of recent samples that came one interval after the last
        ("streak", "i4"),  # of such samples; negative for others
        ("width", "i4"),  # cells to wait for
        ("head", "i4"),
        ("cursor", "i4"),  # the latest insertion, near which the next one probably belongs
        ("first_heard_ms", "i8"),
        ("heard_ms", "i8"),
        ("pause_ms", "f8"),  # about the longest recent wait between two sendings
    ],
    align=True,
)
CHANNEL = np.dtype([("count", "i8"), ("time_ms", "i8", REMEMBERED), ("value", "f8", REMEMBERED)], align=True)
POOL = np.dtype([("held", "i8"), ("top", "i8"), ("free", "i8")])


class _Work(NamedTuple):
    series: np.ndarray
    channels: np.ndarray
    cells: np.ndarray
    pool: np.ndarray
    out: np.ndarray  # cells let through or turned away, in that order
    out_count: np.ndarray


@lean
def _emit(work: Any, cell: Any, fate: int) -> None:
    work.out[work.out_count[0]] = cell
    work.out[work.out_count[0]].fate = fate
    work.out_count[0] += 1


@lean
def _same(one: float, other: float) -> bool:
    return one == other or (np.isnan(one) and np.isnan(other))


@lean
def _pop_sample(work: Any, state: Any, fate: int) -> None:
    """Take the first held sample off its list."""
    cells, pool = work.cells, work.pool[0]
    time_ms, sent_ms, width = cells[state.head].time_ms, cells[state.head].sent_ms, 0
    while state.head and cells[state.head].time_ms == time_ms:
        row = state.head
        cell = cells[row]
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
    if fate:
        return
    if state.count:
        elapsed_ms = time_ms - state.last_ms
        on_beat = 0.6 * state.interval_ms < elapsed_ms < 1.4 * state.interval_ms
        state.streak = min(max(state.streak, 0) + 1, 1000) if on_beat else max(min(state.streak, 0) - 1, -1000)
        state.regularity += (on_beat - state.regularity) * max(1 / state.count, 0.02)
        if state.count == 1:
            state.interval_ms, state.shortest_ms, state.regularity = elapsed_ms, elapsed_ms, 1.0
        elif on_beat:
            state.interval_ms += 0.05 * (elapsed_ms - state.interval_ms)
        elif state.streak < -1:
            state.interval_ms += 0.4 * (min(elapsed_ms, 4 * state.interval_ms) - state.interval_ms)
        state.shortest_ms = min(elapsed_ms, state.shortest_ms + 0.1 * (state.interval_ms - state.shortest_ms))
    state.count, state.last_ms, state.last_sent_ms, state.width = state.count + 1, time_ms, sent_ms, width


@lean
def _release_due(work: Any, state: Any) -> None:
    cells = work.cells
    while state.head and state.count > 3 and state.regularity > 0.8:
        time_ms = cells[state.head].time_ms
        most_ms = min(1.4 * state.interval_ms, 1.8 * state.shortest_ms)
        if not 0.6 * state.interval_ms < time_ms - state.last_ms < most_ms:
            return
        row = state.head
        for _ in range(state.width - 1):
            row = cells[row].after
            if not row or cells[row].time_ms != time_ms:
                return
        _pop_sample(work, state, 0)


@lean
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


@lean
def _turn_away(work: Any, state: Any, cell: Any) -> None:
    """A cell at or before the last sample let through: a repeat, a conflict, or late."""
    channel = work.channels[cell.channel]
    for slot in range(min(channel.count, REMEMBERED)):
        if channel.time_ms[slot] == cell.time_ms:
            if not _same(channel.value[slot], cell.value):
                _emit(work, cell, CONFLICT)
            return
    if cell.time_ms == state.last_ms:
        # This channel travels in a message of its own, so the next sample waits for it.
        state.width += 1
    _emit(work, cell, LATE)


@lean
def _admit(work: Any, arrivals: np.ndarray) -> None:
    for index in range(len(arrivals)):
        cell = arrivals[index]
        state = work.series[cell.series]
        if cell.sent_ms > state.heard_ms:
            state.first_heard_ms = state.first_heard_ms or cell.sent_ms
            if state.heard_ms:
                # One outage must not make every later silence seem usual.
                pause_ms = min(cell.sent_ms - state.heard_ms, max(2 * state.pause_ms, 60_000))
                state.pause_ms = max(0.95 * state.pause_ms, pause_ms)
            state.heard_ms = cell.sent_ms
        if cell.time_ms > max(cell.sent_ms, cell.routed_ms) + MAX_AHEAD_MS:
            _emit(work, cell, FUTURE)
        elif state.count and cell.time_ms <= state.last_ms:
            _turn_away(work, state, cell)
        else:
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


@lean
def _is_lone_leap(work: Any, state: Any) -> bool:
    """Whether the first held sample is dated well beyond where its series can be, with no other to bear it out."""
    head = work.cells[state.head]
    leap_ms = head.time_ms - state.last_ms - max(head.sent_ms - state.last_sent_ms, 0)
    if state.count <= 3 or state.regularity <= 0.8 or leap_ms < max(20 * state.interval_ms, 60_000):
        return False
    row = head.after
    while row and work.cells[row].time_ms == head.time_ms:
        row = work.cells[row].after
    return not row or work.cells[row].time_ms - head.time_ms > leap_ms


@lean
def _release_waited(work: Any, arrived_ms: int, wait_ms: int, wall_ms: int) -> None:
    for row in range(len(work.series)):
        state = work.series[row]
        while state.head:
            head = work.cells[state.head]
            waited_ms = arrived_ms - head.sent_ms
            if waited_ms < wait_ms and not (head.routed_ms and wall_ms - head.routed_ms > MAX_WAIT_MS):
                break
            fate = 0
            if arrived_ms < NEVER and _is_lone_leap(work, state):
                # Letting it through would make the samples that follow late, so see first whether any do.
                if state.last_sent_ms > head.sent_ms + wait_ms:
                    fate = STRAY
                elif waited_ms < max(3 * state.interval_ms, 3 * state.pause_ms, 30_000):
                    break
            _pop_sample(work, state, fate)
            _release_due(work, state)


class Order:
    def __init__(self) -> None:
        self.series, self.channels = Table(SERIES), Table(CHANNEL)
        self._cells, self._pool = Table(CELL), Table(POOL)
        self._pool.reserve(1)

    def tables(self) -> dict[str, Table]:
        return {"series": self.series, "channels": self.channels, "cells": self._cells, "pool": self._pool}

    @property
    def held_count(self) -> int:
        return int(self._pool.rows["held"][0])

    def admit(self, arrivals: np.ndarray) -> np.ndarray:
        """Take in cells. Return those that go through, with fate 0, and those that are turned away."""
        self.series.reserve(arrivals["series"].max() + 1)
        self.channels.reserve(arrivals["channel"].max() + 1)
        self._cells.reserve(self.held_count + len(arrivals) + 1)
        return self._run(_admit, len(arrivals), arrivals)

    def release(self, arrived_ms: int = NEVER, wait_ms: int = 0, wall_ms: int = 0) -> np.ndarray:
        """Let through what has waited long enough, now that all input sent before `arrived_ms` is in."""
        if not self.held_count:
            return np.empty(0, CELL)
        return self._run(_release_waited, 0, arrived_ms, wait_ms, wall_ms)

    def _run(self, loop: Any, arriving: int, *arguments: Any) -> np.ndarray:
        out, count = np.empty(self.held_count + arriving, CELL), np.zeros(1, np.int64)
        loop(_Work(self.series.rows, self.channels.rows, self._cells.rows, self._pool.rows, out, count), *arguments)
        if not self.held_count:
            # A burst leaves no large table behind, in memory or in checkpoints.
            self._pool.rows[0], self._cells.rows = (0, 0, 0), np.zeros(0, CELL)
        # A small result must not keep the whole buffer alive.
        return out[: count[0]] if 2 * count[0] > len(out) else out[: count[0]].copy()
