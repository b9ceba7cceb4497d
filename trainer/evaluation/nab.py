"""The Numenta Anomaly Benchmark's score (Lavin and Ahmad 2015), in its standard profile."""

import numpy as np

from trainer.evaluation.spans import Spans

FALSE_ALERT_COST = 0.11


def probation_rows(rows: int) -> int:
    """How many rows at the start of a series do not count."""
    return min(int(0.15 * rows), 750)


def nab_points(label: np.ndarray, detections: np.ndarray, first_row: int) -> tuple[float, int]:
    """The points that detections at these rows earn, and the most they could: 2 for each labelled window.

    A window earns 1 for being found and up to 1 more for being found early. NAB instead takes 1 off for a missed window
    and adds it back when it normalises, which comes to the same.
    """
    windows = Spans.where(label)
    rows = np.unique(detections[detections >= first_row])
    latest = np.searchsorted(windows.start, rows, "right") - 1
    points = -FALSE_ALERT_COST * np.count_nonzero(latest < 0)
    rows, latest = rows[latest >= 0], latest[latest >= 0]
    stop, width = windows.stop[latest], (windows.stop - windows.start)[latest]

    inside = rows < stop
    _, first_of_window = np.unique(latest[inside], return_index=True)
    earliness = ((stop - rows) / width)[inside][first_of_window]
    points += (1 + _s_curve(earliness) / _s_curve(np.array(1))).sum()

    # A detection just after a window is nearly free; three widths on, it costs in full.
    lateness = np.where(width > 1, (rows - stop + 1) / np.maximum(width - 1, 1), np.inf)[~inside]
    points -= FALSE_ALERT_COST * np.where(lateness > 3, 1, _s_curve(lateness)).sum()
    return float(points), 2 * int(np.count_nonzero(windows.stop > first_row))


def _s_curve(widths: np.ndarray) -> np.ndarray:
    return np.tanh(2.5 * widths)
