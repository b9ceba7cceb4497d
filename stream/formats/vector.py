"""Vector's metric events, from its `json` or `native_json` codec."""

from itertools import compress
from math import nan
from typing import Any, Literal

import msgspec
import numpy as np

from stream.formats.base import Cells, Decoder, Fault, Faults, Keys, Rows
from stream.formats.columns import column
from stream.formats.documents import NO_LABELS, Documents, parse_labels, unparsed
from stream.formats.inputs import Input
from stream.formats.typed import typed_cells


class Number(msgspec.Struct, gc=False):
    value: float | None


class Totals(msgspec.Struct, gc=False):
    count: float
    sum: float | None


class Observation(msgspec.Struct, gc=False):
    value: float
    rate: float = 1


class Distribution(msgspec.Struct, gc=False):
    samples: list[Observation]


class Sketch(msgspec.Struct, gc=False):
    sketch: dict[str, Totals]


class Set(msgspec.Struct, gc=False):
    values: list[str]


class Metric(msgspec.Struct, gc=False):
    name: str = ""
    namespace: str | None = None
    tags: msgspec.Raw = NO_LABELS
    timestamp: float | str | None = None
    kind: Literal["absolute", "incremental"] | None = None
    interval_ms: float | None = None
    gauge: Number | None = None
    counter: Number | None = None
    aggregated_histogram: Totals | None = None
    aggregated_summary: Totals | None = None
    distribution: Distribution | None = None
    sketch: Sketch | None = None
    set: Set | None = None


class Event(Metric):
    metric: Metric | None = None
    log: msgspec.Raw = NO_LABELS
    trace: msgspec.Raw = NO_LABELS


class Vector(Decoder):
    def __init__(self, input: Input) -> None:
        super().__init__(input)
        self.documents, self.keys = Documents(Event), Keys(_series)

    def parse(self, payloads: list[bytes], faults: Faults) -> Rows:
        events, record = self.documents.parse(payloads, faults)
        metrics = [event.metric or event for event in events]
        if not all(kinds := column(metrics, "kind")):
            for index, event in enumerate(events):
                if not kinds[index] and event.log is event.trace:  # logs and traces may share the topic
                    faults.append((int(record[index]), Fault("the event is not a metric: it has no `kind`")))
            metrics, record = list(compress(metrics, kinds)), record[np.array(kinds, bool)]
        spellings = column(metrics, "namespace"), column(metrics, "name"), unparsed(metrics, "tags")
        return Rows(record, self.keys.of(zip(*spellings, strict=True)), column(metrics, "timestamp"), _cells(metrics))


def _series(spelling: tuple[str | None, str, bytes]) -> tuple[str, dict[str, Any]]:
    namespace, name, tags = spelling
    return f"{namespace}_{name}" if namespace and name else name, parse_labels(tags)


def _cells(metrics: list[Metric]) -> Cells:
    numbers = [metric.gauge or metric.counter for metric in metrics]
    amount = np.fromiter([number.value if number else nan for number in numbers], float, len(metrics))
    counts = _flags([metric.counter is not None for metric in metrics])
    total, histogram = np.full(len(metrics), nan), np.zeros(len(metrics), bool)
    for index in np.flatnonzero(np.isnan(amount)).tolist():
        if totals := _totals(metric := metrics[index]):
            amount[index], total[index], histogram[index] = totals.count, np.float64(totals.sum), True
        elif metric.set:
            amount[index] = len(metric.set.values)
    counts |= histogram
    if not counts.any():
        return Cells(amount, stated=np.ones(len(amount), bool))
    running = counts & _flags([metric.kind == "absolute" for metric in metrics])
    seconds = np.zeros(len(metrics))
    if any(intervals := column(metrics, "interval_ms")):
        seconds = np.array([interval or 0 for interval in intervals]) / 1000 * (counts & ~running)
    return typed_cells(amount, total, histogram, running, seconds)


def _flags(truths: list[bool]) -> np.ndarray:
    return np.frombuffer(bytearray(truths), bool)


def _totals(metric: Metric) -> Totals | None:
    if metric.distribution:
        seen = metric.distribution.samples
        return Totals(sum(one.rate for one in seen), sum(one.rate * one.value for one in seen))
    if metric.sketch:
        return next(iter(metric.sketch.sketch.values()), None)
    return metric.aggregated_histogram or metric.aggregated_summary
