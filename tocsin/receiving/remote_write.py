"""Prometheus remote write, 1.0 and 2.0."""

from collections.abc import Iterable, Iterator, Sequence
from email.message import Message
from functools import lru_cache
from http import HTTPStatus
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from aiohttp import web
from google.protobuf.message import DecodeError

from stream.formats.base import MAX_KEY_BYTES, MAX_NAME_CHARACTERS, Fault, Faults, Keys, Rows
from stream.formats.columns import column
from stream.formats.prometheus import named_series
from stream.formats.remote_write import GAUGE_HINT, V1, V2, Label, Merged, MetricType, WriteRequest
from stream.formats.typed import mark_stale, typed_cells
from stream.samples import STALE_BITS, parse_key
from tocsin.receiving.limits import Refusal, check_count, listed_keys
from tocsin.receiving.metadata import Families, Statement, is_counter
from tocsin.receiving.protocol import Content, Protocol, unsupported

MEDIA_TYPE = "application/x-protobuf"
MAX_REMEMBERED = 500_000  # series whose type has been looked up
_UNSTATED, _GAUGE, _COUNTER = range(3)
_STATED_TYPES = {int(type): type for type in MetricType if type}


class RemoteWrite(Protocol):
    name, path, encodings = "remote_write", "/api/v1/write", ("snappy",)

    def __init__(self, families: Families) -> None:
        self._families, self._changes_seen = families, 0
        self._keys = {V1: Keys(_series_v1), V2: Keys(_series_v2)}
        self._kind = lru_cache(MAX_REMEMBERED)(self._find_kind)

    def variant(self, request: web.Request) -> str:
        header = Message()
        header["Content-Type"] = given = request.headers.get("Content-Type", "")
        variant = header.get_param("proto", V1)
        if request.content_type != MEDIA_TYPE or variant not in (V1, V2):
            raise unsupported("Content-Type", given, (MEDIA_TYPE, f"{MEDIA_TYPE};proto={V2}"))
        return str(variant)

    def read(self, body: bytes, variant: str) -> Content:
        try:
            request = WriteRequest.FromString(body)
        except DecodeError:
            request = WriteRequest()
        if body and not request.ListFields():  # text may by chance be protobuf, of unknown fields only
            raise Refusal(HTTPStatus.BAD_REQUEST, f"the body is not a {variant} in protobuf")
        if request.timeseries_v2 if variant == V1 else request.timeseries or request.metadata:
            reason = f"the Content-Type says {variant}, but the body is of the other version of remote write"
            raise Refusal(HTTPStatus.BAD_REQUEST, reason)
        check_count(max(map(len, (request.timeseries, request.timeseries_v2, request.metadata, request.symbols))))
        spellings: Iterable[Any]
        if variant == V1:
            series, merged = request.timeseries[:], Merged.FromString(body).timeseries
            spellings, types = map(tuple, _lists(series, "labels")), [0] * len(series)
        else:
            series, merged = request.timeseries_v2[:], Merged.FromString(body).timeseries_v2
            symbols = _Symbols(enumerate(request.symbols[:]))
            spellings = map(tuple, map(map, repeat(symbols.__getitem__), _lists(series, "labels_refs")))
            types = column(series, "metadata.type")
        check_count(len(merged.samples) + len(merged.histograms))
        keys = listed_keys(self._keys[variant].of(spellings))
        faults: Faults = []
        rows, histogram = self._rows(series, merged, keys, types)
        content = Content.of(rows, faults, "ms")
        if variant == V1:
            return content._replace(statements=_statements(request.metadata))
        histogram = np.delete(histogram, [row for row, _ in faults])
        # Exemplars are accepted, as the samples that they illustrate are, but nothing keeps them.
        exemplars = len(merged.exemplars)
        counts = {"Samples": int((~histogram).sum()), "Histograms": int(histogram.sum()), "Exemplars": exemplars}
        return content._replace(counts=counts)

    def answer(self, request: web.Request, content: Content) -> web.Response:
        headers = {f"X-Prometheus-Remote-Write-{kind}-Written": str(count) for kind, count in content.counts.items()}
        if content.bad:
            return web.Response(status=HTTPStatus.BAD_REQUEST, text=content.complaint + "\n", headers=headers)
        return web.Response(status=HTTPStatus.NO_CONTENT, headers=headers)

    def refuse(self, request: web.Request, refusal: Refusal) -> web.Response:
        headers = {f"X-Prometheus-Remote-Write-{kind}-Written": "0" for kind in ("Samples", "Histograms", "Exemplars")}
        return web.Response(status=refusal.status, text=f"{refusal}\n", headers=headers)

    def _rows(
        self, series: list[Any], merged: Any, keys: list[bytes | Fault], types: list[int]
    ) -> tuple[Rows, np.ndarray]:
        """The samples and then the native histograms, each counted as a record; and a mask of the latter."""
        samples, histograms = merged.samples[:], merged.histograms[:]
        owner = np.concatenate([_owners(series, merged, "samples"), _owners(series, merged, "histograms")])
        histogram = np.arange(len(owner)) >= len(samples)

        if (changes := self._families.changes) != self._changes_seen:
            self._changes_seen = changes
            self._kind.cache_clear()
        kind = np.fromiter(map(self._kind, keys, types), np.int8, len(keys))[owner]
        kind[histogram] = np.where(_numbers(histograms, "reset_hint") == GAUGE_HINT, _GAUGE, _COUNTER)

        total = np.concatenate([_numbers(samples, "value"), _numbers(histograms, "sum")])
        amount = total.copy()
        with np.errstate(invalid="ignore"):
            amount[histogram] = _numbers(histograms, "count_int") + _numbers(histograms, "count_float")
        cells = typed_cells(amount, total, histogram, kind == _COUNTER, np.zeros(len(owner)))
        mark_stale(cells, total.view(np.uint64) == STALE_BITS)
        cells = cells._replace(stated=np.repeat(kind != _UNSTATED, 1 + histogram))
        times = _numbers(samples + histograms, "timestamp")
        return Rows(np.arange(len(owner)), map(keys.__getitem__, owner.tolist()), times, cells), histogram

    def _find_kind(self, key: bytes | Fault, own_type: int) -> int:
        if isinstance(key, Fault):
            return _UNSTATED
        series = parse_key(key)
        if not (type := _STATED_TYPES.get(own_type) or self._families.type_of(series.name)):
            return _UNSTATED
        return _COUNTER if is_counter(series.name, series.labels, type) else _GAUGE


