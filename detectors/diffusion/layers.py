"""Transformer parts that both networks use."""

import math
from itertools import repeat

import torch
from torch import Tensor, nn
from torch.nn import functional

# CUDA's fused attention has one block of its grid for each sequence, and a grid may be this high.
MOST_SEQUENCES = 65_535


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    if len(query) <= MOST_SEQUENCES:
        return functional.scaled_dot_product_attention(query, key, value, bias)
    biases = repeat(None) if bias is None else bias.expand(len(query), -1, -1, -1).split(MOST_SEQUENCES)
    return torch.cat(list(map(attend, *(part.split(MOST_SEQUENCES) for part in (query, key, value)), biases)))


def sinusoids(positions: Tensor, size: int) -> Tensor:
    rates = torch.exp(torch.arange(size // 2, device=positions.device) * (-math.log(10_000) / (size // 2)))
    angles = positions[..., None] * rates
    return torch.cat([angles.sin(), angles.cos()], -1)


def silent(layer: nn.Linear) -> nn.Linear:
    """An output layer that starts at zero, so that training starts from the first guess."""
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class LevelEmbedding(nn.Sequential):
    """Takes the noise level as a share of the noisiest."""

    SINUSOIDS = 32

    def __init__(self, width: int) -> None:
        super().__init__(nn.Linear(self.SINUSOIDS, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())

    def forward(self, level: Tensor) -> Tensor:
        return super().forward(sinusoids(50 * level, self.SINUSOIDS))


class EncoderLayer(nn.Module):
    """Pre-norm self-attention and feed-forward over sequences by tokens by features."""

    def __init__(self, width: int, heads: int, feed_forward: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm, self.project, self.merge = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, feed_forward), nn.ReLU(), nn.Linear(feed_forward, width)
        )

    def forward(self, tokens: Tensor, bias: Tensor | None = None) -> Tensor:
        """`bias` is added to the attention paid to each token."""
        query, key, value = self.project(self.norm(tokens)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        bias = None if bias is None else bias[:, None, None, :].to(query.dtype)
        if tokens.device.type == "cpu" and self.training:
            # The fused kernel's backward pass is several times slower on a CPU at these sizes.
            logits = (query * query.shape[-1] ** -0.5) @ key.mT
            attended = (logits if bias is None else logits + bias).softmax(-1) @ value
        else:
            attended = attend(query, key, value, bias)
        tokens = tokens + self.merge(attended.transpose(1, 2).flatten(2))
        return tokens + self.feed(tokens)
