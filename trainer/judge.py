"""Whether a candidate alerts better than the live model, without labels.

The live model scores the earlier part of each history, from which the candidate may then learn. From that state each of
the two scores the later part, just as if the candidate had been promoted at the cut.
"""

import math
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from detectors.base import History, Infer
from detectors.errors import TocsinError
from detectors.model import Model, TrainingRange
from detectors.runner import Runner
from detectors.time_units import WEEK_MS
from stream.engine.engine import Engine
from stream.events import Output
from stream.replay import samples_of
from stream.samples import parse_key, series_key
from stream.settings import Settings
from stream.store import Marks, Verdict
from trainer.evaluation.spans import Spans, series_spans
from trainer.fit import MIN_ROWS, usable
from trainer.incidents import FIRST_ROW, plant

LEARNED_SHARE = 0.75
MIN_JUDGED_ROWS = 200
# Neighbouring errors are alike, so it is the means of blocks this long that count as independent.
BLOCK_ROWS = 20
# A clear gain in fit is this many standard errors, and this share of the live model's misfit.
CLEAR_ERRORS, CLEAR_SHARE = 3, 0.02
WANTED_INCIDENTS, MAX_PLANTINGS = 100, 25
# Of the files that a model was trained on, this much is enough to judge it by.
MOST_CELLS, MOST_ROWS = 2_000_000, 50_000


class TooLittleHistory(TocsinError):
    """Nothing is wrong, but there is nothing to learn from yet."""


class _Scored(NamedTuple):
    """What a model made of one history."""

    fired: np.ndarray  # per sample, like the next
    alerting: np.ndarray
    expected: np.ndarray  # samples by channels


class _Showing(NamedTuple):
    """What a model made of the later parts."""

    misfits: np.ndarray  # per block
    caught: np.ndarray  # per planted incident
    alerts: int
    alerts_when_new: int

    def marks(self) -> Marks:
        return Marks(float(self.misfits.mean()), float(self.caught.mean()), self.alerts, self.alerts_when_new)


