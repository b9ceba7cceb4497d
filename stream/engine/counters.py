"""Running totals into rates, and telling from its values whether a channel is one, where nothing else has said.

A leak rises as a counter does. So only a channel that has behaved like a counter from its very first value is taken for
one, and it is judged once, before its warm-up is over. One fall that is no reset undoes that for good.
"""

from typing import Any

import numpy as np

from detectors.compiled import inline_kernel
from stream.samples import COUNTER, UNTYPED

JUDGED_VALUES, LEAST_RISES = 20, 5
# Small numbers that rise are mostly replicas or connections coming up, whose fall to zero must not pass for a reset.
LEAST_TOTAL = 100
# A reset leaves at most this share.
RESET_SHARE = 0.5
# A channel whose type keeps changing is learned anew no more often than once in this many values.
SETTLED_VALUES = 16

STATE = np.dtype(
    [
        ("total", "f8"),  # its latest value
        ("time_ms", "i8"),
        ("sender", "i4"),
        ("age", "i2"),  # values since it became a rate or a level
        ("seen", "i1"),  # values, until it is judged
        ("rises", "i1"),
        ("known", "?"),
        ("is_gauge", "?"),  # by its values
        ("is_rate", "?"),
        ("has_turned", "?"),
    ],
    align=True,
)


@inline_kernel
def _judge(state: Any, value: float, goes_on: bool) -> None:
    if state.seen < JUDGED_VALUES:
        state.seen += 1
        state.rises += goes_on and value > state.total
        is_unlike = value < 0 or value != np.floor(value) or (goes_on and value < state.total)
        is_too_still = state.seen == JUDGED_VALUES and (state.rises < LEAST_RISES or value < LEAST_TOTAL)
        state.is_gauge = is_unlike or is_too_still
    else:
        state.is_gauge = value < 0 or (goes_on and RESET_SHARE * state.total < value < state.total)


@inline_kernel
def follow(state: Any, cell: Any) -> tuple[float, bool]:
    """What is scored of a cell that has a value, and whether its channel thereby turns from level to rate, or back."""
    rate, span_ms = np.nan, cell.time_ms - state.time_ms
    goes_on = state.known and cell.sender == state.sender
    # An echo leaves its growth to the next sample. No span is long enough where a clock has just run ahead.
    if not (goes_on and 0 < span_ms < cell.least_span_ms < np.inf):
        # Across a reset the rate is unknown. Counting from zero would understate it, and look like a dip.
        if goes_on and cell.value >= state.total and span_ms > 0 and span_ms >= cell.least_span_ms:
            rate = (cell.value - state.total) / span_ms * 1000
        if not state.is_gauge:
            _judge(state, cell.value, goes_on)
        state.total, state.time_ms, state.sender, state.known = cell.value, cell.time_ms, cell.sender, True
    is_rate = cell.kind == COUNTER or (cell.kind == UNTYPED and state.seen == JUDGED_VALUES and not state.is_gauge)
    turns = False
    if state.age and is_rate != state.is_rate:
        turns = state.age >= SETTLED_VALUES or not state.has_turned
        state.age, state.has_turned = 0, True
    state.is_rate, state.age = is_rate, min(state.age + 1, SETTLED_VALUES)
    return rate if is_rate else cell.value, turns
