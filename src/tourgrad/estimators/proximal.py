"""Proximal policy optimisation: several updates for each evaluation of the cost."""

import torch
from torch import Tensor

from tourgrad import functional
from tourgrad.estimators.base import Draw, Estimator
from tourgrad.functional import Autoregressive


class PPO(Estimator):
    """Each draw serves several updates. The first is `LeaveOneOut`'s, and later ones are biased.

    Args:
        k: Sequences sampled for each instance.
        updates: Steps of the optimiser on one draw.
        clip: A sequence is pushed no further once its probability has changed by this share.
    """

    min_k = 2
    scores_every_step = True

    def __init__(self, k: int = 16, updates: int = 4, clip: float = 0.2) -> None:
        super().__init__(k)
        if updates < 1:
            raise ValueError(f"updates must be at least 1, not {updates}")
        if not clip > 0:
            raise ValueError(f"clip must be positive, not {clip}")
        self.updates_per_draw, self.clip = updates, clip

    def loss(self, distribution: Autoregressive, draw: Draw) -> Tensor:
        ratio = (distribution.log_prob(draw.sequences).double() - draw.log_prob).exp()
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        advantage = functional.leave_one_out(draw.cost)
        self._is_clipped = advantage * clipped > advantage * ratio
        return torch.maximum(advantage * ratio, advantage * clipped).sum(-1).mean()

    def statistics(self, draw: Draw) -> dict[str, Tensor | float]:
        return {"clipped_share": self._is_clipped.float().mean()}
