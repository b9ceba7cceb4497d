"""A program that writes each sheet of a workbook as a text file: `sheets.py FOLDER MEMORY_BYTES <workbook`.

It runs apart from the reader because a few bytes of a workbook can ask for gigabytes, and only a process can be given
a limit. It prints each sheet's name, its file, and whether it is visible.
"""

import csv
import datetime
import json
import resource
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import python_calamine as calamine


def _text(cell: Any) -> str:
    if type(cell) is float:
        # Beside text with decimal commas, 1.234 would be read as a thousand and more.
        text = repr(cell).removesuffix(".0")
        return text + "0" if text[-4:-3] == "." and "e" not in text else text
    if type(cell) is calamine.CellError:
        return "#N/A"
    if type(cell) is datetime.timedelta:  # a time of day, in a format that allows 24:00
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    # One row stays one line, so that a message about a line names its row.
    return " ".join(str(cell).splitlines())


def _rows(book: calamine.CalamineWorkbook, name: str) -> Iterator[list[str]]:
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    if sheet.start is None:
        return
    # A date or a name that is merged down a column holds for each of those rows.
    starting = defaultdict(list)
    for (top, column), (bottom, _) in merged:
        if bottom > top and 0 <= column - sheet.start[1] < sheet.width:
            starting[top].append((column - sheet.start[1], bottom))
    carried: dict[int, tuple[int, str]] = {}
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for index, row in enumerate(rows):
        cells = list(map(_text, row))
        carried |= {column: (bottom, cells[column]) for column, bottom in starting.get(index, ())}
        for column, (bottom, text) in carried.items():
            if index <= bottom:
                cells[column] = text
        yield cells if any(cells) else []


def main(folder: Path, memory_bytes: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS refuses, and so does a process that has a lower limit
        resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    book, sheets = calamine.CalamineWorkbook.from_filelike(sys.stdin.buffer), []
    for index, sheet in enumerate(book.sheets_metadata):
        if sheet.typ == calamine.SheetTypeEnum.WorkSheet:
            with (folder / str(index)).open("w", encoding="utf-8", newline="") as file:
                csv.writer(file, delimiter="\t", lineterminator="\n").writerows(_rows(book, sheet.name))
            sheets.append((sheet.name, str(index), sheet.visible == calamine.SheetVisibleEnum.Visible))
    print(json.dumps(sheets))


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), int(sys.argv[2]))
    except (calamine.CalamineError, OSError) as error:
        sys.exit(str(error))
