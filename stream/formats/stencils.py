"""A cache of parsed JSON. A producer sends the same text again and again, with other numbers and dates in it.

That text, with a gap for each of those, is a stencil: `{"name":"cpu","timestamp":_,"value":_}`. The format parses a
stencil once, with each gap's index written in it, which shows where its time and values are. After that the JSON
library reads only the gaps' fillings. All else, and so every error, is left to the format.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from detectors.compiled import inline_kernel, kernel
from detectors.table import Table
from stream.formats.base import Cells, Faults, Rows
from stream.formats.columns import in_use
from stream.samples import MAX_CHANNELS
from stream.texts import Numbering, Texts

MAX_BYTES = 64 << 20  # of stencils: about 700,000 series
# After work on input that does not suit, this many times as much goes straight to the format.
REST_FACTOR = 30

_GAP = 0  # JSON never holds this byte
_QUOTE, _ESCAPE, _COMMA, _MINUS = b'"\\,-'
_OPEN, _CLOSE, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_IS_SPACE, _IS_DIGIT, _IN_NUMBER = (
    np.isin(np.arange(256), list(own)) for own in (b" \t\r\n", b"0123456789", b"0123456789+-.eE")
)
# They follow the fillings, so an index from the end stands for one of them.
_CONSTANTS = [None, False, True]
_STENCIL = np.dtype([("key", "i4"), ("time_gap", "i4"), ("first_cell", "i4"), ("width", "i4")])
_CELL = np.dtype([("gap", "i4"), ("channel", "i4"), ("counter", "?"), ("stated", "?")], align=True)

_read_fillings = msgspec.json.Decoder(list[float | str]).decode


class _Unsuited(Exception):
    pass


class Stencils:
    def __init__(self, parse: Callable[[list[bytes], Faults], Rows]) -> None:
        """`parse` gives a row for each object, and must do nothing with a time or a value but pass it on."""
        self._parse, self._resting_records = parse, 0
        self._forget()

    def _forget(self) -> None:
        self._numbering, self._keys, self._channels = Numbering(), Numbering(), Numbering()
        self._stencils, self._cells = Table(_STENCIL), Table(_CELL)

    def parse(self, payloads: list[bytes], faults: Faults) -> Rows:
        """The same as the format's own."""
        if self._resting_records > 0:
            self._resting_records -= len(payloads)
        elif len(self._numbering.texts.content) > MAX_BYTES:
            self._resting_records = REST_FACTOR * len(self._numbering)
            self._forget()
        else:
            try:
                return self._fill_in(*_cut(Texts.of(payloads)))
            except _Unsuited, ValueError:
                self._resting_records = REST_FACTOR * len(payloads)
        return self._parse(payloads, faults)

    def _fill_in(self, texts: Texts, record: np.ndarray, first_gap: np.ndarray, listed: memoryview) -> Rows:
        fillings = _read_fillings(listed) + _CONSTANTS
        count, numbers = len(self._numbering), self._numbering(texts)
        if len(self._numbering) > count:
            self._learn(self._numbering.texts.take(np.arange(count, len(self._numbering))))
        stencils = self._stencils.rows.take(numbers)
        widths = stencils["width"]
        if not widths.all():
            raise _Unsuited
        cells = self._cells.rows.take(
            np.arange(widths.sum()) + (stencils["first_cell"] - widths.cumsum() + widths).repeat(widths)
        )
        time_gap, gap = stencils["time_gap"], cells["gap"]
        times, values = _pick(
            fillings, time_gap + first_gap * (time_gap >= 0), gap + first_gap.repeat(widths) * (gap >= 0)
        )
        types = (cells["counter"].copy(), cells["stated"].copy()) if cells["stated"].any() else ()
        used, channel = in_use(len(self._channels), cells["channel"])
        found = Cells(values, (list(map(bytes.decode, self._channels.texts.take(used))), channel), widths, *types)
        return Rows(record, self._keys.texts.take(stencils["key"]), times, found)

    def _learn(self, texts: Texts) -> None:
        """Those that do not suit are left with no cells."""
        first_stencil, first_cell = len(self._stencils.rows), len(self._cells.rows)
        stencils = self._stencils.reserve(first_stencil + len(texts))[first_stencil:]
        gap_counts = [text.count(_GAP) for text in texts]
        probes = [
            _numbered(text) if count <= MAX_CHANNELS + 1 else b"[]"
            for text, count in zip(texts, gap_counts, strict=True)
        ]
        rows = self._parse(probes, [])
        keys: list[Any] = list(rows.keys)
        names, channel = rows.cells.channels or (["value"], np.zeros(len(keys), np.int32))
        widths = np.ones(len(keys), np.int64) if rows.cells.widths is None else rows.cells.widths
        time_gap, gap = _gaps(rows.times), _gaps(rows.cells.values)
        owner = np.arange(len(keys)).repeat(widths)
        # A number elsewhere, as among the labels, may change what the rest means.
        suits = np.bincount(owner, gap >= 0, len(keys)) + (time_gap >= 0) == np.array(gap_counts)[rows.record]
        suits &= (time_gap >= -len(_CONSTANTS)) & (np.bincount(owner, gap < -len(_CONSTANTS), len(keys)) == 0)
        suits &= np.array([type(key) is bytes for key in keys], bool)

        cells = self._cells.reserve(first_cell + len(gap))[first_cell:]
        cells["gap"], cells["channel"] = gap, self._channels(Texts.of(list(map(str.encode, names))))[channel]
        if rows.cells.stated is not None:
            cells["counter"], cells["stated"] = rows.cells.counter, rows.cells.stated
        key = self._keys(Texts.of([key if type(key) is bytes else b"" for key in keys]))
        columns = key, time_gap, first_cell + widths.cumsum() - widths, widths * suits
        stencils[rows.record] = np.rec.fromarrays(columns, _STENCIL)


