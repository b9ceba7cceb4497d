"""What each part of `cs-lstm` adds: VUS-PR on folders of labelled files, with that part left out.

python -m benchmarks.ablations FOLDER... [--model DIR]...
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from detectors.base import Arrays, Infer
from detectors.cs_lstm.plain import FAST, SLOW, TODAY
from detectors.cs_lstm.trackers import FLOOR, LIMIT, OFFSETS, USUAL_ERRORS
from detectors.model import Model
from detectors.registry import shipped_model
from detectors.runner import Runner
from stream.files.options import FileOptions
from stream.files.reader import read, read_labels
from stream.replay import histories, replay
from stream.settings import Settings
from trainer.evaluation.report import evaluate

MOST_SERIES = 40  # of a larger set, every second, third or fourth is taken


def forecasting(change: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Infer:
    """The network, with its forecasts (steps by branch by mean and spread) changed given the plain ones."""
    run = Runner()

    def infer(model: Model, inputs: Arrays) -> Arrays:
        outputs = run(model, inputs)
        return {**outputs, "forecast": np.ascontiguousarray(change(outputs["forecast"], inputs["plain"]))}

    return infer


def trackers_alone(_: np.ndarray, plain: np.ndarray) -> np.ndarray:
    """The fast level for the contextual branch; for the seasonal one the day, and until it is known the slow level."""
    kinds = np.stack([np.full(len(plain), FAST), np.where(plain[:, USUAL_ERRORS + TODAY] < LIMIT, TODAY, SLOW)], 1)
    mean, error = (np.take_along_axis(plain, first + kinds, 1) for first in (OFFSETS, USUAL_ERRORS))
    return np.stack([mean, error + plain[:, FLOOR, None]], 2)


def untrained(model: Model) -> Model:
    """With the heads' outputs at zero, each branch is a mean of the plain forecasts, weighted by their records."""
    weights = {name: array * ("head.out" not in name) for name, array in model.weights().items()}
    manifest = model.manifest
    return Model.build(
        "untrained",
        weights,
        detector=manifest.detector,
        settings=manifest.settings,
        channels=[],
        calibration=manifest.calibration,
        trained_on=None,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--model", action="append", type=Path, default=[], help="a further model to measure")
    arguments, shipped = parser.parse_args(), shipped_model("cs-lstm")
    variants = {
        "whole": (shipped, Runner()),
        "contextual branch for both": (shipped, forecasting(lambda both, _: both[:, [0, 0]])),
        "seasonal branch for both": (shipped, forecasting(lambda both, _: both[:, [1, 1]])),
        "untrained": (untrained(shipped), Runner()),
        "trackers alone": (shipped, forecasting(trackers_alone)),
        **{folder.name: (Model.load(folder), Runner()) for folder in arguments.model},
    }
    for folder in arguments.folders:
        files = sorted(folder.glob("*.parquet"))
        files = files[:: math.ceil(len(files) / MOST_SERIES)]
        labels, chunks = read_labels(files, FileOptions()), list(read(files, FileOptions()))
        series = histories(chunks, Settings())
        for name, (model, infer) in variants.items():
            found = evaluate(labels, series, replay(chunks, Settings(), model, infer), delay_rows=40).detector
            print(f"{folder.name:8}{name:30}VUS-PR {found.vus_pr:.3f}  alert F1 {found.alert_f1:.3f}", flush=True)
