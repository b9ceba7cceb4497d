"""Scores and events into .csv, .jsonl or .parquet. A file appears under its name only once it is complete."""

import os
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from detectors.errors import TocsinError
from stream.encode import Encoder
from stream.events import Alert, Incident, Scores
from stream.files.arrays import matches
from stream.files.sources import list_files
from stream.formats.columns import numbered
from stream.samples import parse_key

SUFFIXES = (".csv", ".jsonl", ".parquet")
ROW_GROUP_ROWS = 1 << 17
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
_TEXT = pa.dictionary(pa.int32(), pa.string())
_BAND = [(name, pa.float64()) for name in ("value", "expected", "lower", "upper")]
_CELL = pa.struct([("channel", _TEXT), *_BAND])


def check_outputs(outputs: Iterable[str | Path | None], inputs: Iterable[str | Path] = ()) -> None:
    """Refuse outputs that cannot be written, or that would replace an input or one another."""
    read = [path for path, _ in list_files(list(inputs)) if path.exists()]
    seen = set()
    for output in map(Path, filter(None, outputs)):
        if output.exists() and any(map(output.samefile, read)):
            raise TocsinError(f"{output} is also an input; write to another path")
        if output.resolve() in seen:
            raise TocsinError(f"{output} is given for two outputs")
        seen.add(output.resolve())
        if output.exists() and not (output.is_file() and os.access(output, os.W_OK)):
            raise TocsinError(f"cannot write {output}: it is a folder, a device or read-only")
        try:
            tempfile.TemporaryFile(dir=output.resolve().parent).close()
        except OSError as error:
            raise TocsinError(f"cannot write {output}: {error.strerror}") from None


class _Writer(ABC):
    schema: ClassVar[pa.Schema]

    def __init__(self, path: str | Path) -> None:
        self.kind = Path(path).suffix.lower()
        if self.kind not in SUFFIXES:
            raise TocsinError(f"cannot write {path}: its name must end in {', '.join(SUFFIXES)}")
        check_outputs([path])
        self.path = Path(path).resolve()
        self._partial = self.path.with_name(f".{self.path.name[:100]}.{os.getpid()}.part")
        self._encoder = Encoder("json")
        self._waiting: list[pa.Table] = []

    @classmethod
    def table(cls, batches: Iterable[Any]) -> pa.Table:
        """What a Parquet file of these would be read as."""
        plain = pa.schema(map(_decoded, cls.schema))
        return pa.concat_tables([plain.empty_table(), *(cls._table(events).cast(plain) for events in batches)])

    def __enter__(self) -> Self:
        self._file = self._partial.open("wb")
        if self.kind == ".parquet":
            # Dictionaries and statistics of floats take most of the time, and save nothing.
            texts = [field.name for field in self.schema if field.type == _TEXT]
            self._sink = pyarrow.parquet.ParquetWriter(
                self._file,
                self.schema,
                use_dictionary=[*texts, "channels.list.element.channel"],
                write_statistics=["timestamp"],
                store_schema=False,
            )
        elif self.kind == ".csv":
            self._sink = pyarrow.csv.CSVWriter(self._file, _for_spreadsheets(self.schema.empty_table()).schema)
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        try:
            with self._file:
                if self.kind != ".jsonl":
                    self._flush()
                    self._sink.close()
            if failure is None:
                self._partial.replace(self.path)
        except OSError as error:
            raise self._unwritable(error) from None
        finally:
            self._partial.unlink(missing_ok=True)

    def _write(self, events: Any) -> None:
        try:
            if self.kind == ".jsonl":
                self._file.write(b"\n".join([*self._lines(events), b""]))
            else:
                self._waiting.append(self._table(events))
                if sum(map(len, self._waiting)) >= ROW_GROUP_ROWS or len(self._waiting) > 256:
                    self._flush()
        except OSError as error:
            raise self._unwritable(error) from None

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        if waiting:
            self._sink.write_table(
                pa.concat_tables(map(_for_spreadsheets, waiting) if self.kind == ".csv" else waiting)
            )

    def _unwritable(self, error: OSError) -> TocsinError:
        return TocsinError(f"cannot write {self.path}: {error.strerror or error}")

    @abstractmethod
    def _lines(self, events: Any) -> list[bytes]: ...

    @classmethod
    @abstractmethod
    def _table(cls, events: Any) -> pa.Table: ...


