"""A channel's own cycle, found from the data: the earlier stretches that most resemble the latest one."""

from typing import Any

import numpy as np

from detectors.compiled import helper, inline_kernel
from detectors.cs_lstm.settings import RETAINED

# The search runs once per stride, and no lag is shorter, so a match never continues into the samples it forecasts.
STRIDE = 16
QUERY = 48
MATCHES = 5
LAGS = RETAINED - QUERY - STRIDE
LAG_BITS, TAKEN = 2 ** LAGS.bit_length() - 1, 2**31 - 1

# With fewer samples than this, the matches are hardly earlier than what they match.
FIRST_MATCH = 128

FIELDS = [
    ("filled", "i8"),  # of the latest stride
    ("steps", "i8"),
    ("lag", "i4", MATCHES),  # best first
    ("lift", "f4", MATCHES),  # how much higher the latest stretch lies than its match
    ("mismatch", "f8"),  # the best match's typical error
    ("recent", "f4", RETAINED + STRIDE),  # oldest first; the stride being filled starts at RETAINED
]


@inline_kernel
def start(state: Any) -> None:
    state.steps, state.filled, state.recent[:], state.lag[:], state.lift[:] = STRIDE, 0, 0.0, STRIDE, 0.0


@helper(fastmath=True)
def _distances(recent: np.ndarray, scale: float, sums: np.ndarray, squares: np.ndarray) -> None:
    """Per earlier stretch, by its first sample: the sum and the variance of its differences from the latest."""
    sums[:], squares[:] = 0, 0
    shrink = np.float32(1 / scale)
    for position in range(0, QUERY, 4):
        a, b, c, d = recent[RETAINED - QUERY + position : RETAINED - QUERY + position + 4]
        earlier = recent[position:]
        for first in range(LAGS):
            p, q = (a - earlier[first]) * shrink, (b - earlier[first + 1]) * shrink
            r, s = (c - earlier[first + 2]) * shrink, (d - earlier[first + 3]) * shrink
            sums[first] += p + q + r + s
            squares[first] += p * p + q * q + r * r + s * s
    for first in range(LAGS):
        # The lift is not quite forgiven: a flat stretch must not match every other flat stretch equally well.
        squares[first] -= np.float32(0.99 / QUERY) * sums[first] * sums[first]


@inline_kernel
def _least(ranks: np.ndarray) -> int:
    least = np.int32(TAKEN)
    for index in range(len(ranks)):
        least = min(least, ranks[index])
    return int(least)


@inline_kernel
def _rank(distances: np.ndarray, ranks: np.ndarray) -> None:
    """A positive float's bits sort as it does. With the lag in the lowest of them, a plain minimum finds the best and,
    among near equals, the latest, several times faster than a search would."""
    for first in range(LAGS):
        bits = np.float32(min(max(distances[first], np.float32(0)), np.float32(1e30))).view(np.int32)
        ranks[first] = (bits & ~LAG_BITS) | (LAGS - 1 - first)


@inline_kernel
def push(state: Any, value: float, scale: float, scratch: np.ndarray) -> None:
    state.recent[RETAINED + state.filled] = value
    state.filled += 1
    state.steps += 1
    if state.filled == STRIDE:
        _search(state, scale, scratch)


@helper()
def _search(state: Any, scale: float, scratch: np.ndarray) -> None:
    recent = state.recent
    later = recent[STRIDE:]
    for position in range(RETAINED):
        recent[position] = later[position]
    state.filled = 0

    sums, distances = scratch[0], scratch[1]
    _distances(recent, scale, sums, distances)
    ranks = scratch[2].view(np.int32)
    _rank(distances, ranks)
    # Stretches from before the channel began are padding.
    oldest = min(max(RETAINED - state.steps, 0), LAGS - 5 * MATCHES)
    for match in range(MATCHES):
        best = LAGS - 1 - (_least(ranks[oldest:]) & LAG_BITS)
        state.lag[match] = RETAINED - QUERY - best
        state.lift[match] = sums[best] * scale / QUERY
        if match == 0:
            state.mismatch = np.sqrt(min(max(distances[best], 0.0), 1e30) / QUERY) * scale
        ranks[max(best - 2, 0) : best + 3] = TAKEN


@helper(forceinline=True)
def ago(state: Any, samples: int) -> float:
    return state.recent[max(RETAINED + state.filled - samples, 0)]


@helper(forceinline=True)
def forecast(state: Any) -> tuple[float, float, float]:
    """What followed the matches: the best one's value, the mean of the middle three, and how far they disagree."""
    total, low, high = 0.0, np.inf, -np.inf
    for match in range(MATCHES):
        value = ago(state, state.lag[match]) + state.lift[match]
        total, low, high = total + value, min(low, value), max(high, value)
    return ago(state, state.lag[0]) + state.lift[0], (total - low - high) / (MATCHES - 2), high - low
