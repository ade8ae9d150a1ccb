"""Estimators whose baseline comes from other instances, earlier batches or a learned value."""

from typing import Any

import torch
from torch import Tensor, nn

from tourgrad import functional
from tourgrad.estimators.base import Draw, Estimator
from tourgrad.policies import Policy, TourDistribution
from tourgrad.policies.critic import ValueNetwork
from tourgrad.ranks import mean_of_others, mean_over_ranks, world_size


class BatchBaseline(Estimator):
    """The mean cost of the other instances of the global batch as baseline: unbiased.

    Args:
        k: Tours sampled for each instance.
    """

    def __init__(self, k: int = 1) -> None:
        super().__init__(k)

    def coefficients(self, draw: Draw) -> Tensor:
        if len(draw.cost) * world_size() < 2:
            raise ValueError("BatchBaseline needs a global batch of at least 2 instances")
        return functional.reinforce(draw.cost, mean_of_others(draw.cost))


class ExponentialBaseline(Estimator):
    """A moving average of earlier batches' mean cost as baseline, one for each size: unbiased.

    Args:
        k: Tours sampled for each instance.
        decay: The share of the average that each batch keeps.
    """

    def __init__(self, k: int = 1, decay: float = 0.8) -> None:
        super().__init__(k)
        if not 0 <= decay < 1:
            raise ValueError(f"decay must be in [0, 1), not {decay}")
        self.decay = decay
        self._averages: dict[int, Tensor] = {}

    def attach(self, policy: Policy) -> nn.Module | None:
        self._averages = {}
        return None

    def coefficients(self, draw: Draw) -> Tensor:
        return functional.reinforce(draw.cost, self.moving_average(draw))

    def moving_average(self, draw: Draw) -> Tensor:
        """Return the average of the batches before `draw`, and add `draw` to it."""
        size, mean = draw.tours.shape[-1], mean_over_ranks(draw.cost.mean())
        if size not in self._averages:
            self._averages[size] = mean.nan_to_num(0, 0, 0)
            return mean_of_others(draw.cost)
        earlier = self._averages[size].to(mean)
        self._averages[size] = torch.where(mean.isfinite(), mean.lerp(earlier, self.decay), earlier)
        return earlier

    def statistics(self, draw: Draw) -> dict[str, Tensor | float]:
        return {"moving_average": self._averages[draw.tours.shape[-1]]}

    def state_dict(self) -> dict[str, Any]:
        return {"averages": dict(self._averages)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._averages = dict(state_dict["averages"])


class Critic(ExponentialBaseline):
    """A learned value of the instance as baseline: unbiased.

    A small network learns, by squared error, how far an instance's cost lies from the moving
    average of its size. So it needs no time to find the cost's offset.
    """

    def attach(self, policy: Policy) -> nn.Module:
        super().attach(policy)
        self.network = ValueNetwork()
        return self.network

    def coefficients(self, draw: Draw) -> Tensor:
        value = self.moving_average(draw) + self.network(draw.objective.batch.planar)[:, None]
        self._squared_error = (draw.cost - value).square().mean()
        return functional.reinforce(draw.cost, value.detach())

    def loss(self, distribution: TourDistribution, draw: Draw) -> Tensor:
        loss = super().loss(distribution, draw) + self._squared_error
        self._squared_error = self._squared_error.detach()
        return loss

    def statistics(self, draw: Draw) -> dict[str, Tensor | float]:
        return super().statistics(draw) | {"critic_loss": self._squared_error}
