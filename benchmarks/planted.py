"""Faults planted in generated series: how many alert, how soon, and whether one alert lasts as long as the fault.

python -m benchmarks.planted [--seeds N] [--detector NAME]

Each fault goes into its own copy of a series, on a working day after two weeks of history.
"""

import argparse
from itertools import product

import numpy as np

from detectors.runner import Runner
from stream.settings import Settings
from tests.support.planted import BACKGROUNDS, FAULTS, INTERVALS_S, drill


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--detector", default="cs-lstm")
    arguments, infer = parser.parse_args(), Runner()
    cases = product(BACKGROUNDS, INTERVALS_S, range(arguments.seeds))
    drills, false = zip(*(drill(*case, Settings(detector=arguments.detector), infer) for case in cases), strict=True)
    print("| fault | caught | median delay | held to its end | alerts a fault |\n|---|---|---|---|---|")
    for name in FAULTS:
        delay_min, held, alerts = np.array([outcomes[name] for outcomes in drills]).T
        caught = np.isfinite(delay_min)
        print(
            f"| {name} | {caught.mean():.0%} | {np.nanmedian(delay_min):.0f} min | {held[caught].mean():.0%}"
            f" | {alerts[caught].mean():.2f} |"
        )
    print(f"{len(drills)} series, with {np.mean(false):.2f} false alerts each in their second week")


if __name__ == "__main__":
    main()
