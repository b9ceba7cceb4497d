"""The points of OTLP protobuf records."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import nan
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from stream.formats.base import MAX_KEY_BYTES, MAX_LABELS, Fault, Faults
from stream.formats.protobuf import message_classes

SCOPE_LABEL = "otel.scope.name"
DELTA = metrics_pb2.AGGREGATION_TEMPORALITY_DELTA
# Checked first, since it would be copied for each of its points only for them to be refused.
MAX_RESOURCE_BYTES = 2 * MAX_KEY_BYTES
LARGE_RESOURCE = Fault(f"a resource's attributes take over {MAX_RESOURCE_BYTES >> 10} KiB", "limit")
# An empty message takes two or three bytes of a record, and hundreds once it is read. Real records have far fewer.
MAX_MESSAGES = 2_000_000
MANY_MESSAGES = Fault(f"the record has over {MAX_MESSAGES:,} points, metrics and other parts", "limit")


def _lazy_messages() -> dict[str, Any]:
    """OpenTelemetry's own, but with bytes for text, attributes, resources and scopes.

    Those are then parsed only for a series not seen before, and one that is not valid costs only its own points.
    """
    file = FileDescriptorProto.FromString(metrics_pb2.DESCRIPTOR.serialized_pb)
    file.ClearField("dependency")
    for field in (field for message in file.message_type for field in message.field):
        if field.type == field.TYPE_STRING or (field.type_name and not field.type_name.startswith(f".{file.package}.")):
            field.type = field.TYPE_BYTES
            field.ClearField("type_name")
    return message_classes(file)


_MetricsData = _lazy_messages()["MetricsData"]


class Points(NamedTuple):
    record: np.ndarray
    start_ns: np.ndarray  # floats, like the next three; 0 if absent
    time_ns: np.ndarray
    amount: np.ndarray  # the value, or a histogram's count
    total: np.ndarray  # a histogram's sum
    flags: np.ndarray
    histogram: np.ndarray
    counts: np.ndarray  # it is a histogram or a monotonic sum
    delta: np.ndarray
    is_empty: np.ndarray  # it has no value, not even NaN


_DTYPES = np.int64, float, float, float, float, np.int64, bool, bool, bool, bool
# Its record; its resource and scope; its name; and its type, and the message of that type.
type _Metric = tuple[int, tuple[bytes, bytes], bytes, str, Any]


def proto_points(payloads: list[bytes], records: list[int], faults: Faults) -> tuple[Iterable[Any], Points]:
    """Each point's spelling of its series, and the points."""
    spellings, rows = [], []
    for record, context, name, kind, data in _metrics(payloads, records, faults):
        histogram = kind not in ("gauge", "sum")
        if len(context[0]) > MAX_RESOURCE_BYTES:
            faults += [(record, LARGE_RESOURCE)] * len(data.data_points)
            continue
        counts = histogram or (kind == "sum" and data.is_monotonic)
        delta = kind not in ("gauge", "summary") and data.aggregation_temporality == DELTA
        for point in data.data_points[:]:
            if histogram:
                field = "count"
                amount, total = point.count, point.sum if kind == "summary" or point.HasField("sum") else nan
            else:
                field = point.WhichOneof("value")
                amount, total = getattr(point, field or "", nan), nan
            spellings.append((context, name, *point.attributes[:]))
            times_ns = point.start_time_unix_nano, point.time_unix_nano
            rows.append((record, *times_ns, amount, total, point.flags, histogram, counts, delta, not field))
    columns = zip(*rows, strict=True) if rows else [()] * len(_DTYPES)
    return spellings, Points(*map(np.array, columns, _DTYPES))


def _metrics(payloads: list[bytes], records: list[int], faults: Faults) -> Iterator[_Metric]:
    for record, payload in zip(records, payloads, strict=True):
        try:
            resources = _MetricsData.FromString(payload).resource_metrics
        except DecodeError:
            resources = None
        if not resources:  # text may by chance be protobuf, of unknown fields only
            faults.append((record, Fault("the record is not OTLP protobuf")))
        elif (metrics := _metrics_of(record, resources)) is None:
            faults.append((record, MANY_MESSAGES))
        else:
            yield from metrics


def _metrics_of(record: int, resources: Any) -> list[_Metric] | None:
    """None if there are too many messages."""
    found: list[_Metric] = []
    count = len(resources)
    for resource in resources:
        if (count := count + len(resource.scope_metrics)) > MAX_MESSAGES:
            return None
        attributes = resource.resource
        for scope in resource.scope_metrics:
            if (count := count + len(scope.metrics)) > MAX_MESSAGES:
                return None
            context = attributes, scope.scope
            for metric in scope.metrics[:]:
                if kind := metric.WhichOneof("data"):
                    found.append((record, context, metric.name[:MAX_KEY_BYTES], kind, data := getattr(metric, kind)))
                    count += len(data.data_points)
    return found if count <= MAX_MESSAGES else None


def proto_series(spelling: tuple[Any, ...]) -> tuple[str, dict[str, Any]]:
    context, name, *attributes = spelling
    if len(attributes) > MAX_KEY_BYTES:
        raise ValueError(f"the series has over {MAX_LABELS} labels")
    try:
        return name.decode(), _shared_labels(*context) | _attributes(map(KeyValue.FromString, attributes))
    except DecodeError:
        raise ValueError("an attribute is not valid protobuf") from None


@lru_cache(maxsize=4)
def _shared_labels(resource: bytes, scope: bytes) -> dict[str, Any]:
    scope_name = InstrumentationScope.FromString(scope).name[:MAX_KEY_BYTES]
    return _attributes(Resource.FromString(resource).attributes) | {SCOPE_LABEL: scope_name or None}


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _plain(pair.value) for pair in pairs}


def _plain(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return list(map(_plain, value.array_value.values))
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return b64encode(value.bytes_value).decode()
        case "string_value" | "bool_value" | "int_value" | "double_value":
            return getattr(value, kind)
    return None
