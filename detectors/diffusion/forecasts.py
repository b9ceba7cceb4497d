"""From imputed windows to a mean and a spread for each value."""

import numpy as np

from detectors.base import Forecasts
from detectors.baseline.channel import LARGEST
from detectors.compiled import clip, compiled, inline_kernel
from detectors.diffusion import views
from detectors.diffusion.windows import Due

BY_TIME, BY_PEERS = range(2)  # the families of masks
HEALTHY_DEVIATIONS = 3.0
DRAG_REACH = 6  # samples


@inline_kernel
def _is_dragged(values: np.ndarray, position: int, guess: float, healthy: float) -> bool:
    """Whether a value stayed where it was, while an incident just before or after it pulled its imputation away."""
    value, pulled = values[position], False
    for near in values[max(position - DRAG_REACH, 0) : position + DRAG_REACH + 1]:
        pulled |= (near - guess) * (guess - value) > 0
    return pulled and abs(value - healthy) < abs(value - guess)


@inline_kernel
def _is_step(value: float, guess: float, healthy: float) -> bool:
    """Whether the imputation lies on the way from where the channel was, having seen the samples after the step."""
    return (value - guess) * (guess - healthy) > 0


@compiled(error_model="numpy")
def fill(out: Forecasts, due: Due, imputed: np.ndarray, units: np.ndarray, channels: np.ndarray) -> None:
    """`imputed` and `units` are windows by families of masks by positions by slots.

    The mean is imputed from the neighbours in time, since peers explain away what befalls them all. Missing the
    imputation from the peers is odd.
    """
    for number, sample in enumerate(due.samples):
        for index in range(out.frame.first_cell[number], out.frame.first_cell[number + 1]):
            cell, position = due.cells[index], sample.position
            values, channel = due.seen[cell.window, views.VALUE, :, cell.slot], channels[cell.channel]
            if np.isnan(values[position]):
                continue
            mean, unit = (
                imputed[cell.window, BY_TIME, position, cell.slot],
                units[cell.window, BY_TIME, position, cell.slot],
            )
            if imputed.shape[1] > 1:
                out.oddness[index] *= abs(values[position] - imputed[cell.window, BY_PEERS, position, cell.slot]) + unit
            healthy = views.squash(channel.healthy, cell.level, cell.scale)
            if abs(values[position] - mean) <= HEALTHY_DEVIATIONS * unit:
                channel.healthy = clip(cell.value, LARGEST)
            elif _is_dragged(values, position, mean, healthy) or _is_step(values[position], mean, healthy):
                mean = healthy
            out.mean[index], out.spread[index] = views.unsquash(mean, cell.level, cell.scale), cell.scale * unit
