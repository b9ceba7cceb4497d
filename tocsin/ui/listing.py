"""The series that have been scored."""

from collections import OrderedDict
from dataclasses import dataclass, field

import msgspec
import numpy as np

from stream.events import Scores
from stream.formats.columns import numbered
from stream.ledger import series_id
from stream.samples import MAX_CHANNELS, parse_key
from tocsin.ui.cells import CELL, Lines, grouped, in_order
from tocsin.ui.search import searchable


@dataclass(slots=True)
class Known:
    key: bytes
    text: str  # what a search looks in
    first_ms: int
    last_ms: int
    step_ms: float = 0  # about the time from one sample to the next
    samples: int = 0
    warming_up: bool = True
    model: str = ""
    channels: dict[str, int] = field(default_factory=dict)

    def lines(self, cells: np.ndarray) -> Lines:
        names = list(self.channels)
        return {names[index]: in_order(own) for index, own in grouped(cells, "channel") if 0 <= index < len(names)}


class Listing:
    """Past `limit` series, the one that has been quiet the longest is forgotten."""

    def __init__(self, limit: int) -> None:
        self.series: OrderedDict[str, Known] = OrderedDict()
        self._limit = limit

    def note(self, scores: Scores) -> np.ndarray:
        """Returns their cells."""
        keys, series = numbered(scores.key.tolist())
        order, counts = np.argsort(series, kind="stable"), np.bincount(series)
        ends = np.cumsum(counts)
        first, last = order[ends - counts], order[ends - 1]
        steps_ms = np.diff(scores.time_ms[order], prepend=0)
        steps_ms[ends - counts] = -1  # a series' first sample has no step, and so sorts before its median
        steps_ms = steps_ms[np.lexsort((steps_ms, series[order]))][ends - 1 - (counts - 1) // 2]
        ids, known = list(map(series_id, keys)), []
        facts = scores.time_ms[first], scores.time_ms[last], steps_ms, counts, scores.warming_up[last]
        for identity, key, first_ms, last_ms, step_ms, count, warming_up in zip(
            ids, keys, *(fact.tolist() for fact in facts), strict=True
        ):
            if (one := self.series.get(identity)) is None:
                text = searchable(*msgspec.structs.astuple(parse_key(key)))
                one = self.series[identity] = Known(key, text, first_ms, first_ms)
            self.series.move_to_end(identity)
            if (step_ms := step_ms if count > 1 else last_ms - one.last_ms) > 0:
                # One long pause is not its new pace.
                one.step_ms = min(step_ms, 1.5 * one.step_ms or step_ms)
            one.first_ms, one.samples = min(one.first_ms, first_ms), one.samples + count
            # Not the greatest time: a series whose clock ran ahead is rewound.
            one.last_ms, one.warming_up, one.model = last_ms, warming_up, scores.model
            known.append(one)
        while len(self.series) > self._limit:
            self.series.popitem(last=False)

        widths, (names, name) = np.diff(scores.first_cell), numbered(scores.channel.tolist())
        series, cells = series.repeat(widths), np.zeros(len(scores.value), CELL)
        pairs, pair = np.unique(series.astype(np.int64) * len(names) + name, return_inverse=True)
        indexes = [_index(known[one // len(names)].channels, names[one % len(names)]) for one in pairs.tolist()]
        cells["series"] = np.array([int(identity, 16) for identity in ids], np.uint64)[series]
        cells["channel"] = np.array(indexes, np.int32)[pair]
        cells["time_ms"], cells["score"] = scores.time_ms.repeat(widths), scores.score.clip(0, 1e30).repeat(widths)
        for column in ("value", "expected", "lower", "upper"):
            cells[column] = getattr(scores, column)
        return cells

    def step_ms(self, identity: str) -> float:
        return self.series[identity].step_ms if identity in self.series else 0


def _index(channels: dict[str, int], name: str) -> int:
    return channels.setdefault(name, len(channels)) if len(channels) < MAX_CHANNELS else channels.get(name, -1)
