"""Excel and OpenDocument workbooks. Each sheet is turned into text, and read as any other table."""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from stream.files.kinds.delimited import read_delimited
from stream.files.kinds.layout import find_layout
from stream.files.sources import Source, brief, counted
from stream.samples import Samples

# Sheets of measurements unpack to 5 to 50 times their size.
MAX_GROWTH = 200
SPARE_BYTES = 32 << 20
SPARE_MEMORY_BYTES = 256 << 20
_TOO_LARGE = "the workbook unpacks to far more than its size; if it is sound, save its sheets as CSV"


def read_workbook(source: Source) -> Iterator[Samples]:
    options = replace(source.options, encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        sheets, hidden = {}, set()
        for name, file, is_visible in _write_sheets(source, folder):
            raw = stack.enter_context(Path(folder, file).open("rb", buffering=0))
            # A lone column may hold whole lines of CSV, as a spreadsheet leaves them when it expects another delimiter.
            own = replace(options, delimiter="tab") if b"\t" in raw.read(1 << 16) else options
            sheets[name] = replace(source, options=own, raw=raw, sheet=name, passed_over=Counter(), missing=Counter())
            if not is_visible:
                hidden.add(name)
        chosen = _choose(source, sheets, hidden)
        for name in chosen:
            sheet = replace(
                sheets[name], name=f"{source.name}/{name}" if len(chosen) > 1 else source.name, _noted=set()
            )
            yield from read_delimited(sheet)
            sheet.report()


def _write_sheets(source: Source, folder: str) -> list[tuple[str, str, bool]]:
    allowed_bytes = MAX_GROWTH * os.fstat(source.raw.fileno()).st_size
    with source.seekable() as content:
        if zipfile.is_zipfile(content):
            parts = zipfile.ZipFile(content).infolist()
            if sum(part.file_size for part in parts) > max(allowed_bytes, SPARE_BYTES):
                raise source.error(_TOO_LARGE)
        os.lseek(content.fileno(), 0, os.SEEK_SET)
        program = [sys.executable, "-P", str(Path(__file__).with_name("sheets.py"))]
        limit = str(SPARE_MEMORY_BYTES + 2 * allowed_bytes)
        done = subprocess.run([*program, folder, limit], stdin=content, capture_output=True, check=False)
    if done.returncode:
        problem = done.stderr.decode(errors="replace").strip()
        if any(sign in problem for sign in ("memory allocation", "MemoryError", "limit exceeded")):
            raise source.error(_TOO_LARGE)
        raise source.error(f"it cannot be read as a workbook: {problem.rpartition(chr(10))[2][:200]}")
    return json.loads(done.stdout)


def _choose(source: Source, sheets: dict[str, Source], hidden: set[str]) -> list[str]:
    """The sheets that the user named, or else the visible ones with times, or else all visible ones."""
    if wanted := list(dict.fromkeys(source.options.sheet)):
        if absent := [name for name in wanted if name not in sheets]:
            raise source.error(f"there is no sheet {absent[0]!r}; the sheets are {brief(list(sheets), 30)}")
        return wanted
    layouts = {name: find_layout(sheet, next(sheet.blocks(), (1, ""))[1]) for name, sheet in sheets.items()}
    filled = {name: layout for name, layout in layouts.items() if layout}
    visible = [name for name in filled if name not in hidden]
    chosen = [name for name in visible if filled[name].is_dated] or visible
    if others := [name for name in filled if name not in chosen]:
        what = counted(len(others), "sheet")
        source.note(f"passed over {what}, hidden or without times: {brief(others)}; --sheet chooses")
    return chosen
