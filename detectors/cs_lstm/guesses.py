"""Ten simple guesses at a channel's next value, which the network weighs: three from the baseline, and seven from the
latest samples.

Errors are clipped before anything is learned from them, so that an incident does not quickly become the new normal.
"""

from typing import Any

import numpy as np

from detectors.baseline.day import CLIP_ERRORS
from detectors.baseline.scale import EARLY_GAIN
from detectors.compiled import clip, inline_kernel, seldom
from detectors.cs_lstm import cycles
from detectors.cs_lstm.settings import RETAINED

# The first SLOW_GUESSES do not follow the latest samples, and serve the seasonal branch.
SLOW, TODAY, THIS_WEEK, CYCLE, MEDIUM, FAST, LAST, SLOPE, TODAY_FAST, CYCLE_LAST = range(10)
GUESSES, SLOW_GUESSES = 10, 5

# The networks were trained on these gains: of the two levels, and of each guess's usual and recent error.
FAST_GAIN, MEDIUM_GAIN = 0.3, 0.04
SLOW_ERROR_GAIN, ERROR_GAIN, LATELY_GAIN = 0.001, 0.003, 0.06
# In usual errors. Or a wild incident would take hundreds of samples to be forgotten.
MOST_LATELY, MOST_REMEMBERED = 300.0, 30.0
SEED_TRIES = 4.0
# After a gap of this many samples, the channel may have wandered anywhere.
LONG_GAP = 3

STATE = np.dtype(
    [
        ("origin", "f8"),  # everything else is measured from here, so that few bits hold it
        ("medium", "f8"),
        ("fast", "f8"),
        ("today", "f8"),  # at the last sample
        ("today_lead", "f8"),  # the recent error of TODAY
        ("cycle_lead", "f8"),  # the last error of the best match
        ("reach", "f8"),  # one stride in twenty strays further than this from the level
        ("stride_reach", "f8"),
        ("block_step", "i8"),  # when the seasonal branch last read
        ("usual_error", "f4", GUESSES),
        ("lately_error", "f4", GUESSES),
        ("tried", "f4", GUESSES),
        *cycles.FIELDS,
    ],
    align=True,
)


@seldom
def start(state: Any, usual: Any) -> None:
    noise = min(usual.noise, usual.level_error) if not state.steps else usual.level_error
    state.usual_error[:], state.lately_error[:], state.tried[:] = noise, noise, SEED_TRIES
    state.usual_error[SLOW], state.usual_error[MEDIUM] = usual.level_error, usual.level_error
    state.origin, state.medium, state.fast, state.reach = usual.level, 0.0, 0.0, 3 * usual.level_error
    state.today, state.today_lead, state.cycle_lead, state.block_step = np.nan, 0.0, 0.0, -RETAINED
    cycles.start(state)


@seldom
def follow_shift(state: Any, usual: Any, value: float, samples: int) -> None:
    """The last `samples` were remembered at their old distance from the origin."""
    state.origin += usual.lift
    expected = usual.level if np.isnan(usual.today_error) else usual.today
    here = expected - state.origin + clip(value - expected, CLIP_ERRORS * usual.day_error)
    end = RETAINED + state.filled
    state.recent[end - samples : end] = here
    state.fast, state.medium, state.today_lead, state.cycle_lead = here, here, 0.0, 0.0
    state.reach = min(state.reach, 2 * CLIP_ERRORS * state.usual_error[SLOW])


@seldom
def bridge_gap(state: Any, usual: Any, value: float, scratch: np.ndarray) -> None:
    """Fill in the samples that never came, so that cycles keep their phase, and allow for wandering meanwhile."""
    errors, scale, missed = state.usual_error, scale_of(state, usual.floor), usual.missed
    by_cycle, by_day = errors[CYCLE] < 0.7 * errors[FAST], errors[TODAY] < errors[SLOW]
    # Whole turns of the cycle beyond what is retained change nothing.
    fills = missed if missed <= RETAINED else RETAINED + (missed - RETAINED) % state.lag[0]
    slope = (usual.today - state.today) / (fills + 1)
    for _ in range(fills):
        state.fast = cycles.forecast(state)[1] if by_cycle else state.fast + (slope if by_day and slope == slope else 0)
        cycles.push(state, state.fast, scale, scratch)
    if missed >= LONG_GAP:
        state.medium += (state.fast - state.medium) * min(missed * MEDIUM_GAIN, 1.0)
        wandering = 3 * (np.sqrt(missed) * scale + errors[SLOW] * min(missed / 100, 3.0) + errors[MEDIUM])
        miss = value - state.origin - (cycles.forecast(state)[1] if by_cycle else state.fast)
        if abs(miss) > CLIP_ERRORS * scale:
            state.origin += clip(miss, wandering)


