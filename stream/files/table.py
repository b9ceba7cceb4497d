"""Blocks of a table, from whatever kind of file, into samples."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detectors.time_units import MINUTE_MS
from stream.files.arrays import Columns, Place, among, as_text, combined_codes, shown
from stream.files.roles.assignment import Roles
from stream.files.roles.rows import sample_rows
from stream.files.sources import Source
from stream.files.values.dates import Parsed, Times, joined
from stream.files.values.numbers import Numbers
from stream.files.values.readings import Readings, Streams
from stream.files.values.zones import zone_statements
from stream.formats.base import MAX_NAME_CHARACTERS, Fault, Keys
from stream.formats.columns import compacted, numbered
from stream.samples import MAX_CHANNELS, Samples
from stream.texts import Texts

_NORMAL, _ANOMALOUS = ("normal", "ok", "good", "n", "f"), ("anomaly", "anomalous", "abnormal", "attack", "y", "t")
_NOT_ROLES = ("source", "numbers", "named")


class Habits(msgspec.Struct):
    """What a table's rows so far have settled about reading the next ones. Saved scorers hold it."""

    roles: dict[str, Any]
    rows: int
    minutes: list[tuple[Any, int]]
    time_format: str | None
    repeated_hours: list[tuple[Any, tuple[float, bool]]]
    decimal: str | None
    units: dict[str, str]
    marks: list[Any]


