"""One question: has this deviation been this large, for this long, before?

A track follows one deviation of one channel. Its first duration is one sample. Each next one is a running median of
five values of the one before, taken a stride apart, so seven of them reach about a day for a few operations a sample.
Each has its own records, in each direction. A median that passes the limit that its records set opens an episode,
which lasts until the deviation is back.
"""

import math
from typing import Any

import numpy as np

from detectors.compiled import clip, inline_kernel, seldom
from detectors.evidence import extremes
from detectors.evidence.extremes import PEAK, THIRD, TYPICAL
from detectors.time_units import DAY_MS

DURATIONS, WINDOW = 7, 5
LEAST_STRIDE, MOST_STRIDE = 3, 7
# For each factor e in rarity, a limit lies this much further above the third record, in logarithms; and further by this
# share of the record's own lead over a typical round, which is large where the tail is heavy.
MARGIN, TAIL_MARGIN, MOST_LEAD = 0.18, 0.2, 3.0
# The record that plain noise will set, in mean steps, for one sample. A median of more has less.
NOISE_RECORD = 3.0
# A duration is judged once the track is this many times as long. Until it is far longer, its limit is raised.
LEAST_WINDOWS, YOUNG_WINDOWS, YOUNG_SAMPLES = 4, 8.0, 100.0
# The largest record counts by this power against the third, and alone at first.
FIRST_SHARE, YOUNG_DAYS = 0.7, 4.0
# So is the limit of one that has not seen many days, once it is old enough for a change of day to show.
SLOW_DAYS = 0.1
# Each episode may raise a record by this factor. So a fault does not deafen, and a habit is learned.
MOST_GROWTH = 5.0
# A long median counts only while the next shorter one has this share of it: a fault that is over must not alert.
STILL_THERE = 0.7
# A deviation is back when it is under this share of the limit, and under half of what it was in the episode.
BACK = 0.7
# Or when its long median is under this share of the limit.
FADED = 0.35
# An episode's size follows its deviation at this rate.
SIZE_GAIN = 0.05
# The limit for one sample is this much higher, and grows with this power of a series' width: sudden evidence is better.
ONCE_MARGIN, ONCE_WIDTH_POWER = 1.2, 0.2
# A median must also clear this many times what the channel's resolution may hide.
MEDIAN_FLOORS = 3.0
# A long duration has few windows to learn from, so its record is at least this share of the next shorter one's.
SHRINK = 0.8
# Two weeks are too few to show that a channel strays only one way. The larger side's record counts by this power.
OTHER_SIDE = 0.7
# A median that ends its round above this share of the round's peak has not come down.
CREEP = 0.6
# For summaries: the share of a limit up to which a deviation is ordinary, and the gain per stride that is a climb.
ORDINARY, CLIMB = 0.25, 1.05

HOME, AWAY, RETURNING = range(3)

TRACK = np.dtype(
    [
        ("count", "i4"),
        ("round_left", "i4"),
        ("stride", "u1"),
        ("phase", "u1"),
        ("side", "u1"),  # of the episode: 1 for above
        ("duration", "u1"),  # the shortest that has passed its limit in it
        ("slow_duration", "u1"),
        ("episodes", "u1"),  # in this round
        ("rounds", "u2"),
        ("slow_ratio", "f4"),  # the largest among the durations that do not change with every sample
        ("size", "f4"),  # of the episode's deviation, of late
        ("gauge", "f4"),  # the usual value when it began, if deviations are in proportion to that
        ("calm", "i4"),
        ("run_from", "i4"),  # the count at which the deviation was last ordinary
        ("position", "u1", DURATIONS - 1),
        ("ticks", "u1", DURATIONS - 1),
        ("medians", "f4", DURATIONS),
        ("limits", "f4", (DURATIONS, 2)),
        ("windows", "f4", (DURATIONS - 1, WINDOW)),
        ("records", "f4", (DURATIONS, 2, extremes.SIZE)),
    ],
    align=True,
)


@seldom
def start(track: Any, interval_ms: float) -> None:
    """The stride that takes the longest duration to about a day."""
    stride = (DAY_MS / interval_ms / WINDOW) ** (1 / (DURATIONS - 2))
    track.stride, track.records[:] = min(max(math.ceil(stride), LEAST_STRIDE), MOST_STRIDE), 0
    restart(track)


