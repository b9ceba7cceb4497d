"""From forecasts to scores and bands, and to the samples at which alerts begin and end."""

from typing import Any, NamedTuple

import numpy as np

from detectors.base import Forecasts
from detectors.baseline.acceptance import BY_AGE, NEVER
from detectors.baseline.channel import LARGEST
from detectors.baseline.observer import TOLERANCE
from detectors.baseline.scale import ERROR_TO_DEVIATION
from detectors.compiled import clip, inline_kernel, kernel, prefetch_rows
from detectors.evidence import aggregation, sudden, terms
from detectors.evidence.durations import AWAY, HOME, as_score
from detectors.evidence.terms import LIVELINESS, RELATION, STUCK, TRACKS
from detectors.table import Table
from detectors.time_units import HOUR_MS
from stream.engine import alert_state, precedent, seats, stuck, thresholds
from stream.engine.alert_state import ALERT, CALM, ENDING, FIRING, IDLE, PART, SEATS, WRONG
from stream.engine.catalog import Catalog
from stream.engine.seats import CHANGE, Changes
from stream.rules import Policy, milliseconds

BAND_DEVIATIONS = 3
EXCUSING_KEYS = frozenset(("direction", "min_deviation", "min_relative_deviation"))
WARM_UP_SAMPLES = 8  # after the baseline has begun
# Only the start of a lasting fault sets a precedent, or one long fault would excuse every hour of the day.
PRECEDENT_MS = 6 * HOUR_MS

SERIES = np.dtype(
    [
        ("warm", "?"),
        ("is_real", "?"),  # a person has said so of its open fault, which then never becomes normal
        ("score", "f4"),  # the latest
        *seats.FIELDS,
        *thresholds.FIELDS,
        *precedent.FIELDS,
        *thresholds.COLD_FIELDS,
        *precedent.COLD_FIELDS,
    ],
    align=True,
)
HOT_BYTES = dict(SERIES.fields or {})["peaks"][1]
CHANNEL = np.dtype([*stuck.FIELDS, *alert_state.CHANNEL_FIELDS], align=True)
POLICY = np.dtype(
    [
        *TOLERANCE.descr,
        ("direction", "f8"),  # the sign of the deviations that count, or 0 for both
        ("min_deviation", "f8"),
        ("min_relative_deviation", "f8"),
        ("fire_after_ms", "i8"),
        ("resolve_after_ms", "i8"),  # -1 for the default
    ]
)
# What is known of each cell of a sample while it is judged.
CELL = np.dtype(
    [
        ("mean", "f8"),
        ("lasting", "f8"),
        ("support", "f8"),
        ("sudden", "f8"),
        ("cause", "i1"),
        ("verdict", "i1"),
        ("counts", "?"),
    ],
    align=True,
)


class Evaluated(NamedTuple):
    score: np.ndarray  # per sample, like the next three
    warming_up: np.ndarray
    alerting: np.ndarray
    wrong: np.ndarray  # the sample holds an alert open
    expected: np.ndarray  # per cell, like the rest
    lower: np.ndarray
    upper: np.ndarray
    blame: np.ndarray  # orders the channels of one sample by their part in the score
    counts: np.ndarray  # neither a rule nor feedback excuses its deviation


class _State(NamedTuple):
    series: np.ndarray
    alerts: np.ndarray
    channels: np.ndarray
    errors: np.ndarray
    parts: np.ndarray


@inline_kernel
def _counts(deviation: float, expected: float, policy: Any, channel: Any) -> bool:
    fine = channel.fine[1] if deviation > 0 else channel.fine[0]
    large = abs(deviation) >= max(policy.min_deviation, policy.min_relative_deviation * abs(expected), fine)
    return large and deviation * policy.direction >= 0


