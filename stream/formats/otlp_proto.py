"""The points of OTLP protobuf records.

A compiled walk finds them, since a protobuf library makes several Python objects for each. Attributes stay as bytes,
which are parsed only for a series not seen before.
"""

import struct
from base64 import b64encode
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from stream.formats.base import MAX_KEY_BYTES, Fault, Faults, joined
from stream.formats.columns import slices
from stream.formats.wire import bytes_tag, field, find, fixed64_tag, varint_tag

SCOPE_LABEL = "otel.scope.name"
DELTA = 1

# Tags, from opentelemetry/proto/metrics/v1/metrics.proto. In each message the first two fields are the ones needed.
FIRST, SECOND = bytes_tag(1), bytes_tag(2)
TEMPORALITY, MONOTONIC = varint_tag(2), varint_tag(3)
START, TIME, DOUBLE_OR_COUNT, SUM, INTEGER = map(fixed64_tag, (2, 3, 4, 5, 6))
# By type of metric: its own tag, then its points' tags of attributes and flags.
_TYPES = np.array(
    [
        (bytes_tag(5), bytes_tag(7), varint_tag(8)),  # gauge
        (bytes_tag(7), bytes_tag(7), varint_tag(8)),  # sum
        (bytes_tag(9), bytes_tag(9), varint_tag(10)),  # histogram
        (bytes_tag(10), bytes_tag(1), varint_tag(10)),  # exponential histogram
        (bytes_tag(11), bytes_tag(7), varint_tag(8)),  # summary
    ]
)
_SUMMARY, _FIRST_HISTOGRAM = 4, 2
_NO_SCOPE, _NO_POINT = (0,) * 5, (0,) * 14
_NAN_BITS = int(np.float64(np.nan).view(np.int64))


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


def proto_points(payloads: list[bytes], records: list[int], faults: Faults) -> tuple[Iterable[Any], Points]:
    """Each point's spelling of its series, and the points."""
    data, ends = joined(payloads)
    scopes, found, bad = _walk(data, ends)
    faults += [(records[index], Fault("the record is not OTLP protobuf")) for index in np.flatnonzero(bad).tolist()]
    scope, name, name_end, labels, labels_end, start, time, amount, is_integer, total, flags, kind, counts, delta = (
        found.T
    )
    content = data.tobytes()
    resources: dict[tuple[int, int], bytes] = {}
    contexts = [
        (resources.get((at, end)) or resources.setdefault((at, end), content[at:end]), content[scope_at:scope_end])
        for _, at, end, scope_at, scope_end in scopes.tolist()
    ]
    # A name that is too long is refused anyway, and must not be copied whole for each point.
    names = slices(content, name, np.minimum(name_end, name + MAX_KEY_BYTES))
    spellings = zip(map(contexts.__getitem__, scope.tolist()), names, slices(content, labels, labels_end), strict=True)
    return spellings, Points(
        np.array(records, np.int64)[scopes[scope, 0]],
        start.view(np.uint64).astype(float),
        time.view(np.uint64).astype(float),
        np.where(is_integer, amount, amount.view(float)),
        total.view(float),
        flags,
        kind >= _FIRST_HISTOGRAM,
        counts != 0,
        delta != 0,
    )


def proto_series(spelling: tuple[tuple[bytes, bytes], bytes, bytes]) -> tuple[str, dict[str, Any]]:
    context, name, attributes = spelling
    own = _attributes(attributes, attributes[0]) if attributes else {}
    return name.decode(), _shared_labels(*context) | own


@lru_cache(maxsize=4)
def _shared_labels(resource: bytes, scope: bytes) -> dict[str, Any]:
    return _attributes(resource, FIRST) | {SCOPE_LABEL: dict(_fields(scope)).get(FIRST, b"").decode() or None}


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    data, at = np.frombuffer(message, np.uint8), 0
    while at < len(data):
        tag, value, at = field(data, at, len(data))
        if at > len(data):
            raise ValueError("an attribute is not valid protobuf")
        yield tag, message[value:at] if tag & 7 == 2 else value


