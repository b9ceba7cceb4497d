"""A whole baseline from its level, its errors and its profiles, which is all that an older checkpoint holds."""

import numpy as np

from detectors.baseline import deviations, history, profiles, regimes, scale
from detectors.baseline.level import SEED_SAMPLES
from detectors.compiled import compiled
from detectors.evidence.terms import TRACKS


@compiled()
def resume(states: np.ndarray, tracks: np.ndarray) -> None:
    scratch = np.empty(2 * SEED_SAMPLES)
    for row, state in enumerate(states):
        latest = state.latest[: max(min(state.count, SEED_SAMPLES), 1)]
        state.lowest, state.highest = latest.min(), latest.max()
        state.born_ms = state.first_ms if state.count >= SEED_SAMPLES else state.last_ms
        if state.count < SEED_SAMPLES:
            continue
        for minute in range(profiles.DAY_MINUTES):
            usual = profiles.read(state, profiles.DAY, minute)
            if not np.isnan(usual):
                state.lowest, state.highest = min(state.lowest, usual + state.noise), max(state.highest, usual)
        state.followed, state.settled = state.count - SEED_SAMPLES / 2, min(state.count, scale.MEMORY_SAMPLES)
        state.trailing, state.lately_step = state.level, state.noise
        scale.start(state, state.noise)
        regimes.start(state, state.level)
        history.start(state, state.level)
        state.slot = state.minute // profiles.SLOT_MINUTES
        history.look_up(state, scratch, False)
        state.by_day = not np.isnan(state.guesses[history.NOW, history.DAY])
        deviations.start(state, tracks[row * TRACKS : (row + 1) * TRACKS])
