"""What every estimator shares: its objective, and the path from samples to a loss."""

import math
from dataclasses import dataclass, field

import torch
from pytorch_lightning import Callback
from torch import Tensor, nn

from tourgrad.arguments import Recorded
from tourgrad.functional import Sample
from tourgrad.policies import Policy, TourDistribution
from tourgrad.problems.tsp.costs import Cost
from tourgrad.problems.tsp.instances import Batch


@dataclass
class Objective:
    """`E[cost + alpha log p]` on a batch: the cost with an entropy bonus of weight `alpha`."""

    batch: Batch
    cost: Cost
    alpha: Tensor | float = 0.0


@dataclass
class Draw:
    """`k` sampled tours of each instance. Tensors are `[batch, k]` and carry no gradient."""

    objective: Objective
    tours: Tensor  # [batch, k, n]
    log_prob: Tensor  # -inf in the empty slots of a sample without replacement
    threshold: Tensor | None  # [batch], for a sample without replacement
    raw_cost: Tensor
    cost: Tensor = field(init=False)  # `raw_cost` plus the entropy bonus: the one to minimise

    def __post_init__(self) -> None:
        self.cost = self.raw_cost + self.objective.alpha * self.log_prob.nan_to_num(neginf=0)

    @property
    def is_empty(self) -> Tensor:
        return self.log_prob == -math.inf


class Estimator(Recorded, Callback):
    """A gradient strategy. A new one overrides `coefficients`, and perhaps `sample`.

    Args:
        k: Tours sampled for each instance.
    """

    min_k = 1
    max_k = math.inf

    def __init__(self, k: int = 16) -> None:
        name = type(self).__name__
        if k < self.min_k:
            raise ValueError(f"{name} needs k >= {self.min_k}, not k = {k}")
        if k > self.max_k:
            raise ValueError(f"{name} needs k <= {self.max_k}, not k = {k}")
        self.k = k

    def attach(self, policy: Policy) -> nn.Module | None:
        """Prepare to train `policy`. A returned network is trained, synced and saved with it."""
        return None

    def sample(self, distribution: TourDistribution) -> Sample:
        return distribution.sample(self.k)

    def coefficients(self, draw: Draw) -> Tensor:
        """`c[batch, k]`, for the gradient estimate `sum_i c_i grad log p(tour_i)`."""
        raise NotImplementedError(f"{type(self).__name__} must define coefficients(self, draw)")

    def loss(self, distribution: TourDistribution, draw: Draw) -> Tensor:
        coefficients = self.coefficients(draw)
        if coefficients.shape != draw.cost.shape:
            raise ValueError(
                f"{type(self).__name__}.coefficients returned shape {tuple(coefficients.shape)}, "
                f"not [batch, k] = {tuple(draw.cost.shape)}"
            )
        return distribution.surrogate_loss(draw.tours, coefficients.masked_fill(draw.is_empty, 0))

    def weights(self, draw: Draw) -> Tensor:
        """`[batch, k]` weights that turn the draw into the mean over the policy, for metrics."""
        return torch.full_like(draw.log_prob, 1 / draw.log_prob.shape[-1])

    def statistics(self, draw: Draw) -> dict[str, Tensor | float]:
        """Scalars to log under `estimator/`."""
        return {}

    def estimate(self, distribution: TourDistribution, objective: Objective) -> tuple[Tensor, Draw]:
        """Sample, and return the loss whose gradient is this estimator's, with what was drawn."""
        with torch.autocast(objective.batch.coords.device.type, enabled=False):
            tours, log_prob, threshold = self.sample(distribution)
            draw = Draw(
                objective, tours, log_prob, threshold, objective.cost(objective.batch, tours)
            )
            return self.loss(distribution, draw), draw
