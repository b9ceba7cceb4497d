"""Which cells of a window are hidden, and the first guess for them from those that are not."""

from typing import NamedTuple

import torch
from torch import Tensor

from detectors.diffusion.settings import Settings

# Masks 0 and 1 hide alternate blocks of time in all channels; 2 and 3 hide one side of the channels throughout.
# Each pair is a family, and hides every cell exactly once.
MASKS = 4
# In squashed units. Half precision could not impute a channel more finely than this.
SPREAD_FLOOR = 0.02


class Task(NamedTuple):
    """Windows with some cells hidden. Tensors are windows by positions by slots, and 0 where they do not apply."""

    mask: Tensor  # per window
    hidden: Tensor  # 1 on observed cells that are to be imputed
    visible: Tensor  # 1 on the other observed cells
    context: Tensor  # the visible values
    season: Tensor
    # What is diffused on a hidden cell is (value - guess) / unit, so a network that says nothing imputes the guess.
    guess: Tensor
    unit: Tensor  # one position long


def mask_count(settings: Settings) -> int:
    return MASKS if settings.channel_masks else 2


def scoring_mask(mask: Tensor, traits: Tensor, settings: Settings) -> Tensor:
    """True on the cells that each window's mask hides."""
    # Counted from the end, so that the look-ahead is one whole block.
    blocks = torch.arange(settings.window - 1, -1, -1, device=mask.device) // settings.block
    mask = mask[:, None, None]
    return torch.where(mask < 2, blocks[:, None] % 2 == mask, traits[:, None, :, 0] == mask - 2)


def pose(cells: Tensor, traits: Tensor, mask: Tensor, hide: Tensor, settings: Settings) -> Task:
    value, season, peer = cells.unbind(1)
    observed = ~value.isnan()
    hidden, visible = (observed & hide).float(), (observed & ~hide).float()
    context = value.nan_to_num() * visible
    if not settings.guided:
        nothing = torch.zeros_like(context)
        return Task(mask, hidden, visible, context, nothing, nothing, nothing[:, :1] + 1)

    positions = torch.arange(settings.window, device=cells.device)
    nearness = torch.exp(-(positions[:, None] - positions).abs() / 2)
    between = season + (nearness @ (context - season * visible)) / (nearness @ visible + 1e-6)
    # A peer guess is made of the other side's values, so only a channel that is hidden throughout may be given it.
    shown = visible.sum(1, keepdim=True) > 0
    unit = torch.where(shown, traits[:, None, :, 1], traits[:, None, :, 2]) + SPREAD_FLOOR
    return Task(mask, hidden, visible, context, season, torch.where(shown, between, peer) * hidden, unit)
