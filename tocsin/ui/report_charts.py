"""Which charts a report has room for, and in how much detail."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, count, islice, takewhile
from typing import NamedTuple

import numpy as np

from tocsin.ui.cells import Lines, even_edges
from tocsin.ui.listing import Known
from tocsin.ui.spool import Spool
from tocsin.ui.views import EARLIER_MS, SAMPLES_AFTER, SAMPLES_BEFORE

MAX_LINES = 500
# Shared between all lines. A bucket keeps up to three points, and the rims of gaps.
BUCKETS, MOST_BUCKETS_A_LINE = 60_000, 8000
# So many of the first places are shown sample by sample: with the day and the week before, widely, and narrowly.
COMPARED_PLACES, WIDE_PLACES, NARROW_PLACES = 30, 200, 2000
WIDE, NARROW = np.arange(-SAMPLES_BEFORE, SAMPLES_AFTER + 40), np.arange(-15, 15)


class Place(NamedTuple):
    """Where a reader is likely to look."""

    series: str
    channels: list[str]  # the most telling first
    time_ms: int


class Chart(NamedTuple):
    lines: Lines
    edges_ms: np.ndarray  # for its score


def charts(spool: Spool, places: list[Place]) -> dict[str, Chart]:
    """`places` has the most important first."""
    series = spool.listing.series
    chosen = list(islice(_once(_candidates(series, places)), MAX_LINES))
    buckets = max(1, min(MOST_BUCKETS_A_LINE, BUCKETS // max(1, len(chosen))))
    pieces = {line: [even_edges(series[line[0]].first_ms, series[line[0]].last_ms, buckets)] for line in chosen}
    for rank, place in enumerate(places[:NARROW_PLACES]):
        known = series[place.series]
        fine_ms = place.time_ms + ((WIDE if rank < WIDE_PLACES else NARROW) * known.step_ms).astype(np.int64)
        shifts_ms = [0, *EARLIER_MS.values()] if rank < COMPARED_PLACES else [0]
        for line in {(place.series, name) for name in place.channels[:2]} & pieces.keys():
            pieces[line] += [(fine_ms - shift_ms).clip(known.first_ms, known.last_ms) for shift_ms in shifts_ms]
    edges_ms: dict[str, dict[str, np.ndarray]] = {}
    for (identity, name), own in pieces.items():
        edges_ms.setdefault(identity, {})[name] = np.unique(np.concatenate(own))
    return {
        identity: Chart(lines, np.unique(np.concatenate(list(edges_ms[identity].values()))))
        for identity, lines in spool.thinned(edges_ms).items()
    }


def _candidates(series: Mapping[str, Known], places: list[Place]) -> Iterator[tuple[str, str]]:
    """Each place's first channel, then the places' others, then one channel of each series in turn."""
    yield from ((place.series, name) for place in places for name in place.channels[:1])
    yield from ((place.series, name) for place in places for name in place.channels[1:])
    names = {one: list(series[one].channels) for one in chain((place.series for place in places), series)}
    rounds = ([(one, own[index]) for one, own in names.items() if index < len(own)] for index in count())
    yield from chain.from_iterable(takewhile(bool, rounds))


def _once[Item](items: Iterable[Item]) -> Iterator[Item]:
    seen = set[Item]()
    for item in items:
        if item not in seen:
            seen.add(item)
            yield item