class Trial:
    def __init__(
        self, settings: Settings, histories: Sequence[History], live: Model, infer: Infer, rng: np.random.Generator
    ) -> None:
        self._settings, self._live, self._infer = settings, live, infer
        histories = [history for history in histories if _cut(history) >= MIN_ROWS]
        if not histories:
            raise TooLittleHistory(f"no series has {math.ceil(MIN_ROWS / LEARNED_SHARE)} samples yet")
        earlier = [_rows(history, slice(_cut(history))) for history in histories]
        self._later = [_rows(history, slice(_cut(history), None)) for history in histories]

        engine = Engine(settings, infer, model=live)
        outputs = [engine.process_file_chunk(samples_of([history])) for history in earlier]
        self._state_at_cut = engine.snapshot()
        try:
            # All that a candidate may see.
            self.training = usable(_without_alerts(earlier, _scored(earlier, [*outputs, engine.finish()])[0]))
        except TocsinError as error:
            raise TooLittleHistory(f"leaving out what was under an alert, {error}") from None

        self._live_run = self._run(live, self._later)
        self._normal = _without_alerts(self._later, self._live_run[0])
        self._steps = [_mean_steps(history.values) for history in histories]
        self._forecast = [
            np.isfinite(history.values) & np.isfinite(scored.expected) & (steps > 0)
            for history, scored, steps in zip(self._normal, self._live_run[0], self._steps, strict=True)
        ]
        judged_rows = sum(int(cells.any(1).sum()) for cells in self._forecast)
        self._plantings = _plantings(histories, rng)
        if judged_rows < MIN_JUDGED_ROWS or not self._plantings:
            raise TooLittleHistory(
                f"judging needs {MIN_JUDGED_ROWS} samples in the latest quarter, outside alerts and of channels that"
                f" vary; there are {judged_rows}"
            )

    def judge(self, candidate: Model, *, may_tie: bool = False) -> Verdict:
        old = self._showing(self._live, *self._live_run)
        new = self._showing(candidate, *self._run(candidate, self._later))
        budget = sum(map(self._alert_budget, self._later))
        faults, merits = _faults(old, new, budget), _merits(old, new)
        if not (faults or merits or may_tie):
            faults = [
                "it alerts no better, and "
                + ("fits worse" if new.misfits.mean() > old.misfits.mean() else "does not fit clearly better")
            ]
        return Verdict(
            judged_at_ms=int(time.time() * 1000),
            against=self._live.name,
            won=not faults,
            reason="; ".join(faults or merits) or "it alerts no worse",
            live=old.marks(),
            candidate=new.marks(),
            planted=len(old.caught),
            allowed_alerts=budget,
            judged_on=TrainingRange(
                min(int(history.time_ms[0]) for history in self._later),
                max(int(history.time_ms[-1]) for history in self._later),
                len(self._later),
                sum(len(history.time_ms) for history in self._later),
            ),
        )

    def _run(self, model: Model, histories: Sequence[History], as_new: bool = False) -> tuple[list[_Scored], int]:
        engine = Engine(self._settings, self._infer, model=model)
        if not as_new:
            engine.restore(self._state_at_cut)
        outputs = [engine.process_file_chunk(samples_of([history])) for history in histories]
        return _scored(histories, [*outputs, engine.finish()])

    def _showing(self, model: Model, clean: list[_Scored], alerts: int) -> _Showing:
        misfits = []
        for history, scored, steps, cells in zip(self._normal, clean, self._steps, self._forecast, strict=True):
            # Where the live model has a forecast, having none counts as the worst error there can be.
            with np.errstate(all="ignore"):
                misfit = np.log1p(np.nan_to_num(np.abs(history.values - scored.expected) / steps, nan=np.inf))
            rows = cells.any(1)
            by_row = misfit[rows].clip(None, 700).mean(1, where=cells[rows])
            if len(by_row):
                misfits += [block.mean() for block in np.array_split(by_row, max(len(by_row) // BLOCK_ROWS, 1))]
        caught = []
        for planting in self._plantings:
            disturbed, _ = self._run(model, [history for history, _ in planting])
            for (_, incidents), after, before in zip(planting, disturbed, clean, strict=True):
                # An alert that fires anyway has caught nothing.
                caught.append(incidents.peaks(after.fired & ~before.fired) > 0)
        # Known series have thresholds that have adapted to the live model; new ones show a model bare.
        _, alerts_when_new = self._run(model, self._later, as_new=True)
        return _Showing(np.array(misfits), np.concatenate(caught), alerts, alerts_when_new)

    def _alert_budget(self, history: History) -> float:
        series = parse_key(history.key)
        weeks = len(history.time_ms) * float(np.median(np.diff(history.time_ms))) / WEEK_MS
        return weeks * self._settings.rules().policy(series.name, series.labels).false_alerts_per_week


def alerts_worse(settings: Settings, histories: Sequence[History], trained: Model, start: Model, seed: int) -> str:
    """How training has made a model alert worse; nothing if it has not, or if the history is too short to tell."""
    rng = np.random.default_rng(seed)
    chosen = [histories[index] for index in rng.permutation(len(histories))]
    cells = np.cumsum([history.values.size for history in chosen])
    chosen = [_rows(history, slice(-MOST_ROWS, None)) for history in chosen[: np.searchsorted(cells, MOST_CELLS) + 1]]
    try:
        verdict = Trial(settings, chosen, trained.with_weights_of(start), Runner(settings.device), rng).judge(
            trained, may_tie=True
        )
    except TooLittleHistory:
        return ""
    return "" if verdict.won else verdict.reason


def _by_chance(old: _Showing, new: _Showing) -> float:
    """Only incidents that one model alone caught tell them apart."""
    return math.sqrt((new.caught != old.caught).sum())


def _faults(old: _Showing, new: _Showing, budget: float) -> list[str]:
    """How the new model alerts worse."""
    within_budget = budget + 2 * math.sqrt(budget)
    faults = {
        "it catches fewer planted incidents": new.caught.sum() < old.caught.sum() - _by_chance(old, new),
        "it raises more alerts": new.alerts > max(old.alerts, within_budget),
        # A new series' threshold is rough under any model, so one stray alert shows nothing.
        "it raises more alerts on new series": new.alerts_when_new > max(old.alerts_when_new, within_budget) + 1,
    }
    return [text for text, holds in faults.items() if holds]


def _merits(old: _Showing, new: _Showing) -> list[str]:
    """How it is clearly better. A closer fit, and so a narrower band, counts only if it loses no incident."""
    gains, extra = old.misfits - new.misfits, new.caught.sum() - old.caught.sum()
    clear_gain = max(CLEAR_ERRORS * gains.std() / math.sqrt(len(gains)), CLEAR_SHARE * old.misfits.mean())
    merits = {
        "it catches clearly more planted incidents": extra > 2 * _by_chance(old, new) and new.alerts <= old.alerts,
        "it raises clearly fewer alerts": old.alerts - new.alerts > 2 * math.sqrt(old.alerts + new.alerts),
        "it fits clearly better, and alerts no worse": gains.mean() > clear_gain and extra >= 0,
    }
    return [text for text, holds in merits.items() if holds]


def _cut(history: History) -> int:
    return int(LEARNED_SHARE * len(history.time_ms))


def _rows(history: History, rows: slice) -> History:
    return history._replace(time_ms=history.time_ms[rows], values=history.values[rows])


def _without_alerts(histories: Sequence[History], scored: Sequence[_Scored]) -> list[History]:
    return [
        history._replace(values=np.where(own.alerting[:, None], np.nan, history.values))
        for history, own in zip(histories, scored, strict=True)
    ]


def _mean_steps(values: np.ndarray) -> np.ndarray:
    """How far each channel usually moves from one value to the next; 0 if it never does."""
    means = np.zeros(values.shape[1])
    for column, channel in enumerate(values.T):
        with np.errstate(over="ignore"):
            steps = np.abs(np.diff(channel[np.isfinite(channel)]))
        if steps.any():
            # One wild value must not make all errors look small.
            means[column] = np.minimum(steps, 10 * np.quantile(steps[steps > 0], 0.9, method="lower")).mean()
    return means


def _plantings(histories: Sequence[History], rng: np.random.Generator) -> list[list[tuple[History, Spans]]]:
    """Copies of the later parts, with incidents in them. A short history needs several to hold enough."""
    plantings, incidents = [], 0
    for _ in range(MAX_PLANTINGS):
        planted = [plant(_rows(history, slice(_cut(history) - FIRST_ROW, None)), rng) for history in histories]
        planting = [(_rows(h, slice(FIRST_ROW, None)), Spans.where(flags[FIRST_ROW:])) for h, flags in planted]
        if count := sum(len(spans.start) for _, spans in planting):
            plantings.append(planting)
        if (incidents := incidents + count) >= WANTED_INCIDENTS:
            break
    return plantings


def _scored(histories: Sequence[History], outputs: Iterable[Output]) -> tuple[list[_Scored], int]:
    """The engine's output laid out like the histories, and the number of alerts that fired."""
    found = {
        h.key: (
            h,
            _Scored(np.zeros(len(h.values), bool), np.zeros(len(h.values), bool), np.full(h.values.shape, np.nan)),
        )
        for h in histories
    }
    alerts = 0
    for output in outputs:
        for alert in output.alerts:
            history, scored = found[series_key(alert.name, alert.labels)]
            if alert.state == "firing" and alert.fired_at >= history.time_ms[0]:
                scored.fired[np.searchsorted(history.time_ms, alert.fired_at)], alerts = True, alerts + 1
        for scores in output.scores:
            for key, start, stop in series_spans(scores.key):
                history, scored = found[key]
                # A detector that looks ahead still owes the last samples from before the cut.
                start += int(np.searchsorted(scores.time_ms[start:stop], history.time_ms[0]))
                rows = np.searchsorted(history.time_ms, scores.time_ms[start:stop])
                scored.alerting[rows] = scores.alerting[start:stop]
                first_cell = scores.first_cell[start : stop + 1]
                cells = slice(first_cell[0], first_cell[-1])
                column_of = {name: column for column, name in enumerate(history.channels)}
                columns = np.fromiter(map(column_of.__getitem__, scores.channel[cells]), int)
                scored.expected[rows.repeat(np.diff(first_cell)), columns] = scores.expected[cells]
    return [scored for _, scored in found.values()], alerts
