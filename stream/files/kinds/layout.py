"""Where the table is in delimited text: its delimiter, its header, and the titles and units around that."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from stream.files.arrays import among, matches
from stream.files.roles.names import is_calendar_name, is_time_name, made_up_names, unique_names
from stream.files.sources import MAX_LINE_CHARACTERS, Source
from stream.files.values.dates import CLOCK, DATE
from stream.files.values.numbers import FALSE, MISSING, NUMBER, TRUE

SNIFFED_ROWS, SNIFFED_CHARACTERS = 100, 1 << 18
MAX_COLUMNS = 20_000
_DELIMITERS = ("\t", ";", "|", ",", " ")  # the earlier wins a tie
_ONE_COLUMN = "\x1f"
# What stands under a name: a unit, the spelling of a time, how a logger sums up, or a width and type.
_UNIT = re.compile(
    r"[kMGmµunchd]?(?:m|g|s|l|L|V|A|W|Wh|VA|VAr|var|varh|Pa|bar|Hz|J|N|B|S|K|C|F|Ohm|mol)[23²³]?(?:/.+)?|.*[°%].*"
    r"|(?i:deg.*|volts?|amps?|celsius|kelvin|percent|meters?.*|ppm|ppb|psi|rpm|mph|kph|ft|in|ntu|lux|db[am]?|sec|h"
    r"|1(?:/.+)?|counts?|units?|unitless|utc.*|gmt.*|[ymdhs]{2,4}[-./:][-./: ymdhst]+|avg|smp|tot|\d+[sdn])"
)

csv.field_size_limit(MAX_LINE_CHARACTERS)


class Row(NamedTuple):
    line: int  # where it starts, counted from 0 within its text
    cells: list[str]


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    first_line: int = 0  # of the data, counted from 0
    header: str | None = None  # its line, which repeats in files that were joined end to end
    titles: tuple[str, ...] = ()  # the other lines above the data
    units: tuple[list[str], ...] = ()  # the cells of those that are below the header
    is_dated: bool = False  # a column holds times


def split_rows(text: str, delimiter: str) -> Iterator[Row]:
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 0
    for cells in reader:
        if cells:
            yield Row(line, cells)
        line = reader.line_num


def is_remark(cells: list[str]) -> bool:
    first = cells[0].strip()
    return (first.startswith("#") and first.lower() not in MISSING) or not any(cell.strip(" \t\x1a") for cell in cells)


def after_lines(text: str, lines: int) -> str:
    parts = text.split("\n", lines)
    return parts[lines] if len(parts) > lines else ""


class _Trial:
    """The start of a file as one delimiter would cut it."""

    def __init__(self, text: str, delimiter: str) -> None:
        self.delimiter = delimiter
        has_tabs = "\t" in text
        if delimiter == " ":
            text = re.sub(r"(?m)^[ \t]+|(?<![ \t])[ \t]+$", "", text).replace("\t", " ")
        rows = (Row(row.line, [cell.strip() for cell in row.cells]) for row in split_rows(text, delimiter))
        self.rows = list(islice((row for row in rows if any(row.cells)), SNIFFED_ROWS))
        cells = pa.array(list({cell for row in self.rows for cell in row.cells}), pa.string())
        self.dates = set(cells.filter(matches(cells, DATE)).to_pylist())
        is_value = (matches(cells, NUMBER) & ~matches(cells, ",$")) | matches(cells, CLOCK) | among(cells, TRUE + FALSE)
        self.values = self.dates | set(cells.filter(is_value).to_pylist())
        self.with_values = [row for row in self.rows if not (self.values.isdisjoint(row.cells) or is_remark(row.cells))]
        # The right delimiter leaves the most text in cells that are numbers or times.
        self.fit = sum(len(cell) + 1 for row in self.with_values for cell in row.cells if cell in self.values)
        if delimiter == " " and has_tabs:
            self.fit = self.fit * 9 // 10  # spaces cut all that tabs do, and also the numbers out of titles
        if delimiter != _ONE_COLUMN and all(len(row.cells) == 1 for row in self.rows[len(self.rows) // 2 :]):
            self.fit = -1

    def words(self, row: Row) -> list[int]:
        return [at for at, cell in enumerate(row.cells) if cell not in self.values and cell.lower() not in MISSING]


def find_layout(source: Source, text: str) -> Layout | None:
    options, skipped = source.options, source.options.skip_lines or 0
    start = after_lines(text, skipped)
    # Of a long comment above the table, only the end is looked at, since that may name the columns.
    comment = re.match(r"(?:#.*\n)*+", start)[0].split("\n")[: -SNIFFED_ROWS // 2]  # type: ignore[index]
    skipped, start = skipped + len(comment), after_lines(start, len(comment))
    start = start[: start.find("\n", SNIFFED_CHARACTERS) + 1 or None]
    start = start.removesuffix(after_lines(start, 5 * SNIFFED_ROWS))  # some lines may be blank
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
    data = [row for row in trial.rows if row.line >= first and not is_remark(row.cells)] or trial.rows
    width = Counter(len(row.cells) for row in data).most_common(1)[0][0]
    lines, above = start.split("\n"), [row for row in trial.rows if row.line < first and row != header]
    # A cover sheet lists dates too, but no readings beside them.
    measured = [row for row in data if trial.values.intersection(row.cells) - trial.dates]
    dated = Counter(at for row in measured for at, cell in enumerate(row.cells) if cell in trial.dates)
    is_dated = max(dated.values(), default=0) > max(len(data) / 2, 1)
    titles = (*comment, *(lines[row.line] for row in above))
    if not header:
        if first and trial.delimiter == "," and width == 2 and not delimiter and len(trial.rows[0].cells) == 1:
            value = ",".join(data[0].cells)
            if all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(row.cells)) for row in data):
                message = f"{value!r} could be one number or two; give --decimal , or --delimiter ,"
                raise source.error(message, f"line {skipped + data[0].line + 1}")
        return Layout(trial.delimiter, made_up_names(width), skipped + first, None, titles, (), is_dated)
    names = [header.cells[0].removeprefix("#").strip() or header.cells[0], *header.cells[1:]]
    if trial.delimiter == " " and names[0] == "#" and len(names) > width:
        del names[0]
    if trial.delimiter == " " and len(names) == width - 1 and data[0].cells[0] in trial.dates:
        names.insert(1, "time of day")
    if width == len(names) + 1 and not any(any(row.cells[len(names) :]) for row in data):
        names.append("")  # each row ends in a delimiter
    units = tuple(row.cells for row in above if row.line > header.line)
    is_dated = is_dated or any(map(is_time_name, names))
    return Layout(trial.delimiter, unique_names(names), skipped + first, lines[header.line], titles, units, is_dated)


def _find_header(source: Source, trial: _Trial) -> tuple[Row | None, int]:
    """The row of names, if any, and the line where the data starts. Titles come before the one, units between them."""
    rows, options = trial.rows, source.options
    late = trial.with_values[len(trial.with_values) // 2 :]
    if not late or (options.header and options.skip_lines is not None):
        return (None, 0) if options.header is False else (rows[0], rows[0].line + 1)
    width = Counter(len(row.cells) for row in late).most_common(1)[0][0]
    votes = Counter(at for row in late for at, cell in enumerate(row.cells) if cell in trial.values)
    votes.subtract(at for row in late for at in trial.words(row))

    is_dated = not trial.dates.isdisjoint(late[0].cells)

    def is_data(row: Row) -> bool:
        if is_remark(row.cells) or (len(row.cells) == 1 < width):
            return False
        # A title that a spreadsheet has padded to the table's width leaves the columns of values empty.
        is_title = sum(map(bool, row.cells)) == 1 or is_dated
        if is_title and trial.words(row) and trial.values.isdisjoint(row.cells):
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

    filled_width = max(sum(map(bool, row.cells)) for row in late)  # a wider title pads the rows of a sheet
    heading_end = _heading_end(trial, filled_width, is_dated)
    start = next((index for index, row in enumerate(rows) if index >= heading_end and is_data(row)), 0)
    above = [row for row in rows[:start] if width == 1 or sum(map(bool, row.cells[1:])) > 0]
    above = [row for row in above if not is_remark(row.cells) or _count_names(row, trial.delimiter) == width]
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
        has_time, words = any(map(is_time_name, row.cells)), {row.cells[at] for at in trial.words(row)}
        return min(len(row.cells), width), has_time, not _are_units(row.cells), len(words), row.line

    header = max(above, key=merit)
    between = [row for row in rows[heading_end:start] if row.line > header.line and row in trial.with_values]
    spoiled = (row for row in between if not _are_units(row.cells))
    return header, next(spoiled, rows[start]).line


def _count_names(comment: Row, delimiter: str) -> int:
    return len(comment.cells) - (delimiter == " " and comment.cells[0] == "#")


def _heading_end(trial: _Trial, width: int, is_dated: bool) -> int:
    """How many rows come up to the last one of names before the first reading. Numbers in them are no data."""
    end = 0
    for index, row in enumerate(trial.rows):
        values = [cell for cell in row.cells if cell in trial.values]
        is_period = trial.dates.issuperset(values)  # a title such as `From, 1 March, To, 31 March`
        if len(values) > 1 and not is_period and not (is_dated and trial.dates.isdisjoint(values)):
            return end
        if (
            not values
            and len(trial.words(row)) >= max(width - 1, 2)
            and (is_dated or any(map(is_time_name, row.cells)))
        ):
            end = index + 1
    return 0


def _are_units(cells: list[str]) -> bool:
    cells = [cell for cell in cells if cell and not is_time_name(cell)]
    if sum(is_calendar_name(cell) for cell in cells) >= 3:
        cells = [cell for cell in cells if not is_calendar_name(cell)]
    # Campbell's loggers give their record number the unit RN.
    if any(cell.startswith(("[", "(")) or cell == "RN" for cell in cells):
        return True
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) >= max(len(cells), 1)
