"""Large CVRPs: a group of neighbouring routes is a small one, which the policy solves again."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tourgrad.batches import singles
from tourgrad.networks import evaluating, weight_of
from tourgrad.output import track
from tourgrad.policies.saving import PRETRAINED, load_policy
from tourgrad.problems.base import Problem
from tourgrad.problems.cvrp.instances import CVRPBatch
from tourgrad.problems.cvrp.plan import Group, Plan, sweep
from tourgrad.problems.tsp.instances import Batch
from tourgrad.solving.search import Search, cheapest
from tourgrad.solving.tsp import TSP

_COVER = 3  # a round's groups hold each customer about so often
_FEWEST_IN_ROUND = 800  # customers
_VIEWS = 2  # of each group
_FIRST_BEAM = Search("beam", width=16, symmetries=4)
_LARGEST_FOR_BEAM = 300


def first_plans(cvrp: Problem, policy: nn.Module, batch: CVRPBatch, seed: int) -> list[Plan]:
    """From the policy's solution of the whole instance, or from a sweep if that is shorter."""
    rows = singles(batch)
    search = _FIRST_BEAM if batch.num_customers <= _LARGEST_FOR_BEAM else Search("greedy")
    both = [search.best(cvrp, policy, batch).cpu(), torch.tensor(list(map(sweep, rows)))]
    sequences = cheapest(cvrp, batch, torch.stack(both, 1))[:, 0].tolist()
    return [Plan(row, sequence, seed) for row, sequence in zip(rows, sequences, strict=True)]


def improve(
    cvrp: Problem, policy: nn.Module, drafts: Sequence[Plan], rounds: int, width: int
) -> None:
    """Shorten the plans in place. They are feasible at any moment, should the caller interrupt."""
    _order_long_routes(drafts, weight_of(policy).device, rounds, width)
    with evaluating(policy):
        for turn in track(range(rounds * len(drafts)), "Solving groups of routes"):
            round_, plan = turn // len(drafts), drafts[turn % len(drafts)]
            for groups in plan.propose(max(_COVER * plan.instance.num_customers, _FEWEST_IN_ROUND)):
                _solve(cvrp, policy, plan, groups, width, round_)


def _solve(
    cvrp: Problem, policy: nn.Module, plan: Plan, groups: list[Group], width: int, round_: int
) -> None:
    batch, present = _instances(plan, groups, weight_of(policy).device)
    shown = {(_VIEWS * round_ + i) % cvrp.views(policy, batch) for i in range(_VIEWS)}
    beams = [cvrp.view(policy, batch, view).beam_search(width).sequences for view in shown]
    best = cheapest(cvrp, batch, torch.cat([present, *beams], 1))
    changes = (cvrp.cost(batch, best) - cvrp.cost(batch, present))[:, 0]
    for row in changes.argsort(stable=True).tolist():  # groups may overlap
        plan.replace(groups[row], best[row, 0].tolist())


def _order_long_routes(
    plans: Sequence[Plan], device: torch.device, rounds: int, width: int
) -> None:
    """A route that is too long for a group is a TSP, which the pretrained policy solves."""
    long = [(plan, frozenset([route])) for plan in plans for route in plan.long_routes]
    if not long:
        return
    policy = load_policy(PRETRAINED).to(device)
    for plan, group in long:
        cities = Batch(plan.instance_of(group)[0].coords, plan.instance.metric)
        search = Search("regions", width, seed=plan.seed, rounds=rounds)
        (tour,) = search.best(TSP(), policy, cities)
        plan.replace(group, (tour.roll(-int(tour.argmin()))[1:] - 1).tolist())


def _instances(plan: Plan, groups: list[Group], device: torch.device) -> tuple[CVRPBatch, Tensor]:
    """The groups as a batch, and their present `[batch, 1, n]` sequences."""
    parts, present = zip(*map(plan.instance_of, groups), strict=True)
    coords, demands, capacity = (torch.cat([p[i] for p in parts]).to(device) for i in range(3))
    batch = CVRPBatch(coords, demands, capacity, plan.instance.metric)
    return batch, torch.tensor(present, device=device)[:, None]
