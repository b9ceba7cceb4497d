"""The one reader of metrics files, for every command that takes them."""

import codecs
import csv
import io
import lzma
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from detectors.errors import TocsinError
from stream.files.frames import as_frame
from stream.files.kinds.binary import block_rows, read_batches
from stream.files.options import FileOptions
from stream.files.ordering import in_time_order
from stream.files.sources import Source, list_files, opened
from stream.files.table import Habits, Table
from stream.files.values.dates import ORDERS
from stream.formats.times import UNIT_MS
from stream.samples import Samples

# Each kind's reader, and what its content starts with. The first that matches is taken.
KINDS = {
    "parquet": ("binary:read_parquet", r"PAR1[\x15\x00]"),
    "npy": ("binary:read_npy", r"\x93NUMPY"),
    "workbook": ("workbooks:read_workbook", r"PK\x03\x04|\xd0\xcf\x11\xe0"),
    "json": ("json_files:read_json", r"\s*(?:(?://|```).*\s*)?(?:\{\s*[\"}]|\[\s*(?:[{\[\]]|-?\d|null|NaN))"),
    "influx": (
        "record_files:read_line_protocol",
        r"(?:\s*+(?:#|CREATE DATABASE).*+)*+\s*+(?:[^\s,\\\"]|\\.)++(?:,(?:[^\s,=\\]|\\.)++=(?:[^\s,\\]|\\.)++)*+"
        r" +(?:[^\s,=\\]|\\.)++=(?:[-+\d.\"]|[tTfF])",
    ),
    "csv": ("delimited:read_delimited", ""),
}
# Reading takes most of the reader's time, but far less than what is done with the samples.
READING_SHARE = 0.1

Paths = Sequence[str | Path]
Note = Callable[[str], None]
_DEFAULTS = FileOptions()


