import gzip
import io
import random
import zipfile
from contextlib import suppress
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from detectors.errors import TocsinError

T = 1_772_409_600_000
ROWS = [["Time", "Power"], [datetime(2026, 3, 2), 1.5], [datetime(2026, 3, 2, 0, 10), 2]]
CELLS = [("m", "Power", T, 1.5), ("m", "Power", T + 600_000, 2)]


def xlsx(change=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(content := io.BytesIO())
    return content.getvalue()


def zipped(parts):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return content.getvalue()


def ods(rows):
    spaces = " ".join(f'xmlns:{name}="urn:{name}"' for name in ("office", "table", "text"))
    sheet = f'<office:spreadsheet><table:table table:name="A">{rows}</table:table></office:spreadsheet>'
    content = f"<office:document-content {spaces}><office:body>{sheet}</office:body></office:document-content>"
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def ods_row(cells):
    def cell(value):
        kind, key = {str: ("string", "string-value"), datetime: ("date", "date-value")}.get(
            type(value), ("float", "value")
        )
        text = value.isoformat() if kind == "date" else value
        return f'<table:table-cell office:value-type="{kind}" office:{key}="{text}"/>'

    return f"<table:table-row>{''.join(map(cell, cells))}</table:table-row>"


APART = [["Date", "Time", "Power"], [date(2026, 3, 2), time(0), 1.5], [None, timedelta(minutes=10), 2]]
NOTES = [["Meter", 4410], ["Exported", datetime(2026, 4, 1)], ["Factor", 2.5]]
SAVINGS = {
    "plain": xlsx(A=ROWS),
    "OpenDocument": ods("".join(map(ods_row, ROWS))),
    "packed": gzip.compress(xlsx(A=ROWS)),
    "titles, margins and a total": xlsx(
        A=[[], *([None, *row] for row in [["Hall 3"], *NOTES, [], ROWS[0], [None, "kW"], *ROWS[1:], ["Total", 3.5]])]
    ),
    "a period above the dates": xlsx(A=[["From", ROWS[1][0], "To", ROWS[2][0]], *([None, *row] for row in ROWS)]),
    "text cells": xlsx(A=[ROWS[0], ["02.03.2026 00:00", "1,5"], ["02.03.2026 00:10", "2"]]),
    "a merged date, and the time apart": xlsx(lambda book: book["A"].merge_cells("A2:A3"), A=APART),
    "notes and an empty sheet": xlsx(Notes=NOTES, A=ROWS, B=[]),
    "a cover with dates": xlsx(Cover=[*NOTES[:2], ["From", ROWS[1][0]], ["To", ROWS[2][0]]], A=ROWS),
    "lines of CSV in one column": xlsx(A=[["Time;Power"], ["02.03.2026 00:00;1,5"], ["02.03.2026 00:10;2"]]),
    "a hidden sheet": xlsx(lambda book: setattr(book["B"], "sheet_state", "hidden"), A=ROWS, B=ROWS),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_savings_of_one_sheet(cells_of, saving):
    assert cells_of(SAVINGS[saving]) == CELLS


def test_several_sheets(cells_of):
    content = xlsx(Notes=NOTES, A=ROWS[:2], B=ROWS[::2])
    assert [cell[0] for cell in cells_of(content)] == ["m/A", "m/B"]
    assert "passed over 1 sheet, hidden or without times: Notes" in cells_of.notes[0]
    assert cells_of(content, name="m") == CELLS
    assert cells_of(content, sheet=("B",)) == CELLS[1:]
    with pytest.raises(TocsinError, match="no sheet 'C'; the sheets are Notes, A, B"):
        cells_of(content, sheet=("C",))


def test_a_bad_cell_is_named_by_sheet_and_row(cells_of):
    rows = [[], ["Two\nlines"], *ROWS, [datetime(2026, 3, 3), "#DIV/0!"], [datetime(2026, 3, 4), "broken"]]
    with pytest.raises(TocsinError, match="sheet 'A', line 7: 'broken'"):
        cells_of(xlsx(A=rows))


def test_a_number_cell_is_not_read_with_the_decimal_comma_of_text_cells(cells_of):
    with pytest.raises(TocsinError, match=r"'1\.2340' in column 'b'"):
        cells_of(xlsx(A=[["Time", "a", "b"], [ROWS[1][0], "1,5", 1.234]]))


def test_a_web_page_that_is_named_like_a_workbook(cells_of):
    with pytest.raises(TocsinError, match="HTML or XML"):
        cells_of("<html><table><tr><td>1</td></tr></table></html>", "m.xls")


def padded():
    with zipfile.ZipFile(io.BytesIO(xlsx(A=ROWS))) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts["xl/worksheets/sheet1.xml"] += b" " * (40 << 20)
    return zipped(parts)


@pytest.mark.parametrize(
    "make",
    [
        padded,
        lambda: xlsx(lambda book: book["A"].cell(1_000_000, 90, 1), A=ROWS),
        lambda: xlsx(lambda book: book["A"].cell(1_000_000, 16_000, 1), A=ROWS),
        lambda: ods(ods_row(["x" * 9000]).replace("-row>", '-row table:number-rows-repeated="900000">', 1)),
    ],
    ids=["padding", "a far cell", "the farthest cell", "repeated rows"],
)
def test_a_workbook_that_unpacks_to_far_more_than_its_size(cells_of, make):
    with pytest.raises(TocsinError, match="far more than its size"):
        cells_of(make())


def test_damage_never_gives_a_traceback(cells_of):
    with pytest.raises(TocsinError, match="cannot be read as a workbook"):
        cells_of(b"\xd0\xcf\x11\xe0" + bytes(600))
    rng = random.Random(0)
    for _ in range(10):
        damaged = bytearray(SAVINGS["plain"])
        at = rng.randrange(len(damaged))
        damaged[at : at + rng.choice((1, 9999))] = b"?"
        with suppress(TocsinError):
            assert cells_of(bytes(damaged)) == CELLS
