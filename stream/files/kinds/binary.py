"""Parquet and NumPy files."""

from collections.abc import Iterable, Iterator
from functools import partial
from tokenize import TokenError

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from stream.files.frames import of_array
from stream.files.roles.names import unique_names
from stream.files.sources import Source
from stream.files.table import Table
from stream.samples import MAX_CHANNELS, Samples

BLOCK_CELLS = 1 << 19


def row_number(before: int, row: int) -> str:
    return f"row {before + row + 1}"


def read_parquet(source: Source) -> Iterator[Samples]:
    with source.seekable() as content:
        # Buffered and not read ahead, so that a row group need not fit in memory.
        file = pyarrow.parquet.ParquetFile(content, buffer_size=1 << 16, pre_buffer=False)
        yield from read_batches(Table(source), file.iter_batches(block_rows(len(file.schema)), use_threads=False))


def block_rows(width: int) -> int:
    return BLOCK_CELLS // max(width, 1) + 1


def read_batches(table: Table, batches: Iterable[pa.RecordBatch]) -> Iterator[Samples]:
    done = 0
    for batch in batches:
        if batch.num_rows and batch.num_columns:
            columns = dict(zip(unique_names(batch.schema.names), batch.columns, strict=True))
            yield table.samples(dict(_flat(columns)), partial(row_number, done))
            done += batch.num_rows


def _flat(columns: dict[str, pa.Array]) -> Iterator[tuple[str, pa.Array]]:
    for name, column in columns.items():
        if pa.types.is_struct(column.type):
            yield from _flat(
                dict(zip((f"{name}.{field.name}" for field in column.type), column.flatten(), strict=True))
            )
        else:
            yield name, column


def read_npy(source: Source) -> Iterator[Samples]:
    with source.seekable() as content:
        is_first_version = np.lib.format.read_magic(content) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        try:
            shape, by_column, dtype = read_header(content)
        except TokenError, SyntaxError, TypeError:
            raise source.error("the array's header is damaged") from None
        if dtype.hasobject or dtype.kind not in "biufV" or len(shape) not in ((1,) if dtype.names else (1, 2)):
            raise source.error(f"expected rows by channels of numbers, not {dtype} in the shape {shape}")
        if shape[1:] > (MAX_CHANNELS + 1,):
            raise source.error(f"the shape {shape} is not rows by at most {MAX_CHANNELS} channels")
        if not all(shape):
            return
        offset, width = content.tell(), len(dtype.names) if dtype.names else (*shape, 1)[1]
        step = block_rows(width)
        # Mapped anew for each block, so that pages already read do not stay in memory.
        blocks = (
            np.memmap(content, dtype, "r", offset, shape, "F" if by_column else "C")[start : start + step]
            for start in range(0, shape[0], step)
        )
        batches = (batch for rows in blocks for batch in of_array(np.asarray(rows)).table.to_batches())
        yield from read_batches(Table(source, named=bool(dtype.names)), batches)
