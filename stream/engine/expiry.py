"""Which series and channels are forgotten: those long silent, and at a limit those silent the longest."""

from typing import NamedTuple

import numpy as np

from stream.engine.catalog import Catalog, Full
from stream.engine.order import REMEMBERED, Order
from stream.samples import MAX_CHANNELS

# What has been silent for both of these may be pushed out.
SPARE_MS, SPARE_INTERVALS = 3_600_000, 20
EXPIRED_INTERVALS = 3
NO_ROWS = np.zeros(0, np.int64)


class Doomed(NamedTuple):
    series: np.ndarray = NO_ROWS
    channels: np.ndarray = NO_ROWS


class Expiry:
    """`now_ms` is always the clock's `flow_ms`, which stands still while no input comes."""

    def __init__(self, catalog: Catalog, order: Order, expire_after_ms: int) -> None:
        self._catalog, self._order, self._expire_after_ms = catalog, order, expire_after_ms

    def expired_series(self, now_ms: int) -> Doomed:
        return Doomed(series=self._silent_series(now_ms, self._expire_after_ms, EXPIRED_INTERVALS))

    def expired_channels(self, now_ms: int) -> Doomed:
        """A series that has all the channels it may have keeps room for new ones."""
        doomed = self._silent_channels(now_ms, self._expire_after_ms, EXPIRED_INTERVALS)
        widths = self._catalog.series.rows["width"]
        if (widths >= MAX_CHANNELS).any():
            spare = self._silent_channels(now_ms, SPARE_MS, SPARE_INTERVALS)
            doomed = np.union1d(doomed, spare[widths[self._catalog.owners[spare]] >= MAX_CHANNELS])
        return self._with_emptied_series(doomed)

    def can_make_room(self, now_ms: int) -> bool:
        silent = (self._silent_series, self._silent_channels)
        return any(len(rows(now_ms, SPARE_MS, SPARE_INTERVALS)) for rows in silent)

    def room_for(self, full: Full, now_ms: int) -> Doomed:
        series = np.setdiff1d(self._silent_series(now_ms, SPARE_MS, SPARE_INTERVALS), full.wanted_series)
        series = _longest_silent(series, self._order.series.rows, full.series_short)
        channels_short = full.channels_short - int(self._catalog.series.rows["width"][series].sum())
        if channels_short <= 0:
            return Doomed(series)
        channels = np.setdiff1d(self._silent_channels(now_ms, SPARE_MS, SPARE_INTERVALS), full.wanted_channels)
        channels = channels[~np.isin(self._catalog.owners[channels], series)]
        emptied, channels = self._with_emptied_series(
            _longest_silent(channels, self._order.channels.rows, channels_short)
        )
        return Doomed(np.union1d(series, emptied), channels)

    def _silent_series(self, now_ms: int, least_ms: int, intervals: int) -> np.ndarray:
        series = self._order.series.rows
        rows = np.flatnonzero((series["heard_ms"] < now_ms - least_ms) & (series["heard_ms"] > 0))
        long_enough = now_ms - series["heard_ms"][rows] > intervals * series["interval_ms"][rows]
        return rows[long_enough & (series["head"][rows] == 0)]

    def _silent_channels(self, now_ms: int, least_ms: int, intervals: int) -> np.ndarray:
        channels = self._order.channels.rows
        rows = np.flatnonzero((channels["heard_ms"] < now_ms - least_ms) & (channels["heard_ms"] > 0))
        if not len(rows):
            return rows
        count, times_ms = channels["count"][rows], channels["time_ms"]
        steps = np.clip(count - 1, 0, REMEMBERED - 1)
        own_ms = times_ms[rows, (count - 1) % REMEMBERED] - times_ms[rows, (count - 1 - steps) % REMEMBERED]
        of_series_ms = self._order.series.rows["interval_ms"][self._catalog.owners[rows]]
        interval_ms = np.maximum(own_ms / np.maximum(steps, 1), of_series_ms)
        rows = rows[now_ms - channels["heard_ms"][rows] > intervals * interval_ms]
        return np.setdiff1d(rows, self._order.held_channels())

    def _with_emptied_series(self, channels: np.ndarray) -> Doomed:
        owners = self._catalog.owners[channels]
        series, counts = np.unique(owners, return_counts=True)
        emptied = series[counts == self._catalog.series.rows["width"][series]]
        return Doomed(emptied, channels[~np.isin(owners, emptied)])


def _longest_silent(rows: np.ndarray, table: np.ndarray, count: int) -> np.ndarray:
    return np.sort(rows[np.argsort(table["heard_ms"][rows], kind="stable")[: max(count, 0)]])