@inline_kernel
def scale_of(state: Any, floor: float) -> float:
    errors = state.usual_error
    return max(min(errors[FAST], errors[LAST], errors[CYCLE], errors[TODAY_FAST]), floor)


@inline_kernel
def guess(state: Any, usual: Any, guesses: np.ndarray) -> tuple[float, float]:
    """Fill in the guesses, NaN where there is none yet. Return the best match's, and the matches' disagreement."""
    best_match, guesses[CYCLE], disagreement = cycles.forecast(state)
    guesses[SLOW], guesses[MEDIUM], guesses[FAST] = usual.level - state.origin, state.medium, state.fast
    guesses[TODAY], guesses[THIS_WEEK] = usual.today - state.origin, usual.this_week - state.origin
    guesses[LAST] = cycles.ago(state, 1)
    guesses[SLOPE] = 2 * guesses[LAST] - cycles.ago(state, 2)
    guesses[TODAY_FAST] = guesses[TODAY] + state.today_lead
    guesses[CYCLE_LAST] = best_match + state.cycle_lead
    state.today = usual.today
    return best_match, disagreement


@inline_kernel
def learn(state: Any, guesses: np.ndarray, value: float, floor: float) -> float:
    """Return the value as it is to be remembered."""
    errors, lately = state.usual_error, state.lately_error
    for kind in range(GUESSES):
        if np.isnan(guesses[kind]):
            # A guess that has not begun must not look better than the one it will compete with.
            stand_in = FAST if kind == TODAY_FAST else SLOW
            if state.tried[kind] <= SEED_TRIES:
                errors[kind], lately[kind] = errors[stand_in], lately[stand_in]
            continue
        miss = abs(value - guesses[kind])
        state.tried[kind] += 1
        gain = max(EARLY_GAIN / state.tried[kind], SLOW_ERROR_GAIN if kind < CYCLE else ERROR_GAIN)
        usual = max(errors[kind], floor)
        errors[kind] += (min(miss, CLIP_ERRORS * usual) - errors[kind]) * gain
        limit = min(CLIP_ERRORS * max(usual, lately[kind]), MOST_LATELY * usual)
        lately[kind] += (min(miss, limit) - lately[kind]) * LATELY_GAIN

    slow, today = guesses[SLOW], guesses[TODAY]
    kept = slow + clip(value - slow, max(MOST_REMEMBERED * max(errors[SLOW], floor), CLIP_ERRORS * state.reach))
    if not np.isnan(today):
        kept = today + clip(value - today, max(abs(kept - today), abs(today - slow) / CLIP_ERRORS))
        lead = clip(kept - today - state.today_lead, CLIP_ERRORS * max(errors[TODAY_FAST], floor))
        state.today_lead += FAST_GAIN * lead
    state.fast += FAST_GAIN * clip(kept - state.fast, CLIP_ERRORS * max(errors[FAST], lately[FAST], floor))
    state.medium += MEDIUM_GAIN * clip(kept - state.medium, CLIP_ERRORS * max(errors[MEDIUM], floor))
    state.stride_reach = max(state.stride_reach, abs(value - slow))
    return kept


@seldom
def end_stride(state: Any, slow: float, floor: float) -> None:
    state.reach = max(state.reach, floor) * (1.5 if state.stride_reach > state.reach else 0.98)
    state.stride_reach = 0.0
    if abs(slow) > MOST_REMEMBERED * max(state.usual_error[SLOW], floor):
        for position in range(RETAINED):
            state.recent[position] -= slow
        state.origin, state.medium, state.fast = state.origin + slow, state.medium - slow, state.fast - slow
