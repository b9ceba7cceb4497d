"""The engine's half of both diffusion detectors."""

import zlib
from functools import lru_cache

import numpy as np

from detectors.base import Arrays, Forecasts, Frame, Infer, Names, Scorer, cells_of
from detectors.baseline import slots
from detectors.baseline.channel import USUAL
from detectors.baseline.slots import BANK
from detectors.diffusion import forecasts, windows
from detectors.diffusion.settings import Settings
from detectors.diffusion.windows import CHANNEL, GIVEN, SERIES, Due, Layout, State
from detectors.model import Model
from detectors.registry import settings_of
from detectors.table import Table

# Samples of one bank that are taken in at a time. It bounds the memory of a call and the size of a batch.
PIECE = 2048


@lru_cache(maxsize=64)
def _settings(model: Model) -> Settings:
    return settings_of(model.manifest.detector, model.manifest.settings)


class DiffusionScorer(Scorer):
    def __init__(self, names: Names, infer: Infer) -> None:
        super().__init__(names, infer)
        self._series, self._channels = Table(SERIES, "series"), Table(CHANNEL, "channel")
        self._given, self._usuals = Table(GIVEN, "channel"), Table(USUAL, "channel")

    def tables(self) -> dict[str, Table]:
        return {"series": self._series, "channels": self._channels, "given": self._given, "usuals": self._usuals}

    def make_room(self, stored: Arrays) -> None:
        self._given.rows_each = self._usuals.rows_each = max(len(stored["given"]) // max(len(stored["channels"]), 1), 1)

    def score(self, frame: Frame, usual: np.ndarray, model: Model) -> Forecasts:
        settings = _settings(model)
        state = self._state(settings)
        self._adopt(state, np.unique(frame.series), model)
        new = slots.unplaced(state.channels, frame, self.names.channels, True)
        slots.place(state.channels, new, self.names.channels, _reserved(model))
        parts = []
        for samples in _pieces(_widths(state)[frame.series]):
            piece, own = frame.take(samples), usual[cells_of(frame.first_cell, samples)[1]]
            starts = np.append(np.flatnonzero(np.diff(piece.series, prepend=-1)), len(samples))
            series = piece.series[starts[:-1]]
            layout = _layout(state, series)
            due = _room(state, series, layout, np.diff(starts), settings, draining=False)
            windows.take(state, piece, own, starts, layout, settings.hop, settings.block, due)
            parts.append(self._forecast(due.trimmed(), model))
        return _joined(parts)

    def flush(self, series: np.ndarray, model: Model) -> Forecasts | None:
        settings = _settings(model)
        state = self._state(settings)
        waiting = series[state.series["taken"][series] > state.series["judged"][series]]
        if not len(waiting):
            return None
        parts = []
        for indexes in _pieces(_widths(state)[waiting]):
            some = waiting[indexes]
            layout = _layout(state, some)
            due = _room(state, some, layout, np.zeros(len(some), np.int64), settings, draining=True)
            windows.drain(state, some, layout, settings.hop, settings.block, due)
            parts.append(self._forecast(due.trimmed(), model))
        return _joined(parts)

    def _state(self, settings: Settings) -> State:
        channels, rings = len(self.names.channels), []
        for table in (self._given, self._usuals):
            while table.rows_each < settings.window:
                # A sample's place in a ring of twice the length is in one of its halves.
                table.rows = np.tile(table.rows.reshape(-1, table.rows_each), 2).ravel()
                table.rows_each *= 2
            rings.append(table.reserve(channels * table.rows_each).reshape(-1, table.rows_each))
        return State(self._series.reserve(len(self.names.series)), self._channels.reserve(channels), *rings)

    def _adopt(self, state: State, series_rows: np.ndarray, model: Model) -> None:
        """Fit series to a model that is new to them, which is rare."""
        stale = series_rows[state.series["model"][series_rows] != model.fingerprint]
        if not len(stale):
            return
        for row in stale.tolist():
            series = state.series[row]
            # How much more its rings hold depends on the models of other series.
            series["first"] = max(series["first"], series["taken"] - series["window"] + 1, 0) * bool(series["taken"])
            series["model"], series["window"] = model.fingerprint, _settings(model).window
            series["seed"] = zlib.crc32(self.names.series[row])
        rows = np.flatnonzero(state.channels["placed"] & np.isin(state.channels["series"], stale))
        rows = rows[np.argsort(state.channels["slot"][rows])]
        state.channels["placed"][rows] = False
        channels = list(zip(state.channels["series"][rows].tolist(), rows.tolist(), strict=True))
        slots.place(state.channels, channels, self.names.channels, _reserved(model))

    def _forecast(self, due: Due, model: Model) -> Forecasts:
        samples, cells = due.samples, due.cells
        first_cell = np.concatenate([[0], np.cumsum(samples["cells"], dtype=np.int64)])
        by_sample = (samples[name].copy() for name in ("series", "time_ms", "active"))
        frame = Frame(*by_sample, first_cell, cells["channel"].copy(), cells["value"].copy())  # type: ignore[call-arg]
        out = Forecasts(frame, due.usual, np.full(len(cells), np.nan), np.full(len(cells), np.nan), np.ones(len(cells)))
        if len(samples):
            answer = self.infer(model, {"cells": due.seen, "traits": due.traits, "seed": due.seed})
            if "disagreement" in answer:
                out.oddness[:] = answer["disagreement"][cells["window"], samples["position"].repeat(samples["cells"])]
            forecasts.fill(out, due, answer["imputed"], answer["unit"], self._channels.rows)
        return out


def _reserved(model: Model) -> dict[str, int]:
    return {name: slot for slot, name in enumerate(model.manifest.channels)}


def _banks(widths: np.ndarray) -> np.ndarray:
    return -(-widths // BANK)


def _pieces(widths: np.ndarray) -> list[np.ndarray]:
    piece = np.cumsum(_banks(widths)) // PIECE
    return np.split(np.arange(len(widths)), np.flatnonzero(np.diff(piece)) + 1)


def _widths(state: State) -> np.ndarray:
    widths, placed = np.ones(len(state.series), np.int64), state.channels[state.channels["placed"]]
    np.maximum.at(widths, placed["series"], placed["slot"].astype(np.int64) + 1)
    return widths


def _layout(state: State, series: np.ndarray) -> Layout:
    index, widths = np.full(len(state.series), -1), _widths(state)[series]
    index[series] = np.arange(len(series))
    rows = np.flatnonzero(state.channels["placed"] & (index[state.channels["series"]] >= 0))
    layout = np.full((len(series), widths.max(initial=0)), -1)
    layout[index[state.channels["series"][rows]], state.channels["slot"][rows]] = rows
    return Layout(layout, widths)


def _room(
    state: State, series: np.ndarray, layout: Layout, arriving: np.ndarray, settings: Settings, draining: bool
) -> Due:
    """Room for all that falls due when these series get `arriving` more samples each."""
    waiting, widths = state.series["taken"][series] - state.series["judged"][series] + arriving, layout.widths
    cuts = np.maximum(waiting - settings.block, 0) // settings.hop
    samples, width = waiting if draining else cuts * settings.hop, min(widths.max(initial=1), BANK)
    return Due.sized((cuts + draining) @ _banks(widths), settings.window, width, samples.sum(), samples @ widths)


def _joined(parts: list[Forecasts]) -> Forecasts:
    if len(parts) == 1:
        return parts[0]
    frames = [part.frame for part in parts]
    series, time_ms, active, _, channel, value = map(np.concatenate, zip(*frames, strict=True))
    first_cell = np.concatenate([[0], *(np.diff(frame.first_cell) for frame in frames)]).cumsum()
    usual = np.concatenate([part.usual for part in parts], dtype=USUAL)
    results = map(np.concatenate, zip(*(part[2:] for part in parts), strict=True))
    return Forecasts(Frame(series, time_ms, active, first_cell, channel, value), usual, *results)
