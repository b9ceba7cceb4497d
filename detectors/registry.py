"""The detectors by name. Their halves are imported on demand, so that only those who need torch pay for it."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from detectors.errors import NEEDS_TORCH, TocsinError

if TYPE_CHECKING:
    from detectors.base import Arrays
    from detectors.model import Model


DEFAULT_DETECTOR = "cs-lstm"
SHIPPED_FOLDER = Path(__file__).parent / "shipped"


class Entry(NamedTuple):
    settings: str  # a frozen msgspec.Struct whose defaults are the default preset; `PRESETS` on it names the others
    scorer: str
    state: str  # what checkpoints call the scorer's tables
    network: str
    slow: bool = False  # its series get a queue of their own
    on_cpu: str | None = None  # the same network without torch, made from its settings and weights


DETECTORS = {
    "cs-lstm": Entry(
        "detectors.cs_lstm.settings:Settings",
        "detectors.cs_lstm.scorer:CsLstmScorer",
        "cs-lstm",
        "detectors.cs_lstm.network:CsLstm",
        on_cpu="detectors.cs_lstm.on_cpu:OnCpu",
    ),
    "curriculum": Entry(
        "detectors.diffusion.settings:CurriculumSettings",
        "detectors.diffusion.scorer:DiffusionScorer",
        "diffusion",
        "detectors.diffusion.curriculum:Curriculum",
        slow=True,
    ),
    "tfcid": Entry(
        "detectors.diffusion.settings:TfcidSettings",
        "detectors.diffusion.scorer:DiffusionScorer",
        "diffusion",
        "detectors.diffusion.tfcid:Tfcid",
        slow=True,
    ),
}


def entry(detector: str) -> Entry:
    if detector not in DETECTORS:
        raise TocsinError(f"unknown detector {detector!r}; choose from {', '.join(DETECTORS)}")
    return DETECTORS[detector]


def check_installed(detector: str) -> None:
    """Before a series is given to it. The demo's install has no torch."""
    if entry(detector).on_cpu is None and not find_spec("torch"):
        raise TocsinError(f"{detector} {NEEDS_TORCH}")


def scorer_class(detector: str) -> Any:
    return resolve_name(entry(detector).scorer)


def network_class(detector: str) -> Any:
    return resolve_name(entry(detector).network)


def settings_of(detector: str, values: dict[str, Any], preset: str = "default") -> Any:
    """A detector's checked settings: a preset with `values` on top. Values may be text, as from the command line."""
    import msgspec

    settings_class = resolve_name(entry(detector).settings)
    presets = {"default": {}, **settings_class.PRESETS}
    if preset not in presets:
        raise TocsinError(f"{detector} has no preset {preset!r}; choose from {', '.join(presets)}")
    try:
        return msgspec.convert({**presets[preset], **values}, settings_class, strict=False)
    except msgspec.ValidationError as error:
        known = ", ".join(settings_class.__struct_fields__)
        raise TocsinError(f"bad setting for {detector}: {error}. Its settings are {known}") from None


def built[Built](model: Model, build: Callable[[Any, Arrays], Built]) -> Built:
    """What `build` makes of the model's settings and weights. A model that does not suit it is refused by name."""
    from detectors.model import ModelError

    detector, weights = model.manifest.detector, model.weights()
    try:
        return build(settings_of(detector, model.manifest.settings), weights)
    except (TocsinError, RuntimeError) as error:
        raise ModelError(f"model {model.name} does not fit {detector}: {' '.join(str(error).split())}") from None


@cache
def shipped_model(detector: str) -> Model:
    from detectors.model import Model

    entry(detector)
    return Model.load(SHIPPED_FOLDER / detector, f"{detector}@shipped")


def with_settings(model: Model, changes: dict[str, Any]) -> Model:
    """The model with other scoring settings, such as solver steps."""
    import msgspec

    detector = model.manifest.detector
    settings = settings_of(detector, {**model.manifest.settings, **changes})
    if fixed := sorted(set(changes) - set(settings.SCORING)):
        allowed = ", ".join(settings.SCORING) or "none"
        raise TocsinError(
            f"changing {', '.join(fixed)} needs `tocsin train`; {detector}'s scoring settings are: {allowed}"
        )
    return model.with_manifest(settings=msgspec.to_builtins(settings))
