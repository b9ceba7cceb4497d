"""Alerts that rules ask for: a value past its `limit`, and one that is due to be `full`.

They learn nothing of what is usual, so they work from the first sample and never accept a new normal.
"""

import math
from typing import Any

import msgspec
import numpy as np

from detectors.base import Frame
from detectors.baseline.channel import LARGEST
from detectors.compiled import clip, inline_kernel, kernel
from detectors.table import Table
from stream.engine import alerts, summaries
from stream.engine.catalog import Catalog
from stream.events import Alert, AlertKind, Culprit
from stream.rules import Policy, milliseconds
from stream.samples import parse_key

KINDS: tuple[AlertKind, ...] = ("limit", "forecast")
LIMIT, FORECAST = range(2)
FIRED, RECOVERED, SUSPENDED, EXPIRED = range(4)
END_REASONS = {RECOVERED: "recovered", SUSPENDED: "suspended", EXPIRED: "expired"}
# A value that hovers at its limit is one alert.
CALM_MS, CALM_SAMPLES = 5 * 60_000, 3
# Straight lines are fitted over several spans, so that a runaway is seen early and a short burst is not carried far.
# The first looks `within` ahead, and each next one this many times less.
TRENDS, TREND_RATIO = 4, 4
HORIZON_PER_SPAN, TREND_SAMPLES = 6, 8
# The share of the variance that a line must explain. One step, as when a large file is copied, gives 0.75 at most.
STRAIGHTNESS = 0.8
# An open forecast holds while it is due in this many horizons, or while this share of the room that it had is left.
HOLDING_HORIZONS, HOLDING_ROOM = 2, 0.1

CHANNEL = np.dtype(
    [
        ("last_ms", "i8"),
        ("count", "i8"),
        ("fired_room", "f8"),
        # Of each trend: sums and means with fading weights. Times are in ms before the last sample.
        *[(name, "f8", TRENDS) for name in ("weight", "mean_ms", "mean", "time_time", "time_value", "value_value")],
        # Of each kind: since when, and for how many samples, the value has been at odds with `firing`.
        ("since_ms", "i8", len(KINDS)),
        ("streak", "i8", len(KINDS)),
        ("firing", "i1", len(KINDS)),
    ],
    align=True,
)
RULE = np.dtype([(name, "f8") for name in ("above", "below", "for_ms", "at", "within_ms", "calm_ms")])
CHANGE = np.dtype([*[(name, "i8") for name in ("sample", "cell", "kind", "what", "since_ms")], ("due_ms", "f8")])


@inline_kernel
def _follow_trends(state: Any, time_ms: int, value: float, within_ms: float) -> None:
    passed_ms = max(time_ms - state.last_ms, 0) if state.count else 0
    state.last_ms, state.count = time_ms, state.count + 1
    for trend in range(TRENDS):
        kept = max(math.exp(-passed_ms * HORIZON_PER_SPAN * TREND_RATIO**trend / within_ms), 1 - 1 / TREND_SAMPLES)
        state.weight[trend] = kept * state.weight[trend] + 1
        later_ms, higher = passed_ms - state.mean_ms[trend], value - state.mean[trend]
        rest = 1 - 1 / state.weight[trend]
        state.mean_ms[trend], state.mean[trend] = -later_ms * rest, value - higher * rest
        state.time_time[trend] = kept * state.time_time[trend] + later_ms * later_ms * rest
        state.time_value[trend] = kept * state.time_value[trend] + later_ms * higher * rest
        state.value_value[trend] = kept * state.value_value[trend] + higher * higher * rest


@inline_kernel
def _due_ms(state: Any, room: float, within_ms: float) -> float:
    """How soon the room is used up, or infinity if that is too far off to tell of."""
    firing, due_ms, is_due = state.firing[FORECAST], math.inf, False
    if room <= (HOLDING_ROOM * state.fired_room if firing else 0):
        return 0.0
    for trend in range(TRENDS if state.count >= TREND_SAMPLES else 0):
        slope = state.time_value[trend] / state.time_time[trend]
        is_straight = firing or slope * state.time_value[trend] >= STRAIGHTNESS * state.value_value[trend]
        horizon_ms = within_ms / TREND_RATIO**trend * (HOLDING_HORIZONS if firing else 1)
        # A young series has not shown enough for the longer horizons. Evenly spread times have this length.
        length_ms = math.sqrt(12 * state.time_time[trend] / state.weight[trend])
        horizon_ms = horizon_ms if firing else min(horizon_ms, HORIZON_PER_SPAN * length_ms)
        if slope > 0 and is_straight:
            # A longer trend still holds some of the calm before, so the steepest knows the time best.
            due_ms, is_due = min(due_ms, room / slope), is_due or room <= slope * horizon_ms
    return due_ms if is_due else math.inf


