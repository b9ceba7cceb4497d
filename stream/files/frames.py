"""Data frames, Arrow tables and arrays in memory, as Arrow tables. Neither pandas nor Polars is imported for it."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stream.files.roles.names import made_up_names, unique_names
from stream.samples import MAX_CHANNELS

# An index of numbers above this, 1989 in seconds, holds times and not the numbers of rows.
LEAST_EPOCH = 6e8


class Frame(NamedTuple):
    table: pa.Table
    named: bool = True  # false if the columns' names are made up
    time: str | None = None  # the column that its index of times became


def as_frame(data: Any) -> Frame:
    """Raises ValueError or one of Arrow's errors at what is no table."""
    if pandas := sys.modules.get("pandas"):
        if isinstance(data, pandas.Series):
            data = data.to_frame("value" if data.name is None else data.name)
        if isinstance(data, pandas.DataFrame):
            return _of_pandas(data, pandas)
    if polars := sys.modules.get("polars"):
        if isinstance(data, polars.Series):
            data = data.to_frame(data.name or "value")
        if isinstance(data, polars.DataFrame | polars.LazyFrame):
            return Frame(data.lazy().collect().to_arrow())
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return Frame(pa.table({"value": data}))
    if hasattr(data, "__arrow_c_stream__"):
        return Frame(pa.table(data))
    if isinstance(data, list | tuple) and data and all(isinstance(row, Mapping) for row in data):
        data = {name: [row.get(name) for row in data] for name in dict.fromkeys(key for row in data for key in row)}
    if isinstance(data, Mapping):
        return Frame(_table(list(data.items())))
    return of_array(np.asanyarray(data), type(data).__name__)


def of_array(rows: np.ndarray, kind: str = "array") -> Frame:
    """A vector, rows by channels, or a structured array."""
    if not rows.ndim:
        raise ValueError(f"expected a data frame, an Arrow table, an array or a path, not {kind}")
    if rows.ndim > (1 if rows.dtype.names else 2) or rows.shape[1:] > (MAX_CHANNELS + 1,):
        raise ValueError(f"the shape {rows.shape} is not rows by at most {MAX_CHANNELS} channels")
    if rows.dtype.names:
        return Frame(_table([(name, rows[name]) for name in rows.dtype.names]))
    columns = [rows] if rows.ndim == 1 else list(rows.T)
    return Frame(_table(list(zip(made_up_names(len(columns)), columns, strict=True))), named=False)


def _of_pandas(frame: Any, pandas: Any) -> Frame:
    if frame.columns.equals(pandas.RangeIndex(frame.shape[1])):
        names, named = made_up_names(frame.shape[1]), False
    else:
        names, named = [_name(name) for name in frame.columns], True
    own = [(name, column) for name, (_, column) in zip(names, frame.items(), strict=True)]
    index = list(_index_columns(frame.index, names))
    columns = [(name, _plain_pandas(column, pandas)) for name, column in index + own]
    table = _table(columns)
    times = [field.name for field in list(table.schema)[: len(index)] if pa.types.is_temporal(field.type)]
    return Frame(table, named or bool(index), next(iter(times), None))


def _index_columns(index: Any, taken: list[str]) -> Iterator[tuple[str, Any]]:
    """The levels that say more than which row this is."""
    for position, name in enumerate(index.names):
        level = index.get_level_values(position).to_series()
        is_number = level.dtype.kind in "iuf"
        if name is not None:
            if _name(name) not in taken:
                yield _name(name), level
        elif level.dtype.kind in "mM" or (is_number and len(level) and level.min() > LEAST_EPOCH):
            yield "timestamp" if "timestamp" not in taken else "index", level
        elif not is_number or position < index.nlevels - 1:
            yield f"level_{position}", level.astype("string") if is_number else level


def _plain_pandas(column: Any, pandas: Any) -> Any:
    if isinstance(column.dtype, pandas.PeriodDtype):
        return column.dt.start_time
    return column.sparse.to_dense() if isinstance(column.dtype, pandas.SparseDtype) else column


def _name(name: Any) -> str:
    return ".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def _table(columns: list[tuple[Any, Any]]) -> pa.Table:
    names = unique_names([_name(name) for name, _ in columns])
    return pa.table([_column(name, cells) for name, (_, cells) in zip(names, columns, strict=True)], names)


def _column(name: str, cells: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if isinstance(cells, str | bytes | Mapping) or not np.iterable(cells):
        raise ValueError(f"column {name!r} is a {type(cells).__name__}, not a sequence of values")
    if isinstance(cells, np.ndarray):
        if cells.ndim != 1:
            raise ValueError(f"column {name!r} has the shape {cells.shape}, not one value a row")
        # Arrow takes neither another machine's byte order nor times in minutes or hours.
        is_coarse = cells.dtype.kind in "mM" and np.datetime_data(cells.dtype)[0] not in ("s", "ms", "us", "ns")
        cells = cells.astype(f"{cells.dtype.kind}8[s]" if is_coarse else cells.dtype.newbyteorder("="), copy=False)
    try:
        with suppress(pa.ArrowTypeError, pa.ArrowInvalid, OverflowError):
            return pa.array(cells, from_pandas=True)
        # Numbers among words are read as they would be in a CSV file.
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
    except pa.ArrowException as error:
        raise ValueError(f"column {name!r}: {error}") from None
