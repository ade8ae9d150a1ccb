"""The module that trains on the TSP."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from tourgrad.problems.tsp.costs import TOUR_LENGTH
from tourgrad.problems.tsp.instances import Instance
from tourgrad.problems.tsp.references import references
from tourgrad.ranks import interleave, rank, world_size
from tourgrad.solving.tours import Solution, find_tours
from tourgrad.solving.tsp import TSP
from tourgrad.solving.writers import record
from tourgrad.training.module import PolicyModule
from tourgrad.training.tsp_data import Unsolved


class TSPModule(PolicyModule):
    """Trains a policy for the TSP. `PolicyModule` describes the other arguments.

    Args:
        policy: `CompactPolicy` if unset, `AttentionModel`, or any module from `coords[batch, n, 2]`
            to an `Autoregressive` over the orders of the cities.
        cost: What to minimise: `tour_length`, `longest_edge`, or a function or its import path.
    """

    def __init__(
        self,
        policy: nn.Module | None = None,
        cost: str | Callable[..., Any] = TOUR_LENGTH,
        **recipe: Any,
    ) -> None:
        self._tsp = tsp = TSP(cost)
        super().__init__(policy=policy, cost=None, problem=tsp, **recipe)
        tsp.settle_frame(self.policy)
        self.cost = tsp.tour_cost

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> list[Solution]:
        """The solutions of a batch. A file's are shared among the ranks, and each gets all."""
        if not isinstance(batch, Unsolved):
            batch = self.problem.accept(batch)
            rows = enumerate(batch.coords.to("cpu", torch.float64).numpy())
            instances = [Instance(f"instance[{i}]", coords, batch.metric) for i, coords in rows]
            return find_tours(self._tsp, self.policy, instances, self.search)
        share = batch.instances[rank() :: world_size()]
        return interleave(find_tours(self._tsp, self.policy, share, self.search))

    def records(self, batch: Any, predicted: list[Solution]) -> list[dict[str, Any]]:
        known = references([solution.instance for solution in predicted])
        return [record(*pair, with_file=True) for pair in zip(predicted, known, strict=True)]
