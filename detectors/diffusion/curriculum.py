"""`curriculum`: a gated residual Transformer over whole samples, taught easy imputations before hard ones."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from detectors.baseline.slots import BANK
from detectors.diffusion.imputer import Imputer, Prediction, masked_mean
from detectors.diffusion.layers import EncoderLayer, LevelEmbedding, silent, sinusoids
from detectors.diffusion.masks import Task, mask_count, pose, scoring_mask
from detectors.diffusion.settings import CurriculumSettings
from detectors.network import Tensors

# The share of cells that each stage hides. Its noise reaches a third, two thirds and all of the levels.
HIDDEN_SHARES = (0.1, 0.3, 0.5)


class GatedBlock(nn.Module):
    def __init__(self, settings: CurriculumSettings) -> None:
        super().__init__()
        self.layer = EncoderLayer(settings.width, settings.heads, settings.feed_forward)
        self.gate = nn.Linear(settings.width, settings.width)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + torch.sigmoid(self.gate(tokens)) * (self.layer(tokens) - tokens)


class ChannelPath(nn.Module):
    """One small network for every channel's own window. It carries over to channels that training never saw."""

    def __init__(self, settings: CurriculumSettings) -> None:
        super().__init__()
        width = settings.width
        self.read = nn.Linear(4 * settings.window + 2, 2 * width)
        self.condition = nn.Linear(width, 2 * width)
        self.slots = nn.Parameter(torch.zeros(BANK, 2 * width))
        self.mix, self.write = nn.Linear(2 * width, width), silent(nn.Linear(width, 2 * settings.window))

    def forward(self, task: Task, state: Tensor, condition: Tensor) -> Tensor:
        observed, filled = task.hidden + task.visible, task.context + task.guess
        count = observed.sum(1, keepdim=True).clamp(min=1)
        level, season_level = filled.sum(1, keepdim=True) / count, task.season.sum(1, keepdim=True) / count
        shape = ((filled - level) * observed / task.unit).clamp(-8, 8)
        season = ((task.season - season_level) * observed / task.unit).clamp(-8, 8)
        features = torch.cat([state, shape, season, task.hidden, level - season_level, task.unit.log()], 1)
        inner = self.read(features.mT) + self.condition(condition)[:, None] + self.slots[: state.shape[-1]]
        return self.write(self.mix(inner.relu()).relu()).mT.unflatten(1, (2, -1))


class Curriculum(Imputer):
    settings: CurriculumSettings

    def __init__(self, settings: CurriculumSettings) -> None:
        super().__init__(settings)
        width = settings.width
        self.read = nn.Linear(BANK * 4, width)
        self.level, self.stage = LevelEmbedding(width), nn.Parameter(torch.zeros(len(HIDDEN_SHARES), width))
        self.blocks = nn.Sequential(*(GatedBlock(settings) for _ in range(settings.depth)), nn.LayerNorm(width))
        self.write = silent(nn.Linear(width, BANK * 2))
        self.channel_path = ChannelPath(settings) if settings.guided else None

    def tokens(self, slots: int) -> int:
        return max(self.settings.window, slots)

    def denoise(self, task: Task, state: Tensor, level: Tensor, stage: int) -> Prediction:
        _, length, slots = state.shape
        condition = self.level(level) + self.stage[stage]
        # Empty slots are all zeros, so their weights can be left out.
        cells = torch.cat([state, task.context + task.guess, task.hidden, task.visible], -1)
        tokens = functional.linear(cells, self.read.weight.unflatten(1, (4, BANK))[..., :slots].flatten(1))
        positions = sinusoids(torch.arange(length, device=state.device), self.settings.width) + self.read.bias
        tokens = self.blocks(tokens + (positions + condition[:, None]).to(tokens.dtype))
        weight, bias = self.write.weight.unflatten(0, (2, BANK)), self.write.bias.view(2, BANK)
        output = functional.linear(tokens, weight[:, :slots].flatten(0, 1), bias[:, :slots].flatten())
        output = output.unflatten(-1, (2, slots)).transpose(1, 2)
        if self.channel_path is not None:
            output = output + self.channel_path(task, state, condition + tokens.mean(1))
        return Prediction(*output.unbind(1))

    def training_loss(self, batch: Tensors, progress: float) -> Tensor:
        settings = self.settings
        stage = 2 if progress >= settings.curriculum_share else int(2 * progress / settings.curriculum_share)
        task = self._task(batch, stage)
        attempt = self.attempt(batch, task, self.levels_up_to(batch, (stage + 1) / 3), stage)
        # The differences of the error are the errors of the differences.
        loss, error, observed = attempt.loss, attempt.error, task.hidden + task.visible
        for weight in (settings.velocity_weight, settings.acceleration_weight):
            error, observed = error.diff(dim=1), observed[:, 1:] * observed[:, :-1]
            loss = loss + weight * masked_mean(error.abs(), observed)
        return loss

    def _task(self, batch: Tensors, stage: int) -> Task:
        """Scattered cells, or a scoring mask in as many of the channels as the stage asks for."""
        settings, dice, share = self.settings, batch["cell_dice"], HIDDEN_SHARES[stage]
        mask = (batch["dice"][:, 0] * mask_count(settings)).long()
        hide = scoring_mask(mask, batch["traits"], settings) & (dice[:, :1] < 2 * share)
        scattered = batch["dice"][:, 2, None, None] < settings.scattered_share * (1 if stage == 2 else 2)
        return pose(batch["cells"], batch["traits"], mask, torch.where(scattered, dice < share, hide), settings)
