"""How often a series' samples come, and which one is due next.

Replicas that scrape one target give two or three samples close together in each interval. The first is the beat, and
the others are its echoes.
"""

from typing import Any

import numpy as np

from detectors.compiled import inline_kernel

# Any run of this many steps has one that is no echo. The stride is the least of the longest steps of the latest runs.
RUN_STEPS, RUNS = 3, 3
ECHO_STRIDES = 0.75
# Over less than this, the growth of a counter is mostly the jitter of its timestamps.
RATE_STRIDES = 0.4
REGULAR_SHARE = 0.8
# Scrapes keep their beat this closely, while the readings of an irregular meter only fall near one by chance.
SCRAPE_JITTER = 0.1

FIELDS = [
    ("beats", "i8"),
    ("beat_ms", "i8"),  # the time of the latest
    ("interval_ms", "f8"),
    ("shortest_ms", "f8"),  # about the shortest recent step, which shows a quicker pace before `interval_ms` does
    ("regularity", "f8"),  # the share of recent beats that came one interval after the last
    ("jitter", "f8"),  # by what share of the interval they missed it
    ("streak", "i4"),  # of such beats; negative for others
    ("echo_steps", "i4"),  # for how many more steps an echo is expected
    ("longest_ms", "f4", RUNS + 1),  # of the run under way, and of those before it
]


@inline_kernel
def _stride_ms(state: Any) -> float:
    stride_ms = np.inf
    for run in range(1, RUNS + 1):
        stride_ms = min(stride_ms, state.longest_ms[run] or np.inf)
    return stride_ms if stride_ms < np.inf else 0.0


@inline_kernel
def is_regular(state: Any) -> bool:
    return state.beats > 3 and state.regularity > REGULAR_SHARE


@inline_kernel
def is_due(state: Any, time_ms: int) -> bool:
    """Whether no sample is to be expected before this one."""
    most_ms = min(1.4 * state.interval_ms, 1.8 * state.shortest_ms)
    return is_regular(state) and not state.echo_steps and 0.6 * state.interval_ms < time_ms - state.last_ms < most_ms


@inline_kernel
def least_rate_span_ms(state: Any) -> float:
    return RATE_STRIDES * _stride_ms(state) if state.beats > 4 and state.jitter < SCRAPE_JITTER else 0.0


@inline_kernel
def learn(state: Any, time_ms: int) -> None:
    """Before `count` and `last_ms` take in this sample."""
    if not state.beats:
        state.beats, state.beat_ms, state.longest_ms[:] = 1, time_ms, 0
        return
    longest_ms = state.longest_ms
    longest_ms[0] = max(longest_ms[0], time_ms - state.last_ms)
    if state.count % RUN_STEPS == 0:
        for run in range(RUNS, 0, -1):
            longest_ms[run] = longest_ms[run - 1]
        longest_ms[0] = 0
    elapsed_ms, stride_ms = time_ms - state.beat_ms, _stride_ms(state)
    if elapsed_ms < ECHO_STRIDES * stride_ms:
        state.echo_steps = 2 * RUN_STEPS
        return
    state.echo_steps = max(state.echo_steps - 1, 0)
    if state.beats <= 2 * RUN_STEPS and state.interval_ms < ECHO_STRIDES * stride_ms:
        state.beats = 1  # the first steps were those of echoes
    on_beat = 0.6 * state.interval_ms < elapsed_ms < 1.4 * state.interval_ms
    state.streak = min(max(state.streak, 0) + 1, 1000) if on_beat else max(min(state.streak, 0) - 1, -1000)
    state.regularity += (on_beat - state.regularity) * max(1 / state.beats, 0.02)
    jitter = min(abs(elapsed_ms / max(state.interval_ms, 1.0) - 1), 0.5)
    state.jitter += (jitter - state.jitter) * max(1 / state.beats, 0.02)
    if state.beats == 1:
        state.interval_ms, state.shortest_ms, state.regularity, state.streak = elapsed_ms, elapsed_ms, 1.0, 0
        state.jitter = 0.0
    elif on_beat:
        state.interval_ms += 0.05 * (elapsed_ms - state.interval_ms)
    elif state.streak < -1:
        state.interval_ms += 0.4 * (min(elapsed_ms, 4 * state.interval_ms) - state.interval_ms)
    state.shortest_ms = min(elapsed_ms, state.shortest_ms + 0.1 * (state.interval_ms - state.shortest_ms))
    state.beats, state.beat_ms = state.beats + 1, time_ms
