"""The engine's half of both diffusion detectors."""

import zlib
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from detectors.base import Frame, Infer, Names, Scorer, Verdicts
from detectors.diffusion import windows
from detectors.diffusion.evidence import CEILING, ERRORS, SCORES, Scoring, weigh
from detectors.diffusion.norms import BANK, EVERYTHING, NORM, VIEW
from detectors.diffusion.settings import MAX_WINDOW, Settings
from detectors.diffusion.windows import GIVEN, PLACE, SERIES, Due, State
from detectors.model import Model, ModelError
from detectors.registry import settings_of
from detectors.table import Table

# Samples of one bank that are taken in at a time. It bounds the memory of a call and the size of a batch.
PIECE = 2048
# Another series may start from a model's norms if its first values are this many scales from their centres or less.
PLAUSIBLE = 4.0
BORROWED_COUNT = 1024


class _Plan(NamedTuple):
    """What the scorer needs of a model."""

    settings: Settings
    slots: dict[str, int]  # by channel name; empty unless the model was trained on one series
    norms: np.ndarray  # by slot
    seed: int  # that series'


@lru_cache(maxsize=64)
def _plan(model: Model) -> _Plan:
    weights, shape = model.weights(), (len(model.manifest.channels), NORM.itemsize // 8)
    norms = weights.get("norms", np.zeros(0))
    if "series_seed" not in weights or norms.dtype != np.float64 or (shape[0] and norms.shape != shape):
        raise ModelError(f"model {model.name} does not fit {model.manifest.detector}: it lacks its channels' norms")
    return _Plan(
        settings_of(model.manifest.detector, model.manifest.settings),
        {name: slot for slot, name in enumerate(model.manifest.channels)},
        norms[: shape[0]].reshape(-1).view(NORM),
        int(weights["series_seed"][0]),
    )


def seed_of(key: bytes) -> int:
    return zlib.crc32(key)


class DiffusionScorer(Scorer):
    def __init__(self, names: Names, infer: Infer) -> None:
        super().__init__(names, infer)
        self._series, self._places = Table(SERIES, "series"), Table(PLACE, "channel")
        self._norms, self._errors = Table(NORM, "channel"), Table(ERRORS, "channel")
        self._given, self._views = Table(GIVEN, "channel", MAX_WINDOW), Table(VIEW, "channel", MAX_WINDOW)

    @staticmethod
    def look_ahead(model: Model) -> int:
        return _plan(model).settings.look_ahead

    def tables(self) -> dict[str, Table]:
        return {
            "series": self._series,
            "places": self._places,
            "norms": self._norms,
            "given": self._given,
            "views": self._views,
            "errors": self._errors,
        }

    def forget(self, series: np.ndarray, channels: np.ndarray) -> None:
        places = self._places.rows[channels[channels < len(self._places.rows)]]
        # Those that go on are placed again, so that their slots close up.
        self._series.rows["model"][places["series"][places["placed"]]] = -1
        super().forget(series, channels)

    def score(self, frame: Frame, model: Model) -> Verdicts:
        state, settings = self._state(), _plan(model).settings
        self._place(state, frame, model)
        parts = []
        for samples in _pieces(state.series["slots"][frame.series]):
            piece = frame.take(samples)
            starts = np.append(np.flatnonzero(np.diff(piece.series, prepend=-1)), len(samples))
            series = piece.series[starts[:-1]]
            due = _room(state, series, np.diff(starts), settings, draining=False)
            windows.take(state, piece, starts, _layout(state, series), settings.hop, settings.block, due)
            parts.append(self._judge(due.trimmed(), model))
        return _joined(parts)

    def flush(self, series: np.ndarray, model: Model) -> Verdicts | None:
        state, settings = self._state(), _plan(model).settings
        waiting = series[state.series["taken"][series] > state.series["judged"][series]]
        if not len(waiting):
            return None
        parts = []
        for indexes in _pieces(state.series["slots"][waiting]):
            some = waiting[indexes]
            due = _room(state, some, np.zeros(len(some), np.int64), settings, draining=True)
            windows.drain(state, some, _layout(state, some), settings.hop, settings.block, due)
            parts.append(self._judge(due.trimmed(), model))
        return _joined(parts)

    def _state(self) -> State:
        channels = len(self.names.channels)
        self._errors.reserve(channels)
        return State(
            self._series.reserve(len(self.names.series)),
            self._places.reserve(channels),
            self._norms.reserve(channels),
            self._given.reserve(channels * MAX_WINDOW),
            self._views.reserve(channels * MAX_WINDOW),
        )

    def _place(self, state: State, frame: Frame, model: Model) -> None:
        """Give new channels their slots, and fit series to a model that is new to them. Both are rare."""
        plan, places, sample_of_cell = _plan(model), state.places, frame.sample_of_cell
        stale = np.flatnonzero(state.series["model"][frame.series] != model.fingerprint)
        for series_row, first in zip(*np.unique(frame.series[stale], return_index=True), strict=True):
            series = state.series[series_row]
            was_new = series["model"] == 0
            series["model"], series["seed"] = model.fingerprint, seed_of(self.names.series[series_row])
            series["alike"] = was_new and self._is_alike(frame, stale[first], plan)
            if was_new:
                series["slots"] = len(plan.slots)
            else:
                self._refit(state, series_row, plan)

        cells = np.flatnonzero(~places["placed"][frame.channel])
        cells = cells[np.unique(frame.channel[cells], return_index=True)[1]]
        # By first appearance and then by name, which neither row numbers nor the cutting of input can change.
        for cell in sorted(cells, key=lambda cell: (sample_of_cell[cell], self.names.channels[frame.channel[cell]])):
            row, series_row = frame.channel[cell], frame.series[sample_of_cell[cell]]
            places[row] = True, series_row, self._slot(state, series_row, row, plan)
            self._borrow_norm(state, row, plan)

    def _slot(self, state: State, series_row: int, row: int, plan: _Plan) -> int:
        if self.names.channels[row] in plan.slots:
            return plan.slots[self.names.channels[row]]
        state.series["slots"][series_row] += 1
        return state.series["slots"][series_row] - 1

    def _is_alike(self, frame: Frame, sample: int, plan: _Plan) -> bool:
        """Whether a sample has all the model's channels, at plausible values. Half of its relations would mislead."""
        if not plan.slots:
            return False
        cells = range(frame.first_cell[sample], frame.first_cell[sample + 1])
        given = {self.names.channels[frame.channel[cell]]: frame.value[cell] for cell in cells}
        values = np.array([given.get(name, np.nan) for name in plan.slots])
        return bool((np.abs(values / 2 - plan.norms["centre"] / 2) <= PLAUSIBLE / 2 * plan.norms["scale"]).all())

    def _borrow_norm(self, state: State, row: int, plan: _Plan) -> bool:
        """The series that a model was trained on keeps to its norms. One that looks alike starts from them."""
        slot, series = state.places["slot"][row], state.series[state.places["series"][row]]
        if slot >= len(plan.norms) or not (series["seed"] == plan.seed or series["alike"]):
            return False
        state.norms[row] = plan.norms[slot]
        if series["seed"] != plan.seed:
            state.norms["fixed"][row] = EVERYTHING
            for field in ("count", "pairs"):
                state.norms[field][row] = min(state.norms[field][row], BORROWED_COUNT)
        return True

    def _refit(self, state: State, series_row: int, plan: _Plan) -> None:
        placed = np.flatnonzero(state.places["placed"] & (state.places["series"] == series_row))
        rows = placed[np.argsort(state.places["slot"][placed])].tolist()
        state.norms["fixed"][rows] = EVERYTHING
        old = state.places["slot"][rows]
        state.series["slots"][series_row] = len(plan.slots)
        state.places["slot"][rows] = [self._slot(state, series_row, row, plan) for row in rows]
        if (state.places["slot"][rows] != old).any():
            # Relations are kept by slot.
            state.norms["pairs"][rows], state.norms["related"][rows] = 0, 0
        for row in rows:
            if self._borrow_norm(state, row, plan):
                ring = state.views[row * MAX_WINDOW : (row + 1) * MAX_WINDOW]
                windows.rescale(ring, state.norms["centre"][row], state.norms["scale"][row])

    def _judge(self, due: Due, model: Model) -> Verdicts:
        settings, samples = _plan(model).settings, due.samples
        first_cell = np.concatenate([[0], np.cumsum(samples["cells"], dtype=np.int64)])
        frame = Frame(
            samples["series"].copy(),
            samples["time_ms"].copy(),
            samples["active"].copy(),
            first_cell,
            due.cells["channel"].copy(),
            due.cells["value"].copy(),
        )
        if not len(samples):
            return Verdicts(frame, *np.zeros((4, 0)))
        answer = self.infer(model, {"cells": due.cells_seen, "traits": due.traits, "seed": due.seed})
        scoring = Scoring(SCORES[settings.score], float(settings.persistence), float(settings.novelty))
        evidence, expected, spread, blame = weigh(due, answer["imputed"], answer["unit"], self._errors.rows, scoring)
        if "disagreement" in answer:
            evidence += answer["disagreement"][samples["window"], samples["position"]]
        return Verdicts(frame, CEILING * np.tanh(evidence / CEILING), expected, spread, blame)


def _banks(slots: np.ndarray) -> np.ndarray:
    return -(-slots // BANK)


def _pieces(slots: np.ndarray) -> list[np.ndarray]:
    piece = np.cumsum(_banks(slots)) // PIECE
    return np.split(np.arange(len(slots)), np.flatnonzero(np.diff(piece)) + 1)


def _layout(state: State, series: np.ndarray) -> np.ndarray:
    """The channel row in each slot of these series, or -1."""
    index = np.full(len(state.series), -1)
    index[series] = np.arange(len(series))
    rows = np.flatnonzero(state.places["placed"] & (index[state.places["series"]] >= 0))
    layout = np.full((len(series), state.series["slots"][series].max(initial=0)), -1)
    layout[index[state.places["series"][rows]], state.places["slot"][rows]] = rows
    return layout


def _room(state: State, series: np.ndarray, arriving: np.ndarray, settings: Settings, draining: bool) -> Due:
    """Room for all that falls due when these series get `arriving` more samples each."""
    slots = state.series["slots"][series]
    waiting = state.series["taken"][series] - state.series["judged"][series] + arriving
    cuts = np.maximum(waiting - settings.block, 0) // settings.hop
    samples = waiting if draining else cuts * settings.hop
    width = min(slots.max(initial=1), BANK)
    return Due.sized((cuts + draining) @ _banks(slots), settings.window, width, samples.sum(), samples @ slots)


def _joined(parts: list[Verdicts]) -> Verdicts:
    frames = [part.frame for part in parts]
    series, time_ms, active, _, channel, value = map(np.concatenate, zip(*frames, strict=True))
    first_cell = np.concatenate([[0], *(np.diff(frame.first_cell) for frame in frames)]).cumsum()
    results = map(np.concatenate, zip(*(part[1:] for part in parts), strict=True))
    return Verdicts(Frame(series, time_ms, active, first_cell, channel, value), *results)
