"""From evidence to scores, and the state machine that makes one alert of one incident."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from detectors.base import NEW_NORMAL_SAMPLES, Verdicts
from detectors.model import Calibration
from detectors.table import Table
from stream.engine import thresholds
from stream.engine.catalog import Catalog
from stream.rules import milliseconds

# A score falls by at most these factors per sample, after a peak that is wrong and after one of mere noise. So a brief
# incident is still seen a few samples later.
WRONG_HOLD, NOISE_HOLD = 0.95, 0.85
# A trace of a peak fades slowly, always below an alert: the hours after an incident rank above those of a calm series.
TRACE_SHARE, TRACE_HOLD, MOST_TRACE = 0.37, 0.988, 0.8
# An alert stays open while the score is above this; the margin below 1 prevents flapping.
STILL_WRONG = 0.65
CALM_SAMPLES, CALM_MS = 25, 60_000
# A noisy channel is stuck once it has repeated a value this often, and three times as often as ever before.
STUCK_SAMPLES = 15

FIRED, RESOLVED, SUSPENDED = 1, 2, 3
IDLE, PENDING, FIRING = 0, 1, 2

SERIES = np.dtype(
    [
        ("evidence_kind", "i8"),
        ("held", "f8"),
        ("hold", "f8"),
        ("trace", "f8"),
        ("warm", "?"),
        ("phase", "i1"),
        ("started_ms", "i8"),
        ("last_wrong_ms", "i8"),
        ("calm_since_ms", "i8"),
        ("calm_count", "i8"),
        ("age", "i8"),  # of the alert, in samples
        ("peak", "f8"),
        *thresholds.FIELDS,
    ],
    align=True,
)
CHANNEL = np.dtype(
    [("value", "f8"), ("count", "i8"), ("repeats", "i4"), ("most_repeats", "i4"), ("changes", "f8")], align=True
)
POLICY = np.dtype(
    [
        ("alerts_per_week", "f8"),
        ("direction", "f8"),  # the sign of the deviations that count, or 0 for both
        ("min_deviation", "f8"),
        ("min_relative_deviation", "f8"),
        ("fire_after_ms", "i8"),
        ("resolve_after_ms", "i8"),  # -1 for the default
    ]
)
CHANGE = np.dtype(
    [
        ("kind", "i8"),
        ("sample", "i8"),
        ("cell", "i8"),  # the one that made it fire
        ("stuck", "?"),
        ("started_ms", "i8"),
        ("ended_ms", "i8"),
        ("age", "i8"),
        ("peak", "f8"),
    ],
    align=True,
)


class Watched(NamedTuple):
    score: np.ndarray  # per sample, like the next two
    warming_up: np.ndarray
    alerting: np.ndarray
    changes: np.ndarray  # of alerts' states


@njit(cache=True, inline="always")
def _stuck_score(channel: Any, value: float) -> float:
    """At least 1 while a channel that used to change all the time repeats one value, until that is the new normal."""
    channel.count += 1
    if value != channel.value:
        if channel.repeats > channel.most_repeats:
            # One freeze must not excuse the next, while a channel that rests every day soon earns its rest.
            grown = 2 * channel.most_repeats + 4
            channel.most_repeats = channel.repeats if channel.count < 200 else min(channel.repeats, grown)
        channel.changes += (1 / (channel.repeats + 1) - channel.changes) * 0.02
        channel.value, channel.repeats = value, 0
        return 0.0
    channel.repeats = min(channel.repeats + 1, 2**30)
    limit = max(STUCK_SAMPLES, 3 * channel.most_repeats)
    # Zero is where things rest. A fall to zero is judged like any other fall.
    noisy = channel.changes > 0.7 and value != 0
    return min(channel.repeats / limit, 2.0) if noisy and limit <= channel.repeats < limit + NEW_NORMAL_SAMPLES else 0.0


@njit(cache=True, inline="always")
def _cell_that_counts(verdicts: Any, first: int, last: int, policy: Any) -> int:
    """The channel most to blame among those whose deviation the rule cares about, or -1."""
    chosen, least_blame = -1, 0.5 * verdicts.blame[first:last].max()
    for cell in range(first, last):
        expected = verdicts.expected[cell]
        deviation = verdicts.frame.value[cell] - expected
        large = abs(deviation) >= max(policy.min_deviation, policy.min_relative_deviation * abs(expected))
        if large and deviation * policy.direction >= 0 and verdicts.blame[cell] >= least_blame:
            chosen, least_blame = cell, verdicts.blame[cell]
    return chosen


@njit(cache=True, inline="always")
def _hold(state: Any, score: float) -> float:
    state.held *= state.hold
    if score > state.held:
        state.held, state.hold = score, WRONG_HOLD if score > STILL_WRONG else NOISE_HOLD
    state.trace = max(min(TRACE_SHARE * score * score, MOST_TRACE), TRACE_HOLD * state.trace)
    return max(state.held, state.trace)


@njit(cache=True, inline="always")
def _advance(state: Any, time_ms: int, score: float, policy: Any) -> int:
    """One sample through the state machine. Return the change that it makes, if any."""
    # The series may have been rewound.
    state.started_ms, state.last_wrong_ms = min(state.started_ms, time_ms), min(state.last_wrong_ms, time_ms)
    if state.phase == IDLE:
        if score < 1:
            return 0
        state.phase, state.started_ms, state.peak, state.age = PENDING, time_ms, 0.0, 0
    state.age, state.peak = state.age + 1, max(state.peak, score)
    if score >= STILL_WRONG:
        state.calm_count, state.last_wrong_ms = 0, time_ms
        if state.phase == PENDING and score >= 1 and time_ms - state.started_ms >= policy.fire_after_ms:
            state.phase = FIRING
            return FIRED
        return 0
    state.calm_count += 1
    if state.calm_count == 1:
        state.calm_since_ms = time_ms
    if state.phase == PENDING:
        state.phase = PENDING if state.calm_count < 2 else IDLE
        return 0
    calm_ms = time_ms - state.last_wrong_ms
    if policy.resolve_after_ms >= 0:
        over = calm_ms >= policy.resolve_after_ms
    else:
        over = state.calm_count >= CALM_SAMPLES and calm_ms >= CALM_MS
    state.phase = IDLE if over else FIRING
    return RESOLVED if over else 0


@njit(cache=True, nogil=True)
def _watch(
    states: np.ndarray,
    channels: np.ndarray,
    catalog: np.ndarray,
    policies: np.ndarray,
    verdicts: Any,
    prior: tuple[float, float, float, int],
    out: Any,
) -> int:
    frame, changes = verdicts.frame, 0
    level, scale, per_channel, evidence_kind = prior
    for sample in range(len(frame.series)):
        series, time_ms, evidence = frame.series[sample], frame.time_ms[sample], verdicts.evidence[sample]
        state, policy = states[series], policies[catalog[series].policy]
        first, last = frame.first_cell[sample], frame.first_cell[sample + 1]
        change, cell, stuck = 0, -1, 0.0
        if not frame.active[sample]:
            change = SUSPENDED if state.phase == FIRING else 0
            state.phase, state.held, state.trace, state.calm_since_ms = IDLE, 0.0, 0.0, time_ms
        else:
            for own in range(first, last):
                if not np.isnan(frame.value[own]):
                    own_stuck = _stuck_score(channels[frame.channel[own]], frame.value[own])
                    if own_stuck > stuck:
                        cell, stuck = own, own_stuck
        if frame.active[sample] and not np.isnan(evidence):
            refit = state.evidence_kind != evidence_kind
            if refit:
                state.evidence_kind, state.warm, state.held, state.trace = evidence_kind, True, 0.0, 0.0
                state.peaks[:], state.hours[:], state.precedent, state.fitted = 0, 0, 0.0, 0.0
            # The worst of many channels is worse than one alone.
            own_level = level + per_channel * np.log(catalog[series].width) if per_channel else level
            if refit:
                thresholds.refit(state, own_level, scale, policy.alerts_per_week)
            score, is_news = evidence / state.threshold, thresholds.is_news(state, time_ms, evidence)
            out.score[sample] = _hold(state, max(score, stuck))
            if score >= STILL_WRONG:
                blamed = _cell_that_counts(verdicts, first, last, policy)
                score = score if blamed >= 0 and (is_news or state.phase == FIRING) else 0.0
                if score >= stuck:
                    cell, stuck = blamed, 0.0
            change = _advance(state, time_ms, max(score, stuck), policy)
            if thresholds.learn(state, time_ms, evidence):
                thresholds.refit(state, own_level, scale, policy.alerts_per_week)
        out.warming_up[sample], out.alerting[sample] = not state.warm, state.phase == FIRING
        if change:
            event = out.changes[changes]
            event.kind, event.sample, event.cell, event.stuck = change, sample, cell, stuck > 0
            event.started_ms, event.ended_ms = state.started_ms, state.calm_since_ms
            event.age, event.peak = state.age, state.peak
            changes += 1
    return changes


class Watch:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.series, self.channels = Table(SERIES, "series"), Table(CHANNEL, "channel")
        self._policies = np.zeros(0, POLICY)

    def __call__(self, verdicts: Verdicts, calibration: Calibration, any_width: bool, evidence_kind: int) -> Watched:
        """A series starts its tail afresh when its `evidence_kind` changes."""
        catalog, count = self._catalog, len(verdicts.evidence)
        if len(self._policies) < len(catalog.policies):
            rows = [
                (
                    policy.false_alerts_per_week,
                    {"up": 1, "down": -1, "both": 0}[policy.direction],
                    policy.min_deviation,
                    policy.min_relative_deviation,
                    milliseconds(policy.fire_after),
                    -1 if policy.resolve_after is None else milliseconds(policy.resolve_after),
                )
                for policy in catalog.policies
            ]
            self._policies = np.array(rows, POLICY)
        out = Watched(np.zeros(count), np.empty(count, np.bool_), np.empty(count, np.bool_), np.empty(count, CHANGE))
        changes = _watch(
            self.series.reserve(len(catalog.names.series)),
            self.channels.reserve(len(catalog.names.channels)),
            catalog.series.rows,
            self._policies,
            verdicts,
            (float(calibration.level), float(calibration.scale), float(calibration.scale * any_width), evidence_kind),
            out,
        )
        return out._replace(changes=out.changes[:changes])
