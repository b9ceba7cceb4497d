"""Avro into msgpack, which the `json` format's mapping then reads.

fastavro trusts its input: a few bytes can be an endless array of nulls, or nest until the process crashes. So it is
given the writer's schema in a form that bounds both.
"""

from collections.abc import Iterator
from contextvars import ContextVar
from io import BytesIO
from typing import Any

import fastavro
import msgspec
from fastavro.read import LOGICAL_READERS
from fastavro.schema import SchemaParseException

MAX_TYPES = 20_000  # in a schema, with each use of a name counted
MAX_DEPTH = 64
SPARE_ITEMS = 1024  # a record may have this many more items in its arrays than it has bytes

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "string")
_items_left: ContextVar[Iterator[int]] = ContextVar("items_left")
_encode = msgspec.msgpack.Encoder().encode


def _item(wrapper: dict[str, Any], *_: Any) -> Any:
    if next(_items_left.get(), None) is None:
        raise ValueError("too many items")
    return wrapper["item"]


def _number(data: bytes, schema: Any, _: Any) -> float | None:
    """Of a decimal. Other bytes are no value."""
    return int.from_bytes(data, signed=True) / 10 ** schema["scale"] if "scale" in schema else None


LOGICAL_READERS.update({"record-tocsin": _item, "bytes-tocsin": _number, "fixed-tocsin": _number})


class AvroReader:
    def __init__(self, schemas: list[str]) -> None:
        """The first schema is the record's; the others define names that it uses."""
        self._named: dict[str, tuple[Any, str]] = {}
        self._types = 0
        try:
            parsed = list(map(msgspec.json.decode, schemas))
            self._learn_names(parsed, "")
            self._schema = fastavro.parse_schema(self._wrapped(self._bounded(parsed[0], "", ())))
        except (LookupError, TypeError, AttributeError, SchemaParseException) as error:
            raise ValueError(f"the record's schema is not valid Avro: {error!r}") from None

    def to_msgpack(self, body: bytes) -> bytes | None:
        """None if it does not fit the schema."""
        source = BytesIO(body)
        _items_left.set(iter(range(len(body) + SPARE_ITEMS)))
        try:
            document = fastavro.schemaless_reader(source, self._schema)
        except ValueError, LookupError, EOFError, OverflowError:
            return None
        return _encode(document) if source.tell() == len(body) else None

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

    def _bounded(self, schema: Any, space: str, within: tuple[int, ...]) -> Any:
        """With names written out, and no logical type but ours: times stay the numbers that they were sent as."""
        kind, inner = schema["type"] if isinstance(schema, dict) else schema, (*within, id(schema))
        name = self._new_name()
        if within.count(id(schema)) > 1 or len(within) >= MAX_DEPTH:
            return {"type": "enum", "name": name, "symbols": []}  # which no bytes fit
        match kind:
            case list():
                return [self._bounded(member, space, within) for member in kind]
            case dict():
                return self._bounded(kind, space, within)
            case "bytes" | "fixed":
                bounded = {"type": kind, "logicalType": "tocsin"}
                if isinstance(schema, dict) and schema.get("logicalType") == "decimal":
                    bounded["scale"] = max(-400, min(int(schema.get("scale", 0)), 400))
                return bounded | {"name": name, "size": int(schema["size"])} if kind == "fixed" else bounded
            case "enum":
                return {"type": kind, "name": name, "symbols": schema["symbols"]}
            case "record" | "error":
                space = _full_name(schema["name"], schema.get("namespace", space)).rpartition(".")[0]
                fields = [{"name": f["name"], "type": self._bounded(f["type"], space, inner)} for f in schema["fields"]]
                return {"type": "record", "name": name, "fields": fields}
            case "array":
                return {"type": kind, "items": self._wrapped(self._bounded(schema["items"], space, inner))}
            case "map":
                return {"type": kind, "values": self._bounded(schema["values"], space, inner)}
        if kind in _PRIMITIVES:
            return kind
        return self._bounded(*(self._named.get(_full_name(kind, space)) or self._named[kind]), within)

    def _wrapped(self, schema: Any) -> dict[str, Any]:
        """The same on the wire, but counted as it is read."""
        fields = [{"name": "item", "type": schema}]
        return {"type": "record", "name": self._new_name(), "fields": fields, "logicalType": "tocsin"}

    def _new_name(self) -> str:
        self._types += 1
        if self._types > MAX_TYPES:
            raise ValueError("the record's schema is too large")
        return f"Type{self._types}"


def _full_name(name: str, space: str | None) -> str:
    return f"{space}.{name}" if space and "." not in name else name
