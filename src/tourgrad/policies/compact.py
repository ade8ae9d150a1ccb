"""The default policy: a small network that sees the cities' geometry directly."""

import dataclasses
import math

import torch
from torch import Tensor, nn

from tourgrad.policies.base import Policy
from tourgrad.policies.decoder import Pointer, Rows, glimpse
from tourgrad.policies.frame import unit_square
from tourgrad.policies.layers import PreNormLayer, check_shape
from tourgrad.policies.linear import Linear
from tourgrad.problems.tsp.metrics import distance_matrix

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


class CompactPolicy(Policy):
    """A small encoder with relative positions, and a decoder that is all table look-ups.

    Args:
        width: Of the embeddings.
        heads: Of the encoder's attention.
        layers: Of the encoder.
        feed_forward: The hidden width of the encoder's feed-forward blocks.
        canonical_frame: Centre, scale and turn each instance, and start from its farthest city.
            Switch it off for a cost that depends on the first city or on the orientation.
        rotary: Let the encoder's attention see where each city lies relative to the reader.
        distance_bias: Make all attention, and the logits, favour near cities.
        fixed_start: Without the frame, start from city 0 instead of choosing the first city.
    """

    def __init__(
        self,
        width: int = 64,
        heads: int = 2,
        layers: int = 4,
        feed_forward: int = 128,
        canonical_frame: bool = True,
        rotary: bool = True,
        distance_bias: bool = True,
        fixed_start: bool = False,
    ) -> None:
        super().__init__(canonical_frame, fixed_start)
        self.width, self.heads, self.layers, self.feed_forward = width, heads, layers, feed_forward
        self.rotary, self.distance_bias = rotary, distance_bias
        self.encoder = _Encoder(width, heads, layers, feed_forward, rotary, distance_bias)
        self.project = Linear(width, 4 * width, bias=False)
        self.first_query = Linear(width, width, bias=False)
        self.opener = Linear(width, 1, bias=False).requires_grad_(not self.fixed_start)

    def encode(self, coords: Tensor) -> Tensor:
        return self.encoder(coords)

    def tabulate(self, coords: Tensor, embeddings: Tensor) -> tuple[Pointer, Tensor | None]:
        queries, keys, values, logit_keys = self.project(embeddings).chunk(4, -1)
        logit_keys = logit_keys.mT / math.sqrt(self.width)
        scores, direct = queries @ keys.mT / math.sqrt(self.width), queries @ logit_keys
        if self.distance_bias:
            distances = _distances(coords)
            scores, direct = scores - distances, direct - 2 * (distances + 0.05).log()
            if coords.shape[1] > 200:  # among so many far cities, some would win by chance
                direct = direct - (coords.shape[1] - 200) / 100 * distances
        if coords.shape[1] <= 2 * self.width:  # one product a step is then cheaper than two
            values, logit_keys = values @ logit_keys, logit_keys[:, :0]
        pointer = _CompactPointer(
            scores[:, None],
            direct[:, None],
            values[:, None].contiguous(),
            logit_keys,
            self.first_query(embeddings),
            keys,
        )
        return pointer, None if self.fixed_start else self.opener(embeddings)[..., 0]


@dataclasses.dataclass
class _CompactPointer(Pointer):
    direct: Tensor  # [batch, 1, last city, n], the logits before the glimpse is added
    values: Tensor  # [batch, 1, n, width]
    logit_keys: Tensor  # [batch, width, n], or empty if `values` already holds their product
    first_queries: Tensor  # [batch, n, width]
    keys: Tensor  # [batch, n, width]

    def context(self, first: Tensor) -> Tensor:
        queries = self.first_queries.take_along_dim(first[..., None], 1)
        return queries @ self.keys.mT / math.sqrt(self.keys.shape[-1])

    def logits(self, rows: Rows, context: Tensor, mask: Tensor) -> Tensor:
        bias = (mask + context[:, :, None])[:, None]
        seen = glimpse(rows(self.scores) + bias, self.values)
        seen = seen @ self.logit_keys if self.logit_keys.numel() else seen
        return (rows(self.direct) + bias).squeeze(1) + seen.view_as(mask)


class ValueNetwork(nn.Module):
    """A critic: one number for each instance, and 0 before training."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.encoder = _Encoder(width, 2, 2, 2 * width, rotary=True, distance_bias=True)
        self.head = Linear(width, 1)
        for param in self.head.parameters():
            nn.init.zeros_(param)

    def forward(self, coords: Tensor) -> Tensor:
        coords = unit_square(coords).to(self.head.weight.dtype)
        return self.head(self.encoder(coords).mean(1))[:, 0]


class _Encoder(nn.Module):
    def __init__(
        self, width: int, heads: int, layers: int, hidden: int, rotary: bool, distance_bias: bool
    ) -> None:
        super().__init__()
        check_shape(width, heads, layers, hidden)
        self.heads, self.rotary, self.distance_bias = heads, rotary, distance_bias
        self.embed = Linear(2, width)
        self.layers = nn.ModuleList(PreNormLayer(width, heads, hidden) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, coords: Tensor) -> Tensor:
        centred, bias, rotation = coords - 0.5, None, None
        if self.distance_bias:
            slopes = 2 * 2 ** (-4 / self.heads * torch.arange(self.heads, device=coords.device))
            bias = -slopes[:, None, None] * _distances(coords)[:, None]
        if self.rotary:
            spacings = math.sqrt(coords.shape[1]) * centred
            phases = (spacings[..., None] * self._wave_vectors(coords.device)).sum(-2)
            rotation = torch.complex(phases.cos(), phases.sin())
        x = self.embed(centred * math.sqrt(6)).to(coords.dtype)
        for layer in self.layers:
            x = layer(x, bias, rotation)
        return self.norm(x)

    def _wave_vectors(self, device: torch.device) -> Tensor:
        """For each head, plane waves in all directions, from 2 to 40 city spacings long.

        They are no buffer, since DDP would then make the ranks meet once more in each step.
        """
        pairs = self.embed.out_features // 2
        angles = _GOLDEN_ANGLE * torch.arange(pairs, device=device)
        sizes = 3 * 0.05 ** torch.linspace(0, 1, pairs // self.heads, device=device)
        return sizes.repeat(self.heads) * torch.stack([angles.cos(), angles.sin()])


def _distances(coords: Tensor) -> Tensor:
    """Distances in units of the cities' spacing, so that they mean the same at any size."""
    return distance_matrix(coords * math.sqrt(coords.shape[1]))
