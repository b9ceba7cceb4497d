"""Events and samples into messages. docs/messages.md describes them for subscribers."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from itertools import islice, repeat
from operator import attrgetter
from typing import Any, Literal

import msgspec
import numpy as np

from stream.events import Alert, ChannelScore, Incident, Members, Rejection, ScoreEvent, Scores, decode_event
from stream.samples import Samples, parse_key
from stream.score_json import encode_scores
from stream.texts import Texts

# JSON spells a control character with six bytes, and the whole must stay under Kafka's default limit of 1 MB.
MAX_ORIGINAL_BYTES = 128 << 10
MAX_REASON_CHARACTERS = 4000


class _Sample(msgspec.Struct, gc=False, omit_defaults=True):
    name: str
    labels: dict[str, str]
    timestamp: int | str
    value: float | msgspec.UnsetType | None = msgspec.UNSET
    values: dict[str, float | None] | None = None
    counter: bool | dict[str, bool] | None = None


class Encoder:
    def __init__(self, format: Literal["json", "msgpack"] = "json") -> None:
        self.format = format
        self._encode = (msgspec.json if format == "json" else msgspec.msgpack).Encoder().encode

    def scores(self, scores: Scores, keys: Texts | None = None) -> Texts:
        """One message per sample. A caller that has their `keys` as a column saves making it again."""
        if self.format == "json":
            return encode_scores(scores, keys or Texts.of(scores.key.tolist()))
        series = list(map(parse_key, scores.key.tolist()))
        cells = map(
            ChannelScore,
            *map(self._nullable, (scores.value, scores.expected, scores.lower, scores.upper)),
        )
        events = map(
            ScoreEvent,
            map(attrgetter("name"), series),
            map(attrgetter("labels"), series),
            scores.time_ms.tolist(),
            scores.score.tolist(),
            repeat(scores.model),
            scores.warming_up.tolist(),
            _by_channel(scores.channel.tolist(), cells, np.diff(scores.first_cell)),
        )
        return Texts.of(list(map(self._encode, events)))

    def event(self, event: Alert | Incident | Members | Rejection) -> bytes:
        if not isinstance(event, Rejection):
            return self._encode(event if self.format == "json" else decode_event(msgspec.json.encode(event)))
        fields = {key: value for key, value in msgspec.structs.asdict(event).items() if value is not None}
        fields["reason"] = event.reason[:MAX_REASON_CHARACTERS]
        if event.original is not None:
            fields["original"] = kept = event.original[:MAX_ORIGINAL_BYTES]
            if len(kept) < len(event.original):
                fields["original_bytes"] = len(event.original)
            if self.format == "json":
                try:
                    fields["original"] = event.original.decode()[:MAX_ORIGINAL_BYTES]
                except UnicodeDecodeError:
                    fields |= {"original": b64encode(kept).decode(), "original_encoding": "base64"}
        return self._encode(fields)

    def native(self, samples: Samples) -> tuple[list[bytes], list[bytes]]:
        """A Kafka key and a message in the native input format for each sample."""
        first = sample_starts(samples)
        widths, owners = np.diff(first, append=len(samples)), samples.series[first].tolist()
        series = list(map(list(map(parse_key, samples.keys)).__getitem__, owners))
        head = [one.name for one in series], [one.labels for one in series], samples.time_ms[first].tolist()
        # The decoder would take these numbers for another unit.
        unusual = np.flatnonzero((samples.time_ms[first] < 1e11) | (samples.time_ms[first] >= 1e14))
        texts = np.datetime_as_string(samples.time_ms[first[unusual]].astype("M8[ms]"), timezone="UTC")
        for sample, text in zip(unusual.tolist(), texts.tolist(), strict=True):
            head[2][sample] = text
        values, counters = self._nullable(samples.value), _stated_counters(samples, first)
        if samples.channels == ["value"]:
            messages = map(_Sample, *head, values, repeat(None), counters)
        else:
            names = list(map(samples.channels.__getitem__, samples.channel.tolist()))
            messages = map(_Sample, *head, repeat(msgspec.UNSET), _by_channel(names, values, widths), counters)
        return list(map(list(samples.keys).__getitem__, owners)), list(map(self._encode, messages))

    def _nullable(self, numbers: np.ndarray) -> list[float | None]:
        # JSON writes null for what is not finite by itself.
        finite = self.format == "json" or np.isfinite(numbers)
        return numbers.tolist() if np.all(finite) else np.where(finite, numbers, np.array(None)).tolist()


def sample_starts(samples: Samples) -> np.ndarray:
    """The first cell of each sample. A sample ends where the series or time changes, or before a channel repeats."""
    starts = np.ones(len(samples), bool)
    if len(samples.channels) > 1:
        starts[1:] = (np.diff(samples.series) != 0) | (np.diff(samples.time_ms) != 0)
        slot = np.cumsum(starts) * len(samples.channels) + samples.channel
        order = np.argsort(slot, kind="stable")
        repeats = np.flatnonzero(np.diff(slot[order]) == 0)
        start = -1
        for cell, earlier in sorted(zip(order[repeats + 1].tolist(), order[repeats].tolist(), strict=True)):
            if earlier >= start:
                starts[cell], start = True, cell
    return np.flatnonzero(starts)


def _stated_counters(samples: Samples, first: np.ndarray) -> Iterable[bool | dict[str, bool] | None]:
    """Each sample's `counter` field: one answer if its channels agree, else those that have one, by name."""
    if samples.stated is None:
        return repeat(None)
    kind = samples.stated * (1 + samples.counter)
    counters = np.array([None, False, True], object)[kind[first]]
    ends = np.append(first[1:], len(samples))
    for sample in np.flatnonzero(np.minimum.reduceat(kind, first) != np.maximum.reduceat(kind, first)).tolist():
        cells = first[sample] + np.flatnonzero(samples.stated[first[sample] : ends[sample]])
        counters[sample] = {samples.channels[samples.channel[cell]]: bool(samples.counter[cell]) for cell in cells}
    return counters.tolist()


def _by_channel(names: list[str], cells: Iterable[Any], widths: np.ndarray) -> Iterator[dict[str, Any]]:
    pairs = zip(names, cells, strict=True)
    if (widths == 1).all():
        return ({name: cell} for name, cell in pairs)  # measured: quicker than any chain of built-ins
    return map(dict, map(islice, repeat(pairs), widths.tolist()))
