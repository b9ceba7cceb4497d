"""What every format shares: the limits, the cache of series keys, and the step from rows to checked columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, tzinfo
from itertools import chain
from pkgutil import resolve_name
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream.formats.columns import BAD_DATA, compacted, flattened, floats, in_use, numbered, shared
from stream.formats.inputs import Input
from stream.formats.registry import decoder_name, looks_like
from stream.formats.times import in_range, parse_times
from stream.samples import MAX_CHANNELS, Samples, series_key
from stream.texts import Numbering, Texts

MAX_MESSAGE_BYTES = 16 << 20
MAX_NAME_CHARACTERS = 512  # of a series or a channel
MAX_LABELS = 128
MAX_KEY_BYTES = 16 << 10  # a series' name and labels together
MAX_BAD_SAMPLES = 10_000  # in one record; the rest of it is not read
MAX_CACHE_BYTES = 256 << 20  # about 400,000 series


class RegistryUnavailable(Exception):
    """The Schema Registry gave no usable answer. The records may be good: decode them again later."""


class Fault(NamedTuple):
    reason: str
    cause: str = "malformed"


GAVE_UP = Fault(f"the record has over {MAX_BAD_SAMPLES:,} bad samples, and the rest of it was not read", "limit")
Faults = list[tuple[int, Fault]]  # by record index


class Decoded(NamedTuple):
    samples: Samples  # in order of record
    rejected: list[tuple[int, str, str]]  # record index, cause, reason; at most one for a record


class Cells(NamedTuple):
    """The values of some samples, one sample after another."""

    values: Sequence[Any] | np.ndarray  # numbers, booleans, None or text
    channels: tuple[list[str], np.ndarray] | None = None  # names and each cell's index; by default all are "value"
    widths: np.ndarray | None = None  # cells per sample; by default one
    counter: np.ndarray | None = None
    stated: np.ndarray | None = None  # where the format says whether it is a counter; by default nowhere

    @classmethod
    def of(cls, samples: Sequence[dict[str, Any]]) -> Cells:
        names, widths = flattened(samples)
        return cls(list(chain.from_iterable(map(dict.values, samples))), numbered(names), widths)


class Rows(NamedTuple):
    """Samples as a format has parsed them, not yet checked."""

    record: np.ndarray
    keys: Iterable[bytes | Fault]
    times: Sequence[Any] | np.ndarray  # as written; None or NaN for the record's
    cells: Cells


def explain(error: Exception) -> Fault:
    if isinstance(error, RecursionError):
        return Fault("the record is nested too deeply", "limit")
    return Fault(str(error)[:300])


def joined(payloads: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """All the bytes, for a compiled loop, and where each payload ends."""
    texts = Texts.of(payloads)
    return texts.content, texts.edges[1:]


def label_text(value: Any) -> str:
    return value if type(value) is str else msgspec.json.encode(value, order="deterministic").decode()


def checked_key(name: str, labels: dict[str, Any]) -> bytes | Fault:
    """A null label is no label. Other labels that are not text become their JSON."""
    if not name:
        return Fault("the series has no name")
    if len(name) > MAX_NAME_CHARACTERS:
        return Fault(f"the name has over {MAX_NAME_CHARACTERS} characters", "limit")
    if len(labels) > MAX_LABELS:
        return Fault(f"the series has over {MAX_LABELS} labels", "limit")
    key = series_key(name, {label: label_text(value) for label, value in labels.items() if value is not None})
    if len(key) > MAX_KEY_BYTES:
        return Fault(f"the name and labels take over {MAX_KEY_BYTES >> 10} KiB", "limit")
    return key


class Keys(dict[Any, bytes | Fault]):
    """Series keys by the bytes that spell them in a record, so that labels are parsed once, not per sample."""

    def __init__(self, parse: Callable[[Any], tuple[str, dict[str, Any]]]) -> None:
        self.parse, self.bytes = parse, 0

    def __missing__(self, spelling: Any) -> bytes | Fault:
        try:
            key = checked_key(*self.parse(spelling))
        except BAD_DATA as error:
            return explain(error)
        if isinstance(key, bytes):
            if self.bytes > MAX_CACHE_BYTES:
                self.clear()
                self.bytes = 0
            self.bytes += 100 + len(key) + _size(spelling)
            if type(spelling) is tuple and type(spelling[0]) is str:
                spelling = shared(spelling[0]), *spelling[1:]
            self[spelling] = key
        return key

    def of(self, spellings: Iterable[Any]) -> Iterable[bytes | Fault]:
        return map(self.__getitem__, spellings)


def _size(spelling: Any) -> int:
    return spelling.__sizeof__() + (sum(map(_size, spelling)) if type(spelling) is tuple else 0)


def checked(
    rows: Rows,
    record_times_ms: np.ndarray,
    faults: Faults,
    time_unit: str | None,
    zone: tzinfo = UTC,
    needs_a_value: bool = True,
) -> tuple[Samples, int]:
    """The samples within the limits, and how many values were passed over for being text. The rest go into `faults`."""
    count, cells = len(rows.record), rows.cells
    good = np.ones(count, bool)

    def refuse(samples: np.ndarray, fault_of: Callable[[int], Any]) -> None:
        for sample in np.flatnonzero(samples & good).tolist():
            faults.append((int(rows.record[sample]), fault_of(sample)))
            good[sample] = False

    keys: Any = rows.keys if isinstance(rows.keys, Texts) else list(rows.keys)
    if type(keys) is list and Fault in set(map(type, keys)):
        refuse(np.array([type(key) is Fault for key in keys]), keys.__getitem__)
        keys = [b"" if type(key) is Fault else key for key in keys]
    numbering = Numbering()
    series, distinct = numbering(Texts.of(keys)), numbering.texts

    time_ms = parse_times(rows.times, time_unit, zone)
    if (absent := np.isnan(time_ms)).any():
        time_ms[absent] = np.asarray(record_times_ms)[rows.record[absent]]
        refuse(absent & (time_ms < 0), lambda _: Fault("neither the sample nor its record has a time"))
    refuse(
        ~in_range(time_ms),
        lambda sample: Fault(
            f"the time {str(rows.times[sample])[:40]} is not RFC 3339 or an epoch number in the years 1 to 9999"
        ),
    )

    if isinstance(cells.values, np.ndarray):
        value, text = cells.values, np.zeros(len(cells.values), bool)
    else:
        value, text = floats(cells.values)
    owner = np.arange(count) if cells.widths is None else np.repeat(np.arange(count), cells.widths)
    channels, channel = cells.channels or (["value"], np.zeros(len(value), np.int32))
    widths = np.bincount(owner[~text], minlength=count)
    refuse(widths > MAX_CHANNELS, lambda _: Fault(f"the sample has over {MAX_CHANNELS} channels", "limit"))
    if needs_a_value:
        refuse(widths == 0, lambda _: Fault("the sample has no numeric value"))
    if (too_long := np.fromiter(map(len, channels), np.int64) > MAX_NAME_CHARACTERS).any():
        refuse(
            np.bincount(owner[too_long[channel] & ~text], minlength=count) > 0,
            lambda _: Fault(f"a channel's name has over {MAX_NAME_CHARACTERS} characters", "limit"),
        )

    counter = np.zeros(len(value), bool) if cells.counter is None else cells.counter
    stated = cells.stated
    if not (kept := good[owner] & ~text).all():
        owner, channel, value, counter = owner[kept], channel[kept], value[kept], counter[kept]
        stated = None if stated is None else stated[kept]
    series = series[owner]
    if not (good.all() and widths.all()):
        used, series = in_use(len(distinct), series)
        distinct = distinct.take(used)
    channels, channel = compacted(channels, channel)
    cell_ms, origin = time_ms[owner].astype(np.int64), rows.record[owner].astype(np.int64)
    return Samples(distinct, channels, series, channel, cell_ms, value, counter, origin, stated), int(text.sum())


class Decoder(ABC):
    # Agents mix text-only events with their metrics. In the other formats a sample without a number is a mistake.
    needs_a_value = True
    time_unit: str | None = None
    text_count = 0  # of the values passed over so far for being text
    nothing = b"[]"  # a record that holds no sample

    def __init__(self, input: Input) -> None:
        self.input = input

    @abstractmethod
    def parse(self, payloads: list[bytes], faults: Faults) -> Rows:
        """The samples that can be read; the rest go into `faults`. No payload is empty or too long."""

    def decode(self, payloads: Sequence[bytes | None], record_times_ms: np.ndarray) -> Decoded:
        """Bad data never raises, and costs only the sample that it is in, or the record if that cannot be parsed."""
        faults: Faults = []
        usable: list[Any] = list(payloads)
        sizes = np.fromiter(map(len, usable if all(usable) else [payload or b"" for payload in usable]), np.int64)
        for record in np.flatnonzero((sizes == 0) | (sizes > MAX_MESSAGE_BYTES)).tolist():
            too_long = Fault(f"the record has over {MAX_MESSAGE_BYTES >> 20} MiB", "limit")
            if usable[record] is not None:  # a tombstone only tells Kafka's compaction to delete a key
                faults.append((record, too_long if usable[record] else Fault("the record is empty")))
            usable[record] = self.nothing
        samples = self.check(self.parse(usable, faults), record_times_ms, faults)
        return Decoded(samples, self._rejections(payloads, faults))

    def check(self, rows: Rows, record_times_ms: np.ndarray, faults: Faults) -> Samples:
        time_unit = self.time_unit or self.input.time_unit
        samples, text_count = checked(rows, record_times_ms, faults, time_unit, self.input.zone, self.needs_a_value)
        self.text_count += text_count
        return samples

    def _rejections(self, payloads: Sequence[bytes | None], faults: Faults) -> list[tuple[int, str, str]]:
        # One per record: a rejection carries the whole record, which may hold thousands of samples.
        by_record: dict[int, list[Fault]] = {}
        for record, fault in faults:
            found = by_record.setdefault(record, [])
            found.insert(0 if fault is GAVE_UP else len(found), fault)
        rejected = []
        for record, ((reason, cause), *others) in sorted(by_record.items()):
            if others:
                reason += f" (and {len(others)} more in this record)"
            likely = looks_like(payloads[record] or b"") if cause == "malformed" else None
            if likely and likely != self.input.format:
                gloss = " (JSON with fields of your own)" if likely == "json" else ""
                reason += f"; the record looks like the {likely} format{gloss}, but is read as {self.input.format}"
            rejected.append((record, cause, reason))
        return rejected


def decoder_for(input: Input) -> Decoder:
    return resolve_name(decoder_name(input.format))(input)
