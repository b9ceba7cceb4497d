"""One value through its channel's baseline: what was usual, how long it has been away from that, and what to learn.

Nothing here depends on a model. So a backlog runs through a network as one sequence, and a series stays warm when its
model or its detector changes.
"""

from typing import Any

import numpy as np

from detectors.baseline import (
    acceptance,
    clock_change,
    day,
    deviations,
    history,
    level,
    noise_floor,
    profiles,
    regimes,
    scale,
    support,
)
from detectors.baseline.day import CLIP_ERRORS
from detectors.baseline.deviations import LEAST_SHARE, SPARSE, Budget
from detectors.baseline.level import SEED_SAMPLES
from detectors.baseline.profiles import DAY_SLOTS, SLOT_MINUTES
from detectors.compiled import clip, inline_kernel, seldom
from detectors.evidence import durations
from detectors.evidence.durations import HOME
from detectors.evidence.extremes import TYPICAL
from detectors.evidence.terms import DISTANCE, TRACKS
from detectors.time_units import MINUTE_MS

LARGEST = 1e30  # values are clipped here, which keeps every difference within float32
# A fault is kept in the history as far as this many usual errors, beyond which it would make the rest coarse.
KEPT_ERRORS = 3000.0
# Another guess at the usual value counts if it is this many typical deviations of a quarter of an hour from the day's.
DISTINCT = 1.2
# Jobs and clock changes are sharp, so they are measured against at most this many mean steps: weekends blur the day.
SHARP_STEPS = 2.0

STATE = np.dtype(
    [
        ("count", "i8"),
        ("settled", "f4"),  # samples since its normal last changed
        ("followed", "f4"),  # and since its forecasts last started afresh
        ("born_ms", "i8"),
        ("last_ms", "i8"),
        ("interval_ms", "f8"),
        ("off_beat", "i4"),  # samples in a row that did not come one interval after the last
        ("seeded", "?"),  # anew, by the last sample
        ("lift", "f8"),  # by which the last sample moved the level
        ("in_job", "?"),  # at the last sample
        *deviations.FIELDS,
        *acceptance.FIELDS,
        *clock_change.FIELDS,
        *support.FIELDS,
        *regimes.FIELDS,
        *noise_floor.FIELDS,
        *scale.FIELDS,
        *day.FIELDS,
        *level.FIELDS,
        *history.FIELDS,
        *profiles.FIELDS,
        *acceptance.COLD_FIELDS,
        *clock_change.COLD_FIELDS,
        *scale.COLD_FIELDS,
        *history.COLD_FIELDS,
    ],
    align=True,
)

# What the baseline says of one value, before it has learned from it. Guesses are NaN where there is none yet.
USUAL = np.dtype(
    [
        ("level", "f8"),
        ("today", "f8"),  # from the last days' profile
        ("this_week", "f8"),
        ("usual", "f8"),  # the nearest normal value, which no fault moves
        ("course", "f8"),  # the usual day
        ("fit", "f8"),  # what its companions say, or else its nearer regime
        ("job", "f8"),  # around a sharp feature of the day, the nearest value that it takes within a few minutes
        ("lift", "f8"),  # by which `level` and `today` have just jumped, to follow a shift
        ("age", "i4"),  # samples since forecasts last started afresh; 0 where there is nothing to say
        ("missed", "i4"),  # samples that were due since the last
        ("level_error", "f4"),  # mean errors, like the next four
        ("today_error", "f4"),  # at this time of day
        ("day_error", "f4"),
        ("fit_error", "f4"),
        ("noise", "f4"),
        ("floor", "f4"),  # the least error that it is granted
        ("low", "f4"),  # the values that it could take
        ("high", "f4"),
        ("spread", "f4"),  # a standard deviation around `usual`
        ("ratios", "f4", TRACKS),  # by track: the largest of a median to its limit
        ("shape", "f4"),  # by which this time of day is noisier than most
        ("offset", "f4"),  # of the first track that is in an episode: its deviation of late, and for how long
        ("lasted_ms", "f4"),
        ("climbing", "?"),
        ("sparse", "?"),  # it mostly repeats its value
        ("switches", "?"),  # between regimes
        ("phases", "u1", TRACKS),
        ("accepted", "?"),  # its change has just become the new normal
    ],
    align=True,
)


@inline_kernel
def _count_missed(state: Any, time_ms: int) -> int:
    """Keep the interval current, and return how many samples were due since the last."""
    elapsed_ms = float(time_ms - state.last_ms)
    state.last_ms = time_ms
    if state.count == 0 or (elapsed_ms <= 0 and state.count > 1):
        return 0
    if state.count == 1:
        state.interval_ms = max(elapsed_ms, 1.0)
    intervals = elapsed_ms / state.interval_ms
    missed = int(min(intervals, 1e9) + 0.5) - 1
    # One gap hardly moves the interval, while a new interval is reached in a few dozen samples.
    if missed == 0 or state.off_beat >= 3 or state.count < SEED_SAMPLES:
        gain = 0.02 if missed == 0 and state.count >= SEED_SAMPLES else 0.3
        state.interval_ms *= 1 + (min(max(intervals, 0.2), 2.0) - 1) * gain
    state.off_beat = 0 if missed == 0 else state.off_beat + 1
    return max(missed, 0) if state.off_beat < 3 else 0


