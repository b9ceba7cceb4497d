"""Precedent: the largest that a quantity has been in each of the last two weeks' days, as three fading records.

A day is a round. A young channel has shorter ones, and so a shorter memory.
"""

import math

import numpy as np

from detectors.compiled import inline_kernel

PEAK, FIRST, SECOND, THIRD, TYPICAL = range(5)
SIZE = 5
# In a round, records fade this share of the way to the typical peak, in logarithms: a monstrous one goes within weeks.
FADE = 0.03
ROUNDS_PER_LIFE, SHORTEST_ROUND = 8, 16


@inline_kernel
def round_length(count: int, day_samples: float) -> int:
    """For a quantity that has been measured `count` times."""
    return int(max(min(count / ROUNDS_PER_LIFE, day_samples), SHORTEST_ROUND))


@inline_kernel
def end_round(records: np.ndarray, least: float, most: float, rounds: int) -> None:
    """Enter the round's peak, within these bounds. Records fade faster over the first few `rounds`."""
    peak, records[PEAK] = max(min(records[PEAK], most), least), 0
    gain = max(2 / (rounds + 2), FADE)
    typical = records[TYPICAL] = peak * (records[TYPICAL] / peak) ** (1 - gain) if records[TYPICAL] else peak
    for rank in (FIRST, SECOND, THIRD):
        record = typical * math.pow(records[rank] / typical, 1 - max(1 / (rounds + 2), FADE)) if records[rank] else 0.0
        records[rank], peak = max(record, peak), min(record, peak)


@inline_kernel
def blend(records: np.ndarray, least: float, first_share: float) -> float:
    """Between the third record, which no one fault moves, and the first."""
    third = max(records[THIRD], least)
    return third * (max(records[FIRST], least) / third) ** first_share
