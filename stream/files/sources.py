"""The bytes of the files that the user named, unpacked and decoded, and what the user is told about each."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np
import pyarrow as pa

from detectors.errors import TocsinError
from stream.files.options import FileOptions

BLOCK_CHARACTERS = 4 << 20
MAX_LINE_CHARACTERS = 16 << 20
# In order of preference. Left free, or left to rank them, the library takes some "°C" for Big5 and UTF-8 for cp1252.
_ENCODINGS = {"utf_16": "UTF-16", "utf_8": "UTF-8", "cp1252": "cp1252", "utf_16_le": "UTF-16LE"}
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip")
_DATA: tuple[str, ...] = (
    ".csv",
    ".tsv",
    ".txt",
    ".dat",
    ".parquet",
    ".pq",
    ".json",
    ".jsonl",
    ".ndjson",
    ".npy",
    ".lp",
    ".line",
)
_DATA += (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_UNREADABLE = "item that could not be read"
_ABOUT = re.compile(r"readme|licen[cs]e|notice", re.IGNORECASE)


def list_files(paths: Sequence[str | Path], on_note: Callable[[str], None] = lambda _: None) -> list[tuple[Path, str]]:
    """Each file once, with the name of its series: its stem, after as many folders as tell it from the others."""
    files: dict[Path, Path] = {}
    for path in map(Path, paths):
        found = [path]
        if path.is_dir():
            held = sorted(file for file in path.rglob("*") if file.is_file())
            found = [file for file in held if _holds_data(file.relative_to(path))]
            if not found:
                raise TocsinError(f"{path} holds no file that ends in {', '.join(_DATA)}")
            if others := [file.name for file in sorted(set(held) - set(found))]:
                on_note(f"{path}: passed over {counted(len(others), 'file')}: {brief(others, 3)}")
        elif not path.exists() and str(path) != "-":
            raise TocsinError(f"cannot read {path}: there is no such file")
        for file in found:
            files.setdefault(file.resolve(), file)
    names = {file: "stdin" if str(file) == "-" else _unpacked(file).stem for file in files.values()}
    for depth in range(1, 20):
        # Files that differ only in their suffix go on sharing a name.
        folders = Counter(name for name, _ in {(name, file.absolute().parent) for file, name in names.items()})
        for file, name in names.items():
            if folders[name] > 1 and depth < len(parts := Path(os.path.abspath(file)).parts):
                names[file] = f"{parts[-1 - depth]}/{name}"
    return [(file, os.fsencode(name).decode(errors="replace")) for file, name in names.items()]


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _PACKED else path


def _holds_data(path: Path) -> bool:
    hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts)
    return not hidden and _unpacked(path).suffix.lower() in _DATA and not _ABOUT.fullmatch(path.stem)


def brief(names: list[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(name[:60] for name in names[:most]) + more


def counted(count: int, what: str) -> str:
    """`what` is singular, and its first word takes the plural."""
    noun, space, rest = what.partition(" ")
    return f"{count:,} {noun}{'s' * (count != 1)}{space}{rest}"


@dataclass
class Source:
    path: Path
    name: str  # of its series, if it is a table
    options: FileOptions
    raw: IO[bytes]
    on_note: Callable[[str], None]
    layouts: set[str]  # those described so far, in this file and the ones before
    want_labels: bool = False  # the label and split columns are wanted in place of the channels
    sheet: str | None = None
    passed_over: Counter[str] = field(default_factory=Counter)  # by what it is, such as "row of totals"
    missing: Counter[str] = field(default_factory=Counter)  # values, by how they were written
    _noted: set[str] = field(default_factory=set)

    def error(self, message: str, place: str = "") -> TocsinError:
        return TocsinError(f"{self}{', ' if place else ''}{place}: {message}")

    def __str__(self) -> str:
        file = "standard input" if str(self.path) == "-" else str(self.path)
        return file if self.sheet is None else f"{file}, sheet {self.sheet!r}"

    @property
    def skipped(self) -> int:
        return self.passed_over[_UNREADABLE]

    def note(self, text: str) -> None:
        if text not in self._noted and len(self._noted) < 20:
            self._noted.add(text)
            self.on_note(f"{self}: {text}")

    def describe(self, layout: str) -> None:
        """Say how the file is read, unless an earlier file was read the same way."""
        if layout not in self.layouts:
            self.layouts.add(layout)
            self.note(layout)

    def refuse(self, message: str, place: str, count: int = 1) -> None:
        """Stop at something unreadable, or count it if the user has asked to go on."""
        if not self.options.skip_bad:
            raise self.error(f"{message} (--skip-bad passes over it)", place)
        if not self.skipped:
            self.note(f"{place}: {message}")
        self.passed_over[_UNREADABLE] += count

    def refuse_rows(self, bad: np.ndarray, message: Callable[[int], str], place: Callable[[int], str]) -> None:
        if bad.any():
            row = int(bad.argmax())
            self.refuse(message(row), place(row), int(bad.sum()))

    def report(self) -> None:
        """Say what the file held that gave no value."""
        if passed := [counted(count, what) for what, count in self.passed_over.items() if count]:
            self.on_note(f"{self}: passed over {', '.join(passed)}")
        if missing := [f"{count:,} {written}" for written, count in self.missing.most_common() if count]:
            self.on_note(f"{self}: taken as missing: {brief(missing)}")

    def fraction(self) -> float:
        return self.raw.tell() / max(os.fstat(self.raw.fileno()).st_size, 1)

    def unpacked(self) -> Any:
        """The content from its start. Streams handed out earlier are stale."""
        self.raw.seek(0)
        magic = self.raw.read(10)
        self.raw.seek(0)
        if magic.startswith(b"PK\x03\x04"):
            archive = zipfile.ZipFile(self.raw)
            if _WORKBOOK_PARTS.isdisjoint(archive.namelist()):
                members = [name for name in archive.namelist() if _holds_data(Path(name))]
                if len(members) != 1:
                    raise self.error("a zip file must hold one data file; unpack it")
                return archive.open(members[0])
            self.raw.seek(0)
        for start, module in ((rb"\x1f\x8b", gzip), (rb"BZh\d1AY", bz2), (rb"\xfd7zXZ", lzma)):
            if re.match(start, magic):
                return module.open(self.raw)
        # A second handle, since whatever wraps it will close it.
        own = open(self.raw.fileno(), "rb", closefd=False)  # noqa: SIM115
        own.seek(0)
        codec = {b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}.get(magic[:4])
        return pa.CompressedInputStream(own, codec) if codec else own

    def seekable(self) -> AbstractContextManager[IO[bytes]]:
        content = self.unpacked()
        return content if isinstance(content, io.BufferedReader) else _copied(content)

    @cached_property
    def encoding(self) -> str:
        if self.options.encoding:
            return self.options.encoding
        start = self.unpacked().read(BLOCK_CHARACTERS)
        if len(start) == BLOCK_CHARACTERS:  # so that it does not end within a character
            start = start[: next((end for end in range(len(start), 0, -2) if start[end - 1] < 0x80), None)]
        fitting = charset_normalizer.from_bytes(
            start, cp_isolation=list(_ENCODINGS), threshold=1.0, preemptive_behaviour=False
        )
        found = {name for match in fitting for name in match.could_be_from_charset}
        encoding = next((title for name, title in _ENCODINGS.items() if name in found), "UTF-8")
        if encoding != "UTF-8":
            self.describe(f"read as {encoding} text; --encoding overrules it")
        return encoding

    def text(self) -> io.TextIOWrapper:
        encoding = "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
        return io.TextIOWrapper(self.unpacked(), encoding)

    def blocks(self, quote: str = "") -> Iterator[tuple[int, str]]:
        """Whole lines, a few megabytes at a time, with the number of the first. A block does not end within quotes."""
        text, line = self.text(), 1
        while block := text.read(BLOCK_CHARACTERS):
            block += (rest := text.readline(MAX_LINE_CHARACTERS))
            if len(rest) == MAX_LINE_CHARACTERS:
                place = f"line {line + block.count(chr(10))}"
                raise self.error(f"the line is longer than {MAX_LINE_CHARACTERS >> 20} MiB", place)
            if quote and block.count(quote) % 2:
                more = [block]
                while len(more) < 1000 and (rest := text.readline(BLOCK_CHARACTERS >> 6)):
                    more.append(rest)
                    if rest.count(quote) % 2:
                        break
                block = "".join(more)
            yield line, block
            line += block.count("\n")


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        raw = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb", buffering=0))
        yield raw if str(path) != "-" and path.is_file() else stack.enter_context(_copied(raw))


@contextmanager
def _copied(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile(buffering=0) as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy
