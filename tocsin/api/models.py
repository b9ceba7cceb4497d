"""The model that a user asks for by its folder, or by changes to a detector's settings."""

from pathlib import Path
from typing import Any

from detectors.errors import TocsinError
lazy from detectors.model import Model
lazy from detectors.registry import shipped_model, with_settings
lazy from stream.settings import Settings


def choose_model(
    settings: Settings, folder: Path | None, detector: str | None, changes: dict[str, Any]
) -> Model | None:
    """The model for all series, or None to let the rules choose."""
    if folder is None and not changes:
        return None
    if folder is None:
        return with_settings(shipped_model(settings.detector), changes)
    model = Model.load(folder)
    if detector not in (None, model.manifest.detector):
        raise TocsinError(f"{folder} is a {model.manifest.detector} model, not {detector}")
    return with_settings(model, changes)
