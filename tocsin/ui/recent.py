"""The latest scores of all series, in a fixed amount of memory."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from operator import attrgetter

import msgspec
import numpy as np

from stream.events import ChannelScore, ScoreEvent, Scores
from stream.formats.columns import column, flattened, resumed
from stream.ledger import REMEMBERED_ENDINGS, Entry
from stream.samples import series_key
from tocsin.ui.cells import CELL, Lines, grouped
from tocsin.ui.listing import Listing

# When newer scores push them out, this many samples on either side of an alert's start are kept for longer.
AROUND_ALERT_SAMPLES = 200
ALERTS_PER_SERIES = 16


_from_json, _from_msgpack = msgspec.json.Decoder(ScoreEvent).decode, msgspec.msgpack.Decoder(ScoreEvent).decode


def decode_scores(messages: list[bytes | None]) -> Iterator[Scores]:
    """Score events in either format. Other messages are passed over."""

    def decode(message: bytes) -> ScoreEvent:
        return _from_json(message) if message[:1] == b"{" else _from_msgpack(message)

    by_model = defaultdict(list)
    for event in resumed(map(decode, filter(None, messages)), lambda *_: None):
        if event and abs(event.timestamp) < 2**53:
            by_model[event.model].append(event)
    for model, events in by_model.items():
        names, labels, by_channel = (column(events, field) for field in ("name", "labels", "channels"))
        channels, widths = flattened(by_channel)
        cells, _ = flattened(list(map(dict.values, by_channel)))
        yield Scores(
            key=np.fromiter(map(series_key, names, labels), object),
            model=model,
            time_ms=np.array(column(events, "timestamp")),
            score=np.array(column(events, "score")),
            warming_up=np.array(column(events, "warming_up")),
            alerting=np.zeros(len(events), bool),
            first_cell=np.concatenate([[0], np.cumsum(widths)]),
            channel=np.fromiter(channels, object),
            **{field: np.fromiter(map(attrgetter(field), cells), float) for field in ChannelScore.__struct_fields__},
        )


class Ring:
    def __init__(self, capacity: int) -> None:
        self._cells, self._written = np.empty(capacity, CELL), 0
        self._series = np.empty(capacity, np.uint64)  # on their own, they are ten times as quick to search

    def add(self, cells: np.ndarray) -> np.ndarray:
        """Returns the cells that had to go."""
        capacity = len(self._cells)
        surplus, cells = cells[:-capacity], cells[-capacity:]
        turns = self._written + np.arange(len(cells))
        gone = self._cells[turns[turns >= capacity] % capacity]
        self._cells[turns % capacity], self._series[turns % capacity] = cells, cells["series"]
        self._written += len(cells)
        return np.concatenate([gone, surplus])

    def of(self, series: int) -> np.ndarray:
        return self._cells[np.flatnonzero(self._series[: self._written] == series)]


class Recent:
    def __init__(self, listing: Listing, capacity: int) -> None:
        self._listing, self._latest, self._around_alerts = listing, Ring(capacity), Ring(capacity // 4)
        self._starts_ms: OrderedDict[int, deque[int]] = OrderedDict()  # of alerts, by series

    def note_alert(self, entry: Entry) -> None:
        series = int(entry.series, 16)
        starts_ms = self._starts_ms.setdefault(series, deque(maxlen=ALERTS_PER_SERIES))
        if entry.event.started_at not in starts_ms:
            starts_ms.append(entry.event.started_at)
        self._starts_ms.move_to_end(series)
        if len(self._starts_ms) > REMEMBERED_ENDINGS:
            self._starts_ms.popitem(last=False)

    def add(self, scores: Scores) -> None:
        gone = self._latest.add(self._listing.note(scores))
        gone = gone[np.isin(gone["series"], np.fromiter(self._starts_ms, np.uint64))] if len(gone) else gone
        for series, cells in grouped(gone, "series"):
            reach_ms = AROUND_ALERT_SAMPLES * self._listing.step_ms(f"{series:016x}")
            distances_ms = np.abs(cells["time_ms"][:, None] - np.array(self._starts_ms[series], float))
            self._around_alerts.add(cells[distances_ms.min(axis=1) <= reach_ms])

    def of(self, identity: str) -> Lines:
        if (known := self._listing.series.get(identity)) is None:
            return {}
        return known.lines(np.concatenate([ring.of(int(identity, 16)) for ring in (self._around_alerts, self._latest)]))
