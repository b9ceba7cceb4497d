"""From imputed windows to evidence, expected values and blame."""

import numpy as np
from numba import njit

from detectors.diffusion.norms import LARGEST, MEMORY, SPREAD_FLOOR, WARM_UP, unsquash
from detectors.diffusion.windows import Due

SURPRISE, ABSOLUTE, SQUARED = 0, 1, 2
SCORES = {"surprise": SURPRISE, "absolute": ABSOLUTE, "squared": SQUARED}
CEILING = 199.0
CHANNEL_FAMILY = 1
HEALTHY = 3.0  # usual errors
DRAG_REACH = 6  # samples
LASTING_GAIN = 0.05
ERRORS = np.dtype(
    [
        ("count", "f8"),
        ("square", "f8", 2),  # the mean squared error under each family of masks
        ("healthy", "f8"),  # the last value that was as expected
        ("lasting_part", "f8"),
        ("lasting_error", "f8"),  # signed, under the last family
    ]
)


@njit(cache=True)
def _surprise(error: float) -> float:
    return np.log1p(error * error / 9)


@njit(cache=True)
def _width(errors: np.void, family: int, miss: float, unit: float) -> float:
    """The network's usual error, but never more than the first guess's: an incident must not widen its own band."""
    if not errors["count"]:
        errors["square"][family] = unit * unit
    width = min(np.sqrt(errors["square"][family]) + SPREAD_FLOOR, unit)
    square = min(miss * miss, 25 * unit * unit)
    errors["square"][family] += (square - errors["square"][family]) / min(errors["count"] + WARM_UP, MEMORY)
    return width


@njit(cache=True)
def _is_dragged(values: np.ndarray, position: int, guess: float, healthy: float) -> bool:
    """Whether a value stayed where it was, while an incident just before or after it pulled its imputation away."""
    value, near = values[position], values[max(position - DRAG_REACH, 0) : position + DRAG_REACH + 1]
    return abs(value - healthy) < abs(value - guess) and bool(((near - guess) * (guess - value) > 0).any())


@njit(cache=True)
def weigh(
    due: Due, imputed: np.ndarray, units: np.ndarray, errors: np.ndarray, score: int, persistence: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Evidence per sample, then expected value, spread and blame per cell.

    `imputed` and `units` are windows by families of masks by positions by slots.
    """
    evidence, blame = np.zeros(len(due.samples)), np.zeros(len(due.cells))
    expected, spread = np.full(len(due.cells), np.nan), np.full(len(due.cells), np.nan)
    end = 0
    for number, sample in enumerate(due.samples):
        position, scored = sample["position"], 0
        end += sample["cells"]
        for index in range(end - sample["cells"], end):
            cell = due.cells[index]
            if not cell["warm"]:
                continue
            window, slot, own = cell["window"], cell["slot"], errors[cell["channel"]]
            values = due.cells_seen[window, 0, :, slot]
            value, part, worst, error = values[position], 0.0, -1.0, 0.0
            for family in range(imputed.shape[1]):
                guess = imputed[window, family, position, slot]
                width = _width(own, family, value - guess, units[window, family, position, slot])
                if family == CHANNEL_FAMILY:
                    width = np.sqrt(width * width + cell["doubt"])
                elif abs(value - guess) > HEALTHY * width and _is_dragged(values, position, guess, own["healthy"]):
                    guess = own["healthy"]
                miss = value - guess
                error = miss / width
                part += _surprise(error) if score == SURPRISE else abs(miss) if score == ABSOLUTE else miss * miss
                # Show the expectation that the value breaks most.
                if abs(error) > worst:
                    worst = abs(error)
                    expected[index] = unsquash(guess, cell["centre"], cell["scale"])
                    spread[index] = min(cell["scale"] * width * np.cosh(guess / 2), LARGEST)
            own["count"] += 1
            if worst <= HEALTHY:
                own["healthy"] = value
            own["lasting_part"] += LASTING_GAIN * (part - own["lasting_part"])
            own["lasting_error"] += LASTING_GAIN * (error - own["lasting_error"])
            blame[index] = part + persistence * (own["lasting_part"] + _surprise(own["lasting_error"]))
            evidence[number] += blame[index]
            scored += 1
        # Between a sum and a mean, so that one calibration suits one channel and many.
        evidence[number] /= np.sqrt(max(scored, 1)) if score == SURPRISE else max(scored, 1)
        if not sample["warm"]:
            evidence[number] = np.nan
    return evidence, expected, spread, blame
