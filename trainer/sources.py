"""Which generator suits which detector."""

import numpy as np

from detectors.base import History
from detectors.registry import entry
from trainer.generator import generate
from trainer.multichannel import generate_related


def generated(detector: str, rng: np.random.Generator, series: int, rows: int) -> list[History]:
    """Series of about `rows` samples."""
    if entry(detector).slow:
        return [generate_related(rng, rows) for _ in range(series)]
    return [generate(rng, int(rows * rng.uniform(0.2, 1.8))) for _ in range(series)]