def read(
    paths: Paths,
    options: FileOptions = _DEFAULTS,
    on_note: Note | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> Iterator[Samples]:
    """The samples of files, folders and `-` (standard input), in chunks of bounded size.

    They are ordered by time, then series, then place in the files, and no instant is split over two chunks. Every file
    is parsed before the first chunk comes, so a fault in any of them stops the work before it begins.
    """
    progress = on_progress or (lambda _: None)
    parts = _parsed(paths, options, on_note, lambda fraction: progress(READING_SHARE * fraction))
    for chunk, fraction in _ordered(parts):
        yield chunk
        progress(READING_SHARE + (1 - READING_SHARE) * fraction)


class FrameReader:
    """Reads tables in memory as it would Parquet files. Those of one name are taken for parts of one table."""

    def __init__(self, options: FileOptions, habits: dict[str, Habits] | None = None) -> None:
        _check(options)
        self.options, self.habits, self._layouts = options, habits or {}, set[str]()

    def read(self, data: Any, name: str, on_note: Note) -> Iterator[Samples]:
        """In the order of `read`. After a fault, the next part is read as if this one had not come."""
        return (chunk for chunk, _ in _ordered(self._parsed(data, name, on_note)))

    def _parsed(self, data: Any, name: str, on_note: Note) -> Iterator[Samples]:
        source = Source(Path(name), name, replace(self.options, name=name), io.BytesIO(), on_note, self._layouts)
        try:
            frame = as_frame(data)
            table, rows, step = Table(source, named=frame.named), frame.table, block_rows(frame.table.num_columns)
            if name in self.habits:
                table.resume(self.habits[name])
            elif frame.time and not self.options.time_column:
                table.roles.time = [frame.time]
            blocks = (rows.slice(start, step).combine_chunks() for start in range(0, len(rows), step))
            yield from read_batches(table, (batch for block in blocks for batch in block.to_batches()))
        except (ValueError, pa.ArrowException) as error:
            raise TocsinError(f"cannot read {name}: {error}") from None
        source.report()
        if len(rows):
            self.habits[name] = table.habits()


def read_labels(
    paths: Paths, options: FileOptions = _DEFAULTS
) -> dict[bytes, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """By series key, and in time order: each row's time, whether it is anomalous, and whether it is a test row.

    Without a `split` column every row is a test row.
    """
    pieces = defaultdict(list)
    for chunk, _ in _ordered(_parsed(paths, options, None, lambda _: None, want_labels=True)):
        series, time_ms, flags = chunk.series[::2], chunk.time_ms[::2], chunk.value.reshape(-1, 2) > 0
        order = np.argsort(series, kind="stable")
        for key, rows in zip(chunk.keys, np.split(order, np.cumsum(np.bincount(series))[:-1]), strict=True):
            pieces[key].append((time_ms[rows], flags[rows, 0], flags[rows, 1]))
    return {key: tuple(map(np.concatenate, zip(*parts, strict=True))) for key, parts in pieces.items()}  # type: ignore[misc]


def _ordered(parts: Iterator[Samples]) -> Iterator[tuple[Samples, float]]:
    try:
        yield from in_time_order(parts)
    except OSError as error:
        raise TocsinError(
            f"cannot keep samples in a temporary file: {error.strerror}; TMPDIR sets the folder"
        ) from None


def _parsed(
    paths: Paths,
    options: FileOptions,
    on_note: Note | None,
    progress: Callable[[float], None],
    want_labels: bool = False,
) -> Iterator[Samples]:
    _check(options)
    note = on_note or (lambda _: None)
    files, empty = list_files(paths, note), []
    layouts: set[str] = set()
    for index, (path, name) in enumerate(files):
        try:
            with opened(path) as raw:
                source, cells = Source(path, name, options, raw, note, layouts, want_labels), 0
                for part in resolve_name(f"stream.files.kinds.{KINDS[options.format or _kind(source)][0]}")(source):
                    cells += len(part)
                    yield part
                    progress((index + source.fraction()) / len(files))
        except UnicodeError:
            message = f"{path} is not {source.encoding} text throughout; give --encoding, such as cp1252 or utf-16-be"
            raise TocsinError(message) from None
        except (OSError, EOFError, ValueError, pa.ArrowException, *_UNPACKING_ERRORS) as error:
            raise TocsinError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
        source.report()
        if not cells:
            empty.append(source)
            if len(files) > 1:
                source.note("holds no numbers to score")
    if empty and len(empty) == len(files):
        raise empty[0].error("found no rows of numbers; if it has some, see --channels, --delimiter and --format")


_UNPACKING_ERRORS = (zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError, csv.Error)


def _kind(source: Source) -> str:
    start = source.unpacked().read(8).decode("latin-1")
    if not any(re.match(KINDS[kind][1], start) for kind in ("parquet", "npy", "workbook")):
        start = source.text().read(1 << 16)
        if start[:100].count("\0") > 10:
            raise UnicodeError
        if re.match(r"(?i)\s*<(?:\?xml|!doctype|html|table)\b", start):
            raise source.error(
                "it is HTML or XML, whatever its name; open it in a spreadsheet and save it as .xlsx or CSV"
            )
    return next(kind for kind, (_, signature) in KINDS.items() if re.match(signature, start))


def _check(options: FileOptions) -> None:
    formats = (*UNIT_MS, "excel", *ORDERS)
    if options.format not in (None, *KINDS):
        raise TocsinError(f"--format is one of {', '.join(KINDS)}")
    if options.time_format not in (None, *formats) and "%" not in str(options.time_format):
        raise TocsinError(f"--time-format is one of {', '.join(formats)}, or a pattern such as %d.%m.%Y")
    if options.decimal not in (None, ".", ","):
        raise TocsinError("--decimal is . or ,")
    if options.delimiter is not None and not re.fullmatch(r"tab|space|\\t|[\t !#-~]", options.delimiter):
        raise TocsinError("--delimiter is one ASCII character other than a quote, or `tab` or `space`")
    if (options.skip_lines or 0) < 0:
        raise TocsinError("--skip-lines is at least 0")
    try:
        "".encode(codecs.lookup(options.encoding or "utf-8").name)
    except LookupError:
        raise TocsinError(f"--encoding: {options.encoding} is not a known text encoding") from None
    try:
        ZoneInfo(options.zone or "UTC")
    except LookupError, ValueError, OSError:
        raise TocsinError(f"--zone: {options.zone} is not a zone such as Europe/Oslo or UTC") from None
