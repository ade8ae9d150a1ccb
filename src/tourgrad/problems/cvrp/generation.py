"""Random instances to train on."""

import math
from typing import Literal

import torch
from torch import Tensor

from tourgrad.problems.cvrp.instances import MAX_STANDARD_DEMAND, CVRPBatch, standard_capacity
from tourgrad.problems.tsp import instances as tsp

Layout = Literal["uniform", "mixed"]

_VARIED_SHARE = 1 / 3
_DEMAND_RANGES = ((1, 1), (1, 10), (5, 10), (0, 100), (50, 100), (1, 100))
_STOPS = (3, 25)  # of a full vehicle


def random_instances(
    key: int,
    first: int,
    count: int,
    customers: int,
    layout: Layout = "uniform",
    capacity: int | None = None,
) -> CVRPBatch:
    """Instances `first` to `first + count` of the stream `key`.

    `uniform` ones are like the standard sets. So are two thirds of `mixed` ones; the rest vary.
    """
    numbers = tsp.random_numbers([key, customers], first, count, customers + 3)
    sites, traits = numbers[:, :-2], numbers[:, -2:].flatten(1)
    standard = (
        sites[..., :2],
        (1 + sites[:, 1:, 2] * MAX_STANDARD_DEMAND).long(),
        torch.full((count,), capacity or standard_capacity(customers)),
    )
    coords, demands, capacities = standard
    if layout == "mixed":
        places = tsp.random_instances(key ^ 1, first, count, max(customers, 2), "mixed")
        varied = (
            _varied_sites(places[:, :customers].double(), sites[:, 0], traits[:, 0]),
            *_varied_loads(sites[:, 1:, 2], *traits[:, 1:4].split(1, 1)),
        )
        rows = traits[:, 4] < _VARIED_SHARE
        for part, other in zip(standard, varied, strict=True):
            part[rows] = other[rows]
    return CVRPBatch(coords.float(), demands, capacities)


def _varied_sites(places: Tensor, numbers: Tensor, squeeze: Tensor) -> Tensor:
    """A depot in the middle, at the edge or far outside, as a group of routes may have it."""
    places = places - 0.5
    places[..., 1] *= 3 ** -squeeze[:, None].square()
    distance, angle = 3 * numbers[:, :1] ** 2, 2 * math.pi * numbers[:, 1:2]
    depot = distance * torch.cat([angle.cos(), angle.sin()], 1)
    sites = torch.cat([depot[:, None], places], 1)
    sites -= sites.amin(1, keepdim=True)
    return sites / sites.amax((1, 2), keepdim=True)


def _varied_loads(
    numbers: Tensor, kind: Tensor, skew: Tensor, stops: Tensor
) -> tuple[Tensor, Tensor]:
    """Demands of the ranges of Uchoa et al. (2017), in some instances mostly small ones."""
    ranges = torch.tensor(_DEMAND_RANGES)[(kind[:, 0] * len(_DEMAND_RANGES)).long()]
    low, high = ranges.split(1, 1)
    demands = (low + numbers ** torch.where(skew < 0.2, 3, 1) * (high + 1 - low)).long()
    fewest, most = _STOPS
    capacity = demands.double().mean(1, keepdim=True) * fewest * (most / fewest) ** stops
    return demands, capacity.round().long().maximum(high)[:, 0]
