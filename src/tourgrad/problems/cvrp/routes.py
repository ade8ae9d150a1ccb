"""Solutions as sequences of `n` tokens, and their lengths.

Token `i` drives straight to customer `i + 1`. Token `n + i` drives there through the depot, and so
opens a new route. The first token is a straight one, from the depot.
"""

import torch
from torch import Tensor

from tourgrad.problems.cvrp.instances import CVRPBatch, CVRPInstance, Routes, stack
from tourgrad.problems.tsp.metrics import edge_length

ROUTE_LENGTH = "route_length"


def route_length(batch: CVRPBatch, sequences: Tensor) -> Tensor:
    """The `[batch, k]` total lengths of the routes of `sequences[batch, k, n]`."""
    n, depot, customers = batch.num_customers, batch.coords[:, :1], batch.coords[:, 1:]
    order = (sequences % n).flatten(1)
    stops = customers.take_along_dim(order[..., None], 1).view(*sequences.shape, 2)
    home = edge_length(customers, depot, batch.metric).gather(1, order).view_as(sequences)
    straight = edge_length(stops[:, :, :-1], stops[:, :, 1:], batch.metric)
    legs = torch.where(sequences[..., 1:] < n, straight, home[..., :-1] + home[..., 1:])
    return home[..., 0] + legs.sum(-1) + home[..., -1]


def length_of(instance: CVRPInstance, routes: Routes) -> float:
    return route_length(stack([instance]), torch.tensor([[to_sequence(routes)]])).item()


def to_routes(sequence: list[int]) -> Routes:
    """The routes of one sequence.

    >>> to_routes([2, 0, 5, 3])
    [[3, 1], [2, 4]]
    """
    routes: Routes = []
    for token in sequence:
        opens, customer = divmod(token, len(sequence))
        if opens or not routes:
            routes.append([])
        routes[-1].append(customer + 1)
    return routes


def to_sequence(routes: Routes) -> list[int]:
    """The inverse of `to_routes`.

    >>> to_sequence([[3, 1], [2, 4]])
    [2, 0, 5, 3]
    """
    n = sum(map(len, routes))
    opened = [c - 1 + n * (place == 0) for route in routes for place, c in enumerate(route)]
    return [opened[0] - n, *opened[1:]]


def check_routes(routes: Routes, demands: list[int], capacity: int) -> None:
    """Refuse routes that are no solution."""
    if sorted(c for route in routes for c in route) != list(range(1, len(demands) + 1)):
        raise ValueError(f"the routes do not serve each of the customers 1 to {len(demands)} once")
    for number, route in enumerate(routes, 1):
        if sum(demands[customer - 1] for customer in route) > capacity:
            raise ValueError(f"route {number} carries more than the capacity")
