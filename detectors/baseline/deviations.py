"""The three deviations of a channel that may last: from its usual value, from its companions, and in its steps."""

import math
from typing import Any, NamedTuple

import numpy as np

from detectors.baseline import acceptance, noise_floor, scale, support
from detectors.baseline.day import CLIP_ERRORS
from detectors.baseline.level import SEED_SAMPLES
from detectors.compiled import clip, inline_kernel, seldom
from detectors.evidence import durations
from detectors.evidence.durations import HOME, WINDOW
from detectors.evidence.extremes import TYPICAL
from detectors.evidence.terms import DISTANCE, LIVELINESS, RELATION, TRACKS
from detectors.time_units import DAY_MS, MINUTE_MS

# Until the day is known, the usual value trails the channel by this long: a slower change may be the morning.
TRAILING_MS = 15 * MINUTE_MS
# Before the first hours are over, a morning could have lasted only this share of them.
MORNING_SHARE = 0.125
# No one value pulls the trailing value further than this many usual errors would.
WILD_ERRORS = 20.0
# A lasting change of less than this share of the level is no news in a channel that had never made so small a step.
LEAST_SHARE = 0.04
# One sample must be this many times the noise floor away, which a count's single step is not.
ONCE_FLOORS = 4.5
# By the share of samples that repeat the last: a channel that mostly rests, and one that has hardly ever moved.
SPARSE, CONSTANT = 0.5, 0.9
CONSTANT_FLOOR_SHARE = 0.25
# Liveliness is the mean of this many steps, and changes by this factor in any channel.
LIVELINESS_STEPS, LIVELINESS_NOISE, LEAST_LIVELINESS = 4, 0.6, math.log(2)
# Added to the rarity that an alert needs, for each factor e in a series' width, and for liveliness in any series.
# Relations need least, since a fault that many channels share breaks none.
WIDE_DISTANCE, WIDE_RELATION, WIDE_LIVELINESS, LIVELINESS_RARITY = 1.2, 1.1, 1.5, 2.0

FIELDS = [
    ("by_day", "?"),  # its usual value is no longer `trailing`
    ("trailing", "f8"),
    ("deviation", "f8"),  # of the last sample
    ("lately_step", "f4"),
    ("liveliness", "f4"),
    ("liveliness_ratio", "f4"),
]


class Budget(NamedTuple):
    """In logarithms: how rare a series' alerts are to be, and among how many channels."""

    rarity: float
    lively_width: float  # those that mostly rest do not make the others' alerts rarer
    width: float


@seldom
def start(state: Any, tracks: np.ndarray) -> None:
    for index in range(TRACKS):
        durations.start(tracks[index], state.interval_ms * (LIVELINESS_STEPS if index == LIVELINESS else 1))


@inline_kernel
def _morning(state: Any, value: float, usual: float) -> float:
    """How far the channel may be off while its day is not known. Yesterday may have been the odd one."""
    if state.days_known >= 2 or state.by_regime:
        return 0.0
    if abs(value - state.trailing) < abs(value - usual) / 2:
        return np.inf
    minutes = MORNING_SHARE * (state.last_ms - state.first_ms) / MINUTE_MS
    return state.lately_step * min(TRAILING_MS / max(state.interval_ms, MINUTE_MS), minutes)


@inline_kernel
def _follow_liveliness(state: Any, track: Any, floor: float, rarity: float) -> None:
    change = math.log((state.liveliness / LIVELINESS_STEPS + floor / 2) / (state.noise + floor / 2))
    if state.by_regime:
        # What is lively about it is that it switches.
        change = state.dwell * (2.0 * state.regime - 1)
    elif state.repeats > SPARSE:
        # It has no usual step for its stirs to exceed.
        change = min(change, 0.0)
    state.liveliness, state.liveliness_ratio = 0.0, durations.follow(track, change, np.inf, LEAST_LIVELINESS, 0.0)
    if track.round_left <= 0:
        durations.end_round(track, LIVELINESS_NOISE, 0.0, rarity, 0.0, DAY_MS / state.interval_ms / LIVELINESS_STEPS)


