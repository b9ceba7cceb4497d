"""Per-series state as rows of one preallocated record array."""

from typing import Literal

import numpy as np
from numpy.typing import DTypeLike


class Table:
    """Rows that Numba loops can address by field name. A row of zeros is a row never used."""

    def __init__(self, dtype: DTypeLike, per: Literal["series", "channel"] | None = None, rows_each: int = 1) -> None:
        """The engine clears and moves the rows of a table that has `rows_each` of them `per` series or channel."""
        self.rows, self.per, self.rows_each = np.zeros(0, dtype), per, rows_each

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

    def rows_of(self, owners: np.ndarray) -> np.ndarray:
        rows = (owners.astype(np.int64)[:, None] * self.rows_each + np.arange(self.rows_each)).ravel()
        return rows[rows < len(self.rows)]

    def of(self, owners: np.ndarray) -> np.ndarray:
        """A copy of their rows."""
        self.reserve((int(owners.max(initial=-1)) + 1) * self.rows_each)
        return self.rows[self.rows_of(owners)]

    def clear(self, owners: np.ndarray) -> None:
        self.rows[self.rows_of(owners)] = np.zeros((), self.rows.dtype)

    def keep(self, owners: np.ndarray) -> None:
        """Close up the rows of these, which are in order, and give back the memory of the rest."""
        self.rows = self.rows[self.rows_of(owners)]

    def convert(self, dtype: DTypeLike) -> None:
        """Change the rows' layout. Fields keep their content by name, as far as it fits; new ones are zero."""
        old, self.rows = self.rows, np.zeros(len(self.rows), dtype)
        for name in set(old.dtype.names or ()) & set(self.rows.dtype.names or ()):
            common = tuple(slice(size) for size in map(min, old[name].shape, self.rows[name].shape))
            self.rows[name][common] = old[name][common]
