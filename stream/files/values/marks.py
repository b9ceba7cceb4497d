"""Numbers that loggers and archives write where they have no reading."""

from collections.abc import Callable, Hashable

import numpy as np

from stream.files.sources import Source

_NEGATIVE = [-99, -99.9, -99.99, -999, -999.25, -999.9, -999.99, -6999, -7999, -8888, -9998, -9999, -9999.9, -9999.99]
_NEGATIVE += [-32767, -32768, -99999, -99999.9, -999999, -9999999, -2147483648]
# A fault could reach these too.
_POSITIVE = (999.9, 999.99, 9999, 9999.9, 9999.99, 32767, 65535, 99999, 99999.9, 999999, 2147483647, 4294967295)
# SCPI's overload and NaN, netCDF's fill value, and the ends of float32.
_HUGE = (9.9e37, -9.9e37, 9.91e37, 9.96921e36, 3.4028235e38, -3.4028235e38)
MARKS = np.array([*_NEGATIVE, *_POSITIVE, *_HUGE])


class Marks:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.known: set[tuple[str, Hashable, float]] = set()  # column, series and mark

    def find(
        self, name: str, values: np.ndarray, series: np.ndarray, series_of: Callable[[int], Hashable]
    ) -> np.ndarray:
        """The rows of a column that hold a well-known mark, far from all other values of their series."""
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        slack = 1e-7 * np.abs(MARKS)  # the file may hold float32
        within = MARKS[(low <= MARKS + slack) & (high >= MARKS - slack)]
        if not len(within) or "none" in self.source.options.missing:
            return np.empty(0, int)
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float32)
        suspects = {mark: rows for mark in within if len(rows := np.flatnonzero(rounded == np.float32(mark)))}
        if not suspects:
            return np.empty(0, int)

        others = np.where(np.isfinite(values), values, np.nan)
        others[np.concatenate(list(suspects.values()))] = np.nan
        lows, highs = np.full((2, series.max() + 1), np.nan)
        np.fmin.at(lows, series, others)
        np.fmax.at(highs, series, others)
        found = [np.empty(0, int)]
        for mark, rows in suspects.items():
            rows = rows[np.argsort(series[rows], kind="stable")]
            for own in np.split(rows, np.flatnonzero(np.diff(series[rows])) + 1):
                one, key = series[own[0]], (name, series_of(own[0]), mark)
                if not _stands_apart(mark, lows[one], highs[one]):
                    continue
                if mark not in _POSITIVE or key in self.known or _recurs(own, series):
                    self.known.add(key)
                    found.append(own)
                    self.source.note(f"{mark:.10g} is taken as a mark for no reading; --missing none scores it")
                else:
                    self.source.note(f"{mark:.10g} is scored; if it marks no reading, give --missing {mark:.10g}")
        return np.concatenate(found)


def _stands_apart(mark: float, low: float, high: float) -> bool:
    """`low` and `high` bound the series' other values, and are NaN if it has none."""
    if np.isnan(low):
        return mark <= -999 or mark in _HUGE
    if mark > 0:
        return max(high, -low) < mark / 5
    # A signal strength is always negative, and may well fall to -99.
    return low > mark / 2 and (mark <= -999 or high >= 0)


def _recurs(rows: np.ndarray, series: np.ndarray) -> bool:
    """Whether these rows of one series are at least three, with readings between some of them."""
    return len(rows) >= 3 and (series[rows[0] : rows[-1] + 1] == series[rows[0]]).sum() > len(rows)
