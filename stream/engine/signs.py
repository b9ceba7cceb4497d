"""Which samples the incident logic hears of, and how much each says."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from detectors.base import Frame
from detectors.baseline.support import OUTAGE_SHARE
from detectors.compiled import argmax, inline_kernel, kernel
from detectors.table import Table
from detectors.time_units import DAY_MS, MINUTE_MS
from stream.engine import summaries
from stream.engine.catalog import Catalog
from stream.engine.evaluator import Evaluated
from stream.engine.silence import INPUT
from stream.events import Alert, Culprit
from stream.incidents.pulse import BEAT_MS, RULED, Pulse, Sign
from stream.samples import series_key

# Scores count between these. Those below 1 do too, since many series that are a little off make an incident.
LEAST_SCORE, MOST_SCORE = 0.5, 4.0
# A change that is small beside its series' level counts for this share.
SMALL_SHARE = 0.2
# What a series has been doing for about this long is no longer fresh.
STALE_MS = 10 * MINUTE_MS
# Fresh surprise is summed over this many minutes, and is nothing below the second.
FRESH_MINUTES, LEAST_FRESH = 3, 0.02
# Each earlier episode, forgotten over this long, takes this much from a series' say.
HABIT_MS, HABIT_WEIGHT = 7 * DAY_MS, 0.2
# A fault lasts, and an episode is over, after this many samples.
LASTING_SAMPLES = 3
# The logarithm of the ratio between the value and the expected one is taken within these bounds.
LEAST_RATIO, MOST_RATIO = 0.01, 4.0
# A series is steady enough for its outage to page alone if it has this much say, and zero is outside its band or it has
# hardly ever fallen there.
STEADY_WEIGHT, STEADY_FALLS = 0.6, 1.5
# A fault of this many times the size of the episode so far, and this much more, is a new episode.
WORSE_RATIO, WORSE_SIZE = 4.0, 0.5
# A series that is different after a silence of this long and this many intervals was replaced, and says nothing.
GAP_MS, GAP_INTERVALS = 60 * MINUTE_MS, 20
# A sign is good for this many intervals, and at least this long.
GOOD_INTERVALS, GOOD_MS = 3, 5 * MINUTE_MS

STATE = np.dtype(
    [
        ("last_ms", "i8"),
        ("since_ms", "i8"),  # when its episode began
        ("interval_ms", "f4"),
        ("habit", "f4"),
        ("weight", "f4"),
        ("lately", "f4"),
        ("size", "f4"),  # the largest of its episode
        ("falls", "f4"),  # to zero, forgotten as habits are
        ("zeros", "i2"),  # in its last sample
        ("peaks", "f4", FRESH_MINUTES),  # of fresh surprise, by minute
        ("told", "f4"),  # the strength of its last sign in this minute
        ("wrong", "i2"),  # samples in a row
        ("calm", "i2"),
        ("returned", "i2"),  # samples left in which an episode is put down to the gap before it
        ("born", "?"),
        ("alerting", "?"),
    ],
    align=True,
)
FOUND = np.dtype(
    [(name, "i8") for name in ("sample", "cell", "since_ms", "good_for_ms")]
    + [("fresh", "f8"), ("lasting", "f8"), ("outage", "?"), ("birth", "?"), ("worse", "?")],
    align=True,
)


@inline_kernel
def _pass_time(state: Any, time_ms: int) -> float:
    """Return the time since the last sample, of which a gap is no part."""
    passed_ms = max(time_ms - state.last_ms, 0)
    if state.interval_ms and passed_ms > max(GAP_MS, GAP_INTERVALS * state.interval_ms):
        state.returned = LASTING_SAMPLES
    if state.interval_ms:
        state.interval_ms += 0.2 * (min(passed_ms, 2 * state.interval_ms) - state.interval_ms)
    else:
        state.interval_ms = passed_ms
    minute, last_minute = time_ms // MINUTE_MS, state.last_ms // MINUTE_MS
    for passed in range(max(last_minute + 1, minute - FRESH_MINUTES + 1), minute + 1):
        state.peaks[passed % FRESH_MINUTES], state.told = 0, 0
    state.last_ms = time_ms
    return min(passed_ms, 2 * state.interval_ms)


@inline_kernel
def _follow_habit(state: Any, time_ms: int, passed_ms: float, is_high: bool, alerting: bool) -> None:
    state.habit *= max(1 - passed_ms / HABIT_MS, 0.0)
    is_over = state.calm >= LASTING_SAMPLES
    if is_over and (is_high or not alerting):
        state.weight = 0.0 if state.returned and is_high else 1 / (1 + HABIT_WEIGHT * state.habit)
        state.since_ms, state.size = time_ms, 0.0
        state.habit += is_high
    state.calm, state.returned = 0 if is_high else min(state.calm + 1, LASTING_SAMPLES), max(state.returned - 1, 0)


@inline_kernel
def _count_falls(state: Any, frame: Frame, sample: int, passed_ms: float) -> None:
    zeros = 0
    for cell in range(frame.first_cell[sample], frame.first_cell[sample + 1]):
        zeros += frame.value[cell] == 0
    state.falls, state.zeros = state.falls * max(1 - passed_ms / HABIT_MS, 0.0) + (zeros > state.zeros), zeros


@inline_kernel
def _gets_worse(state: Any, time_ms: int, size: float) -> bool:
    """A small fault that lasts must not hide a large one."""
    is_worse = (
        state.wrong >= LASTING_SAMPLES and time_ms > state.since_ms and size > WORSE_RATIO * state.size + WORSE_SIZE
    )
    if is_worse:
        state.weight, state.since_ms, state.wrong, state.told = 1 / (1 + HABIT_WEIGHT * state.habit), time_ms, 1, 0
    state.size = max(state.size, size)
    return is_worse


@kernel
def find(states: np.ndarray, frame: Frame, judged: Evaluated, found: np.ndarray) -> int:
    """Fill in `found`, and return how much of it."""
    count = 0
    for sample, series in enumerate(frame.series):
        state, time_ms, score = states[series], frame.time_ms[sample], judged.score[sample]
        birth, alerting = not state.born, judged.alerting[sample]
        if birth:
            state.born, state.last_ms, state.calm = True, time_ms, LASTING_SAMPLES
        elif judged.warming_up[sample]:
            state.last_ms = time_ms
            continue
        was_fresh = state.peaks[0] + state.peaks[1] + state.peaks[2] > LEAST_FRESH
        passed_ms = _pass_time(state, time_ms)
        _follow_habit(state, time_ms, passed_ms, score >= 1 or judged.wrong[sample], alerting)
        state.wrong = min(state.wrong + 1, LASTING_SAMPLES) * judged.wrong[sample]
        _count_falls(state, frame, sample, passed_ms)
        surprise, lasting, outage, worse, cell = 0.0, 0.0, False, False, frame.first_cell[sample]
        if score > LEAST_SCORE or state.wrong:
            cell += argmax(judged.blame[cell : frame.first_cell[sample + 1]])
            value, expected = frame.value[cell], judged.expected[cell]
            share = abs(value - expected) / max(abs(value), abs(expected))
            share = min(share, 1.0) if share > 0 else 0.0
            surprise = max(min(score, MOST_SCORE) - LEAST_SCORE, 0.0) * (SMALL_SHARE + (1 - SMALL_SHARE) * share)
            surprise *= judged.counts[cell] or judged.wrong[sample]
            size = min(max(-math.log(1 - share), LEAST_RATIO), MOST_RATIO)
            worse = _gets_worse(state, time_ms, size)
            if state.wrong >= LASTING_SAMPLES:
                lasting = state.weight * size
                is_steady = state.weight >= STEADY_WEIGHT and (judged.lower[cell] > 0 or state.falls < STEADY_FALLS)
                outage = is_steady and abs(value) <= OUTAGE_SHARE * expected
        slot = time_ms // MINUTE_MS % FRESH_MINUTES
        state.peaks[slot] = max(state.peaks[slot], (surprise - state.lately) * state.weight)
        state.lately += (surprise - state.lately) * min(passed_ms / STALE_MS, 0.2)
        fresh = state.peaks[0] + state.peaks[1] + state.peaks[2]
        # Once a minute, unless it has grown by much.
        strength = (fresh + lasting + LEAST_FRESH) * (fresh > LEAST_FRESH or was_fresh or alerting)
        if birth or alerting != state.alerting or strength > 1.5 * state.told:
            own, count = found[count], count + 1
            own.sample, own.cell, own.since_ms, own.birth = sample, cell, state.since_ms, birth
            own.fresh, own.lasting, own.outage, own.worse = fresh, lasting, outage, worse
            own.good_for_ms, state.told = max(GOOD_INTERVALS * state.interval_ms, GOOD_MS), strength
        state.alerting = alerting
    return count


def _beats(time_ms: np.ndarray) -> list[int]:
    if not len(time_ms):
        return []
    beats = time_ms // BEAT_MS
    if (span := beats.max() - (first := beats.min())) > 8 * len(beats):
        return np.unique(beats).tolist()
    is_beat = np.zeros(span + 1, bool)  # several times as fast
    is_beat[beats - first] = True
    return (first + np.flatnonzero(is_beat)).tolist()


class Signs:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self.series = catalog, Table(STATE, "series")

    def of_scores(
        self, frame: Frame, judged: Evaluated, alerts: dict[int, Alert], is_repeat: Callable[[int, str, float], bool]
    ) -> Pulse:
        """`alerts` are the events of these samples, by sample. `is_repeat` knows the faults that were called real."""
        catalog, found = self._catalog, np.empty(len(frame.series), FOUND)
        found = found[: find(self.series.reserve(len(catalog.names.series)), frame, judged, found)]
        time_ms = frame.time_ms
        beats = _beats(time_ms)
        warm_beats = _beats(time_ms[~judged.warming_up]) if judged.warming_up.any() else beats.copy()
        pulse, samples = Pulse(beats=beats, warm_beats=warm_beats, latest_ms=int(time_ms.max())), found["sample"]
        series = frame.series[samples]
        about = series, catalog.series.rows["policy"][series], time_ms[samples], judged.alerting[samples], found
        for row, index, at_ms, alerting, own in zip(*(column.tolist() for column in about), strict=True):
            sample, cell, since_ms, good_for_ms, fresh, lasting, outage, birth, worse = own
            key, policy = catalog.names.series[row], catalog.policies[index]
            if policy.page == "never":
                continue
            if birth:
                pulse.births.append((at_ms, key))
                if not (fresh or alerting):
                    continue
            channel = catalog.names.channels[frame.channel.item(cell)]
            value, expected = frame.value.item(cell), judged.expected.item(cell)
            is_asked_for = alerting and (policy.page == "always" or is_repeat(row, channel, value - expected))
            urgency: Any = "rule" if is_asked_for else "outage" if outage else ""
            sign = Sign(
                at_ms, key, "anomaly", fresh, lasting, alerting, urgency, good_for_ms, since_ms, channel=channel
            )
            sign.value, sign.expected = value, expected
            sign.severity, sign.runbook, sign.is_worse = policy.severity, policy.runbook, worse
            if worse:
                culprit = Culprit(sign.channel, value, expected, judged.lower.item(cell), judged.upper.item(cell), 1.0)
                sign.summary = summaries.worse(key, culprit)
            if alert := alerts.get(sample):
                sign.ended_ms, sign.end_reason = alert.ended_at, alert.end_reason
                sign.summary = alert.summary if alert.state == "firing" else ""
                sign.severity, sign.runbook, sign.since_ms = alert.severity, alert.runbook, alert.started_at
            pulse.signs.append(sign)
        return pulse

    def of_alerts(self, alerts: list[Alert]) -> Pulse:
        """For alerts that no scored sample begins or ends."""
        pulse = Pulse()
        for alert in alerts:
            page, is_firing = self._catalog.rules.policy(alert.name, alert.labels).page, alert.state == "firing"
            if page == "never" and is_firing:
                continue
            sign = Sign(
                time_ms=max(alert.ended_at or alert.fired_at, alert.fired_at),
                key=series_key(alert.name, alert.labels),
                kind=alert.kind,
                alerting=is_firing,
                urgency="rule" if alert.kind in RULED or page == "always" or alert.name == INPUT else "",
                since_ms=alert.started_at,
                ended_ms=alert.ended_at,
                end_reason=alert.end_reason,
                summary=alert.summary if is_firing else "",
                severity=alert.severity,
                runbook=alert.runbook,
                channel=alert.channels[0].channel if alert.kind in RULED else "",
            )
            pulse.signs.append(sign)
        return pulse

    def of_deaths(self, series: np.ndarray) -> Pulse:
        catalog, born = self._catalog, self.series.reserve(len(self._catalog.names.series))["born"]
        rows = [row for row in series[born[series]].tolist() if catalog.policy(row).page != "never"]
        return Pulse(deaths=[catalog.names.series[row] for row in rows])
