"""An engine's state as plain arrays: each table's bytes, and one JSON document for the rest."""

from typing import Any

import msgspec
import numpy as np

from detectors.errors import TocsinError
from detectors.table import Table
from stream.engine.migrations import MIGRATIONS, Stored

# Any change to the document, or to the name or fields of a table, takes a new version and a migration.
FORMAT_VERSION = 2
DOCUMENT = "document"


def pack(document: dict[str, Any], tables: dict[str, Table]) -> dict[str, np.ndarray]:
    arrays, layouts = {}, {}
    for name, table in tables.items():
        dtype = table.rows.dtype
        arrays[name] = table.rows.view(np.uint8).reshape(len(table.rows), dtype.itemsize)
        layouts[name] = [
            (field, kind.base.str, kind.shape, offset) for field, (kind, offset, *_) in (dtype.fields or {}).items()
        ]
    encoded = msgspec.json.encode({"format_version": FORMAT_VERSION, "layouts": layouts, **document})
    return {DOCUMENT: np.frombuffer(encoded, np.uint8), **arrays}


def unpack(arrays: dict[str, np.ndarray]) -> Stored:
    """In the current format, whichever it was packed in. The arrays are left as they are."""
    document = msgspec.json.decode(arrays[DOCUMENT].tobytes())
    if (version := document.pop("format_version")) > FORMAT_VERSION:
        raise TocsinError(f"the checkpoint has format {version}; this tocsin reads up to {FORMAT_VERSION}")
    stored = Stored(document, {})
    for name, layout in document.pop("layouts").items():
        names, kinds, shapes, offsets = zip(*layout, strict=True)
        formats = [(kind, tuple(shape)) for kind, shape in zip(kinds, shapes, strict=True)]
        if name in arrays:
            dtype = {"names": names, "formats": formats, "offsets": offsets, "itemsize": arrays[name].shape[1]}
            stored.tables[name] = arrays[name].reshape(-1).view(np.dtype(dtype))  # type: ignore[call-overload]
    for older in range(version, FORMAT_VERSION):
        MIGRATIONS[older](stored)
    return stored


def fill(tables: dict[str, Table], stored: Stored) -> None:
    """Nothing is skipped or guessed: state that is silently lost would show only as wrong alerts."""
    if odd := tables.keys() ^ stored.tables.keys():
        raise TocsinError(f"the checkpoint does not fit this tocsin: only one of them has the table {min(odd)}")
    for name, table in tables.items():
        rows, dtype = stored.tables[name], table.rows.dtype
        if name in stored.partial:
            odd_fields = {field for field in _fields(rows.dtype) if field[0] not in (dtype.names or ())}
        else:
            odd_fields = _fields(rows.dtype) ^ _fields(dtype)
        if odd_fields:
            raise TocsinError(f"the checkpoint does not fit this tocsin: they differ in {name}.{min(odd_fields)[0]}")
        # The current layout also carries the alignment flag that compiled loops were built for.
        table.rows = rows.view(np.uint8).copy().view(dtype) if rows.dtype == dtype else rows
        if rows.dtype != dtype:
            table.convert(dtype)


def _fields(dtype: np.dtype) -> set[tuple[str, str, tuple[int, ...]]]:
    return {(name, dtype[name].base.str, dtype[name].shape) for name in dtype.names or ()}
