"""CS-LSTM in the engine: it makes the network's inputs, and carries the LSTMs' state from batch to batch."""

import numpy as np

from detectors.base import Arrays, Forecasts, Frame, Infer, Names, Scorer
from detectors.compiled import LINE_BYTES, compiled, inline_kernel, prefetch
from detectors.cs_lstm import features, guesses
from detectors.cs_lstm.settings import RETAINED, Settings
from detectors.model import Model
from detectors.registry import settings_of
from detectors.table import Table

# From Student's scale, as the network gives it, to a standard deviation.
SPREAD_TO_DEVIATION = 1.15


def _memory(width: int, window: int) -> np.dtype:
    states = [(name, "f4", width) for name in ("h", "c", "season")]
    return np.dtype([("model", "i8"), *states, ("today_misses", "f4", window)])


@inline_kernel
def _fetch_ahead(table: np.ndarray, rows: np.ndarray, index: int) -> None:
    start = np.int64(table.ctypes.data) + rows[min(index + 12, len(rows) - 1)] * table.strides[0]
    prefetch(start)
    prefetch(start + LINE_BYTES - 1)


@compiled(nogil=True)
def _gathered(table: np.ndarray, rows: np.ndarray, width: int) -> np.ndarray:
    """NumPy takes several times as long to index short rows of a record's field."""
    out = np.empty((len(rows), width), table.dtype)
    for index, row in enumerate(rows):
        _fetch_ahead(table, rows, index)
        for column in range(width):
            out[index, column] = table[row, column]
    return out


@compiled(nogil=True)
def _scatter(table: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    for index, row in enumerate(rows):
        _fetch_ahead(table, rows, index)
        for column in range(values.shape[1]):
            table[row, column] = values[index, column]


class CsLstmScorer(Scorer):
    def __init__(self, names: Names, infer: Infer) -> None:
        super().__init__(names, infer)
        self._guesses = Table(guesses.STATE, "channel")
        self._memories = Table(_memory(Settings().context_width, Settings().window), "channel")
        self._settings: dict[int, Settings] = {}

    def tables(self) -> dict[str, Table]:
        return {"guesses": self._guesses, "memories": self._memories}

    def make_room(self, stored: Arrays) -> None:
        dtype = stored["memories"].dtype
        self._memories.convert(_memory(*dtype["h"].shape, *dtype["today_misses"].shape))

    def score(self, frame: Frame, usual: np.ndarray, model: Model) -> Forecasts:
        if model.fingerprint not in self._settings:
            self._settings[model.fingerprint] = settings_of(model.manifest.detector, model.manifest.settings)
        settings, cells = self._settings[model.fingerprint], len(frame.value)
        out = Forecasts(frame, usual, np.full(cells, np.nan), np.full(cells, np.nan), np.zeros(cells))
        self._adopt(frame.channel, model, settings)
        steps = features.track(self._guesses.rows, self._memories.rows["today_misses"], frame, usual, settings)
        if len(steps.cell):
            forecast = self._forecast(steps, frame.channel[steps.cell], model, settings)
            # The branches count by how sure they are.
            means, precisions = forecast[:, :, 0].T, forecast[:, :, 1].T ** -2
            total = precisions[0] + precisions[1]
            mean = (means[0] * precisions[0] + means[1] * precisions[1]) / total
            out.mean[steps.cell] = steps.centre + steps.scale * mean
            out.spread[steps.cell] = steps.scale * SPREAD_TO_DEVIATION * np.sqrt(2 / total)
            out.oddness[steps.cell] = steps.mismatch
        return out

    def _adopt(self, channels: np.ndarray, model: Model, settings: Settings) -> None:
        """Give channels that are new to this model a zero state, from which it was trained, and a fresh seasonal
        reading."""
        count = len(self.names.channels)
        # A field of one row is contiguous, and Numba would compile each loop again for it.
        states, memories = self._guesses.reserve(count), self._memories.reserve(max(count, 2))
        sizes = memories["h"].shape[1], memories["today_misses"].shape[1]
        needed = max(settings.context_width, settings.seasonal_width, sizes[0]), max(settings.window, sizes[1])
        if needed != sizes:
            self._memories.convert(_memory(*needed))
        new = channels[self._memories.rows["model"][channels] != model.fingerprint]
        if len(new):
            new = np.unique(new)
            self._memories.clear(new)
            self._memories.rows["model"][new] = model.fingerprint
            states["block_step"][new] = -RETAINED

    def _forecast(
        self, steps: features.Steps, channel_of_step: np.ndarray, model: Model, settings: Settings
    ) -> np.ndarray:
        starts_run = np.diff(channel_of_step, prepend=-1) != 0
        channels, run_of_step = channel_of_step[starts_run], np.cumsum(starts_run) - 1
        widths = {"h": settings.context_width, "c": settings.context_width, "season": settings.seasonal_width}
        memories = self._memories.rows
        outputs = self.infer(
            model,
            {
                "guesses": steps.guesses,
                "features": steps.features,
                "first": np.append(np.flatnonzero(starts_run), len(starts_run)),
                "windows": steps.windows,
                "season_of_step": np.where(steps.reading < 0, run_of_step, steps.reading + len(channels)),
                **{name: _gathered(memories[name], channels, width) for name, width in widths.items()},
            },
        )
        for name in widths:
            _scatter(memories[name], channels, np.require(outputs[name], requirements=["C", "W"]))
        return outputs["forecast"]
