"""Telegraf's `json` and `msgpack` output, a metric at a time or as a batch."""

from datetime import datetime

import msgspec

from stream.formats.base import Cells, Decoder, Faults, Rows
from stream.formats.columns import column
from stream.formats.documents import NO_LABELS, Documents, Value, named_keys, unparsed
from stream.formats.inputs import Input


class Metric(msgspec.Struct, gc=False):
    name: str
    fields: dict[str, Value]
    tags: msgspec.Raw = NO_LABELS
    timestamp: float | str | None = None


class PackedMetric(Metric):
    timestamp: float | datetime | None = msgspec.field(name="time", default=None)  # type: ignore[assignment]


class Telegraf(Decoder):
    needs_a_value = False

    def __init__(self, input: Input) -> None:
        super().__init__(input)
        self.documents, self.keys = Documents(Metric, PackedMetric, batch_key="metrics"), named_keys()

    def parse(self, payloads: list[bytes], faults: Faults) -> Rows:
        metrics, record = self.documents.parse(payloads, faults)
        keys = self.keys.of(zip(column(metrics, "name"), unparsed(metrics, "tags"), strict=True))
        return Rows(record, keys, column(metrics, "timestamp"), Cells.of(column(metrics, "fields")))
