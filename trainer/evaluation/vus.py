"""VUS-PR (Paparrizos et al. 2022), with the TSB-AD benchmark's choices, so that figures compare with its tables."""

import numpy as np

from trainer.evaluation.spans import Spans

THRESHOLDS = 250
DEFAULT_BUFFER_ROWS = 125


def buffer_rows(values: np.ndarray) -> int:
    """The widest tolerance around a label: the series' period, if its autocorrelation shows one of 6 to 303 rows."""
    values = values[:20_000]
    known = np.isfinite(values)
    if not known.any():
        return DEFAULT_BUFFER_ROWS
    scaled = values / (np.abs(values[known]).max() or 1)
    centred = np.where(known, scaled - scaled[known].mean(), 0)
    lags = np.arange(3, min(len(values), 401))
    likeness = np.array([centred[lag:] @ centred[:-lag] for lag in lags])
    slope = np.diff(likeness)
    tops = 1 + np.flatnonzero((slope[:-1] > 0) & (slope[1:] < 0))
    period = int(lags[max(tops, key=likeness.__getitem__, default=0)]) if len(lags) else 0
    return period if 6 <= period <= 303 else DEFAULT_BUFFER_ROWS


def vus_pr(label: np.ndarray, score: np.ndarray, buffer: int) -> float:
    """Average precision with labels that fade out over half a buffer each side, averaged over buffers from 0 up."""
    events = Spans.where(label)
    ascending = np.sort(score)
    thresholds = ascending[::-1][np.linspace(0, len(score) - 1, THRESHOLDS).astype(int)]

    def reaching(sorted_scores: np.ndarray) -> np.ndarray:
        return len(sorted_scores) - np.searchsorted(sorted_scores, thresholds)

    flagged, hits, positives = reaching(ascending), reaching(np.sort(score[label])), label.sum()
    normal = np.flatnonzero(~label)
    nearest, second = _distances(normal, events)
    close = np.flatnonzero(nearest <= buffer // 2)
    close = close[np.argsort(-score[normal[close]])]
    nearest, second, close_flagged = nearest[close], second[close], reaching(score[normal[close]][::-1])

    volume = 0.0
    for width in range(buffer + 1):
        reach = width // 2
        # Fading labels add up, to at most 1. Each is over a half, so any two of them make a whole.
        faded = np.sqrt(1 - np.minimum(nearest, reach) / (width or 1)) * (nearest <= reach)
        faded[second <= reach] = 1
        near_hits = np.append(0, faded.cumsum())[close_flagged]
        zones = events.bridged(2 * reach)
        zones = Spans((zones.start - reach).clip(0), (zones.stop + reach).clip(None, len(score)))
        share_found = reaching(np.sort(zones.peaks(score))) / len(zones.start)
        recall = share_found * ((hits + near_hits) / (positives + near_hits / 2)).clip(None, 1)
        precision = (hits + near_hits) / flagged
        volume += (precision * np.diff(recall, prepend=0)).sum()
    return float(volume / (buffer + 1))


def _distances(normal_rows: np.ndarray, events: Spans) -> tuple[np.ndarray, np.ndarray]:
    """How far each row is from the nearest event, and from the second nearest."""
    lasts = np.concatenate([[-np.inf, -np.inf], events.stop - 1])
    firsts = np.concatenate([events.start, [np.inf, np.inf]])
    passed = np.searchsorted(events.start, normal_rows)
    behind, far_behind = normal_rows - lasts[passed + 1], normal_rows - lasts[passed]
    ahead, far_ahead = firsts[passed] - normal_rows, firsts[passed + 1] - normal_rows
    return np.minimum(behind, ahead), np.minimum(np.maximum(behind, ahead), np.minimum(far_behind, far_ahead))