@seldom
def restart(track: Any) -> None:
    """Keep the records, but trust them as little as a young track's."""
    _end_episode(track)
    track.count, track.run_from, track.rounds, track.round_left = 0, 0, 0, WINDOW
    track.episodes, track.limits[:] = 0, np.inf
    track.records[:, :, PEAK] = 0


@inline_kernel
def _end_episode(track: Any) -> None:
    track.phase, track.slow_ratio, track.windows[:], track.medians[:] = HOME, 0, 0, 0


@inline_kernel
def samples_in(track: Any, duration: int) -> int:
    return WINDOW * int(track.stride) ** (duration - 1) if duration else 1


@seldom
def end_round(track: Any, noise: float, least: float, rarity: float, width: float, day_samples: float) -> None:
    """`noise` is the deviation's mean step, and `least` what the channel's resolution may hide.

    `rarity` and `width` are logarithms: of how much rarer than records alerts are to be, and of the series' channels.
    """
    days = track.count / day_samples
    first_share = max(1 - days / YOUNG_DAYS, FIRST_SHARE)
    growth = MOST_GROWTH ** min(track.episodes, 30) if track.episodes and days > 1 else MOST_GROWTH**3
    floor = max(NOISE_RECORD * noise, least)
    for duration in range(DURATIONS):
        samples, both = samples_in(track, duration), track.records[duration]
        if samples > track.count:
            break
        for side, own in enumerate(both):
            # What has not come down yet may be a fault that is creeping up, and must not be its own precedent.
            peak, most = own[PEAK], max(own[THIRD], floor)
            going_on = duration > 1 and days > YOUNG_DAYS and track.medians[duration] * (2 * side - 1) > CREEP * peak
            extremes.end_round(own, floor / 2, most if going_on else most * growth, track.rounds)
            own[PEAK] = peak * going_on
        below, above = extremes.blend(both[0], floor, first_share), extremes.blend(both[1], floor, first_share)
        larger, typical = max(below, above), max(both[0, TYPICAL], both[1, TYPICAL], floor)
        margin = math.exp(rarity * (MARGIN + TAIL_MARGIN * math.log(min(max(larger / typical, 1.0), MOST_LEAD))))
        doubt = (
            (1 + YOUNG_WINDOWS * samples / track.count)
            * (1 + YOUNG_SAMPLES / track.count)
            * (1 + min(days / SLOW_DAYS, 1 / (days + 1)))
        )
        margin *= doubt * (1.0 if duration else ONCE_MARGIN * math.exp(ONCE_WIDTH_POWER * width))
        for side, record in enumerate((below, above)):
            limit = record * (larger / record) ** OTHER_SIDE * margin + least * (MEDIAN_FLOORS if duration else 1.0)
            track.limits[duration, side] = limit if track.count >= LEAST_WINDOWS * samples else np.inf
        floor = max(SHRINK * min(below, above) if duration else NOISE_RECORD * noise / 2, least / 2)
    track.rounds, track.episodes = min(track.rounds + 1, 1000), 0
    track.round_left = extremes.round_length(track.count, day_samples)


@inline_kernel
def _median(window: np.ndarray) -> float:
    a, b, c, d, e = window[0], window[1], window[2], window[3], window[4]
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), e))


@inline_kernel
def _take(track: Any, duration: int, value: float) -> None:
    track.medians[duration] = value
    own = track.records[duration, int(value > 0)]
    own[PEAK] = max(own[PEAK], abs(value))


@inline_kernel
def _slide(track: Any, duration: int) -> bool:
    """Return whether the next duration is due."""
    index = duration - 1
    track.windows[index, track.position[index]] = track.medians[index]
    track.position[index] = 0 if track.position[index] == WINDOW - 1 else track.position[index] + 1
    _take(track, duration, _median(track.windows[index]))
    track.ticks[index] = 0 if track.ticks[index] + 1 >= track.stride else track.ticks[index] + 1
    return not track.ticks[index]


