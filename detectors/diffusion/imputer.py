"""What both diffusion networks share: how they are asked, sampled and taught."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from detectors.base import History
from detectors.diffusion.dataset import Windows
from detectors.diffusion.device import Batcher
from detectors.diffusion.masks import Task, mask_count, pose, scoring_mask
from detectors.diffusion.samplers import keyed_noise, median, schedule_named, solve
from detectors.diffusion.settings import Settings
from detectors.diffusion.views import LARGEST_SQUASHED
from detectors.network import Dataset, Network, Recipe, Tensors

# Fine-tuning on a short history stops after seeing each sample about this often.
PASSES = 200


class Prediction(NamedTuple):
    """For each hidden cell. Unguided, `middle` is v itself. Guided, it and `log_width` describe the clean value."""

    middle: Tensor
    log_width: Tensor
    summary: Tensor | None = None  # windows by positions by features, for `tfcid`'s second stream


class Attempt(NamedTuple):
    """One denoising step on training windows."""

    summary: Tensor | None
    loss: Tensor
    error: Tensor  # of the clean estimate, in squashed units; 0 where nothing was hidden


@cache
def _cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


class Imputer(Network):
    settings: Settings
    signal: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.schedule = schedule_named(settings.schedule)
        self.register_buffer("signal", torch.tensor(self.schedule), persistent=False)
        self.batcher = Batcher(self.impute)
        self._samples = 0

    @abstractmethod
    def denoise(self, task: Task, state: Tensor, level: Tensor, stage: int) -> Prediction:
        """`level` is each window's share of the noisiest level, and `stage` counts from 0 to 2."""

    @abstractmethod
    def tokens(self, slots: int) -> int:
        """How many tokens one window becomes."""

    def shown_at(self, task: Task, level: Tensor, noise: Callable[[], Tensor]) -> Task:
        """The task as the denoiser sees it at these levels. `noise()` gives noise for the visible cells."""
        return task

    def extras(self, inputs: Tensors, task: Task, summary: Tensor | None) -> Tensors:
        """Outputs beside the imputation, from the summary of the sampler's last step."""
        return {}

    def infer(self, inputs: Tensors) -> Tensors:
        settings = self.settings
        passes = mask_count(settings) * settings.samples
        return self.batcher(inputs, passes * self.tokens(inputs["cells"].shape[-1]) * settings.width)

    def impute(self, inputs: Tensors) -> Tensors:
        """Never waits for the device, so that it can be captured in a CUDA graph."""
        settings, device = self.settings, inputs["seed"].device
        windows, _, length, slots = inputs["cells"].shape
        masks = mask_count(settings)
        passes = settings.samples * masks
        cells, traits = inputs["cells"].repeat(passes, 1, 1, 1), inputs["traits"].repeat(passes, 1, 1)
        which = torch.arange(passes * windows, device=device) // windows
        task = pose(cells, traits, which % masks, scoring_mask(which % masks, traits, settings), settings)
        seed = inputs["seed"].repeat(passes) + (which << 48)
        summary = None

        def noise(draw: int) -> Tensor:
            return keyed_noise(seed, draw, length, slots)

        def denoise(state: Tensor, level: int) -> Tensor:
            nonlocal summary
            levels = torch.full_like(seed, level)
            shown = self.shown_at(task, levels, lambda: noise(self.schedule.levels + level))
            v, summary = self._predict(shown, state * task.hidden, levels, stage=2)
            return v

        start = noise(0) if settings.start == "noise" else torch.zeros_like(task.hidden)
        clean = solve(settings.sampler, self.schedule, settings.steps, denoise, start, noise)
        imputed = (task.guess + task.unit * clean).clamp(-LARGEST_SQUASHED, LARGEST_SQUASHED)
        outputs = {}
        for name, value in {"imputed": imputed, "unit": task.unit}.items():
            by_family = (value * task.hidden).view(settings.samples, masks // 2, 2, windows, length, slots).sum(2)
            outputs[name] = (median(by_family) if settings.samples > 1 else by_family[0]).transpose(0, 1)
        return outputs | self.extras(inputs, task, summary)

    def _predict(self, task: Task, state: Tensor, level: Tensor, stage: int) -> tuple[Tensor, Tensor | None]:
        """v, and the denoiser's summary."""
        share = level / self.schedule.levels
        if state.is_cuda:
            dtype = torch.bfloat16 if self.training else torch.float16
            reduced = torch.cuda.is_bf16_supported() if self.training else self.settings.gpu_precision == "float16"
        else:
            # Scores on a CPU stay in float32, where they do not depend on the size of the batch.
            dtype, reduced = torch.bfloat16, self.training and _cpu_has_bfloat16()
        with torch.autocast("cuda" if state.is_cuda else "cpu", dtype, enabled=reduced, cache_enabled=False):
            middle, log_width, summary = self.denoise(task, state, share, stage)
        if not self.settings.guided:
            return middle.float(), summary
        # The exact v for a Gaussian clean value, so that the network spends nothing on passing its noisy input through.
        alpha, sigma = self.signal[:, level, None, None]
        variance = torch.exp(2 * log_width.float().clamp(-4, 3))
        return sigma * (alpha * (1 - variance) * state - middle) / (alpha**2 * variance + sigma**2), summary

    def attempt(self, batch: Tensors, task: Task, level: Tensor, stage: int) -> Attempt:
        alpha, sigma = self.signal[:, level, None, None]
        taught = task.hidden * ~batch["target"].isnan()
        clean, noise = (batch["target"].nan_to_num() - task.guess) / task.unit * taught, batch["noise"]
        state = (alpha * clean + sigma * noise) * task.hidden
        v, summary = self._predict(self.shown_at(task, level, lambda: noise), state, level, stage)
        miss = v - (alpha * noise - sigma * clean)
        fit = functional.huber_loss(miss, torch.zeros_like(miss), reduction="none", delta=self.settings.robust_from)
        return Attempt(summary, 2 * masked_mean(fit, taught), -sigma * miss * task.unit * taught)

    def scoring_task(self, batch: Tensors) -> Task:
        """Each window under one of the scoring masks, at random."""
        mask = (batch["dice"][:, 0] * mask_count(self.settings)).long()
        hide = scoring_mask(mask, batch["traits"], self.settings)
        return pose(batch["cells"], batch["traits"], mask, hide, self.settings)

    def levels_up_to(self, batch: Tensors, share: float) -> Tensor:
        """Even over this share of the levels, but for the windows that are given the last of them."""
        highest = int(share * self.schedule.levels)
        spread = batch["dice"][:, 1] / max(1 - self.settings.noisiest_share, 1e-6)
        return ((spread * highest).long() + 1).clamp(max=highest)

    def loss(self, batch: Tensors, progress: float) -> Tensor:
        if self.training:
            return self.training_loss(batch, progress)
        # The error of an imputation in one step: the same task whatever the settings.
        task = self.scoring_task(batch)
        noisiest = torch.full_like(task.mask, self.schedule.levels)
        return masked_mean(self.attempt(batch, task, noisiest, stage=2).error.abs(), task.hidden)

    @abstractmethod
    def training_loss(self, batch: Tensors, progress: float) -> Tensor: ...

    def dataset(self, histories: Sequence[History], disturbed: Sequence[History]) -> Dataset:
        self._samples = sum(len(history.time_ms) for history in histories)
        self.channels = sorted(histories[0].channels) if len(histories) == 1 else []
        return Windows(histories, disturbed, self.settings)

    def recipe(self, samples: int, pretrained: bool) -> Recipe:
        settings = self.settings
        # Counted in windows, which do not get more numerous with more channels.
        steps = max(PASSES * self._samples // (settings.batch * settings.window), 100)
        return Recipe(min(steps, settings.training_steps), settings.learning_rate, patience_from=0.7)
