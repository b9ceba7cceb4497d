"""The torch half of a detector."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from detectors.base import Arrays, History
from detectors.model import Model
from detectors.registry import built, network_class
from detectors.runner import gpu_count

Tensors = dict[str, torch.Tensor]


class Dataset(Protocol):
    """Training examples. The latest part of each history is held out, for early stopping."""

    def draw(self, rng: np.random.Generator, held_out: bool, progress: float) -> Arrays:
        """One batch. `progress` runs from 0 to 1 over the training, and is 1 for held-out batches."""


class Recipe(NamedTuple):
    steps: int
    learning_rate: float
    patience_from: float = 0.0  # the progress before which held-out loss neither stops training nor picks weights
    least_gain: float = 0.0  # in held-out loss, for new weights to replace the starting ones


class Network(torch.nn.Module, ABC):
    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.settings = settings
        # `dataset` fills this in when the trained weights will suit only series with these channels.
        self.channels: list[str] = []

    @abstractmethod
    def infer(self, inputs: Tensors) -> Tensors:
        """Answer one batch from the detector's scorer."""

    @abstractmethod
    def dataset(self, histories: Sequence[History], disturbed: Sequence[History]) -> Dataset:
        """`disturbed` is `histories` with incidents planted in it: what a network may be shown, but never taught."""

    @abstractmethod
    def loss(self, batch: Tensors, progress: float) -> torch.Tensor:
        """What training minimises. In eval mode, a measure of fit that compares between models of one detector."""

    @abstractmethod
    def recipe(self, samples: int, pretrained: bool) -> Recipe:
        """How long and how fast to train on this many samples."""


def best_device(device: str = "auto") -> torch.device:
    return torch.device("cuda" if gpu_count(device) else "cpu")


@contextmanager
def without_tf32() -> Iterator[None]:
    """cuDNN would round to 10 bits, differently for each size of batch."""
    backends: Any = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def to_tensors(arrays: Arrays, device: torch.device) -> Tensors:
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    if device.type == "cuda":
        return {name: tensor.pin_memory().to(device, non_blocking=True) for name, tensor in tensors.items()}
    return tensors


def load_network(model: Model) -> Network:
    """Build the model's network on the CPU, or refuse the model by name."""

    def build(settings: Any, weights: Arrays) -> Network:
        network = network_class(model.manifest.detector)(settings)
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return network.eval()

    return built(model, build)


def answer(network: Network, device: str, inputs: Arrays) -> Arrays:
    with torch.inference_mode(), without_tf32():
        outputs = network.infer(to_tensors(inputs, torch.device(device)))
    return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}
