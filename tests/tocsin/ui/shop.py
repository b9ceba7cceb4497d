"""A web shop's metrics over eight days, which end with a fault of its checkout."""

import numpy as np

from tests.support.scoring import MINUTE_MS, noise, series

STEP_MS, DAY_ROWS = 5 * MINUTE_MS, 288
ROWS = 8 * DAY_ROWS
FAULT = slice(ROWS - 30, ROWS - 18)
RUNBOOK = "https://wiki.example.com/checkout"
RULES = [{"labels": {"service": "checkout"}, "runbook": RUNBOOK, "severity": "critical"}]
# Each one's level, its daily swing and its noise as shares of that, and what the fault multiplies it by.
METRICS = {
    "requests_per_second": (1200, 0.45, 0.02, 0.35),
    "latency_p99_ms": (180, 0.15, 0.04, 6.0),
    "errors_per_second": (4, 0.3, 0.08, 14.0),
    "queue_depth": (60, 0.2, 0.06, 4.0),
    "memory_bytes": (3.2e9, 0.03, 0.005, 1.0),
}


def shop(last_ms, services=("checkout", "search", "catalog")):
    time_ms, histories = last_ms - STEP_MS * np.arange(ROWS)[::-1], []
    day = np.sin(2 * np.pi * (np.arange(ROWS) + 100) / DAY_ROWS)
    for service in services:
        for name, (level, swing, jitter, factor) in METRICS.items():
            values = level * (1 + swing * day + jitter * noise(ROWS, len(histories)))
            values[FAULT] *= factor if service == "checkout" else 1
            histories.append(series(values.round(2), name, time_ms=time_ms, labels={"service": service, "env": "prod"}))
    return histories
