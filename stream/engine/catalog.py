"""Rows for series and channels, and the policy that each series falls under."""

from itertools import repeat
from typing import Any

import numpy as np

from detectors.base import Names
from detectors.table import Table
from stream.rules import Policy, Rules
from stream.samples import parse_key

MAX_CHANNELS = 1024
# In place of a row, for cells that are turned away.
TOO_MANY_SERIES, TOO_MANY_CHANNELS = -1, -2

SERIES = np.dtype(
    [("used", "?"), ("policy", "i4"), ("gate", "i4"), ("width", "i4"), ("above", "f8"), ("below", "f8")], align=True
)


class Catalog:
    def __init__(self, rules: Rules, max_series: int) -> None:
        self.rules, self.max_series = rules, max_series
        self.names = Names([], [])
        self.policies: list[Policy] = []
        # `gate` is the row of the gating channel, or -1. This follows from the names and the rules, and is never
        # stored.
        self.series = Table(SERIES)
        # Object arrays, so that the text columns of a batch are one indexing away.
        self.texts = Table([("key", "O"), ("name", "O"), ("labels", "O")])
        self.channel_texts = Table([("name", "O")])
        self.channels_of: dict[int, dict[str, int]] = {}
        self._series_rows: dict[bytes, int] = {}
        self._channel_rows: dict[tuple[int, str], int] = {}
        self._free_series: list[int] = []
        self._free_channels: list[int] = []

    def __len__(self) -> int:
        return len(self._series_rows)

    def policy(self, series: int) -> Policy:
        return self.policies[self.series.rows["policy"][series]]

    def rows(
        self, keys: list[bytes], channels: list[str], series: np.ndarray, channel: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The series row and channel row of each cell. New ones are given out in order of appearance."""
        row_of_key = np.fromiter(map(self._series_rows.get, keys, repeat(-1)), np.int32, len(keys))
        if len(channels) == 1:
            pair_series, pair_channel, pair_of_cell = np.arange(len(keys)), np.zeros(len(keys), int), series
        else:
            pairs, pair_of_cell = np.unique(series.astype(np.int64) * len(channels) + channel, return_inverse=True)
            pair_series, pair_channel = np.divmod(pairs, len(channels))
        series_rows = row_of_key[pair_series]
        wanted = zip(series_rows.tolist(), map(channels.__getitem__, pair_channel.tolist()), strict=True)
        channel_rows = np.fromiter(map(self._channel_rows.get, wanted, repeat(-1)), np.int32, len(series_rows))
        if (channel_rows < 0).any():
            new, first_cell = np.unique(pair_of_cell[channel_rows[pair_of_cell] < 0], return_index=True)
            for pair in new[np.argsort(first_cell)].tolist():
                row = series_rows[pair] = self._series_row(keys[pair_series[pair]])
                channel_rows[pair] = row if row < 0 else self._channel_row(row, channels[pair_channel[pair]])
        return series_rows[pair_of_cell], channel_rows[pair_of_cell]

    def _series_row(self, key: bytes) -> int:
        if key not in self._series_rows:
            if len(self) >= self.max_series:
                return TOO_MANY_SERIES
            self._add_series(_take_row(self._free_series, self.names.series, key), key)
        return self._series_rows[key]

    def _channel_row(self, series: int, name: str) -> int:
        if (series, name) not in self._channel_rows:
            if len(self.channels_of[series]) >= MAX_CHANNELS:
                return TOO_MANY_CHANNELS
            self._add_channel(series, _take_row(self._free_channels, self.names.channels, name), name)
        return self._channel_rows[series, name]

    def _add_series(self, row: int, key: bytes) -> None:
        series = parse_key(key)
        policy = self.rules.policy(series.name, series.labels)
        if not any(known is policy for known in self.policies):
            self.policies.append(policy)
        gate = policy.gate
        above = gate.above if gate and gate.above is not None else -np.inf
        below = gate.below if gate and gate.below is not None else np.inf
        policy_index = next(index for index, known in enumerate(self.policies) if known is policy)
        self.series.reserve(row + 1)[row] = (True, policy_index, -1, 0, above, below)
        self.texts.reserve(row + 1)[row] = (key, series.name, series.labels)
        self._series_rows[key], self.channels_of[row] = row, {}

    def _add_channel(self, series: int, row: int, name: str) -> None:
        self._channel_rows[series, name] = self.channels_of[series][name] = row
        self.channel_texts.reserve(row + 1)["name"][row] = name
        self.series.rows["width"][series] += 1
        gate = self.policy(series).gate
        if gate and gate.channel == name:
            self.series.rows["gate"][series] = row

    def remove(self, series: np.ndarray) -> np.ndarray:
        """Free these rows. Return their channels' rows."""
        channels = []
        for row in series.tolist():
            del self._series_rows[self.names.series[row]]
            self.names.series[row] = b""
            self._free_series.append(row)
            channels += [self._channel_rows.pop((row, name)) for name in self.channels_of.pop(row)]
        self._free_channels += channels
        self.series.clear(series)
        self.texts.clear(series)
        return np.array(channels, np.int32)

    def state(self) -> dict[str, Any]:
        return {
            "keys": [key.decode() for key in self.names.series],
            "channel_count": len(self.names.channels),
            "channels": [self.channels_of.get(row, {}) for row in range(len(self.names.series))],
            "free_series": self._free_series,
            "free_channels": self._free_channels,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.names.series[:] = [key.encode() for key in state["keys"]]
        self.names.channels[:] = [""] * state["channel_count"]
        self._free_series, self._free_channels = state["free_series"], state["free_channels"]
        for series, (key, channels) in enumerate(zip(self.names.series, state["channels"], strict=True)):
            if key:
                self._add_series(series, key)
            for name, row in channels.items():
                self.names.channels[row] = name
                self._add_channel(series, row, name)


def _take_row(free: list[int], names: list[Any], name: Any) -> int:
    if not free:
        names.append(name)
        return len(names) - 1
    names[free[-1]] = name
    return free.pop()
