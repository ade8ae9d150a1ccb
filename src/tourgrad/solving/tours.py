"""From users' instances, of any sizes and metrics, to their solutions."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from tourgrad.formats.common import naming
from tourgrad.problems.tsp.chains import Chains
from tourgrad.problems.tsp.costs import BUILT_IN, TOUR_LENGTH
from tourgrad.problems.tsp.instances import MAX_CITIES_AT_ONCE, Batch, Instance, group
from tourgrad.problems.tsp.metrics import spans_globe
from tourgrad.solving import regions
from tourgrad.solving.running import Found, search_all
from tourgrad.solving.search import Search
from tourgrad.solving.tsp import TSP

_LARGEST_FOR_BEAM = 100
_LARGEST_CURVED = 16  # of cities that span the globe


class Solution:  # no dataclass, which `Trainer.predict` would take apart and copy
    """The best tour found for an instance."""

    def __init__(
        self,
        instance: Instance,
        rows: NDArray[np.intp],
        length: float,
        cost: float | None = None,
        cost_name: str = TOUR_LENGTH,
        budget: dict[str, Any] | None = None,
    ) -> None:
        self.instance = instance
        self.rows = rows  # the tour, as rows of `instance.coords`
        self.length = length  # in the instance's own units and metric
        self.cost, self.cost_name = length if cost is None else cost, cost_name  # the one minimised
        self.budget = budget or {}  # the search and its effort

    def __repr__(self) -> str:
        return f"Solution({self.instance.name!r}, length={self.length}, tour={self.tour})"

    @property
    def tour(self) -> list[int | str]:
        """The tour by the instance's own ids."""
        ids, rows = self.instance.ids, self.rows.tolist()
        return rows if ids is None else [ids[row] for row in rows]


def find_tours(
    tsp: TSP,
    policy: nn.Module,
    instances: Sequence[Instance],
    search: Search,
    by_size: bool = False,
) -> list[Solution]:
    """The solutions, in order. `by_size` lets regions replace the beam where they do better."""
    chains = {at: _chains(one, policy) for at, one in enumerate(instances) if one.is_constrained}
    groups = [
        (positions, batch, _for_size(search, tsp, policy, batch) if by_size else search)
        for positions, batch in _batches(instances, chains)
    ]
    found = search_all(tsp, policy, groups, search)
    for at, own in chains.items():
        found[at] = found[at]._replace(sequence=own.rows(found[at].sequence))
    return _solutions(tsp, instances, found)


def _chains(instance: Instance, policy: nn.Module) -> Chains:
    with naming(instance.name):
        if not regions.knows_fixed_edges(policy):
            raise ValueError(
                "fixed edges and open paths need a policy that was trained on them, as the "
                "pretrained one is"
            )
        return Chains(instance)


def _batches(
    instances: Sequence[Instance], chains: dict[int, Chains]
) -> Iterator[tuple[list[int], Batch]]:
    plain = [at for at in range(len(instances)) if at not in chains]
    for rows, batch in group([instances[at] for at in plain]):
        yield [plain[row] for row in rows], batch
    yield from (([at], own.batch()) for at, own in chains.items())


def _for_size(beam: Search, tsp: TSP, policy: nn.Module, batch: Batch) -> Search:
    """A width or symmetries ask for the beam, wherever one is possible."""
    is_curved = spans_globe(batch.coords, batch.metric).any()
    most = _LARGEST_CURVED if is_curved else _LARGEST_FOR_BEAM
    most = MAX_CITIES_AT_ONCE if beam.width or beam.symmetries else most
    if batch.num_cities <= most or tsp.name != TOUR_LENGTH or not regions.knows_fixed_edges(policy):
        return beam
    return Search("regions", beam.width, beam.symmetries, beam.seed)


def _solutions(tsp: TSP, instances: Sequence[Instance], found: dict[int, Found]) -> list[Solution]:
    solutions = {}
    for positions, batch in group(instances):
        tours = torch.from_numpy(np.stack([found[at].sequence for at in positions]))[:, None]
        if tsp.name in BUILT_IN:  # a user's own may depend on where the tour starts
            starts = torch.tensor([instances[at].start or 0 for at in positions])[:, None, None]
            turns = (tours == starts).int().argmax(-1, keepdim=True) + torch.arange(
                batch.num_cities
            )
            tours = tours.gather(-1, turns % batch.num_cities)
        edges = batch.edges(tours)[:, 0]
        edges[:, -1] *= torch.tensor([not instances[at].is_path for at in positions])
        costs = edges.sum(1) if tsp.name == TOUR_LENGTH else tsp.cost(batch, tours)[:, 0]
        results = zip(tours[:, 0].numpy(), edges.sum(1).tolist(), costs.tolist(), strict=True)
        for at, parts in zip(positions, results, strict=True):
            solutions[at] = Solution(instances[at], *parts, tsp.name, found[at].budget)
    return [solutions[position] for position in range(len(instances))]
