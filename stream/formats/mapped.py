"""Any JSON (or msgpack) object, through the input's `fields`."""

import sys
from itertools import chain, repeat
from typing import Any

import msgspec
import numpy as np

from stream.formats.base import Cells, Decoder, Faults, Keys, Rows, label_text
from stream.formats.columns import floats
from stream.formats.documents import Documents, Value
from stream.formats.inputs import Input, split_path

# By first byte, the length of the header that a Schema Registry's serializer writes: a schema's id, or its GUID.
HEADER_BYTES = {0: 5, 1: 17}
_Scalar = str | int | float | bool | None
_REQUIRED = msgspec.NODEFAULT
_ABSENT = ""  # a value that is not there is passed over, as text is


class MappedJson(Decoder):
    def __init__(self, input: Input) -> None:
        super().__init__(input)
        assert input.fields is not None
        self.fields = fields = input.fields
        leaves: dict[str, tuple[Any, Any]] = {
            **dict.fromkeys(filter(None, (*fields.labels, fields.quality)), (_Scalar, None)),
            **dict.fromkeys(fields.values, (Value, _ABSENT)),
            **({fields.name_field: (str | int, _REQUIRED)} if fields.name_field else {}),
            **({fields.time: (float | str, _REQUIRED)} if fields.time else {}),
        }
        self.documents = Documents(_struct({tuple(split_path(path)): leaf for path, leaf in leaves.items()}))
        self.keys = Keys(self._series)

    def parse(self, payloads: list[bytes], faults: Faults) -> Rows:
        if min(payloads, default=b"{") < b"\x02":
            payloads = [payload[HEADER_BYTES.get(payload[0], 0) :] or payload for payload in payloads]
        return self.rows(payloads, faults)

    def rows(self, payloads: list[bytes], faults: Faults) -> Rows:
        fields = self.fields
        objects, record = self.documents.parse(payloads, faults)
        names = _column(objects, fields.name_field) if fields.name_field else [fields.name] * len(objects)
        keys = self.keys.of(zip(names, *(_column(objects, label) for label in fields.labels), strict=True))
        times = _column(objects, fields.time) if fields.time else np.full(len(objects), np.nan)

        width = len(fields.values)
        values, text = floats(list(chain.from_iterable(_column(objects, path, _ABSENT) for path in fields.values)))
        values, kept = values.reshape(width, -1).T, ~text.reshape(width, -1).T
        if fields.quality:
            good = np.fromiter(map({*fields.good, None}.__contains__, _column(objects, fields.quality)), bool)
            values[~good], kept[~good] = np.nan, True
        channel = np.nonzero(kept)[1]
        counter = np.isin(fields.values, fields.counters)[channel]
        channels = [".".join(split_path(path)) for path in fields.values]
        # A value that `counters` leaves out may still be one by its name.
        stated = counter.copy() if fields.counters else None
        return Rows(record, keys, times, Cells(values[kept], (channels, channel), kept.sum(axis=1), counter, stated))

    def _series(self, spelling: tuple[Any, ...]) -> tuple[str, dict[str, Any]]:
        labels = (".".join(split_path(path)) for path in self.fields.labels)
        name = "" if spelling[0] is None else label_text(spelling[0])
        return name, dict(zip(labels, spelling[1:], strict=True))


def _attribute(key: str) -> str:
    return "at_" + key.encode().hex()


def _struct(leaves: dict[tuple[str, ...], tuple[Any, Any]]) -> Any:
    """A type that holds just the mapped fields, so that msgspec steps over the others."""
    members = []
    for key in dict.fromkeys(path[0] for path in leaves):
        below = {path[1:]: leaf for path, leaf in leaves.items() if path[0] == key}
        if () in below:
            kind, default = below[()]
        elif any(default is _REQUIRED for _, default in below.values()):
            kind, default = _struct(below), _REQUIRED
        else:
            kind, default = _struct(below) | None, None
        members.append((_attribute(key), kind, msgspec.field(name=key, default=default)))
    return msgspec.defstruct("Mapped", members, kw_only=True, gc=False)


def _column(objects: list[Any], path: str, absent: Any = None) -> list[Any]:
    for key in split_path(path):
        objects = list(map(getattr, objects, repeat(sys.intern(_attribute(key))), repeat(absent)))
    return objects
