"""Records of JSON or msgpack, each one object or a list of them, parsed into typed structs."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import repeat
from operator import add, attrgetter, call, itemgetter
from typing import Any

import msgspec
import numpy as np

from stream.formats.base import GAVE_UP, MAX_BAD_SAMPLES, Fault, Faults, Keys, explain
from stream.formats.columns import BAD_DATA, flattened, resumed

Value = float | bool | str | None
NO_LABELS = msgspec.Raw(b"{}")
# The first byte of a msgpack map, array or nil. No JSON starts with one of them.
_MSGPACK_STARTS = {*range(0x80, 0xA0), 0xC0, *range(0xDC, 0xE0)}
# Python's json module writes these words, which are not JSON. Strings are matched in order to step over them.
_NOT_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+"?)|-?Infinity|NaN', re.DOTALL)


def by_first_byte(json_type: Any, msgpack_type: Any = None) -> list[Callable[[Any], Any]]:
    from_json, from_msgpack = msgspec.json.Decoder(json_type), msgspec.msgpack.Decoder(msgpack_type or json_type)
    return [(from_msgpack if byte in _MSGPACK_STARTS else from_json).decode for byte in range(256)]


def _decoded(decoders: list[Callable[[Any], Any]], payloads: list[bytes]) -> Iterator[Any]:
    return map(call, map(decoders.__getitem__, map(itemgetter(0), payloads)), payloads)


def strict_json(payload: bytes) -> bytes:
    """The same document, without a byte-order mark and with null for NaN and the infinities."""
    payload = payload.removeprefix(b"\xef\xbb\xbf") or payload
    if payload[0] in _MSGPACK_STARTS or (b"NaN" not in payload and b"Infinity" not in payload):
        return payload
    return _NOT_FINITE.sub(lambda match: match[1] or b"null", payload)


_LABELS = by_first_byte(dict[str, str | int | float | bool | list[str | None] | None] | None)
_ITEMS = by_first_byte(list[msgspec.Raw])


def parse_labels(raw: bytes) -> dict[str, Any]:
    try:
        return _LABELS[raw[0]](raw) or {}
    except msgspec.ValidationError:
        raise ValueError("the labels must be an object of strings, numbers or booleans") from None


def named_keys() -> Keys:
    """For spellings that are a name and the unparsed labels."""
    return Keys(lambda spelling: (spelling[0], parse_labels(spelling[1])))


def unparsed(items: Iterable[Any], attribute: str) -> Iterator[bytes]:
    # Adding to no bytes takes half the time of calling `bytes`.
    return map(add, repeat(b""), map(attrgetter(attribute), items))


class Documents:
    def __init__(self, json_type: Any, msgpack_type: Any = None, batch_key: str | None = None) -> None:
        """With a `batch_key`, a record may also be an object that has the list under that key."""
        msgpack_type = msgpack_type or json_type
        self._batch = batch_key and by_first_byte(msgspec.defstruct("Batch", [(batch_key, list[msgspec.Raw])]))
        self._item = by_first_byte(json_type, msgpack_type)
        self._message = by_first_byte(json_type | list[json_type], msgpack_type | list[msgpack_type])

    def parse(self, payloads: list[bytes], faults: Faults) -> tuple[list[Any], np.ndarray]:
        """The objects, and the record that each came from."""

        def recover(record: int, error: Exception) -> Any:
            found: list[Fault] = []
            message = self._salvage(payloads[record], error, found)
            faults.extend((record, fault) for fault in found)
            return message

        messages = resumed(_decoded(self._message, payloads), recover)
        if list not in set(map(type, messages)):
            return messages, np.arange(len(messages))
        items, counts = flattened([message if type(message) is list else (message,) for message in messages])
        return items, np.repeat(np.arange(len(messages)), counts)

    def _listed(self, payload: bytes) -> list[msgspec.Raw]:
        """The objects of a record that holds several."""
        if self._batch:
            with suppress(msgspec.ValidationError):
                return msgspec.structs.astuple(self._batch[payload[0]](payload))[0]
        return _ITEMS[payload[0]](payload)

    def _salvage(self, payload: bytes, error: Exception, found: list[Fault]) -> Any:
        if (mended := strict_json(payload)) != payload:
            try:
                return self._message[mended[0]](mended)
            except BAD_DATA as again:
                error = again
        try:
            listed = self._listed(mended)
        except BAD_DATA:
            found.append(explain(error))
            return []

        def pass_over(index: int, error: Exception) -> None:
            found.append(Fault(f"item {index + 1}: {explain(error).reason}"))
            if len(found) > MAX_BAD_SAMPLES:
                found.append(GAVE_UP)
                listed.clear()

        return [item for item in resumed(map(self._item[mended[0]], listed), pass_over) if item is not None]
