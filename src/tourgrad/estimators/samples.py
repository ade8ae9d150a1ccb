"""Estimators whose baseline, if any, comes from an instance's own samples."""

import math
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from tourgrad import functional
from tourgrad.estimators.base import Draw, Estimator, Objective
from tourgrad.functional import Autoregressive, Sample
from tourgrad.functional.coefficients import (
    MAX_UNORDERED_SET,
    Variant,
    check_variant,
    log_importance_weights,
)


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


class GRPO(Estimator):
    """The sample mean as baseline, in units of the samples' standard deviation: biased.

    Args:
        k: Sequences sampled for each instance.
        eps: Added to the standard deviation, in the cost's units.
    """

    min_k = 2

    def __init__(self, k: int = 16, eps: float = 1e-6) -> None:
        super().__init__(k)
        if not 0 < eps < math.inf:
            raise ValueError(f"eps must be positive and finite, not {eps}")
        self.eps = eps

    def coefficients(self, draw: Draw) -> Tensor:
        return functional.grpo(draw.cost, self.eps)


@runtime_checkable
class ForcedStarts(Protocol):
    """The ability that `MultiStart` needs of a distribution over the orders of `length` tokens."""

    length: int

    def starting_at(self, tokens: Tensor) -> Autoregressive:
        """The distribution given the first `tokens[batch, k]`, whose step is then not scored."""


class MultiStart(SampleMean):
    """POMO: one sample from each of `k` distinct first cities, with their mean as baseline.

    Args:
        k: First cities, drawn at random for each instance. All cities if unset.
    """

    minimises = "mean cost over starts"

    def __init__(self, k: int | None = None) -> None:
        super().__init__(self.min_k if k is None else k)
        self.k = k  # type: ignore[assignment]

    def attach(self, policy: nn.Module) -> None:
        if fix_start := getattr(policy, "fix_start", None):
            fix_start()

    def sample(self, distribution: Autoregressive) -> Sample:
        cities = distribution.length
        k = self.k or cities
        if k > cities:
            raise ValueError(f"MultiStart needs k <= {cities}, the number of cities, not k = {k}")
        like = distribution.start(1)[0]
        starts = torch.rand(len(like), cities, device=like.device).topk(k).indices
        return _starting_at(distribution, starts).sample(k)

    def loss(self, distribution: Autoregressive, draw: Draw) -> Tensor:
        return super().loss(_starting_at(distribution, draw.sequences[..., 0]), draw)

    def exact_loss(self, distribution: Autoregressive, objective: Objective, most: int) -> Tensor:
        like, given_start = distribution.start(1)[0], super().exact_loss
        starts = torch.arange(distribution.length, device=like.device).expand(len(like), -1)
        each = (_starting_at(distribution, start) for start in starts.split(1, dim=1))
        return torch.stack([given_start(one, objective, most) for one in each]).mean()


def _starting_at(distribution: Autoregressive, tokens: Tensor) -> Autoregressive:
    if not isinstance(distribution, ForcedStarts):
        raise ValueError(
            f"MultiStart needs forced starts, and {type(distribution).__name__} has no "
            "starting_at(tokens): choose an estimator such as LeaveOneOut"
        )
    return distribution.starting_at(tokens)


class DistinctSamples(Estimator):
    """Draws `k` distinct sequences by Stochastic Beam Search."""

    def sample(self, distribution: Autoregressive) -> Sample:
        return distribution.stochastic_beam_search(self.k)

    def weights(self, draw: Draw) -> Tensor:
        assert draw.threshold is not None
        return log_importance_weights(draw.log_prob, draw.threshold).softmax(-1)

    def statistics(self, draw: Draw) -> dict[str, Tensor | float]:
        return {
            "effective_sample_size": self.weights(draw).square().sum(-1).reciprocal().mean(),
            "sampled_mass": draw.log_prob.exp().sum(-1).mean(),
        }


class WithoutReplacement(DistinctSamples):
    """Distinct sequences with importance weights.

    Args:
        k: Sequences sampled for each instance.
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


class UnorderedSet(DistinctSamples):
    """Distinct sequences, weighted by their set's probability: unbiased, and of low variance."""

    min_k = 2
    max_k = MAX_UNORDERED_SET

    def coefficients(self, draw: Draw) -> Tensor:
        return functional.unordered_set(draw.cost, draw.log_prob)
