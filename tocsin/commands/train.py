from pathlib import Path
from typing import Annotated

import typer

from detectors.errors import TocsinError
from stream.files.options import FileOptions
from tocsin.commands.console import note, progress_bar
from tocsin.commands.file_options import with_file_options
from tocsin.commands.options import Changes, Config, Detector, Files, parse_changes


@with_file_options
def train(
    files: Files,
    file_options: FileOptions,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the model to.")],
    detector: Detector = None,
    preset: Annotated[str, typer.Option(metavar="NAME", help="default, or paper for the published size.")] = "default",
    changes: Changes = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Training steps. Default: in proportion to the data.")
    ] = None,
    config: Config = None,
) -> None:
    """Fit a model on files. It needs no labels."""
    from detectors.registry import settings_of
    from stream import replay as offline
    from stream.files.reader import read
    from stream.settings import load_settings

    settings = load_settings(config, detector=detector)
    detector_settings = settings_of(settings.detector, parse_changes(changes), preset)
    _check_destination(out)
    with progress_bar("reading") as on_progress:
        histories = offline.histories(read(files, file_options, note, on_progress), settings)

    from trainer.fit import fit, starting_point
    from trainer.judge import alerts_worse

    start = starting_point(settings.detector, detector_settings)
    with progress_bar("training") as on_progress:
        model = fit(
            histories,
            settings.detector,
            detector_settings,
            start=start,
            seed=seed,
            steps=steps,
            on_progress=on_progress,
            device=settings.device,
        )
    kept = "Training did not clearly beat the shipped weights on held-out data"
    if start and model.weights_file != start.weights_file:
        with progress_bar("judging"):
            fault = alerts_worse(settings, histories, model, start, seed)
        if fault:
            model, kept = model.with_weights_of(start), f"On held-out data, the trained model was worse: {fault}"
    model.save(out)
    used = model.manifest.trained_on
    assert used is not None
    if used.series < len(histories):
        note(f"{len(histories) - used.series:,} series were too short and were left out.")
    if start and model.weights_file == start.weights_file:
        note(f"{kept}. So the model keeps the shipped weights.")
    origin = start.name if start else "nothing"
    print(f"Trained {settings.detector} from {origin} on {used.samples:,} samples of {used.series:,} series: {out}")


def _check_destination(out: Path) -> None:
    """Before the training, not after it."""
    import os

    nearest = next(folder for folder in (out.absolute(), *out.absolute().parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise TocsinError(f"cannot write the model to {out}: {nearest} is not a writable folder")
