"""Blocks in, ordered frames out, with a rejection for every sample that cannot be used."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby

import msgspec
import numpy as np

from detectors.base import Frame
from detectors.table import Table
from stream.engine import order
from stream.engine.catalog import NO_CHANNELS_LEFT, NOT_SERVED, TOO_MANY_CHANNELS, TOO_MANY_SERIES, Catalog
from stream.engine.framing import Framing
from stream.engine.replicas import MAX_REPLICAS, TOO_MANY_REPLICAS, Replicas
from stream.events import Rejection
from stream.log_records import Block
from stream.samples import MAX_CHANNELS, STALE_BITS, describe, parse_key
from stream.texts import Texts

_REASONS = {
    TOO_MANY_SERIES: ("limit", "is of a new series, and `max_series` has been reached"),
    TOO_MANY_CHANNELS: ("limit", f"has a new channel, and a series may have {MAX_CHANNELS}"),
    NO_CHANNELS_LEFT: ("limit", "has a new channel, and `max_channels` has been reached"),
    TOO_MANY_REPLICAS: ("limit", f"is from a new sender, and {MAX_REPLICAS} others send that series"),
    order.LATE: ("late", "came after a later sample of its series had been scored"),
    order.CONFLICT: ("conflict", "has another value than the first one sent for that time"),
    order.FUTURE: ("future", "is dated more than a year ahead"),
    order.FAILED: ("failed", "was not scored: its batches make the detector fail"),
    order.STRAY: ("future", "is dated far ahead of the samples that followed it"),
}


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """As bytes: NumPy would copy records field by field."""
    return np.concatenate([cells.view(np.uint8) for cells in parts]).view(order.CELL)


class Intake:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self.order, self._framing = catalog, order.Order(catalog.series), Framing(catalog)
        self._replicas = Replicas(catalog)
        self._sources: dict[tuple[str, int], int] = {}
        self._released: list[np.ndarray] = []

    def admit(self, blocks: Sequence[Block], strict: bool = False) -> list[Rejection]:
        """If `strict`, the catalog may raise `Full`, and nothing has then been taken in."""
        blocks = [block for block in blocks if len(block.samples)]
        if not blocks:
            return []
        # Blocks are small, so everything below is done once for all of them.
        pieces = [block.samples for block in blocks]
        sizes = list(map(len, pieces))
        keys = Texts.joined([piece.keys for piece in pieces])
        channels = list(dict.fromkeys(chain.from_iterable(piece.channels for piece in pieces)))
        key_starts = np.cumsum([0] + [len(piece.keys) for piece in pieces[:-1]])
        series = np.concatenate([piece.series for piece in pieces]) + np.repeat(key_starts, sizes)
        channel = np.zeros(len(series), np.int32)
        if len(channels) > 1:
            index_of = {name: index for index, name in enumerate(channels)}
            channel = np.concatenate(
                [np.array([index_of[name] for name in piece.channels])[piece.channel] for piece in pieces]
            )

        cells = np.zeros(len(series), order.CELL)
        for field, column in {"time_ms": "time_ms", "origin": "origin", "kind": "counter"}.items():
            cells[field] = np.concatenate([getattr(piece, column) for piece in pieces])
        value = np.concatenate([piece.value for piece in pieces], dtype=np.float64)
        cells["value"], cells["stale"] = np.where(np.isfinite(value), value, np.nan), value.view(np.int64) == STALE_BITS
        parts = [part for block in blocks for part in block.parts]
        sources = [self._sources.setdefault((part.topic, part.partition), len(self._sources)) for part in parts]
        counts = [part.cells for part in parts]
        cells["source"] = np.repeat(sources, counts)
        cells["sent_ms"] = np.repeat([part.sent_ms for part in parts], counts)
        keys, series = self._replicas.give_rows(cells, keys, channels, series, channel, strict)

        rejections = []
        if (has_no_row := cells["channel"] < 0).any():
            refused = np.flatnonzero(has_no_row & (cells["channel"] != NOT_SERVED) & ~cells["stale"])
            named = [(keys[series[cell]], channels[channel[cell]]) for cell in refused]
            rejections = self._rejections(cells[refused], named)
            cells = cells[~has_no_row]
        return rejections + (self._sort_out(self.order.admit(cells)) if len(cells) else [])

    def release(self, arrived_ms: int = order.NEVER, wait_ms: int = 0) -> list[Rejection]:
        rejections = self._sort_out(self.order.release(arrived_ms, wait_ms))
        self.order.series.rows["doubted"][self._replicas.vacant_series()] = True
        return rejections

    def frames(self) -> Iterator[tuple[np.ndarray, Frame]]:
        """All that has been let through since the last call. Each frame comes after the rows of the channels that are
        rates from there on and were levels before, or the reverse: what has been learned of those is void."""
        released, self._released = self._released, []
        if released:
            yield from self._framing.frames(released[0] if len(released) == 1 else _joined(released))

    def turn_away(self, series: list[int]) -> list[Rejection]:
        """Reject what has been let through of these series."""
        cells = _joined(self._released)
        cells["fate"][np.isin(cells["series"], series)] = order.FAILED
        self._released = []
        return self._sort_out(cells)

    def released_series(self) -> list[int]:
        return (
            np.unique(np.concatenate([cells["series"] for cells in self._released])).tolist() if self._released else []
        )

    def _sort_out(self, cells: np.ndarray) -> list[Rejection]:
        turned_away = cells[np.flatnonzero(cells["fate"])]
        if len(turned_away) < len(cells):
            self._released.append(cells[cells["fate"] == 0] if len(turned_away) else cells)
        names = self.catalog.names
        named = [(names.series[cell["series"]], names.channels[cell["channel"]]) for cell in turned_away]
        return self._rejections(turned_away, named)

    def _rejections(self, cells: np.ndarray, named: list[tuple[bytes, str]]) -> list[Rejection]:
        """One per sample, given each cell's series key and channel name."""
        if not named:
            return []
        fates = np.where(cells["fate"] != 0, cells["fate"], cells["channel"]).tolist()
        places = cells[["time_ms", "source", "origin"]].tolist()
        rows = zip(named, fates, places, cells["value"].tolist(), strict=True)
        sources, rejections = list(self._sources), []
        for (key, fate, (time_ms, source, origin)), sample in groupby(rows, lambda row: (row[0][0], *row[1:3])):
            cause, why = _REASONS[fate]
            series, (topic, partition) = parse_key(key), sources[source]
            values = {channel: value for (_, channel), _, _, value in sample}
            original = {"name": series.name, "labels": series.labels, "timestamp": time_ms, "values": values}
            reason = f"{describe(series.name, series.labels)} at {np.datetime64(time_ms, 'ms')}Z {why}"
            encoded = msgspec.json.encode(original)
            rejections.append(Rejection(cause, reason, topic or None, partition if topic else None, origin, encoded))
        return rejections

    def tables(self) -> dict[str, Table]:
        owners = {"order": self.order.tables(), "framing": self._framing.tables(), "replicas": self._replicas.tables()}
        return {f"{owner}.{name}": table for owner, tables in owners.items() for name, table in tables.items()}

    @property
    def sources(self) -> list[tuple[str, int]]:
        """The input partitions that held cells refer to."""
        return list(self._sources)

    @sources.setter
    def sources(self, sources: list[tuple[str, int]]) -> None:
        self._sources = {(topic, partition): index for index, (topic, partition) in enumerate(sources)}
