"""A channel that used to change all the time, and now repeats one value."""

from typing import Any

from detectors.compiled import inline_kernel

# A noisy channel is stuck once it has repeated a value this often, and this many times as often as ever before.
STUCK_SAMPLES, LONGER = 15, 3
NOISY_SHARE, CHANGES_GAIN, YOUNG_SAMPLES = 0.7, 0.02, 200

FIELDS = [("value", "f8"), ("count", "i8"), ("repeats", "i4"), ("most_repeats", "i4"), ("changes", "f8")]


@inline_kernel
def follow(channel: Any, value: float) -> float:
    """At least 1 while the channel is stuck."""
    channel.count += 1
    if value != channel.value:
        if channel.repeats > channel.most_repeats:
            # One freeze must not excuse the next, while a channel that rests every day soon earns its rest.
            grown = 2 * channel.most_repeats + 4
            channel.most_repeats = channel.repeats if channel.count < YOUNG_SAMPLES else min(channel.repeats, grown)
        channel.changes += (1 / (channel.repeats + 1) - channel.changes) * CHANGES_GAIN
        channel.value, channel.repeats = value, 0
        return 0.0
    channel.repeats = min(channel.repeats + 1, 2**30)
    limit = max(STUCK_SAMPLES, LONGER * channel.most_repeats)
    # Zero is where things rest. A fall to zero is judged like any other fall.
    noisy = channel.changes > NOISY_SHARE and value != 0
    return min(channel.repeats / limit, 2.0) if noisy and channel.repeats >= limit else 0.0


@inline_kernel
def accept(channel: Any) -> None:
    channel.changes = 0.0
