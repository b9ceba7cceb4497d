"""tocsin's own format: `{"name", "labels", "timestamp", "value" or "values", "counter"}`, in JSON or msgpack."""

from collections.abc import Collection, Iterable
from datetime import datetime
from itertools import chain, repeat
from operator import is_
from typing import Any

import msgspec
import numpy as np

from stream.formats.base import Cells, Decoder, Fault, Faults, Rows
from stream.formats.columns import column
from stream.formats.documents import NO_LABELS, Documents, Value, named_keys, unparsed
from stream.formats.inputs import Input
from stream.formats.stencils import Stencils


class Sample(msgspec.Struct, gc=False):
    name: str
    labels: msgspec.Raw = NO_LABELS
    timestamp: float | str | None = None
    value: Value | msgspec.UnsetType = msgspec.UNSET
    values: dict[str, Value] | None = None
    counter: Any = None  # a boolean, or booleans by channel. Anything else is the producer's own, and is passed over.
    # Other keys are passed over, but passing over these would merge series or misdate samples without a sign.
    tags: Any = None
    time: Any = None


class PackedSample(Sample):
    timestamp: float | datetime | None = None  # type: ignore[assignment]


class Native(Decoder):
    def __init__(self, input: Input) -> None:
        super().__init__(input)
        self.documents, self.keys = Documents(Sample, PackedSample), named_keys()
        self.stencils = Stencils(self.parse_whole)

    def parse(self, payloads: list[bytes], faults: Faults) -> Rows:
        return self.stencils.parse(payloads, faults)

    def parse_whole(self, payloads: list[bytes], faults: Faults) -> Rows:
        samples, record = self.documents.parse(payloads, faults)
        keys = self.keys.of(zip(column(samples, "name"), unparsed(samples, "labels"), strict=True))
        if any(column(samples, "tags")) or any(column(samples, "time")):
            keys = [_misnamed(sample) or key for sample, key in zip(samples, keys, strict=True)]
        return Rows(record, keys, column(samples, "timestamp"), _cells(samples))


def _cells(samples: list[Sample]) -> Cells:
    lone, several = column(samples, "value"), column(samples, "values")
    lone_types = set(map(type, lone))
    counters = column(samples, "counter")
    is_untyped = counters.count(None) == len(counters)
    if msgspec.UnsetType not in lone_types and not any(several):
        return Cells(lone) if is_untyped else _with_counters(Cells(lone), counters, repeat(("value",)))
    if lone_types != {msgspec.UnsetType} or not all(several):
        several = [
            (values or {})
            if value is msgspec.UNSET or (value is None and values)
            else {"value": value, **(values or {})}
            for value, values in zip(lone, several, strict=True)
        ]
    return Cells.of(several) if is_untyped else _with_counters(Cells.of(several), counters, several)


def _with_counters(cells: Cells, counters: list[Any], channels: Iterable[Collection[str]]) -> Cells:
    """`counters` and `channels` are by sample."""
    if dict in set(map(type, counters)):
        counters = [
            counter.get(name) if type(counter) is dict else counter
            for counter, names in zip(counters, channels, strict=False)
            for name in names
        ]
    elif cells.widths is not None:
        counters = list(chain.from_iterable(map(repeat, counters, cells.widths.tolist())))
    yes, no = (np.fromiter(map(is_, counters, repeat(truth)), bool, len(counters)) for truth in (True, False))
    return cells._replace(counter=yes, stated=yes | no)


def _misnamed(sample: Sample) -> Fault | None:
    if sample.tags and sample.labels is NO_LABELS:
        return Fault("the sample has `tags`, which this format calls `labels`")
    if sample.time and sample.timestamp is None:
        return Fault("the sample has `time`, which this format calls `timestamp`")
    return None
