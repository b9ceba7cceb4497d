"""Blocks of a table, from whatever kind of file, into samples."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream.files.dates import MINUTE_MS, Times
from stream.files.numbers import Numbers, among, mask, shown
from stream.files.roles import Roles, combined_codes
from stream.files.sources import Source
from stream.formats.base import MAX_NAME_CHARACTERS, Fault, Keys
from stream.formats.columns import compacted, numbered
from stream.samples import MAX_CHANNELS, Samples
from stream.texts import Texts

Columns = dict[str, pa.Array]
Place = Callable[[int], str]  # a row of the block, as the user would find it: "line 7"
_NORMAL, _ANOMALOUS = ("normal", "ok", "good", "n", "f"), ("anomaly", "anomalous", "abnormal", "attack", "y", "t")


def made_up_names(count: int) -> list[str]:
    return ["value"] if count == 1 else [f"c{index:02}" for index in range(count)]


class Table:
    def __init__(self, source: Source, *, named: bool = True, point_is_usual: bool = True) -> None:
        self.source = source
        self.numbers = Numbers(source, point_is_usual)
        self.times = Times(source, self.numbers)
        self.roles = Roles(source, self.numbers, named)
        self.mixed_values = False  # text among the values is expected, and passed over
        self._keys = Keys(lambda texts: (texts[0], dict(zip(self.roles.labels, texts[1:], strict=True))))
        self._rows = 0
        self._minutes: dict[Any, int] = {}

    def samples(self, columns: Columns, place: Place) -> Samples:
        """The next rows of the table, of which there is at least one."""
        roles, rows = self.roles, len(next(iter(columns.values())))
        columns = {name: _plain(column) for name, column in columns.items()}
        if roles.assign(columns):
            self.source.describe(roles.describe(columns))
            self._check_roles()
        absent = pa.nulls(rows, pa.string())
        for name in (*roles.time, *roles.labels, *roles.channels, roles.name, roles.channel, roles.truth, roles.split):
            if name is not None:
                columns.setdefault(name, absent)
        numeric_time = [name for name in roles.time if self.times.is_numeric(columns[name])]
        self.numbers.settle([columns[name] for name in roles.channels + numeric_time], place)

        keys, series = self._series(columns, rows)
        names, values, kept = (
            self._truth(columns, rows, place) if self.source.want_labels else self._values(columns, rows, place)
        )
        channels, channel = names, np.broadcast_to(np.arange(len(names), dtype=np.int32), values.shape)
        row_channel = np.zeros(rows, np.int32)
        if roles.channel and not self.source.want_labels:
            coded = _text(columns[roles.channel]).fill_null("value").dictionary_encode()
            row_channel = coded.indices.to_numpy()
            suffixes = [""] if len(names) == 1 else [f".{name}" for name in names]
            channels = [stem + suffix for stem in coded.dictionary.to_pylist() for suffix in suffixes]
            channel = row_channel[:, None] * len(names) + channel
        if max(map(len, channels), default=0) > MAX_NAME_CHARACTERS:
            raise self.source.error(f"a channel's name has over {MAX_NAME_CHARACTERS} characters")

        def stream_of(row: int) -> tuple[Any, str]:
            return keys[series[row]], channels[channel[row, 0]] if roles.channel and names else ""

        if roles.time:
            time_ms = self._times(columns, values, place, stream_of)
        else:
            time_ms = self._by_the_minute(series.astype(np.int64) * rows + row_channel, stream_of)
            if len(names) > 1:
                kept &= ~np.isnan(values).all(axis=1, keepdims=True)
        faulty = np.array([type(key) is Fault for key in keys])[series] & ~np.isnan(values).all(axis=1)
        self.source.refuse_rows(faulty, lambda row: keys[series[row]].reason, place)
        kept &= (~np.isnan(time_ms) & np.array([type(key) is bytes for key in keys])[series])[:, None]

        row = np.repeat(np.arange(rows), kept.sum(axis=1))
        used_keys, cell_series = compacted(keys, series[row])
        used_channels, cell_channel = compacted(channels, channel[kept])
        origin, self._rows = row + self._rows, self._rows + rows
        cell_ms, counter = time_ms[row].astype(np.int64), np.zeros(len(row), bool)
        return Samples(
            Texts.of(used_keys), used_channels, cell_series, cell_channel, cell_ms, values[kept], counter, origin
        )

    def _check_roles(self) -> None:
        if len(self.roles.channels) > MAX_CHANNELS:
            message = f"{len(self.roles.channels)} numeric columns, and a series has at most {MAX_CHANNELS} channels"
            raise self.source.error(f"{message}; choose some with --channels")
        if self.source.want_labels and self.roles.truth is None:
            raise self.source.error("no column is named like `label` or `anomaly`; name one with --label-column")

    def _series(self, columns: Columns, rows: int) -> tuple[list[Any], np.ndarray]:
        named_by = [self.roles.name] if self.roles.name else []
        naming = [columns[name] for name in named_by + self.roles.labels]
        codes = combined_codes(naming, rows)
        example = np.zeros(codes.max() + 1, np.int64)
        example[codes] = np.arange(rows)
        texts = [pc.utf8_normalize(_text(column.take(example)), "NFC").to_pylist() for column in naming]
        if not named_by:
            texts.insert(0, [self.source.options.name or self.source.name] * len(example))
        keys, series = numbered(self._keys.of(zip(*texts, strict=True)))
        return keys, series[codes]

    def _values(self, columns: Columns, rows: int, place: Place) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The channels' names, their values by row and channel, and which of those cells to keep."""
        names = list(self.roles.channels)
        values, bad = np.empty((len(names), rows)), np.empty((len(names), rows), bool)
        for index, name in enumerate(names):
            values[index], bad[index] = self.numbers.parse(name, columns[name])

        def message(row: int) -> str:
            name = names[bad[:, row].argmax()]
            advice = "--missing TEXT marks a gap, --decimal sets the decimal mark, --labels or --ignore take the column"
            return f"{shown(columns[name], row)} in column {name!r} is not a number like those before it; {advice}"

        if not self.mixed_values:
            self.source.refuse_rows(np.asarray(bad.any(axis=0)), message, place)
        is_lone = not self.roles.named and len(columns) == len(self.roles.time) + 1
        return ["value" if is_lone or not name else name for name in names], values.T, ~bad.T

    def _truth(self, columns: Columns, rows: int, place: Place) -> tuple[list[str], np.ndarray, np.ndarray]:
        truth, is_test = columns[str(self.roles.truth)], np.ones(rows, bool)
        label, bad = self.numbers.parse("", truth)
        if bad.any():
            label = np.where(among(_text(truth), _ANOMALOUS), 1, label)
            bad &= ~among(_text(truth), _NORMAL + _ANOMALOUS)
            self.source.refuse_rows(bad, lambda row: f"the label {shown(truth, row)} is not 0 or 1", place)
        if self.roles.split:
            is_test = among(_text(columns[self.roles.split]), ("test", "testing", "1", "true"))
        return ["label", "is_test"], np.column_stack([np.abs(label) > 0, is_test]) * 1.0, np.ones((rows, 2), bool)

    def _times(self, columns: Columns, values: np.ndarray, place: Place, stream_of: Callable[[int], Any]) -> np.ndarray:
        parts = [columns[name] for name in self.roles.time]
        column = parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*map(_text, parts), " ")
        time_ms = self.times.parse(column, place, stream_of)
        if (bad := np.isnan(time_ms)).any():
            written = mask(_text(column).is_valid()) if column.type == pa.string() else mask(column.is_valid())
            if not self.source.want_labels:
                written = written | ~np.isnan(values).all(axis=1)
            advice = "--time-format and --zone say how to read it, --time-column chooses another column or none"
            message = f"in column {self.roles.time[0]!r} is not a time; {advice}"
            self.source.refuse_rows(bad & written, lambda row: f"{shown(column, row)} {message}", place)
        return time_ms

    def _by_the_minute(self, streams: np.ndarray, stream_of: Callable[[int], Any]) -> np.ndarray:
        order = np.argsort(streams, kind="stable")
        minutes = np.empty(len(streams))
        for rows in np.split(order, np.flatnonzero(np.diff(streams[order])) + 1):
            start = self._minutes.get(stream := stream_of(rows[0]), 0)
            minutes[rows], self._minutes[stream] = start + np.arange(len(rows)), start + len(rows)
        return minutes * MINUTE_MS


def _plain(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    is_text = pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type)
    return column.cast(pa.string()) if is_text or pa.types.is_null(column.type) else column


def _text(column: pa.Array) -> pa.Array:
    """Trimmed, and null where empty."""
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.equal(text, ""), None, text)
