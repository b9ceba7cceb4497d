"""Every measure, for a detector and for the baselines beside it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from detectors.base import History
from detectors.errors import TocsinError
from detectors.time_units import DAY_MS
from stream.events import Output
from stream.samples import describe, parse_key, series_key
from trainer.evaluation.adjusted import best_adjusted_f1
from trainer.evaluation.alerts import match_alerts
from trainer.evaluation.baselines import alerts_like, step_scores
from trainer.evaluation.nab import nab_points, probation_rows
from trainer.evaluation.spans import series_spans
from trainer.evaluation.vus import buffer_rows, vus_pr

FORMAT_VERSION = 1


class Truth(NamedTuple):
    """The test rows of one series, in time order."""

    name: str
    time_ms: np.ndarray
    label: np.ndarray
    buffer: int
    probation: int  # how many of these rows NAB would not count


class Findings(NamedTuple):
    """What a detector made of those rows."""

    score: np.ndarray
    started: np.ndarray  # per alert, in order: the row at which it started
    fired: np.ndarray  # and the row at which it was published


class Measures(msgspec.Struct):
    """None where a measure is undefined, such as recall without incidents."""

    vus_pr: float | None
    alert_precision: float | None
    alert_recall: float | None
    alert_f1: float | None
    incidents: int
    caught: int
    false_alerts: int
    false_alerts_per_series_week: float | None
    median_delay_s: float | None
    nab_score: float | None
    point_adjusted_f1: float | None
    delay_f1: float | None
    vus_pr_by_series: dict[str, float]


class Report(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    models: list[str]
    series: int
    rows: int
    delay_rows: int
    detector: Measures
    last_step: Measures
    random: Measures


def evaluate(
    labels: dict[bytes, tuple[np.ndarray, np.ndarray, np.ndarray]],
    histories: Iterable[History],
    outputs: Iterable[Output],
    delay_rows: int,
) -> Report:
    """`labels` has each series' times, labels and test flags; `outputs` is what the engine made of `histories`."""
    truths, steps = {}, []
    for history in histories:
        if history.key not in labels:
            continue
        order = np.argsort(labels[history.key][0], kind="stable")
        time_ms, label, is_test = (column[order] for column in labels[history.key])
        if is_test.any():
            series = parse_key(history.key)
            truths[history.key] = Truth(
                describe(series.name, series.labels),
                time_ms[is_test],
                label[is_test].astype(bool),
                buffer_rows(_at(time_ms, history.time_ms, history.values[:, 0], np.nan)),
                int(is_test[: probation_rows(len(time_ms))].sum()),
            )
            steps.append(_at(time_ms[is_test], history.time_ms, step_scores(history.values), 0))
    if not truths:
        raise TocsinError("nothing to evaluate: no series that is scored has labelled test rows")

    models, findings = _findings(truths, outputs)
    alerts = sum(len(found.started) for found in findings)
    rng = np.random.default_rng(0)

    def baseline(scores: list[np.ndarray]) -> Measures:
        opened = alerts_like(scores, alerts)
        return measure([*truths.values()], list(map(Findings, scores, opened, opened)), delay_rows)

    return Report(
        models=models,
        series=len(truths),
        rows=sum(map(len, steps)),
        delay_rows=delay_rows,
        detector=measure([*truths.values()], findings, delay_rows),
        last_step=baseline(steps),
        random=baseline([rng.random(len(score)) for score in steps]),
    )


def measure(truths: Sequence[Truth], findings: Sequence[Findings], delay_rows: int) -> Measures:
    volumes: dict[str, float] = {}
    delays_ms: list[int] = []
    incidents = false_alerts = watched_ms = 0
    nab = np.zeros(2)
    for truth, found in zip(truths, findings, strict=True):
        if truth.label.any():
            volumes[truth.name] = vus_pr(truth.label, found.score, truth.buffer)
        matches = match_alerts(truth.label, found.started)
        was_caught = matches.first_alert >= 0
        fired_ms = truth.time_ms[found.fired[matches.first_alert[was_caught]]]
        delays_ms.extend((fired_ms - truth.time_ms[matches.incident_start[was_caught]]).clip(0))
        incidents += len(was_caught)
        false_alerts += matches.false_alerts
        watched_ms += int(truth.time_ms[-1] - truth.time_ms[0])
        nab += nab_points(truth.label, found.fired, truth.probation)
    caught = len(delays_ms)
    labels, scores = [truth.label for truth in truths], [found.score for found in findings]
    return Measures(
        vus_pr=_ratio(sum(volumes.values()), len(volumes)),
        alert_precision=_ratio(caught, caught + false_alerts),
        alert_recall=_ratio(caught, incidents),
        alert_f1=_ratio(2 * caught, caught + false_alerts + incidents),
        incidents=incidents,
        caught=caught,
        false_alerts=false_alerts,
        false_alerts_per_series_week=_ratio(false_alerts * 7 * DAY_MS, watched_ms),
        median_delay_s=float(np.median(delays_ms)) / 1000 if caught else None,
        nab_score=_ratio(100 * nab[0], nab[1]),
        point_adjusted_f1=best_adjusted_f1(labels, scores),
        delay_f1=best_adjusted_f1(labels, scores, delay_rows),
        vus_pr_by_series=volumes,
    )


def _findings(truths: dict[bytes, Truth], outputs: Iterable[Output]) -> tuple[list[str], list[Findings]]:
    """The names of the models that scored, and each series' findings."""
    models = set()
    pieces: dict[bytes, list[tuple[np.ndarray, np.ndarray]]] = {key: [] for key in truths}
    alerts: dict[bytes, list[tuple[int, int]]] = defaultdict(list)
    for output in outputs:
        for scores in output.scores:
            models.add(scores.model)
            for key, start, stop in series_spans(scores.key):
                if key in pieces:
                    pieces[key].append((scores.time_ms[start:stop], scores.score[start:stop]))
        for alert in output.alerts:
            if (alert.state, alert.kind) == ("firing", "anomaly"):
                alerts[series_key(alert.name, alert.labels)].append((alert.started_at, alert.fired_at))
    findings = []
    for key, truth in truths.items():
        score = np.zeros(len(truth.time_ms))
        if pieces[key]:
            time_ms, scored = map(np.concatenate, zip(*pieces[key], strict=True))
            score = _at(truth.time_ms, time_ms, scored, 0)
        moments = np.array(alerts[key], np.int64).reshape(-1, 2)
        moments = moments[np.isin(moments[:, 0], truth.time_ms)]
        findings.append(Findings(score, *np.searchsorted(truth.time_ms, moments).clip(None, len(score) - 1).T))
    return sorted(models), findings


def _at(wanted_ms: np.ndarray, time_ms: np.ndarray, values: np.ndarray, absent: float) -> np.ndarray:
    rows = np.searchsorted(time_ms, wanted_ms).clip(None, len(time_ms) - 1)
    return np.where(time_ms[rows] == wanted_ms, values[rows], absent)


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
