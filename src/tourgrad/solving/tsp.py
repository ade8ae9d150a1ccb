"""The TSP as a `Problem`: its cost, with the networks and the searches that serve it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
lazy from matplotlib.figure import Figure

from tourgrad.batches import tensors_in
from tourgrad.functional import Autoregressive
from tourgrad.policies import CompactPolicy, Policy
from tourgrad.policies.base import count_views, over_tours
from tourgrad.policies.critic import ValueNetwork
from tourgrad.policies.saving import trained_cost
from tourgrad.problems.base import Problem
from tourgrad.problems.tsp.costs import TOUR_LENGTH, Cost
from tourgrad.problems.tsp.instances import MAX_CITIES_AT_ONCE, Batch
from tourgrad.problems.tsp.metrics import distance_matrix
from tourgrad.solving import regions
from tourgrad.solving.search import Search
lazy from tourgrad.problems.tsp.drawing import draw_tours


class TSP(Problem):
    """Orders of cities, under a built-in cost or a user's. `TSPDataModule` has the instances."""

    def __init__(self, cost: str | Callable[..., Any] = TOUR_LENGTH) -> None:
        self.tour_cost = Cost(cost)

    @property
    def name(self) -> str:
        return self.tour_cost.name

    def cost(self, batch: Batch, sequences: Tensor) -> Tensor:
        return self.tour_cost(batch, sequences)

    evaluate = cost  # which checks a user's function itself

    def policy(self) -> nn.Module:
        return CompactPolicy()

    def critic(self) -> nn.Module:
        return ValueNetwork()

    def reference(self, batch: Batch) -> Tensor | None:
        return batch.optimum if self.name == TOUR_LENGTH else None

    def picture(self, batch: Batch, sequences: Tensor, costs: Tensor) -> Figure:
        return draw_tours(batch.coords, sequences, [f"cost {x:.5g}" for x in costs], batch.metric)

    def relaxed_cost(self, batch: Batch, steps: Tensor) -> Tensor:
        if self.name != TOUR_LENGTH:
            return super().relaxed_cost(batch, steps)
        distances = distance_matrix(batch.coords, batch.metric).to(steps)
        if batch.fixed is not None:
            distances[..., 0] *= ~batch.fixed.is_open[:, None]
        return ((steps.flatten(1, 2) @ distances).view_as(steps) * steps.roll(-1, 2)).sum((2, 3))

    def accept(self, batch: Any) -> Batch:
        """The coordinates are the one tensor `[batch, n, 2]`, or a dict's `coords` or `locs`."""
        if isinstance(batch, Batch):
            return batch
        named = batch if isinstance(batch, Mapping) else {}
        tensors = [named[key] for key in ("coords", "locs") if key in named] or tensors_in(batch)
        found = [x for x in tensors if x.ndim == 3 and x.shape[-1] == 2]
        if len(found) != 1:
            raise ValueError(
                "a batch must hold one tensor of coordinates [batch, n, 2], or name it coords in a "
                f"dict, but its tensors have the shapes {[list(x.shape) for x in tensors]}"
            )
        coords = found[0] if found[0].is_floating_point() else found[0].double()
        return Batch(coords, optimum=named.get("optimum"))

    def apply(self, network: nn.Module, batch: Batch) -> Any:
        return over_tours(network, batch)

    def greedy(self, policy: nn.Module, batch: Batch) -> Tensor:
        return Search("greedy").best(self, policy, batch)[:, None]

    def check_sequences(self, policy: nn.Module, batch: Batch, sequences: Tensor) -> None:
        if isinstance(policy, Policy):
            return
        each_once = torch.arange(batch.num_cities, device=sequences.device)
        if sequences.shape[-1] != len(each_once) or (sequences.sort().values != each_once).any():
            raise ValueError(
                f"{type(policy).__name__} does not visit each city once: give visited ones the "
                "logit -inf"
            )

    def size(self, batch: Batch) -> int:
        return batch.num_cities

    def views(self, policy: nn.Module, batch: Batch) -> int:
        return count_views(policy, batch.num_cities)

    def view(self, policy: nn.Module, batch: Batch, index: int) -> Autoregressive:
        if batch.num_cities > MAX_CITIES_AT_ONCE:
            raise ValueError(
                f"{batch.num_cities} cities are more than the {MAX_CITIES_AT_ONCE} that a policy "
                "decodes at once: use the decode regions, with a policy that knows fixed edges"
            )
        return over_tours(policy, batch, index)

    drafts, improve = regions.first_tours, regions.improve

    def settle_frame(self, policy: nn.Module) -> None:
        """Switch a fresh policy's frame off if that was left open, and the cost can tell."""
        if not isinstance(policy, Policy) or policy.asked_frame is not None or trained_cost(policy):
            return
        if self.tour_cost.needs_orientation() or self.tour_cost.needs_first_city():
            policy.set_modes(canonical_frame=False)

    def check_policy(self, policy: nn.Module) -> None:
        unasked = isinstance(policy, Policy) and policy.fixed_start and not policy.asked_start
        if unasked and self.tour_cost.needs_first_city():
            raise ValueError(
                f"the cost {self.name} depends on the first city, which the policy cannot choose: "
                "train one with canonical_frame=false, and not by MultiStart"
            )
