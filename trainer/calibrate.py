"""Measuring the tail of a model's evidence, from which every series' threshold starts."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from detectors.base import Frame, History, Infer, Names
from detectors.errors import TocsinError
from detectors.model import Calibration, Model
from detectors.registry import entry, scorer_class, settings_of, shipped_model
from detectors.runner import Runner
from stream.engine.engine import batches
from stream.engine.thresholds import STRETCH, TAIL_SHARE
from trainer.sources import generated

MAX_SERIES = 200
MAX_CELLS, MAX_SLOW_CELLS = 2_000_000, 400_000
# What the shipped calibration counts for, in peaks, beside a short history's own.
PRIOR_PEAKS = 30
# Even heavy-tailed noise stays below this; a wider tail is made of incidents.
MAX_SCALE_PER_LEVEL = 0.3
# In a short history, one peak this far above the rest would be the whole tail.
WILD_RATIO = 8.0


def scoring_settings(model: Model) -> dict[str, Any]:
    settings = settings_of(model.manifest.detector, model.manifest.settings)
    return {name: msgspec.to_builtins(getattr(settings, name)) for name in settings.SCORING}


def _peaks(model: Model, history: History, infer: Infer) -> np.ndarray:
    rows, width = history.values.shape
    scorer = scorer_class(model.manifest.detector)(Names([history.key], list(history.channels)), infer)
    frame = Frame(
        series=np.zeros(rows, np.int32),
        time_ms=history.time_ms,
        active=np.ones(rows, bool),
        first_cell=np.arange(rows + 1) * width,
        channel=np.tile(np.arange(width, dtype=np.int32), rows),
        value=np.where(np.isfinite(history.values), history.values, np.nan).ravel(),
    )
    verdicts = [scorer.score(batch, model) for batch in batches(frame)] + [scorer.flush(frame.series[:1], model)]
    evidence = np.concatenate([part.evidence for part in verdicts if part is not None])
    evidence = evidence[~np.isnan(evidence)]
    return evidence[len(evidence) % STRETCH :].reshape(-1, STRETCH).max(1)


def _tail(model: Model, histories: Sequence[History]) -> tuple[float, float, int]:
    """The level and scale of a typical series, and the number of peaks behind them."""
    chosen = histories[:: -(-len(histories) // MAX_SERIES)]
    cells = (MAX_SLOW_CELLS if entry(model.manifest.detector).slow else MAX_CELLS) // len(chosen)
    infer, tails, count = Runner(), [], 0
    for history in chosen:
        rows = max(cells // len(history.channels), 1000)
        latest = history._replace(time_ms=history.time_ms[-rows:], values=history.values[-rows:])
        peaks = np.sort(_peaks(model, latest, infer))
        if len(peaks) > 1 and peaks[-1] > WILD_RATIO * peaks[-2]:
            peaks = peaks[:-1]
        if len(peaks):
            # Two quantiles rather than a mean, which the incidents in a history would raise.
            level, further = np.quantile(peaks, [1 - TAIL_SHARE, 1 - TAIL_SHARE / 4])
            scale = min((further - level) / np.log(4), MAX_SCALE_PER_LEVEL * level)
            tails.append((level, scale, np.log(len(history.channels))))
            count += len(peaks)
    if not tails:
        raise TocsinError("no series is long enough to calibrate on")
    levels, scales, log_widths = np.array(tails).T
    scale = float(np.median(scales))
    if not model.manifest.channels:
        # The engine adds this back for each series' own number of channels.
        levels = np.maximum(levels - scale * log_widths, levels / 4)
    return float(np.median(levels)), scale, count


def calibrate(model: Model, histories: Sequence[History], *, lean_on_shipped: bool = True) -> Model:
    """A short or perfectly still history says little about a tail, so the shipped calibration has a say."""
    level, scale, count = _tail(model, histories)
    if lean_on_shipped:
        shipped, weight = shipped_model(model.manifest.detector).manifest.calibration, count / (count + PRIOR_PEAKS)
        # The shipped level is that of one channel, and the engine adds nothing to a model of one series.
        prior = shipped.level + shipped.scale * math.log(max(len(model.manifest.channels), 1))
        level = max(weight * level + (1 - weight) * prior, shipped.level / 2)
        scale = max(weight * scale + (1 - weight) * shipped.scale, shipped.scale / 2)
    return model.with_manifest(calibration=Calibration(round(level, 4), round(scale, 4), scoring_settings(model)))


def with_settings(model: Model, changes: dict[str, Any]) -> Model:
    """The model with other scoring settings, such as solver steps, and a calibration that fits them.

    Its training data is not at hand. So the old and the new settings are measured on the same generated series, and the
    calibration is moved by their ratio.
    """
    detector, calibration = model.manifest.detector, model.manifest.calibration
    settings = settings_of(detector, {**model.manifest.settings, **changes})
    if fixed := sorted(set(changes) - set(settings.SCORING)):
        allowed = ", ".join(settings.SCORING) or "none"
        raise TocsinError(
            f"changing {', '.join(fixed)} needs `tocsin train`; {detector}'s scoring settings are: {allowed}"
        )
    changed = model.with_manifest(settings=msgspec.to_builtins(settings))
    if scoring_settings(changed) == calibration.settings:
        return changed
    probes = generated(detector, np.random.default_rng(0), series=4, rows=1200, channels=model.manifest.channels)
    old_level, old_scale, _ = _tail(
        model.with_manifest(settings={**model.manifest.settings, **calibration.settings}), probes
    )
    new_level, new_scale, _ = _tail(changed, probes)
    # The scale alone is too noisy to compare on so few peaks.
    ratio = (new_level + new_scale) / (old_level + old_scale)
    moved = Calibration(calibration.level * ratio, calibration.scale * ratio, scoring_settings(changed))
    return changed.with_manifest(calibration=moved)
