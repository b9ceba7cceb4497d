"""Small questions about Arrow columns."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Columns = dict[str, pa.Array]
Place = Callable[[int], str]  # a row of a block, as the user would find it: "line 7"


def mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(text, pattern))


def among(text: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    return mask(pc.is_in(pc.utf8_lower(text), pa.array(words, pa.string())))


def as_floats(column: pa.Array) -> np.ndarray:
    """Nulls become NaN. Raises ArrowInvalid at text that is not a plain number."""
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def as_text(column: pa.Array) -> pa.Array:
    """Trimmed, and null where empty."""
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.equal(text, ""), None, text)


def shown(column: pa.Array, row: int) -> str:
    return repr(str(column[row].as_py() if column[row].is_valid else "")[:60])


def distinct(column: pa.Array) -> int:
    return pc.count_distinct(column).as_py()


def combined_codes(columns: list[pa.Array], rows: int) -> np.ndarray:
    """A small number for each row, the same for rows that agree in all these columns."""
    codes = np.zeros(rows, np.int32)
    for position, column in enumerate(columns):
        own = pc.dictionary_encode(column, null_encoding="encode").indices.to_numpy()
        codes = (
            pa.array(codes.astype(np.int64) * rows + own).dictionary_encode().indices.to_numpy() if position else own
        )
    return codes
