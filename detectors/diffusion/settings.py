"""The settings of both diffusion detectors. docs/diffusion.md explains each."""

from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta

MAX_WINDOW = 128
NOISE_LEVELS = {"cosine": 1000, "quadratic": 50}

Length = Annotated[int, Meta(ge=1, le=MAX_WINDOW)]
Size = Annotated[int, Meta(ge=1, le=1024)]
Depth = Annotated[int, Meta(ge=1, le=32)]
Share = Annotated[float, Meta(ge=0, le=1)]
Weight = Annotated[float, Meta(ge=0, le=100)]


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    SCORING: ClassVar[tuple[str, ...]] = ("sampler", "steps", "samples", "start", "hop", "gpu_precision")

    window: Annotated[int, Meta(ge=2, le=MAX_WINDOW)] = 32
    block: Length = 4
    hop: Length = 8
    channel_masks: bool = True
    guided: bool = True

    width: Size = 64
    depth: Depth = 2
    heads: Depth = 2
    feed_forward: Size = 128

    schedule: Literal["cosine", "quadratic"] = "cosine"
    sampler: Literal["dpm++", "ddim", "ddpm"] = "dpm++"
    steps: Annotated[int, Meta(ge=1)] = 1
    samples: Annotated[int, Meta(ge=1, le=64)] = 1
    start: Literal["zeros", "noise"] = "zeros"
    gpu_precision: Literal["float16", "float32"] = "float32"

    batch: Size = 32
    training_steps: Annotated[int, Meta(ge=1)] = 2000
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 3e-3
    noisiest_share: Share = 0.5
    robust_from: Annotated[float, Meta(gt=0)] = 0.5

    def __post_init__(self) -> None:
        if self.hop + self.block > self.window:
            raise ValueError("`window` must be at least `hop` + `block`")
        if self.width % (2 * self.heads):
            raise ValueError("`width` must be a multiple of twice `heads`")
        if self.steps > NOISE_LEVELS[self.schedule]:
            raise ValueError(f"`steps` must be at most {NOISE_LEVELS[self.schedule]} on the {self.schedule} schedule")
        if self.samples > 1 and self.start == "zeros":
            raise ValueError("several `samples` need `start=noise`")

    @property
    def look_ahead(self) -> int:
        """A window judges `hop` samples, the last of which has one block after it."""
        return self.hop + self.block - 1


_PAPERS: dict[str, Any] = {"window": 100, "block": 10, "hop": 10, "channel_masks": False, "guided": False, "heads": 8}
_PAPERS |= {"start": "noise", "batch": 64, "training_steps": 100_000, "learning_rate": 1e-4}
_PAPERS |= {"noisiest_share": 0, "robust_from": 1000}


class CurriculumSettings(Settings, frozen=True, kw_only=True):
    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": _PAPERS
        | {"width": 256, "depth": 8, "feed_forward": 1024, "steps": 25, "samples": 8}
        | {"curriculum_share": 2 / 3, "scattered_share": 0.5}
    }
    TINY: ClassVar[dict[str, Any]] = {"width": 16, "depth": 1, "feed_forward": 16, "batch": 8, "training_steps": 30}

    curriculum_share: Annotated[float, Meta(ge=0, le=0.9)] = 0.2
    scattered_share: Share = 0.1
    velocity_weight: Weight = 0.1
    acceleration_weight: Weight = 0.05


class TfcidSettings(Settings, frozen=True, kw_only=True):
    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": _PAPERS
        | {"width": 128, "depth": 4, "feed_forward": 64, "sampler": "ddpm", "steps": 50}
        | {"unconditional": True, "frequency_layers": 3, "adversarial_weight": 1}
    }
    TINY: ClassVar[dict[str, Any]] = {"width": 8, "feed_forward": 8, "batch": 8, "training_steps": 30}

    window: Annotated[int, Meta(ge=2, le=MAX_WINDOW)] = 16
    width: Size = 16
    depth: Depth = 1
    heads: Depth = 1
    feed_forward: Size = 32
    schedule: Literal["cosine", "quadratic"] = "quadratic"
    batch: Size = 16
    training_steps: Annotated[int, Meta(ge=1)] = 1200

    unconditional: bool = False
    frequency_layers: Annotated[int, Meta(ge=0, le=32)] = 1
    masked_frequencies: Share = 0.3
    adversarial_weight: Weight = 0.0
