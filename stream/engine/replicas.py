"""Senders whose series coincide once some labels are dropped: one after another they share a series, and at once not.

Shaping leaves the dropped labels in one label of the key, which names the sender. Here each sender is given a place
among the replicas of its series. The first is the series itself, and each other is a series with its number as a label.
"""

import hashlib
from typing import Any

import numpy as np

from detectors.compiled import inline_kernel, kernel
from detectors.table import Table
from stream.engine.catalog import NOT_SERVED, Catalog, Full
from stream.engine.memo import Memo
from stream.samples import parse_key, series_key
from stream.texts import Numbering, Texts

SENDER_LABEL, REPLICA_LABEL = "tocsin.sender", "tocsin_replica"
MAX_REPLICAS = 1024
TOO_MANY_REPLICAS = NOT_SERVED - 1  # in place of a row, as the catalog's own
# A sender has gone when it has missed this many intervals; or after this long, if it has sent only once.
GONE_INTERVALS, GONE_MS = 1.5, 10 * 60_000
# For how long a sender may run beside the one that it replaces.
OVERLAP_MS = 15 * 60_000
SPARE_ROWS = 10_000
_MARK = f'"{SENDER_LABEL}":'.encode()

# The places of a series form a list. Row 0 is never used, so 0 is none.
PLACE = np.dtype(
    [
        ("series", "i8"),  # a hash of its key
        ("sender", "i8"),  # a hash, or 0 while it is vacant
        ("former", "i8"),
        ("since_ms", "i8"),  # when the sender took the place
        ("last_ms", "i8"),
        ("interval_ms", "f8"),
        ("number", "i4"),
        ("next", "i4"),
        ("came_from", "i4"),
        ("is_heir", "?"),  # the sender has replaced another, and so moves no more
    ],
    align=True,
)
_KEY = np.dtype([("sender", "i8"), ("first", "i4"), ("number", "i4")])


def without_sender(key: bytes) -> tuple[bytes, str | None]:
    """The key of the series, and its sender if it names one."""
    if _MARK not in key:
        return key, None
    series = parse_key(key)
    sender = series.labels.pop(SENDER_LABEL, None)
    return series_key(series.name, series.labels), sender


def shared_key(key: bytes) -> bytes:
    """What all senders and replicas of a series have in common, and so are placed by."""
    series = parse_key(key)
    labels = {label: text for label, text in series.labels.items() if label not in (SENDER_LABEL, REPLICA_LABEL)}
    return series_key(series.name, labels)


def _hash(text: bytes) -> int:
    """Never 0."""
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), signed=True) | 1


@inline_kernel
def _has_gone(place: Any, time_ms: int) -> bool:
    return time_ms - place.last_ms > (GONE_INTERVALS * place.interval_ms or GONE_MS)


@inline_kernel
def _take(place: Any, sender: int, time_ms: int, came_from: int) -> None:
    place.former, place.is_heir, place.came_from = place.sender, place.sender != 0, came_from
    place.sender, place.since_ms, place.last_ms = sender, time_ms, time_ms


@inline_kernel
def _find(places: np.ndarray, row: int, sender: int, time_ms: int) -> int:
    """The place that it has, or had at that time."""
    earlier = 0
    while row:
        place = places[row]
        if place.sender == sender:
            return place.came_from if place.came_from and time_ms < place.since_ms else row
        if place.former == sender and time_ms < place.since_ms:
            earlier = row
        row = place.next
    return earlier


@inline_kernel
def _inherit(places: np.ndarray, first: int, own: int, time_ms: int) -> int:
    """A sender that began beside an older one moves to its place, once that one has gone."""
    young, row = places[own], first
    if young.is_heir or time_ms - young.since_ms > OVERLAP_MS + 3 * young.interval_ms:
        return own
    while row != own:
        old = places[row]
        if old.sender and _has_gone(old, time_ms) and young.since_ms > old.since_ms + 2 * old.interval_ms:
            _take(old, young.sender, time_ms, own)
            young.sender, young.former = 0, 0
            return row
        row = old.next
    return own


@kernel
def _place(places: np.ndarray, keys: np.ndarray, cells: np.ndarray, found: np.ndarray, start: int) -> tuple[int, int]:
    """Fill in `found`. Stop at a cell that needs one more place, and return its index with the row of the last."""
    for index in range(start, len(cells)):
        first, sender, time_ms = keys[index].first, keys[index].sender, cells[index].time_ms
        row = found[index] = _find(places, first, sender, time_ms)
        if cells[index].stale or not first:
            continue
        if not row:
            row = first
            while places[row].sender and not _has_gone(places[row], time_ms) and places[row].next:
                row = places[row].next
            if not places[row].sender or _has_gone(places[row], time_ms):
                _take(places[row], sender, time_ms, 0)
                found[index] = row
            elif places[row].number < MAX_REPLICAS:
                return index, row
        elif places[row].sender == sender and time_ms > places[row].last_ms:
            place, step_ms = places[row], time_ms - places[row].last_ms
            # About the longest recent step: neither an outage nor a last word at shutdown changes it by much.
            place.interval_ms = max(min(step_ms, 2 * place.interval_ms or step_ms), 0.9 * place.interval_ms)
            place.last_ms = time_ms
            found[index] = _inherit(places, first, row, time_ms)
    return len(cells), 0