@inline_kernel
def ratio(track: Any, duration: int, least: float) -> float:
    """A duration's median over its limit, which is no less than `least`."""
    median = track.medians[duration]
    size, side = abs(median), int(median > 0)
    if duration:
        size = min(size, max(track.medians[duration - 1] * (2 * side - 1), 0) / STILL_THERE)
    return size / max(track.limits[duration, side], least)


@inline_kernel
def as_score(ratio: float) -> float:
    """Like a sudden score, small for what is ordinary and slow to grow beyond 1."""
    return ratio * ratio if ratio < 1 else 1 + np.log(ratio)


@seldom
def _slide_slow(track: Any, least: float) -> None:
    duration = 2
    while _slide(track, duration) and duration < DURATIONS - 1:
        duration += 1
    if ratio(track, 2, least) < ORDINARY:
        track.run_from = track.count
    track.slow_ratio = 0
    for duration in range(DURATIONS - 1, 1, -1):
        own = ratio(track, duration, least)
        if own > min(track.slow_ratio, 1):
            track.slow_duration = duration
        track.slow_ratio = max(track.slow_ratio, own)


@seldom
def _follow_episode(track: Any, duration: int, passed: bool, least: float, gauge: float) -> None:
    if passed and (track.phase == HOME or track.side != (track.medians[duration] > 0)):
        track.episodes += track.phase == HOME and track.episodes < 255
        track.side, track.duration, track.calm = track.medians[duration] > 0, duration, 0
        track.size, track.gauge = abs(track.medians[duration]), gauge
    elif passed:
        track.duration = min(track.duration, duration)
    # A loss of a third is small at night, and not over.
    share = min(gauge / track.gauge, 1.0) ** 2 if gauge > 0 < track.gauge else 1.0
    sign, limits = 2 * int(track.side) - 1, track.limits[:, track.side]
    deviation, brief_limit = sign * track.medians[0], max(min(limits[0], limits[1]), least)
    if deviation < min(track.size / 2, BACK * brief_limit):
        track.calm += 1
    else:
        track.calm = max(track.calm - 1, 0)
    track.size += SIZE_GAIN * clip(sign * track.medians[1] - track.size, track.size)
    # The smaller a shift is beside the noise, the more samples it takes to be sure that it has gone.
    needed = WINDOW * (1 + (brief_limit / track.size) ** 2) if track.duration > 1 else WINDOW
    faded = track.duration > 1 and sign * track.medians[track.duration] < FADED * share * limits[track.duration]
    track.phase = RETURNING if track.calm else AWAY
    if track.calm >= needed or faded:
        _end_episode(track)


@inline_kernel
def has_lasted(track: Any) -> bool:
    """Whether it is in an episode that is more than a spike."""
    return track.phase != HOME and (track.duration > 0 or abs(track.medians[1]) > track.size / 2)


@seldom
def describe(track: Any) -> tuple[float, int, bool]:
    """Of an episode: its deviation of late, for how many samples that has lasted, and whether it grows steadily."""
    if track.duration < 2:
        return track.medians[0], 0, False
    index, sign, climbing = track.duration - 1, 2 * int(track.side) - 1, True
    window, oldest = track.windows[index], track.position[index]
    for step in range(2, WINDOW):
        climbing &= sign * window[(oldest + step) % WINDOW] > CLIMB * sign * window[(oldest + step - 1) % WINDOW]
    samples = max(track.count - track.run_from, samples_in(track, track.duration) // 2)
    return track.medians[max(track.duration - 1, 2)], samples, climbing


@inline_kernel
def follow(track: Any, deviation: float, least_once: float, least: float, gauge: float) -> float:
    """Take in one deviation. Return its largest ratio to a limit, which for one sample is at least `least_once`."""
    track.count = min(track.count + 1, 2**30)
    _take(track, 0, deviation)
    if _slide(track, 1):
        _slide_slow(track, least)
    once, briefly = ratio(track, 0, least_once), ratio(track, 1, least)
    largest = max(once, briefly, track.slow_ratio)
    if largest >= 1 or track.phase != HOME:
        _follow_episode(
            track,
            1 if briefly >= 1 else track.slow_duration if track.slow_ratio >= 1 else 0,
            largest >= 1,
            least,
            gauge,
        )
    else:
        track.round_left -= 1
    return largest