@inline_kernel
def _describe(state: Any, tracks: np.ndarray, shape: float, out: Any) -> bool:
    """Return whether any track is in an episode."""
    away = False
    for index in range(TRACKS):
        out.phases[index] = tracks[index].phase
        if tracks[index].phase != HOME and not away:
            offset, samples, out.climbing = durations.describe(tracks[index])
            out.offset, away = offset * (shape if index == DISTANCE else 1.0), True
            out.lasted_ms = samples * state.interval_ms * (LIVELINESS_STEPS if index == LIVELINESS else 1)
    return away


@inline_kernel
def _learn(state: Any, value: float, step: float, own_step: float, floor: float) -> None:
    if not state.away or state.recurs:
        state.steps_sum, state.steps_count = state.steps_sum + step, state.steps_count + 1
    if state.away:
        return
    scale.learn(state, step, floor)
    state.settled += 1
    miss = clip(value - state.trailing, WILD_ERRORS * max(state.level_error, floor))
    state.trailing += miss * max(min(state.interval_ms / TRAILING_MS, 1 / WINDOW), 1 / state.settled)
    most = CLIP_ERRORS * max(state.lately_step, state.noise, floor / WILD_ERRORS)
    state.lately_step += (min(own_step, most) - state.lately_step) / WINDOW


@inline_kernel
def follow(state: Any, tracks: np.ndarray, value: float, related: bool, budget: Budget, out: Any) -> None:
    """Write to `out` what the tracks say of a value, given what it holds of the usual one."""
    floor, shape, usual = out.floor, 1.0 if state.by_regime else state.shape, out.usual
    width = budget.width if out.sparse else budget.lively_width
    once, day_samples = ONCE_FLOORS * floor, DAY_MS / state.interval_ms
    if state.step_count < noise_floor.KNOWN_STEPS and state.repeats > CONSTANT:
        # It does not flicker between steps, so one step that lasts is news: `up`, or a count of replicas. Among many
        # flags, some flag is always set for the first time.
        floor *= min(CONSTANT_FLOOR_SHARE * math.exp((budget.width - budget.lively_width) / 2 * (usual == 0)), 1.0)
    least, morning = max(min(once, LEAST_SHARE * abs(usual)), floor), _morning(state, value, usual)

    track, deviation = tracks[DISTANCE], support.deviation(state, value, usual, floor) / shape
    least_once, gauge = max(once, morning) / shape, usual / shape * (state.lowest >= 0)
    out.ratios[DISTANCE] = durations.follow(track, deviation, least_once, max(least, morning) / shape, gauge)
    if track.round_left <= 0:
        durations.end_round(track, state.noise, floor, budget.rarity + WIDE_DISTANCE * width, width, day_samples)
    out.spread = max(track.records[1, int(deviation > 0), TYPICAL] * shape / 2, state.noise * shape, floor)

    track = tracks[RELATION]
    if (related and not out.sparse) or (track.phase != HOME and not np.isnan(out.fit)):
        out.ratios[RELATION] = durations.follow(track, value - out.fit, once, least, 0.0)
        if track.round_left <= 0:
            durations.end_round(track, out.fit_error, floor, budget.rarity + WIDE_RELATION * width, width, day_samples)

    # Neither the day's slope nor a jump of the usual value is noise.
    own_step = abs(value - state.latest[(state.count - 1) % SEED_SAMPLES])
    step = min(abs(value - usual - state.deviation), own_step)
    state.deviation, state.liveliness = value - usual, state.liveliness + step / shape
    if state.count % LIVELINESS_STEPS == 0:
        _follow_liveliness(
            state, tracks[LIVELINESS], floor, budget.rarity + LIVELINESS_RARITY + WIDE_LIVELINESS * width
        )
    out.ratios[LIVELINESS] = state.liveliness_ratio

    away = _describe(state, tracks, shape, out)
    if away and not state.away:
        acceptance.begin(state, state.last_ms, value, usual)
    state.away = away
    state.slot_away |= durations.has_lasted(tracks[DISTANCE])
    _learn(state, value, step, own_step, floor)
