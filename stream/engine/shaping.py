"""What rules do to samples before they are partitioned: ignore, join, and mark as counters."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detectors.registry import entry
from detectors.table import Table
from stream.layout import Layout
from stream.rules import Rules
from stream.samples import EXPORTED_PREFIX, Samples, parse_key, series_key
from stream.texts import Numbering, Texts

COUNTER_SUFFIX = "_total"
# Keys remembered; a flood of one-off series empties the memory rather than growing it.
MAX_REMEMBERED = 500_000

IGNORED, JOINED, COUNTER, GAUGE, NAMED_TOTAL, SLOW = (1 << bit for bit in range(32, 38))
_ONE_PARTITION = Layout(1)


class Joined(NamedTuple):
    key: bytes
    metric: str


class _Traits:
    """Per key: its partition in the low 32 bits, and flags above them."""

    def __init__(self, rules: Rules, layout: Layout) -> None:
        self.rules, self.layout = rules, layout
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
        is_ignored = policy.ignore or series.name.startswith(EXPORTED_PREFIX)
        traits = self.layout.partition_of(key) | IGNORED * is_ignored | SLOW * entry(policy.detector).slow
        if policy.counter is not None:
            traits |= COUNTER if policy.counter else GAUGE
        elif series.name.endswith(COUNTER_SUFFIX):
            traits |= NAMED_TOTAL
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
    def __init__(self, rules: Rules, layout: Layout = _ONE_PARTITION) -> None:
        self.layout, self._traits = layout, _Traits(rules, layout)
        self._latest: tuple[Texts | None, np.ndarray] = None, np.zeros(0, np.int64)

    def _traits_of(self, samples: Samples) -> np.ndarray:
        """`partitions` mostly asks for the keys that `apply` has just looked up."""
        if samples.keys is not self._latest[0]:
            if len(self._traits) > MAX_REMEMBERED:
                self._traits = _Traits(self._traits.rules, self.layout)
            self._latest = samples.keys, self._traits.of(samples.keys)
        return self._latest[1]

    def apply(self, samples: Samples) -> Samples:
        of_keys = self._traits_of(samples)
        named_total = np.array([name.endswith(COUNTER_SUFFIX) for name in samples.channels], bool)
        if not (of_keys & (IGNORED | JOINED | COUNTER | GAUGE | NAMED_TOTAL)).any() and not named_total.any():
            return samples
        traits = of_keys[samples.series]
        # A rule decides first, then the type that the format states, and only then the name.
        guessed = named_total[samples.channel] | (traits & NAMED_TOTAL != 0)
        if samples.stated is not None:
            guessed &= ~samples.stated
        counter = (samples.counter | guessed | (traits & COUNTER != 0)) & (traits & GAUGE == 0)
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

    def partitions(self, samples: Samples) -> np.ndarray:
        """The partition of the samples topic for each cell."""
        return (self._traits_of(samples) & 0xFFFFFFFF)[samples.series]

    def are_slow(self, samples: Samples) -> np.ndarray:
        """Whether each cell is for a slow detector."""
        return (self._traits_of(samples) & SLOW != 0)[samples.series]