@seldom
def _seed(state: Any, tracks: np.ndarray, scratch: np.ndarray) -> None:
    """Start from the latest few values: at the very beginning, and after a change beyond recognition."""
    median, spread, noise = level.describe_latest(state, scratch)
    state.level, state.level_error, state.day_error, state.astray = median, spread, spread, 0.0
    state.by_day, state.trailing, state.deviation, state.lately_step = False, median, 0.0, noise
    state.settled, state.followed, state.away = SEED_SAMPLES / 2, SEED_SAMPLES / 2, False
    state.seeded, state.clock_shift, state.clock_step, state.clock_cases[:] = True, 0, 0, 0
    profiles.clear(state, median)
    day.start(state, state.last_ms)
    history.start(state, median)
    scale.start(state, noise)
    regimes.start(state, median)
    deviations.start(state, tracks)


@seldom
def _follow_shift(state: Any, day_known: bool, floor: float, scratch: np.ndarray) -> None:
    median, spread, noise = level.describe_latest(state, scratch)
    state.lift, state.level, state.astray = state.shift, state.level + state.shift, 0.0
    # Until this time of day has been seen twice, the change may well be part of the day.
    state.bias += state.shift * day_known
    before = max(min(state.level_error, state.day_error), floor)
    if noise > level.LOUDER * before or 0 < noise < before / level.QUIETER:
        state.level, state.level_error, state.day_error = median, spread, spread
        state.followed, state.seeded = SEED_SAMPLES / 2, True


@seldom
def _accept(state: Any, tracks: np.ndarray, floor: float, scratch: np.ndarray) -> None:
    error = max(state.noise, floor)
    offset, factor = acceptance.new_normal(state, CLIP_ERRORS * error)
    median, _, noise = level.describe_latest(state, scratch)
    if abs(median - state.slot_origin) > KEPT_ERRORS * max(error, state.level_error) or state.away_slot < 2:
        _seed(state, tracks, scratch)
        return
    if state.astray or 0 < noise < state.day_error / level.QUIETER:
        _follow_shift(state, state.days_known > 1, floor, scratch)
    if tracks[DISTANCE].phase != HOME:
        history.accept(state, state.away_slot, offset, factor, acceptance.is_growing(state))
        history.look_up(state, scratch, False)
    if not noise:
        # The usual values are now exact only to a share of the change.
        state.step = max(state.step, LEAST_SHARE * abs(state.reference[0] - median))
        state.step_count = noise_floor.KNOWN_STEPS
    state.trailing, state.noise, state.settled, state.away = median, noise / state.shape, SEED_SAMPLES / 2, False
    if state.by_regime:
        regimes.start(state, median)
        deviations.start(state, tracks)
    for track in tracks:
        durations.restart(track)


@seldom
def _end_slot(state: Any, tracks: np.ndarray, slot: int, floor: float, scratch: np.ndarray) -> None:
    ended = state.slot
    reach = KEPT_ERRORS * max(state.noise, state.level_error, floor)
    scale.end_slot(state, ended, slot, floor)
    history.end_slot(state, slot, (ended - state.away_slot) * state.away, reach)
    if slot // DAY_SLOTS != ended // DAY_SLOTS:
        centre = state.slot_origin if state.away else state.level
        history.end_day(state, centre, scratch)
        profiles.tidy(state, centre, CLIP_ERRORS * max(state.level_error, floor))
    history.look_up(state, scratch, slot == ended + 1)
    if not state.away and state.by_regime != regimes.suit(state, floor):
        state.by_regime = not state.by_regime
        deviations.start(state, tracks)
    elif not (state.by_day or state.away) and not np.isnan(state.guesses[history.NOW, history.DAY]):
        state.by_day = True
        if not state.by_regime:
            durations.restart(tracks[DISTANCE])


@inline_kernel
def _keep_time(state: Any, tracks: np.ndarray, minute: int, floor: float, scratch: np.ndarray) -> None:
    if minute == state.minute:
        return
    if state.minute_count:
        day.end_minute(state, minute, max(state.day_error, floor))
    state.minute, slot = minute, minute // SLOT_MINUTES
    if slot > state.slot:
        _end_slot(state, tracks, slot, floor, scratch)
    elif slot < state.slot:
        # The clock has changed, or the series was rewound.
        state.slot, state.away_since_ms = slot, min(state.away_since_ms, state.last_ms)
        history.look_up(state, scratch, False)


