"""Which generator suits which detector."""

from collections.abc import Sequence

import numpy as np

from detectors.base import History
from detectors.registry import entry
from trainer.generator import generate
from trainer.multichannel import generate_related


def generated(
    detector: str, rng: np.random.Generator, series: int, rows: int, channels: Sequence[str] = ()
) -> list[History]:
    """Series of about `rows` samples. With `channels`, each has exactly those."""
    if not entry(detector).slow:
        return [generate(rng, int(rows * rng.uniform(0.2, 1.8))) for _ in range(series)]
    found = [generate_related(rng, rows) for _ in range(series)]
    if channels:
        columns = np.arange(len(channels))
        found = [h._replace(channels=list(channels), values=h.values[:, columns % len(h.channels)]) for h in found]
    return found
