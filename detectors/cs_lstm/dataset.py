"""Training examples for CS-LSTM: short runs of steps, each with the value that should have been forecast."""

from collections.abc import Sequence

import numpy as np
import pywt

from detectors.base import Arrays, History
from detectors.baseline.channel import LARGEST
from detectors.baseline.level import SEED_SAMPLES
from detectors.baseline.observer import observed
from detectors.cs_lstm import features, guesses
from detectors.cs_lstm.settings import Settings
from detectors.errors import TocsinError

RUN_STEPS = 32
BATCH_RUNS = 96
HELD_OUT_SHARE = 0.2
# About 2 GB of examples; a longer history is thinned evenly.
MAX_RUNS = 150_000
WAVELET, WAVELET_LEVELS = "db4", 3


def denoised_targets(values: np.ndarray) -> np.ndarray:
    """The values, with those far from their wavelet-denoised form replaced by it. Two-sided, so for training only."""
    levels = min(WAVELET_LEVELS, pywt.dwt_max_level(len(values), WAVELET))
    centred = values - np.median(values)
    smooth, *details = pywt.wavedec(centred, WAVELET, level=levels)
    noise = np.median(np.abs(details[-1])) / 0.6745 if details else 0.0
    if noise == 0:
        return values
    cut = noise * np.sqrt(2 * np.log(len(values)))
    shrunk = [np.sign(detail) * np.maximum(np.abs(detail) - cut, 0) for detail in details]
    residual = centred - pywt.waverec([smooth, *shrunk], WAVELET)[: len(values)]
    return np.where(np.abs(residual) > cut, values - residual, values)


class Runs:
    def __init__(self, histories: Sequence[History], disturbed: Sequence[History], settings: Settings) -> None:
        self._settings = settings
        self._rng = np.random.default_rng(0)
        self._kept_share = MAX_RUNS * RUN_STEPS / max(sum(history.values.size for history in histories), 1)
        self._parts: list[Arrays] = []
        self._readings = 0
        for history, seen in zip(histories, disturbed, strict=True):
            for column in range(history.values.shape[1]):
                present = np.isfinite(history.values[:, column]) & np.isfinite(seen.values[:, column])
                self._add_channel(
                    history.time_ms[present], seen.values[present, column], history.values[present, column]
                )
        if not self._parts:
            raise TocsinError("no channel has enough values to learn from")
        self._all = {name: np.concatenate([part.pop(name) for part in self._parts]) for name in list(self._parts[0])}
        late = self._all["held_out"]
        self._choices = {False: np.flatnonzero(~late), True: np.flatnonzero(late)}

    def _add_channel(self, time_ms: np.ndarray, seen: np.ndarray, clean: np.ndarray) -> None:
        if len(clean) < SEED_SAMPLES + 2 * RUN_STEPS:
            return
        clean = clean.clip(-LARGEST, LARGEST)
        targets = denoised_targets(clean) if self._settings.denoise else clean
        state, misses, start = np.zeros(1, guesses.STATE), np.zeros((1, self._settings.window), np.float32), 0
        held_out_from = len(seen) - max(HELD_OUT_SHARE * len(seen), RUN_STEPS)
        for frame, usual in observed(History(b"", ["value"], time_ms, seen[:, None])):
            steps = features.track(state, misses, frame, usual, self._settings)
            steps, start = steps._replace(cell=steps.cell + start), start + len(usual)
            ends = np.arange(len(steps.cell), RUN_STEPS - 1, -RUN_STEPS)
            ends = ends[steps.reading[ends - RUN_STEPS] >= 0]
            runs = ends[self._rng.random(len(ends)) < self._kept_share, None] + np.arange(-RUN_STEPS, 0)
            used, reading = np.unique(steps.reading[runs], return_inverse=True)
            target = (targets[steps.cell[runs]] - steps.centre[runs]) / steps.scale[runs]
            self._parts.append(
                {
                    "guesses": steps.guesses[runs],
                    "features": steps.features[runs],
                    "target": target.clip(-features.LIMIT, features.LIMIT).astype(np.float32),
                    "reading": reading.reshape(runs.shape) + self._readings,
                    "held_out": steps.cell[runs[:, 0]] >= held_out_from,
                    "windows": steps.windows[used],
                }
            )
            self._readings += len(used)

    def draw(self, rng: np.random.Generator, held_out: bool, progress: float) -> Arrays:
        runs = rng.choice(self._choices[held_out], BATCH_RUNS)
        used, season_of_step = np.unique(self._all["reading"][runs], return_inverse=True)
        return {
            **{name: self._all[name][runs] for name in ("guesses", "features", "target")},
            "windows": self._all["windows"][used],
            "season_of_step": season_of_step,
        }
