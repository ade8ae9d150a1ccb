"""Estimators whose baseline is the cost of a greedy sequence."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, nn
lazy from scipy import stats

from tourgrad import functional
from tourgrad.estimators.base import Draw, Estimator, Objective
from tourgrad.estimators.baselines import ExponentialBaseline
from tourgrad.functional import Autoregressive
from tourgrad.networks import evaluating, weight_of
from tourgrad.ranks import mean_of_others, share_buffers, sum_over_ranks


class SelfCritical(Estimator):
    """The cost of the policy's own greedy sequence as baseline: unbiased. Also called ReMax."""

    def draw(self, distribution: Autoregressive, objective: Objective) -> Draw:
        # This comes first, since a `scored_share` applies to what was decoded last.
        self._greedy = distribution.greedy().sequences
        return super().draw(distribution, objective)

    def coefficients(self, draw: Draw) -> Tensor:
        return _against(self._greedy, draw)


class GreedyRollout(ExponentialBaseline):
    """The cost of a frozen policy's greedy sequence as baseline: unbiased.

    The first epoch uses the moving average. After each epoch the policy challenges the frozen copy
    on held-out instances. If it wins a one-sided paired t-test, it takes the copy's place and the
    held-out instances are drawn anew.

    Args:
        k: Sequences sampled for each instance.
        decay: The first epoch's moving average keeps this share at each batch.
        challenge_size: Held-out instances in a challenge.
        significance: The t-test's level.
    """

    def __init__(
        self,
        k: int = 1,
        decay: float = 0.8,
        challenge_size: int = 10_000,
        significance: float = 0.05,
    ) -> None:
        super().__init__(k, decay)
        if challenge_size < 2 or not 0 < significance < 1:
            raise ValueError("GreedyRollout needs challenge_size >= 2 and 0 < significance < 1")
        self.challenge_size = challenge_size
        self.significance = significance

    def attach(self, policy: nn.Module) -> nn.Module:
        super().attach(policy)
        self._policy, self.frozen = policy, copy.deepcopy(policy).requires_grad_(False)
        self.challenges = self.replacements = 0
        self._p_value = 1.0
        return self.frozen

    def coefficients(self, draw: Draw) -> Tensor:
        if self.challenges == 0:
            return super().coefficients(draw)
        with evaluating(self.frozen):
            greedy = self.task.apply(self.frozen, draw.objective.batch).greedy().sequences
        return _against(greedy, draw)

    def warm_up(self, policy: nn.Module, others: Iterator[Objective]) -> None:
        self.challenges = 1  # the frozen copy is the policy itself

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._challenge_set: tuple[list[Any], Tensor] | None = None
        self._held_out(2)  # a run that has none stops now, not after an epoch

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        # Not `on_train_epoch_end`, which a run resumed from an epoch's last batch never reaches.
        if not (trainer.is_last_batch or index + 1 == trainer.num_training_batches):
            return
        share_buffers(self._policy)
        with trainer.precision_plugin.forward_context():
            if self._challenge_set is None:
                batches = self._held_out(self.challenge_size)
                self._challenge_set = batches, self._greedy_costs(self.frozen, batches)
            batches, frozen_costs = self._challenge_set
            gains = frozen_costs - self._greedy_costs(self._policy, batches)
        self._p_value = trainer.strategy.broadcast(_p_value(gains.double()))
        self.challenges += 1
        if self._p_value < self.significance:
            self.frozen.load_state_dict(self._policy.state_dict())
            self.replacements += 1
            self._challenge_set = None

    def _held_out(self, count: int) -> list[Any]:
        assert self.held_out is not None
        return self.held_out(self.replacements, count)

    def _greedy_costs(self, policy: nn.Module, batches: list[Any]) -> Tensor:
        costs = [self.task.evaluate(batch, self.task.greedy(policy, batch)) for batch in batches]
        return torch.cat([weight_of(policy).new_empty(0, 1), *costs])

    def statistics(self, draw: Draw) -> dict[str, Tensor | float]:
        return {"baseline_replacements": self.replacements, "challenge_p_value": self._p_value}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "challenges": self.challenges,
            "replacements": self.replacements,
            "p_value": self._p_value,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.challenges, self.replacements = state_dict["challenges"], state_dict["replacements"]
        self._p_value = state_dict["p_value"]


def _against(greedy: Tensor, draw: Draw) -> Tensor:
    """The baseline is the cost of `greedy`, plus the other instances' mean entropy bonus."""
    rollout = draw.objective.task.evaluate(draw.objective.batch, greedy)
    return functional.reinforce(draw.cost, rollout + mean_of_others(draw.cost - draw.raw_cost))


def _p_value(gains: Tensor) -> float:
    """Of the one-sided t-test that the mean of all ranks' `gains` is positive."""
    sums = torch.stack([(gains**power).sum() for power in range(3)])
    count, total, squares = sum_over_ranks(sums).tolist()
    mean = total / count
    error = math.sqrt(max(squares / count - mean**2, 0) / max(count - 1, 1))
    return float(stats.t.sf(mean / error, count - 1)) if error else float(mean <= 0)
