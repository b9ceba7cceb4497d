"""Per-series state as rows of one preallocated record array."""

import numpy as np
from numpy.typing import DTypeLike


class Table:
    """Rows that Numba loops can address by field name. A row of zeros is a row never used."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.rows = np.zeros(0, dtype)

    def reserve(self, count: int) -> np.ndarray:
        """Make sure that `count` rows exist, and return all rows. Earlier views may be stale afterwards."""
        if count > len(self.rows):
            # Untouched pages of the spare half cost no memory.
            grown = np.zeros(max(count, 2 * len(self.rows)), self.rows.dtype)
            grown[: len(self.rows)] = self.rows
            self.rows = grown
        return self.rows

    def clear(self, rows: np.ndarray) -> None:
        self.rows[rows[rows < len(self.rows)]] = np.zeros((), self.rows.dtype)

    def convert(self, dtype: DTypeLike) -> None:
        """Change the rows' layout. Fields keep their content by name, as far as it fits; new ones are zero."""
        old, self.rows = self.rows, np.zeros(len(self.rows), dtype)
        for name in set(old.dtype.names or ()) & set(self.rows.dtype.names or ()):
            common = tuple(slice(size) for size in map(min, old[name].shape, self.rows[name].shape))
            self.rows[name][common] = old[name][common]
