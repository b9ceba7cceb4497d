"""The raw samples that a Prometheus holds, as remote write would have brought them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from operator import itemgetter

import numpy as np
import pyarrow as pa

from detectors.errors import TocsinError
from stream.files.arrays import as_floats
from stream.files.ordering import in_time_order
from stream.formats.base import Keys
from stream.formats.prometheus import named_series
from stream.formats.remote_write import MetricType
from stream.formats.typed import typed_cells
from stream.samples import EXPORTED_PREFIX, Samples, moment
from stream.settings import Settings
from stream.texts import Texts
from tocsin.prometheus.query import Query
from tocsin.prometheus.server import Server, Stream, TooLarge
from tocsin.receiving.metadata import Families, Statement, is_counter

# A page is a stretch of time. It starts short, and grows until it holds about this many samples.
PAGE_SAMPLES = 500_000
FIRST_PAGE_MS, SHORTEST_PAGE_MS, LONGEST_PAGE_MS = 5 * 60_000, 1000, 24 * 3_600_000
GROWTH = 4
# An empty page tells nothing of the next, which may be where the server's retention begins.
LONGEST_BLIND_MS = 2 * 3_600_000
# After the server has refused a page, the longest allowed grows back by this much a page.
RECOVERY = 1.05
# History that begins later than asked by over this share is pointed out.
LATE_SHARE = 0.1


def read_history(
    query: Query,
    settings: Settings,
    on_note: Callable[[str], None] = lambda _: None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Iterator[Samples]:
    """Chunks in time order with no instant split, as from files. They come as they are fetched."""
    server = Server(query.url, settings, on_note)
    external = _external_labels(server, on_note) if query.external_labels is None else query.external_labels
    asked = f"{' or '.join(query.selectors)} from {moment(query.start_ms)} to {moment(query.end_ms)}"
    on_note(f"{server.title}: reading {asked}")
    pages, start_ms, first_ms = _Pages(external, server.types()), query.start_ms, None
    span_ms, longest_ms = float(FIRST_PAGE_MS), float(LONGEST_PAGE_MS)
    while start_ms < query.end_ms:
        end_ms = min(start_ms + int(span_ms), query.end_ms)
        try:
            streams = [one for selector in query.selectors for one in server.raw_samples(selector, start_ms, end_ms)]
        except TooLarge as refusal:
            if end_ms - start_ms <= SHORTEST_PAGE_MS:
                advice = "split the selector into several, each with its own --match"
                raise TocsinError(
                    f"{server.title} refuses even one second of these series ({refusal}); {advice}"
                ) from None
            span_ms = longest_ms = max((end_ms - start_ms) / 2, SHORTEST_PAGE_MS)
            continue
        page = pages.samples(streams, start_ms, end_ms)
        for chunk, _ in in_time_order([page]):
            first_ms = int(chunk.time_ms[0]) if first_ms is None else first_ms
            yield chunk
        longest_ms = min(longest_ms * RECOVERY, LONGEST_PAGE_MS)
        wanted_ms = span_ms * PAGE_SAMPLES / len(page) if len(page) else LONGEST_BLIND_MS
        span_ms = max(min(wanted_ms, GROWTH * span_ms, longest_ms), SHORTEST_PAGE_MS)
        start_ms = end_ms
        on_progress((end_ms - query.start_ms) / (query.end_ms - query.start_ms))

    for cause, keys in pages.passed_over.items():
        on_note(f"{server.title}: passed over {len(keys):,} series: {cause}")
    if first_ms is None:
        raise TocsinError(f"{server.title} has no samples of {asked}")
    if first_ms - query.start_ms > LATE_SHARE * (query.end_ms - query.start_ms):
        on_note(f"{server.title} has these series only from {moment(first_ms)} on")


def _external_labels(server: Server, note: Callable[[str], None]) -> dict[str, str]:
    """Remote write adds them and a query does not. Without them, history would teach series that never go live."""
    configuration = server.configuration() or {}
    if labels := (configuration.get("global") or {}).get("external_labels") or {}:
        note(f"{server.title}: adding its external labels, as remote write does: {', '.join(labels)}")
    if any(remote.get("write_relabel_configs") for remote in configuration.get("remote_write") or ()):
        note(f"{server.title} has write_relabel_configs, which are not applied to its history")
    return labels


class _Pages:
    def __init__(self, external_labels: dict[str, str], types: list[tuple[str, str]]) -> None:
        self.passed_over: defaultdict[str, set[object]] = defaultdict(set)  # series, by cause
        self._keys = Keys(lambda labels: named_series(external_labels | dict(labels)))
        self._families, self._count = Families(), 0
        for family, type in types:
            if known := MetricType.__members__.get(type.upper()):
                self._families.learn(Statement(family, known), 0)

    def samples(self, streams: list[Stream], start_ms: int, end_ms: int) -> Samples:
        own = self._by_key(streams)
        floats = [pair for stream in own.values() for pair in stream.values]
        natives = [pair for stream in own.values() for pair in stream.histograms]
        counts = [len(one.values) for one in own.values()] + [len(one.histograms) for one in own.values()]
        series = np.tile(np.arange(len(own), dtype=np.int32), 2).repeat(counts)
        is_native = np.arange(len(series)) >= len(floats)
        time_ms = np.rint(1000 * np.fromiter(map(itemgetter(0), floats + natives), float)).astype(np.int64)
        amount = _numbers([text for _, text in floats] + [histogram.count for _, histogram in natives])
        total = np.concatenate([np.zeros(len(floats)), _numbers([histogram.sum for _, histogram in natives])])

        names = [stream.metric.get("__name__", "") for stream in own.values()]
        types = list(map(self._families.type_of, names))
        counters = np.fromiter(map(is_counter, names, (stream.metric for stream in own.values()), types), bool)
        type = np.array(types, np.int8)[series]
        is_running = np.where(is_native, type != MetricType.GAUGEHISTOGRAM, counters[series])
        cells = typed_cells(amount, total, is_native, is_running, np.zeros(len(series)))

        sample = np.arange(len(series)).repeat(1 + is_native)
        channels, channel = cells.channels or (["value"], np.zeros(len(sample), np.int32))
        origin, self._count = self._count + sample, self._count + len(series)
        stated = (is_native | (type != MetricType.UNKNOWN))[sample]
        columns = series[sample], channel, time_ms[sample], np.asarray(cells.values), is_running[sample], origin, stated
        return Samples(Texts.of(list(own)), channels, *columns).take(
            ((time_ms >= start_ms) & (time_ms < end_ms))[sample]
        )

    def _by_key(self, streams: list[Stream]) -> dict[bytes, Stream]:
        """A series that two selectors match counts once."""
        own: dict[bytes, Stream] = {}
        labels = [tuple(stream.metric.items()) for stream in streams]
        for identity, key, stream in zip(labels, self._keys.of(labels), streams, strict=True):
            if stream.metric.get("__name__", "").startswith(EXPORTED_PREFIX):
                self.passed_over["tocsin exported them"].add(identity)
            elif isinstance(key, bytes):
                # One label set may have had an external label as its own at some times, and not at others.
                known = own.setdefault(key, stream)
                if known.metric != stream.metric:
                    known.values += stream.values
                    known.histograms += stream.histograms
            else:
                self.passed_over[key.reason].add(identity)
        return own


def _numbers(texts: list[str]) -> np.ndarray:
    try:
        return as_floats(pa.array(texts, pa.string()))
    except pa.ArrowInvalid as error:
        raise TocsinError(f"Prometheus gave a value that is no number: {error}") from None
