"""The records of the samples topic: blocks of samples, ticks, model switches, and what people tell and ask.

An engine's output is a function of its partition of them, of its settings and of the models that they name.

Order is restored on one clock, the time at which input was *sent*. Samples' own times will not do: series on one topic
can be years apart, and one of them can be wrong.
"""

from dataclasses import dataclass, field

import msgspec
import numpy as np

from stream.control.actions import Action
from stream.control.questions import Count, Explain, Latest, Preview
from stream.samples import Samples


class Part(msgspec.Struct, array_like=True, gc=False):
    """Adjacent cells of a block, from one input partition. Their `origin` is their offset there."""

    cells: int
    # The wall clock if the router had caught up with that partition, else the latest Kafka timestamp among these
    # records, kept between the partition's `watermark_ms` and the wall clock.
    sent_ms: int
    topic: str = ""
    partition: int = 0
    # These let a reader recognise samples that a restarted router sends again.
    epoch: int = 0  # grows whenever the offsets of the input partition start over; 0 if no router wrote this
    next_offset: int = 0  # with this part, its partition of the log has every sample from below this input offset


@dataclass(frozen=True)
class Block:
    samples: Samples
    parts: list[Part]

    @classmethod
    def of(cls, samples: Samples, sent_ms: int, topic: str = "", partition: int = 0) -> Block:
        return cls(samples, [Part(len(samples), sent_ms, topic, partition)])

    def per_cell(self, per_part: list[int] | np.ndarray) -> np.ndarray:
        return np.repeat(per_part, [part.cells for part in self.parts])

    def take(self, cells: np.ndarray) -> Block:
        """The cells at these indexes, which are in order."""
        ends = np.searchsorted(cells, np.cumsum([part.cells for part in self.parts])).tolist()
        parts = [
            msgspec.structs.replace(part, cells=end - start)
            for part, start, end in zip(self.parts, [0, *ends], ends, strict=False)
            if end > start
        ]
        return Block(self.samples.take(cells), parts)


class Progress(msgspec.Struct, frozen=True):
    """How far one input partition has been routed."""

    topic: str
    partition: int
    # All that was sent to it before this time is in earlier blocks: the wall clock if the router has caught up, else
    # the earliest Kafka timestamp among the records routed last, capped at the wall clock.
    watermark_ms: int = msgspec.field(name="through_ms")
    last_input_ms: int  # `sent_ms` of its latest record, whichever partition that went to; 0 if none has been seen
    # More is known to wait there, or its broker has just answered. Order is never given up on while it is.
    awaited: bool = False


@dataclass(frozen=True)
class Tick:
    """Written by each instance to every partition, about once a second, after the blocks it speaks of."""

    wall_ms: int
    inputs: dict[str, int]  # every input topic, with its number of partitions
    progress: list[Progress]  # the input partitions that this instance owns
    joins: dict[str, int] = field(default_factory=dict)  # `Rules.joins` of this instance


@dataclass(frozen=True)
class Switch:
    """From here on, the series of a group are scored by this model."""

    group: str
    model: str  # `group@version` in the model store, or `detector@shipped`


@dataclass(frozen=True)
class Act:
    """A record of the control topic. An engine takes it only right after the one before, so each has one place."""

    after: str  # the id of that one, or "" for the first
    action: Action


@dataclass(frozen=True)
class Ask:
    id: str
    question: Count | Preview | Explain | Latest


@dataclass(frozen=True)
class Teach:
    """What was learned elsewhere from the history of some series."""

    id: str
    state: dict[str, np.ndarray]


Record = Block | Tick | Switch | Act | Ask | Teach
