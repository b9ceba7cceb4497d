"""Make a detector's shipped weights again, from generated series alone: `python -m trainer.ship cs-lstm`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.progress import Progress

from detectors.registry import SHIPPED_FOLDER, settings_of
from trainer.fit import fit
from trainer.sources import generated

# Series, their mean length, and training steps.
PLANS = {"cs-lstm": (1200, 5000, 8000), "curriculum": (600, 2000, 12_000), "tfcid": (600, 2000, 6000)}


def ship(
    detector: str,
    out: Path | None = None,
    share: Annotated[float, typer.Option(help="Of the full data and training, for a quick trial.")] = 1.0,
    setting: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE")] = None,
) -> None:
    series, rows, steps = PLANS[detector]
    settings = settings_of(detector, dict(pair.split("=", 1) for pair in setting or []))
    with Progress() as bar:
        task = bar.add_task(f"training {detector}", total=1)
        model = fit(
            generated(detector, np.random.default_rng(0), round(series * share), rows),
            detector,
            settings,
            start=None,
            steps=round(steps * share),
            on_progress=lambda progress: bar.update(task, completed=progress),
            for_shipping=True,
        )
    model.save(out or SHIPPED_FOLDER / detector)


if __name__ == "__main__":
    typer.run(ship)
