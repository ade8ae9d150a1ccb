"""The parts of `CompactPolicy`'s decoder that look past the next city.

Both make `[batch, n, n]` tables, once for each instance. Distances are in units of the spacing.
"""

import math

import torch
from torch import Tensor, nn

from tourgrad.policies.linear import Linear

_PARTS = 4  # of a query-key product
_HIDDEN = 8
_GAIN = 3  # the edge network has few weights, which must move faster than Adam's others


class Foresight(nn.Module):
    """Two tables, whose rows a step sums over the unvisited cities `i`, for each candidate `j`.

    The prospects say what it is worth to `j` that `i` is still free nearby. The rivals say how
    likely `i` is to lead to `j`: when few are left, `j` is about to be stranded, and is urgent.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.queries = Linear(width, 2 * width, bias=False)
        self.urgency = nn.Parameter(torch.ones(1))

    def forward(self, embeddings: Tensor, keys: Tensor, distances: Tensor) -> Tensor:
        """`[batch, i, 2 n]`, from `keys[batch, width, n]`. The rivals are in thousandths."""
        prospects, rivals = self.queries(embeddings).chunk(2, -1)
        itself = torch.eye(distances.shape[-1], dtype=keys.dtype, device=keys.device)
        nearness = torch.add(distances, itself, alpha=1e4)
        rivals = torch.baddbmm(nearness, keys.mT, rivals.mT, beta=-2).softmax(-1).mT
        return torch.cat([prospects @ keys * (distances / -1.5).exp(), 1000 * rivals], -1)


class EdgeNetwork(nn.Module):
    """A perceptron on each pair of cities: parts of their query-key product, and their distance."""

    def __init__(self) -> None:
        super().__init__()
        bound = 1 / math.sqrt(_PARTS + 2)
        self.hidden = nn.Parameter(torch.empty(1, _HIDDEN, _PARTS + 2).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(1, _HIDDEN, 1).uniform_(-bound, bound))
        self.out = nn.Parameter(torch.zeros(1, 2, _HIDDEN))

    def forward(
        self, queries: Tensor, keys: Tensor, distances: Tensor, log_distances: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The direct logits, at first the whole product, and an addition to the scores."""
        batch, n, _ = queries.shape
        pieces = zip(queries.tensor_split(_PARTS, -1), keys.tensor_split(_PARTS, 1), strict=True)
        parts = [query @ key for query, key in pieces]
        features = torch.stack([*parts, distances.clamp(max=4), log_distances], 1).flatten(2)
        hidden = torch.baddbmm(self.bias, self.hidden.expand(batch, -1, -1), features).relu_()
        out = (_GAIN * self.out).expand(batch, -1, -1).bmm(hidden).view(batch, 2, n, n)
        direct, scores = out.unbind(1)
        return torch.baddbmm(direct, queries, keys), scores
