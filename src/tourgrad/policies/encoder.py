"""The encoder of `CompactPolicy` and of the TSP's critic."""

import math

import torch
from torch import Tensor, nn

from tourgrad.policies.layers import PreNormLayer, check_shape
from tourgrad.policies.linear import Linear
from tourgrad.policies.mates import MateReader
from tourgrad.problems.tsp.instances import Fixed
from tourgrad.problems.tsp.metrics import distance_matrix

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


class GeometricEncoder(nn.Module):
    """Attention that favours near cities, and sees where each lies relative to the reader."""

    def __init__(
        self,
        width: int,
        heads: int,
        layers: int,
        hidden: int,
        rotary: bool,
        distance_bias: bool,
        fixed_edges: bool = False,
    ) -> None:
        super().__init__()
        check_shape(width, heads, layers, hidden)
        self.heads, self.rotary, self.distance_bias = heads, rotary, distance_bias
        self.embed = Linear(2, width)
        self.layers = nn.ModuleList(PreNormLayer(width, heads, hidden) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.mates = MateReader(width) if fixed_edges else None

    def forward(
        self,
        coords: Tensor,
        fixed: Fixed | None = None,
        added: Tensor | None = None,
        favoured: Tensor | None = None,
        distances: Tensor | None = None,
    ) -> Tensor:
        """`added[batch, n, width]` is what else is known of each city.

        `favoured[batch, n, n]` are log-chances of the edges, of which attention takes the root.
        `distances` are the cities' `spaced_distances`, if they are at hand.
        """
        centred, bias, rotation = coords - 0.5, None, None
        if self.distance_bias:
            slopes = -2 * 2 ** (-4 / self.heads * torch.arange(self.heads, device=coords.device))
            distances = spaced_distances(coords) if distances is None else distances
            bias = slopes[:, None, None] * distances[:, None]
        if favoured is not None:
            bias = favoured[:, None] / 2 if bias is None else bias.add(favoured[:, None], alpha=0.5)
        if self.rotary:
            spacings = math.sqrt(coords.shape[1]) * centred
            phases = (spacings[..., None] * self._wave_vectors(coords.device)).sum(-2)
            rotation = torch.stack([phases.cos(), phases.sin()], -1)
        x = self.embed(centred * math.sqrt(6)).to(coords.dtype)
        x = x if added is None else x + added
        if self.mates is None:
            for layer in self.layers:
                x = layer(x, bias, rotation)
            return self.norm(x)
        fixed = fixed or Fixed.nothing(coords)  # DDP expects a gradient for each weight
        x = x + self.mates.features(coords, fixed)
        for depth, layer in enumerate(self.layers):
            if depth == (len(self.layers) - 1) // 2:
                x = self.mates.exchange(x, fixed.mates, at_top=False)
            x = layer(x, bias, rotation)
        return self.norm(self.mates.exchange(x, fixed.mates, at_top=True))

    def _wave_vectors(self, device: torch.device) -> Tensor:
        """For each head, plane waves in all directions, from 2 to 40 city spacings long.

        They are no buffer, since DDP would then make the ranks meet once more in each step.
        """
        pairs = self.embed.out_features // 2
        angles = _GOLDEN_ANGLE * torch.arange(pairs, device=device)
        sizes = 3 * 0.05 ** torch.linspace(0, 1, pairs // self.heads, device=device)
        return sizes.repeat(self.heads) * torch.stack([angles.cos(), angles.sin()])


def spaced_distances(coords: Tensor) -> Tensor:
    """Distances in units of the cities' spacing, so that they mean the same at any size."""
    return distance_matrix(coords * math.sqrt(coords.shape[1]))
