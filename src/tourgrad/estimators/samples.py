"""Estimators whose baseline, if any, comes from an instance's own samples."""

import torch
from torch import Tensor

from tourgrad import functional
from tourgrad.estimators.base import Draw, Estimator
from tourgrad.functional import Sample
from tourgrad.functional.coefficients import (
    MAX_UNORDERED_SET,
    Variant,
    check_variant,
    log_importance_weights,
)
from tourgrad.policies import Policy, TourDistribution


class Reinforce(Estimator):
    """REINFORCE with no baseline: unbiased, and very noisy."""

    def coefficients(self, draw: Draw) -> Tensor:
        return functional.reinforce(draw.cost)


class SampleMean(Estimator):
    """The mean of all `k` samples as baseline, which shrinks the gradient by `(k - 1) / k`."""

    min_k = 2

    def coefficients(self, draw: Draw) -> Tensor:
        return functional.sample_mean(draw.cost)


class LeaveOneOut(Estimator):
    """The mean of the other `k - 1` samples as baseline: unbiased."""

    min_k = 2

    def coefficients(self, draw: Draw) -> Tensor:
        return functional.leave_one_out(draw.cost)


class MultiStart(SampleMean):
    """POMO: one sample from each of `k` distinct first cities, with their mean as baseline.

    Args:
        k: First cities, drawn at random for each instance. All cities if unset.
    """

    def __init__(self, k: int | None = None) -> None:
        super().__init__(self.min_k if k is None else k)
        self.k = k  # type: ignore[assignment]

    def attach(self, policy: Policy) -> None:
        policy.fix_start()

    def sample(self, distribution: TourDistribution) -> Sample:
        batch, cities = distribution.shape
        k = self.k or cities
        if k > cities:
            raise ValueError(f"MultiStart needs k <= {cities}, the number of cities, not k = {k}")
        starts = torch.rand(batch, cities, device=distribution.device).topk(k).indices
        return distribution.starting_at(starts).sample(k)

    def loss(self, distribution: TourDistribution, draw: Draw) -> Tensor:
        return super().loss(distribution.starting_at(draw.tours[..., 0]), draw)


class _DistinctSamples(Estimator):
    """Draws `k` distinct tours by Stochastic Beam Search."""

    def sample(self, distribution: TourDistribution) -> Sample:
        return distribution.stochastic_beam_search(self.k)

    def weights(self, draw: Draw) -> Tensor:
        assert draw.threshold is not None
        return log_importance_weights(draw.log_prob, draw.threshold).softmax(-1)

    def statistics(self, draw: Draw) -> dict[str, Tensor | float]:
        return {
            "effective_sample_size": self.weights(draw).square().sum(-1).reciprocal().mean(),
            "sampled_mass": draw.log_prob.exp().sum(-1).mean(),
        }


class WithoutReplacement(_DistinctSamples):
    """Distinct tours with importance weights.

    Args:
        k: Tours sampled for each instance.
        variant: `plain` and `baseline` are unbiased; `normalized` trades a slight bias for a much
            lower variance.
    """

    def __init__(self, k: int = 16, variant: Variant = "normalized") -> None:
        check_variant(variant)
        self.min_k = 1 if variant == "plain" else 2
        super().__init__(k)
        self.variant = variant

    def coefficients(self, draw: Draw) -> Tensor:
        assert draw.threshold is not None
        return functional.without_replacement(
            draw.cost, draw.log_prob, draw.threshold, self.variant
        )


class UnorderedSet(_DistinctSamples):
    """Distinct tours, weighted by the probability of their set: unbiased, and of low variance."""

    min_k = 2
    max_k = MAX_UNORDERED_SET

    def coefficients(self, draw: Draw) -> Tensor:
        return functional.unordered_set(draw.cost, draw.log_prob)
