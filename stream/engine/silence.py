"""Series that have fallen silent.

Silence is measured in the time at which input was sent, up to the point that every input partition has been routed to.
So lag and restarts silence nothing. It is counted only while other input flows, so a total outage is one alert.
"""

from typing import Any

import msgspec
import numpy as np

from detectors.time_units import HOUR_MS
from stream.engine import alerts
from stream.engine.catalog import Catalog
from stream.engine.clock import Clock
from stream.engine.meaning import is_still_made
from stream.events import Alert
from stream.rules import Policy, milliseconds
from stream.samples import describe, parse_key

# The alert for all input stopping bears this name, and rules can match it.
INPUT = "tocsin.input"
MISSED_INTERVALS = 5
MIN_SILENCE_MS = 60_000
REGULAR_SAMPLES, REGULAR_SHARE = 10, 0.9
PACED_INTERVALS, PACED_MS = 1.5, 3000


def _limit_ms(policy: Policy, usual_ms: Any) -> Any:
    """How long a silence may last, given how long one usually does."""
    if policy.no_data_after is not None:
        return milliseconds(policy.no_data_after)
    return np.maximum(MISSED_INTERVALS * usual_ms, MIN_SILENCE_MS)


def _words(duration_ms: float) -> str:
    for unit, unit_ms in (("days", 24 * HOUR_MS), ("hours", HOUR_MS), ("minutes", 60_000)):
        if duration_ms >= 2 * unit_ms:
            return f"{duration_ms // unit_ms:.0f} {unit}"
    return f"{duration_ms // 1000:.0f} seconds"


def is_live(series: np.ndarray) -> np.ndarray:
    """Whether more of each series may be on its way, as it was not loaded from the distant past in one go."""
    current = np.abs(series["heard_ms"] - series["last_ms"]) < np.maximum(HOUR_MS, 3 * series["interval_ms"])
    return current | (series["heard_ms"] - series["first_heard_ms"] > 3 * np.maximum(series["interval_ms"], 1000))


def _keeps_pace(series: np.ndarray) -> np.ndarray:
    """Whether each series has shown that it is sent as it is measured. A load of history has not, however recent."""
    return series["last_sent_ms"] - series["paced_sent_ms"] > np.maximum(
        PACED_INTERVALS * series["interval_ms"], PACED_MS
    )


class Silence:
    def __init__(self, catalog: Catalog, lead: bool) -> None:
        self._catalog, self._lead = catalog, lead
        self.clock = Clock()
        # By series row, with -1 for the input as a whole: the alert, and when the series was last heard before it.
        self.open: dict[int, tuple[Alert, int]] = {}

    def excuse(self, pause_ms: int, series: np.ndarray, channels: np.ndarray) -> None:
        """No input came at all for this long, which counts against no one row of the order's tables."""
        excused = np.flatnonzero(pause_ms > self._limits_ms(series) / 2)
        for table, rows in ((series, np.setdiff1d(excused, list(self.open))), (channels, slice(None))):
            heard_ms = table["heard_ms"][rows]
            moved_ms = np.maximum(heard_ms, np.minimum(heard_ms + pause_ms, self.clock.last_input_ms))
            table["heard_ms"][rows] = np.where(heard_ms > 0, moved_ms, 0)

    def _limits_ms(self, series: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        usual_ms = np.maximum(series["interval_ms"][rows], 0.6 * series["pause_ms"][rows])
        policy_of_series = self._catalog.series.reserve(len(series))["policy"][: len(series)][rows]
        limits_ms = np.full(len(usual_ms), np.inf)
        for index, policy in enumerate(self._catalog.policies):
            if policy.no_data:
                limits_ms = np.where(policy_of_series == index, _limit_ms(policy, usual_ms), limits_ms)
        return limits_ms

    def check(self, series: np.ndarray) -> list[Alert]:
        found = []
        open_rows = np.fromiter(self.open, np.int64, len(self.open))
        open_rows = open_rows[open_rows >= 0]
        heard_before_ms = np.fromiter((self.open[row][1] for row in open_rows.tolist()), np.int64, len(open_rows))
        for row in open_rows[series["heard_ms"][open_rows] > heard_before_ms].tolist():
            found.append(alerts.resolve(self.open.pop(row)[0], int(series["heard_ms"][row]), "returned"))

        shortest_ms = min((_limit_ms(policy, 0) for policy in self._catalog.policies), default=0)
        rows = np.flatnonzero(self.clock.flow_ms - series["heard_ms"] > shortest_ms)
        rows = rows[(series["beats"][rows] >= REGULAR_SAMPLES) & (series["regularity"][rows] > REGULAR_SHARE)]
        if len(rows):
            has_ended = series["stale_ms"][rows] > np.maximum(series["last_ms"][rows], 0)
            rows = rows[~np.isin(rows, open_rows) & ~series["doubted"][rows] & ~has_ended & _keeps_pace(series[rows])]
            for row in rows[self.clock.flow_ms - series["heard_ms"][rows] > self._limits_ms(series, rows)].tolist():
                name, labels = msgspec.structs.astuple(parse_key(self._catalog.names.series[row]))
                if is_still_made(self._catalog.rules, name, labels, self._catalog.channels_of(row)):
                    found += self._fire(row, name, labels, int(series["heard_ms"][row]), describe(name, labels))
                else:
                    series["doubted"][row] = True
        return found + (self._check_input(series) if self._lead else [])

    def abandoned(self, series: np.ndarray) -> np.ndarray:
        """The rows of series that have stopped through no fault of their source."""
        rows = np.flatnonzero(series["doubted"])
        usual_ms = np.maximum(series["pause_ms"][rows], series["interval_ms"][rows])
        limits_ms = _limit_ms(self._catalog.rules.defaults, usual_ms)
        return rows[(self.clock.flow_ms - series["heard_ms"][rows] > limits_ms) & (series["head"][rows] == 0)]

    def _check_input(self, series: np.ndarray) -> list[Alert]:
        clock, policy = self.clock, self._catalog.rules.policy(INPUT, {})
        if -1 in self.open:
            returned = clock.last_input_ms > self.open[-1][1]
            return [alerts.resolve(self.open.pop(-1)[0], clock.last_input_ms, "returned")] if returned else []
        silent_ms = clock.arrived_ms - clock.last_input_ms
        # A single delivery, such as a file, is no flow that could stop.
        flowed = clock.last_input_ms - clock.first_input_ms >= _limit_ms(policy, 0) / 2
        if not (policy.no_data and flowed and silent_ms > _limit_ms(policy, clock.pause_ms)):
            return []
        intervals_ms = series["interval_ms"][series["count"] > 1]
        if len(intervals_ms) and silent_ms <= _limit_ms(policy, intervals_ms.min()):
            return []
        return self._fire(-1, INPUT, {}, clock.last_input_ms, "any input topic")

    def _fire(self, row: int, name: str, labels: dict[str, str], heard_ms: int, subject: str) -> list[Alert]:
        now_ms, policy = self.clock.arrived_ms, self._catalog.rules.policy(name, labels)
        if any(window.covers(np.array([now_ms]))[0] for window in policy.maintenance):
            return []
        summary = f"nothing has come from {subject} for {_words(now_ms - heard_ms)}"
        alert = alerts.fire(name, labels, "no_data", heard_ms, policy, fired_at=now_ms, summary=summary)
        self.open[row] = alert, heard_ms
        return [alert]
