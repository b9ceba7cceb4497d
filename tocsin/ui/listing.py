"""The series and alerts that the page lists."""

import heapq
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from stream.events import Alert, Scores
from stream.formats.columns import numbered
from stream.ledger import Entry, series_id
from stream.samples import MAX_CHANNELS, describe, parse_key
from tocsin.ui.cells import CELL

# Alerts began together if they are within two samples of each other, and within these bounds.
TOGETHER_MS = (5000, 600_000)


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


def searchable(name: str, labels: dict[str, str]) -> str:
    return describe(name, labels).lower()


def matching(query: str, texts: Iterable[tuple[Any, str]]) -> list[Any]:
    """The items whose text holds every word."""
    found = list(texts)
    for word in set(query.lower().split()):
        found = [pair for pair in found if word in pair[1]]
    return [item for item, _ in found]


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
        series, cells = series.repeat(widths), np.empty(len(scores.value), CELL)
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

    def find(self, query: str, firing: set[str], limit: int) -> dict[str, Any]:
        found = matching(query, ((identity, one.text) for identity, one in self.series.items()))
        first = heapq.nsmallest(limit, found, key=lambda identity: (identity not in firing, self.series[identity].text))
        return {"count": len(found), "series": [self.row(identity, identity in firing) for identity in first]}

    def row(self, identity: str, is_firing: bool) -> dict[str, Any]:
        one = self.series[identity]
        series = msgspec.structs.asdict(parse_key(one.key))
        return {"id": identity, **series, "firing": is_firing, "warming_up": one.warming_up}

    def about(self, identity: str, entries: list[Entry]) -> dict[str, Any]:
        """A series with its alerts. It may be known from them alone."""
        alerts: list[Alert] = sorted((entry.event for entry in entries), key=lambda alert: alert.started_at)
        is_firing = any(entry.is_firing for entry in entries)
        if (one := self.series.get(identity)) is None:
            head = {"id": identity, "name": alerts[0].name, "labels": alerts[0].labels, "firing": is_firing}
            return head | {"channels": [], "alerts": alerts}
        times = {"first_ms": one.first_ms, "last_ms": one.last_ms, "step_ms": one.step_ms}
        rest = {"model": one.model, "channels": list(one.channels), "alerts": alerts}
        return self.row(identity, is_firing) | times | rest

    def groups(self, entries: Iterable[Entry], most_groups: int, most_each: int) -> list[dict[str, Any]]:
        """Newest first, each with those that began together; within a group, the strongest first."""
        groups: list[list[Entry]] = []
        for entry in sorted(entries, key=lambda entry: entry.event.started_at):
            within_ms = min(max(2 * self.step_ms(entry.series), TOGETHER_MS[0]), TOGETHER_MS[1])
            if not groups or entry.event.started_at - groups[-1][0].event.started_at > within_ms:
                groups.append([])
            groups[-1].append(entry)
        return [
            {
                "started_at": group[0].event.started_at,
                "count": len(group),
                "alerts": [
                    {"series": entry.series, **msgspec.structs.asdict(entry.event)}
                    for entry in heapq.nlargest(most_each, group, key=strength)
                ],
            }
            for group in groups[::-1][:most_groups]
        ]


def strength(entry: Entry) -> float:
    return entry.event.peak_score or 0


def _index(channels: dict[str, int], name: str) -> int:
    return channels.setdefault(name, len(channels)) if len(channels) < MAX_CHANNELS else channels.get(name, -1)
