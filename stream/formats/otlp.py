"""OpenTelemetry metrics, as `otlp_proto` or `otlp_json`."""

from collections.abc import Iterable
from itertools import chain, compress

import numpy as np

from stream.formats.base import Decoder, Fault, Faults, Keys, Rows
from stream.formats.inputs import Input
from stream.formats.otlp_json import NO_METRICS, json_points, json_series
from stream.formats.otlp_proto import Points, proto_points, proto_series
from stream.formats.typed import mark_stale, typed_cells

NO_RECORDED_VALUE = 1  # a flag of a point: OTLP's stale marker
_EMPTY = Fault("a point has no value: neither `asDouble` nor `asInt`")


class Otlp(Decoder):
    time_unit = "ns"
    nothing = NO_METRICS

    def __init__(self, input: Input) -> None:
        super().__init__(input)
        self.proto_keys, self.json_keys = Keys(proto_series), Keys(json_series)

    def parse(self, payloads: list[bytes], faults: Faults) -> Rows:
        # Protobuf starts with a newline's byte, and a brace may follow by chance; but not a brace and then a quote.
        is_json = [payload[:1] == b"{" or payload[:32].translate(None, b" \t\r\n")[:2] == b'{"' for payload in payloads]
        return self.rows(payloads, is_json, faults)

    def rows(self, payloads: list[bytes], is_json: list[bool], faults: Faults) -> Rows:
        is_proto = [not one for one in is_json]
        keys: Iterable[bytes | Fault] = ()
        parts = []
        for chosen, parse, cache in ((is_proto, proto_points, self.proto_keys), (is_json, json_points, self.json_keys)):
            spellings, part = parse(list(compress(payloads, chosen)), np.flatnonzero(chosen).tolist(), faults)
            keys = chain(keys, cache.of(spellings))
            parts.append(part)
        points = Points(*map(np.concatenate, zip(*parts, strict=True)))
        if any(is_json) and any(is_proto):
            order = np.argsort(points.record, kind="stable")
            points, keys = Points(*(column[order] for column in points)), map(list(keys).__getitem__, order.tolist())

        covers_an_interval = points.counts & points.delta & (points.start_ns > 0)
        seconds = np.where(covers_an_interval, (points.time_ns - points.start_ns) / 1e9, 0)
        running = points.counts & ~points.delta
        cells = typed_cells(points.amount, points.total, points.histogram, running, seconds)
        mark_stale(cells, is_stale := points.flags & NO_RECORDED_VALUE != 0)
        if (is_invalid := points.is_empty & ~is_stale).any():
            keys = [_EMPTY if invalid else key for key, invalid in zip(keys, is_invalid.tolist(), strict=True)]
        return Rows(points.record, keys, np.where(points.time_ns == 0, np.nan, points.time_ns), cells)
