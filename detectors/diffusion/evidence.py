"""From imputed windows to evidence, expected values and blame."""

import numpy as np
from numba import njit

from detectors.diffusion.norms import LARGEST, unsquash
from detectors.diffusion.windows import Due

SURPRISE, ABSOLUTE, SQUARED = 0, 1, 2
SCORES = {"surprise": SURPRISE, "absolute": ABSOLUTE, "squared": SQUARED}
CEILING = 199.0
LASTING_GAIN = 0.05
# What has lasted of a channel's part in the evidence, and of its signed error under the last family of masks.
LASTING = np.dtype([("part", "f8"), ("error", "f8")])


@njit(cache=True)
def _surprise(error: float) -> float:
    return np.log1p(error * error / 9)


@njit(cache=True)
def weigh(
    due: Due, imputed: np.ndarray, spreads: np.ndarray, lasting: np.ndarray, score: int, persistence: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Evidence per sample, then expected value, spread and blame per cell.

    `imputed` and `spreads` are windows by families of masks by positions by slots.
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
            window, slot = cell["window"], cell["slot"]
            part, worst, error = 0.0, -1.0, 0.0
            for family in range(imputed.shape[1]):
                guess, width = imputed[window, family, position, slot], spreads[window, family, position, slot]
                miss = due.cells_seen[window, 0, position, slot] - guess
                error = miss / width
                part += _surprise(error) if score == SURPRISE else abs(miss) if score == ABSOLUTE else miss * miss
                # Show the expectation that the value breaks most.
                if abs(error) > worst:
                    worst = abs(error)
                    expected[index] = unsquash(guess, cell["centre"], cell["scale"])
                    spread[index] = min(cell["scale"] * width * np.cosh(guess / 2), LARGEST)
            memory = lasting[cell["channel"]]
            memory["part"] += LASTING_GAIN * (part - memory["part"])
            memory["error"] += LASTING_GAIN * (error - memory["error"])
            blame[index] = part + persistence * (memory["part"] + _surprise(memory["error"]))
            evidence[number] += blame[index]
            scored += 1
        # Between a sum and a mean, so that one calibration suits one channel and many.
        evidence[number] /= np.sqrt(max(scored, 1)) if score == SURPRISE else max(scored, 1)
        if not sample["warm"]:
            evidence[number] = np.nan
    return evidence, expected, spread, blame
