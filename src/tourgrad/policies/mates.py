"""How `CompactPolicy` sees fixed edges, and the start of an open path."""

import math

import torch
from torch import Tensor, nn

from tourgrad.policies.frame import of_cities
from tourgrad.policies.linear import Linear
from tourgrad.problems.tsp.instances import Fixed

_FEATURES = 8


class MateReader(nn.Module):
    """Tells each city where its mate lies and, twice, what the mate has learnt.

    Its weights start at zero, and stay there until training shows them a fixed edge.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = Linear(_FEATURES, width, bias=False)
        self.halfway, self.top = (Linear(width, width, bias=False) for _ in range(2))
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def features(self, coords: Tensor, fixed: Fixed) -> Tensor:
        """`[batch, n, width]`, to add to the cities' first embeddings."""
        cities = torch.arange(coords.shape[1], device=coords.device)
        offset = of_cities(coords, fixed.mates) - coords
        distance = offset.norm(dim=-1, keepdim=True)
        flags = torch.stack(
            torch.broadcast_tensors(
                fixed.mates != cities,
                fixed.is_open[:, None],
                fixed.is_open[:, None] & (cities == 0),
            ),
            -1,
        )
        spacings = (distance * math.sqrt(len(cities))).log1p()
        parts = [flags.to(coords.dtype), offset / (distance + 1e-6), 2 * offset, spacings]
        return self.embed(torch.cat(parts, -1))

    def exchange(self, x: Tensor, mates: Tensor, at_top: bool) -> Tensor:
        has_mate = mates != torch.arange(mates.shape[1], device=mates.device)
        heard = of_cities(nn.functional.layer_norm(x, x.shape[-1:]), mates) * has_mate[..., None]
        return x + (self.top if at_top else self.halfway)(heard)