class ScoreWriter(_Writer):
    """One row per sample. Its flat columns describe the channel that is furthest from what was expected."""

    schema = pa.schema(
        [
            *[("name", _TEXT), ("labels", _TEXT), ("timestamp", pa.int64()), ("score", pa.float64())],
            *[("model", _TEXT), ("warming_up", pa.bool_()), ("alerting", pa.bool_())],
            *_CELL,
            ("channels", pa.list_(_CELL)),
        ]
    )

    def write(self, scores: Scores) -> None:
        if len(scores.score):
            self._write(scores)

    def _lines(self, events: Scores) -> list[bytes]:
        return list(self._encoder.scores(events))

    @classmethod
    def _table(cls, events: Scores) -> pa.Table:
        scores = events
        keys, series = numbered(scores.key.tolist())
        parsed = list(map(parse_key, keys))
        names, name = numbered(one.name for one in parsed)
        labels, label = numbered(msgspec.json.encode(one.labels) for one in parsed)
        numbers = scores.value, scores.expected, scores.lower, scores.upper
        cells = pa.StructArray.from_arrays(
            [_coded(*numbered(scores.channel.tolist())), *(pa.array(one, mask=~np.isfinite(one)) for one in numbers)],
            fields=list(_CELL),
        )
        shown = cells if (np.diff(scores.first_cell) == 1).all() else cells.take(_furthest(scores))
        columns = [
            *[_coded(names, name[series]), _coded(labels, label[series]), scores.time_ms, scores.score],
            *[_coded([scores.model], np.zeros(len(series), np.int32)), scores.warming_up, scores.alerting],
            *shown.flatten(),
            pa.ListArray.from_arrays(scores.first_cell.astype(np.int32), cells),
        ]
        return pa.table(columns, schema=cls.schema)


class _EventWriter(_Writer):
    """One row per event. Its lists and its labels are JSON."""

    def write(self, events: Sequence[Alert | Incident]) -> None:
        if events:
            self._write(events)

    def _lines(self, events: Sequence[Alert | Incident]) -> list[bytes]:
        return list(map(self._encoder.event, events))

    @classmethod
    def _table(cls, events: Sequence[Alert | Incident]) -> pa.Table:
        rows = list(map(msgspec.structs.asdict, events))
        for row in rows:
            row |= {key: msgspec.json.encode(value) for key, value in row.items() if isinstance(value, dict | list)}
        return pa.Table.from_pylist(rows, cls.schema)


class AlertWriter(_EventWriter):
    schema = pa.schema(
        [
            *[(name, pa.string()) for name in ("id", "name", "labels", "state", "kind")],
            *[(name, pa.int64()) for name in ("started_at", "fired_at", "ended_at")],
            *[("end_reason", pa.string()), ("peak_score", pa.float64())],
            *[(name, pa.string()) for name in ("model", "channels", "summary", "severity", "runbook")],
            ("full_at", pa.int64()),
        ]
    )


class IncidentWriter(_EventWriter):
    schema = pa.schema(
        [
            *[(name, pa.string()) for name in ("id", "state")],
            *[(name, pa.int64()) for name in ("started_at", "fired_at", "updated_at", "ended_at")],
            *[(name, pa.string()) for name in ("end_reason", "labels", "series")],
            ("series_count", pa.int64()),
            *[(name, pa.string()) for name in ("severity", "runbook", "summary")],
        ]
    )


def _decoded(field: pa.Field) -> pa.Field:
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(pa.struct(map(_decoded, field.type.value_type))))
    return field.with_type(pa.string()) if field.type == _TEXT else field


def _coded(distinct: list[Any], indexes: np.ndarray) -> pa.Array:
    return pa.DictionaryArray.from_arrays(indexes, pa.array(distinct, pa.string()))


def _furthest(scores: Scores) -> pa.Array:
    """Each sample's cell that is most band-widths from its expected value."""
    widths = np.diff(scores.first_cell)
    with np.errstate(all="ignore"):
        distance = np.abs(scores.value - scores.expected) / (scores.upper - scores.lower)
    distance = np.where(np.isnan(distance), np.isfinite(scores.value) - 2, distance)
    starts, filled = scores.first_cell[:-1], widths > 0
    peak = np.repeat(np.maximum.reduceat(distance, starts[filled]), widths[filled])
    at_peak = np.append(np.flatnonzero(distance == peak), len(distance))
    return pa.array(at_peak[np.searchsorted(at_peak, starts)], mask=~filled)


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    """Flat columns only, with no text that a spreadsheet would run as a formula or that a terminal would obey."""

    def inert(text: pa.Array) -> pa.Array:
        if matches(text, _CONTROL).any():
            # As JSON spells them, since some of the columns hold JSON.
            spelled = [
                one and re.sub(_CONTROL, lambda found: f"\\u{ord(found[0]):04x}", one) for one in text.to_pylist()
            ]
            text = pa.array(spelled, pa.string())
        # Also after a semicolon or line break: where those separate cells, a new cell would start there.
        return pc.replace_substring_regex(text, r"(^|[;\t\n])([\s\"]*[=+\-@])", r"\1'\2")

    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.type == _TEXT:
            chunks = [inert(chunk.dictionary).take(chunk.indices) for chunk in column.chunks]
            columns[name] = pa.chunked_array(chunks, pa.string())
        elif not pa.types.is_list(column.type):
            columns[name] = inert(column.combine_chunks()) if column.type == pa.string() else column
    return pa.table(columns)
