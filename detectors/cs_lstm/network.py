"""The network in torch, for training and for GPUs."""

from collections.abc import Sequence

import torch
from torch.nn.utils.rnn import PackedSequence

from detectors.base import History
from detectors.cs_lstm import branches
from detectors.cs_lstm import features as t
from detectors.cs_lstm.dataset import Runs
from detectors.cs_lstm.settings import Settings
from detectors.network import Dataset, Network, Recipe, Tensors

DEGREES_OF_FREEDOM = 5
# Of the training runs, the share that start where one of the last batch ended. The rest start from zero.
CARRIED_SHARE = 0.85

State = tuple[torch.Tensor, torch.Tensor]


class WindowLstm(torch.nn.Module):
    def __init__(self, branch: branches.Branch) -> None:
        super().__init__()
        self.expand: torch.Tensor
        self.register_buffer("expand", torch.from_numpy(branch.expansion()), persistent=False)
        self.lstm = torch.nn.LSTM(self.expand.shape[1], branch.width, batch_first=True)

    def forward(self, inputs: torch.Tensor, state: State | None = None) -> tuple[torch.Tensor, State]:
        """Runs of one length, from zero state unless one is given."""
        return self.lstm(inputs @ self.expand, state)

    def resume(self, inputs: torch.Tensor, first: torch.Tensor, h: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
        """A `branches.Resume`. torch's `pack_sequence` would run Python for each run, or pad all to the longest."""
        first = first.cpu()
        lengths = first.diff()
        longest_first, run = lengths.argsort(descending=True), torch.repeat_interleave(lengths)
        step = torch.arange(len(run)) - first[run]
        order = (step * len(lengths) + longest_first.argsort()[run]).argsort().to(inputs.device)
        runs = PackedSequence(inputs[order] @ self.expand, step.bincount(), longest_first.to(inputs.device))
        out, (h[None], c[None]) = self.lstm(runs, (h[None], c[None]))
        return out.data[order.argsort()]


def _head(branch: branches.Branch) -> torch.nn.Module:
    layers = {
        "from_state": torch.nn.Linear(branch.width, branch.width),
        "from_inputs": torch.nn.Linear(branch.features, branch.width, bias=False),
        "out": torch.nn.Linear(branch.width, branch.forecasts + 2),
    }
    for weights in layers["out"].parameters():
        torch.nn.init.zeros_(weights)
    return torch.nn.ModuleDict(layers)


class CsLstm(Network):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.context, self.seasonal = map(WindowLstm, branches.sizes(settings))
        self.context_head, self.seasonal_head = map(_head, branches.sizes(settings))
        self._carried: State | None = None

    def infer(self, inputs: Tensors) -> Tensors:
        return branches.answer(torch, dict(self.named_parameters()), self.context.resume, self.seasonal.resume, inputs)

    def dataset(self, histories: Sequence[History], disturbed: Sequence[History]) -> Dataset:
        return Runs(histories, disturbed, self.settings)

    def loss(self, batch: Tensors, progress: float) -> torch.Tensor:
        features = batch["features"]
        context, state = self.context(features[..., t.TODAY_ERROR :], self._carried if self.training else None)
        context = context.flatten(0, 1)
        if self.training:
            # A channel's state is carried for ever, so the network must learn to come back from any that it can reach.
            kept = (torch.rand(len(features), 1, device=features.device) < CARRIED_SHARE).float()
            self._carried = state[0].detach() * kept, state[1].detach() * kept
        season = self.seasonal(batch["windows"].flatten(2))[0][:, -1][batch["season_of_step"].flatten()]
        steps = batch["guesses"].flatten(0, 1), features.flatten(0, 1), context, season
        mean, spread = branches.forecast(torch, dict(self.named_parameters()), *steps).unbind(2)
        z = (batch["target"].reshape(-1, 1) - mean) / spread
        # Student's t: an incident left in the history pulls little.
        return (torch.log(spread) + (DEGREES_OF_FREEDOM + 1) / 2 * torch.log1p(z * z / DEGREES_OF_FREEDOM)).mean()

    def recipe(self, samples: int, pretrained: bool) -> Recipe:
        if pretrained:
            # On a short history, a small gain is luck.
            return Recipe(min(150 + samples // 500, 2000), learning_rate=1e-3, least_gain=5 / samples**0.5)
        return Recipe(steps=min(300 + samples // 500, 16_000), learning_rate=4e-3)
