"""Per-series state as rows of one preallocated record array."""

import numpy as np
from numpy.typing import DTypeLike


class Table:
    """Rows that Numba loops can address by field name. A row of zeros is a row never used."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.rows = np.zeros(0, dtype)

    @property
    def rows(self) -> np.ndarray:
        return self._rows

    @rows.setter
    def rows(self, rows: np.ndarray) -> None:
        self._rows = self._room = rows

    def reserve(self, count: int) -> np.ndarray:
        """Make sure that `count` rows exist, and return all rows. Earlier views may be stale afterwards."""
        if count > len(self._room):
            # Nothing touches the spare half, so it costs no memory.
            self._room = np.zeros(max(count, 2 * len(self._rows)), self._rows.dtype)
            self._room[: len(self._rows)] = self._rows
        if count > len(self._rows):
            self._rows = self._room[:count]
        return self._rows

    def clear(self, rows: np.ndarray) -> None:
        self.rows[rows[rows < len(self.rows)]] = np.zeros((), self.rows.dtype)

    def convert(self, dtype: DTypeLike) -> None:
        """Change the rows' layout. Fields keep their content by name, as far as it fits; new ones are zero."""
        old, self.rows = self.rows, np.zeros(len(self.rows), dtype)
        for name in set(old.dtype.names or ()) & set(self.rows.dtype.names or ()):
            common = tuple(slice(size) for size in map(min, old[name].shape, self.rows[name].shape))
            self.rows[name][common] = old[name][common]
