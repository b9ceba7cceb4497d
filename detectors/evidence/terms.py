"""The kinds of evidence, which are the same for every detector. `benchmarks.ablations` leaves each out in turn.

A sudden term counts the logarithm of the odds against one sample. They are weighted and added up, and the engine
divides the sum by the series' threshold. A lasting term is a ratio to the channel's own precedent, and alerts alone.
"""

from typing import NamedTuple

import numpy as np


class Term(NamedTuple):
    weight: float
    catches: str


TERMS = {
    "distance": Term(1, "Being away from the usual day, for any duration: outages, shifts and leaks."),
    "relation": Term(1, "A channel that leaves its companions."),
    "liveliness": Term(1, "Steps that have become much smaller or larger than usual."),
    "stuck": Term(1, "A noisy channel that repeats one value."),
    "error": Term(1.9, "A value far from the forecast."),
    "record": Term(1.6, "An error larger than the channel's own bursts."),
    "lean": Term(0.2, "A few errors in a row on one side."),
    "today": Term(0.55, "A value far from the last days' at this minute."),
    "oddness": Term(0.1, "What the detector itself finds odd: a new shape, or a value that its peers do not imply."),
    "aggregation": Term(2.4, "Several channels that jump at once."),
}
DISTANCE, RELATION, LIVELINESS, STUCK, ERROR, RECORD, LEAN, TODAY, ODDNESS, AGGREGATION = range(len(TERMS))
TRACKS = 3  # the first terms, which follow a deviation over all durations


def weights() -> np.ndarray:
    return np.array([term.weight for term in TERMS.values()], float)
