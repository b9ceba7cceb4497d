"""The records of the samples topic. An engine's output is a function of its partition of them, and nothing else.

Order is restored on one clock, the time at which input was *sent*. Samples' own times will not do: series on one topic
can be years apart, and one of them can be wrong.
"""

from dataclasses import dataclass

from stream.samples import Samples


@dataclass(frozen=True)
class Block:
    """Samples from one input partition. Their `origin` is their offset there."""

    samples: Samples
    # The wall clock if the router had caught up with that partition, else the latest Kafka timestamp among these
    # records, capped at the wall clock.
    sent_ms: int
    topic: str = ""
    partition: int = 0


@dataclass(frozen=True)
class Progress:
    """How far one input partition has been routed."""

    topic: str
    partition: int
    # All that was sent to it before this time is in earlier blocks: the wall clock if the router has caught up, else
    # the earliest Kafka timestamp among the records routed last, capped at the wall clock.
    through_ms: int
    last_input_ms: int  # `sent_ms` of its latest record, whichever partition that went to; 0 if none has been seen


@dataclass(frozen=True)
class Tick:
    """Written by each instance to every partition, about once a second, after the blocks it speaks of."""

    wall_ms: int
    inputs: dict[str, int]  # every input topic, with its number of partitions
    progress: list[Progress]  # the input partitions that this instance owns


@dataclass(frozen=True)
class Switch:
    """From here on, the series of a group are scored by this model."""

    group: str
    model: str  # `group@version` in the model store, or `detector@shipped`


Record = Block | Tick | Switch
