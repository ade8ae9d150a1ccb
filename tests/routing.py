"""The truth about routes, in plain Python that shares no code with the package."""

import itertools
import math

import torch

import tourgrad as tg

ROUTING = [
    "--problem=cvrp",
    "--data.num_customers=6",
    "--data.capacity=12",
    "--data.batch_size=4",
    "--data.val_size=7",
    "--data.steps_per_epoch=5",
    "--model.policy.width=8",
    "--model.policy.layers=1",
    "--model.policy.feed_forward=8",
    "--trainer.max_steps=10",
    "--trainer.log_every_n_steps=1",
]


def small_router():
    return tg.RoutePolicy(width=8, layers=1, feed_forward=8)


def batch_of(demands, capacity, count=1):
    coords = torch.rand(count, len(demands) + 1, 2, dtype=torch.float64)
    return tg.CVRPBatch(coords, torch.tensor([demands] * count), torch.tensor([capacity] * count))


def routes_of(tokens):
    n, routes = len(tokens), [[]]
    for token in tokens:
        if token >= n:
            routes.append([])
        routes[-1].append(token % n + 1)
    return routes


def is_feasible(routes, demands, capacity):
    served = sorted(itertools.chain(*routes))
    fits = all(route and sum(demands[c - 1] for c in route) <= capacity for route in routes)
    return fits and served == list(range(1, len(demands) + 1))


def length_of(routes, points, rounded=False):
    legs = [leg for route in routes for leg in itertools.pairwise([0, *route, 0])]
    lengths = [math.dist(points[a], points[b]) for a, b in legs]
    return sum(int(length + 0.5) if rounded else length for length in lengths)


def feasible_sequences(demands, capacity):
    n = len(demands)
    return [
        tokens
        for order in itertools.permutations(range(n))
        for opens in itertools.product((0, n), repeat=n - 1)
        for tokens in [[a + b for a, b in zip(order, (0, *opens), strict=True)]]
        if is_feasible(routes_of(tokens), demands, capacity)
    ]


def optimum_of(points, demands, capacity, rounded=False):
    sequences = feasible_sequences(demands, capacity)
    return min(length_of(routes_of(tokens), points, rounded) for tokens in sequences)
