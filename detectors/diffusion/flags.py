"""Channels that have only ever been 0 or 1: commands, modes and health checks.

Nothing foretells a command, so each pulse is a large error. Where a series' flags pulse all the time, they are context
for its other channels and hardly evidence. A flag still counts in full among quiet flags, or when it stays set.
"""

import numpy as np

from detectors.compiled import lean
from detectors.diffusion.norms import MEMORY

# Beyond the first few, pulses at this rate halve the weight of a series' flags.
SPARE_PULSES, BUSY_PULSES_PER_SAMPLE = 2.0, 1 / 2000
# A flag is held once it has been away from rest this long, and three times as long as in any pulse before.
HELD_SAMPLES = 16

FLAG_FIELDS = [(name, "f8") for name in ("is_gauge", "rest", "away", "longest", "pulses")]


@lean
def follow_flag(flag: np.void, value: float) -> None:
    if flag["is_gauge"] or value not in (0.0, 1.0):
        flag["is_gauge"], flag["pulses"] = True, 0
        return
    flag["pulses"] *= 1 - 1 / MEMORY
    if value == flag["rest"]:
        if flag["away"]:
            flag["pulses"], flag["longest"], flag["away"] = flag["pulses"] + 1, max(flag["longest"], flag["away"]), 0
        return
    flag["away"] += 1
    if flag["away"] > min(flag["count"] + 1, MEMORY) / 2:
        flag["rest"], flag["away"] = value, 0


@lean
def flag_weight(flag: np.void, series_pulses: float) -> float:
    """How much of a channel's evidence counts, given the pulses of all flags of its series."""
    if flag["is_gauge"] or flag["away"] > max(HELD_SAMPLES, 3 * flag["longest"]):
        return 1.0
    rate = max(series_pulses - SPARE_PULSES, 0) / min(flag["count"] + 1, MEMORY)
    return 1 / (1 + (rate / BUSY_PULSES_PER_SAMPLE) ** 2)
