"""JSON and JSON Lines: a topic format's records, a monitoring service's answers, or a table of objects."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, repeat, zip_longest
from typing import Any

import msgspec
import pyarrow as pa

from stream.files.arrays import Columns, Place
from stream.files.kinds.record_files import Records, filled
from stream.files.kinds.services import LIST_KEYS, Answers, is_series, service_of
from stream.files.roles.names import made_up_names
from stream.files.sources import Source
from stream.files.table import Table
from stream.formats.base import explain, label_text
from stream.formats.columns import BAD_DATA, resumed
from stream.formats.documents import strict_json
from stream.formats.registry import looks_like
from stream.samples import Samples

MAX_DOCUMENT_CHARACTERS = 256 << 20
MAX_KEYS = 2000
BLOCK_ITEMS = 50_000
SNIFFED_ITEMS, SNIFFED_BYTES = 20, 1 << 16
_NATIVE_KEYS = {"name", "labels", "timestamp", "value", "values"}
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]|\\.)*+"?|[][{}]', re.DOTALL)

Block = tuple[list[bytes], Place]  # JSON values, unparsed
_decode = msgspec.json.Decoder().decode


def read_json(source: Source) -> Iterator[Samples]:
    blocks = (block for block in _blocks(source) if block[0])
    if (first := next(blocks, None)) is None:
        return
    examples = _examples(first[0])
    if service := next(filter(None, map(service_of, examples)), None):
        answers = Answers(source, service)
        for items, place in chain([first], blocks):
            yield answers.samples(_parse_all(source, items, place, _decode, []), place)
        return
    format = _record_format(examples)
    is_named = any(isinstance(example, dict) for example in examples[:1])
    reader = Records(source, format) if format else _Objects(source, is_named)
    for items, place in chain([first], blocks):
        yield reader.samples(items, place)


def _examples(items: list[bytes]) -> list[Any]:
    examples, size = [], 0
    for raw in items:
        if (item := _parsed(raw)) is not None:
            examples.append(item)
            size += len(raw)
        if len(examples) == SNIFFED_ITEMS or size > SNIFFED_BYTES:
            break
    return examples


def _record_format(examples: list[Any]) -> str | None:
    """The topic format of the first item or, since that one may be faulty, of at least half of them."""
    formats = []
    for example in examples:
        shape, raw = example if isinstance(example, dict) else {}, msgspec.json.encode(example)
        format = looks_like(raw if len(raw) < 4096 else msgspec.json.encode(dict.fromkeys(shape)))
        formats.append(format if format and _is_record(format, shape) else None)
    usual = [format for format, count in Counter(formats).items() if 2 * count >= len(formats)]
    return next(filter(None, usual + formats[:1]), None)


def _is_record(format: str, shape: dict[str, Any]) -> bool:
    if format == "native":
        nested = isinstance(shape.get("labels"), dict) or isinstance(shape.get("values"), dict)
        keys = shape.keys() - {"counter"} if isinstance(shape.get("counter"), bool) else shape.keys()
        return "name" in shape and (nested or (keys <= _NATIVE_KEYS and "labels" not in shape))
    return format != "json" and any(isinstance(value, dict | list) for value in shape.values())


def _parsed(raw: bytes) -> Any:
    with suppress(*BAD_DATA):
        return _decode(strict_json(raw))


def _blocks(source: Source) -> Iterator[Block]:
    text = source.text()
    start = text.read(1 << 20).lstrip()
    first, _, rest = start.partition("\n")
    # A line of a whole object, and more after it. A lone line may be a document that wraps its rows.
    if rest.strip() and _parsed(first.encode()) is not None:
        for line, block in source.blocks():
            yield filled(block.encode().split(b"\n"), line)
        return
    text = source.text()
    content = text.read(MAX_DOCUMENT_CHARACTERS).encode()
    if text.read(1):
        raise source.error(f"a JSON document has at most {MAX_DOCUMENT_CHARACTERS >> 20} MiB; JSON Lines has no limit")
    items = _items(source, strict_json(content or b"[]"))
    for at in range(0, len(items), BLOCK_ITEMS):
        yield list(map(bytes, items[at : at + BLOCK_ITEMS])), lambda index, at=at: f"item {at + index + 1}"  # type: ignore[misc]


def _items(source: Source, content: bytes) -> list[Any]:
    """The rows of a document: itself if it is a list, else what it wraps."""
    try:
        document = msgspec.json.decode(content, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
    except BAD_DATA as error:
        if "trailing characters" in str(error) and len(values := _concatenated(content)) > 1:
            return values
        byte = re.search(r"\(byte (\d+)\)", str(error))
        place = f"line {content.count(10, 0, int(byte[1])) + 1}" if byte else ""
        raise source.error(explain(error).reason, place) from None
    if isinstance(document, list):
        if re.match(rb"\s*\[\s*\[\s*\{", content):
            # A list of rows for each series, as Home Assistant sends. The first may be alone in naming the series.
            groups = msgspec.json.decode(content, type=list[list[dict[str, Any]]])
            return [msgspec.json.encode(group[0] | row) for group in groups for row in group]
        return document
    if bytes(document.get("error", b"null")) not in (b"null", b'""') and "data" not in document:
        raise source.error(f"it holds the error {bytes(document['error'])[:200].decode(errors='replace')}")
    starts = {key: bytes(memoryview(value)[:64]).translate(None, b" \t\n")[:2] for key, value in document.items()}
    lists = [key for key, start in starts.items() if start[:1] == b"["]
    wrapped = [key for key in lists if starts[key] in (b"[{", b"[[") or (key in LIST_KEYS and starts[key] == b"[]")]
    if "resourceMetrics" in document or "metric" in document or is_series(document):
        return [content]
    if len(wrapped) > 1:  # a service's answer may list messages or units beside its series
        wrapped = [key for key in wrapped if key in LIST_KEYS and service_of(_parsed(bytes(document[key])))] or wrapped
    if starts.get("data", b"")[:1] == b"{":
        return _items(source, bytes(document["data"]))
    if len(wrapped) == 1:
        rows = _items(source, bytes(document[wrapped[0]]))
        if "columns" not in lists or starts[wrapped[0]] != b"[[":
            return rows
        names = list(map(label_text, _decode(document["columns"])))
        if "index" in lists:
            raise source.error("save the table as a list of records, with the index as a column")
        return [msgspec.json.encode(dict(zip(names, _decode(row), strict=False))) for row in rows]
    if lists and not wrapped and "name" not in document:  # a list for each column
        rows = list(zip_longest(*(_decode(document[key]) for key in lists)))
        return [msgspec.json.encode(dict(zip(lists, row, strict=True))) for row in rows]
    if len(wrapped) > 1:
        raise source.error(f"it is not clear which list holds the rows: {', '.join(wrapped[:8])}")
    return [content]


def _concatenated(content: bytes) -> list[bytes]:
    """Objects one after another, each over any number of lines, as `jq` prints them."""
    values, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(content):
        depth += (token[0] in (b"[", b"{")) - (token[0] in (b"]", b"}"))
        if depth == 0:
            values.append(content[start : token.end()].lstrip(b", \t\n"))
            start = token.end()
    return [*values, *filter(None, [content[start:].strip(b", \t\n")])]


def _parse_all(
    source: Source, items: list[bytes], place: Place, decode: Callable[[bytes], Any], blank: Any
) -> list[Any]:
    def recover(index: int, _: Exception) -> Any:
        try:
            return decode(strict_json(items[index]))
        except BAD_DATA as error:
            source.refuse(explain(error).reason, "" if source.skipped else place(index))
            return blank

    return resumed(map(decode, items), recover)


class _Objects:
    """Objects, lists or bare numbers, each a row of a table."""

    def __init__(self, source: Source, named: bool) -> None:
        self.source, self.named, self.table = source, named, Table(source, named=named)
        self.nested: str | None = None  # a key that holds lists that look more like the samples than the rows do
        self.decode = msgspec.json.Decoder(dict[str, Any] if named else list[Any] | float | None).decode

    def samples(self, items: list[bytes], place: Place) -> Samples:
        rows = _parse_all(self.source, items, place, self.decode, {} if self.named else [])
        if not self.named:
            rows = [row if type(row) is list else [row] for row in rows]
            names = made_up_names(max(map(len, rows)))
            rows = [dict(zip(names, row, strict=False)) for row in rows]
        columns: Columns = {}
        self._add_columns(columns, rows, "")
        samples = self.table.samples(columns or {"value": pa.nulls(len(rows))}, place)
        if self.nested and not (self.table.roles.time or self.source.options.channels):
            # The numbers beside such a list, its length or its interval, would be scored in place of its samples.
            message = f"the samples seem to be in the lists under {self.nested!r}, in a layout that is not known"
            raise self.source.error(f"{message}; save them as rows, or name other columns with --channels")
        return samples

    def _add_columns(self, columns: Columns, rows: list[dict[str, Any]], prefix: str) -> None:
        for key in dict.fromkeys(chain.from_iterable(rows)):
            if len(columns) >= MAX_KEYS:
                raise self.source.error(f"the objects have over {MAX_KEYS:,} different keys")
            values = list(map(dict.get, rows, repeat(key)))
            kinds = set(map(type, values)) - {type(None)}
            if dict in kinds:
                self._add_columns(
                    columns, [value if type(value) is dict else {} for value in values], f"{prefix}{key}."
                )
            elif list in kinds:
                self.source.note(f"not scored: {prefix}{key}, which holds lists")
                long = [value for value in values if type(value) is list and len(value) > 9]
                if any(type(value[0]) in (list, dict) or len(value) > len(rows) for value in long):
                    self.nested = prefix + key
            else:
                try:
                    columns[prefix + key] = pa.array(values)
                except pa.ArrowException, OverflowError:
                    columns[prefix + key] = pa.array(
                        [value if value is None else label_text(value) for value in values]
                    )
