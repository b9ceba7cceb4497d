"""Runs a network over many windows in batches that suit the device."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

from detectors.baseline.slots import BANK
from detectors.errors import TocsinError
from detectors.network import Tensors

# A CPU is fastest while a batch's activations stay in its cache; a GPU wants far more at once.
CPU_ACTIVATIONS = 2**19
GPU_ACTIVATIONS = 2**27
WARM_UP_RUNS = 2


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Tensors
    outputs: Tensors


class Batcher:
    """Calls `impute` on slices of the windows, and for good on smaller ones after the device runs out of memory."""

    def __init__(self, impute: Callable[[Tensors], Tensors]) -> None:
        self.impute = impute
        self.most_windows = 4096
        self._graphs: dict[tuple[int, int], _Graph] = {}

    def __call__(self, inputs: Tensors, activations_per_window: int) -> Tensors:
        on_gpu, total = inputs["seed"].is_cuda, len(inputs["seed"])
        suited = max((GPU_ACTIVATIONS if on_gpu else CPU_ACTIVATIONS) // activations_per_window, 1)
        parts, done = [], 0
        while done < total:
            size = min(1 << (suited.bit_length() - 1), self.most_windows, total - done)
            batch = {name: tensor[done : done + size] for name, tensor in inputs.items()}
            try:
                parts.append(self._replay(batch) if on_gpu else self.impute(batch))
                done += size
                continue
            except torch.OutOfMemoryError:
                if self.most_windows == 1:
                    raise TocsinError("one window does not fit in the GPU: lower `samples` or `width`") from None
            # Outside the handler, whose traceback keeps the failed batch's tensors alive.
            self.most_windows = max(_power_of_two(size) // 2, 1)
            self._graphs.clear()
            torch.cuda.empty_cache()
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _replay(self, batch: Tensors) -> Tensors:
        """One kernel launch for the whole sampler, from a CUDA graph of the next larger shape."""
        windows, slots = len(batch["seed"]), batch["cells"].shape[-1]
        shape = padded_shape(windows, slots, self.most_windows)
        padded = pad(batch, *shape)
        if shape not in self._graphs:
            self._graphs[shape] = self._capture(padded)
        graph, inputs, outputs = self._graphs[shape]
        for name, tensor in padded.items():
            inputs[name].copy_(tensor)
        graph.replay()
        return {name: tensor.clone() for name, tensor in unpad(outputs, windows, slots).items()}

    def _capture(self, inputs: Tensors) -> _Graph:
        with torch.cuda.device(inputs["seed"].device):
            # Libraries set themselves up on first use, which a capture does not allow.
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_RUNS):
                    self.impute(inputs)
            torch.cuda.current_stream().wait_stream(stream)
            # Graphs run one at a time and their outputs are copied at once, so they can share their memory.
            pool = next((known.graph.pool() for known in self._graphs.values()), None)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool):
                outputs = self.impute(inputs)
        return _Graph(graph, inputs, outputs)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def padded_shape(windows: int, slots: int, most_windows: int) -> tuple[int, int]:
    return min(max(_power_of_two(windows), 8), most_windows), min(-(-slots // 16) * 16, BANK)


def pad(batch: Tensors, windows: int, slots: int) -> Tensors:
    """More windows and slots, in which nothing was observed."""
    more_windows, more_slots = windows - len(batch["seed"]), slots - batch["cells"].shape[-1]
    value = functional.pad(batch["cells"][:, :1], (0, more_slots, 0, 0, 0, 0, 0, more_windows), value=torch.nan)
    guesses = functional.pad(batch["cells"][:, 1:], (0, more_slots, 0, 0, 0, 0, 0, more_windows))
    return {
        "cells": torch.cat([value, guesses], 1),
        "traits": functional.pad(batch["traits"], (0, 0, 0, more_slots, 0, more_windows)),
        "seed": functional.pad(batch["seed"], (0, more_windows)),
    }


def unpad(outputs: Tensors, windows: int, slots: int) -> Tensors:
    return {
        name: tensor[:windows] if name == "disagreement" else tensor[:windows, ..., :slots]
        for name, tensor in outputs.items()
    }
