"""The torch half of a detector, and the one place that turns a model file into one."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from detectors.base import Arrays, History
from detectors.errors import TocsinError
from detectors.model import Model, ModelError
from detectors.registry import entry, network_class, settings_of

Tensors = dict[str, torch.Tensor]
# Enough for every group of a deployment to stay loaded across a promotion.
LOADED_NETWORKS = 64


class Lessons(Protocol):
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
        # `lessons` fills this in when the trained weights will suit only series with these channels.
        self.channels: list[str] = []

    @abstractmethod
    def infer(self, inputs: Tensors) -> Tensors:
        """Answer one batch from the detector's scorer."""

    @abstractmethod
    def lessons(self, histories: Sequence[History], disturbed: Sequence[History]) -> Lessons:
        """`disturbed` is `histories` with incidents planted in it: what a network may be shown, but never taught."""

    @abstractmethod
    def loss(self, batch: Tensors, progress: float) -> torch.Tensor:
        """What training minimises. In eval mode, a measure of fit that compares between models of one detector."""

    @abstractmethod
    def recipe(self, samples: int, pretrained: bool) -> Recipe:
        """How long and how fast to train on this many samples."""


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def to_tensors(arrays: Arrays, device: torch.device) -> Tensors:
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    if device.type == "cuda":
        return {name: tensor.pin_memory().to(device, non_blocking=True) for name, tensor in tensors.items()}
    return tensors


def load_network(model: Model) -> Network:
    """Build the model's network on the CPU, or refuse the model by name."""
    detector = model.manifest.detector
    weights = model.weights()
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise ModelError(f"model {model.name} has weights that are not finite")
    try:
        network = network_class(detector)(settings_of(detector, model.manifest.settings))
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except (TocsinError, RuntimeError) as error:
        raise ModelError(f"model {model.name} does not fit {detector}: {' '.join(str(error).split())}") from None
    return network.eval()


@contextmanager
def _one_thread() -> Iterator[None]:
    """A fast network's steps are so short that more threads would mostly wait for each other, at full load."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Runner:
    """An `Infer` that runs networks in this process."""

    def __init__(self, device: torch.device | None = None) -> None:
        self.device = device or best_device()
        self._networks: OrderedDict[int, Network] = OrderedDict()

    def network(self, model: Model) -> Network:
        if model.fingerprint not in self._networks:
            self._networks[model.fingerprint] = load_network(model).to(self.device)
            if len(self._networks) > LOADED_NETWORKS:
                self._networks.popitem(last=False)
        self._networks.move_to_end(model.fingerprint)
        return self._networks[model.fingerprint]

    def __call__(self, model: Model, inputs: Arrays) -> Arrays:
        network = self.network(model)
        with torch.inference_mode(), nullcontext() if entry(model.manifest.detector).slow else _one_thread():
            outputs = network.infer(to_tensors(inputs, self.device))
        return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}
