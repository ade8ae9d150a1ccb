"""A large tour that proposes regions of itself, and takes better orders of them."""

import itertools
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
lazy from scipy.spatial import KDTree

from tourgrad.problems.tsp import regions
from tourgrad.problems.tsp.instances import Batch, Fixed
from tourgrad.problems.tsp.metrics import in_space, planar, spans_globe
from tourgrad.problems.tsp.regions import Indices

_FARTHEST_REACH = 3000  # cities, among which a region's longest edges are chosen
_WIDE_SHARE = 0.4  # of the regions, which cut long edges
_WIDE_KINDS = 4  # reaches in each proposal


class Proposal(NamedTuple):
    """Regions, each as an instance whose rows are in the order of the tour."""

    cities: Indices  # [regions, size], of the tour
    batch: Batch


class Tour:
    """Of the one instance of a batch. It starts as `order`, or else as a Hilbert curve.

    An open path is closed by one more city. That lies at the start, is fixed to it, and costs
    nothing to reach.
    """

    def __init__(self, instance: Batch, seed: int = 0, order: Indices | None = None) -> None:
        fixed = instance.fixed or Fixed.nothing(instance.coords)
        self.coords, self.metric = instance.coords[0].double(), instance.metric
        self._mates, self._is_open = fixed.mates[0].numpy(), bool(fixed.is_open[0])
        self.cities, self.spans_globe = (
            len(self.coords),
            bool(spans_globe(self.coords, self.metric)),
        )
        self._order = self._along_curve() if order is None else order
        if self._is_open:
            self.coords = torch.cat([self.coords, self.coords[:1]])
            self._order, self._mates = np.r_[self.cities, self._order], np.r_[self._mates, 0]
        self._places = self._order.argsort()
        self._points = in_space(self.coords, self.metric).numpy()
        self._tree, self._generator = KDTree(self._points), np.random.default_rng(seed)
        self._tries = np.zeros(len(self._order))  # since a city's edges last changed

    @property
    def sequence(self) -> Indices:
        return self._order[self._order < self.cities]

    def _along_curve(self) -> Indices:
        turns = regions.curve_order(planar(self.coords[None], self.metric)[0].numpy()).argsort()
        if self._is_open:
            turns = (turns - turns[0]) % self.cities
        return np.lexsort([turns, np.minimum(turns, turns[self._mates])])

    def propose(self, count: int, size: int) -> Proposal:
        """Up to `count` regions of `size` cities, around those that have been tried least."""
        chances = 1 / (1 + self._tries)
        centres = self._generator.choice(len(chances), count, p=chances / chances.sum())
        near, wide = np.split(centres, [math.ceil((1 - _WIDE_SHARE) * count)])
        parts = [self._edges_near(near, size)]
        for some in filter(len, np.array_split(wide, _WIDE_KINDS)):
            farthest = max(min(_FARTHEST_REACH, 2 * self.cities), size)
            reach = size * (farthest / size) ** self._generator.random()
            parts.append(self._longest(self._edges_near(some, int(reach)))[:, : 2 * size])
        return self.cut(np.concatenate(parts), size)

    def _edges_near(self, centres: Indices, count: int) -> Indices:
        _, near = self._tree.query(self._points[centres], min(count, len(self._order)))
        return regions.edges_at(self._places[near], len(self._order))

    def _longest(self, edges: Indices) -> Indices:
        first, second = (self._points[city] for city in self._ends(edges))
        return regions.longest_first(
            edges, np.linalg.norm(first - second, axis=-1), self._generator
        )

    def _ends(self, edges: Indices) -> tuple[Indices, Indices]:
        return self._order[edges], self._order.take(edges + 1, mode="wrap")

    def _is_fixed(self, edges: Indices) -> regions.Flags:
        first, second = self._ends(edges)
        return self._mates[first] == second

    def cut(self, edges: Indices, size: int) -> Proposal:
        """The regions of `size` cities that the first edges of each row give, fixed ones aside."""
        is_fixed = self._is_fixed(edges)
        if is_fixed.any():
            edges = np.where(
                is_fixed, np.take_along_axis(edges, is_fixed.argmin(1)[:, None], 1), edges
            )
        places, joined = regions.cut(edges, size, len(self._order))
        joined |= self._is_fixed(places)
        is_whole = ~(joined & np.roll(joined, 1, 1)).any(1) & np.diff(places).all(1)
        cities, mates = self._order[places[is_whole]], regions.mates_of(joined[is_whole])
        fixed = Fixed(torch.from_numpy(mates), torch.from_numpy(cities[:, 0] == self.cities))
        return Proposal(cities, Batch(self.coords[cities], self.metric, fixed=fixed))

    def consider(self, proposal: Proposal, orders: torch.Tensor) -> None:
        """Take each of `orders[regions, size]` that is shorter, and that still fits the tour."""
        as_they_are = torch.arange(orders.shape[1]).expand_as(orders)
        old, new = proposal.batch.edges(torch.stack([as_they_are, orders], 1)).sum(-1).numpy().T
        np.add.at(self._tries, proposal.cities, 1)
        for region in (new - old).argsort(kind="stable")[: (new < old * (1 - 1e-12)).sum()]:
            cities = proposal.cities[region]
            before, after = _edges(cities), _edges(cities[orders[region].numpy()])
            if before != after and self._exchange(before - after, after - before):
                self._tries[cities] = 0

    def _exchange(self, removed: set[tuple[int, int]], added: set[tuple[int, int]]) -> bool:
        """Swap edges, unless earlier changes have taken one away, or no single tour results."""
        order, count = self._order, len(self._order)
        low, high = np.sort(self._places[np.array(list(removed))]).T
        if not ((high - low == 1) | (high - low == count - 1)).all():
            return False
        cuts = np.sort(np.where(high - low == 1, low, high)).tolist()
        pieces = {}  # by the city that they start with
        for start, end in itertools.pairwise(cuts):
            piece = order[start + 1 : end + 1]
            pieces[piece[0]], pieces[piece[-1]] = piece, piece[::-1]
        links = defaultdict(list)
        for a, b in sorted(added):
            links[a].append(b)
            links[b].append(a)
        city, path = order[cuts[0]], []
        for _ in cuts[1:]:
            following = links[city].pop(0)
            if following not in pieces:
                return False
            links[following].remove(city)
            path.append(pieces[following])
            city = path[-1][-1]
        span = slice(cuts[0] + 1, cuts[-1] + 1)
        order[span] = np.concatenate(path)  # in one step, so that Ctrl-C finds a tour
        self._places[order[span]] = np.arange(span.start, span.stop)
        return True


def _edges(cities: Indices) -> set[tuple[int, int]]:
    following = np.roll(cities, -1)
    ends = np.minimum(cities, following).tolist(), np.maximum(cities, following).tolist()
    return set(zip(*ends, strict=True))
