"""The greedy rollout baseline of "Attention, learn to solve routing problems!"."""

import copy
import math
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, nn

from tourgrad import functional
from tourgrad.estimators.base import Draw
from tourgrad.estimators.baselines import ExponentialBaseline
from tourgrad.networks import evaluating
from tourgrad.policies import Policy
from tourgrad.ranks import mean_of_others, sum_over_ranks


class GreedyRollout(ExponentialBaseline):
    """The cost of a frozen policy's greedy tour as baseline: unbiased.

    The first epoch uses the moving average. After each epoch the policy challenges the frozen copy
    on held-out instances. If it wins a one-sided paired t-test, it takes the copy's place and the
    held-out instances are drawn anew.

    Args:
        k: Tours sampled for each instance.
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

    def attach(self, policy: Policy) -> nn.Module:
        super().attach(policy)
        self.frozen = copy.deepcopy(policy).requires_grad_(False)
        self.challenges = self.replacements = 0
        self._p_value = 1.0
        self._frozen_costs: Tensor | None = None
        return self.frozen

    def coefficients(self, draw: Draw) -> Tensor:
        if self.challenges == 0:
            return super().coefficients(draw)
        batch = draw.objective.batch
        with evaluating(self.frozen):
            rollout = draw.objective.cost(batch, self.frozen(batch.planar).greedy().sequences)
        return functional.reinforce(draw.cost, rollout + mean_of_others(draw.cost - draw.raw_cost))

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        # Not `on_train_epoch_end`, which a run resumed from an epoch's last batch never reaches.
        module: Any = pl_module
        if module.progress.batches % trainer.num_training_batches == 0:
            self._challenge(module)

    def _challenge(self, module: Any) -> None:
        from scipy import stats  # slow to import

        data = module.trainer.datamodule
        if not hasattr(data, "held_out"):
            raise ValueError("GreedyRollout draws its held-out instances from a TSPDataModule")
        module.share_buffers()
        batches = data.held_out(self.replacements, self.challenge_size)
        if self._frozen_costs is None:
            self._frozen_costs = torch.cat([module.greedy_cost(b, self.frozen) for b in batches])
        gain = (self._frozen_costs - torch.cat([module.greedy_cost(b) for b in batches])).double()
        sums = sum_over_ranks(torch.stack([gain.sum(), gain.square().sum()]))
        count = self.challenge_size
        mean, mean_square = (sums / count).tolist()
        error = math.sqrt(max(mean_square - mean**2, 0) / (count - 1))
        p_value = stats.t.sf(mean / error, count - 1) if error else float(mean <= 0)
        self._p_value = module.trainer.strategy.broadcast(float(p_value))
        self.challenges += 1
        if self._p_value < self.significance:
            self.frozen.load_state_dict(module.policy.state_dict())
            self.replacements += 1
            self._frozen_costs = None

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