@inline_kernel
def _turns(state: Any, kind: int, is_wrong: bool, time_ms: int, for_ms: float, calm_ms: float) -> bool:
    """Whether the alert of this kind now begins or ends."""
    if is_wrong == state.firing[kind]:
        state.streak[kind] = 0
        return False
    if not state.streak[kind]:
        state.since_ms[kind] = time_ms
    state.streak[kind] += 1
    lasted_ms = time_ms - state.since_ms[kind]
    return lasted_ms >= for_ms if is_wrong else lasted_ms >= calm_ms and state.streak[kind] >= CALM_SAMPLES


@kernel
def _watch(states: np.ndarray, catalog: np.ndarray, rules: np.ndarray, frame: Frame, changes: np.ndarray) -> int:
    """Fill in `changes`, and return how many."""
    count = 0
    for sample, time_ms in enumerate(frame.time_ms):
        for cell in range(frame.first_cell[sample], frame.first_cell[sample + 1]):
            state, rule = states[frame.channel[cell]], rules[catalog[frame.channel[cell]].policy]
            value, due_ms = frame.value[cell], 0.0
            for kind in range(len(KINDS)):
                is_asked = not math.isnan(rule.for_ms if kind == LIMIT else rule.at)
                if not (is_asked and frame.active[sample]):
                    if not state.firing[kind]:
                        if state.streak[kind]:
                            state.streak[kind] = 0
                        continue
                    what, state.since_ms[kind] = SUSPENDED if is_asked else EXPIRED, time_ms
                elif not math.isfinite(value):
                    continue
                else:
                    is_wrong, for_ms = value > rule.above or value < rule.below, rule.for_ms
                    if kind == FORECAST:
                        filled = clip(value if rule.at > 0 else -value, LARGEST)
                        _follow_trends(state, time_ms, filled, rule.within_ms)
                        due_ms = _due_ms(state, abs(rule.at) - filled, rule.within_ms)
                        is_wrong, for_ms = due_ms < math.inf, 0.0
                        if not state.firing[kind]:
                            state.fired_room = max(abs(rule.at) - filled, 0.0)
                    if not _turns(state, kind, is_wrong, time_ms, for_ms, rule.calm_ms):
                        continue
                    what = FIRED if is_wrong else RECOVERED
                state.firing[kind], state.streak[kind] = what == FIRED, 0
                own, count = changes[count], count + 1
                own.sample, own.cell, own.kind, own.what = sample, cell, kind, what
                own.since_ms, own.due_ms = state.since_ms[kind], due_ms
    return count


def _row(policy: Policy) -> tuple[float, ...]:
    limit, full = policy.limit, policy.full
    return (
        math.inf if limit is None or limit.above is None else limit.above,
        -math.inf if limit is None or limit.below is None else limit.below,
        milliseconds(limit.lasting) if limit else math.nan,
        full.at if full else math.nan,
        milliseconds(full.within) if full else math.nan,
        CALM_MS if policy.resolve_after is None else milliseconds(policy.resolve_after),
    )


class Limits:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.channels = Table(CHANNEL, "channel")
        self.open: dict[int, list[Alert]] = {}  # by series row

    def __call__(self, frame: Frame) -> list[Alert]:
        if not self.open and not any(policy.limit or policy.full for policy in self._catalog.policies):
            return []
        catalog, changes = self._catalog, np.empty(len(KINDS) * len(frame.value), CHANGE)
        states = self.channels.reserve(len(catalog.names.channels))
        count = _watch(states, catalog.channels.rows, catalog.table_of(_row, RULE), frame, changes)
        return [event for change in changes[:count] for event in self._events(frame, change)]

    def end(self, series: int, channel: str | None, kind: AlertKind | None, ended_ms: int, reason: str) -> list[Alert]:
        """Those of this channel and kind; None stands for any."""
        ended, kept = [], []
        for alert in self.open.pop(series, ()):
            if channel in (None, alert.channels[0].channel) and kind in (None, alert.kind):
                ended.append(alerts.resolve(alert, ended_ms, reason))
            else:
                kept.append(alert)
        if kept:
            self.open[series] = kept
        return ended

    def _events(self, frame: Frame, change: Any) -> list[Alert]:
        sample, cell, kind, what, since_ms, due_ms = change.item()
        catalog, series, row = self._catalog, int(frame.series[sample]), int(frame.channel[cell])
        channel, time_ms, value = catalog.names.channels[row], int(frame.time_ms[sample]), float(frame.value[cell])
        if what != FIRED:
            return self.end(series, channel, KINDS[kind], since_ms, END_REASONS[what])
        policy = catalog.channel_policy(row)
        above, below, _, at, *_ = _row(policy)
        bound = at if kind == FORECAST else above if value > above else below
        culprit = Culprit(channel, value, bound, bound, bound, 1.0)
        name, labels = msgspec.structs.astuple(parse_key(catalog.names.series[series]))
        if kind == LIMIT:
            fields: dict[str, Any] = {"summary": summaries.past_limit(name, labels, culprit)}
        else:
            fields = {"summary": summaries.filling(name, labels, culprit, due_ms), "full_at": time_ms + round(due_ms)}
        alert = alerts.fire(
            name, labels, KINDS[kind], since_ms, policy, channel, fired_at=time_ms, channels=[culprit], **fields
        )
        self.open.setdefault(series, []).append(alert)
        return [alert]
