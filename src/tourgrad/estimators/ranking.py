"""Estimators that go by how an instance's samples rank, and not by their mean cost."""

import math

from torch import Tensor

from tourgrad import functional
from tourgrad.estimators.base import Draw, Estimator
from tourgrad.estimators.samples import DistinctSamples


class BestOf(Estimator):
    """Minimises the cost of the best of `m` samples: unbiased.

    The entropy bonus stays outside the minimum, with a leave-one-out baseline of its own.

    Args:
        k: Sequences sampled for each instance.
        m: The samples whose best counts, from 2 to `k`.
    """

    def __init__(self, k: int = 16, m: int = 4) -> None:
        if m < 2:
            raise ValueError(f"BestOf needs m >= 2, not m = {m}: LeaveOneOut serves m = 1")
        self.min_k = self.best_of = self.m = m
        super().__init__(k)

    def coefficients(self, draw: Draw) -> Tensor:
        return functional.best_of(draw.raw_cost, self.m) + functional.leave_one_out(draw.bonus)


class SelfImitation(DistinctSamples):
    """Makes the best of `k` distinct sequences likelier. That is no gradient of the cost."""

    min_k = 2

    def coefficients(self, draw: Draw) -> Tensor:
        return functional.self_imitation(draw.cost, draw.log_prob)


class Preference(Estimator):
    """Makes the cheaper of each pair of samples the likelier one, however small its lead.

    Args:
        k: Sequences sampled for each instance.
        scale: Of the difference of log-probabilities inside the sigmoid.
    """

    min_k = 2

    def __init__(self, k: int = 16, scale: float = 0.05) -> None:
        super().__init__(k)
        if not 0 < scale < math.inf:
            raise ValueError(f"scale must be positive and finite, not {scale}")
        self.scale = scale

    def coefficients(self, draw: Draw) -> Tensor:
        return functional.preference(draw.cost, draw.log_prob, self.scale)
