"""InfluxDB line protocol, which is also Telegraf's default output.

One compiled pass checks every line and copies out its series, field names and numbers, each ended by a newline. So a
bad line is found, and left behind, before any Python sees it.
"""

import re
from typing import Any

import numpy as np

from detectors.compiled import compiled, helper
from stream.formats.base import GAVE_UP, MAX_BAD_SAMPLES, Cells, Decoder, Fault, Faults, Keys, Rows, joined
from stream.formats.columns import numbered, resumed
from stream.formats.inputs import Input
from stream.texts import copy

NEWLINE, RETURN, TAB, SPACE, COMMA, EQUALS, QUOTE, BACKSLASH, HASH, PLUS, MINUS, POINT, ZERO = b'\n\r\t ,="\\#+-.0'
_BOOLEANS = np.frombuffer(b"t T true True TRUE f F false False FALSE ", np.uint8)
_FIRST_FALSE = 19
_PROBLEMS = (
    "no fields follow the measurement and tags",
    "a field is not `name=value`",
    "a value is not a number, a boolean or a quoted string",
    "a string has no closing quote",
    "the time is not an integer",
)
_NO_FIELDS, _BAD_FIELD, _BAD_VALUE, _OPEN_STRING, _BAD_TIME = range(len(_PROBLEMS))


class Influx(Decoder):
    needs_a_value = False
    nothing = b"\n"

    def __init__(self, input: Input) -> None:
        super().__init__(input)
        self.keys = Keys(_series)
        self.parse([self.nothing], [])  # compile now, not at the first record

    def parse(self, payloads: list[bytes], faults: Faults) -> Rows:
        heads, names, numbers, lines, times, bad, text_count = _scan(*joined(payloads))
        self.text_count += text_count
        faults += [(record, GAVE_UP) for record in np.flatnonzero(np.bincount(bad[:, 0]) > MAX_BAD_SAMPLES).tolist()]
        for record, line, problem in bad.tolist():
            faults.append((record, Fault(f"line {line}: {_PROBLEMS[problem]}" if line > 1 else _PROBLEMS[problem])))
        spelled, channel = numbered(_split(names))
        # Spellings that differ only in escapes, or in bytes that are not UTF-8, are one channel.
        channels, same = numbered(_unescaped(name.decode(errors="replace")) for name in spelled)
        values = np.array(resumed(map(float, _split(numbers)), lambda *_: np.nan), float)
        cells = Cells(values, (channels, same[channel]), lines[:, 1])
        return Rows(lines[:, 0], self.keys.of(_split(heads)), times, cells)


def _split(text: np.ndarray) -> list[bytes]:
    return text.tobytes().split(b"\n")[:-1]


def _unescaped(text: str) -> str:
    return re.sub(r"\\([ ,=])", r"\1", text) if "\\" in text else text


def _series(head: bytes) -> tuple[str, dict[str, str]]:
    name, *tags = re.split(r"(?<!\\),", head.decode())
    pairs = [re.split(r"(?<!\\)=", tag, maxsplit=1) for tag in tags]
    if not all(len(pair) == 2 and pair[0] for pair in pairs):
        raise ValueError("a tag is not `name=value`")
    return _unescaped(name), {_unescaped(tag): _unescaped(text) for tag, text in pairs}


