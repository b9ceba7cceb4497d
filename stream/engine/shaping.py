"""Samples as they were sent into the series that are scored, and where each of those is placed."""

from dataclasses import replace

import numpy as np

from detectors.registry import entry
from stream.engine.meaning import Meaning, meaning_of
from stream.engine.memo import Memo
from stream.engine.replicas import without_sender
from stream.layout import Layout
from stream.rules import Rules
from stream.samples import COUNTER, GAUGE, UNTYPED, Samples, parse_key, series_key
from stream.texts import Numbering, Texts

# Keys and channels remembered; a flood of one-off series empties the memory rather than growing it.
MAX_REMEMBERED = 500_000
_ONE_PARTITION = Layout(1)

_IGNORED, _KEPT, _MOVED = range(3)
_SHAPE = np.dtype([("key", "i4"), ("channel", "i4"), ("kind", "u1"), ("fate", "u1")], align=True)
_PLACE = np.dtype([("partition", "i4"), ("slow", "?")], align=True)


class _Memory:
    """What has been worked out, by the numbers of keys and of channel names."""

    def __init__(self, rules: Rules, layout: Layout) -> None:
        self.rules, self.layout = rules, layout
        self.keys, self.channels, self._channel_numbers = Numbering(), list[str](), dict[str, int]()
        self.shapes, self.places = Memo(_SHAPE, self._shape), Memo(_PLACE, self._place)

    def number_of(self, channel: str) -> int:
        if (number := self._channel_numbers.setdefault(channel, len(self.channels))) == len(self.channels):
            self.channels.append(channel)
        return number

    def _shape(self, asked: int) -> tuple[int, int, int, int]:
        key, channel, kind = asked >> 32, (asked & 0xFFFFFFFF) >> 2, asked & 3
        series = parse_key(self.keys.texts[key])
        sent = Meaning(series.name, series.labels, self.channels[channel], kind)
        if (meant := meaning_of(self.rules, sent, self.layout.pins)) is None:
            return key, channel, kind, _IGNORED
        if meant[:3] == sent[:3]:
            return key, channel, meant.kind, _KEPT
        [key] = self.keys(Texts.of([series_key(meant.name, meant.labels)])).tolist()
        return key, self.number_of(meant.channel), meant.kind, _MOVED

    def _place(self, key: bytes) -> tuple[int, bool]:
        key, _ = without_sender(key)
        series = parse_key(key)
        return self.layout.partition_of(key), entry(self.rules.policy(series.name, series.labels).detector).slow


class Shaper:
    def __init__(self, rules: Rules, layout: Layout = _ONE_PARTITION) -> None:
        self.layout, self._known = layout, _Memory(rules, layout)

    def _memory(self) -> _Memory:
        if max(len(self._known.shapes), len(self._known.places)) > MAX_REMEMBERED:
            self._known = _Memory(self._known.rules, self.layout)
        return self._known

    def apply(self, samples: Samples) -> Samples:
        memory = self._memory()
        stated = np.where(samples.counter, COUNTER, UNTYPED)
        if samples.stated is not None:
            stated[samples.stated & (samples.counter == 0)] = GAUGE
        channels = np.fromiter(map(memory.number_of, samples.channels), np.int64, len(samples.channels))
        keys = memory.keys(samples.keys).astype(np.int64)
        shapes = memory.shapes.of_integers(keys[samples.series] << 32 | channels[samples.channel] << 2 | stated)
        samples, fate = replace(samples, counter=shapes["kind"].copy(), stated=None), shapes["fate"]
        if (fate == _MOVED).any():
            (keys, series), (channels, channel) = (_distinct(shapes[part]) for part in ("key", "channel"))
            names = [memory.channels[number] for number in channels.tolist()]
            samples = replace(
                samples, keys=memory.keys.texts.take(keys), channels=names, series=series, channel=channel
            )
        return samples if fate.all() else samples.take(fate != _IGNORED)

    def partitions(self, samples: Samples) -> np.ndarray:
        """The partition of the samples topic for each cell."""
        return self._memory().places.of_texts(samples.keys)["partition"][samples.series]

    def are_slow(self, samples: Samples) -> np.ndarray:
        """Whether each cell is for a slow detector."""
        return self._memory().places.of_texts(samples.keys)["slow"][samples.series]


def _distinct(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, indexes = np.unique(numbers, return_inverse=True)
    return distinct, indexes.astype(np.int32)
