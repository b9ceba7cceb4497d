"""A series' lines for any time, from the best source that has them: recent scores, then excerpts, then samples."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from tocsin.ui.cells import GAP_STEPS, NO_CELLS, Lines, between, filled
from tocsin.ui.excerpts import Excerpts, Layers
from tocsin.ui.history import History, Reading, rates_among
from tocsin.ui.views import EARLIER_MS
from tocsin.ui.watcher import Watcher

MOST_EXCERPTS = 10


@dataclass
class Gathered:
    layers: Layers
    rates: set[str] = field(default_factory=set)
    is_pending: bool = False  # the samples topic is still being read
    is_whole: bool = True  # no reading of it was cut short

    def fill(self, layer: str, spare: Lines, first_ms: int, last_ms: int) -> None:
        lines = self.layers[layer]
        for name, line in spare.items():
            lines[name] = filled(lines.get(name, NO_CELLS), between(line, first_ms, last_ms))


class Charts:
    def __init__(self, watcher: Watcher, excerpts: Excerpts, history: History) -> None:
        self._watcher, self._excerpts, self._history = watcher, excerpts, history

    async def gather(
        self, identity: str, key: bytes, span_ms: tuple[int, int], earlier: Collection[str], patience_s: float | None
    ) -> Gathered:
        """`earlier` are keys of `EARLIER_MS`. Their lines are moved up to this time."""
        gathered = Gathered({layer: {} for layer in ("now", *earlier)})
        gathered.fill("now", self._watcher.recent.of(identity), *span_ms)
        headings = self._excerpts.headings(identity).values()
        overlapping = [one for one in headings if one.first_ms <= span_ms[1] and one.last_ms >= span_ms[0]]
        for heading in overlapping[-MOST_EXCERPTS:]:
            gathered.rates.update(heading.rates)
            for layer, lines in (await self._excerpts.layers(identity, heading.incident)).items():
                if layer in gathered.layers:
                    gathered.fill(layer, lines, *span_ms)

        known = self._watcher.listing.series.get(identity)
        last_ms = min(span_ms[1], known.last_ms) if known and self._watcher.has_all_scores else span_ms[1]
        readings: dict[str, asyncio.Task[Reading] | None] = {}
        for layer, lines in gathered.layers.items():
            shift_ms = EARLIER_MS.get(layer, 0)
            if missing := _missing(lines, span_ms[0], span_ms[1] if shift_ms else last_ms):
                readings[layer] = self._history.read(key, missing[0] - shift_ms, missing[1] - shift_ms)
        if known:  # only its samples tell whether it is a counter
            readings["kind"] = self._history.read(key, known.first_ms - 1, known.first_ms)
        if tasks := list(filter(None, readings.values())):
            await asyncio.wait(tasks, timeout=patience_s)
        for layer, task in readings.items():
            if task is None or not task.done() or task.cancelled():
                gathered.is_pending = True
                continue
            gathered.rates |= rates_among(task.result().counters)
            if layer in gathered.layers:
                gathered.is_whole &= task.result().is_whole
                gathered.fill(layer, _moved(task.result().lines, EARLIER_MS.get(layer, 0)), *span_ms)
        return gathered


def _missing(lines: Lines, first_ms: int, last_ms: int) -> tuple[int, int] | None:
    """From the first to the last time in this span that the fullest of the lines lacks."""
    line = max(lines.values(), key=len, default=NO_CELLS)
    if len(line) < 3:
        return (first_ms, last_ms) if first_ms <= last_ms else None
    time_ms = np.concatenate([[first_ms], line["time_ms"], [last_ms]])
    is_skip = np.concatenate([[False], line["after_skip"][1:], [False]])
    holes = np.flatnonzero((np.diff(time_ms) > GAP_STEPS * np.median(np.diff(line["time_ms"]))) & ~is_skip)
    return (int(time_ms[holes[0]]), int(time_ms[holes[-1] + 1])) if len(holes) else None


def _moved(lines: Lines, by_ms: int) -> Lines:
    moved = {name: line.copy() for name, line in lines.items()}
    for line in moved.values():
        line["time_ms"] += by_ms
    return moved
