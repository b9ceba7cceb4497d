"""Which of a series' alerts each wrong sample belongs to: one that is open, or a new one."""

from typing import Any, NamedTuple

import numpy as np

from detectors.baseline.channel import LARGEST
from detectors.compiled import argmax, clip, inline_kernel, seldom
from detectors.evidence.durations import HOME, as_score
from detectors.evidence.terms import DISTANCE, ERROR, LIVELINESS, RELATION, STUCK
from stream.engine import alert_state, stuck
from stream.engine.alert_state import CALM, ENDING, FIRING, IDLE, SEATS, SUSPENDED, WRONG

# An alert stays open while the sudden score is above this; the margin below 1 prevents flapping.
STILL_WRONG = 0.65
# Under an open alert, a new fault comes this many samples after the last.
APART_SAMPLES = 25
# Its score is this many times the scores since, which fade by this factor per sample.
STAND_OUT, FADE = 4.0, 0.95
# Or it jumps this many times as far as its channel has been in the open alerts.
LARGER = 2.0
# A slow deviation began about this many times as long ago as it has been out of the ordinary.
UNDER_WAY = 2.0

FIELDS = [
    ("open", "i1"),  # seats in use
    ("latest", "i1"),  # the seat that was taken last
    ("since_onset", "i4"),  # samples since a fault last began or spread
    ("lately", "f4"),  # the fading peak of the sudden score
    ("born_ms", "i8"),
]
# Of an alert's state. `cell` made it fire, by the term `cause`. One that has ended owns the next `parts` rows of parts.
CHANGE = np.dtype(
    [(name, "i8") for name in ("kind", "sample", "seat", "cell", "cause", "started_ms", "ended_ms", "parts")]
    + [("peak", "f8")]
)


class Changes(NamedTuple):
    events: np.ndarray
    parts: np.ndarray
    part_channels: np.ndarray
    counts: np.ndarray  # of the events and of the parts


@seldom
def _seat_for(state: Any, alerts: np.ndarray, is_new: bool) -> int:
    """A free seat for a new fault, or else that of the latest."""
    for seat in range(SEATS):
        if alerts[seat].phase == IDLE and (is_new or not state.open):
            return seat
    return state.latest


@seldom
def _give_up_seat(tables: Any, ring: np.ndarray, start: int, seat: int, changes: Any, reported: bool) -> int:
    """In each channel of a series. Return how many had a part in the alert."""
    row, before = start, changes.counts[1]
    while True:
        part, channel = tables.parts[row * SEATS + seat], tables.channels[row]
        if part.blame and reported:
            changes.parts[changes.counts[1]], changes.part_channels[changes.counts[1]] = part, row
            changes.counts[1] += 1
        part.blame, part.worst, part.step = 0, 0, 0
        channel.owner *= channel.owner != seat + 1
        row = ring[row].next
        if row == start:
            return changes.counts[1] - before


@seldom
def _follow_alert(tables: Any, forecasts: Any, sample: int, seat: int, cells: np.ndarray, policy: Any, out: Any) -> int:
    """What the channels of a sample say of one open alert."""
    frame, verdict = forecasts.frame, CALM
    time_ms, first, alert = (
        frame.time_ms[sample],
        frame.first_cell[sample],
        tables.alerts[frame.series[sample] * SEATS + seat],
    )
    latest = seat == tables.series[frame.series[sample]].latest
    for cell in range(first, frame.first_cell[sample + 1]):
        own, usual, value = cells[cell - first], forecasts.usual[cell], frame.value[cell]
        channel, part = tables.channels[frame.channel[cell]], tables.parts[frame.channel[cell] * SEATS + seat]
        owned = channel.owner == seat + 1
        if np.isnan(out.expected[cell]):
            verdict = max(verdict, ENDING * (owned or part.step != 0))
            continue
        mine = own.verdict * owned
        if (
            owned
            and usual.phases[DISTANCE] != HOME
            and usual.ratios[DISTANCE] >= 1
            and alert.last_wrong_ms > alert.started_ms
        ):
            part.step = 0
        if usual.accepted and (owned or part.step):
            alert.accepted, part.step = True, 0
        if mine == WRONG and own.cause == STUCK and time_ms - alert.started_ms >= alert.patience_ms:
            alert.accepted = True
            stuck.accept(channel)
        if part.step:
            mine = max(mine, alert_state.follow_step(part, alert, usual, clip(value, LARGEST), time_ms))
            channel.wary = alert_state.WARY_SAMPLES
        channel.owner *= not (owned and own.verdict == CALM)
        verdict = max(verdict, mine)
        blame = out.blame[cell] if mine == WRONG else own.sudden
        # Noise must not add up to more than the fault.
        if mine == WRONG or (latest and not channel.owner and (blame >= STILL_WRONG or part.blame == 0)):
            part.blame += blame
            alert.peak = max(alert.peak, out.score[sample] if latest else blame)
            distance = abs(clip(value, LARGEST) - out.expected[cell])
            # A channel that is stuck or still is no worse for being far from its usual value.
            is_still = mine == WRONG and own.cause in (STUCK, LIVELINESS) and part.worst > 0
            if distance >= part.worst and not is_still:
                part.worst, part.time_ms, part.value = distance, time_ms, value
                part.expected, part.lower, part.upper = out.expected[cell], out.lower[cell], out.upper[cell]
    return verdict


