"""Each channel's place among those of its series, by which relations and networks know it."""

from collections.abc import Iterator, Mapping
from itertools import count

import numpy as np

from detectors.base import Frame

BANK = 64  # channels that are seen together; a wider series is cut into banks

FIELDS = [("placed", "?"), ("series", "i4"), ("slot", "i4")]


def unplaced(states: np.ndarray, frame: Frame, names: list[str], wanted: np.ndarray | bool) -> list[tuple[int, int]]:
    """The series and the row of each channel that has a `wanted` cell and no slot."""
    cells = np.flatnonzero(~states["placed"][frame.channel] & wanted)
    if not len(cells):
        return []
    cells, sample_of_cell = cells[np.unique(frame.channel[cells], return_index=True)[1]], frame.sample_of_cell
    # By first appearance and then by name, which neither row numbers nor the cutting of input can change.
    ordered = sorted(cells, key=lambda cell: (sample_of_cell[cell], names[frame.channel[cell]]))
    return [(int(frame.series[sample_of_cell[cell]]), int(frame.channel[cell])) for cell in ordered]


def place(states: np.ndarray, channels: list[tuple[int, int]], names: list[str], reserved: Mapping[str, int]) -> None:
    """Give each channel the slot that is reserved for its name, or else the lowest other that is free."""
    if not channels:
        return
    placed = states["placed"] & np.isin(states["series"], [series for series, _ in channels])
    taken = set(zip(states["series"][placed].tolist(), states["slot"][placed].tolist(), strict=True))
    candidates: dict[int, Iterator[int]] = {}
    for series, row in channels:
        free = (slot for slot in candidates.setdefault(series, count(len(reserved))) if (series, slot) not in taken)
        state = states[row]
        state["placed"], state["series"] = True, series
        state["slot"] = reserved[names[row]] if names[row] in reserved else next(free)
