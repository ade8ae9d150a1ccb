"""How a network sees a CVRP: its customers, each with its demand and its way to the depot."""

import torch
from torch import Tensor, nn

from tourgrad.networks import weight_of
from tourgrad.policies.encoder import GeometricEncoder
from tourgrad.policies.linear import Linear
from tourgrad.problems.cvrp.instances import CVRPBatch
from tourgrad.problems.tsp.metrics import planar

VIEWS = 16

_FEATURES = 10
_TURN = 0.2  # radians between views
_TINY = 1e-30


def depot_frame(coords: Tensor, view: int = 0) -> Tensor:
    """Undo any shift, scaling, rotation and reflection of `coords[batch, 1 + n, 2]`.

    The customers' centre moves to 0, and their spread becomes that of uniform ones in a unit
    square. The depot turns to the left of the centre, and the skew along y becomes positive.

    Odd views are mirrored, and each further pair of views is turned a little more.
    """
    centred = coords - coords[:, 1:].mean(1, keepdim=True)
    spread = (6 * centred[:, 1:].square().sum(-1).mean(1)).sqrt()
    x, y = (centred / spread.masked_fill(spread == 0, 1)[:, None, None]).unbind(-1)
    pair = view // 2
    angle = torch.atan2(-y[:, :1], -x[:, :1]) + _TURN * ((pair + 1) // 2) * (-1) ** pair
    x, y = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    is_flipped = ((y[:, 1:] ** 3).sum(1, keepdim=True) < 0) != (view % 2 == 1)
    return torch.stack([x, torch.where(is_flipped, -y, y)], -1)


def typical_demand(batch: CVRPBatch) -> Tensor:
    """`[batch, 1]`: the mean demand, but at least a hundredth of the capacity."""
    return batch.demands.double().mean(1, keepdim=True).maximum(batch.capacity[:, None] / 100)


class CustomerEncoder(nn.Module):
    """The TSP's encoder on the customers alone. The depot is among their features."""

    def __init__(self, width: int, heads: int, layers: int, feed_forward: int) -> None:
        super().__init__()
        self.geometry = GeometricEncoder(width, heads, layers, feed_forward, True, True)
        self.embed = Linear(_FEATURES, width, bias=False)

    def forward(self, batch: CVRPBatch, view: int = 0) -> tuple[Tensor, Tensor, Tensor]:
        """The customers' coordinates, centred distances from the depot, and embeddings."""
        if not isinstance(batch, CVRPBatch):
            raise ValueError("this network is for the CVRP: use it with --problem=cvrp")
        sites = depot_frame(planar(batch.coords, batch.metric), view)
        outward = sites[:, 1:] - sites[:, :1]
        radius = outward.norm(dim=-1)
        centred = radius - radius.mean(1, keepdim=True)
        demands, capacity = batch.demands.double(), batch.capacity[:, None].double()
        typical = typical_demand(batch)
        features = torch.broadcast_tensors(
            *(outward / radius[..., None].clamp(min=_TINY)).unbind(-1),
            3 * centred,
            (radius + 0.1).log().clamp(max=2),
            2 * (-3 * radius).exp(),
            (demands / typical - 1).clamp(max=4),
            4 * demands / capacity,
            (capacity / typical).log().clamp(max=3.5) - 2,
            (demands.sum(1, keepdim=True) / capacity).clamp(0.5, 30).log() - 1.5,
            # How full the last vehicle is, if all the others are.
            2 * ((demands.sum(1, keepdim=True) - 1) % capacity + 1) / capacity - 1,
        )
        dtype = weight_of(self).dtype
        coords = sites[:, 1:].to(dtype) + 0.5
        added = self.embed(torch.stack([feature.to(dtype) for feature in features], -1))
        return coords, centred.to(dtype), self.geometry(coords, added=added).to(dtype)


class RouteCritic(nn.Module):
    """One number for each instance, and 0 before training."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.encoder = CustomerEncoder(width, 2, 2, 2 * width)
        self.head = Linear(width, 1)
        for param in self.head.parameters():
            nn.init.zeros_(param)

    def forward(self, batch: CVRPBatch) -> Tensor:
        return self.head(self.encoder(batch)[2].mean(1))[:, 0]
