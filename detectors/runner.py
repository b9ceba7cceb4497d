"""Runs networks in this process. It imports torch, which takes seconds, only for those that need it."""

import ctypes
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name

from detectors.base import Arrays
from detectors.errors import TocsinError
from detectors.model import Model
from detectors.registry import DETECTORS, built

# Enough for every group of a deployment to stay loaded across a promotion.
LOADED_NETWORKS = 64


def has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def check_device(device: str) -> None:
    """As far as can be told without torch."""
    if device == "cuda" and not has_cuda_driver():
        raise TocsinError("device is cuda, and this machine has no NVIDIA driver")


def gpu_count(device: str = "auto") -> int:
    """How many GPUs the `device` setting lets us use."""
    check_device(device)
    if device == "cpu" or not has_cuda_driver():
        return 0
    import torch

    if device == "cuda" and not torch.cuda.is_available():
        raise TocsinError("device is cuda, and torch finds no GPU")
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


class Runner:
    """An `Infer`."""

    def __init__(self, device: str = "auto") -> None:
        """`device` is a value of that setting, or one GPU such as `cuda:1`."""
        self.device = device if ":" in device else "cuda" if gpu_count(device) else "cpu"
        self._networks: OrderedDict[int, Callable[[Arrays], Arrays]] = OrderedDict()

    def __call__(self, model: Model, inputs: Arrays) -> Arrays:
        return self.load(model)(inputs)

    def load(self, model: Model) -> Callable[[Arrays], Arrays]:
        """The model's network, or a ModelError."""
        if model.fingerprint not in self._networks:
            self._networks[model.fingerprint] = self._build(model)
            if len(self._networks) > LOADED_NETWORKS:
                self._networks.popitem(last=False)
        self._networks.move_to_end(model.fingerprint)
        return self._networks[model.fingerprint]

    def _build(self, model: Model) -> Callable[[Arrays], Arrays]:
        known = DETECTORS.get(model.manifest.detector)
        if self.device == "cpu" and known and known.on_cpu:
            return built(model, resolve_name(known.on_cpu))
        from detectors.network import answer, load_network

        return partial(answer, load_network(model).to(self.device), self.device)
