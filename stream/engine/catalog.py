"""Rows for series and channels, and the policy that each series falls under."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from detectors.base import Names
from detectors.compiled import compiled
from detectors.table import Table
from stream.control.actions import Selector
from stream.formats.columns import shared
from stream.rules import Policy, Rules
from stream.samples import MAX_CHANNELS, parse_key
from stream.texts import Numbering, Texts

# In place of a row, for cells that are turned away.
TOO_MANY_SERIES, TOO_MANY_CHANNELS, NO_CHANNELS_LEFT, NOT_SERVED = -1, -2, -3, -4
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
        ("joined", "?"),  # a join makes it
    ],
    align=True,
)
# A series' channels form a ring. They mostly come in the same order each time, so the one wanted is the next.
# Python's 64-bit hash, which has a secret key, is enough to tell a series' thousand names apart.
CHANNEL = np.dtype([("name_hash", "i8"), ("next", "i4"), ("series", "i4"), ("policy", "i4")], align=True)


@dataclass
class Full(Exception):
    """Some cells would pass a limit, by this much. Of the rows in use, they want these."""

    series_short: int
    channels_short: int
    wanted_series: np.ndarray
    wanted_channels: np.ndarray


@compiled(nogil=True)
def _find_channels(series: np.ndarray, channels: np.ndarray, rows: np.ndarray, name_hashes: np.ndarray) -> np.ndarray:
    found = rows.copy()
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
    def __init__(
        self, rules: Rules, max_series: int, max_channels: int = 2**31, serves: Callable[[Policy], bool] | None = None
    ) -> None:
        self.max_series, self.max_channels, self._serves = max_series, max_channels, serves
        self._take_rules(rules)
        self.names = Names([], [])
        self.series, self.channels = Table(SERIES), Table(CHANNEL)
        # `names` again as object arrays, so that the text columns of a batch are one indexing away.
        self.keys, self.channel_names = Table(object), Table(object)
        # Also of keys that have no series now. By a key's number: its series' row, or why it has none, plus one.
        self._numbering, self._row_of_key, self._unserved_keys = Numbering(), Table(np.int32), 0
        self._free_series: list[int] = []
        self._free_channels: list[int] = []

    def _take_rules(self, rules: Rules) -> None:
        self.rules, self._joins = rules, rules.joins()
        self.has_channel_rules = any(rule.channel is not None for rule in rules.rules)
        self.policies: list[Policy] = []
        self._tables: dict[Callable[[Policy], Any], np.ndarray] = {}

    def obey(self, rules: Rules) -> np.ndarray:
        """Put all series under other rules. Return the rows of those that are no longer served."""
        state = self.state() | {"channels": self.names.channels.copy()}
        self._take_rules(rules)
        self.series.rows[:] = np.zeros((), SERIES)
        return self.restore(state)

    def changes_under(self, rules: Rules) -> dict[int, set[str]]:
        """By series row: the keys of its policy, or of a channel's, that these rules would change."""
        by_channel = self.has_channel_rules or any(rule.channel is not None for rule in rules.rules)
        changes, differences = dict[int, set[str]](), dict[tuple[int, int], set[str]]()
        for row, key in enumerate(self.names.series):
            for channel in (None, *(self.channels_of(row) if by_channel else ())) if key else ():
                series = parse_key(key)
                old, new = (one.policy(series.name, series.labels, channel) for one in (self.rules, rules))
                if (pair := (id(old), id(new))) not in differences:
                    differences[pair] = {name for name, choice in old if getattr(new, name) != choice}
                if differences[pair]:
                    changes[row] = changes.get(row, set()) | differences[pair]
        return changes

    def table_of(self, row_of: Callable[[Policy], Any], dtype: np.dtype) -> np.ndarray:
        """The policies as records, for a compiled loop."""
        if row_of not in self._tables or len(self._tables[row_of]) < len(self.policies):
            self._tables[row_of] = np.array(list(map(row_of, self.policies)), dtype)
        return self._tables[row_of]

    def __len__(self) -> int:
        return len(self.names.series) - len(self._free_series)

    @property
    def channel_count(self) -> int:
        return len(self.names.channels) - len(self._free_channels)

    @property
    def owners(self) -> np.ndarray:
        """The series row of each channel row."""
        return self.channels.rows["series"]

    def policy(self, series: int) -> Policy:
        return self.policies[self.series.rows["policy"][series]]

    def channel_policy(self, channel: int) -> Policy:
        return self.policies[self.channels.rows["policy"][channel]]

    def channels_of(self, series: int) -> dict[str, int]:
        """Their rows, by name."""
        state, following, rows = self.series.rows[series], self.channels.rows["next"], []
        row = state["cursor"]
        for _ in range(state["width"]):
            rows.append(row := following.item(row))
        return {self.names.channels[row]: row for row in sorted(rows)}

    def rows(
        self, keys: Texts, channels: list[str], series: np.ndarray, channel: np.ndarray, strict: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The series row and channel row of each cell. New ones are given out in order of appearance.

        A key may be in `keys` more than once, but no name in `channels`. If `strict`, raise `Full` and give out
        nothing, where cells would otherwise be turned away at `max_series` or `max_channels`.
        """
        if len(self._numbering) > 2 * (len(self) + min(self._unserved_keys, self.max_series)) + SPARE_KEYS:
            self._renumber()
        name_hashes = np.fromiter(map(hash, channels), np.int64, len(channels))[channel]
        numbers = self._numbering(keys)[series]
        row_of_key = self._row_of_key.reserve(len(self._numbering))

        def find() -> tuple[np.ndarray, np.ndarray]:
            rows = row_of_key[numbers] - 1
            return rows, _find_channels(self.series.rows, self.channels.rows, rows, name_hashes)

        series_rows, channel_rows = find()
        new = np.flatnonzero((channel_rows < 0) & (channel_rows != NOT_SERVED))
        if not len(new):
            return series_rows, channel_rows
        _, first = np.unique(numbers[new].astype(np.int64) * len(channels) + channel[new], return_index=True)
        new = new[np.sort(first)]
        unknown = new[series_rows[new] < 0]
        unknown = unknown[np.unique(numbers[unknown], return_index=True)[1]]
        policies = {
            number: self._policy_of(keys[key])
            for number, key in zip(numbers[unknown].tolist(), series[unknown].tolist(), strict=True)
        }
        unserved = [number for number, policy in policies.items() if policy is None]
        row_of_key[unserved], self._unserved_keys = NOT_SERVED + 1, self._unserved_keys + len(unserved)
        new = new[row_of_key[numbers[new]] >= 0]
        series_short = len(self) + len(policies) - len(unserved) - self.max_series
        channels_short = self.channel_count + len(new) - self.max_channels
        if strict and max(series_short, channels_short) > 0:
            raise Full(series_short, channels_short, series_rows, channel_rows)

        refused = []
        for number, key, name in zip(numbers[new].tolist(), series[new].tolist(), channel[new].tolist(), strict=True):
            row, has_room = row_of_key.item(number) - 1, self.channel_count < self.max_channels
            if row < 0 and has_room and len(self) < self.max_series:
                row = _take_row(self._free_series, self.names.series)
                self._add_series(row, keys[key], policies[number] or self.rules.defaults)
                row_of_key[number] = row + 1
            if row >= 0 and has_room and self.series.rows["width"][row] < MAX_CHANNELS:
                self._add_channel(row, _take_row(self._free_channels, self.names.channels), channels[name])
            elif not has_room and (
                self.series.rows["width"][row] < MAX_CHANNELS if row >= 0 else len(self) < self.max_series
            ):
                refused.append(number * len(channels) + name)
        series_rows, channel_rows = find()
        if refused:
            channel_rows[np.isin(numbers.astype(np.int64) * len(channels) + channel, refused)] = NO_CHANNELS_LEFT
        return series_rows, channel_rows

    def _policy_of(self, key: bytes) -> Policy | None:
        """None if another engine scores it, or if the rules have removed it since it was routed."""
        series = parse_key(key)
        policy = self.rules.policy(series.name, series.labels)
        removed = (policy.ignore or policy.join is not None) and series.name not in self._joins
        return None if removed or (self._serves and not self._serves(policy)) else policy

    def matching(self, series: Selector) -> np.ndarray:
        return np.array([row for row, key in enumerate(self.names.series) if key and series.matches_key(key)], np.int64)

    def is_anothers(self, row: int) -> bool:
        series = parse_key(self.names.series[row])
        return self._serves is not None and not self._serves(self.rules.policy(series.name, series.labels))

    def _renumber(self) -> None:
        """Forget the keys that have expired or were turned away."""
        rows = [row for row, key in enumerate(self.names.series) if key]
        self._numbering, self._row_of_key.rows = Numbering(), np.array(rows, np.int32) + 1
        self._unserved_keys = 0
        self._numbering(Texts.of([self.names.series[row] for row in rows]))

    def _index_of(self, policy: Policy) -> int:
        if not any(known is policy for known in self.policies):
            self.policies.append(policy)
        return next(index for index, known in enumerate(self.policies) if known is policy)

    def _add_series(self, row: int, key: bytes, policy: Policy) -> None:
        gate = policy.gate
        above = gate.above if gate and gate.above is not None else -np.inf
        below = gate.below if gate and gate.below is not None else np.inf
        joined = bool(self._joins) and parse_key(key).name in self._joins
        self.series.reserve(row + 1)[row] = (self._index_of(policy), 0, 0, -1, above, below, joined)
        self.names.series[row] = self.keys.reserve(row + 1)[row] = key

    def _add_channel(self, series: int, row: int, name: str) -> None:
        self.names.channels[row] = self.channel_names.reserve(row + 1)[row] = shared(name)
        state, channels = self.series.rows[series], self.channels.reserve(row + 1)
        policy = state["policy"]
        if self.has_channel_rules:
            owner = parse_key(self.names.series[series])
            policy = self._index_of(self.rules.policy(owner.name, owner.labels, name))
        channels[row] = hash(name), row, series, policy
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

    def remove_channels(self, channels: np.ndarray) -> None:
        """Free these rows, of series that keep others."""
        gone = set(channels.tolist())
        for series in np.unique(self.owners[channels]).tolist():
            kept = {name: row for name, row in self.channels_of(series).items() if row not in gone}
            self.series.rows["width"][series], self.series.rows["gate"][series] = 0, -1
            for name, row in kept.items():
                self._add_channel(series, row, name)
        self._free_channels += channels.tolist()

    def close_up_channels(self) -> np.ndarray:
        """Leave no channel row free. Return the rows that were in use, each of which is now at its index."""
        kept = np.setdiff1d(np.arange(len(self.names.channels)), self._free_channels)
        self.names.channels[:], self._free_channels = self.channel_names.rows[kept].tolist(), []
        self.channel_names.keep(kept)
        self.channels.keep(kept)
        series, channels = self.series.rows, self.channels.rows
        channels["next"], series["cursor"] = (
            np.searchsorted(kept, rows) for rows in (channels["next"], series["cursor"])
        )
        series["gate"] = np.where(series["gate"] < 0, -1, np.searchsorted(kept, series["gate"]))
        return kept

    def state(self) -> dict[str, Any]:
        return {
            "keys": [key.decode() for key in self.names.series],
            "channels": self.names.channels,
            "owners": self.owners.tolist(),
            "free_series": self._free_series,
            "free_channels": self._free_channels,
        }

    def restore(self, state: dict[str, Any]) -> np.ndarray:
        """Return the rows of the series that are no longer served, which the caller is to remove."""
        self.names.series[:] = [b""] * len(state["keys"])
        self.names.channels[:] = [""] * len(state["channels"])
        self._free_series, self._free_channels = state["free_series"], state["free_channels"]
        self.series.reserve(len(self.names.series))
        self.channels.reserve(len(self.names.channels))
        self.channel_names.reserve(len(self.names.channels))
        policies = {row: self._policy_of(key.encode()) for row, key in enumerate(state["keys"]) if key}
        for row, policy in policies.items():
            self._add_series(row, state["keys"][row].encode(), policy or self.rules.defaults)
        self._renumber()
        free = set(self._free_channels)
        for row, (name, series) in enumerate(zip(state["channels"], state["owners"], strict=True)):
            if row not in free:
                self._add_channel(series, row, name)
        return np.array([row for row, policy in policies.items() if policy is None], np.int64)


def _take_row(free: list[int], names: list[Any]) -> int:
    if free:
        return free.pop()
    names.append(None)
    return len(names) - 1