@seldom
def advance(
    tables: Any,
    ring: np.ndarray,
    forecasts: Any,
    sample: int,
    cells: np.ndarray,
    score: float,
    news_from: float,
    policy: Any,
    out: Any,
    changes: Any,
) -> None:
    """Begin, follow and end a series' alerts. `score` is the sudden one, and below `news_from` nothing is news."""
    frame, series = forecasts.frame, forecasts.frame.series[sample]
    state, alerts, time_ms = (
        tables.series[series],
        tables.alerts[series * SEATS : (series + 1) * SEATS],
        frame.time_ms[sample],
    )
    first, last = frame.first_cell[sample], frame.first_cell[sample + 1]
    # The channel most to blame among those whose deviation the rule cares about.
    jumped, unowned, least_blame = -1, -1, 0.0
    for own in cells[: last - first]:
        least_blame = max(least_blame, own.sudden / 2)
    for cell in range(first, last):
        own, channel = cells[cell - first], tables.channels[frame.channel[cell]]
        if np.isnan(out.expected[cell]):
            continue
        if own.counts and own.sudden >= least_blame:
            jumped, least_blame = cell, own.sudden
        is_news = own.verdict == WRONG and as_score(own.lasting) >= max(news_from, 1)
        if is_news and not channel.owner and (unowned < 0 or out.blame[cell] > out.blame[unowned]):
            unowned = cell
    # An alert that only waits for its time to resolve takes the next fault as its own.
    apart = state.since_onset >= APART_SAMPLES > alerts[state.latest].calm_count
    is_jump = jumped >= 0 and score >= max(news_from, 1)
    if is_jump and state.open and score < STAND_OUT * state.lately:
        # Scores grow slowly, so under a large fault only its size can show that another is larger.
        row, worst = frame.channel[jumped], 0.0
        for part in tables.parts[row * SEATS : (row + 1) * SEATS]:
            worst = max(worst, part.worst)
        is_jump = 0 < LARGER * worst < abs(clip(frame.value[jumped], LARGEST) - cells[jumped - first].mean)
    lead, cause = (jumped, ERROR) if is_jump else (unowned, cells[unowned - first].cause if unowned >= 0 else 0)
    if lead >= 0:
        parts = tables.parts[frame.channel[lead] * SEATS : (frame.channel[lead] + 1) * SEATS]
        # A broken relation shows in its other channels too, a channel's step or fault may last or come back, and what
        # was under way when an alert began is part of it.
        since = UNDER_WAY * forecasts.usual[lead].lasted_ms < time_ms - alerts[state.latest].started_ms
        had_part = False
        for part in parts:
            had_part |= part.step != 0 or part.blame >= 1
        is_new = apart and (is_jump or (since and cause != RELATION and not had_part))
        seat = state.latest = _seat_for(state, alerts, is_new)
        if alerts[seat].phase == IDLE:
            alert_state.begin(alerts[seat], time_ms, policy.accept_after_ms, time_ms - state.born_ms)
            state.open += 1
        if is_jump and not parts[seat].step:
            alert_state.note_step(
                parts[seat], time_ms, forecasts.usual[lead], clip(frame.value[lead], LARGEST), cells[lead - first].mean
            )
        state.since_onset = 0
    for cell in range(first, last if state.open else first):
        channel = tables.channels[frame.channel[cell]]
        if not np.isnan(out.expected[cell]) and cells[cell - first].verdict == WRONG and not channel.owner:
            channel.owner = (state.latest + 1) * (lead >= 0)
    for seat in range(SEATS):
        alert = alerts[seat]
        if alert.phase == IDLE:
            continue
        verdict = _follow_alert(tables, forecasts, sample, seat, cells, policy, out)
        if seat == state.latest and (lead >= 0 or (jumped >= 0 and score >= STILL_WRONG and not alert.accepted)):
            verdict = WRONG
        change = alert_state.advance(alert, time_ms, verdict, policy)
        if change == alert_state.FIRED and lead < 0:
            lead = jumped if jumped >= 0 and score >= STILL_WRONG else first + argmax(out.blame[first:last])
            cause = cells[lead - first].cause if cells[lead - first].verdict == WRONG else ERROR
        if change or alert.phase == IDLE:
            _report(tables, ring, frame, sample, seat, change, lead, cause, changes)


@seldom
def _report(
    tables: Any, ring: np.ndarray, frame: Any, sample: int, seat: int, change: int, lead: int, cause: int, changes: Any
) -> None:
    series = frame.series[sample]
    state, alerts = tables.series[series], tables.alerts[series * SEATS : (series + 1) * SEATS]
    alert, parts = alerts[seat], 0
    if alert.phase == IDLE:
        parts = _give_up_seat(tables, ring, frame.channel[frame.first_cell[sample]], seat, changes, change > 0)
        state.open -= 1
        for other in range(SEATS):
            if state.latest == seat and alerts[other].phase != IDLE:
                state.latest = other
    if change:
        event = changes.events[changes.counts[0]]
        event.kind, event.sample, event.seat, event.cell, event.cause, event.parts = (
            change,
            sample,
            seat,
            lead,
            cause,
            parts,
        )
        event.started_ms, event.ended_ms, event.peak = alert.started_ms, alert.calm_since_ms, alert.peak
        changes.counts[0] += 1


@seldom
def suspend(tables: Any, ring: np.ndarray, frame: Any, sample: int, changes: Any) -> None:
    """At a sample that is not active."""
    for seat in range(SEATS):
        alert = tables.alerts[frame.series[sample] * SEATS + seat]
        if alert.phase != IDLE:
            change, alert.phase, alert.calm_since_ms = SUSPENDED * (alert.phase == FIRING), IDLE, frame.time_ms[sample]
            _report(tables, ring, frame, sample, seat, change, -1, 0, changes)


@inline_kernel
def remember(state: Any, score: float) -> None:
    """Each sample's sudden score, after `advance`."""
    state.since_onset, state.lately = min(state.since_onset + 1, APART_SAMPLES), max(score, FADE * state.lately)
