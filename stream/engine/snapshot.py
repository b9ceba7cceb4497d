"""An engine's state as plain arrays: each table's bytes, and one JSON document for the rest."""

from typing import Any

import msgspec
import numpy as np

from detectors.errors import TocsinError
from detectors.table import Table

FORMAT_VERSION = 1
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


def document_of(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    document = msgspec.json.decode(arrays[DOCUMENT].tobytes())
    if document["format_version"] > FORMAT_VERSION:
        raise TocsinError(
            f"the checkpoint has format {document['format_version']}; this tocsin reads up to {FORMAT_VERSION}"
        )
    return document


def fill(tables: dict[str, Table], arrays: dict[str, np.ndarray], document: dict[str, Any]) -> None:
    """Fields are matched by name, so a release that adds one still reads the checkpoints of the one before."""
    for name, table in tables.items():
        if name not in arrays:
            continue
        layout, current = document["layouts"][name], table.rows.dtype
        names, kinds, shapes, offsets = zip(*layout, strict=True)
        formats = [(kind, tuple(shape)) for kind, shape in zip(kinds, shapes, strict=True)]
        stored = np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": arrays[name].shape[1]})
        # The current layout also carries the alignment flag that compiled loops were built for.
        table.rows = arrays[name].flatten().view(current if stored == current else stored)
        if names != current.names:
            table.convert(current)
