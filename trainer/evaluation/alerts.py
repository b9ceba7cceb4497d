"""Alerts against labelled incidents."""

from typing import NamedTuple

import numpy as np

from trainer.evaluation.spans import Spans

# Labels are rarely exact to the row.
GRACE_ROWS = 10


class Matches(NamedTuple):
    incident_start: np.ndarray  # per incident: its first row
    first_alert: np.ndarray  # per incident: the index of the alert that caught it, or -1
    false_alerts: int


def match_alerts(label: np.ndarray, started: np.ndarray) -> Matches:
    """An alert catches an incident if it starts in or near it; one that is already open catches nothing.

    `started` holds the alerts' first rows, in order.
    """
    incidents = Spans.where(label).bridged(GRACE_ROWS)
    first = np.searchsorted(started, incidents.start - GRACE_ROWS)
    beyond = np.searchsorted(started, incidents.stop + GRACE_ROWS)
    # Incidents' margins can overlap; an alert in two of them is still one true alert.
    true_alerts = (beyond - np.maximum(first, np.append(0, beyond[:-1]))).sum()
    return Matches(incidents.start, np.where(beyond > first, first, -1), len(started) - int(true_alerts))
