"""Avro into msgpack, which the `json` format's mapping then reads.

A schema becomes a short program for one compiled loop. An Avro library's reader, which builds Python objects for every
field, alone takes longer than the whole of any other decoder; benchmarks/formats.py compares the two.
"""

from typing import Any

import msgspec
import numpy as np
from numba import njit

from stream.formats.base import joined
from stream.formats.columns import slices
from stream.formats.wire import varint
from stream.texts import copy

MAX_STEPS = 20_000
MAX_DEPTH = 64
MAX_GROWTH = 64  # of a record's size: an array of a million nulls is three bytes of Avro

# A step is one of these and two numbers.
END, FAIL, TEXT, JUMP, BRANCH, OPEN, NEXT, BOOLEAN, LONG, FLOAT, STRING, BYTES, DECIMAL = range(13)
_PRIMITIVES = {
    "boolean": (BOOLEAN,),
    "int": (LONG,),
    "long": (LONG,),
    "float": (FLOAT, 4, 0xCA),
    "double": (FLOAT, 8, 0xCB),
    "string": (STRING,),
}


class Program:
    def __init__(self, schemas: list[str]) -> None:
        """The first schema is the record's; the others define names that it uses."""
        self._steps: list[list[int]] = []
        self._texts = bytearray()
        self._named: dict[str, tuple[Any, str]] = {}
        try:
            parsed = list(map(msgspec.json.decode, schemas))
            self._learn_names(parsed, "")
            self._compile(parsed[0], "", ())
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"the record's schema is not valid Avro: {error!r}") from None
        self._step(END)
        self.steps, self.texts = np.array(self._steps, np.int64), np.frombuffer(bytes(self._texts), np.uint8)
        del self._steps, self._named

    def to_msgpack(self, payloads: list[bytes], header_bytes: int) -> tuple[list[bytes], np.ndarray]:
        """The payloads that fit the schema, and a mask of them."""
        packed, ends = _run_all(self.steps, self.texts, *joined(payloads), header_bytes)
        good = ends[1:] > ends[:-1]
        return slices(packed.tobytes(), ends[:-1][good], ends[1:][good]), good

    def _learn_names(self, schema: Any, space: str) -> None:
        if isinstance(schema, list):
            for member in schema:
                self._learn_names(member, space)
        elif isinstance(schema, dict):
            if schema["type"] in ("record", "error", "enum", "fixed"):
                name = _full_name(schema["name"], schema.get("namespace", space))
                space = name.rpartition(".")[0]
                self._named[name] = schema, space
            fields = [field["type"] for field in schema.get("fields", ())]
            self._learn_names([*fields, schema.get("items"), schema.get("values"), schema["type"]], space)

    def _compile(self, schema: Any, space: str, within: tuple[int, ...]) -> None:
        kind = schema["type"] if isinstance(schema, dict) else schema
        if within.count(id(schema)) > 1 or len(within) >= MAX_DEPTH:
            self._step(FAIL)  # a type that contains itself is followed for two levels
        elif isinstance(kind, list):
            self._branch(kind, lambda member: self._compile(member, space, within))
        elif isinstance(kind, dict):
            self._compile(kind, space, within)
        elif kind in _PRIMITIVES:
            self._step(*_PRIMITIVES[kind])
        elif kind == "null":
            self._text(b"\xc0")
        elif kind in ("bytes", "fixed"):
            details = schema if isinstance(schema, dict) else {}
            size = int(schema["size"]) if kind == "fixed" else -1
            self._step(DECIMAL if details.get("logicalType") == "decimal" else BYTES, size, details.get("scale", 0))
        elif kind == "enum":
            self._branch(schema["symbols"], lambda symbol: self._text(msgspec.msgpack.encode(symbol)))
        elif kind in ("record", "error"):
            space = _full_name(schema["name"], schema.get("namespace", space)).rpartition(".")[0]
            self._text(b"\xdf" + len(schema["fields"]).to_bytes(4))
            for field in schema["fields"]:
                self._text(msgspec.msgpack.encode(field["name"]))
                self._compile(field["type"], space, (*within, id(schema)))
        elif kind in ("array", "map"):
            self._step(OPEN, 0xDD if kind == "array" else 0xDF)
            loop = self._step(NEXT)
            if kind == "map":
                self._step(STRING)
            self._compile(schema["items" if kind == "array" else "values"], space, (*within, id(schema)))
            self._steps[loop][1] = self._step(JUMP, loop) + 1
        else:
            self._compile(*(self._named.get(_full_name(kind, space)) or self._named[kind]), within)

    def _branch(self, choices: list[Any], compile_choice: Any) -> None:
        self._step(BRANCH, len(choices))
        exits = []
        for entry, choice in zip([self._step(JUMP) for _ in choices], choices, strict=True):
            self._steps[entry][1] = len(self._steps)
            compile_choice(choice)
            exits.append(self._step(JUMP))
        for exit in exits:
            self._steps[exit][1] = len(self._steps)

    def _text(self, packed: bytes) -> None:
        self._step(TEXT, len(self._texts), len(packed))
        self._texts += packed
        if len(self._texts) > 50 * MAX_STEPS:
            raise ValueError("the record's schema is too large")

    def _step(self, operation: int, first: int = 0, second: int = 0) -> int:
        if len(self._steps) >= MAX_STEPS:
            raise ValueError("the record's schema is too large")
        self._steps.append([operation, first, second])
        return len(self._steps) - 1


