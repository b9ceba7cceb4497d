"""`tfcid`: a denoiser that attends over time and over channels, contrasted with a stream that reads spectra."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from detectors.baseline.slots import BANK
from detectors.diffusion.imputer import Imputer, Prediction, masked_mean
from detectors.diffusion.layers import EncoderLayer, LevelEmbedding, silent, sinusoids
from detectors.diffusion.masks import MASKS, Task
from detectors.diffusion.settings import TfcidSettings
from detectors.network import Tensors

# A reversed gradient ruins an imputer that is still learning, so it is phased in over the second half of training.
ADVERSARIAL_FROM = 0.5
IGNORED = -1e4


class StadBlock(nn.Module):
    """On windows by positions by slots by features."""

    def __init__(self, settings: TfcidSettings) -> None:
        super().__init__()
        width = settings.width
        self.condition, self.side = nn.Linear(width, width), nn.Linear(2 * width, 2 * width)
        self.over_time = EncoderLayer(width, settings.heads, settings.feed_forward)
        self.over_channels = EncoderLayer(width, settings.heads, settings.feed_forward)
        self.gate, self.write = nn.Linear(width, 2 * width), nn.Linear(width, 2 * width)

    def forward(self, cells: Tensor, condition: Tensor, side: Tensor, slot_bias: Tensor) -> tuple[Tensor, Tensor]:
        windows, length, slots, _ = cells.shape
        inner = cells + self.condition(condition)[:, None, None]
        inner = self.over_time(inner.transpose(1, 2).flatten(0, 1)).unflatten(0, (windows, slots)).transpose(1, 2)
        inner = self.over_channels(inner.flatten(0, 1), slot_bias).unflatten(0, (windows, length))
        gate, signal = (self.gate(inner) + self.side(side)).chunk(2, -1)
        residual, skip = self.write(gate.contiguous().sigmoid() * signal.contiguous().tanh()).chunk(2, -1)
        return (cells + residual) / math.sqrt(2), skip


class FrequencyStream(nn.Module):
    """Encodes a window whose weakest frequencies are replaced by a learned value."""

    def __init__(self, settings: TfcidSettings) -> None:
        super().__init__()
        self.masked = int(settings.masked_frequencies * (settings.window // 2 + 1))
        self.replacement = nn.Parameter(torch.zeros(2))
        self.read = nn.Linear(BANK, settings.width)
        sizes = settings.width, settings.heads, settings.feed_forward
        self.layers = nn.Sequential(*(EncoderLayer(*sizes) for _ in range(settings.frequency_layers)))

    def cleaned(self, value: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(value.nan_to_num(), dim=1)
        # The tilt settles ties, as in a flat channel, which rounding would settle differently from batch to batch.
        amplitude = spectrum.abs() - 1e-3 * torch.arange(spectrum.shape[1], device=value.device)[:, None]
        weak = amplitude.argsort(1).argsort(1) < self.masked
        spectrum = torch.where(weak, torch.view_as_complex(self.replacement), spectrum)
        return torch.fft.irfft(spectrum, value.shape[1], dim=1) * ~value.isnan()

    def forward(self, value: Tensor) -> Tensor:
        tokens = functional.linear(self.cleaned(value), self.read.weight[:, : value.shape[-1]], self.read.bias)
        return self.layers(tokens + sinusoids(torch.arange(value.shape[1], device=value.device), tokens.shape[-1]))


def symmetric_kl(first: Tensor, second: Tensor) -> Tensor:
    """Between the softmaxes over the last axis. Normalising first bounds it, for the stream that maximises it."""
    p, q = (functional.layer_norm(side.float(), side.shape[-1:]).log_softmax(-1) for side in (first, second))
    return ((p.exp() - q.exp()) * (p - q)).sum(-1)


def contrast(temporal: Tensor, frequency: Tensor, reversal: float) -> Tensor:
    """The disagreement, whose gradient draws the frequency stream in and pushes the temporal stream away."""
    return symmetric_kl(temporal.detach() - reversal * (temporal - temporal.detach()), frequency)


class Tfcid(Imputer):
    settings: TfcidSettings

    def __init__(self, settings: TfcidSettings) -> None:
        super().__init__(settings)
        width = settings.width
        self.read = nn.Linear(7, width)
        self.level, self.masks = LevelEmbedding(width), nn.Parameter(torch.zeros(MASKS, width))
        self.slots = nn.Parameter(0.3 * torch.randn(BANK, width))
        self.blocks = nn.ModuleList(StadBlock(settings) for _ in range(settings.depth))
        self.write = nn.Sequential(nn.Linear(width, width), nn.ReLU(), silent(nn.Linear(width, 2)))
        self.frequency = FrequencyStream(settings) if settings.frequency_layers else None
        self.summarise = nn.Linear(width, width)

    def tokens(self, slots: int) -> int:
        return self.settings.window * slots

    def shown_at(self, task: Task, level: Tensor, noise: Callable[[], Tensor]) -> Task:
        if not self.settings.unconditional:
            return task
        alpha, sigma = self.signal[:, level, None, None]
        return task._replace(context=(alpha * task.context + sigma * noise()) * task.visible)

    def denoise(self, task: Task, state: Tensor, level: Tensor, stage: int) -> Prediction:
        _, length, slots = state.shape
        observed, filled = task.hidden + task.visible, task.context + task.guess
        mean = filled.sum(1, keepdim=True) / observed.sum(1, keepdim=True).clamp(min=1)
        shape = ((filled - mean) * observed / task.unit).clamp(-8, 8)
        features = [state, filled, shape, task.season, task.hidden, task.visible, task.unit.log().expand_as(state)]
        positions = sinusoids(torch.arange(length, device=state.device), self.settings.width)[:, None]
        side = torch.cat(torch.broadcast_tensors(positions, self.slots[:slots]), -1)
        cells = self.read(torch.stack(features, -1)).relu()
        cells = cells + (positions + self.slots[:slots]).to(cells.dtype)

        condition, used = self.level(level) + self.masks[task.mask], observed.amax(1, keepdim=True)
        slot_bias = (IGNORED * (1 - used)).expand_as(state).flatten(0, 1)
        skips = []
        for block in self.blocks:
            cells, skip = block(cells, condition, side, slot_bias)
            skips.append(skip)
        total = sum(skips[1:], skips[0]) / math.sqrt(len(skips))
        weights = (observed / observed.sum(-1, keepdim=True).clamp(min=1))[:, :, None]
        middle, log_width = self.write(total).unbind(-1)
        return Prediction(middle, log_width, self.summarise((weights @ total)[:, :, 0]))

    def extras(self, inputs: Tensors, task: Task, summary: Tensor | None) -> Tensors:
        if self.frequency is None:
            return {}
        assert summary is not None
        value = inputs["cells"][:, 0]
        by_pass = symmetric_kl(summary.unflatten(0, (-1, len(value))), self.frequency(value))
        # Each position from the passes that hid it.
        hid = task.hidden.amax(-1).view_as(by_pass)
        return {"disagreement": (by_pass * hid).sum(0) / hid.sum(0).clamp(min=1)}

    def training_loss(self, batch: Tensors, progress: float) -> Tensor:
        task = self.scoring_task(batch)
        attempt = self.attempt(batch, task, self.levels_up_to(batch, 1), stage=2)
        if self.frequency is None:
            return attempt.loss
        assert attempt.summary is not None
        reversal = self.settings.adversarial_weight * max(progress - ADVERSARIAL_FROM, 0) / (1 - ADVERSARIAL_FROM)
        by_position = contrast(attempt.summary.float(), self.frequency(batch["cells"][:, 0]), reversal)
        return attempt.loss + masked_mean(by_position, task.hidden.amax(-1))
