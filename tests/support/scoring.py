"""Series built in a line or two, and scored by the engine under default settings."""

from functools import cache
from typing import NamedTuple

import numpy as np

from detectors.base import History
from detectors.runner import Runner
from stream.replay import replay, samples_of
from stream.samples import parse_key, series_key
from stream.settings import Settings

START_MS = 1_767_571_200_000  # a Monday, at midnight UTC
MINUTE_MS = 60_000
DAY = 1440
WEEK = 7 * DAY

runner = cache(Runner)


def series(values, name="metric", *, time_ms=None, step_ms=MINUTE_MS, labels=None):
    """`values` is one channel's, or a dict of channels."""
    channels = values if isinstance(values, dict) else {"value": values}
    table = np.column_stack(list(channels.values())).astype(float)
    time_ms = START_MS + step_ms * np.arange(len(table)) if time_ms is None else np.asarray(time_ms, np.int64)
    return History(series_key(name, labels or {}), list(channels), time_ms, table)


class Result(NamedTuple):
    outputs: list

    def column(self, field, name=None):
        """A per-sample column, of one series or of the only one."""
        parts = [part for output in self.outputs for part in output.scores]
        if field in ("name", "labels"):
            return np.array([getattr(parse_key(key), field) for key in self.column("key")], object)
        column = np.concatenate([getattr(part, field) for part in parts])
        return column if name is None else column[self.column("name") == name]

    @property
    def score(self):
        return self.column("score")

    @property
    def alerts(self):
        return [alert for output in self.outputs for alert in output.alerts]

    @property
    def fired(self):
        return [alert for alert in self.alerts if alert.state == "firing"]

    @property
    def incidents(self):
        return [incident for output in self.outputs for incident in output.incidents]

    @property
    def pages(self):
        return [incident for incident in self.incidents if incident.state == "firing"]

    @property
    def fired_rows(self):
        """Where alerts started, for series with one sample a minute."""
        return [(alert.started_at - START_MS) // MINUTE_MS for alert in self.fired]

    @property
    def rejections(self):
        return [rejection for output in self.outputs for rejection in output.rejections]


def score(*histories, model=None, **settings):
    histories = [history if isinstance(history, History) else series(history) for history in histories]
    return Result(list(replay([samples_of(histories)], Settings(**settings), model, runner(), incidents=True)))


def noise(rows, seed=0):
    return np.random.default_rng(seed).normal(size=rows)


def daily(rows, height=40.0):
    """Low at night, with a peak at noon."""
    return 100 - height / 2 * np.cos(2 * np.pi * np.arange(rows) / DAY)
