"""CSV and its relatives, with InfluxDB's annotated CSV."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from stream.files.dates import CLOCK, DATE
from stream.files.numbers import FALSE, MISSING, NUMBER, TRUE, among, matches
from stream.files.roles import is_time_name, unique_names
from stream.files.sources import MAX_LINE_CHARACTERS, Source
from stream.files.table import Table, made_up_names
from stream.samples import Samples

SNIFFED_ROWS, SNIFFED_CHARACTERS = 100, 1 << 18
MAX_COLUMNS = 20_000
_DELIMITERS = ("\t", ";", "|", ",", " ")  # the earlier wins a tie
_ONE_COLUMN = "\x1f"
_INFLUX_HEADER = re.compile(r'(?m)^((?:"?#.*\n){0,3}(?:"")?[,;\t] ?"?result"?[,;\t] ?"?table\b.*\n)')

csv.field_size_limit(MAX_LINE_CHARACTERS)


class Row(NamedTuple):
    line: int  # where it starts, counted from 0 within its text
    cells: list[str]


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    header: str | None  # its line, which repeats in files that were joined end to end
    first_line: int  # of the data, counted from 0


def read_delimited(source: Source) -> Iterator[Samples]:
    blocks = source.blocks(quote='"')
    _, first = next(blocks, (1, ""))
    if _INFLUX_HEADER.search(first[:SNIFFED_CHARACTERS]):
        yield from _read_influx(source, chain([(1, first)], blocks))
    elif layout := _find_layout(source, first):
        table = Table(source, named=layout.header is not None, point_is_usual=layout.delimiter != ";")
        for line, text in chain([(1 + layout.first_line, _after(first, layout.first_line))], blocks):
            yield from _read_block(table, layout, line, text)


def _read_block(table: Table, layout: Layout, line: int, text: str) -> Iterator[Samples]:
    if layout.header and layout.header in text:
        text = re.sub(rf"(?m)^\ufeff?{re.escape(layout.header)}$", "", text)
    width = len(layout.names)
    if layout.delimiter == " " and ("  " in text or " \n" in text or "\n " in text or "\t" in text or text[:1] == " "):
        text = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))

    @cache
    def rows() -> list[Row]:
        found = _rows(text, layout.delimiter)
        return [row for row in found if len(row.cells) == width or not _is_remark(row.cells)]

    def place(row: int) -> str:
        return f"line {line + rows()[min(row, len(rows()) - 1)].line}"

    try:
        # Arrow takes `a, "b"` for a cell with quotes in it.
        if layout.delimiter + ' "' in text or (width == 1 and "#" in text):
            raise pa.ArrowInvalid
        columns = _parse_quickly(text, layout.delimiter, width)
    except pa.ArrowInvalid:
        for row in rows():
            if any(map(str.strip, row.cells[width:])):
                message = f"the row has {len(row.cells)} cells, but the table has {width} columns"
                table.source.refuse(f"{message}; see --delimiter and --skip-lines", f"line {line + row.line}")
                row.cells.clear()
        cells = islice(zip_longest([None] * width, *(row.cells for row in rows())), width)
        columns = [pa.array([cell or None for cell in column[1:]], pa.string()) for column in cells]
    if len(columns[0]):
        yield table.samples(dict(zip(layout.names, columns, strict=True)), place)


def _parse_quickly(text: str, delimiter: str, width: int) -> list[pa.Array]:
    content, names = text.encode(), list(map(str, range(width)))
    parsed = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True, check_utf8=False
        ),
    )
    return [column.combine_chunks() for column in parsed.columns]


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 0
    for cells in reader:
        if cells:
            yield Row(line, cells)
        line = reader.line_num


def _is_remark(cells: list[str]) -> bool:
    first = cells[0].strip()
    return (first.startswith("#") and first.lower() not in MISSING) or not any(cell.strip(" \t\x1a") for cell in cells)


def _after(text: str, lines: int) -> str:
    parts = text.split("\n", lines)
    return parts[lines] if len(parts) > lines else ""


class _Trial:
    """The start of a file as one delimiter would cut it."""

    def __init__(self, text: str, delimiter: str) -> None:
        self.delimiter = delimiter
        if delimiter == " ":
            text = re.sub(r"(?m)^[ \t]+|(?<![ \t])[ \t]+$", "", text).replace("\t", " ")
        rows = (Row(row.line, [cell.strip() for cell in row.cells]) for row in _rows(text, delimiter))
        self.rows = list(islice((row for row in rows if any(row.cells)), SNIFFED_ROWS))
        cells = pa.array(list({cell for row in self.rows for cell in row.cells}), pa.string())
        self.dates = set(cells.filter(matches(cells, DATE)).to_pylist())
        is_value = (matches(cells, NUMBER) & ~matches(cells, ",$")) | matches(cells, CLOCK) | among(cells, TRUE + FALSE)
        self.values = self.dates | set(cells.filter(is_value).to_pylist())
        self.with_values = [row for row in self.rows if not self.values.isdisjoint(row.cells)]
        # The right delimiter leaves the most text in cells that are numbers or times.
        self.fit = sum(len(cell) + 1 for row in self.rows for cell in row.cells if cell in self.values)
        if delimiter != _ONE_COLUMN and all(len(row.cells) == 1 for row in self.rows[len(self.rows) // 2 :]):
            self.fit = -1

    def words(self, row: Row) -> list[int]:
        return [at for at, cell in enumerate(row.cells) if cell not in self.values and cell.lower() not in MISSING]


def _find_layout(source: Source, text: str) -> Layout | None:
    options, skipped = source.options, source.options.skip_lines or 0
    start = _after(text, skipped)
    start = start[: start.find("\n", SNIFFED_CHARACTERS) + 1 or None]
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(options.delimiter or "", options.delimiter)
    if stated := re.match(r'"?sep=(.)"?\n', start):
        delimiter, skipped, start = delimiter or stated[1], skipped + 1, start[stated.end() :]
    candidates = [one for one in _DELIMITERS if one in start] + [_ONE_COLUMN]
    if options.decimal == "," and "," in candidates:
        candidates.append(candidates.pop(candidates.index(",")))
    candidates = [delimiter] if delimiter else candidates
    if max(line.count(one) for line in start.split("\n") for one in candidates) > MAX_COLUMNS:
        raise source.error(f"a line has over {MAX_COLUMNS:,} columns; if not, give --delimiter")
    trial = max((_Trial(start, one) for one in candidates), key=lambda one: one.fit)
    if not trial.rows:
        return None
    header, first = _find_header(source, trial)
    data = [row for row in trial.rows if row.line >= first and not _is_remark(row.cells)] or trial.rows
    width = Counter(len(row.cells) for row in data).most_common(1)[0][0]
    if not header:
        if first and trial.delimiter == "," and width == 2 and not delimiter and len(trial.rows[0].cells) == 1:
            value = ",".join(data[0].cells)
            if all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(row.cells)) for row in data):
                message = f"{value!r} could be one number or two; give --decimal , or --delimiter ,"
                raise source.error(message, f"line {skipped + data[0].line + 1}")
        return Layout(trial.delimiter, made_up_names(width), None, skipped + first)
    names = [header.cells[0].removeprefix("#").strip() or header.cells[0], *header.cells[1:]]
    if trial.delimiter == " " and names[0] == "#" and len(names) > width:
        del names[0]
    if trial.delimiter == " " and len(names) == width - 1 and data[0].cells[0] in trial.dates:
        names.insert(1, "time of day")
    if width == len(names) + 1 and not any(any(row.cells[len(names) :]) for row in data):
        names.append("")  # each row ends in a delimiter
    return Layout(trial.delimiter, unique_names(names), start.split("\n")[header.line], skipped + first)


def _find_header(source: Source, trial: _Trial) -> tuple[Row | None, int]:
    """The row of names, if any, and the line where the data starts. Titles come before the one, units between them."""
    rows, options = trial.rows, source.options
    late = trial.with_values[len(trial.with_values) // 2 :]
    if not late or (options.header and options.skip_lines is not None):
        return (None, 0) if options.header is False else (rows[0], rows[0].line + 1)
    width = Counter(len(row.cells) for row in late).most_common(1)[0][0]
    votes = Counter(at for row in late for at, cell in enumerate(row.cells) if cell in trial.values)
    votes.subtract(at for row in late for at in trial.words(row))

    def is_data(row: Row) -> bool:
        if _is_remark(row.cells) or (len(row.cells) == 1 < width):
            return False
        dated = any(
            cell in trial.dates and late[0].cells[at : at + 1] != [] and late[0].cells[at] in trial.dates
            for at, cell in enumerate(row.cells)
        )
        # One spoiled cell does not make a header of a row of measurements.
        words = [row.cells[at] for at in trial.words(row) if votes[at] > 0]
        fractions = sum(cell in trial.values and not cell.isdigit() for cell in row.cells)
        is_spoiled = len(row.cells) == width > 2 and fractions >= len(words) and not any(map(is_time_name, words))
        return dated or not words or is_spoiled

    start = next((index for index, row in enumerate(rows) if is_data(row)), 0)
    above = [row for row in rows[:start] if width == 1 or sum(map(bool, row.cells[1:])) > 0]
    above = [row for row in above if not _is_remark(row.cells) or len(row.cells) - (trial.delimiter == " ") == width]
    if options.header is False:
        return None, rows[start].line
    if not above:
        # The names that a table gets when it is saved without any.
        numbering = [str(index) for index in range(width)]
        unnamed = width > 1 and rows[start].cells in (numbering, ["", *numbering[:-1]])
        if options.header or (unnamed and (not rows[start].cells[0] or "." in "".join(late[0].cells))):
            return rows[start], rows[start].line + 1
        return None, rows[start].line

    def merit(row: Row) -> tuple[object, ...]:
        is_units = any(cell.startswith(("[", "(")) for cell in row.cells)
        return (
            min(len(row.cells), width),
            any(map(is_time_name, row.cells)),
            len(trial.words(row)),
            not is_units,
            row.line,
        )

    header = max(above, key=merit)
    between = [row for row in rows[:start] if row.line > header.line and row in trial.with_values]
    return header, next((row for row in between if not _is_remark(row.cells)), rows[start]).line


def _read_influx(source: Source, blocks: Iterator[tuple[int, str]]) -> Iterator[Samples]:
    """An export is a run of tables, each under a header of its own."""
    tables: dict[str, tuple[Table, Layout]] = {}
    current, held = None, ""
    for line, block in blocks:
        # Annotations at the end of a block belong to the header that starts the next.
        line, block = line - held.count("\n"), held + block
        held = re.search(r"(?m)(?:^\"?#.*\n){0,3}\Z", block[-SNIFFED_CHARACTERS:])[0]  # type: ignore[index]
        for position, text in enumerate(_INFLUX_HEADER.split(block.removesuffix(held))):
            if position % 2:
                current = tables[text] = tables.get(text) or _influx_table(source, text)
            elif current:
                yield from _read_block(*current, line, text)
            line += text.count("\n")


def _influx_table(source: Source, heading: str) -> tuple[Table, Layout]:
    delimiter = re.findall(r'([,;\t]) ?"?result', heading)[-1]
    *annotations, (_, names) = _rows(heading, delimiter)
    names, table = unique_names(names), Table(source)
    roles = table.roles
    roles.ignored = [name for name in names if name in ("", "result", "table", "_start", "_stop")]
    roles.time = ["_time"] if "_time" in names else ["_stop"] if "_stop" in names else []
    roles.name = "_measurement" if "_measurement" in names else None
    roles.channel = "_field" if "_field" in names else None
    others = [name for name in names if name not in (*roles.ignored, "_time", "_measurement", "_field", "_value")]
    grouped = next((dict(zip(names, row.cells, strict=False)) for row in annotations if row.cells[0] == "#group"), {})
    roles.labels = [name for name in others if "_value" in names or grouped.get(name) == "true"]
    if "_value" in names:
        roles.channels, table.mixed_values = ["_value"], True
    return table, Layout(delimiter, names, None, 0)
