"""Scores as rows of cells, and charts of them."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

CELL = np.dtype(
    [
        ("series", "u8"),  # its id, as a number
        ("time_ms", "i8"),
        *((field, "f8") for field in ("value", "expected", "lower", "upper")),
        ("score", "f4"),  # its sample's
        ("channel", "i4"),  # an index into its series' channels
    ]
)
# A line is broken where this many samples in a row are absent.
GAP_STEPS = 5


def even_edges(first_ms: int, last_ms: int, buckets: int) -> np.ndarray:
    """At multiples of a power of two, so that a live chart keeps its points as it moves on."""
    width_ms = 2 ** math.ceil(math.log2(max(1, (last_ms - first_ms) / buckets)))
    return np.arange(first_ms // width_ms, last_ms // width_ms + 2) * width_ms


def thin(cells: np.ndarray, edges_ms: np.ndarray) -> np.ndarray:
    """Of each channel in each bucket: the lowest value, the highest value and the highest score. So no spike is lost.

    The cells are of one series. They come back by channel, then time. Thinning parts and then the whole gives the same.
    """
    if not len(cells):
        return cells
    cells = cells[np.lexsort((cells["time_ms"], cells["channel"]))]
    group = cells["channel"].astype(np.int64) * (len(edges_ms) + 1) + np.searchsorted(
        edges_ms, cells["time_ms"], "right"
    )
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    sizes, keep = np.diff(starts, append=len(cells)), np.zeros(len(cells), bool)
    for measure in (cells["value"], -cells["value"], cells["score"]):
        measure = np.where(np.isfinite(measure), measure, -np.inf)
        at_peak = np.flatnonzero(measure == np.maximum.reduceat(measure, starts).repeat(sizes))
        keep[at_peak[np.searchsorted(at_peak, starts)]] = True
    return cells[keep]


def chart(cells: np.ndarray, channels: Iterable[int], edges_ms: np.ndarray) -> dict[str, Any]:
    """What the page draws of one series: a line for each of these channels, and the score."""
    cells, widest_ms = thin(cells, edges_ms), int(np.diff(edges_ms).max())
    lines = {}
    for channel in channels:
        own = cells[cells["channel"] == channel]
        bands = own["upper"] - own["lower"]
        bands = bands[np.isfinite(bands) & (bands > 0)]
        decimals = min(3 - math.floor(math.log10(bands.min())), 300) if len(bands) else 6
        band = {field: _rounded(own[field], decimals) for field in ("expected", "lower", "upper")}
        columns = {"value": own["value"], **band, "score": _rounded(own["score"], 3)}
        lines[channel] = _line(own["time_ms"], columns, widest_ms)
    scores = np.zeros(len(cells), CELL)
    scores["time_ms"], scores["value"] = cells["time_ms"], cells["score"]
    scores = thin(scores, edges_ms)
    return {"lines": lines, "score": _line(scores["time_ms"], {"value": _rounded(scores["value"], 3)}, widest_ms)}


def _rounded(numbers: np.ndarray, decimals: int) -> np.ndarray:
    """Fewer digits make a smaller page."""
    with np.errstate(all="ignore"):
        rounded = numbers.astype(np.float64).round(decimals)
    return np.where(np.isfinite(rounded), rounded, numbers)


def _line(time_ms: np.ndarray, columns: dict[str, np.ndarray], bucket_ms: int) -> dict[str, list[Any]]:
    """With a missing point in each gap. JSON has null for those."""
    steps_ms = np.diff(time_ms)
    gaps = np.flatnonzero(steps_ms > max(2 * bucket_ms, GAP_STEPS * np.median(steps_ms))) if len(steps_ms) else steps_ms
    line = {name: np.insert(column, gaps + 1, np.nan).tolist() for name, column in columns.items()}
    return {"time": np.insert(time_ms, gaps + 1, time_ms[gaps] + 1).tolist(), **line}
