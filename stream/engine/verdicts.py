"""What people have said of a series' alerts, and what follows from it for the next ones."""

import msgspec
import numpy as np

from detectors.baseline import corrections
from detectors.baseline.acceptance import NEVER
from detectors.baseline.observer import Baseline
from detectors.baseline.support import OUTAGE_SHARE
from detectors.time_units import HOUR_MS
from stream.control.actions import Verdict
from stream.engine.alert_state import SEATS
from stream.engine.catalog import Catalog
from stream.engine.evaluator import Evaluator
from stream.events import Alert

# A deviation is like one that was fine up to this many times its size, and like a real one from this share of its size.
FINE_MARGIN, REAL_SHARE = 1.5, 0.5
# A channel with less than this share of the blame was only along.
LEAST_BLAME = 0.05
MOST_REMEMBERED = 1000  # of one series


class Judged(msgspec.Struct, array_like=True):
    """One channel's part in an alert."""

    action: str
    alert: str
    verdict: Verdict
    channel: str
    started_ms: int
    expected: float
    deviation: float
    is_still: bool  # it was stuck, or changed in its liveliness


class State(msgspec.Struct):
    judged: dict[int, list[Judged]] = {}  # by series row
    ended: list[tuple[int, Alert]] = []  # real faults that are still to be unlearned


class Verdicts:
    def __init__(self, catalog: Catalog, baseline: Baseline, evaluator: Evaluator) -> None:
        self.state, self._catalog, self._baseline, self._evaluator = State(), catalog, baseline, evaluator

    @property
    def has_real(self) -> bool:
        return any(one.verdict == "real" for own in self.state.judged.values() for one in own)

    def add(self, action: str, verdict: Verdict, series: int, alert: Alert, seat: int | None) -> None:
        """`seat` is that of an anomaly that is still open."""
        channels, tables = self._catalog.channels_of(series), self._reserved()
        judged = [Judged(action, alert.id, verdict, *part) for part in self._parts(channels, alert, seat)]
        earlier = [one for one in self.state.judged.get(series, ()) if one.alert != alert.id]
        self.state.judged[series] = [*earlier, *judged][-MOST_REMEMBERED:]
        self._excuse(series)
        if verdict == "normal":
            self._baseline.channels["accepting"][[channels[one.channel] for one in judged]] = (
                corrections.ACCEPTING_SAMPLES
            )
        elif verdict == "real":
            self._unlearn(series, alert, judged)
            if seat is not None:
                tables["alerts"]["patience_ms"][series * SEATS + seat], tables["series"]["is_real"][series] = (
                    NEVER,
                    True,
                )

    def take_back(self, action: str) -> set[int]:
        """Returns the rows of the series that it was about."""
        touched = {row for row, own in self.state.judged.items() if any(one.action == action for one in own)}
        for series in sorted(touched):
            channels, own = self._catalog.channels_of(series), self.state.judged.pop(series)
            for one in own:
                if one.action != action:
                    self.state.judged.setdefault(series, []).append(one)
                elif one.verdict == "normal" and one.channel in channels:
                    states, row = self._baseline.channels, channels[one.channel]
                    corrections.retract(states, row, one.started_ms, one.expected, one.deviation)
                elif one.verdict == "real":
                    self._reserved()["series"]["is_real"][series] = False
            self._excuse(series)
        return touched

    def is_repeat(self, series: int, channel: str, deviation: float) -> bool:
        """Whether it is like a fault that was real."""
        return any(
            one.verdict == "real"
            and one.channel == channel
            and (one.is_still or deviation / one.deviation >= REAL_SHARE)
            for one in self.state.judged.get(series, ())
        )

    def note(self, series: int, event: Alert) -> None:
        """The end of a real fault, or of a repeat. It is unlearned at a tick, which no cutting of the log can move."""
        if event.state == "resolved" and series in self.state.judged:
            parts = ((one.channel, one.value - one.expected) for one in event.channels)
            if any(self.is_repeat(series, *part) for part in parts):
                self.state.ended.append((series, event))

    def unlearn_ended(self) -> None:
        for series, alert in self.state.ended:
            parts = self._parts(self._catalog.channels_of(series), alert, None)
            self._unlearn(series, alert, [Judged("", alert.id, "real", *part) for part in parts])
            self._reserved()["series"]["is_real"][series] = False
        self.state.ended = []

    def forget(self, series: np.ndarray) -> None:
        if self.state.judged:
            gone = set(series.tolist())
            self.state.judged = {row: own for row, own in self.state.judged.items() if row not in gone}
            self.state.ended = [pair for pair in self.state.ended if pair[0] not in gone]

    def _reserved(self) -> dict[str, np.ndarray]:
        return dict(zip(self._evaluator.tables, self._evaluator.reserve(), strict=True))

    def _parts(
        self, channels: dict[str, int], alert: Alert, seat: int | None
    ) -> list[tuple[str, int, float, float, bool]]:
        """An event names five channels at most, and that of an open alert only its first sample."""
        points = {
            one.channel: (one.value, one.expected, one.lower, one.upper)
            for index, one in enumerate(alert.channels)
            if one.channel in channels and (not index or one.blame >= LEAST_BLAME)
        }
        parts = self._reserved()["parts"]
        for name, row in channels.items() if seat is not None else ():
            if (part := parts[row * SEATS + (seat or 0)])["blame"] >= 1:
                points[name] = part[["value", "expected", "lower", "upper"]].item()
        is_stuck = "is stuck at" in alert.summary
        return [
            (name, alert.started_at, expected, value - expected, is_stuck or low <= value <= high or value == expected)
            for name, (value, expected, low, high) in points.items()
        ]

    def _excuse(self, series: int) -> None:
        channels, states = self._catalog.channels_of(series), self._reserved()["channels"]
        rows = list(channels.values())
        states["fine"][rows], states["fine_still"][rows] = 0, False
        for one in self.state.judged.get(series, ()):
            if one.verdict == "fine" and one.channel in channels:
                state, size = states[channels[one.channel]], FINE_MARGIN * abs(one.deviation)
                # A dip that was fine must not excuse an outage.
                left = one.expected + one.deviation
                if one.deviation < 0 < left - OUTAGE_SHARE * one.expected and one.expected > 0:
                    size = min(size, one.expected - left / 2)
                side = int(one.deviation > 0)
                state["fine"][side] = max(state["fine"][side], size)
                state["fine_still"] |= one.is_still

    def _unlearn(self, series: int, alert: Alert, parts: list[Judged]) -> None:
        states, channels = self._baseline.channels, self._catalog.channels_of(series)
        for one in parts:
            row = channels[one.channel]
            end_ms = int(states["last_ms"][row]) if alert.ended_at is None else alert.ended_at
            corrections.unlearn(states, row, alert.started_at, end_ms, one.expected, one.deviation)
            state = self._reserved()["series"][series]
            hours = np.arange(alert.started_at // HOUR_MS, min(end_ms // HOUR_MS, state["hour"]) + 1)
            state["hours"][hours[hours > state["hour"] - len(state["hours"])] % len(state["hours"])] = 0
            state["hour_peak"] *= state["hour"] not in hours
