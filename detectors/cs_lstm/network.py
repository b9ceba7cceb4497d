"""The two branches. Each weighs the plain forecasts, corrects the result, and says how sure it is."""

from collections.abc import Sequence

import torch

from detectors.base import History
from detectors.cs_lstm import trackers as t
from detectors.cs_lstm.lessons import Runs
from detectors.cs_lstm.plain import FORECASTS, SLOW_FORECASTS
from detectors.cs_lstm.recurrence import State, WindowLstm
from detectors.cs_lstm.settings import Settings
from detectors.network import Lessons, Network, Recipe, Tensors

DEGREES_OF_FREEDOM = 5
# Of the training runs, the share that start where one of the last batch ended. The rest start from zero.
CARRIED_SHARE = 0.85


class Head(torch.nn.Module):
    def __init__(self, inputs: int, width: int, forecasts: int) -> None:
        super().__init__()
        self.forecasts = forecasts
        self.from_state = torch.nn.Linear(width, width)
        self.from_inputs = torch.nn.Linear(inputs, width, bias=False)
        self.out = torch.nn.Linear(width, forecasts + 2)
        torch.nn.init.zeros_(self.out.weight)
        torch.nn.init.zeros_(self.out.bias)

    def forward(self, state: torch.Tensor, features: torch.Tensor, plain: torch.Tensor) -> torch.Tensor:
        """Mean and spread by step, in units of the step's scale.

        `plain` has its columns along the first axis, since reductions over a short last axis are slow.
        """
        hidden = self.from_state(state).addmm_(features, self.from_inputs.weight.T).relu_()
        out = torch.addmm(self.out.bias[:, None], self.out.weight, hidden.T)
        offsets = plain[t.OFFSETS : t.OFFSETS + self.forecasts]
        errors = plain[t.USUAL_ERRORS : t.USUAL_ERRORS + self.forecasts]
        # Untrained, this trusts each forecast by its record.
        weights = torch.softmax(out[2:].sub(errors.log(), alpha=2) * 2, 0)
        usual_error = (weights * errors).sum(0)
        mean = (weights * offsets).sum(0) + out[0] * usual_error
        spread = usual_error * torch.exp(out[1].clamp(-4, 6)) + plain[t.FLOOR]
        return torch.stack([mean, spread], 1)


class CsLstm(Network):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.context = WindowLstm(t.WINDOW - t.WOBBLE, 1, settings.context, settings.context_width, settings.fft)
        self.seasonal = WindowLstm(0, t.SEASONAL_VIEWS, settings.block, settings.seasonal_width, settings.fft)
        self.context_head = Head(t.WINDOW - t.WOBBLE + settings.context, settings.context_width, FORECASTS)
        self.seasonal_head = Head(t.LATEST_OFFSETS, settings.seasonal_width, SLOW_FORECASTS)
        self._carried: State | None = None

    def _forecast(
        self, plain: torch.Tensor, features: torch.Tensor, context: torch.Tensor, season: torch.Tensor
    ) -> torch.Tensor:
        """Steps by branch (contextual, seasonal) by mean and spread."""
        plain = plain.T.contiguous()
        branches = [
            self.context_head(context, features[:, t.WOBBLE :], plain),
            self.seasonal_head(season, features[:, : t.LATEST_OFFSETS], plain),
        ]
        return torch.stack(branches, 1)

    def infer(self, inputs: Tensors) -> Tensors:
        readings, length = inputs["windows"].shape[:2]
        # `season_of_step` counts the runs' earlier readings first, then those of this batch.
        seasons = torch.cat([inputs["season"], inputs["season"].new_zeros(readings, self.settings.seasonal_width)])
        if readings:
            read, first = seasons[-readings:], torch.arange(readings + 1) * length
            self.seasonal.resume(inputs["windows"].flatten(2).flatten(0, 1), first, read, torch.zeros_like(read))
        h, c, features = inputs["h"].clone(), inputs["c"].clone(), inputs["features"]
        context = self.context.resume(features[:, t.WOBBLE :], inputs["first"].cpu(), h, c)
        season = seasons.index_select(0, inputs["season_of_step"])
        forecast = self._forecast(inputs["plain"], features, context, season)
        return {"forecast": forecast, "h": h, "c": c, "season": season.index_select(0, inputs["first"][1:] - 1)}

    def lessons(self, histories: Sequence[History], disturbed: Sequence[History]) -> Lessons:
        return Runs(histories, disturbed, self.settings)

    def loss(self, batch: Tensors, progress: float) -> torch.Tensor:
        features = batch["features"]
        context, state = self.context(features[..., t.WOBBLE :], self._carried if self.training else None)
        context = context.flatten(0, 1)
        if self.training:
            # A channel's state is carried for ever, so the network must learn to come back from any that it can reach.
            kept = (torch.rand(len(features), 1, device=features.device) < CARRIED_SHARE).float()
            self._carried = state[0].detach() * kept, state[1].detach() * kept
        season = self.seasonal(batch["windows"].flatten(2))[0][:, -1][batch["season_of_step"].flatten()]
        mean, spread = self._forecast(batch["plain"].flatten(0, 1), features.flatten(0, 1), context, season).unbind(2)
        z = (batch["target"].reshape(-1, 1) - mean) / spread
        # Student's t: an incident left in the history pulls little.
        return (torch.log(spread) + (DEGREES_OF_FREEDOM + 1) / 2 * torch.log1p(z * z / DEGREES_OF_FREEDOM)).mean()

    def recipe(self, samples: int, pretrained: bool) -> Recipe:
        if pretrained:
            # On a short history, a small gain is luck.
            return Recipe(min(150 + samples // 500, 2000), learning_rate=1e-3, least_gain=5 / samples**0.5)
        return Recipe(steps=min(300 + samples // 500, 16_000), learning_rate=4e-3)
