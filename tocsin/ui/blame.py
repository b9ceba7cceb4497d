"""Which channels to look at first. A firing alert names only those that were wrong when it fired."""

from typing import Any

import numpy as np

from stream.events import Alert
from tocsin.ui.cells import Lines, between


def _distances(cells: np.ndarray) -> np.ndarray:
    """From the expected value, in widths of the band. Noise stays under 1."""
    with np.errstate(all="ignore"):
        distances = np.abs(cells["value"] - cells["expected"]) / (cells["upper"] - cells["lower"])
    return np.nan_to_num(distances, nan=0)


def peaks(lines: Lines, first_ms: float, last_ms: float) -> Lines:
    """Of each channel, the one cell that is furthest off in this time. The furthest channel comes first."""
    within = {name: cells for name, line in lines.items() if len(cells := between(line, first_ms, last_ms))}
    found = {name: cells[[_distances(cells).argmax()]] for name, cells in within.items()}
    return dict(sorted(found.items(), key=lambda pair: -_distances(pair[1])[0]))


def later_culprit(alert: Alert, since_start: Lines) -> dict[str, Any] | None:
    """The channel that has gone further off than the one in the alert's summary. `since_start` are `peaks`."""
    for name, cell in list(since_start.items())[:1]:
        if alert.channels and name != alert.channels[0].channel and _distances(cell)[0] > 1:
            fields = ("time_ms", "value", "lower", "upper")
            return {"channel": name, **{field: cell[field].item() for field in fields}}
    return None


def may_spread(alert: Alert) -> bool:
    return alert.state == "firing" and alert.kind == "anomaly"
