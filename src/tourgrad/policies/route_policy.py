"""The CVRP's policy."""

import math

import torch
from torch import Tensor, nn

from tourgrad.arguments import Recorded
from tourgrad.policies.encoder import spaced_distances
from tourgrad.policies.foresight import EdgeNetwork, Foresight
from tourgrad.policies.linear import Linear
from tourgrad.policies.route_decoder import GAUGES, RouteDistribution, RouteTables
from tourgrad.policies.route_encoder import CustomerEncoder, typical_demand
from tourgrad.problems.cvrp.instances import CVRPBatch

_GAUGE_GAIN = 3  # these few weights must move faster than the others


class RoutePolicy(Recorded, nn.Module):
    """`CompactPolicy`'s design for the CVRP, with a hidden layer in each step for the load.

    Args:
        width: Of the embeddings.
        heads: Of the encoder's attention.
        layers: Of the encoder.
        feed_forward: The hidden width of the encoder's feed-forward blocks.
    """

    scored_share = 1.0

    def __init__(
        self, width: int = 64, heads: int = 2, layers: int = 4, feed_forward: int = 128
    ) -> None:
        super().__init__()
        self.width = width
        self.encoder = CustomerEncoder(width, heads, layers, feed_forward)
        self.project = Linear(width, 4 * width, bias=False)
        self.project_loads = Linear(width, 4 * width, bias=False)
        self.foresight, self.edge_network = Foresight(width), EdgeNetwork()
        self.gauges = nn.Linear(GAUGES, width)
        self.heads = nn.Linear(width, 4, bias=False)
        self.wishes = Linear(width, 2, bias=False)
        self.opener = Linear(width, 1, bias=False)

    def forward(self, batch: CVRPBatch, view: int = 0) -> RouteDistribution:
        """Each `view` shows the network another mirrored or turned copy of the instances."""
        coords, radii, embeddings = self.encoder(batch, view)
        with torch.autocast(coords.device.type, enabled=False):
            tables = self._tabulate(batch, spaced_distances(coords), radii, embeddings)
            opening = self.opener(embeddings)[..., 0]
        distribution = RouteDistribution(tables, opening)
        distribution.scored_share = self.scored_share if self.training else 1.0
        return distribution

    def fix_start(self) -> None:
        """Forced starts leave the choice of the first customer without a gradient."""
        self.opener.requires_grad_(False)

    def _tabulate(
        self, batch: CVRPBatch, distances: Tensor, radii: Tensor, embeddings: Tensor
    ) -> RouteTables:
        scale = 1 / math.sqrt(self.width)
        queries, keys, values, logit_keys = self.project(embeddings).chunk(4, -1)
        hidden, onward, opening, neighbours = self.project_loads(embeddings).chunk(4, -1)
        logit_keys, opening = scale * logit_keys.mT, scale * opening.mT
        log_distances = (distances + 0.05).log()
        direct, scores = self.edge_network(queries, logit_keys, distances, log_distances)
        scores = scores.baddbmm(queries, keys.mT, alpha=scale) - distances
        direct = direct.sub(log_distances, alpha=2)
        prospects, rivals = self.foresight(embeddings, logit_keys, distances).chunk(2, -1)
        openings = neighbours @ opening * (distances / -2).exp()
        outward = (radii[:, None] - radii[..., None]).mul(math.sqrt(radii.shape[1])).clamp(-2, 2)
        filling, urgency = self.wishes(embeddings).mT.split(1, 1)
        per_demand = typical_demand(batch).reciprocal().to(embeddings.dtype)
        return RouteTables(
            demands=batch.demands,
            capacity=batch.capacity[:, None],
            by_last=torch.cat([scores, direct, outward, hidden + self.gauges.bias], -1),
            ahead=torch.cat([prospects, openings, rivals], -1),
            values=values.contiguous(),
            keys=torch.cat([scale * onward.mT, opening], -1),
            gauges=_gauges(per_demand, 1 / batch.capacity[:, None].to(per_demand)),
            gauge_weights=(_GAUGE_GAIN * self.gauges.weight.T).expand(len(radii), -1, -1),
            heads=self.heads.weight.T.expand(len(radii), -1, -1),
            filling=filling,
            per_demand=per_demand[..., None] / 1.5,
            urgency=self.foresight.urgency + 0.5 * urgency,
        )


def _gauges(per_demand: Tensor, per_vehicle: Tensor) -> Tensor:
    """`[batch, 3, GAUGES]` scales at which a step reads its loads, each clipped at 1."""
    zero, d, v = torch.zeros_like(per_demand), per_demand, per_vehicle
    gauges = [  # of the free load, the unserved demand and the slack
        (v, zero, zero),
        *((d / stops, zero, zero) for stops in (1, 2, 4, 10)),
        (zero, v / 2, zero),
        (zero, v / 6, zero),
        (zero, zero, v),
        (zero, zero, d / 2),
        (4 * d, zero, -4 * d),  # whether closing the route now takes another vehicle
        (4 * d, -4 * d, zero),  # whether all that is left fits into this one
        (v, -v, zero),
    ]
    return torch.cat([part for gauge in gauges for part in gauge], 1).view(-1, GAUGES, 3).mT