@inline_kernel
def _judge_cell(tables: Any, forecasts: Any, cell: int, policy: Any, weights: np.ndarray, own: Any, out: Any) -> float:
    """Write the band, and what the lasting terms say. Return the sudden evidence."""
    row, usual, value = forecasts.frame.channel[cell], forecasts.usual[cell], clip(forecasts.frame.value[cell], LARGEST)
    channel, mean = tables.channels[row], min(max(forecasts.mean[cell], usual.low), usual.high)
    expected, returned, in_job = mean, False, abs(value - usual.job) < usual.spread
    if channel.wary or usual.switches:
        # A forecast follows a fault, and would take its end for another.
        back = alert_state.way_back(tables.parts[row * SEATS : (row + 1) * SEATS], usual, value)
        returned, channel.wary = abs(value - back) < abs(value - mean) - usual.spread, max(channel.wary - 1, 0)
        if returned:
            expected, mean = back, back + clip(value - back, usual.spread)
    if abs(value - usual.job) < abs(value - mean) - usual.spread:
        expected, mean = usual.today, usual.job
    oddness = forecasts.oddness[cell] * (not channel.wary)
    evidence, deviation = sudden.of_forecast(
        tables.errors[row], usual, value - mean, forecasts.spread[cell], oddness, weights
    )
    if not (returned or in_job):
        more, own.support = sudden.of_distance(usual, value, weights)
        evidence += more
    own.mean, own.counts = mean, _counts(value - mean, mean, policy, channel)
    is_excused = channel.fine[0] + channel.fine[1] > 0
    # A forecast follows an excused change, whose noise may then be on any side of it.
    own.counts &= not -channel.fine[0] < value - usual.usual < channel.fine[1]
    if is_excused and not own.counts and abs(value - mean) > BAND_DEVIATIONS * deviation:
        channel.wary = alert_state.WARY_SAMPLES
    own.lasting, own.cause, own.verdict = weights[STUCK] * stuck.follow(channel, value), STUCK, CALM
    own.lasting, out.counts[cell] = own.lasting * (not channel.fine_still), own.counts
    if own.lasting:
        own.verdict = WRONG
    plain = policy.direction == policy.min_deviation == policy.min_relative_deviation == 0
    plain &= not (is_excused or channel.fine_still)
    has_normal = False
    for track in range(TRACKS):
        phase, ratio = usual.phases[track], usual.ratios[track] * weights[track]
        if phase != HOME and weights[track]:
            normal = usual.fit if track == RELATION else usual.usual
            counts = plain if track == LIVELINESS else _counts(value - normal, normal, policy, channel)
            # Noise at the end of an excused episode is on any side.
            counts &= channel.owner > 0 or (not in_job and (plain or phase == AWAY))
            if not has_normal and track != LIVELINESS and not np.isnan(normal):
                expected, deviation = (
                    normal,
                    ERROR_TO_DEVIATION * usual.fit_error if track == RELATION else usual.spread,
                )
            if own.lasting < 1 and ratio > own.lasting and counts:
                own.cause = STUCK if track == LIVELINESS and channel.repeats >= stuck.STUCK_SAMPLES // 2 else track
            own.verdict = max(own.verdict, WRONG if counts and phase == AWAY else ENDING if phase != AWAY else CALM)
            ratio *= counts
            has_normal |= track != LIVELINESS and (counts or phase != AWAY)
            channel.wary = alert_state.WARY_SAMPLES
        elif ratio >= 1 and not plain:
            ratio = 0.0
        own.lasting = max(own.lasting, ratio)
    out.expected[cell] = expected = min(max(expected, usual.low), usual.high)
    reach = BAND_DEVIATIONS * deviation
    reach = max(reach, abs(usual.job - expected)) if in_job and own.verdict == CALM else reach
    out.lower[cell], out.upper[cell] = max(expected - reach, usual.low), min(expected + reach, usual.high)
    return evidence


