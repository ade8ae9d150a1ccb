"""Biased estimators that differentiate the cost through relaxed one-hot steps."""

import torch
from torch import Tensor

from tourgrad import functional
from tourgrad.estimators.base import Draw, Estimator
from tourgrad.functional import Autoregressive
from tourgrad.functional.relaxations import entropy


class StraightThrough(Estimator):
    """The sampled steps in the forward pass, and their probabilities in the backward pass.

    Args:
        k: Sequences sampled for each instance.
    """

    scores_every_step = True

    def __init__(self, k: int = 1) -> None:
        super().__init__(k)

    def relax(self, step_log_probs: Tensor, sequences: Tensor) -> Tensor:
        return functional.straight_through(step_log_probs, sequences)

    def loss(self, distribution: Autoregressive, draw: Draw) -> Tensor:
        objective, step_log_probs = draw.objective, distribution.step_log_probs(draw.sequences)
        with torch.autocast(draw.cost.device.type, enabled=False):
            steps = self.relax(step_log_probs, draw.sequences)
            cost = objective.task.relaxed_cost(objective.batch, steps)
        return (cost - objective.alpha * entropy(step_log_probs).sum(-1)).mean()


class GumbelSoftmax(StraightThrough):
    """The sampled steps in the forward pass, and their Gumbel-softmax in the backward pass.

    Args:
        k: Sequences sampled for each instance.
        temperature: Of the softmax. A lower one has less bias and more variance.
    """

    def __init__(self, k: int = 1, temperature: float = 1.0) -> None:
        super().__init__(k)
        if not temperature > 0:
            raise ValueError(f"temperature must be positive, not {temperature}")
        self.temperature = temperature

    def relax(self, step_log_probs: Tensor, sequences: Tensor) -> Tensor:
        return functional.gumbel_softmax(step_log_probs, sequences, self.temperature)
