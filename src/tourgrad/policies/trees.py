"""How likely each edge is in a random spanning tree that is short and as even as a path.

Attention among neighbours is slow to learn what holds the whole instance together. A tree's
chance is the product of its edges' weights, and the inverse of their Laplacian gives every edge's
chance at once (Kirchhoff). Tolls on the cities then even out their expected degrees, which is a
smooth form of the ascent of Held and Karp (1970).
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tourgrad.policies.linear import Linear
from tourgrad.problems.tsp.instances import Fixed

_TEMPERATURE = 0.25  # in units of the cities' spacing
_ROUNDS = 4
_FARTHEST = 20  # in temperatures: longer edges weigh alike, so that float64 can bridge any gap
_SLACK = 0.05  # of a degree, which bounds the change of a leaf's toll in one round


class Trees(NamedTuple):
    chances: Tensor  # [batch, n, n]
    tolls: Tensor  # [batch, n, 1], centred, in units of the spacing
    excess: Tensor  # [batch, n, 1], the logarithm of the factor by which a degree is still too high


@torch.no_grad()
def even_trees(distances: Tensor, rounds: int = _ROUNDS) -> Trees:
    n = distances.shape[-1]
    eye = torch.eye(n, dtype=torch.float64, device=distances.device)
    nearness = (distances.double() / -_TEMPERATURE).clamp_(min=-_FARTHEST).exp_()
    # A city's own entry cancels in the Laplacian. It keeps a lone city's sum from being 0.
    nearness = nearness.sub_(eye, alpha=1 - 1e-12)
    scale, above_1 = nearness.sum(-1, keepdim=True).rsqrt_(), max(1 - 2 / n, 0) + _SLACK
    for _ in range(rounds):
        weights = (scale * scale.mT).mul_(nearness)
        negated = weights.addcmul(weights.sum(-1, keepdim=True), eye, value=-1)  # the Laplacian
        factor = torch.linalg.cholesky_ex(1 / n - negated).L
        root = torch.linalg.solve_triangular(factor, eye, upper=False)
        diagonal = root.square().sum(-2)[..., None]  # of the inverse, which is `root.mT @ root`
        # A city's expected degree is the mean, 2 - 2 / n, plus its row of `negated @ diagonal`.
        # The part above 1 grows about in proportion to the city's scale.
        excess = torch.baddbmm(eye[0, 0], negated, diagonal, alpha=1 / above_1).clamp_(min=_SLACK)
        scale = scale / excess
    resistances = torch.baddbmm(diagonal + diagonal.mT, root.mT, root, alpha=-2)
    tolls = scale.log_().mul_(-_TEMPERATURE)
    parts = (
        resistances.mul_(weights).clamp_(0, 1),
        tolls - tolls.mean(1, keepdim=True),
        excess.log(),
    )
    return Trees(*(part.to(distances.dtype) for part in parts))


class SpanningTrees(nn.Module):
    """What `even_trees` tells the network: a part of each embedding, and a score for each edge."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = Linear(2, width, bias=False)
        self.trust = nn.Parameter(torch.ones(1))  # the decoder's, in the scores

    def forward(self, distances: Tensor, fixed: Fixed | None) -> tuple[Tensor, Tensor]:
        if fixed is not None:
            distances = distances.scatter(-1, fixed.mates[..., None], 0)
        chances, tolls, excess = even_trees(distances)
        return self.embed(2 * torch.cat([tolls, excess], -1)), (chances + 1e-3).log_()
