"""Tours of any size: a policy that knows fixed edges solves small regions again and again."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from tourgrad.batches import moved, singles
from tourgrad.networks import evaluating, weight_of
from tourgrad.output import track
from tourgrad.policies import Policy
from tourgrad.problems.base import Problem
from tourgrad.problems.tsp.instances import Batch, concatenate
from tourgrad.problems.tsp.tour import Proposal, Tour
from tourgrad.solving.search import Search, cheapest, permitted

_FIRST_ROUNDS, _FIRST_SIZE = 8, 32  # small regions mend a poor tour quickest
_LATER_SIZES = (48, 64, 80)  # in turn
_SMALLEST = 10
_CURVED_SHARES = (0.3, 0.6, 0.4, 0.8, 0.5)  # of the cities of an instance that spans the globe
_EFFORT = 21  # of a round, for each city. A region takes about its size to the power 1.5
_FEWEST_CITIES = 512  # a smaller instance gets the effort of this one
_REGIONS_AT_ONCE = 128
_VIEWS = 4
_FIRST_BEAM = Search("beam", width=16, symmetries=8)
_LARGEST_FOR_BEAM = 150

Job = tuple[Tour, int]  # and its number of regions


def knows_fixed_edges(policy: nn.Module) -> bool:
    return isinstance(policy, Policy) and policy.knows_fixed_edges


def first_tours(tsp: Problem, policy: nn.Module, batch: Batch, seed: int) -> list[Tour]:
    """From a beam where the policy can take the whole instance, else along a Hilbert curve."""
    if not knows_fixed_edges(policy):
        raise ValueError(
            "regions need a policy that was trained on fixed edges, as the pretrained one is"
        )
    rows = singles(batch)
    if batch.num_cities > _LARGEST_FOR_BEAM:
        return [Tour(row, seed) for row in rows]
    orders = _FIRST_BEAM.best(tsp, policy, batch).cpu().numpy()
    return [Tour(row, seed, order) for row, order in zip(rows, orders, strict=True)]


def improve(
    tsp: Problem, policy: nn.Module, drafts: Sequence[Tour], rounds: int, width: int
) -> None:
    """Shorten the tours in place. They are whole at any moment, should the caller interrupt."""
    with evaluating(policy):
        for round_ in track(range(rounds), "Solving regions"):
            for jobs in _batches(drafts, round_):
                proposals = [tour.propose(count, _size(tour, round_)) for tour, count in jobs]
                orders = _solve(tsp, policy, proposals, width, view=round_ % _VIEWS)
                for (tour, _), proposal, own in zip(jobs, proposals, orders, strict=True):
                    tour.consider(proposal, own)


def _solve(
    tsp: Problem, policy: nn.Module, proposals: list[Proposal], width: int, view: int
) -> Sequence[Tensor]:
    """The best order that a beam finds for each region of each proposal."""
    batch = moved(concatenate([proposal.batch for proposal in proposals]), weight_of(policy).device)
    orders = torch.empty(0, batch.num_cities, dtype=torch.long)
    if len(batch.coords):
        beam = tsp.view(policy, batch, view).beam_search(width)
        orders = cheapest(tsp, batch, permitted(beam))[:, 0].cpu()
    return orders.split([len(proposal.cities) for proposal in proposals])


def _full_size(round_: int) -> int:
    return _FIRST_SIZE if round_ < _FIRST_ROUNDS else _LATER_SIZES[round_ % len(_LATER_SIZES)]


def _size(tour: Tour, round_: int) -> int:
    """Across the globe, a small region is flatter and a large one sees more, so they alternate."""
    share = _CURVED_SHARES[round_ % len(_CURVED_SHARES)] if tour.spans_globe else 1
    return min(max(int(share * tour.cities), _SMALLEST), _full_size(round_), tour.cities)


def _batches(tours: Sequence[Tour], round_: int) -> Iterator[list[Job]]:
    """A round's regions, in batches of one size and metric."""
    alike: dict[tuple[int, str], list[Job]] = defaultdict(list)
    for tour in tours:
        count = int(_EFFORT * max(tour.cities, _FEWEST_CITIES) / _full_size(round_) ** 1.5)
        count = count if tour.cities > _size(tour, round_) else 1  # it is all one region
        parts = math.ceil(count / _REGIONS_AT_ONCE) if tour.cities > 3 else 0
        alike[_size(tour, round_), tour.metric] += [(tour, count // max(parts, 1))] * parts
    for jobs in alike.values():
        totals = itertools.accumulate(count for _, count in jobs)
        numbered = zip(jobs, totals, strict=True)
        for _, batch in itertools.groupby(numbered, lambda job: (job[1] - 1) // _REGIONS_AT_ONCE):
            yield [job for job, _ in batch]
