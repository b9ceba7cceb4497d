"""The one training loop: for shipped weights, for users' files and for refreshes."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
import torch

from detectors.base import History
from detectors.errors import TocsinError
from detectors.model import Model, TrainingRange
from detectors.network import Network, Tensors, best_device, load_network, to_tensors
from detectors.registry import network_class, shipped_model
from stream.samples import describe, parse_key
from trainer.incidents import plant

MIN_ROWS = 150
HELD_OUT_BATCHES = 12
CHECKS = 16
# Checks without a better held-out loss, after which training stops.
PATIENCE = 6
WARM_UP_SHARE = 0.03


def usable(histories: Sequence[History]) -> list[History]:
    """The series that can be learned from; an error that says what is wrong if there is none."""
    if not histories:
        raise TocsinError("there are no samples to learn from")
    counts = [int(np.isfinite(history.values).sum(0).max()) for history in histories]
    long_enough = [history for history, count in zip(histories, counts, strict=True) if count >= MIN_ROWS]
    if not long_enough:
        longest = parse_key(histories[int(np.argmax(counts))].key)
        raise TocsinError(
            f"training needs a series with at least {MIN_ROWS} values; "
            f"the longest, {describe(longest.name, longest.labels)}, has {max(counts)}"
        )
    return long_enough


def starting_point(detector: str, settings: Any) -> Model | None:
    """The shipped model, if its weights fit these settings."""
    shipped = shipped_model(detector)
    shapes = {name: tuple(tensor.shape) for name, tensor in network_class(detector)(settings).state_dict().items()}
    return shipped if shapes == {name: array.shape for name, array in shipped.weights().items()} else None


def _held_out_loss(network: Network, batches: list[Tensors]) -> float:
    network.eval()
    with torch.no_grad():
        return float(np.mean([network.loss(batch, 1.0).item() for batch in batches]))


@contextmanager
def _repeatable(device: torch.device) -> Iterator[None]:
    """With several threads, the gradient of an indexing is otherwise summed in any order."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(before or device.type == "cpu")
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


def fit(
    histories: Sequence[History],
    detector: str,
    settings: Any,
    *,
    start: Model | None,
    seed: int = 0,
    steps: int | None = None,
    on_progress: Callable[[float], None] | None = None,
    for_shipping: bool = False,
    device: str = "auto",
) -> Model:
    """Train from `start`, or from nothing. The result has the best held-out loss seen, which may be that of `start`."""
    with _repeatable(chosen := best_device(device)):
        return _fit(usable(histories), detector, settings, start, seed, steps, on_progress, for_shipping, chosen)


def _fit(
    histories: list[History],
    detector: str,
    settings: Any,
    start: Model | None,
    seed: int,
    steps: int | None,
    on_progress: Callable[[float], None] | None,
    for_shipping: bool,
    device: torch.device,
) -> Model:
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    network: Network = network_class(detector)(settings)
    if start is not None:
        network.load_state_dict(load_network(start).state_dict())
    dataset = network.dataset(histories, [plant(history, rng)[0] for history in histories])
    network.to(device)
    held_out = [to_tensors(dataset.draw(rng, True, 1.0), device) for _ in range(HELD_OUT_BATCHES)]
    recipe = network.recipe(sum(history.values.size for history in histories), start is not None)
    steps = steps or recipe.steps
    optimiser = torch.optim.AdamW(network.parameters(), recipe.learning_rate, fused=True)

    best_loss = _held_out_loss(network, held_out) if start is not None and not recipe.patience_from else math.inf
    start_loss, start_weights = best_loss, copy.deepcopy(network.state_dict())
    best_weights, checks_since_best = start_weights, 0
    for step in range(1, steps + 1):
        progress = step / steps
        schedule = min(progress / WARM_UP_SHARE, 1) * (0.51 + 0.49 * math.cos(math.pi * progress))
        optimiser.param_groups[0]["lr"] = recipe.learning_rate * schedule
        optimiser.zero_grad()
        network.train().loss(to_tensors(dataset.draw(rng, False, progress), device), progress).backward()
        if torch.isfinite(torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)):
            optimiser.step()
        if on_progress:
            on_progress(progress)
        if progress >= recipe.patience_from and (step % max(steps // CHECKS, 5) == 0 or step == steps):
            loss, checks_since_best = _held_out_loss(network, held_out), checks_since_best + 1
            if loss < best_loss:
                best_loss, best_weights, checks_since_best = loss, copy.deepcopy(network.state_dict()), 0
            elif checks_since_best >= PATIENCE:
                break
    if recipe.least_gain > 0 and best_loss > start_loss - recipe.least_gain:
        best_weights = start_weights

    first_ms, last_ms = min(int(h.time_ms[0]) for h in histories), max(int(h.time_ms[-1]) for h in histories)
    samples = sum(len(history.time_ms) for history in histories)
    return Model.build(
        detector,
        {name: tensor.cpu().contiguous().numpy() for name, tensor in best_weights.items()},
        detector=detector,
        settings=msgspec.to_builtins(settings),
        channels=[] if for_shipping else network.channels,
        trained_on=None if for_shipping else TrainingRange(first_ms, last_ms, len(histories), samples),
    )
