"""The two branches. Each weighs the guesses, corrects the result, and says how sure it is.

`xp` is NumPy, to score on a CPU, or torch, to train and to score on a GPU. Only the LSTM's recurrence differs.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from detectors.cs_lstm import features as t
from detectors.cs_lstm.guesses import GUESSES, SLOW_GUESSES
from detectors.cs_lstm.settings import Settings

Array = Any
Named = Mapping[str, Array]
# Given `inputs, first, h, c`, where run `i` is rows `first[i]:first[i + 1]` of `inputs` and has at least one: the
# LSTM's output for each row. It advances each run's `h` and `c` in place.
Resume = Callable[[Array, Array, Array, Array], Array]


class Branch(NamedTuple):
    """Sizes. The input of its LSTM is some `others`, then `views` windows of `length` values."""

    others: int
    views: int
    length: int
    fft: bool
    width: int
    features: int  # that its head reads
    forecasts: int  # that it weighs

    def expansion(self) -> np.ndarray:
        """The matrix that puts each window's Fourier transform beside it."""
        window = np.eye(self.length)
        if self.fft:
            window = np.hstack([window, np.fft.rfft(window, norm="ortho").view(float)])
        windows = np.kron(np.eye(self.views), window)
        matrix = np.eye(self.others + len(windows), self.others + windows.shape[1], dtype=np.float32)
        matrix[self.others :, self.others :] = windows
        return matrix


def sizes(settings: Settings) -> tuple[Branch, Branch]:
    """Of the contextual and the seasonal branch."""
    others, fft = t.WINDOW - t.TODAY_ERROR, settings.fft
    return (
        Branch(others, 1, settings.context, fft, settings.context_width, others + settings.context, GUESSES),
        Branch(0, t.SEASONAL_VIEWS, settings.block, fft, settings.seasonal_width, t.LATEST_OFFSETS, SLOW_GUESSES),
    )


def _head(xp: Any, weights: Named, name: str, state: Array, features: Array, guesses: Array) -> Array:
    """Mean and spread by step, in units of the step's scale.

    Steps run along the last axis from here on, since reductions over a short last axis are slow.
    """
    hidden = weights[f"{name}.from_state.weight"] @ state.T
    hidden += weights[f"{name}.from_inputs.weight"] @ features.T
    hidden += weights[f"{name}.from_state.bias"][:, None]
    out = weights[f"{name}.out.weight"] @ hidden.clip(0)
    out += weights[f"{name}.out.bias"][:, None]
    leanings = out[2:]
    offsets, errors = (guesses[first : first + len(leanings)] for first in (t.OFFSETS, t.USUAL_ERRORS))
    # Untrained, this trusts each forecast by its record.
    trust = 2 * leanings - 4 * xp.log(errors)
    trust = xp.exp(trust - xp.amax(trust, 0))
    total = trust.sum(0)
    usual_error = (trust * errors).sum(0) / total
    mean = (trust * offsets).sum(0) / total + out[0] * usual_error
    spread = usual_error * xp.exp(out[1].clip(-4, 6)) + guesses[t.FLOOR]
    return mean, spread


def forecast(xp: Any, weights: Named, guesses: Array, features: Array, context: Array, season: Array) -> Array:
    """Steps by branch (contextual, seasonal) by mean and spread, given the outputs of the two LSTMs."""
    guesses = guesses.T.flatten().reshape(guesses.T.shape)
    columns = [
        *_head(xp, weights, "context_head", context, features[:, t.TODAY_ERROR :], guesses),
        *_head(xp, weights, "seasonal_head", season, features[:, : t.LATEST_OFFSETS], guesses),
    ]
    return xp.stack(columns, 1).reshape(-1, 2, 2)


def answer(xp: Any, weights: Named, contextual: Resume, seasonal: Resume, inputs: Named) -> dict[str, Array]:
    """One batch from the scorer."""
    seasons, features, first = inputs["season"], inputs["features"], inputs["first"]
    readings, blocks = inputs["windows"].shape[:2]
    if readings:
        read, cell = xp.zeros((2, readings, seasons.shape[1]), dtype=seasons.dtype, device=seasons.device)
        seasonal(inputs["windows"].reshape(readings * blocks, -1), xp.arange(readings + 1) * blocks, read, cell)
        # `season_of_step` counts the runs' earlier readings first, then those of this batch.
        seasons = xp.concat([seasons, read])
    h, c = (xp.asarray(inputs[name], copy=True) for name in "hc")
    context, season = contextual(features[:, t.TODAY_ERROR :], first, h, c), seasons[inputs["season_of_step"]]
    both = forecast(xp, weights, inputs["guesses"], features, context, season)
    return {"forecast": both, "h": h, "c": c, "season": season[first[1:] - 1]}
