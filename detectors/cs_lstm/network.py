"""The two branches. Each weighs the plain forecasts, corrects the result, and says how sure it is."""

from collections.abc import Sequence

import torch

from detectors.base import History
from detectors.cs_lstm import plain
from detectors.cs_lstm import trackers as t
from detectors.cs_lstm.lessons import Runs
from detectors.cs_lstm.recurrence import State, WindowLstm
from detectors.cs_lstm.settings import Settings
from detectors.network import Lessons, Network, Recipe, Tensors

DEGREES_OF_FREEDOM = 5
# Of the training runs, the share that start where one of the last batch ended. The rest start from zero.
CARRIED_SHARE = 0.85
# What the seasonal branch may know of the block that it forecasts: nothing that follows the latest samples.
SEASONAL_COLUMNS = [
    *range(t.USUAL_ERRORS, t.USUAL_ERRORS + plain.FORECASTS),
    *(t.FLOOR, t.WOBBLE, t.REACH, t.DISAGREEMENT, t.MISMATCH, t.YOUTH, t.GAP, t.PHASE),
]


def _squash(values: torch.Tensor) -> torch.Tensor:
    return torch.log(values.abs() + 1).copysign(values)


class Head(torch.nn.Module):
    def __init__(self, inputs: int, width: int, forecasts: int) -> None:
        super().__init__()
        self.forecasts = forecasts
        self.from_state = torch.nn.Linear(width, width)
        self.from_inputs = torch.nn.Linear(inputs, width, bias=False)
        self.out = torch.nn.Linear(width, forecasts + 2)
        torch.nn.init.zeros_(self.out.weight)
        torch.nn.init.zeros_(self.out.bias)

    def forward(self, state: torch.Tensor, features: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        """Mean and spread per step, in units of the step's scale."""
        hidden = torch.relu(self.from_state(state) + self.from_inputs(features))
        # Forecasts along the first axis: reductions over a short last axis are slow.
        out = torch.addmm(self.out.bias[:, None], self.out.weight, hidden.T)
        offsets = inputs[:, t.OFFSETS : t.OFFSETS + self.forecasts].T.contiguous()
        errors = inputs[:, t.USUAL_ERRORS : t.USUAL_ERRORS + self.forecasts].T.contiguous()
        # Untrained, this trusts each forecast by its record.
        weights = torch.softmax(2 * out[2:] - 4 * torch.log(errors), 0)
        usual_error = (weights * errors).sum(0)
        mean = (weights * offsets).sum(0) + out[0] * usual_error
        spread = usual_error * torch.exp(out[1].clamp(-4, 6)) + inputs[:, t.FLOOR]
        return torch.stack([mean, spread], 1)


class CsLstm(Network):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.context = WindowLstm(t.WINDOW, 1, settings.context, settings.context_width, settings.fft)
        self.seasonal = WindowLstm(0, t.SEASONAL_VIEWS, settings.block, settings.seasonal_width, settings.fft)
        self.context_head = Head(t.WINDOW + settings.context, settings.context_width, plain.FORECASTS)
        self.seasonal_head = Head(
            len(SEASONAL_COLUMNS) + plain.SLOW_FORECASTS, settings.seasonal_width, plain.SLOW_FORECASTS
        )
        self._carried: State | None = None

    def _blocks(self, windows: torch.Tensor) -> torch.Tensor:
        """Readings by blocks by the views' values in that block."""
        return _squash(windows).unflatten(2, (-1, self.settings.block)).transpose(1, 2).flatten(2)

    def _forecast(
        self, inputs: torch.Tensor, features: torch.Tensor, context: torch.Tensor, season: torch.Tensor
    ) -> torch.Tensor:
        """Steps by branch (contextual, seasonal) by mean and spread."""
        offsets = inputs[:, t.OFFSETS : t.OFFSETS + plain.SLOW_FORECASTS]
        slow_features = torch.cat([features[:, SEASONAL_COLUMNS], _squash(offsets - offsets[:, plain.MEDIUM, None])], 1)
        return torch.stack(
            [self.context_head(context, features, inputs), self.seasonal_head(season, slow_features, inputs)], 1
        )

    def infer(self, inputs: Tensors) -> Tensors:
        blocks = self._blocks(inputs["windows"])
        readings, length = blocks.shape[:2]
        read = blocks.new_zeros(readings, self.settings.seasonal_width)
        if readings:
            first = torch.arange(readings + 1) * length
            self.seasonal.resume(blocks.flatten(0, 1), first, read, torch.zeros_like(read))
        # `season_of_step` counts the runs' earlier readings first, then those of this batch.
        seasons = torch.cat([inputs["season"], read])
        h, c, features = inputs["h"].clone(), inputs["c"].clone(), _squash(inputs["steps"])
        context = self.context.resume(features, inputs["first"].cpu(), h, c)
        forecast = self._forecast(inputs["steps"], features, context, seasons[inputs["season_of_step"]])
        last_season = seasons[inputs["season_of_step"][inputs["first"][1:] - 1]]
        return {"forecast": forecast, "h": h, "c": c, "season": last_season}

    def lessons(self, histories: Sequence[History], disturbed: Sequence[History]) -> Lessons:
        return Runs(histories, disturbed, self.settings)

    def loss(self, batch: Tensors, progress: float) -> torch.Tensor:
        features = _squash(batch["steps"])
        context, state = self.context(features, self._carried if self.training else None)
        context = context.flatten(0, 1)
        if self.training:
            # A channel's state is carried for ever, so the network must learn to come back from any that it can reach.
            kept = (torch.rand(len(features), 1, device=features.device) < CARRIED_SHARE).float()
            self._carried = state[0].detach() * kept, state[1].detach() * kept
        season = self.seasonal(self._blocks(batch["windows"]))[0][:, -1][batch["season_of_step"].flatten()]
        mean, spread = self._forecast(batch["steps"].flatten(0, 1), features.flatten(0, 1), context, season).unbind(2)
        z = (batch["target"].reshape(-1, 1) - mean) / spread
        # Student's t: an incident left in the history pulls little.
        return (torch.log(spread) + (DEGREES_OF_FREEDOM + 1) / 2 * torch.log1p(z * z / DEGREES_OF_FREEDOM)).mean()

    def recipe(self, samples: int, pretrained: bool) -> Recipe:
        if pretrained:
            return Recipe(steps=min(150 + samples // 500, 2000), learning_rate=5e-4)
        return Recipe(steps=min(300 + samples // 500, 16_000), learning_rate=4e-3)
