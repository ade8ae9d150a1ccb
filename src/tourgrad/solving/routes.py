"""From users' instances of the CVRP, of any sizes and metrics, to their solutions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from tourgrad.formats.common import naming
from tourgrad.problems.cvrp.instances import CVRPInstance, Routes, group
from tourgrad.problems.cvrp.routes import check_routes, length_of, to_routes
from tourgrad.solving.cvrp import CVRP
from tourgrad.solving.running import Found, search_all
from tourgrad.solving.search import Search

_LARGEST_FOR_BEAM = 60


@dataclass(frozen=True, repr=False)
class CVRPSolution:
    """The best routes found for an instance."""

    instance: CVRPInstance
    routes: Routes  # the customers are numbered from 1 in the file's order, without the depot
    length: float  # in the instance's own units and metric
    budget: dict[str, Any]  # the search and its effort

    def __repr__(self) -> str:
        return f"CVRPSolution({self.instance.name!r}, length={self.length}, routes={self.routes})"

    @property
    def loads(self) -> list[float]:
        demands = self.instance.demands.tolist()
        return [self.instance.load(sum(demands[c - 1] for c in route)) for route in self.routes]

    @property
    def stops(self) -> Sequence[Sequence[int | str]]:
        """The routes by a table's own ids, where it has them."""
        ids = self.instance.ids
        return [[ids[c] for c in route] for route in self.routes] if ids else self.routes


def find_routes(
    policy: nn.Module, instances: Sequence[CVRPInstance], search: Search, by_size: bool = False
) -> list[CVRPSolution]:
    """The solutions, in order. `by_size` lets regions replace the beam where they do better."""
    groups = [
        (positions, batch, _for_size(search, batch.num_customers) if by_size else search)
        for positions, batch in group(instances)
    ]
    found = search_all(CVRP(), policy, groups, search)
    return [_solution(one, found[at]) for at, one in enumerate(instances)]


def _for_size(beam: Search, customers: int) -> Search:
    """A width or symmetries ask for the beam."""
    is_beam = customers <= _LARGEST_FOR_BEAM or beam.width or beam.symmetries
    return beam if is_beam else Search("regions", seed=beam.seed)


def _solution(instance: CVRPInstance, found: Found) -> CVRPSolution:
    routes = to_routes(found.sequence.tolist())
    with naming(f"the solution found for {instance.name} is not feasible"):
        check_routes(routes, instance.demands.tolist(), instance.capacity)
    return CVRPSolution(instance, routes, length_of(instance, routes), found.budget)
