"""Scores as rows of cells, and charts of them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

CELL = np.dtype(
    [
        ("series", "u8"),  # its id, as a number
        ("time_ms", "i8"),
        *((field, "f8") for field in ("value", "expected", "lower", "upper")),
        ("score", "f4"),  # its sample's
        ("channel", "i2"),  # an index into its series' channels
        ("after_skip", "?"),  # thinning left out the cells just before it
    ],
    align=True,
)
NO_CELLS = np.empty(0, CELL)
# A line is broken where the time to the next sample is this many times what it is nearby.
GAP_STEPS, NEARBY_STEPS = 3.5, np.arange(-4, 5)

type Lines = dict[str, np.ndarray]  # one series' cells by channel, each in time order


def unscored(time_ms: np.ndarray, value: np.ndarray | float) -> np.ndarray:
    cells = np.zeros(len(time_ms), CELL)
    for field in ("expected", "lower", "upper", "score"):
        cells[field] = np.nan
    cells["time_ms"], cells["value"] = time_ms, value
    return cells


def grouped(cells: np.ndarray, field: str) -> Iterator[tuple[int, np.ndarray]]:
    order = np.argsort(cells[field], kind="stable")
    numbers, starts = np.unique(cells[field][order], return_index=True)
    return zip(numbers.tolist(), (cells[own] for own in np.split(order, starts[1:])), strict=False)


def in_order(line: np.ndarray) -> np.ndarray:
    """By time, with a repeated sample once."""
    return line[np.unique(line["time_ms"], return_index=True)[1]]


def between(line: np.ndarray, first_ms: float, last_ms: float) -> np.ndarray:
    return line[(line["time_ms"] >= first_ms) & (line["time_ms"] <= last_ms)]


def _gaps(line: np.ndarray) -> np.ndarray:
    """The cells that a gap follows."""
    steps_ms = np.diff(line["time_ms"])
    long = np.flatnonzero((steps_ms > GAP_STEPS * steps_ms.min(initial=2**60)) & ~line["after_skip"][1:])
    nearby = np.pad(steps_ms, NEARBY_STEPS[-1], "reflect") if len(long) else steps_ms
    return long[steps_ms[long] > GAP_STEPS * np.median(nearby[long[:, None] + NEARBY_STEPS - NEARBY_STEPS[0]], axis=1)]


def with_gaps(line: np.ndarray) -> np.ndarray:
    """With a missing value in each gap, so that thinning cannot hide it."""
    gaps = _gaps(line)
    gaps = gaps[np.isfinite(line["value"][gaps])]
    return np.insert(line, gaps + 1, unscored(line["time_ms"][gaps] + 1, np.nan))


def filled(line: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """`line`, with the cells of `spare` beyond its ends and in its gaps."""
    is_open = np.zeros(len(line) + 1, bool)
    is_open[[0, -1]] = is_open[_gaps(line) + 1] = True
    return in_order(np.concatenate([line, spare[is_open[np.searchsorted(line["time_ms"], spare["time_ms"])]]]))


def even_edges(first_ms: int, last_ms: int, buckets: int) -> np.ndarray:
    """At multiples of a power of two, so that a live chart keeps its points as it moves on."""
    width_ms = 2 ** math.ceil(math.log2(max(1, (last_ms - first_ms) / buckets)))
    return np.arange(first_ms // width_ms, last_ms // width_ms + 2) * width_ms


def thin(line: np.ndarray, edges_ms: np.ndarray) -> np.ndarray:
    """Of each bucket: the lowest and highest value, the highest score, and the rims of its first gap and its last.

    So no spike is lost. The line's ends stay too.
    """
    if not len(line):
        return line
    starts = np.flatnonzero(np.diff(np.searchsorted(edges_ms, line["time_ms"], "right"), prepend=-1))
    sizes, keep = np.diff(starts, append=len(line)), np.zeros(len(line), bool)

    def highest(measure: np.ndarray) -> np.ndarray:
        measure = np.where(np.isfinite(measure), measure, -np.inf)
        at_peak = np.flatnonzero(measure == np.maximum.reduceat(measure, starts).repeat(sizes))
        return at_peak[np.searchsorted(at_peak, starts)]

    keep[[0, -1]] = True
    for measure in (line["value"], -line["value"], line["score"]):
        keep[highest(measure)] = True
    if (is_missing := ~np.isfinite(line["value"])).any():
        for side in (-1, 1):
            rims = highest(np.where(is_missing, side * line["time_ms"], np.nan))
            rims = rims[is_missing[rims]]
            keep[rims] = keep[(rims + side).clip(0, len(line) - 1)] = True
    kept = line[keep]
    kept["after_skip"][1:] |= np.diff(np.flatnonzero(keep)) > 1
    return kept


def fitted(line: np.ndarray, buckets: int) -> np.ndarray:
    """With its gaps marked, and thinned if it is long."""
    line = with_gaps(line)
    if len(line) <= 3 * buckets:
        return line
    return thin(line, even_edges(int(line["time_ms"][0]), int(line["time_ms"][-1]), buckets))


def drawing(line: np.ndarray) -> dict[str, list[Any]]:
    """A line as the page takes it. JSON has null for what is missing."""
    bands = line["upper"] - line["lower"]
    bands = bands[np.isfinite(bands) & (bands > 0)]
    decimals = min(3 - math.floor(math.log10(bands.min())), 300) if len(bands) else 6
    columns = {"time": line["time_ms"], "value": line["value"], "skips": np.flatnonzero(line["after_skip"])}
    columns |= {field: _rounded(line[field], decimals) for field in ("expected", "lower", "upper") if len(bands)}
    return {name: column.tolist() for name, column in columns.items()}


def score_drawing(lines: Lines, edges_ms: np.ndarray) -> dict[str, list[Any]]:
    """The score of the samples that these lines have."""
    cells = np.concatenate([NO_CELLS, *lines.values()])
    # One channel's missing value is no gap in the score, if another has that sample.
    cells = in_order(cells[np.argsort(np.isnan(cells["score"]), kind="stable")])
    line = unscored(cells["time_ms"], _rounded(cells["score"], 3))
    line["after_skip"] = cells["after_skip"]
    return drawing(thin(line, edges_ms))


def _rounded(numbers: np.ndarray, decimals: int) -> np.ndarray:
    """Fewer digits make a smaller page."""
    with np.errstate(all="ignore"):
        rounded = numbers.astype(np.float64).round(decimals)
    return np.where(np.isfinite(rounded), rounded, numbers)
