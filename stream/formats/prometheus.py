"""The JSON of prometheus-kafka-adapter."""

from typing import Any

import msgspec

from stream.formats.base import Cells, Decoder, Faults, Keys, Rows
from stream.formats.columns import column
from stream.formats.documents import Documents, parse_labels, unparsed
from stream.formats.inputs import Input


class Sample(msgspec.Struct, gc=False):
    labels: msgspec.Raw
    value: str
    timestamp: float | str | None = None


def named_series(labels: dict[str, Any], default_name: str = "") -> tuple[str, dict[str, Any]]:
    """To Prometheus the name is one of the labels, and an empty label is no label."""
    name = str(labels.get("__name__") or default_name)
    return name, {label: text for label, text in labels.items() if text != "" and label != "__name__"}


class Prometheus(Decoder):
    def __init__(self, input: Input) -> None:
        super().__init__(input)
        self.documents, self.keys = Documents(Sample), Keys(lambda labels: named_series(parse_labels(labels)))

    def parse(self, payloads: list[bytes], faults: Faults) -> Rows:
        samples, record = self.documents.parse(payloads, faults)
        keys = self.keys.of(unparsed(samples, "labels"))
        return Rows(record, keys, column(samples, "timestamp"), Cells(column(samples, "value")))