class _Symbols(dict[int, bytes]):
    def __missing__(self, _: int) -> None:
        """A bad reference costs only its series."""


def _lists(messages: Iterable[Any], field: str) -> Iterator[list[Any]]:
    # A slice of a repeated field takes half the time of iterating over it.
    return map(itemgetter(slice(None)), map(attrgetter(field), messages))


def _owners(series: list[Any], merged: Any, field: str) -> np.ndarray:
    """The index of the series that each of these belongs to."""
    if not getattr(merged, field):
        return np.zeros(0, np.int64)
    return np.repeat(np.arange(len(series)), np.fromiter(map(len, map(attrgetter(field), series)), np.int64))


def _numbers(messages: Sequence[Any], field: str) -> np.ndarray:
    return np.fromiter(map(attrgetter(field), messages), float, len(messages))


def _statements(metadata: Iterable[Any]) -> set[Statement]:
    named = ((one.metric_family_name.decode(errors="replace"), _STATED_TYPES.get(one.type)) for one in metadata)
    return {Statement(family, type) for family, type in named if type and 0 < len(family) <= MAX_NAME_CHARACTERS}


def _check_size(parts: tuple[bytes, ...]) -> None:
    """Before they are parsed: there can be millions of empty labels, or one large symbol used many times."""
    if len(parts) + sum(map(len, parts)) > 2 * MAX_KEY_BYTES:
        raise ValueError(f"the name and labels take over {MAX_KEY_BYTES >> 10} KiB")


def _series_v1(labels: tuple[bytes, ...]) -> tuple[str, dict[str, Any]]:
    _check_size(labels)
    try:
        return _series([(label.name, label.value) for label in map(Label.FromString, labels)])
    except DecodeError:
        raise ValueError("a label is not a name and a value in UTF-8") from None


def _series_v2(symbols: tuple[Any, ...]) -> tuple[str, dict[str, Any]]:
    if len(symbols) % 2 or None in symbols:
        raise ValueError("`labels_refs` must be pairs of indexes into `symbols`")
    _check_size(symbols)
    texts = list(map(bytes.decode, symbols))
    return _series(list(zip(texts[::2], texts[1::2], strict=True)))


def _series(pairs: list[tuple[str, str]]) -> tuple[str, dict[str, Any]]:
    name, labels = named_series(given := dict(pairs))
    if len(given) < len(pairs) or "" in given:
        raise ValueError(f"a series of {name[:100]!r} has a label with an empty or repeated name")
    return name, labels