def _full_name(name: str, space: str | None) -> str:
    return f"{space}.{name}" if space and "." not in name else name


@njit(cache=True)
def _run_all(
    steps: np.ndarray, texts: np.ndarray, data: np.ndarray, ends: np.ndarray, header_bytes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The msgpack of all records, and its boundaries. A record that does not fit takes no room."""
    out, out_ends = np.empty(4 * len(data), np.uint8), np.zeros(len(ends) + 1, np.int64)
    blocks, start = np.empty((MAX_DEPTH + 1, 3), np.int64), 0
    for record in range(len(ends)):
        end, written = int(ends[record]), int(out_ends[record])
        limit = written + MAX_GROWTH * (end - start) + 2 * len(texts) + 1024
        # A step that starts below the limit writes at most a text or a string.
        needed = limit + len(texts) + end - start + 16
        if needed > len(out):
            grown = np.empty(needed + len(out), np.uint8)
            copy(grown, 0, out, 0, written)
            out = grown
        out_ends[record + 1] = max(
            written, _run(steps, texts, data, start + header_bytes, end, out, written, limit, blocks)
        )
        start = end
    return out[: out_ends[-1]], out_ends


@njit(cache=True)
def _run(
    steps: np.ndarray,
    texts: np.ndarray,
    data: np.ndarray,
    at: int,
    end: int,
    out: np.ndarray,
    written: int,
    limit: int,
    blocks: np.ndarray,
) -> int:
    """How much of `out` is written after this record, or -1. A row of `blocks` is an open array or map."""
    step = depth = 0
    while written <= limit:
        operation, first, second = steps[step, 0], steps[step, 1], steps[step, 2]
        step += 1
        number = first
        if operation in (BRANCH, LONG, STRING) or (operation in (BYTES, DECIMAL) and first < 0):
            number, at = _long(data, at, end)
        if at > end or (operation in (FLOAT, STRING, BYTES, DECIMAL) and not 0 <= number <= end - at):
            break
        if operation == TEXT:
            written = copy(out, written, texts, first, second)
        elif operation == JUMP:
            step = first
        elif operation == BRANCH and 0 <= number < first:
            step += number
        elif operation == BOOLEAN and at < end and data[at] < 2:
            out[written], written, at = 0xC2 + data[at], written + 1, at + 1
        elif operation == LONG:
            written = _put(out, written, 0xD3, number, 8)
        elif operation == FLOAT:
            out[written] = second
            for index in range(first):
                out[written + first - index] = data[at + index]
            written, at = written + first + 1, at + first
        elif operation == STRING:
            written, at = copy(out, _put(out, written, 0xDB, number, 4), data, at, number), at + number
        elif operation == BYTES:
            out[written], written, at = 0xC0, written + 1, at + number
        elif operation == DECIMAL:
            value = 0.0
            for index in range(number):
                value = value * 256 + data[at + index] - (256 if index == 0 and data[at] > 127 else 0)
            bits = np.float64(value * 10.0 ** -min(second, 0) / 10.0 ** max(second, 0)).view(np.int64)
            written, at = _put(out, written, 0xCB, int(bits), 8), at + number
        elif operation == OPEN:
            depth += 1
            blocks[depth, 0], blocks[depth, 1], blocks[depth, 2] = written, 0, 0  # its header, items so far, items left
            written = _put(out, written, first, 0, 4)
        elif operation == NEXT:
            if blocks[depth, 2] == 0:
                number, at = _long(data, at, end)
                blocks[depth, 2] = abs(number)
                if number < 0:
                    _, at = _long(data, at, end)  # the block's size in bytes
            if blocks[depth, 2] == 0:
                _put(out, blocks[depth, 0], out[blocks[depth, 0]] + 0, blocks[depth, 1], 4)
                depth, step = depth - 1, first
            else:
                blocks[depth, 1], blocks[depth, 2] = blocks[depth, 1] + 1, blocks[depth, 2] - 1
        else:
            return written if operation == END and at == end else -1
    return -1


@njit(cache=True)
def _long(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    number, at = varint(data, at, end)
    return ((number >> 1) & 0x7FFF_FFFF_FFFF_FFFF) ^ -(number & 1), at


@njit(cache=True)
def _put(out: np.ndarray, at: int, marker: int, number: int, size: int) -> int:
    out[at] = marker
    for index in range(size):
        out[at + size - index] = (number >> (8 * index)) & 0xFF
    return at + size + 1
