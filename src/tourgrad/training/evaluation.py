"""Judging a policy: by which search, and with what results."""

import time
from typing import Any, Literal

import torch
from torch import Tensor, nn

from tourgrad.batches import is_empty
from tourgrad.networks import weight_of
from tourgrad.problems.base import Problem
from tourgrad.ranks import rank
from tourgrad.seeds import Stream, derive
from tourgrad.solving.running import seeded
from tourgrad.solving.search import Search
from tourgrad.training.metrics import Mean, gap_percent, mean_over_instances

SEARCH_SETTINGS = ("decode", "width", "symmetries", "rounds")

Figures = dict[str, Any]


def is_greedy(search: Search) -> bool:
    return search.decode == "greedy" and search.symmetries in (None, 1)


def search_settings(search: Search) -> dict[str, Any]:
    """As a config names them. The default, one greedy sequence, has none."""
    return {} if is_greedy(search) else {name: getattr(search, name) for name in SEARCH_SETTINGS}


def best_found(
    search: Search, problem: Problem, policy: nn.Module, batch: Any, *counters: int
) -> Tensor:
    """`[batch, 1, length]` sequences. The noise is the same whenever the `counters` are."""
    if is_greedy(search):
        return problem.greedy(policy, batch)
    with seeded(policy, derive(search.seed, Stream.EVALUATION, rank(), *counters)):
        return search.best(problem, policy, batch)[:, None]


class Evaluation:
    """One pass over a validation or test set."""

    def __init__(
        self, split: Literal["val", "test"], search: Search, problem: Problem, policy: nn.Module
    ) -> None:
        self.split, self.search, self.problem, self.policy = split, search, problem, policy
        self.figures: Figures = {}  # of the whole set, once it is finished
        self._seen: dict[int, list[dict[str, Tensor]]] = {}  # each loader's batches
        self._start = time.perf_counter()

    def add(self, batch: Any, number: int, loader: int) -> None:
        search, problem, policy = self.search, self.problem, self.policy
        cost = torch.empty(0, dtype=torch.float64, device=weight_of(policy).device)
        tours = None if search.decode == "regions" else 1
        if not is_empty(batch):
            found = best_found(search, problem, policy, batch, loader, number)
            cost = problem.evaluate(batch, found)[:, 0].double()
            tours = 1 if is_greedy(search) else search.tours(problem, policy, batch)
        values = {"cost": cost} | ({"tours": torch.full_like(cost, tours)} if tours else {})
        if (reference := problem.reference(batch)) is not None:
            reference = torch.as_tensor(reference, dtype=torch.float64).flatten().to(cost)
            if reference.shape != cost.shape:
                raise ValueError(f"{len(reference)} references are given for {len(cost)} instances")
            values["gap_percent"] = gap_percent(cost, reference)
        self._seen.setdefault(loader, []).append(values)

    def finish(self) -> dict[str, float]:
        """The metrics to log: the mean cost and gap of all instances, and of each loader's."""
        self.figures = _figures([batch for batches in self._seen.values() for batch in batches])
        self.figures["seconds"] = time.perf_counter() - self._start
        parts = {"": self.figures}
        if len(self._seen) > 1:
            parts |= {f"/dataloader_idx_{i}": _figures(own) for i, own in self._seen.items()}
        return {
            f"{self.split}/{name}{suffix}": figures[name]
            for suffix, figures in parts.items()
            for name in ("cost", "gap_percent")
            if figures[name] is not None
        }


def _figures(batches: list[dict[str, Tensor]]) -> Figures:
    def of(name: str) -> Mean:
        # The mean of some instances would pass for that of all.
        is_known = all(name in batch for batch in batches)
        return mean_over_instances(torch.cat([b[name] for b in batches])) if is_known else Mean()

    cost, gap, tours = of("cost"), of("gap_percent"), of("tours").value
    if cost.value is None:
        raise ValueError("the cost returned NaN or infinity")
    return {
        "instances": cost.instances,
        "cost": cost.value,
        "cost_standard_error": cost.error,
        "gap_percent": gap.value,
        "gap_standard_error": gap.error,
        "tours_per_instance": int(tours) if tours and tours.is_integer() else tours,
    }
