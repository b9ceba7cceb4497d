"""Point-adjusted F1, for comparison with papers only: it flatters even random scores (Kim et al. 2022)."""

from collections.abc import Sequence

import numpy as np

from trainer.evaluation.spans import Spans


def best_adjusted_f1(
    labels: Sequence[np.ndarray], scores: Sequence[np.ndarray], delay_rows: int | None = None
) -> float | None:
    """The best F1 over rows at one threshold for all series, where one flagged row finds its whole labelled run.

    With `delay_rows`, that row must come at most so many rows after the run's first.
    """
    peaks: list[float] = []
    lengths: list[int] = []
    for label, score in zip(labels, scores, strict=True):
        start, stop = Spans.where(label)
        in_time = stop if delay_rows is None else np.minimum(stop, start + delay_rows + 1)
        peaks.extend(Spans(start, in_time).peaks(score))
        lengths.extend(stop - start)
    if not peaks:
        return None
    normal = np.sort(np.concatenate([score[~label] for label, score in zip(labels, scores, strict=True)]))
    # Between two runs' peaks a lower threshold adds only false rows, so the best threshold is one of the peaks.
    order = np.argsort(peaks)[::-1]
    found = np.cumsum(np.array(lengths)[order])
    false = len(normal) - np.searchsorted(normal, np.array(peaks)[order])
    return float((2 * found / (found + false + found[-1])).max())
