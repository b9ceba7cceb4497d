"""The points of OTLP JSON records."""

from collections.abc import Iterable
from functools import lru_cache
from math import nan
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np

from stream.formats.base import MAX_KEY_BYTES, Faults, explain
from stream.formats.columns import BAD_DATA, column, flattened, resumed
from stream.formats.documents import strict_json, unparsed
from stream.formats.otlp_proto import (
    DELTA,
    LARGE_RESOURCE,
    MANY_MESSAGES,
    MAX_MESSAGES,
    MAX_RESOURCE_BYTES,
    SCOPE_LABEL,
    Points,
)

NO_METRICS = b'{"resourceMetrics":[]}'
_NO_ATTRIBUTES = msgspec.Raw(b"[]")


class _Message(msgspec.Struct, rename="camel", gc=False):
    pass


class Point(_Message):
    attributes: msgspec.Raw = _NO_ATTRIBUTES
    start_time_unix_nano: float = 0
    time_unix_nano: float = 0
    as_double: float | None = nan
    as_int: float | None = nan
    count: float = 0
    sum: float | None = nan
    flags: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0


class Data[P](_Message):
    data_points: tuple[P, ...] = ()
    aggregation_temporality: int | str = 0
    is_monotonic: bool = False


class Metric[P](_Message):
    name: str = ""
    gauge: Data[P] | None = None
    sum: Data[P] | None = None
    histogram: Data[P] | None = None
    exponential_histogram: Data[P] | None = None
    summary: Data[P] | None = None


class Owner(_Message):
    """A resource or a scope."""

    name: str = ""
    attributes: msgspec.Raw = _NO_ATTRIBUTES


class ScopeMetrics[P](_Message):
    scope: Owner | None = None
    metrics: list[Metric[P]] = []


class ResourceMetrics[P](_Message):
    resource: Owner | None = None
    scope_metrics: list[ScopeMetrics[P]] = []


class Request[P](_Message):
    resource_metrics: list[ResourceMetrics[P]]


