"""Training windows, made by the code that makes them for scoring."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from detectors.base import Arrays, History
from detectors.diffusion.norms import BANK, NORM, OPENING, follow, squash
from detectors.diffusion.settings import Settings
from detectors.errors import TocsinError

HELD_OUT_SHARE = 0.15


@njit(cache=True)
def _targets(values: np.ndarray, views: np.ndarray) -> np.ndarray:
    """The undisturbed values, in the units in which the disturbed ones were seen."""
    targets = np.full(values.shape, np.nan, np.float32)
    for sample in range(len(values)):
        for slot, view in enumerate(views[sample]):
            value = values[sample][slot]
            if not (np.isnan(view["value"]) or np.isnan(value)):
                targets[sample, slot] = squash(value, view["centre"], view["scale"])
    return targets


def banks(history: History) -> list[np.ndarray]:
    """The values of each bank, with channels in the order in which the scorer places them."""
    order = sorted(range(len(history.channels)), key=history.channels.__getitem__)
    return [np.ascontiguousarray(history.values[:, order[at : at + BANK]]) for at in range(0, len(order), BANK)]


class WindowLessons:
    def __init__(
        self, histories: Sequence[History], disturbed: Sequence[History], norms: np.ndarray, settings: Settings
    ) -> None:
        """`norms` are those of the one history, or empty where every series learns its own as it goes."""
        self.settings = settings
        self._cells: list[np.ndarray] = []
        self._traits: list[np.ndarray] = []
        ends: tuple[list[np.ndarray], list[np.ndarray]] = [], []
        for history, shown in zip(histories, disturbed, strict=True):
            for bank, (values, shown_values) in enumerate(zip(banks(history), banks(shown), strict=True)):
                start = norms[bank * BANK :][:BANK].copy() if len(norms) else np.zeros(values.shape[1], NORM)
                views, traits = follow(start, shown_values, history.time_ms)
                targets = _targets(values, views)
                rows = np.flatnonzero(~np.isnan(targets).all(axis=1))
                if len(rows) < OPENING:
                    continue
                for part, some in zip(ends, np.split(rows, [int(len(rows) * (1 - HELD_OUT_SHARE))]), strict=True):
                    part.append(np.column_stack([np.full(len(some), len(self._cells)), some + 1]).astype(np.int32))
                self._cells.append(np.stack([views["value"], views["season"], views["peer"], targets]))
                self._traits.append(traits)
        if not self._cells:
            raise TocsinError(f"no series has the {2 * OPENING} usable samples that a diffusion detector learns from")
        self._ends = [np.concatenate(part) for part in ends]

    def draw(self, rng: np.random.Generator, held_out: bool, progress: float) -> Arrays:
        length, ends = self.settings.window, self._ends[held_out]
        chosen = ends[rng.integers(len(ends), size=self.settings.batch)]
        slots = max(self._cells[bank].shape[-1] for bank, _ in chosen)
        cells = np.zeros((len(chosen), 4, length, slots), np.float32)
        cells[:, ::3] = np.nan
        traits = np.zeros((len(chosen), slots, 3), np.float32)
        for window, (bank, end) in enumerate(chosen):
            some = self._cells[bank][:, max(end - length, 0) : end]
            cells[window, :, -some.shape[1] :, : some.shape[2]] = some
            traits[window, : some.shape[2]] = self._traits[bank][end - 1]
        return {
            "cells": cells[:, :3],
            "target": cells[:, 3],
            "traits": traits,
            # All chance comes from here, so that held-out batches are the same at every check.
            "noise": rng.standard_normal((len(chosen), length, slots), np.float32),
            "cell_dice": rng.random((len(chosen), length, slots), np.float32),
            "dice": rng.random((len(chosen), 3), np.float32),
        }
