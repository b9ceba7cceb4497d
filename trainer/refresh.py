"""A round of retraining for one group, and a schedule of rounds."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
import structlog
from msgspec.structs import replace

from detectors.base import History
from detectors.errors import TocsinError
from detectors.model import Model, ModelError
from detectors.registry import settings_of, shipped_model
from detectors.runner import Runner
from stream.settings import Settings
from stream.store import ModelStore, Verdict, check_detector
from trainer.feedback import as_told, mistakes, without_faults
from trainer.fit import fit, starting_point
from trainer.history import recent_history
from trainer.judge import Trial

RETRY_S = 600
PROGRESS_EVERY_S = 10

log = structlog.get_logger()


def refresh(
    settings: Settings, group: str, *, seed: int | None = None, steps: int | None = None
) -> tuple[str, Verdict]:
    """Train a candidate, store it with its verdict, and promote it if it won. Returns its name and the verdict."""
    settings, stretches = as_told(settings)
    store, detector = ModelStore(settings.model_store), settings.rules().groups()[group]
    rng = np.random.default_rng(seed)
    live = _serving(store, group, detector)
    histories = [without_faults(history, stretches) for history in recent_history(settings, group, rng)]
    trial = Trial(settings, histories, live, runner := Runner(settings.device), rng)
    log.info("training", group=group, live=live.name, series=len(trial.training))
    candidate = _fine_tune(live, detector, trial.training, int(rng.integers(2**31)), steps, settings.device)
    log.info("judging", group=group)
    verdict = trial.judge(candidate)
    if verdict.won and stretches:
        judged = recent_history(settings, group, rng, only=stretches)
        old, new = (mistakes(settings, judged, stretches, model, runner) for model in (live, candidate))
        if new > old:
            worse = f"it goes against {new} alerts that people have judged, and the live model against {old}"
            verdict = replace(verdict, won=False, reason=f"{verdict.reason}, but {worse}")
    if verdict.won and _serving(store, group, detector).name != live.name:
        verdict = replace(verdict, won=False, reason=f"{verdict.reason}, but the live model has changed meanwhile")
    name = store.add(group, candidate, verdict, origin="refresh")
    if verdict.won:
        store.promote(group, name)
    store.prune(group, settings.keep_models)
    return name, verdict


def _serving(store: ModelStore, group: str, detector: str) -> Model:
    """The latest promoted model that instances would not have refused."""
    for name in store.promotions().get(group, []):
        try:
            model = store.load(name)
            check_detector(model, group, detector)
            Runner("cpu").load(model)
            return model
        except ModelError as error:
            log.warning("passed over a promoted model", model=name, cause=str(error))
    return shipped_model(detector)


def _fine_tune(
    live: Model, detector: str, histories: list[History], seed: int, steps: int | None, device: str
) -> Model:
    is_shipped = live.name.endswith("@shipped")
    settings = settings_of(detector, {} if is_shipped else live.manifest.settings)
    start = starting_point(detector, settings) if is_shipped else live
    logged_at = time.monotonic()

    def log_progress(done: float) -> None:
        nonlocal logged_at
        if time.monotonic() - logged_at > PROGRESS_EVERY_S:
            logged_at = time.monotonic()
            log.info("training", done=f"{done:.0%}")

    return fit(
        histories, detector, settings, start=start, seed=seed, steps=steps, on_progress=log_progress, device=device
    )


def attempt(round_of: Callable[[str], None], group: str) -> bool:
    """Whether the group's round went well. Whatever went wrong is logged, and stops no other round."""
    try:
        round_of(group)
    except TocsinError as error:
        log.error("refresh failed", group=group, cause=str(error))
        return False
    except Exception:
        log.exception("refresh failed", group=group)
        return False
    return True


def on_schedule(round_of: Callable[[str], None], groups: Callable[[], Iterable[str]], every_s: float) -> None:
    """For ever, starting now. A group whose round failed is tried again sooner. Rules may bring new groups."""
    due_s = dict.fromkeys(groups(), time.monotonic())
    while True:
        group = min(due_s, key=due_s.__getitem__)
        time.sleep(max(due_s[group] - time.monotonic(), 0))
        started_s = time.monotonic()
        due_s[group] = started_s + (every_s if attempt(round_of, group) else min(every_s, RETRY_S))
        with suppress(TocsinError):  # the round has said so
            due_s = {group: due_s.get(group, started_s) for group in groups()}