@compiled()
def _scan(data: np.ndarray, ends: np.ndarray) -> tuple[Any, ...]:
    """The three texts; each good line's record and width; its time; each bad line's record, line and problem; and
    the count of fields that hold text.
    """
    # No line is shorter than `m f=1`. Pages that stay untouched cost nothing.
    size, most = len(data) + len(ends), len(data) // 5 + 1
    heads, names, numbers = np.empty(size, np.uint8), np.empty(size, np.uint8), np.empty(size, np.uint8)
    lines, times, bad = np.empty((most, 2), np.int64), np.empty(most), np.empty((size // 2 + 1, 3), np.int64)
    at = head_bytes = name_bytes = number_bytes = good = failed = text_count = 0
    for record, end in enumerate(ends):
        counted, line, failed_before = at, 1, failed
        while at < end:
            at = _skip_blanks(data, at, end)
            if at == end or data[at] == NEWLINE or data[at] == HASH:
                at = _next_line(data, at, end)
                continue
            start, head_end = at, _until(data, at, end, SPACE, SPACE)
            at = field = _skip_blanks(data, head_end, end)
            problem = _NO_FIELDS if at == end or data[at] == NEWLINE else -1
            named, numbered, width = name_bytes, number_bytes, 0
            while problem < 0:
                field, equals = at, _until(data, at, end, EQUALS, SPACE)
                if not at < equals < end or data[equals] != EQUALS or _until(data, at, equals, COMMA, COMMA) < equals:
                    problem = _BAD_FIELD
                    break
                at, written, problem = _value(data, equals + 1, end, numbers, numbered)
                if written > numbered:
                    named, numbered, width = _copy_line(data, field, equals, names, named), written, width + 1
                elif problem < 0:
                    text_count += 1
                if problem >= 0 or at == end or data[at] != COMMA:
                    break
                at += 1
            if problem < 0:
                at, times[good] = _time(data, _skip_blanks(data, at, end), end)
                problem = _BAD_TIME if at < end and data[at] != NEWLINE else -1
            if problem < 0:
                head_bytes = _copy_line(data, start, head_end, heads, head_bytes)
                name_bytes, number_bytes = named, numbered
                lines[good, 0], lines[good, 1] = record, width
                good += 1
            else:
                for earlier in range(counted, start):
                    line += data[earlier] == NEWLINE
                bad[failed, 0], bad[failed, 1], bad[failed, 2] = record, line, problem
                # From the field's start, since a string that lacks its quote has run on into the next lines.
                counted, failed, at = start, failed + 1, _next_line(data, field, end)
                if failed - failed_before > MAX_BAD_SAMPLES:
                    at = end
    texts = heads[:head_bytes], names[:name_bytes], numbers[:number_bytes]
    return (*texts, lines[:good], times[:good], bad[:failed], text_count)


@helper()
def _value(data: np.ndarray, at: int, end: int, numbers: np.ndarray, written: int) -> tuple[int, int, int]:
    """Where the value ends, how much of `numbers` is written after it, and its problem or -1."""
    stop = at
    if at < end and data[at] == QUOTE:
        stop += 1
        while stop < end and data[stop] != QUOTE:
            stop += 2 if data[stop] == BACKSLASH else 1
        if stop >= end or not _ends_value(data, stop + 1, end):
            return at, written, _OPEN_STRING
        if at + 1 < stop == _number_end(data, at + 1, stop):
            written = _copy_line(data, at + 1, stop, numbers, written)
        return stop + 1, written, -1
    stop = _number_end(data, at, end)
    if stop > at:
        after = stop + (stop < end and (data[stop] == ord("i") or data[stop] == ord("u")))
        if _ends_value(data, after, end):
            return after, _copy_line(data, at, stop, numbers, written), -1
    word = 0
    while word < len(_BOOLEANS):
        length = 0
        while at + length < end and _BOOLEANS[word + length] != SPACE and data[at + length] == _BOOLEANS[word + length]:
            length += 1
        if _BOOLEANS[word + length] == SPACE and _ends_value(data, at + length, end):
            numbers[written], numbers[written + 1] = ZERO + (word < _FIRST_FALSE), NEWLINE
            return at + length, written + 2, -1
        while _BOOLEANS[word] != SPACE:
            word += 1
        word += 1
    # Not line protocol, but what a program prints for a float that is not finite.
    while not _ends_value(data, stop, end):
        stop += 1
    letters = 0
    for index in range(at + (at < stop and (data[at] == PLUS or data[at] == MINUS)), min(stop, at + 6)):
        letters = letters * 256 + (data[index] | 0x20)
    if letters == 0x6E616E or letters == 0x696E66:  # nan, inf
        return stop, _copy_line(data, at, stop, numbers, written), -1
    return at, written, _BAD_VALUE


@helper()
def _number_end(data: np.ndarray, start: int, end: int) -> int:
    """The end of the decimal number at `start`, or `start` if there is none."""
    first = start + (start < end and (data[start] == MINUS or data[start] == PLUS))
    at = _digits_end(data, first, end)
    has_point = at < end and data[at] == POINT
    at = _digits_end(data, at + has_point, end)
    if at - first == has_point:
        return start
    if at < end and data[at] | 0x20 == ord("e"):
        power = at + 1 + (at + 1 < end and (data[at + 1] == MINUS or data[at + 1] == PLUS))
        if _digits_end(data, power, end) > power:
            return _digits_end(data, power, end)
    return at


@helper()
def _time(data: np.ndarray, at: int, end: int) -> tuple[int, float]:
    first = at + (at < end and data[at] == MINUS)
    stop = _digits_end(data, first, end)
    if not 0 < stop - first <= 19:
        return at, np.nan
    time = np.uint64(0)
    for index in range(first, stop):
        time = time * np.uint64(10) + np.uint64(data[index] - ZERO)
    return _skip_blanks(data, stop, end), -float(time) if first > at else float(time)


@helper()
def _until(data: np.ndarray, at: int, end: int, one: int, other: int) -> int:
    """The first of two bytes that no backslash escapes, or the end of the line."""
    escaped = False
    while at < end and data[at] != NEWLINE and (escaped or (data[at] != one and data[at] != other)):
        escaped = data[at] == BACKSLASH
        at += 1
    return at


@helper()
def _digits_end(data: np.ndarray, at: int, end: int) -> int:
    while at < end and ZERO <= data[at] <= ZERO + 9:
        at += 1
    return at


@helper()
def _skip_blanks(data: np.ndarray, at: int, end: int) -> int:
    while at < end and data[at] in (SPACE, TAB, RETURN):
        at += 1
    return at


@helper()
def _ends_value(data: np.ndarray, at: int, end: int) -> bool:
    return at >= end or data[at] in (COMMA, SPACE, NEWLINE, RETURN)


@helper()
def _next_line(data: np.ndarray, at: int, end: int) -> int:
    return min(_until(data, at, end, NEWLINE, NEWLINE) + 1, end)


@helper()
def _copy_line(data: np.ndarray, start: int, stop: int, text: np.ndarray, at: int) -> int:
    end = copy(text, at, data, start, stop - start)
    text[end] = NEWLINE
    return end + 1