class Table:
    def __init__(self, source: Source, *, named: bool = True, point_is_usual: bool = True) -> None:
        self.source = source
        self.numbers = Numbers(source, point_is_usual)
        self.times = Times(source, self.numbers)
        self.roles = Roles(source, self.numbers, named)
        self.readings = Readings(source, self.numbers)
        self.titles: Sequence[str] = ()  # lines above the data
        self.units: Sequence[list[str]] = ()  # rows under the header
        self._keys = Keys(lambda texts: (texts[0], dict(zip(self.roles.labels, texts[1:], strict=True))))
        self._rows = 0
        self._minutes: dict[Any, int] = {}

    def habits(self) -> Habits:
        roles = {name: copy(value) for name, value in vars(self.roles).items() if name not in _NOT_ROLES}
        return Habits(
            roles=roles,
            rows=self._rows,
            minutes=list(self._minutes.items()),
            time_format=self.times.format,
            repeated_hours=list(self.times.clock.repeated_hours.items()),
            decimal=self.numbers.decimal,
            units=dict(self.numbers.units),
            marks=list(self.readings.marks.known),
        )

    def resume(self, habits: Habits) -> None:
        """Go on where another reader of this table left off."""
        vars(self.roles).update({name: copy(value) for name, value in habits.roles.items()})
        self._rows, self._minutes = habits.rows, dict(_hashable(habits.minutes))
        self.times.format = habits.time_format
        self.times.heed(self.roles.time)
        self.times.clock.repeated_hours = dict(_hashable(habits.repeated_hours))
        self.numbers.decimal, self.numbers.units = habits.decimal, dict(habits.units)
        self.readings.marks.known = set(_hashable(habits.marks))

    def samples(self, columns: Columns, place: Place) -> Samples:
        """The next rows of the table, of which there is at least one."""
        roles, rows = self.roles, len(next(iter(columns.values())))
        columns = {name: _plain(column) for name, column in columns.items()}
        parsed = self._read_roles_and_times(columns, rows, place)
        is_sample = sample_rows(roles, columns, parsed[0], place) if roles.time else np.ones(rows, bool)

        keys, series = self._series(columns, rows)
        stems, stem = self._channel_stems(columns, rows)
        streams = Streams(
            combined_codes([pa.array(series), pa.array(stem)], rows) if stems else series,
            lambda row: (keys[series[row]], stems[stem[row]] if stems else ""),
        )
        if self.source.want_labels:
            names, values, kept = self._truth(columns, is_sample, place)
        else:
            values, kept = self.readings.read(
                {name: columns[name] for name in roles.channels}, is_sample, streams, place
            )
            is_lone = not roles.named and len(columns) == len(roles.time) + 1
            names = ["value" if is_lone or not name else name for name in roles.channels]
        channels, channel = names, np.broadcast_to(np.arange(len(names), dtype=np.int32), values.shape)
        if stems:
            suffixes = [""] if len(names) == 1 else [f".{name}" for name in names]
            channels = [one + suffix for one in stems for suffix in suffixes]
            channel = stem[:, None] * len(names) + channel
        if max(map(len, channels), default=0) > MAX_NAME_CHARACTERS:
            raise self.source.error(f"a channel's name has over {MAX_NAME_CHARACTERS} characters")

        time_ms = self.times.in_utc(parsed, streams.key_of) if roles.time else self._by_the_minute(streams)
        if not roles.time and len(names) > 1:
            kept &= ~np.isnan(values).all(axis=1, keepdims=True)
        faulty = np.array([type(key) is Fault for key in keys])[series] & ~np.isnan(values).all(axis=1)
        self.source.refuse_rows(faulty, lambda row: keys[series[row]].reason, place)
        kept &= (is_sample & np.array([type(key) is bytes for key in keys])[series])[:, None]

        row = np.repeat(np.arange(rows), kept.sum(axis=1))
        used_keys, cell_series = compacted(keys, series[row])
        used_channels, cell_channel = compacted(channels, channel[kept])
        origin, self._rows = row + self._rows, self._rows + rows
        cell_ms, counter = time_ms[row].astype(np.int64), np.zeros(len(row), bool)
        return Samples(
            Texts.of(used_keys), used_channels, cell_series, cell_channel, cell_ms, values[kept], counter, origin
        )

    def _read_roles_and_times(self, columns: Columns, rows: int, place: Place) -> Parsed:
        """These go together: the roles name the time column, and the times tell a label from a status."""
        roles = self.roles
        if changed := roles.assign(columns):
            self._check_roles()
        if not self._rows:
            self.times.heed(self._about_times(list(columns)))
        absent = pa.nulls(rows, pa.string())
        for name in (*roles.time, *roles.labels, *roles.channels, roles.name, roles.channel, roles.truth, roles.split):
            if name is not None:
                columns.setdefault(name, absent)
        numeric_time = [name for name in roles.time if self.times.is_numeric(columns[name])]
        self.numbers.settle([columns[name] for name in roles.channels + numeric_time], place)
        parsed: Parsed = np.full(rows, np.nan), False
        if roles.time:
            parsed = self.times.parse(joined([columns[name] for name in roles.time]), place)
        if roles.zone:
            parsed = self.times.by_zone_column(parsed, columns.get(roles.zone, absent))
        if changed:
            if roles.time:
                roles.separate_statuses(columns, parsed[0])
            self.source.describe(roles.describe(columns))
        return parsed

    def _about_times(self, names: list[str]) -> list[str]:
        """The text above the data that may state a zone, nearest first."""
        positions = [at for at, name in enumerate(names) if name in self.roles.time]
        units = [cells[at] for cells in self.units for at in positions if at < len(cells)]
        return [*self.roles.time, *units, *zone_statements(self.titles)]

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
        texts = [pc.utf8_normalize(as_text(column.take(example)), "NFC").to_pylist() for column in naming]
        if not named_by:
            texts.insert(0, [self.source.options.name or self.source.name] * len(example))
        keys, series = numbered(self._keys.of(zip(*texts, strict=True)))
        return keys, series[codes]

    def _channel_stems(self, columns: Columns, rows: int) -> tuple[list[str], np.ndarray]:
        """What the channel column holds, if there is one, and each row's index into that."""
        if not self.roles.channel or self.source.want_labels:
            return [], np.zeros(rows, np.int32)
        coded = as_text(columns[self.roles.channel]).fill_null("value").dictionary_encode()
        return coded.dictionary.to_pylist(), coded.indices.to_numpy()

    def _truth(self, columns: Columns, is_sample: np.ndarray, place: Place) -> tuple[list[str], np.ndarray, np.ndarray]:
        rows = len(is_sample)
        truth, is_test = columns[str(self.roles.truth)], np.ones(rows, bool)
        label, bad = self.numbers.parse("", truth)
        if bad.any():
            label = np.where(among(as_text(truth), _ANOMALOUS), 1, label)
            bad &= is_sample & ~among(as_text(truth), _NORMAL + _ANOMALOUS)
            self.source.refuse_rows(bad, lambda row: f"the label {shown(truth, row)} is not 0 or 1", place)
        if self.roles.split:
            is_test = among(as_text(columns[self.roles.split]), ("test", "testing", "1", "true"))
        return ["label", "is_test"], np.column_stack([np.abs(label) > 0, is_test]) * 1.0, np.ones((rows, 2), bool)

    def _by_the_minute(self, streams: Streams) -> np.ndarray:
        order = np.argsort(streams.codes, kind="stable")
        minutes = np.empty(len(order))
        for rows in np.split(order, np.flatnonzero(np.diff(streams.codes[order])) + 1):
            start = self._minutes.get(stream := streams.key_of(rows[0]), 0)
            minutes[rows], self._minutes[stream] = start + np.arange(len(rows)), start + len(rows)
        return minutes * MINUTE_MS


def _hashable(saved: Any) -> Any:
    return tuple(map(_hashable, saved)) if isinstance(saved, list | tuple) else saved


def _plain(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = _plain(column.dictionary).take(column.indices)
    is_text = pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type)
    return column.cast(pa.string()) if is_text or pa.types.is_null(column.type) else column
