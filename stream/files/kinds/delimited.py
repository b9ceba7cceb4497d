"""CSV and its relatives, with InfluxDB's annotated CSV."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice, zip_longest

import pyarrow as pa
import pyarrow.csv

from stream.files.kinds.layout import SNIFFED_CHARACTERS, Layout, Row, after_lines, find_layout, is_remark, split_rows
from stream.files.roles.names import unique_names
from stream.files.sources import Source
from stream.files.table import Table
from stream.samples import Samples

_INFLUX_HEADER = re.compile(r'(?m)^((?:"?#.*\n){0,3}(?:"")?[,;\t] ?"?result"?[,;\t] ?"?table\b.*\n)')


def read_delimited(source: Source) -> Iterator[Samples]:
    blocks = source.blocks(quote='"')
    _, first = next(blocks, (1, ""))
    if _INFLUX_HEADER.search(first[:SNIFFED_CHARACTERS]):
        yield from _read_influx(source, chain([(1, first)], blocks))
    elif layout := find_layout(source, first):
        table = Table(source, named=layout.header is not None, point_is_usual=layout.delimiter != ";")
        table.titles, table.units = layout.titles, layout.units
        source.passed_over["line of titles or units"] += len(layout.titles)
        for line, text in chain([(1 + layout.first_line, after_lines(first, layout.first_line))], blocks):
            yield from _read_block(table, layout, line, text)


def _read_block(table: Table, layout: Layout, line: int, text: str) -> Iterator[Samples]:
    if layout.header and layout.header in text:
        heading = "|".join(map(re.escape, (layout.header, *layout.titles)))
        text, count = re.subn(rf"(?m)^\ufeff?(?:{heading})$", "", text)
        table.source.passed_over["line of a repeated header"] += count
    width = len(layout.names)
    if layout.delimiter == " " and ("  " in text or " \n" in text or "\n " in text or "\t" in text or text[:1] == " "):
        text = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))

    @cache
    def parted() -> tuple[list[Row], list[Row]]:
        """The table's rows, and the remarks among them."""
        parts: tuple[list[Row], list[Row]] = [], []
        for row in split_rows(text, layout.delimiter):
            parts[len(row.cells) != width and is_remark(row.cells)].append(row)
        return parts

    def place(row: int) -> str:
        rows, _ = parted()
        return f"line {line + rows[min(row, len(rows) - 1)].line}"

    try:
        # Arrow takes `a, "b"` for a cell with quotes in it.
        if layout.delimiter + ' "' in text or (width == 1 and "#" in text):
            raise pa.ArrowInvalid
        columns = _parse_quickly(text, layout.delimiter, width)
    except pa.ArrowInvalid:
        rows, remarks = parted()
        table.source.passed_over["line of comment"] += sum("#" in row.cells[0] for row in remarks)
        for row in rows:
            if any(map(str.strip, row.cells[width:])):
                message = f"the row has {len(row.cells)} cells, but the table has {width} columns"
                table.source.refuse(f"{message}; see --delimiter and --skip-lines", f"line {line + row.line}")
                row.cells.clear()
        cells = islice(zip_longest([None] * width, *(row.cells for row in rows)), width)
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
    *annotations, (_, names) = split_rows(heading, delimiter)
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
        roles.channels, table.readings.expects_text = ["_value"], True
    return table, Layout(delimiter, names)
