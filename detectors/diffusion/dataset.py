"""Training windows, made by the code that makes them for scoring."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.recfunctions import repack_fields

from detectors.base import Arrays, History
from detectors.baseline.observer import observed
from detectors.baseline.slots import BANK
from detectors.compiled import compiled
from detectors.diffusion import views
from detectors.diffusion.settings import Settings
from detectors.errors import TocsinError

HELD_OUT_SHARE = 0.15
LEAST_ROWS = 64


class _Bank(NamedTuple):
    """Slots by samples."""

    shown: np.ndarray
    clean: np.ndarray
    usuals: np.ndarray


@compiled()
def _cut(bank: _Bank, end: int, seen: np.ndarray, traits: np.ndarray, target: np.ndarray) -> None:
    """The target is the undisturbed value, in the units in which the disturbed one is seen."""
    length = len(target)
    for slot in range(len(bank.shown)):
        first, usuals = max(end - length, 0), bank.usuals[slot]
        origin = views.draw(bank.shown[slot], usuals, first, end, slot, seen, traits)
        for number in range(first, end):
            position, value = length - (end - number), bank.clean[slot, number]
            if not (np.isnan(seen[views.VALUE, position, slot]) or np.isnan(value)):
                target[position, slot] = views.squash(value, usuals[origin].level, views.scale_of(usuals[origin]))


def _banks(history: History, shown: History) -> list[_Bank]:
    """With channels in the order in which the scorer places them."""
    usuals = np.concatenate([repack_fields(usual[views.USED], align=True) for _, usual in observed(shown)])
    tables = shown.values, history.values, usuals.reshape(shown.values.shape)
    order = sorted(range(len(history.channels)), key=history.channels.__getitem__)
    return [
        _Bank(*(np.ascontiguousarray(table.T[order[first : first + BANK]]) for table in tables))
        for first in range(0, len(order), BANK)
    ]


class Windows:
    def __init__(self, histories: Sequence[History], disturbed: Sequence[History], settings: Settings) -> None:
        self._settings, self._banks = settings, list[_Bank]()
        ends: tuple[list[np.ndarray], list[np.ndarray]] = [], []
        for history, shown in zip(histories, disturbed, strict=True):
            for bank in _banks(history, shown):
                rows = np.flatnonzero((np.isfinite(bank.clean) & (bank.usuals["age"] > 0)).any(axis=0))
                if len(rows) < LEAST_ROWS:
                    continue
                for part, some in zip(ends, np.split(rows, [int(len(rows) * (1 - HELD_OUT_SHARE))]), strict=True):
                    part.append(np.column_stack([np.full(len(some), len(self._banks)), some + 1]).astype(np.int32))
                self._banks.append(bank)
        if not self._banks:
            raise TocsinError(f"no series has the {LEAST_ROWS} usable samples that a diffusion detector learns from")
        self._ends = [np.concatenate(part) for part in ends]

    def draw(self, rng: np.random.Generator, held_out: bool, progress: float) -> Arrays:
        ends = self._ends[held_out]
        chosen = ends[rng.integers(len(ends), size=self._settings.batch)]
        shape = len(chosen), self._settings.window, max(len(self._banks[bank].shown) for bank, _ in chosen)
        (seen, traits), target = views.blank(*shape), np.full(shape, np.nan, np.float32)
        for window, (bank, end) in enumerate(chosen.tolist()):
            _cut(self._banks[bank], end, seen[window], traits[window], target[window])
        return {
            "cells": seen,
            "target": target,
            "traits": traits,
            # All chance comes from here, so that held-out batches are the same at every check.
            "noise": rng.standard_normal(shape, np.float32),
            "cell_dice": rng.random(shape, np.float32),
            "dice": rng.random((len(chosen), 3), np.float32),
        }