@inline_kernel
def _learn(state: Any, value: float, out: Any, scratch: np.ndarray) -> None:
    floor, today, day_known = out.floor, out.today, not np.isnan(out.today_error)
    error = max(state.day_error, floor)
    # A weekend that the week expects must not bend the working day, and nor must a fault, unless it recurs.
    day_off = abs(value - today) > 3 * error and abs(value - out.this_week) < abs(value - today) / 2
    if not np.isnan(today) and not day_off:
        state.bias += level.LEVEL_GAIN * min(state.interval_ms / MINUTE_MS, 1.0) * clip(value - today, 3 * error)
    if not day_off and (not state.away or state.recurs or not day_known):
        bounded = state.level + clip(value - state.level, KEPT_ERRORS * max(state.level_error, floor))
        state.minute_sum, state.minute_count = state.minute_sum + bounded - state.bias, state.minute_count + 1
    regimes.learn(state, value, floor, state.away and state.by_regime)
    state.followed += 1
    if level.learn(state, value, today, out.this_week, day_known, floor):
        _follow_shift(state, day_known, floor, scratch)


@inline_kernel
def observe(
    state: Any,
    tracks: np.ndarray,
    time_ms: int,
    value: float,
    related: bool,
    tolerance: Any,
    budget: Budget,
    out: Any,
    scratch: np.ndarray,
) -> None:
    """Write `out`, which may hold a `fit` already, and learn."""
    previous, minute_before = state.latest[(state.count - 1) % SEED_SAMPLES], state.minute
    if not state.count:
        state.born_ms = time_ms
    missed = _count_missed(state, time_ms)
    support.learn(state, value)
    if state.count >= SEED_SAMPLES:
        floor = noise_floor.floor(state, state.level, value, previous)
        minute, error = clock_change.minute_of(state, time_ms), max(state.day_error, floor)
        _keep_time(state, tracks, minute, floor, scratch)
        sharp_error = max(min(error, SHARP_STEPS * state.noise * state.shape), floor)
        today, today_error = day.expected_at(state, minute), day.error_at(state, minute)
        if state.clock_in_doubt or clock_change.is_surprising(abs(value - today), error, today_error):
            minute = clock_change.follow(state, minute, value, previous, error, sharp_error)
            _keep_time(state, tracks, minute, floor, scratch)
            today, today_error = day.expected_at(state, minute), day.error_at(state, minute)
        typical = tracks[DISTANCE].records[2, :, TYPICAL]
        distinct = DISTINCT * (typical[0] + typical[1]) / 2 * state.shape
        usual, out.course, out.this_week = history.usual(state, minute, value, distinct)
        if state.by_regime:
            usual, out.course, out.switches = state.regimes[regimes.nearest(state, value)], np.nan, True
        elif np.isnan(usual) or not state.by_day:
            usual = state.trailing
        out.level, out.today, out.usual, out.lift, out.missed = state.level, today, usual, state.lift, missed
        out.age = 1 if state.seeded else min(state.followed - SEED_SAMPLES / 2 + 1, 2.0**30)
        out.level_error, out.today_error, out.day_error = state.level_error, today_error, state.day_error
        out.noise, out.floor, state.lift, state.seeded = state.noise * state.shape, floor, 0.0, False
        out.job, out.sparse = np.nan, state.repeats > SPARSE
        surprise = max(abs(value - today), abs(value - usual), abs(value - previous))
        if not np.isnan(today_error) and (state.in_job or surprise > clock_change.SURPRISING * sharp_error):
            out.job = day.nearest_around(state, minute, value, sharp_error)
            state.in_job = not np.isnan(out.job)
        out.shape, (out.low, out.high) = state.shape, support.bounds(state)
        deviations.follow(state, tracks, value, related, budget, out)
        if minute != minute_before or not state.slot_count:
            history.add_minute(state, value)
        _learn(state, value, out, scratch)
        if state.away:
            outage = state.lowest >= 0 and value <= support.OUTAGE_SHARE * usual and usual > 0
            out.accepted = acceptance.is_due(
                state, time_ms, tolerance.accept_after_ms, value, usual, abs(out.offset), outage
            )
        if state.accepting:
            # The new normal is taken from the latest samples, so all of those must be of it.
            out.accepted, out.age = state.away and time_ms - state.away_since_ms >= SEED_SAMPLES * state.interval_ms, 0
            state.accepting = 0 if out.accepted else state.accepting - (not state.away)
    noise_floor.learn(state, value, previous, state.count)
    state.latest[state.count % SEED_SAMPLES] = value
    state.count += 1
    if state.count == SEED_SAMPLES:
        _seed(state, tracks, scratch)
    elif out.accepted:
        _accept(state, tracks, out.floor, scratch)
        state.liveliness_ratio = 0.0
