"""A warm start: what one engine has learned from history, for another to take over, channel by channel."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from detectors.baseline.observer import Baseline
from detectors.baseline.profiles import KEPT_DAYS
from detectors.errors import TocsinError
from detectors.registry import DEFAULT_DETECTOR
from detectors.table import Table
from detectors.time_units import DAY_MS
from stream.control.questions import Reply
from stream.engine import alert_state, seats, snapshot
from stream.engine.catalog import NOT_SERVED, Catalog
from stream.engine.serving import Serving
from stream.log_records import Teach
from stream.texts import Texts

PIECE_BYTES = 700_000  # before compression, so that any piece fits in a record
BASELINE, RELATIONS, ORDER = "baseline.channels", "baseline.relations", "order.series"
# The tables that hold what was learned, each with its fields that are about the present instead, and stay.
TAUGHT: dict[str, set[str]] = {
    BASELINE: set(),
    "baseline.tracks": set(),
    RELATIONS: {"series"},
    "evaluator.series": {"is_real", *(name for name, _ in seats.FIELDS)} - {"born_ms"},
    "evaluator.channels": set(np.dtype(alert_state.CHANNEL_FIELDS).names or ()),
    "evaluator.errors": set(),
    "cs-lstm.guesses": set(),
    "framing.counters": {"total", "time_ms", "sender", "known"},
}


class _Channel(msgspec.Struct, array_like=True):
    key: str
    name: str
    checksum: int  # of the names of its series' channels
    is_first: bool


class Adopted(NamedTuple):
    series: np.ndarray  # the row of each channel's series
    channels: np.ndarray


def _channels_checksum(catalog: Catalog, series: int) -> int:
    return zlib.crc32("\0".join(sorted(catalog.channels_of(series))).encode())


def write(catalog: Catalog, tables: dict[str, Table], series: Iterable[int]) -> Iterator[dict[str, np.ndarray]]:
    """Pieces about these series, in the format of a snapshot. Every table has one entry for each channel."""
    tables = {name: tables[name] for name in TAUGHT if name in tables}
    rows, channels = [], []
    for row in series:
        key, checksum = catalog.names.series[row].decode(), _channels_checksum(catalog, row)
        for index, (name, channel) in enumerate(catalog.channels_of(row).items()):
            rows.append((row, channel))
            channels.append(_Channel(key, name, checksum, not index))
    size = sum(table.rows.itemsize * table.rows_each for table in tables.values())
    step = max(PIECE_BYTES // (size + max((len(one.key + one.name) for one in channels), default=0)), 1)
    for first in range(0, len(rows), step):
        owners, own = dict(zip(("series", "channel"), np.array(rows[first : first + step]).T, strict=True)), {}
        for name, table in tables.items():
            own[name] = Table(table.rows.dtype)
            own[name].rows = table.of(owners[table.per or ""])
        yield snapshot.pack({"channels": channels[first : first + step]}, own)


def take(
    teach: Teach,
    catalog: Catalog,
    baseline: Baseline,
    serving: Serving,
    tables: Callable[[], dict[str, Table]],
    now_ms: int,
) -> Reply:
    try:
        piece = _Piece(teach.state, tables())
    except TocsinError as error:
        return Reply(teach.id, error=str(error))
    rows = piece.rows(catalog)
    news = piece.is_news(rows, baseline.channels)
    if piece.has_guesses and news.any():
        serving.scorer(DEFAULT_DETECTOR).forget(rows.series[news], rows.channels[news])  # which may add tables
    piece.teach(catalog, tables(), rows, news, now_ms)
    unheard = np.isin(rows.series, np.flatnonzero(tables()[ORDER].rows["count"]), invert=True)
    refused = (rows.channels < 0) & (rows.channels != NOT_SERVED)
    counts = {"unheard": piece.count_series(news & unheard), "refused": int(refused.sum())}
    return Reply(teach.id, piece.count_series(news), counts=counts)


class _Piece:
    def __init__(self, arrays: dict[str, np.ndarray], tables: dict[str, Table]) -> None:
        """One that does not fit these tables is a TocsinError."""
        stored = snapshot.unpack(arrays)
        if any(
            rows.dtype.names != tables[name].rows.dtype.names for name, rows in stored.tables.items() if name in tables
        ):
            raise TocsinError("the history was learned by another release of tocsin than the pipeline's")
        self._tables, self._channels = stored.tables, msgspec.convert(stored.document["channels"], list[_Channel])
        self.has_guesses = "cs-lstm.guesses" in stored.tables

    def rows(self, catalog: Catalog) -> Adopted:
        """Series and channels that are new get rows. Those that are turned away have negative ones."""
        keys, names = Texts.of([one.key.encode() for one in self._channels]), [one.name for one in self._channels]
        distinct, channel = np.unique(np.array(names, object), return_inverse=True)
        return Adopted(*catalog.rows(keys, distinct.tolist(), np.arange(len(names)), channel))

    def is_news(self, rows: Adopted, baseline: np.ndarray) -> np.ndarray:
        """Of each channel: whether its history begins before all that is known, and more could be known."""
        taught, news = self._tables[BASELINE], rows.channels >= 0
        known = baseline[["count", "born_ms", "last_ms"]][rows.channels[news]]
        is_older = (taught["born_ms"][news] < known["born_ms"]) & (taught["count"][news] > known["count"])
        news[news] = (known["count"] == 0) | (is_older & (known["last_ms"] - known["born_ms"] < KEPT_DAYS * DAY_MS))
        return news & (taught["count"] > 0)

    def count_series(self, news: np.ndarray) -> int:
        """One whose channels fill several pieces counts in the first."""
        return sum(one.is_first for one, is_news in zip(self._channels, news, strict=True) if is_news)

    def teach(self, catalog: Catalog, tables: dict[str, Table], rows: Adopted, news: np.ndarray, now_ms: int) -> None:
        order = tables[ORDER].reserve(len(catalog.names.series))
        is_unheard = np.isin(rows.series, np.flatnonzero(order["count"]), invert=True)
        # Relations are between the very channels that they were learned among.
        checksums = {row: _channels_checksum(catalog, row) for row in set(rows.series[news].tolist())}
        is_alike = np.array(
            [checksums.get(row) == one.checksum for row, one in zip(rows.series.tolist(), self._channels, strict=True)]
        )
        for name, kept in TAUGHT.items():
            if name in tables and name in self._tables:
                table, chosen = tables[name], news & (is_alike | is_unheard) if name == RELATIONS else news
                table.reserve(
                    len(catalog.names.series if table.per == "series" else catalog.names.channels) * table.rows_each
                )
                places = table.rows_of((rows.series if table.per == "series" else rows.channels)[chosen])
                taught = self._tables[name][chosen.repeat(table.rows_each)]
                for field in set(table.rows.dtype.names or ()) - kept:
                    table.rows[field][places] = taught[field]
        tables[RELATIONS].rows["series"][rows.channels[news]] = rows.series[news]
        # So that a series that never goes live expires as any other.
        unheard = rows.series[(rows.channels >= 0) & is_unheard]
        order["heard_ms"][unheard] = np.maximum(order["heard_ms"][unheard], max(now_ms, 1))