@kernel
def _evaluate(
    tables: Any,
    catalog: np.ndarray,
    ring: np.ndarray,
    policies: np.ndarray,
    by_channel: bool,
    weights: np.ndarray,
    forecasts: Any,
    cells: np.ndarray,
    out: Any,
    changes: Any,
) -> None:
    frame = forecasts.frame
    samples = len(frame.series)
    for sample in range(samples):
        series, time_ms = frame.series[sample], frame.time_ms[sample]
        state, policy = tables.series[series], policies[catalog[series].policy]
        first, last, later = frame.first_cell[sample], frame.first_cell[sample + 1], min(sample + 4, samples - 1)
        if frame.series[later] != series:
            prefetch_rows(tables.series, frame.series[later], HOT_BYTES)
            row = frame.channel[frame.first_cell[later]]
            prefetch_rows(tables.errors, row, tables.errors.itemsize)
            prefetch_rows(tables.channels, row, tables.channels.itemsize)
        judged, lasting, alarmed, lively = False, 0.0, False, 0
        for cell in range(first, last):
            own, usual = cells[cell - first], forecasts.usual[cell]
            own.lasting, own.support, own.verdict = 0.0, 0.0, CALM
            if usual.age and not np.isnan(forecasts.mean[cell]):
                own_policy = policies[ring[frame.channel[cell]].policy] if by_channel else policy
                evidence = _judge_cell(tables, forecasts, cell, own_policy, weights, own, out)
                if catalog[series].width > 1:
                    errors = tables.errors[frame.channel[cell]]
                    evidence, own.support = aggregation.among_others(errors, evidence, own.support, usual.age)
                lively += not usual.sparse
                state.warm |= usual.age > WARM_UP_SAMPLES
                out.blame[cell], judged = evidence * (usual.age > WARM_UP_SAMPLES), True
                lasting, alarmed = max(lasting, own.lasting), alarmed or own.verdict == WRONG
        if judged and state.warm:
            if not state.threshold:
                state.born_ms = state.born_ms or time_ms
                thresholds.refit(state, max(lively, 1), policy.alerts_per_week)
            evidence = (
                aggregation.combine(out.blame[first:last], cells, weights) if last - first > 1 else out.blame[first]
            )
            score, news_from = evidence / state.threshold, precedent.at(state, time_ms) / state.threshold
            state.score = out.score[sample] = max(score, as_score(lasting))
            for cell in range(first, last):
                own = cells[cell - first]
                own.sudden = out.blame[cell] / state.threshold
                out.blame[cell] = max(own.sudden, as_score(own.lasting))
            if score >= 1 or alarmed or state.open:
                seats.advance(tables, ring, forecasts, sample, cells, score, news_from, policy, out, changes)
            seats.remember(state, score)
            old = state.open and time_ms - tables.alerts[series * SEATS + state.latest].started_ms > PRECEDENT_MS
            precedent.learn(state, max(evidence, out.score[sample] * state.threshold * (not old)))
            if thresholds.learn(state, time_ms, evidence):
                thresholds.refit(state, max(lively, 1), policy.alerts_per_week)
        else:
            out.expected[first:last], out.lower[first:last], out.upper[first:last] = np.nan, np.nan, np.nan
        out.warming_up[sample], out.alerting[sample] = not state.warm, False
        if state.open and not frame.active[sample]:
            seats.suspend(tables, ring, frame, sample, changes)
        for seat in range(SEATS if state.open else 0):
            alert = tables.alerts[series * SEATS + seat]
            out.alerting[sample] |= alert.phase == FIRING
            out.wrong[sample] |= alert.phase == FIRING and not alert.calm_count


def _tolerance(policy: Policy) -> tuple[float, ...]:
    accept_after = policy.accept_after
    accept_after_ms = (
        BY_AGE if accept_after is None else NEVER if accept_after == "never" else milliseconds(accept_after)
    )
    return policy.false_alerts_per_week, accept_after_ms


