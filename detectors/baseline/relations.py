"""What a channel's companions say that it should be: a ridge regression of each channel on the others of its bank."""

from typing import Any

import numpy as np

from detectors.baseline import slots
from detectors.baseline.day import CLIP_ERRORS
from detectors.baseline.profiles import KEPT_DAYS
from detectors.baseline.scale import EARLY_GAIN
from detectors.baseline.slots import BANK
from detectors.compiled import clip, helper, inline_kernel
from detectors.time_units import DAY_MS

RIDGE = 0.02
FIRST_FIT, REFIT_SAMPLES = 32, 256
MEMORY_MS, MEMORY_SAMPLES = KEPT_DAYS * DAY_MS, 2000
# A relation counts if it leaves less than this share of the channel's variance unexplained.
MOST_UNEXPLAINED = 0.3

STATE = np.dtype(
    [
        *slots.FIELDS,
        ("frozen", "?"),  # during a fault
        ("count", "i8"),
        ("fitted", "i8"),  # the count at its last fit
        ("last_ms", "i8"),
        ("mean", "f8"),
        ("deviation", "f8"),
        ("unexplained", "f8"),  # the mean squared residual, in deviations
        ("total_weight", "f4"),
        ("covariances", "f4", BANK),  # in deviations, by slot
        ("weights", "f4", BANK),
    ],
    align=True,
)


@inline_kernel
def _is_whole(state: Any, heard: float) -> bool:
    """Where a companion that matters is missing, the guess is worse than its record says."""
    return state.total_weight - heard <= np.sqrt(state.unexplained) / 2 + 1e-4


@helper(fastmath=True, error_model="numpy")
def _fit(states: np.ndarray, rows: np.ndarray) -> None:
    """Each row of the inverse covariance holds one channel's regression on all the others."""
    size = len(rows)
    matrix = np.empty((size, size))
    for i in range(size):
        for j in range(size):
            matrix[i, j] = states[rows[i]].covariances[states[rows[j]].slot % BANK]
        # Many channels and few samples would fit by chance.
        matrix[i, i] += RIDGE + size / (states[rows[i]].count + 1)
    for pivot in range(size):
        # Covariances that were gathered pair by pair need not be positive definite.
        inverse = 1 / max(matrix[pivot, pivot], RIDGE)
        matrix[pivot, pivot] = 1
        for j in range(size):
            matrix[pivot, j] *= inverse
        for i in range(size):
            if i != pivot:
                factor, matrix[i, pivot] = clip(matrix[i, pivot], CLIP_ERRORS**2), 0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[pivot, j]
    for i in range(size):
        state = states[rows[i]]
        state.fitted = state.count
        if not state.frozen:
            heard = 0.0
            for row in rows:
                heard += abs(state.weights[states[row].slot % BANK])
            if not _is_whole(state, heard):
                state.unexplained = 1.0  # its record was earned with a companion that has gone
            state.weights[:], state.total_weight = 0, 0
            for j in range(size):
                weight = clip(-matrix[i, j] / max(matrix[i, i], RIDGE), CLIP_ERRORS) * (i != j)
                state.weights[states[rows[j]].slot % BANK] = weight
                state.total_weight += abs(weight)


@inline_kernel
def _learn_scale(state: Any, value: float, time_ms: int) -> float:
    """Return the gain."""
    state.count += 1
    gain = max(1 / state.count, min((time_ms - state.last_ms) / MEMORY_MS, 1 / MEMORY_SAMPLES))
    miss = value - state.mean
    if state.count == 1:
        state.mean = value
    else:
        # One value adds at most a quarter to the variance of a channel that is past its youth.
        reach = max(CLIP_ERRORS, 0.5 / np.sqrt(gain)) * state.deviation
        miss = clip(miss, reach) if reach and state.count > FIRST_FIT else miss
        state.mean += gain * miss
        state.deviation = np.sqrt((1 - gain) * (state.deviation**2 + gain * miss**2))
    return gain


@helper(fastmath={"reassoc", "contract"}, error_model="numpy")
def relate(
    states: np.ndarray, rows: np.ndarray, values: np.ndarray, time_ms: int, scratch: np.ndarray, out: np.ndarray
) -> None:
    """For the channels of one bank that one sample has: write each one's guess, its error and whether it counts."""
    scores, present, gains = scratch[0], scratch[1], scratch[2]
    scratch[:] = 0
    width, due = 0, False
    for index in range(len(rows)):
        state = states[rows[index]]
        slot = state.slot % BANK
        width, present[slot] = max(width, slot + 1), 1
        if state.deviation:
            scores[slot] = clip((values[index] - state.mean) / state.deviation, CLIP_ERRORS)
    for index in range(len(rows)):
        state, guess, heard = states[rows[index]], np.float32(0), np.float32(0)
        weights = state.weights
        for other in range(width):
            guess += weights[other] * scores[other]
            heard += abs(weights[other]) * present[other]
        error = np.sqrt(state.unexplained)
        whole = state.fitted > 0 and _is_whole(state, heard)
        out[index, 0] = state.mean + guess * state.deviation if whole else np.nan
        out[index, 1], out[index, 2] = error * state.deviation, whole and state.unexplained < MOST_UNEXPLAINED
        if not state.frozen:
            gain = gains[state.slot % BANK] = _learn_scale(state, values[index], time_ms)
            miss = scores[state.slot % BANK] - guess
            state.unexplained += min(EARLY_GAIN**2 * gain, 1.0) * (miss * miss - state.unexplained)
            due |= state.count - state.fitted >= min(max(state.fitted // 8, FIRST_FIT), REFIT_SAMPLES)
        state.last_ms = time_ms
    for index in range(len(rows)):
        state = states[rows[index]]
        own_gain, own_score, covariances = gains[state.slot % BANK], scores[state.slot % BANK], state.covariances
        if own_gain:
            for other in range(width):
                gain = max(own_gain, gains[other]) if gains[other] else np.float32(0)
                covariances[other] += gain * (own_score * scores[other] - covariances[other])
    if due:
        _fit(states, rows)
