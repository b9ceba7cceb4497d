"""Where a series is, by its labels."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from stream.samples import parse_key

# The first of these that a series has says where it is. Without any, all its labels together do.
PLACE_LABELS = (
    *("service", "service.name", "service_name", "app", "deployment"),
    *("instance", "host", "hostname", "host.name", "node", "machine", "device", "line", "site", "pod", "job"),
)


class Located(NamedTuple):
    name: str
    labels: dict[str, str]
    place: str


@lru_cache(65_536)
def locate(key: bytes) -> Located:
    series = parse_key(key)
    labels = next(([label] for label in PLACE_LABELS if label in series.labels), series.labels)
    return Located(series.name, series.labels, ", ".join(f"{label}={series.labels[label]}" for label in labels))


def shared_labels(keys: Iterable[bytes]) -> dict[str, str]:
    first, *others = (locate(key).labels for key in keys)
    return {label: text for label, text in first.items() if all(other.get(label) == text for other in others)}
