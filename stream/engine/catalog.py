"""Rows for series and channels, and the policy that each series falls under."""

from typing import Any

import numpy as np
from numba import njit

from detectors.base import Names
from detectors.table import Table
from stream.formats.columns import shared
from stream.rules import Policy, Rules
from stream.samples import MAX_CHANNELS, parse_key
from stream.texts import Numbering, Texts

# In place of a row, for cells that are turned away.
TOO_MANY_SERIES, TOO_MANY_CHANNELS = -1, -2
SPARE_KEYS = 10_000

# This follows from the names and the rules, and is never stored.
SERIES = np.dtype(
    [
        ("policy", "i4"),
        ("width", "i4"),
        ("cursor", "i4"),  # the row of the channel that was looked up last
        ("gate", "i4"),  # the row of the gating channel, or -1
        ("above", "f8"),
        ("below", "f8"),
    ],
    align=True,
)
# A series' channels form a ring. They mostly come in the same order each time, so the one wanted is the next.
# Python's 64-bit hash, which has a secret key, is enough to tell a series' thousand names apart.
CHANNEL = np.dtype([("name_hash", "i8"), ("next", "i4"), ("series", "i4")], align=True)


@njit(cache=True, nogil=True)
def _find_channels(series: np.ndarray, channels: np.ndarray, rows: np.ndarray, name_hashes: np.ndarray) -> np.ndarray:
    found = np.full(len(rows), TOO_MANY_SERIES, np.int32)
    for cell, row in enumerate(rows):
        if row >= 0:
            found[cell], state = TOO_MANY_CHANNELS, series[row]
            for _ in range(state.width):
                state.cursor = channels[state.cursor].next
                if channels[state.cursor].name_hash == name_hashes[cell]:
                    found[cell] = state.cursor
                    break
    return found


class Catalog:
    def __init__(self, rules: Rules, max_series: int) -> None:
        self.rules, self.max_series = rules, max_series
        self.names = Names([], [])
        self.policies: list[Policy] = []
        self.series, self._channels = Table(SERIES), Table(CHANNEL)
        # `names` again as object arrays, so that the text columns of a batch are one indexing away.
        self.keys, self.channel_names = Table(object), Table(object)
        # Also of keys that have no series now. By a key's number: its series' row plus one, or 0.
        self._numbering, self._row_of_key = Numbering(), Table(np.int32)
        self._free_series: list[int] = []
        self._free_channels: list[int] = []

    def __len__(self) -> int:
        return len(self.names.series) - len(self._free_series)

    def policy(self, series: int) -> Policy:
        return self.policies[self.series.rows["policy"][series]]

    def channels_of(self, series: int) -> dict[str, int]:
        """Their rows, by name."""
        state, following, rows = self.series.rows[series], self._channels.rows["next"], []
        row = state["cursor"]
        for _ in range(state["width"]):
            rows.append(row := following.item(row))
        return {self.names.channels[row]: row for row in sorted(rows)}

    def rows(
        self, keys: Texts, channels: list[str], series: np.ndarray, channel: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The series row and channel row of each cell. New ones are given out in order of appearance.

        A key may be in `keys` more than once, but no name in `channels`.
        """
        if len(self._numbering) > 2 * len(self) + SPARE_KEYS:
            self._renumber()
        name_hashes = np.fromiter(map(hash, channels), np.int64, len(channels))[channel]
        numbers = self._numbering(keys)[series]
        row_of_key = self._row_of_key.reserve(len(self._numbering))

        def find() -> tuple[np.ndarray, np.ndarray]:
            rows = row_of_key[numbers] - 1
            return rows, _find_channels(self.series.rows, self._channels.rows, rows, name_hashes)

        series_rows, channel_rows = find()
        new = np.flatnonzero(channel_rows < 0)
        if not len(new):
            return series_rows, channel_rows
        _, first = np.unique(numbers[new].astype(np.int64) * len(channels) + channel[new], return_index=True)
        new = new[np.sort(first)]
        for number, key, name in zip(numbers[new].tolist(), series[new].tolist(), channel[new].tolist(), strict=True):
            row = row_of_key.item(number) - 1
            if row < 0 and len(self) < self.max_series:
                row = _take_row(self._free_series, self.names.series)
                self._add_series(row, keys[key])
                row_of_key[number] = row + 1
            if row >= 0 and self.series.rows["width"][row] < MAX_CHANNELS:
                self._add_channel(row, _take_row(self._free_channels, self.names.channels), channels[name])
        return find()

    def _renumber(self) -> None:
        """Forget the keys that have expired or were turned away."""
        rows = [row for row, key in enumerate(self.names.series) if key]
        self._numbering, self._row_of_key.rows = Numbering(), np.array(rows, np.int32) + 1
        self._numbering(Texts.of([self.names.series[row] for row in rows]))

    def _add_series(self, row: int, key: bytes) -> None:
        series = parse_key(key)
        policy = self.rules.policy(series.name, series.labels)
        if not any(known is policy for known in self.policies):
            self.policies.append(policy)
        gate = policy.gate
        above = gate.above if gate and gate.above is not None else -np.inf
        below = gate.below if gate and gate.below is not None else np.inf
        policy_index = next(index for index, known in enumerate(self.policies) if known is policy)
        self.series.reserve(row + 1)[row] = (policy_index, 0, 0, -1, above, below)
        self.names.series[row] = self.keys.reserve(row + 1)[row] = key

    def _add_channel(self, series: int, row: int, name: str) -> None:
        self.names.channels[row] = self.channel_names.reserve(row + 1)[row] = shared(name)
        state, channels = self.series.rows[series], self._channels.reserve(row + 1)
        channels[row] = hash(name), row, series
        if state["width"]:
            following = channels["next"]
            following[row], following[state["cursor"]] = following[state["cursor"]], row
        state["cursor"], state["width"] = row, state["width"] + 1
        gate = self.policy(series).gate
        if gate and gate.channel == name:
            state["gate"] = row

    def remove(self, series: np.ndarray) -> np.ndarray:
        """Free these rows. Return their channels' rows."""
        self._row_of_key.rows[self._numbering(Texts.of(self.keys.rows[series].tolist()))] = 0
        channels: list[int] = []
        for row in series.tolist():
            self.names.series[row] = b""
            self._free_series.append(row)
            channels += self.channels_of(row).values()
        self._free_channels += channels
        self.series.clear(series)
        self.keys.clear(series)
        return np.array(channels, np.int32)

    def state(self) -> dict[str, Any]:
        return {
            "keys": [key.decode() for key in self.names.series],
            "channels": self.names.channels,
            "owners": self._channels.rows["series"].tolist(),
            "free_series": self._free_series,
            "free_channels": self._free_channels,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.names.series[:] = [b""] * len(state["keys"])
        self.names.channels[:] = [""] * len(state["channels"])
        self._free_series, self._free_channels = state["free_series"], state["free_channels"]
        self.series.reserve(len(self.names.series))
        self._channels.reserve(len(self.names.channels))
        for row, key in enumerate(state["keys"]):
            if key:
                self._add_series(row, key.encode())
        self._renumber()
        free = set(self._free_channels)
        for row, (name, series) in enumerate(zip(state["channels"], state["owners"], strict=True)):
            if row not in free:
                self._add_channel(series, row, name)


def _take_row(free: list[int], names: list[Any]) -> int:
    if free:
        return free.pop()
    names.append(None)
    return len(names) - 1
