"""CS-LSTM in the engine: trackers before the network, evidence after it."""

import numpy as np

from detectors.base import Arrays, Frame, Infer, Names, Scorer, Verdicts
from detectors.cs_lstm import evidence, plain, trackers
from detectors.cs_lstm.settings import RETAINED, Settings
from detectors.model import Model
from detectors.registry import settings_of
from detectors.table import Table


def _memory(width: int) -> np.dtype:
    return np.dtype([("model", "i8"), ("h", "f4", width), ("c", "f4", width), ("season", "f4", width)])


class CsLstmScorer(Scorer):
    def __init__(self, names: Names, infer: Infer) -> None:
        super().__init__(names, infer)
        self._trackers = Table(plain.STATE, "channel")
        self._memories = Table(_memory(Settings().context_width), "channel")
        self._usual = Table(evidence.STATE, "channel")
        self._settings: dict[int, Settings] = {}

    def tables(self) -> dict[str, Table]:
        return {"trackers": self._trackers, "memories": self._memories, "usual": self._usual}

    def make_room(self, stored: Arrays) -> None:
        self._memories.convert(_memory(stored["memories"].dtype["h"].shape[0]))

    def score(self, frame: Frame, model: Model) -> Verdicts:
        if model.fingerprint not in self._settings:
            self._settings[model.fingerprint] = settings_of(model.manifest.detector, model.manifest.settings)
        settings = self._settings[model.fingerprint]
        cells, sample_of_cell = len(frame.value), frame.sample_of_cell
        verdicts = Verdicts(
            frame, np.full(len(frame.series), np.nan), np.full(cells, np.nan), np.full(cells, np.nan), np.zeros(cells)
        )
        usable = np.flatnonzero(~np.isnan(frame.value) & frame.active[sample_of_cell])
        if not len(usable):
            return verdicts
        order = usable[np.argsort(frame.channel[usable], kind="stable")]
        self._adopt(frame.channel[order], model, settings)
        steps = trackers.track(
            self._trackers.rows, order, frame.channel, frame.time_ms[sample_of_cell], frame.value, settings
        )
        if len(steps.cell):
            forecast = self._forecast(steps, frame.channel[steps.cell], model, settings)
            evidence.weigh(self._usual.reserve(len(self._trackers.rows)), steps, forecast, sample_of_cell, verdicts)
        return verdicts

    def _adopt(self, channels: np.ndarray, model: Model, settings: Settings) -> None:
        """Give channels that are new to this model a zero state, from which it was trained, and a fresh seasonal
        reading."""
        states, memories = self._trackers.reserve(channels[-1] + 1), self._memories.reserve(channels[-1] + 1)
        width = max(settings.context_width, settings.seasonal_width)
        if width > memories["h"].shape[1]:
            self._memories.convert(_memory(width))
        new = channels[self._memories.rows["model"][channels] != model.fingerprint]
        if len(new):
            new = np.unique(new)
            self._memories.clear(new)
            self._memories.rows["model"][new] = model.fingerprint
            states["block_step"][new] = -RETAINED

    def _forecast(
        self, steps: trackers.Steps, channel_of_step: np.ndarray, model: Model, settings: Settings
    ) -> np.ndarray:
        starts_run = np.diff(channel_of_step, prepend=-1) != 0
        channels, run_of_step = channel_of_step[starts_run], np.cumsum(starts_run) - 1
        widths = {"h": settings.context_width, "c": settings.context_width, "season": settings.seasonal_width}
        memories = self._memories.rows
        outputs = self.infer(
            model,
            {
                "plain": steps.plain,
                "features": steps.features,
                "first": np.append(np.flatnonzero(starts_run), len(starts_run)),
                "windows": steps.windows,
                "season_of_step": np.where(steps.reading < 0, run_of_step, steps.reading + len(channels)),
                **{name: memories[name][channels, :width] for name, width in widths.items()},
            },
        )
        for name, width in widths.items():
            memories[name][channels, :width] = outputs[name]
        return outputs["forecast"]
