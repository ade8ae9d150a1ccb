"""One instance's routes, as groups of them are replaced by shorter ones."""

import itertools
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from tourgrad.problems.cvrp.instances import CVRPBatch, Routes
from tourgrad.problems.cvrp.routes import to_routes, to_sequence
from tourgrad.problems.tsp.metrics import planar

Route = tuple[int, ...]
Group = frozenset[Route]

_SIZES = (20, 60)  # customers that a group aims at
_FEWEST_ROUTES = 3  # that a group holds whatever its aim, if they fit into the largest
_LARGEST = 100
_CUSTOMERS_PER_CANDIDATE = 12  # several groups are drawn for each that is proposed
_BATCHES = 3
_SKIPPED = 0.15  # of the neighbouring routes, so that groups differ


class Plan:
    """Feasible routes for a batch of one instance, at first those of a `sequence`."""

    def __init__(self, instance: CVRPBatch, sequence: list[int], seed: int) -> None:
        self.instance, self.seed = instance, seed
        self._random = np.random.default_rng(seed % 2**64)
        self._places = _places(instance)
        self._route_of: dict[int, Route] = {}
        self._adopt(to_routes(sequence))

    @property
    def sequence(self) -> NDArray[np.intp]:
        return np.array(to_sequence(list(map(list, sorted(set(self._route_of.values()))))))

    @property
    def long_routes(self) -> list[Route]:
        """Those that fit into no proposed group."""
        return sorted({route for route in self._route_of.values() if len(route) > _LARGEST})

    def propose(self, customers: int) -> list[list[Group]]:
        """Groups of at most so many customers in all, in a few lists of equal size.

        A group holds the routes that pass closest to a random customer.
        """
        aim = int(self._random.integers(*_SIZES, endpoint=True))
        centres = self._random.choice(self._places, customers // _CUSTOMERS_PER_CANDIDATE)
        by_size = defaultdict(list)
        for group in dict.fromkeys(filter(None, (self._around(at, aim) for at in centres))):
            by_size[sum(map(len, group))].append(group)
        chosen = []
        for size in sorted(by_size, key=lambda size: -len(by_size[size]))[:_BATCHES]:
            chosen.append(by_size[size][: customers // size])
            customers -= size * len(chosen[-1])
        return list(filter(None, chosen))

    def holds(self, group: Group) -> bool:
        return all(self._route_of[route[0]] == route for route in group)

    def instance_of(self, group: Group) -> tuple[CVRPBatch, list[int]]:
        """The group as an instance of its own, and its present routes as a sequence of that."""
        whole, customers, numbers = self.instance, _customers(group), itertools.count(1)
        demands = whole.demands[:, [customer - 1 for customer in customers]]
        part = CVRPBatch(whole.coords[:, [0, *customers]], demands, whole.capacity, whole.metric)
        return part, to_sequence([[next(numbers) for _ in route] for route in sorted(group)])

    def replace(self, group: Group, sequence: list[int]) -> None:
        """Take a solution of `instance_of(group)`, unless another has touched those routes."""
        if self.holds(group):
            customers = _customers(group)
            self._adopt([[customers[i - 1] for i in route] for route in to_routes(sequence)])

    def _adopt(self, routes: Routes) -> None:
        oriented = (tuple(min(route, route[::-1])) for route in routes)
        self._route_of.update({customer: route for route in oriented for customer in route})

    def _around(self, centre: complex, aim: int) -> Group:
        group: list[Route] = []
        size, met = 0, set[int]()
        for customer in (np.abs(self._places - centre).argsort() + 1).tolist():
            if customer in met:
                continue
            met.update(route := self._route_of[customer])
            if group and self._random.random() < _SKIPPED:
                continue
            if size + len(route) > (_LARGEST if len(group) < _FEWEST_ROUTES else aim):
                break
            group.append(route)
            size += len(route)
        return frozenset(group)


def sweep(instance: CVRPBatch) -> list[int]:
    """Fill one vehicle after the other by bearing. Each drives out on one side, and back."""
    places, demands = _places(instance), instance.demands[0].tolist()
    loads: Routes = []
    free = -1
    for row in np.angle(places * np.conj(places.mean() or 1)).argsort().tolist():
        if demands[row] > free:
            loads.append([])
            free = int(instance.capacity)
        loads[-1].append(row + 1)
        free -= demands[row]

    def outward(customers: list[int]) -> list[int]:
        return sorted(customers, key=lambda customer: abs(places[customer - 1]))

    halves = ((own[: len(own) // 2], own[len(own) // 2 :]) for own in loads)
    return to_sequence([outward(out) + outward(back)[::-1] for out, back in halves])


def _places(instance: CVRPBatch) -> NDArray[np.complex128]:
    """Of the customers, as seen from the depot."""
    sites = planar(instance.coords.double(), instance.metric)[0].numpy() @ [1, 1j]
    return sites[1:] - sites[0]


def _customers(group: Group) -> list[int]:
    return list(itertools.chain(*sorted(group)))
