"""From imputed windows to evidence, expected values and blame."""

from typing import NamedTuple

import numpy as np
from numba import njit

from detectors.compiled import lean
from detectors.diffusion.flags import FLAG_FIELDS, flag_weight, follow_flag
from detectors.diffusion.norms import LARGEST, MEMORY, SPREAD_FLOOR, WARM_UP, lasting_shift, unsquash
from detectors.diffusion.novelty import NOVELTY_FIELDS, novelty_of, trust
from detectors.diffusion.windows import Due

SURPRISE, ABSOLUTE, SQUARED = 0, 1, 2
SCORES = {"surprise": SURPRISE, "absolute": ABSOLUTE, "squared": SQUARED}
CEILING = 199.0
TIME_FAMILY, CHANNEL_FAMILY = 0, 1
HEALTHY = 3.0  # usual errors
DRAG_REACH = 6  # samples

# Healthy channels jump all the time, so an error over time counts for little at once, and for much if more follow.
JUMP_WEIGHT, UNREST_WEIGHT = 0.2, 1.6
# Peers that go wrong together agree with each other, so the distance from the centre counts too. It takes weeks to
# be absorbed, so it is capped below what keeps an alert open.
DISTANCE_WEIGHT, FARTHEST = 0.5, 6.0
OFFSET_WEIGHT = 0.4
NEWS_WEIGHT, LASTING_NEWS_WEIGHT = 0.3, 15.0
LASTING_GAIN, SLOW_GAIN = 0.05, 0.015

ERRORS = np.dtype(
    [
        ("count", "f8"),
        ("square", "f8", 2),  # the mean squared error under each family of masks
        ("healthy", "f8"),  # the last value that was as expected
        ("drift", "f8"),  # from the centre, like the next
        ("lately", "f8"),
        ("distance", "f8"),
        ("offset", "f8"),  # the mean signed error of late, under the last family
        ("unrest", "f8"),
        ("news", "f8"),
        *NOVELTY_FIELDS,
        *FLAG_FIELDS,
    ]
)


class Scoring(NamedTuple):
    score: int
    persistence: float
    novelty: float


@lean
def _surprise(error: float) -> float:
    return np.log1p(error * error / 9)


@lean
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


@lean
def _lasting(own: np.void, value: float, jump: float, error: float) -> float:
    """The evidence of what has gone on for a while."""
    distance = min(abs(value - lasting_shift(own, value, MEMORY)), FARTHEST) * trust(own["count"])
    own["distance"] += LASTING_GAIN * (_surprise(distance) - own["distance"])
    own["offset"] += LASTING_GAIN * (error - own["offset"])
    own["unrest"] += SLOW_GAIN * (jump - own["unrest"])
    return DISTANCE_WEIGHT * own["distance"] + OFFSET_WEIGHT * _surprise(own["offset"]) + UNREST_WEIGHT * own["unrest"]


@lean
def _news(own: np.void, deviation: float) -> float:
    novelty = novelty_of(own, deviation)
    own["news"] += SLOW_GAIN * (novelty - own["news"])
    return NEWS_WEIGHT * novelty + LASTING_NEWS_WEIGHT * own["news"]


@lean
def _census(cells: np.ndarray, errors: np.ndarray) -> tuple[int, int, float]:
    """How many cells of a sample are scored, how many of those are no flags, and how often the flags have pulsed."""
    scored, gauges, pulses = 0, 0, 0.0
    for cell in cells:
        if cell["warm"]:
            flag = errors[cell["channel"]]
            follow_flag(flag, cell["value"])
            scored, gauges, pulses = scored + 1, gauges + int(flag["is_gauge"]), pulses + flag["pulses"]
    # A flag on its own has nothing to drown.
    return max(scored, 1), max(gauges, 1), pulses if scored > 1 else 0.0


@njit(cache=True)
def weigh(
    due: Due, imputed: np.ndarray, units: np.ndarray, errors: np.ndarray, scoring: Scoring
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Evidence per sample, then expected value, spread and blame per cell.

    `imputed` and `units` are windows by families of masks by positions by slots.
    """
    evidence, blame = np.zeros(len(due.samples)), np.zeros(len(due.cells))
    expected, spread = np.full(len(due.cells), np.nan), np.full(len(due.cells), np.nan)
    end, families = 0, imputed.shape[1]
    for number, sample in enumerate(due.samples):
        position, first, end = sample["position"], end, end + sample["cells"]
        scored, gauges, pulses = _census(due.cells[first:end], errors)
        for index in range(first, end):
            cell = due.cells[index]
            if not cell["warm"]:
                continue
            window, slot, own = cell["window"], cell["slot"], errors[cell["channel"]]
            values = due.cells_seen[window, 0, :, slot]
            value, worst, error, surprise, plain = values[position], -1.0, 0.0, 0.0, 0.0
            jump, news = 0.0, _news(own, value - due.cells_seen[window, 1, position, slot])
            for family in range(families):
                guess = imputed[window, family, position, slot]
                width = _width(own, family, value - guess, units[window, family, position, slot])
                if family == CHANNEL_FAMILY:
                    width = np.sqrt(width * width + cell["doubt"])
                elif abs(value - guess) > HEALTHY * width and _is_dragged(values, position, guess, own["healthy"]):
                    guess = own["healthy"]
                miss = value - guess
                error = miss / width
                surprise = _surprise(error)
                plain += abs(miss) if scoring.score == ABSOLUTE else miss * miss
                if family == TIME_FAMILY:
                    jump = surprise
                # Show the expectation that the value breaks most.
                if abs(error) > worst:
                    worst = abs(error)
                    expected[index] = unsquash(guess, cell["centre"], cell["scale"])
                    spread[index] = min(cell["scale"] * width * np.cosh(guess / 2), LARGEST)
            own["count"] += 1
            if worst <= HEALTHY:
                own["healthy"] = value
            part = plain if scoring.score != SURPRISE else surprise + JUMP_WEIGHT * jump * (families - 1)
            # Among many channels, one is always doing something new.
            part += scoring.persistence * _lasting(own, value, jump, error) + scoring.novelty * news / gauges
            blame[index] = part * flag_weight(own, pulses) if scoring.score == SURPRISE else part
            evidence[number] += blame[index]
        # Between a sum and a mean, so that one calibration suits one channel and many.
        evidence[number] /= np.sqrt(gauges) if scoring.score == SURPRISE else scored
        if not sample["warm"]:
            evidence[number] = np.nan
    return evidence, expected, spread, blame
