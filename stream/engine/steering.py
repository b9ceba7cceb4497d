"""People's actions, carried out in one engine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from detectors.baseline.observer import Baseline
from stream.control.actions import Ack, Action, Feedback, Forget, SetRules, Silence, Undo
from stream.engine import alerts, muting, verdicts
from stream.engine.catalog import Catalog
from stream.engine.evaluator import EXCUSING_KEYS, Evaluator
from stream.engine.expiry import Doomed
from stream.engine.intake import Intake
from stream.engine.limits import Limits
from stream.engine.order import Order
from stream.engine.signs import Signs
from stream.engine.silence import Silence as NoData
from stream.events import Alert, EndReason
from stream.incidents.pulse import Decision, Pulse
from stream.rules import Rules
from stream.samples import series_key

ENDINGS: dict[str, EndReason] = {"fine": "dismissed", "normal": "new_normal"}


class State(msgspec.Struct):
    acted: str = ""  # the id of the last action
    rules: dict | None = None  # those that an action has set
    muted: muting.State = msgspec.field(default_factory=muting.State)
    judged: verdicts.State = msgspec.field(default_factory=verdicts.State)


@dataclass
class Steering:
    catalog: Catalog
    intake: Intake
    baseline: Baseline
    evaluator: Evaluator
    signs: Signs
    anomalies: alerts.AnomalyAlerts
    limits: Limits
    no_data: NoData
    announce: Callable[[list[Alert]], None]  # past the muting
    tell_incidents: Callable[[list[Alert]], None]  # alone
    flush: Callable[[np.ndarray], None]  # of series' look-ahead
    remove: Callable[[Doomed], None]
    drop_unserved: Callable[[np.ndarray], None]

    def __post_init__(self) -> None:
        self.muting, self.verdicts = (
            muting.Muting(self.catalog),
            verdicts.Verdicts(self.catalog, self.baseline, self.evaluator),
        )
        self.restore(State())

    @property
    def order(self) -> Order:
        return self.intake.order

    def restore(self, state: State) -> None:
        self.state, self.muting.state, self.verdicts.state = state, state.muted, state.judged

    def forget(self, series: np.ndarray) -> None:
        self.muting.forget(series)
        self.verdicts.forget(series)

    def all_open(self) -> list[Alert]:
        """Hidden ones too."""
        return [alert for _, alert in self._open()]

    def _open(self) -> Iterator[tuple[int, Alert]]:
        yield from ((row, alert) for row, seats in self.anomalies.open.items() for alert in seats.values())
        yield from ((row, alert) for row, own in self.limits.open.items() for alert in own)
        yield from ((row, alert) for row, (alert, _) in self.no_data.open.items())

    def _now_ms(self, row: int, alert: Alert) -> int:
        """On the clock of the alert's own times."""
        return self.no_data.clock.arrived_ms if alert.kind == "no_data" else int(self.order.series.rows["last_ms"][row])

    def take(self, action: Action, rules_of: Callable[[dict[str, Any]], Rules | None]) -> int:
        """Returns how many series it has touched."""
        self.state.acted = action.id
        match deed := action.deed:
            case SetRules() if rules := rules_of(deed.rules):
                self.state.rules = deed.rules
                return self._obey(rules)
            case Silence():
                return self._begin_silence(action.id, deed)
            case Feedback():
                return self._judge(action.id, deed)
            case Forget():
                self.remove(Doomed(rows := self.catalog.matching(deed.series)))
                return len(rows)
            case Undo() if deed.action in self.muting.state.silences:
                return self._end_silence(deed.action)
            case Undo():
                return self._take_back(deed.action)
        return 0

    def _obey(self, rules: Rules) -> int:
        changes = self.catalog.changes_under(rules)

        def changing(key: str) -> np.ndarray:
            return np.array([row for row, keys in changes.items() if key in keys], np.int64)

        self.flush(changing("detector"))
        # A threshold of 0 is fitted again at the next sample.
        self.evaluator.reserve().series["threshold"][changing("false_alerts_per_week")] = 0
        self.drop_unserved(self.catalog.obey(rules))
        for row, alert in [pair for pair in self._open() if pair[0] in changes]:
            ended = alerts.resolve(alert, self._now_ms(row, alert), "expired")
            seat = self._seat_of(row, alert)
            if seat is not None and changes[row] & EXCUSING_KEYS and self.evaluator.is_excused(row, seat):
                self.announce(self.muting.published([ended]))
                self._close(row, seat)
            elif "page" in changes[row] and self.catalog.policy(row).page == "never":
                self.tell_incidents([ended])
        return len(changes)

    def _seat_of(self, row: int, alert: Alert | None) -> int | None:
        return next((seat for seat, one in self.anomalies.open.get(row, {}).items() if one is alert), None)

    def _close(self, row: int, seat: int) -> None:
        self.evaluator.close(row, seat)
        self.muting.state.hidden.pop(self.anomalies.drop(row, seat).id, None)

    def _begin_silence(self, action: str, silence: Silence) -> int:
        self.muting.begin(action, silence)
        for row, alert in self._open():
            if silence.series.matches(alert.name, alert.labels):
                self.announce(self.muting.hide(alert, self._now_ms(row, alert), "suspended"))
        return len(self.catalog.matching(silence.series))

    def keep_time(self, now_ms: int) -> None:
        self.verdicts.unlearn_ended()
        for action in self.muting.lapsed(now_ms):
            self._end_silence(action)

    def _end_silence(self, action: str) -> int:
        """What has outlasted it is news. Returns how many series it covered."""
        rows = self.catalog.matching(self.muting.state.silences[action].series)
        self.muting.end(action)
        self.signs.series.reserve(len(self.catalog.names.series))["lately"][rows] = 0
        self._renew()
        return len(rows)

    def _renew(self) -> None:
        for row, alert in list(self._open()):
            if self.muting.is_due(alert):
                renewed = self.muting.renewed(alert, self._now_ms(row, alert))
                self._replace(row, alert, renewed)
                self.announce([renewed])

    def _replace(self, row: int, old: Alert, new: Alert) -> None:
        if old.kind == "anomaly":
            self.anomalies.open[row] = {
                seat: new if one is old else one for seat, one in self.anomalies.open[row].items()
            }
        elif old.kind == "no_data":
            self.no_data.open[row] = new, self.no_data.open[row][1]
        else:
            self.limits.open[row] = [new if one is old else one for one in self.limits.open[row]]

    def _judge(self, action: str, feedback: Feedback) -> int:
        """Returns how many series it was about."""
        rows = {key: row for row, key in enumerate(self.catalog.names.series)}
        still_open, touched = {alert.id: (row, alert) for row, alert in self._open()}, set()
        for told in feedback.alerts:
            row, alert = still_open.get(told.id) or (rows.get(series_key(told.name, told.labels)), None)
            if row is None:
                continue
            touched.add(row)
            seat = self._seat_of(row, alert)
            if told.kind == "anomaly":
                self.verdicts.add(action, feedback.verdict, row, told, seat)
            if alert and (reason := ENDINGS.get(feedback.verdict)):
                self.signs.series.reserve(row + 1)["peaks"][row] = 0
                self.announce(self.muting.hide(alert, self._now_ms(row, alert), reason, action))
                if seat is not None:
                    self._close(row, seat)
        return len(touched)

    def _take_back(self, action: str) -> int:
        """Of feedback. Returns how many series it was about."""
        touched = self.verdicts.take_back(action)
        self.signs.series.reserve(len(self.catalog.names.series))["lately"][list(touched)] = 0
        for row, alert in list(self._open()):
            if self.muting.state.hidden.get(alert.id) == action:
                touched.add(row)
                self.muting.state.hidden[alert.id] = ""
        self._renew()
        return len(touched)


def for_incidents(action: Action) -> list[Pulse]:
    """What the incident logic is to hear of it, from one engine."""
    deed = action.deed
    if isinstance(deed, Ack):
        return [Pulse(decisions=[Decision(deed.incident, acknowledged_by=action.by)])]
    if isinstance(deed, Feedback) and deed.verdict in ENDINGS:
        return [Pulse(decisions=[Decision(deed.subject, end_reason=ENDINGS[deed.verdict])])]
    return []
