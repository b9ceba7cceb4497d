"""Finding channels that are scored as levels but look like running totals, which would hide a change of pace."""

from collections.abc import Iterator

import numpy as np

from stream.events import Scores
from stream.formats.columns import numbered

# Only so many values are looked at, from the start.
MAX_VALUES = 1_000_000
# A counter falls only when it is reset.
MIN_RISES, RISES_PER_FALL = 30, 100


class Counters:
    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._room = MAX_VALUES

    def note(self, scores: Scores) -> None:
        if self._room > 0:
            known, keys = np.isfinite(scores.value), scores.key.repeat(np.diff(scores.first_cell))
            self._parts.append((keys[known], scores.channel[known], scores.value[known]))
            self._room -= len(scores.value)

    def __iter__(self) -> Iterator[tuple[bytes, str]]:
        """The key and name of each such channel."""
        if not self._parts:
            return
        keys, names, values = map(np.concatenate, zip(*self._parts, strict=True))
        channels, channel = numbered(zip(keys.tolist(), names.tolist(), strict=True))
        order = np.argsort(channel, kind="stable")
        channel, values = channel[order], values[order]
        same = channel[1:] == channel[:-1]
        rises, falls = (
            np.bincount(channel[1:][same & moved], minlength=len(channels))
            for moved in (values[1:] > values[:-1], values[1:] < values[:-1])
        )
        for index in np.flatnonzero(rises >= np.maximum(MIN_RISES, RISES_PER_FALL * falls)).tolist():
            yield channels[index]
