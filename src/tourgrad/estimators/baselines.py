"""Estimators whose baseline comes from other instances, earlier batches or a learned value."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tourgrad import functional
from tourgrad.estimators.base import Draw, Estimator, Objective
from tourgrad.functional import Autoregressive
from tourgrad.networks import weight_of
from tourgrad.ranks import mean_of_others, mean_over_ranks, world_size


class BatchBaseline(Estimator):
    """The mean cost of the other instances of the global batch as baseline: unbiased.

    Args:
        k: Sequences sampled for each instance.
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
        k: Sequences sampled for each instance.
        decay: The share of the average that each batch keeps.
    """

    warm_up_batches = 10

    def __init__(self, k: int = 1, decay: float = 0.8) -> None:
        super().__init__(k)
        if not 0 <= decay < 1:
            raise ValueError(f"decay must be in [0, 1), not {decay}")
        self.decay = decay
        self._averages: dict[int, Tensor] = {}

    def attach(self, policy: nn.Module) -> nn.Module | None:
        self._averages = {}
        return None

    def coefficients(self, draw: Draw) -> Tensor:
        return functional.reinforce(draw.cost, self.moving_average(draw))

    def moving_average(self, draw: Draw) -> Tensor:
        """Return the average of the batches before `draw`, and add `draw` to it."""
        size, mean = draw.sequences.shape[-1], mean_over_ranks(draw.cost.mean())
        if size not in self._averages:
            self._averages[size] = mean.nan_to_num(0, 0, 0)
            return mean_of_others(draw.cost)
        earlier = self._averages[size].to(mean)
        self._averages[size] = torch.where(mean.isfinite(), mean.lerp(earlier, self.decay), earlier)
        return earlier

    def warm_up(self, policy: nn.Module, others: Iterator[Objective]) -> None:
        for draw in self._draws(policy, others):
            self.moving_average(draw)

    def _draws(self, policy: nn.Module, others: Iterator[Objective]) -> Iterator[Draw]:
        for objective in itertools.islice(others, self.warm_up_batches):
            with torch.no_grad():
                draw = self.draw(self.task.apply(policy, objective.batch), objective)
            yield draw

    def statistics(self, draw: Draw) -> dict[str, Tensor | float]:
        return {"moving_average": self._averages[draw.sequences.shape[-1]]}

    def state_dict(self) -> dict[str, Any]:
        return {"averages": dict(self._averages)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._averages = dict(state_dict["averages"])


class Critic(ExponentialBaseline):
    """A learned value of the instance as baseline: unbiased.

    A small network learns, by squared error, how far an instance's cost lies from the moving
    average of its size. So it needs no time to find the cost's offset.

    Args:
        k: Sequences sampled for each instance.
        decay: The share of the average that each batch keeps.
        network: From a batch to a number for each instance. If unset, the problem's critic.
    """

    warm_up_batches = 200

    def __init__(self, k: int = 1, decay: float = 0.8, network: nn.Module | None = None) -> None:
        super().__init__(k, decay)
        self._own_network = network

    def attach(self, policy: nn.Module) -> nn.Module:
        super().attach(policy)
        self.network = self.task.critic() if self._own_network is None else self._own_network
        return self.network

    def coefficients(self, draw: Draw) -> Tensor:
        learned = self.task.apply(self.network, draw.objective.batch)
        if learned.numel() != len(draw.cost):
            raise ValueError(f"the critic returned shape {tuple(learned.shape)}, not [batch]")
        value = self.moving_average(draw) + learned.reshape(-1, 1)
        self._squared_error = (draw.cost - value).square().mean()
        return functional.reinforce(draw.cost, value.detach())

    def loss(self, distribution: Autoregressive, draw: Draw) -> Tensor:
        loss = super().loss(distribution, draw) + self._squared_error
        self._squared_error = self._squared_error.detach()
        return loss

    def warm_up(self, policy: nn.Module, others: Iterator[Objective]) -> None:
        optimizer = torch.optim.Adam(self.network.to(weight_of(policy).device).parameters(), 1e-3)
        for draw in self._draws(policy, others):
            self.coefficients(draw)
            optimizer.zero_grad()
            self._squared_error.backward()
            optimizer.step()

    def statistics(self, draw: Draw) -> dict[str, Tensor | float]:
        return super().statistics(draw) | {"critic_loss": self._squared_error}
