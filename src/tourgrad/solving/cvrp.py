"""The CVRP as a `Problem`: its cost, with the networks and the searches that serve it."""

from typing import Any

from torch import Tensor, nn
lazy from matplotlib.figure import Figure

from tourgrad.formats.common import naming
from tourgrad.functional import Autoregressive
from tourgrad.policies import Policy, RoutePolicy
from tourgrad.policies.route_encoder import VIEWS, RouteCritic
from tourgrad.problems.base import Problem
from tourgrad.problems.cvrp.instances import CVRPBatch
from tourgrad.problems.cvrp.routes import ROUTE_LENGTH, check_routes, route_length, to_routes
from tourgrad.solving import route_regions
from tourgrad.solving.search import Search
lazy from tourgrad.problems.cvrp.drawing import draw_routes


class CVRP(Problem):
    """Routes from one depot that serve each customer once, within the vehicles' capacity."""

    @property
    def name(self) -> str:
        return ROUTE_LENGTH

    def cost(self, batch: CVRPBatch, sequences: Tensor) -> Tensor:
        return route_length(batch, sequences)

    def policy(self) -> nn.Module:
        return RoutePolicy()

    def critic(self) -> nn.Module:
        return RouteCritic()

    def reference(self, batch: CVRPBatch) -> Tensor | None:
        return batch.best_known

    def picture(self, batch: CVRPBatch, sequences: Tensor, costs: Tensor) -> Figure:
        routes = [to_routes(sequence) for sequence in sequences.tolist()]
        return draw_routes(batch.coords, routes, [f"cost {x:.5g}" for x in costs], batch.metric)

    def accept(self, batch: Any) -> CVRPBatch:
        if not isinstance(batch, CVRPBatch):
            raise ValueError(f"a batch of the CVRP is a CVRPBatch, not a {type(batch).__name__}")
        if batch.demands.is_floating_point() or batch.capacity.is_floating_point():
            raise ValueError("demands and capacities must be integers, so that a full load fits")
        return batch

    def apply(self, network: nn.Module, batch: CVRPBatch) -> Any:
        if isinstance(network, Policy):
            raise ValueError(f"{type(network).__name__} is for the TSP: use RoutePolicy")
        return network(batch)

    def greedy(self, policy: nn.Module, batch: CVRPBatch) -> Tensor:
        return Search("greedy").best(self, policy, batch)[:, None]

    def check_sequences(self, policy: nn.Module, batch: CVRPBatch, sequences: Tensor) -> None:
        if not isinstance(policy, RoutePolicy):  # whose masks rule out all else
            check_solutions(batch, sequences)

    def size(self, batch: CVRPBatch) -> int:
        return batch.num_customers

    def views(self, policy: nn.Module, batch: CVRPBatch) -> int:
        return VIEWS if isinstance(policy, RoutePolicy) else 1

    def view(self, policy: nn.Module, batch: CVRPBatch, index: int) -> Autoregressive:
        return policy(batch, index) if index else self.apply(policy, batch)

    drafts, improve = route_regions.first_plans, route_regions.improve


def check_solutions(batch: CVRPBatch, sequences: Tensor) -> None:
    rows = zip(sequences.tolist(), batch.demands.tolist(), batch.capacity.tolist(), strict=True)
    with naming("the policy's solution is not feasible"):
        for sequence, demands, capacity in rows:
            check_routes(to_routes(sequence), demands, capacity)
