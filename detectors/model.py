"""The model file: a folder with safetensors weights and a JSON manifest."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from detectors.errors import TocsinError

FORMAT_VERSION = 2
MANIFEST_FILE = "manifest.json"
WEIGHTS_FILE = "weights.safetensors"


class ModelError(TocsinError):
    """A model that cannot be used."""


class TrainingRange(msgspec.Struct, frozen=True):
    first_ms: int
    last_ms: int
    series: int
    samples: int


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    detector: str
    settings: dict[str, Any]
    channels: list[str] = []  # empty when the model fits any series
    trained_on: TrainingRange | None = None  # none for generated series
    checksum: str  # SHA-256 of the weights file


class _Version(msgspec.Struct):
    format_version: int


@dataclass(frozen=True, eq=False)
class Model:
    name: str  # what score events call it
    manifest: Manifest
    weights_file: bytes

    @classmethod
    def build(cls, name: str, weights: dict[str, np.ndarray], **manifest: Any) -> Model:
        weights_file = safetensors.numpy.save(weights)
        return cls(name, Manifest(checksum=hashlib.sha256(weights_file).hexdigest(), **manifest), weights_file)

    @classmethod
    def parse(cls, name: str, manifest_file: bytes, weights_file: bytes) -> Model:
        try:
            version = msgspec.json.decode(manifest_file, type=_Version).format_version
            if version > FORMAT_VERSION:
                raise ModelError(f"model {name} has format {version}; this tocsin reads up to {FORMAT_VERSION}")
            manifest = msgspec.json.decode(manifest_file, type=Manifest)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ModelError(f"model {name} has a damaged {MANIFEST_FILE}: {error}") from None
        if hashlib.sha256(weights_file).hexdigest() != manifest.checksum:
            raise ModelError(f"model {name} is corrupt or truncated: {WEIGHTS_FILE} does not match its checksum")
        model = cls(name, manifest, weights_file)
        return _from_1(model) if version == 1 else model

    @classmethod
    def load(cls, folder: Path, name: str | None = None) -> Model:
        try:
            files = (folder / MANIFEST_FILE).read_bytes(), (folder / WEIGHTS_FILE).read_bytes()
        except OSError as error:
            raise ModelError(f"{folder} is not a model: {error.filename}: {error.strerror}") from None
        return cls.parse(name or folder.resolve().name, *files)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for file, content in self.files().items():
            (folder / file).write_bytes(content)

    def files(self) -> dict[str, bytes]:
        """The folder's content. The manifest comes last: written in this order, its presence means a whole model."""
        manifest_file = msgspec.json.format(msgspec.json.encode(self.manifest)) + b"\n"
        return {WEIGHTS_FILE: self.weights_file, MANIFEST_FILE: manifest_file}

    def with_manifest(self, **changes: Any) -> Model:
        return Model(self.name, msgspec.structs.replace(self.manifest, **changes), self.weights_file)

    def with_weights_of(self, other: Model) -> Model:
        return Model(
            self.name, msgspec.structs.replace(self.manifest, checksum=other.manifest.checksum), other.weights_file
        )

    def weights(self) -> dict[str, np.ndarray]:
        try:
            weights = safetensors.numpy.load(self.weights_file)
        except safetensors.SafetensorError as error:
            raise ModelError(f"model {self.name} has a damaged {WEIGHTS_FILE}: {error}") from None
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise ModelError(f"model {self.name} has weights that are not finite")
        return weights

    @cached_property
    def fingerprint(self) -> int:
        """Equal for models that compute the same thing; positive, and fits an int64."""
        manifest = self.manifest
        identity = msgspec.json.encode([manifest.checksum, manifest.detector, manifest.settings], order="sorted")
        return int.from_bytes(hashlib.sha256(identity).digest()[:7]) + 1


def _from_1(model: Model) -> Model:
    """Its network is kept. What it held for scoring, each series now learns for itself."""
    manifest = msgspec.structs.asdict(model.manifest)
    del manifest["format_version"], manifest["checksum"]
    scoring = ("score", "persistence", "novelty", "disagreement_weight", "norms", "series_seed", "usual_disagreement")
    manifest["settings"] = {name: value for name, value in model.manifest.settings.items() if name not in scoring}
    weights = {name: array for name, array in model.weights().items() if name not in scoring}
    return Model.build(model.name, weights, **manifest)
