"""What a detector has to beat."""

from collections.abc import Sequence

import numpy as np

# A baseline's alert stays open until its score has been low for this long.
QUIET_ROWS = 30


def step_scores(values: np.ndarray) -> np.ndarray:
    """The last step over the mean step so far, averaged over channels. `values` is samples by channels."""
    total = np.zeros(len(values))
    for channel in values.T:
        rows = np.flatnonzero(np.isfinite(channel))
        steps = np.abs(np.diff(channel[rows] / (np.abs(channel[rows]).max(initial=0) or 1)))
        mean_step = steps.cumsum() / np.arange(1, len(steps) + 1)
        total[rows[1:]] += np.divide(steps, mean_step, out=np.zeros(len(steps)), where=mean_step > 0)
    return total / values.shape[1]


def alerts_like(scores: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
    """The rows at which each series alerts, at the highest common threshold that gives `count` alerts in all."""
    rows, highs, lows = [], [], []
    for score in scores:
        padded = np.concatenate([np.zeros(QUIET_ROWS), score])
        recent = np.zeros(len(score))
        for back in range(QUIET_ROWS):
            np.maximum(recent, padded[back : back + len(score)], out=recent)
        # A row opens an alert at any threshold that it reaches and the rows before it do not.
        rows.append(np.flatnonzero(score > recent))
        highs.append(score[rows[-1]])
        lows.append(recent[rows[-1]])
    thresholds = np.sort(np.concatenate(highs))
    alerts = np.searchsorted(np.sort(np.concatenate(lows)), thresholds) - np.searchsorted(thresholds, thresholds)
    threshold = thresholds[alerts >= min(count, int(alerts.max()))][-1] if count and len(thresholds) else np.inf
    return [row[(low < threshold) & (threshold <= high)] for row, low, high in zip(rows, lows, highs, strict=True)]