class Replicas:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._places, self._series = catalog, Table(PLACE), Table([("place", "i4")], "series")
        self._most_rows = 0
        self._forget_keys()

    def tables(self) -> dict[str, Table]:
        return {"places": self._places, "series": self._series}

    def vacant_series(self) -> np.ndarray:
        """The rows of those whose sender has moved."""
        place = self._series.rows["place"]
        return np.flatnonzero((place > 0) & (self._places.rows["sender"][place] == 0))

    def give_rows(
        self, cells: np.ndarray, keys: Texts, channels: list[str], series: np.ndarray, channel: np.ndarray, strict: bool
    ) -> tuple[Texts, np.ndarray]:
        """Write into the cells what `Catalog.rows` says of the series that they belong to. Return those."""
        catalog = self._catalog
        if _MARK not in keys.content.tobytes():
            cells["series"], cells["channel"] = catalog.rows(keys, channels, series, channel, strict)
            return keys, series
        self._tidy()
        known = self._known.of_texts(keys).take(series)
        room = min(catalog.max_series - len(catalog), catalog.max_channels - catalog.channel_count)
        before = self._places.rows.copy() if strict and room < len(cells) else None
        place = self._places_of(known, cells)
        numbers = self._named.of_integers(known["number"].astype(np.int64) << 32 | self._places.rows["number"][place])
        distinct, series = np.unique(numbers, return_inverse=True)
        keys, has_place = self._keys.texts.take(distinct), (place > 0) | (known["first"] == 0)
        cells["sender"], cells["channel"] = known["sender"] >> 32, TOO_MANY_REPLICAS
        try:
            rows, channel_rows = catalog.rows(keys, channels, series[has_place], channel[has_place], strict)
        except Full:
            assert before is not None
            self._places.rows = before
            raise
        cells["series"][has_place], cells["channel"][has_place] = rows, channel_rows
        self._series.reserve(len(catalog.names.series))["place"][rows[rows >= 0]] = place[has_place][rows >= 0]
        return keys, series

    def _places_of(self, known: np.ndarray, cells: np.ndarray) -> np.ndarray:
        found, done = np.zeros(len(cells), np.int32), 0
        while True:
            done, last = _place(self._places.rows, known, cells, found, done)
            if not last:
                return found
            row = self._add(*self._places.rows[["series", "number"]][last].item())
            self._places.rows["next"][last] = row

    def _add(self, series: int, after: int) -> int:
        row = len(self._places.rows)
        place = self._places.reserve(row + 1)[row]
        place["series"], place["number"] = series, after + 1
        return row

    def _read(self, key: bytes) -> tuple[int, int, int]:
        key, sender = without_sender(key)
        [number] = self._keys(Texts.of([key])).tolist()
        if sender is None:
            return 0, 0, number
        if (series := _hash(key)) not in self._firsts:
            self._firsts[series] = self._add(series, 0)
        return _hash(sender.encode()), self._firsts[series], number

    def _name(self, asked: int) -> int:
        key, replica = asked >> 32, asked & 0xFFFFFFFF
        if replica <= 1:
            return key
        series = parse_key(self._keys.texts[key])
        return self._keys(Texts.of([series_key(series.name, series.labels | {REPLICA_LABEL: str(replica)})])).item()

    def _forget_keys(self) -> None:
        self._keys, self._known, self._named = Numbering(), Memo(_KEY, self._read), Memo(np.int32, self._name)
        self._firsts: dict[int, int] = {}

    def _tidy(self) -> None:
        """Give up the places of series that have been forgotten, and work out again what a snapshot does not hold."""
        places, of_series = self._places.reserve(1), self._series.rows["place"]
        most = max(self._most_rows, 2 * self._catalog.max_series + SPARE_ROWS)
        if len(places) > most:
            kept = np.flatnonzero(np.isin(places["series"], np.append(0, places["series"][of_series])))
            self._places.rows = places = places[kept]
            for column in (places["next"], places["came_from"], of_series):
                column[:] = np.searchsorted(kept, column)
            self._most_rows = 2 * len(places)
            self._forget_keys()
        elif len(self._known) > most:
            self._forget_keys()
        if not self._firsts:
            firsts = np.flatnonzero(places["number"] == 1)
            self._firsts = dict(zip(places["series"][firsts].tolist(), firsts.tolist(), strict=True))
