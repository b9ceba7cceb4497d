"""The channels of formats that say what kind of metric a value is."""

import numpy as np

from stream.formats.base import Cells
from stream.samples import STALE_BITS


def typed_cells(
    amount: np.ndarray, total: np.ndarray, histogram: np.ndarray, running: np.ndarray, seconds: np.ndarray
) -> Cells:
    """A gauge or counter has the channel `value`; a histogram has `rate` and `mean`.

    `amount` is the value, or a histogram's count, and `total` a histogram's sum. Where they are `running` totals they
    stay as they are, marked as counters: only the engine has the sample before. Where they cover a known number of
    `seconds` they become a rate here.
    """
    with np.errstate(all="ignore"):
        first = np.where(seconds > 0, amount / seconds, amount)
        if not histogram.any():
            return Cells(first, counter=running, stated=np.ones(len(first), bool))
        second = np.where(running, total, np.where(amount > 0, total / amount, np.nan))
    present = np.column_stack([np.ones_like(histogram), histogram])
    channel = np.column_stack([histogram, histogram * 2])[present].astype(np.int32)
    widths = 1 + histogram
    values = np.column_stack([first, second])[present]
    counter, stated = np.repeat(running, widths), np.ones(len(values), bool)
    return Cells(values, (["value", "rate", "mean"], channel), widths, counter, stated)


def mark_stale(cells: Cells, stale: np.ndarray) -> None:
    """Make stale markers of the samples in this mask. It comes last, since arithmetic changes a NaN's bits."""
    assert isinstance(cells.values, np.ndarray)
    cells.values.view(np.uint64)[stale if cells.widths is None else np.repeat(stale, cells.widths)] = STALE_BITS
