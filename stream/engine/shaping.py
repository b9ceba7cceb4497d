"""What rules do to samples before they are partitioned: ignore, join, and mark as counters."""

import zlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detectors.registry import entry
from detectors.table import Table
from stream.rules import Rules
from stream.samples import Samples, parse_key, series_key
from stream.texts import Numbering, Texts

COUNTER_SUFFIX = "_total"
# Keys remembered; a flood of one-off series empties the memory rather than growing it.
MAX_REMEMBERED = 500_000
# One partition in this many is kept for slow detectors, when rules name both kinds.
SLOW_EVERY = 3

IGNORED, JOINED, COUNTER, GAUGE, SLOW = (1 << bit for bit in range(32, 37))


class Joined(NamedTuple):
    key: bytes
    metric: str


class _Traits:
    """Per key: its checksum in the low 32 bits, and flags above them."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.joins: dict[bytes, Joined] = {}
        self._numbering, self._known = Numbering(), Table(np.int64)

    def __len__(self) -> int:
        return len(self._numbering)

    def of(self, keys: Texts) -> np.ndarray:
        count, numbers = len(self), self._numbering(keys)
        if len(self) > count:
            new = keys.take(np.flatnonzero(numbers >= count))
            self._known.reserve(len(self))[numbers[numbers >= count]] = list(map(self._work_out, new))
        return self._known.rows[numbers]

    def _work_out(self, key: bytes) -> int:
        series = parse_key(key)
        policy = self.rules.policy(series.name, series.labels)
        traits = zlib.crc32(key) | IGNORED * policy.ignore | SLOW * entry(policy.detector).slow
        if policy.counter is False:
            traits |= GAUGE
        elif policy.counter or series.name.endswith(COUNTER_SUFFIX):
            traits |= COUNTER
        if policy.join and policy.join != series.name:
            labels = {
                label: text for label, text in series.labels.items() if not policy.join_on or label in policy.join_on
            }
            # Labels that are not joined on tell the channels apart.
            rest = [text for label, text in sorted(series.labels.items()) if label not in labels]
            self.joins[key] = Joined(series_key(policy.join, labels), ".".join([series.name, *rest]))
            traits |= JOINED
        return traits


class Shaper:
    def __init__(self, rules: Rules) -> None:
        self._traits = _Traits(rules)
        self._latest: tuple[Texts | None, np.ndarray] = None, np.zeros(0, np.int64)
        self._has_both_speeds = len({entry(detector).slow for detector in rules.groups().values()}) == 2

    def _traits_of(self, samples: Samples) -> np.ndarray:
        """`partitions` mostly asks for the keys that `apply` has just looked up."""
        if samples.keys is not self._latest[0]:
            if len(self._traits) > MAX_REMEMBERED:
                self._traits = _Traits(self._traits.rules)
            self._latest = samples.keys, self._traits.of(samples.keys)
        return self._latest[1]

    def apply(self, samples: Samples) -> Samples:
        of_keys = self._traits_of(samples)
        named_total = np.array([name.endswith(COUNTER_SUFFIX) for name in samples.channels], bool)
        if not (of_keys & (IGNORED | JOINED | COUNTER | GAUGE)).any() and not named_total.any():
            return samples
        traits = of_keys[samples.series]
        counter = (samples.counter | named_total[samples.channel] | (traits & COUNTER != 0)) & (traits & GAUGE == 0)
        samples = replace(samples, counter=counter)
        if (of_keys & JOINED).any():
            samples = self._join(samples)
        return samples.take(traits & IGNORED == 0) if (of_keys & IGNORED).any() else samples

    def _join(self, samples: Samples) -> Samples:
        width = len(samples.channels)
        pairs, pair_of_cell = np.unique(samples.series.astype(np.int64) * width + samples.channel, return_inverse=True)
        keys: dict[Any, int] = {}
        channels: dict[Any, int] = {}
        given, places = list(samples.keys), []
        for series, channel in zip(*(part.tolist() for part in np.divmod(pairs, width)), strict=True):
            key, name = given[series], samples.channels[channel]
            if joined := self._traits.joins.get(key):
                key, name = joined.key, joined.metric if name == "value" else f"{joined.metric}.{name}"
            places.append((keys.setdefault(key, len(keys)), channels.setdefault(name, len(channels))))
        series_of_cell, channel_of_cell = np.array(places, np.int32).reshape(-1, 2)[pair_of_cell].T.copy()
        return replace(
            samples, keys=Texts.of(list(keys)), channels=list(channels), series=series_of_cell, channel=channel_of_cell
        )

    def partitions(self, samples: Samples, count: int) -> np.ndarray:
        """The partition of the samples topic for each cell. Series of slow detectors never share one with the
        others."""
        traits = self._traits_of(samples)
        # A checksum's low bits alone spread keys that differ in one digit unevenly.
        spread = (traits & 0xFFFFFFFF) * 0x5BD1E995 >> 24
        if not self._has_both_speeds or count < 2:
            return (spread % count)[samples.series]
        slow_count = max(count // SLOW_EVERY, 1)
        return np.where(traits & SLOW, count - 1 - spread % slow_count, spread % (count - slow_count))[samples.series]