class AnyValue(_Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    bytes_value: str | None = None
    array_value: dict[str, list[AnyValue]] | None = None
    kvlist_value: dict[str, list[KeyValue]] | None = None


class KeyValue(_Message):
    key: str = ""
    value: AnyValue | None = None


# Not strict, because 64-bit integers and NaN come as strings.
_request, _loose_request, _point, _pairs = (
    msgspec.json.Decoder(kind, strict=False).decode
    for kind in (Request[Point], Request[msgspec.Raw], Point, list[KeyValue] | None)
)
_NO_OWNER, _NO_DATA = Owner(), Data[Point]()
_DELTAS = {DELTA, "AGGREGATION_TEMPORALITY_DELTA"}


def json_points(payloads: list[bytes], records: list[int], faults: Faults) -> tuple[Iterable[Any], Points]:
    """Each point's spelling of its series, and the points."""
    payloads = list(payloads)
    for index, payload in enumerate(payloads):
        if len(payload) > MAX_MESSAGES and payload.count(b"{") > MAX_MESSAGES:
            faults.append((records[index], MANY_MESSAGES))
            payloads[index] = NO_METRICS
    requests = resumed(map(_request, payloads), lambda index, _: _salvage(payloads[index], records[index], faults))
    scopes, contexts, scope_records = [], [], []
    for record, request in zip(records, requests, strict=True):
        for resource in request.resource_metrics:
            attributes = bytes((resource.resource or _NO_OWNER).attributes)
            if len(attributes) > MAX_RESOURCE_BYTES:
                faults += [(record, LARGE_RESOURCE) for data in _all_data(resource) for _ in data.data_points]
                continue
            for scope in resource.scope_metrics:
                scopes.append(scope.metrics)
                contexts.append(_context(attributes, (scope.scope or _NO_OWNER).name[:MAX_KEY_BYTES]))
                scope_records.append(record)
    metrics, metrics_per_scope = flattened(scopes)
    data = _data(metrics)
    points, points_per_metric = flattened(column(data, "data_points"))
    metric = np.repeat(np.arange(len(metrics)), points_per_metric)
    scope = np.repeat(np.arange(len(scopes)), metrics_per_scope)[metric]

    def numbers(attribute: str, needed: Any = True) -> np.ndarray:
        return np.fromiter(map(attrgetter(attribute), points), float, len(points)) if needed else np.zeros(len(points))

    def flags(by_metric: Iterable[bool]) -> np.ndarray:
        return np.frombuffer(bytes(by_metric), bool)[metric]

    histogram = flags([one.gauge is one.sum for one in metrics])
    counts = histogram | flags(column(data, "is_monotonic"))
    delta = flags(map(_DELTAS.__contains__, column(data, "aggregation_temporality"))) if counts.any() else counts
    amount = np.where(histogram, numbers("count", histogram.any()), numbers("as_double"))
    amount = np.where(np.isnan(amount), numbers("as_int", np.isnan(amount).any()), amount)
    is_empty = np.isnan(amount) & ~histogram
    is_empty[is_empty] = [points[at].as_double is points[at].as_int is nan for at in np.flatnonzero(is_empty).tolist()]
    names = np.fromiter(map(attrgetter("name"), metrics), object, len(metrics))[metric].tolist()
    shared = np.fromiter(contexts, object, len(contexts))[scope].tolist()
    spellings = zip(shared, names, unparsed(points, "attributes"), strict=True)
    return spellings, Points(
        np.array(scope_records, np.int64)[scope],
        numbers("start_time_unix_nano", delta.any()),
        numbers("time_unix_nano"),
        amount,
        numbers("sum", histogram.any()),
        numbers("flags", any(map(attrgetter("flags"), points))).astype(np.int64),
        histogram,
        counts,
        delta,
        is_empty,
    )


def json_series(spelling: tuple[str, str, bytes]) -> tuple[str, dict[str, Any]]:
    context, name, attributes = spelling
    return name, _shared_labels(context) | _attributes(_pairs(attributes))


def _data(metrics: list[Metric[Any]]) -> list[Data[Any]]:
    return [
        one.gauge or one.sum or one.histogram or one.exponential_histogram or one.summary or _NO_DATA for one in metrics
    ]


def _all_data(resource: ResourceMetrics[Any]) -> list[Data[Any]]:
    return _data([metric for scope in resource.scope_metrics for metric in scope.metrics])


def _salvage(payload: bytes, record: int, faults: Faults) -> Request[Point]:
    """A bad point costs only itself."""
    try:
        request = _loose_request(strict_json(payload))
    except BAD_DATA as error:
        faults.append((record, explain(error)))
        return Request([])
    for resource in request.resource_metrics:
        for data in _all_data(resource):
            points = resumed(map(_point, data.data_points), lambda _, error: faults.append((record, explain(error))))
            data.data_points = tuple(filter(None, points))
    return request


@lru_cache(maxsize=1024)
def _context(resource: bytes, scope: str) -> str:
    """What a scope's points share. One object for each, so that comparing it costs a point nothing."""
    return resource.decode("latin-1") + "\0" + scope


@lru_cache(maxsize=4)
def _shared_labels(context: str) -> dict[str, Any]:
    resource, _, scope = context.partition("\0")
    return _attributes(_pairs(resource.encode("latin-1"))) | {SCOPE_LABEL: scope or None}


def _attributes(pairs: list[KeyValue] | None) -> dict[str, Any]:
    return {pair.key: pair.value and _plain(pair.value) for pair in pairs or ()}


def _plain(value: AnyValue) -> Any:
    if value.array_value is not None:
        return list(map(_plain, value.array_value.get("values", ())))
    if value.kvlist_value is not None:
        return _attributes(value.kvlist_value.get("values"))
    return next((one for one in msgspec.structs.astuple(value) if one is not None), None)
