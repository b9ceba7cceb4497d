"""Alerts that people do not want to hear of. The engine follows them as ever, and they are not published."""

import msgspec
import numpy as np

from detectors.base import Frame
from detectors.table import Table
from stream.control.actions import Silence
from stream.engine import alerts
from stream.engine.catalog import Catalog
from stream.events import Alert
from stream.incidents.pulse import Sign

UNKNOWN, LEARNS, RESTS = range(3)


class State(msgspec.Struct):
    silences: dict[str, Silence] = {}  # by the id of their action
    hidden: dict[str, str] = {}  # open alerts by id, with the feedback that ended them, or "" for a silence


class Muting:
    def __init__(self, catalog: Catalog) -> None:
        self.state, self._catalog = State(), catalog
        self._rest = Table(np.int8)  # by series row. It follows from the silences, and is never stored.

    def silences_of(self, name: str, labels: dict[str, str]) -> dict[str, Silence]:
        return {action: one for action, one in self.state.silences.items() if one.series.matches(name, labels)}

    def published(self, events: list[Alert]) -> list[Alert]:
        hidden, kept = self.state.hidden, []
        if not hidden and not self.state.silences:
            return events
        for event in events:
            if event.state == "firing" and self.silences_of(event.name, event.labels):
                hidden[event.id] = ""
            elif hidden.pop(event.id, None) is None:
                kept.append(event)
        return kept

    def heard(self, signs: list[Sign]) -> list[Sign]:
        if not (silences := self.state.silences.values()):
            return signs
        return [sign for sign in signs if not any(one.series.matches_key(sign.key) for one in silences)]

    def rest(self, frame: Frame) -> None:
        """Make the samples inactive from which nothing is to be learned."""
        if not (resting := [one.series for one in self.state.silences.values() if not one.learns]):
            return
        keys = self._catalog.names.series
        known = self._rest.reserve(len(keys))
        for row in np.unique(frame.series[known[frame.series] == UNKNOWN]).tolist():
            known[row] = RESTS if any(series.matches_key(keys[row]) for series in resting) else LEARNS
        frame.active[known[frame.series] == RESTS] = False

    def forget(self, series: np.ndarray) -> None:
        self._rest.clear(series)

    def begin(self, action: str, silence: Silence) -> None:
        self.state.silences[action], self._rest.rows[:] = silence, UNKNOWN

    def hide(self, alert: Alert, now_ms: int, reason: str, feedback: str = "") -> list[Alert]:
        """Returns its end, unless it is hidden already."""
        before = self.state.hidden.get(alert.id)
        self.state.hidden[alert.id] = feedback or before or ""
        return [alerts.resolve(alert, now_ms, reason)] if before is None else []

    def lapsed(self, now_ms: int) -> list[str]:
        return [action for action, silence in self.state.silences.items() if silence.until_ms <= now_ms]

    def end(self, action: str) -> None:
        self._rest.rows[:] = UNKNOWN
        del self.state.silences[action]

    def is_due(self, alert: Alert) -> bool:
        """Whether it has outlasted its silences."""
        return self.state.hidden.get(alert.id) == "" and not self.silences_of(alert.name, alert.labels)

    def renewed(self, alert: Alert, now_ms: int) -> Alert:
        """To subscribers it has ended or never was, so it is another alert."""
        del self.state.hidden[alert.id]
        started_ms = max(now_ms, alert.started_at + 1)
        identity = alerts.identify(alert.id.encode(), alert.kind, started_ms)
        return msgspec.structs.replace(alert, id=identity, started_at=started_ms, fired_at=started_ms)
