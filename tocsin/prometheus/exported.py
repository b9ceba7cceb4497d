"""The series that scores and incidents become in Prometheus."""

import re
from collections.abc import Iterator, Mapping

import msgspec

from stream.events import ChannelScore, Incident
from stream.ledger import Entry, series_id
from stream.samples import EXPORTED_PREFIX, describe, series_key

type Labels = tuple[tuple[str, str], ...]  # sorted by name, as remote write asks

BAND = ("value", "expected", "lower", "upper")
# Mimir refuses a label of over 2,048 bytes.
LABEL_BYTES = 1000
_OWN_LABELS = {"deployment", "metric", "series", "series_id", "channel", "incident_id", "severity", "summary"}


class Score(msgspec.Struct, gc=False):
    name: str
    labels: dict[str, str]
    timestamp: int
    score: float
    warming_up: bool
    channels: dict[str, ChannelScore]

    @property
    def is_own_export(self) -> bool:
        """Agents may put a metric's name in a channel, or after a prefix of theirs."""
        return any(EXPORTED_PREFIX in name for name in (self.name, *self.channels))


class ScoreSeries:
    """Those of one series of tocsin's."""

    def __init__(self, score: Score, deployment: str) -> None:
        about = {"metric": score.name, "series": describe(score.name, score.labels), "deployment": deployment}
        self._common = _legal(score.labels) | about | {"series_id": series_id(series_key(score.name, score.labels))}
        self._score = _labels("score", self._common)
        self.bands: dict[str, list[Labels]] = {}
        self.last_ms = 0

    def add_channel(self, channel: str) -> None:
        self.bands[channel] = [_labels(part, self._common | {"channel": channel}) for part in BAND]

    def values(self, score: Score) -> Iterator[tuple[Labels, float]]:
        """A score of 0 in the warm-up would say that all is well."""
        if not score.warming_up:
            yield self._score, score.score
        for channel, band in score.channels.items():
            for labels, number in zip(self.bands.get(channel, ()), msgspec.structs.astuple(band), strict=False):
                if number is not None:
                    yield labels, number


def incident_labels(entry: Entry[Incident], deployment: str) -> Labels:
    """As it fired, so that it stays one series while it grows."""
    first = entry.opening
    about = {"incident_id": first.id, "severity": first.severity, "summary": first.summary, "deployment": deployment}
    return _labels("incident", _legal(first.labels) | about)


def _legal(labels: Mapping[str, str]) -> dict[str, str]:
    """Names that Prometheus 2 takes, and that are neither reserved nor taken."""
    legal: dict[str, str] = {}
    for label, text in sorted(labels.items()):
        name = re.sub(r"^(?=\d|$)|[^A-Za-z0-9_]", "_", label)
        while name in legal or name in _OWN_LABELS or name.startswith("__"):
            name = f"exported_{name}"
        legal[name] = text
    return legal


def _labels(name: str, labels: Mapping[str, str]) -> Labels:
    cut = {label: text.encode()[:LABEL_BYTES].decode(errors="ignore") for label, text in labels.items() if text}
    return tuple(sorted({"__name__": EXPORTED_PREFIX + name, **cut}.items()))
