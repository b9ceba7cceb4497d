"""The topic formats by name. A format's module is imported when it is first used."""

import re
from typing import NamedTuple

import msgspec


class Format(NamedTuple):
    decoder: str  # module:class within this package
    signature: bytes  # a regular expression that the start of its records matches
    needs: tuple[str, ...] = ()  # keys of `Input`


def _has(*keys: bytes) -> bytes:
    """An object, in JSON or msgpack, with all these keys somewhere in it."""
    return rb"(?=\s*[\[{\x80-\x9f\xdc-\xdf])" + b"".join(rb'(?=.*["\xa0-\xbf](?:%b)(?![\w.]))' % key for key in keys)


# The first signature that matches names a record's format, so the most particular come first.
FORMATS = {
    "avro": Format("avro:Avro", rb"\x00.{4}(?!\{)", ("fields", "schema_registry")),
    "otlp": Format("otlp:Otlp", rb'\s*\{\s*"resourceMetrics"|\n[\x80-\xff]{0,3}[\x00-\x7f][\n\x12].{1,8}[\n\x12]'),
    "telegraf": Format("telegraf:Telegraf", _has(b"fields")),
    "prometheus": Format("prometheus:Prometheus", _has(b"__name__", b"labels")),
    "vector": Format("vector:Vector", _has(b"kind", b"absolute|incremental")),
    "native": Format("native:Native", _has(b"name", b"values?")),
    "json": Format("mapped:MappedJson", rb"(?:\x00.{4})?[\s\[]*\{", ("fields",)),
    "influx": Format("influx:Influx", rb"\s*\w(?:[^\s\\]|\\.)*+ (?:[^\s=\\]|\\.)++=\S"),
}
RECEIVED = "received"  # the format of the topic that `tocsin receive` writes, which no `[[input]]` can choose
_SIGNED_BYTES = 4096


def decoder_name(format: str) -> str:
    return "stream.formats." + ("received:Received" if format == RECEIVED else FORMATS[format].decoder)


def looks_like(payload: bytes) -> str | None:
    start = payload[:_SIGNED_BYTES]
    likely = next((name for name, format in FORMATS.items() if re.match(format.signature, start, re.DOTALL)), None)
    if likely == "json" and not start.startswith(b"\0"):
        # Any brace has that signature, but no other format mends broken syntax.
        try:
            msgspec.json.decode(payload, type=msgspec.Raw)
        except ValueError, RecursionError:
            return None
    return likely