def _numbered(stencil: bytes) -> bytes:
    pieces = stencil.replace(b"%", b"%%").split(bytes([_GAP]))
    return b" %d ".join(pieces) % tuple(range(len(pieces) - 1))


def _gaps(parsed: Any) -> np.ndarray:
    """The index of each one's gap, or from the end that of its constant. Text gets one below those."""
    of_constant = {constant: index - len(_CONSTANTS) for index, constant in enumerate(_CONSTANTS)}
    return np.array(
        [one if type(one) is float else of_constant.get(one, -len(_CONSTANTS) - 1) for one in parsed], np.int32
    )


def _pick(fillings: list[Any], *indexes: np.ndarray) -> list[Any]:
    try:
        numbers = np.fromiter(fillings, float, len(fillings))
    except ValueError:
        mixed = np.fromiter(fillings, object, len(fillings))
        return [mixed[some].tolist() for some in indexes]
    return [numbers[some] for some in indexes]


def _cut(payloads: Texts) -> tuple[Texts, np.ndarray, np.ndarray, memoryview]:
    """Each object's stencil, record and first gap; and the fillings of all gaps, as a JSON list."""
    size = len(payloads.content)
    if not payloads.content.all():
        raise _Unsuited
    # Room that is not written to costs nothing.
    stencils, listed = np.empty(size, np.uint8), np.empty(2 * size + 2, np.uint8)
    edges, record, first_gap = np.empty((3, np.count_nonzero(payloads.content == _OPEN) + 1), np.int64)
    count, end = _cut_records(payloads.content, payloads.edges, stencils, listed, edges, record, first_gap)
    if count <= 0:
        raise _Unsuited
    return Texts(stencils[: edges[count]], edges[: count + 1]), record[:count], first_gap[:count], listed[:end].data


@inline_kernel
def _skip(text: np.ndarray, at: int, kind: np.ndarray) -> int:
    while at < len(text) and kind[text[np.uint64(at)]]:
        at += 1
    return at


@inline_kernel
def _is_date(text: np.ndarray, at: int) -> bool:
    return at + 4 < len(text) and text[np.uint64(at + 4)] == _MINUS and _skip(text, at, _IS_DIGIT) == at + 4


@inline_kernel
def _move(text: np.ndarray, at: int, target: np.ndarray, to: int) -> tuple[int, int]:
    target[np.uint64(to)] = text[np.uint64(at)]
    return at + 1, to + 1


@inline_kernel
def _move_string(text: np.ndarray, at: int, target: np.ndarray, to: int) -> tuple[int, int]:
    at, to = _move(text, at, target, to)
    while at < len(text):
        byte = text[np.uint64(at)]
        at, to = _move(text, at, target, to)
        if byte == _QUOTE:
            break
        if byte == _ESCAPE and at < len(text):
            at, to = _move(text, at, target, to)
    return at, to


@inline_kernel
def _cut_object(
    text: np.ndarray, at: int, stencils: np.ndarray, to: int, listed: np.ndarray, end: int
) -> tuple[int, int, int, int]:
    """The three positions after it, and its count of gaps. Whether it is JSON shows when its stencil is parsed."""
    depth = gaps = 0
    while at < len(text):
        byte = text[np.uint64(at)]
        if byte == _QUOTE:
            if not _is_date(text, at + 1):
                at, to = _move_string(text, at, stencils, to)
                continue
            at, end = _move_string(text, at, listed, end)
        elif byte == _MINUS or _IS_DIGIT[byte]:
            while at < len(text) and _IN_NUMBER[text[np.uint64(at)]]:
                at, end = _move(text, at, listed, end)
        else:
            at, to = _move(text, at, stencils, to)
            depth += int(byte == _OPEN) - int(byte == _CLOSE)
            if not depth:
                return at, to, end, gaps
            continue
        stencils[to], listed[end] = _GAP, _COMMA
        to, end, gaps = to + 1, end + 1, gaps + 1
    return at, to, end, -1


@kernel
def _cut_records(
    content: np.ndarray,
    ends: np.ndarray,
    stencils: np.ndarray,
    listed: np.ndarray,
    edges: np.ndarray,
    records: np.ndarray,
    first_gaps: np.ndarray,
) -> tuple[int, int]:
    """How many objects, and the length of `listed`. None unless each record is an object or a list of objects."""
    count = to = all_gaps = edges[0] = 0
    listed[0], end = _OPEN_LIST, 1
    for record in range(len(ends) - 1):
        text = content[ends[record] : ends[record + 1]]
        at = _skip(text, 0, _IS_SPACE)
        is_list = at < len(text) and text[at] == _OPEN_LIST
        at = _skip(text, at + is_list, _IS_SPACE)
        goes_on = not (is_list and at < len(text) and text[at] == _CLOSE_LIST)
        while goes_on:
            if at == len(text) or text[at] != _OPEN:
                return 0, 0
            at, to, end, gaps = _cut_object(text, at, stencils, to, listed, end)
            if gaps < 0:
                return 0, 0
            edges[count + 1], records[count], first_gaps[count] = to, record, all_gaps
            count, all_gaps, at = count + 1, all_gaps + gaps, _skip(text, at, _IS_SPACE)
            goes_on = is_list and at < len(text) and text[at] == _COMMA
            at = _skip(text, at + goes_on, _IS_SPACE)
        is_unclosed = is_list and (at == len(text) or text[at] != _CLOSE_LIST)
        if is_unclosed or _skip(text, at + is_list, _IS_SPACE) < len(text):
            return 0, 0
    listed[max(end - 1, 1)] = _CLOSE_LIST
    return count, max(end, 2)