def _row(policy: Policy) -> tuple[float, ...]:
    return (
        *_tolerance(policy),
        {"up": 1, "down": -1, "both": 0}[policy.direction],
        policy.min_deviation,
        policy.min_relative_deviation,
        milliseconds(policy.fire_after),
        -1 if policy.resolve_after is None else milliseconds(policy.resolve_after),
    )


class Evaluator:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._weights = catalog, terms.weights()
        self.tables = {
            "series": Table(SERIES, "series"),
            "alerts": Table(ALERT, "series", SEATS),
            "channels": Table(CHANNEL, "channel"),
            "errors": Table(np.dtype([*sudden.FIELDS, *aggregation.FIELDS], align=True), "channel"),
            "parts": Table(PART, "channel", SEATS),
        }

    def reserve(self) -> _State:
        counts = {"series": len(self._catalog.names.series), "channel": len(self._catalog.names.channels)}
        return _State(*(table.reserve(counts[table.per or ""] * table.rows_each) for table in self.tables.values()))

    def tolerances(self, series: np.ndarray) -> np.ndarray:
        catalog = self._catalog
        tolerances = catalog.table_of(_tolerance, TOLERANCE).take(catalog.series.rows["policy"][series])
        tolerances["accept_after_ms"][self.reserve().series["is_real"][series]] = NEVER
        return tolerances

    def is_excused(self, series: int, seat: int) -> bool:
        """Whether the rules excuse the worst of an open alert, in every channel that has a part in it."""
        catalog, tables = self._catalog, self.reserve()
        rows = np.array(list(catalog.channels_of(series).values()))
        policies = catalog.table_of(_row, POLICY)[catalog.channels.rows["policy"][rows]].view(np.recarray)
        parts, channels = tables.parts[rows * SEATS + seat], tables.channels[rows].view(np.recarray)
        return not any(
            part["blame"] >= 1 and _counts(part["value"] - part["expected"], part["expected"], policy, channel)
            for part, policy, channel in zip(parts, policies, channels, strict=True)
        )

    def close(self, series: int, seat: int) -> None:
        """End an alert from outside."""
        tables, rows = self.reserve(), np.array(list(self._catalog.channels_of(series).values()))
        state, phases = tables.series[series], tables.alerts["phase"][series * SEATS : (series + 1) * SEATS]
        phases[seat], state["open"], state["is_real"] = IDLE, state["open"] - 1, False
        if state["latest"] == seat and phases.any():
            state["latest"] = np.flatnonzero(phases)[0]
        tables.parts[["blame", "worst", "step"]][rows * SEATS + seat] = 0
        tables.channels["owner"][rows] *= tables.channels["owner"][rows] != seat + 1

    def __call__(self, forecasts: Forecasts) -> tuple[Evaluated, Changes]:
        catalog, frame, tables = self._catalog, forecasts.frame, self.reserve()
        samples, cells = len(frame.series), len(frame.value)
        (warming_up, alerting, wrong), (expected, lower, upper) = (
            np.zeros((3, samples), np.bool_),
            np.full((3, cells), np.nan),
        )
        blame, counting = np.zeros(cells), np.zeros(cells, np.bool_)
        out = Evaluated(np.zeros(samples), warming_up, alerting, wrong, expected, lower, upper, blame, counting)
        room = np.zeros(np.diff(frame.first_cell).max(), CELL)
        # Room that is not written to costs nothing.
        parts = SEATS * (cells + len(catalog.names.channels))
        changes = Changes(
            np.empty(SEATS * samples, CHANGE), np.empty(parts, PART), np.empty(parts, np.int32), np.zeros(2, np.int64)
        )
        _evaluate(
            tables,
            catalog.series.rows,
            catalog.channels.rows,
            catalog.table_of(_row, POLICY),
            catalog.has_channel_rules,
            self._weights,
            forecasts,
            room,
            out,
            changes,
        )
        return out, changes._replace(events=changes.events[: changes.counts[0]])
