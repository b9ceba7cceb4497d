"""What each term of the evidence and each part of a network adds, on folders of labelled files.

python -m benchmarks.ablations FOLDER... [--detector NAME] [--model DIR]...
"""

import argparse
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np

from detectors.base import Arrays, Infer
from detectors.cs_lstm.features import FLOOR, LIMIT, OFFSETS, USUAL_ERRORS
from detectors.cs_lstm.guesses import FAST, SLOW, TODAY
from detectors.evidence.terms import TERMS
from detectors.model import Model
from detectors.registry import settings_of, shipped_model
from detectors.runner import Runner
from stream.files.options import FileOptions
from stream.files.reader import read, read_labels
from stream.replay import histories, replay
from stream.settings import Settings
from trainer.evaluation.report import evaluate
from trainer.fit import fit
from trainer.sources import generated

MOST_SERIES = 40  # of a larger set, every second, third or fourth is taken


def forecasting(change: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Infer:
    """The network, with its forecasts (steps by branch by mean and spread) changed given the simple guesses."""
    run = Runner()

    def infer(model: Model, inputs: Arrays) -> Arrays:
        outputs = run(model, inputs)
        return {**outputs, "forecast": np.ascontiguousarray(change(outputs["forecast"], inputs["guesses"]))}

    return infer


def two_guesses(_: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """The fast level for the contextual branch; for the seasonal one the day, and until it is known the slow level."""
    daily = np.where(guesses[:, USUAL_ERRORS + TODAY] < LIMIT, TODAY, SLOW)
    kinds = np.stack([np.full(len(guesses), FAST), daily], 1)
    mean, error = (np.take_along_axis(guesses, first + kinds, 1) for first in (OFFSETS, USUAL_ERRORS))
    return np.stack([mean, error + guesses[:, FLOOR, None]], 2)


def untrained(detector: str) -> Model:
    """A new network's outputs are zero, which leaves the guesses that it would correct."""
    shipped = shipped_model(detector)
    if detector == "cs-lstm":
        weights = {name: array * ("head.out" not in name) for name, array in shipped.weights().items()}
        return Model.build("untrained", weights, detector=detector, settings=shipped.manifest.settings)
    settings = settings_of(detector, {"learning_rate": 1e-12})
    series = generated(detector, np.random.default_rng(0), 2, 500)
    return fit(series, detector, settings, start=None, steps=1, for_shipping=True)


def variants(detector: str, models: list[Path], terms: bool) -> Iterator[tuple[str, Model, Infer]]:
    shipped, run = shipped_model(detector), Runner()
    yield "whole", shipped, run
    yield "untrained", untrained(detector), run
    if detector == "cs-lstm":
        yield "contextual branch for both", shipped, forecasting(lambda both, _: both[:, [0, 0]])
        yield "seasonal branch for both", shipped, forecasting(lambda both, _: both[:, [1, 1]])
        yield "two guesses", shipped, forecasting(two_guesses)
    for folder in models:
        yield folder.name, Model.load(folder), run
    for name, term in TERMS.items() if terms else ():
        with patch.dict(TERMS, {name: term._replace(weight=0)}):
            yield f"without {name}", shipped, run


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--detector", default="cs-lstm")
    parser.add_argument("--model", action="append", type=Path, default=[], help="a further model to measure")
    parser.add_argument("--terms", action="store_true", help="leave out each term of the evidence too")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        files = sorted(folder.glob("*.parquet"))
        files = files[:: math.ceil(len(files) / MOST_SERIES)]
        labels, chunks = read_labels(files, FileOptions()), list(read(files, FileOptions()))
        series = histories(chunks, Settings())
        for name, model, infer in variants(arguments.detector, arguments.model, arguments.terms):
            found = evaluate(labels, series, replay(chunks, Settings(), model, infer), delay_rows=40).detector
            print(f"{folder.name:12}{name:30}alert F1 {found.alert_f1:.3f}  VUS-PR {found.vus_pr:.3f}", flush=True)