def _attributes(message: bytes, wanted: int) -> dict[str, Any]:
    pairs = (dict(_fields(pair)) for tag, pair in _fields(message) if tag == wanted)
    return {pair.get(FIRST, b"").decode(): _any_value(pair.get(SECOND, b"")) for pair in pairs}


def _any_value(message: bytes) -> Any:
    for tag, value in _fields(message):
        if tag == bytes_tag(1):
            return value.decode()
        if tag in (varint_tag(2), varint_tag(3)):
            return bool(value) if tag == varint_tag(2) else value
        if tag == fixed64_tag(4):
            return struct.unpack("d", struct.pack("q", value))[0]
        if tag == bytes_tag(5):
            return [_any_value(item) for tag, item in _fields(value) if tag == FIRST]
        if tag == bytes_tag(6):
            return _attributes(value, FIRST)
        if tag == bytes_tag(7):
            return b64encode(value).decode()
    return None


@njit(cache=True)
def _walk(data: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A row for each scope and for each point, and a mask of the records that are not valid."""
    scopes, points = [_NO_SCOPE], [_NO_POINT]  # rows that give the lists their types
    bad, start = np.zeros(len(ends), np.bool_), 0
    for record, end in enumerate(ends):
        at, before = start, len(points)
        while at < end:
            tag, inner, at = field(data, at, end)
            if tag != FIRST or not _walk_resource(data, inner, at, record, scopes, points):
                bad[record] = True
                del points[before:]
                break
        start = end
    return np.array(scopes), np.array(points)[1:], bad


@njit(cache=True)
def _walk_resource(data: np.ndarray, at: int, end: int, record: int, scopes: list[Any], points: list[Any]) -> bool:
    resource = find(data, at, end, FIRST)
    while at < end:
        tag, inner, at = field(data, at, end)
        if tag == SECOND:
            scopes.append((record, *resource, *find(data, inner, at, FIRST)))
            while inner < at:
                tag, metric, inner = field(data, inner, at)
                if inner > at or (tag == SECOND and not _walk_metric(data, metric, inner, len(scopes) - 1, points)):
                    return False
    return at == end


@njit(cache=True)
def _walk_metric(data: np.ndarray, at: int, end: int, scope: int, points: list[Any]) -> bool:
    name = find(data, at, end, FIRST)
    while at < end:
        metric_tag, inner, at = field(data, at, end)
        for kind in range(len(_TYPES)):
            if metric_tag != _TYPES[kind, 0]:
                continue
            delta = int(kind != _SUMMARY and find(data, inner, at, TEMPORALITY)[0] == DELTA)
            counts = int(kind >= _FIRST_HISTOGRAM or find(data, inner, at, MONOTONIC)[0] != 0)
            while inner < at:
                tag, point, inner = field(data, inner, at)
                if tag == FIRST:
                    is_valid, parts = _point(data, point, inner, kind)
                    if not is_valid:
                        return False
                    points.append((scope, *name, *parts, kind, counts, delta))
            if inner > at:
                return False
    return at == end


@njit(cache=True)
def _point(data: np.ndarray, at: int, end: int, kind: int) -> tuple[bool, tuple[int, ...]]:
    is_histogram = kind >= _FIRST_HISTOGRAM
    labels = labels_end = start = time = flags = 0
    amount, is_integer, total = (
        0 if is_histogram else _NAN_BITS,
        int(is_histogram),
        0 if kind == _SUMMARY else _NAN_BITS,
    )
    while at < end:
        before = at
        tag, value, at = field(data, at, end)
        if tag == _TYPES[kind, 1]:
            labels, labels_end = labels or before, at
        elif tag == START:
            start = value
        elif tag == TIME:
            time = value
        elif tag == DOUBLE_OR_COUNT:
            amount, is_integer = value, int(is_histogram)
        elif tag == INTEGER and not is_histogram:
            amount, is_integer = value, 1
        elif tag == SUM:
            total = value
        elif tag == _TYPES[kind, 2]:
            flags = value
    return at == end, (labels, labels_end, start, time, amount, is_integer, total, flags)
