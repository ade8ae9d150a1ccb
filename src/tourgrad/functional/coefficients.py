"""Score-function estimators as rules for coefficients.

Each function returns `c[batch, k]` such that `sum_i c_i grad log p(y_i)` estimates the gradient of
an instance's expected cost. `cost` and `log_prob` are `[batch, k]`. A `log_prob` of `-inf` marks an
empty slot of a sample without replacement, which gets the coefficient 0.
"""

import math
from typing import Literal, get_args

import torch
from torch import Tensor

Variant = Literal["plain", "baseline", "normalized"]

MAX_UNORDERED_SET = 64


def reinforce(cost: Tensor, baseline: Tensor | float = 0.0) -> Tensor:
    """`(f_i - b) / k` (Williams, 1992): unbiased if `b` does not depend on the samples."""
    return (cost - baseline) / cost.shape[-1]


def sample_mean(cost: Tensor) -> Tensor:
    """`(f_i - mean f) / k`, whose expectation is only `(k - 1) / k` times the gradient.

    >>> sample_mean(torch.tensor([[1.0, 3.0]]))
    tensor([[-0.5000,  0.5000]])
    """
    _require_two_samples(cost)
    return reinforce(cost, cost.mean(-1, keepdim=True))


def leave_one_out(cost: Tensor) -> Tensor:
    """`(f_i - mean f) / (k - 1)`: each sample's baseline is the others' mean (Kool et al., 2019).

    >>> leave_one_out(torch.tensor([[1.0, 3.0]]))
    tensor([[-1.,  1.]])
    """
    _require_two_samples(cost)
    return (cost - cost.mean(-1, keepdim=True)) / (cost.shape[-1] - 1)


def grpo(cost: Tensor, eps: float = 1e-6) -> Tensor:
    """`(f_i - mean f) / (k (std f + eps))` (Shao et al., 2024): biased: it reweights instances."""
    return sample_mean(cost) / (cost.std(-1, keepdim=True) + eps)


def best_of(cost: Tensor, m: int) -> Tensor:
    """Unbiased coefficients for the expected best of `m` samples (Walder and Karkhanis, 2025).

    With the costs ascending and ranked from 1, `c_i = sum_{j>i} C(k-j, m-2) (f_i - f_j) / C(k, m)`:
    each set of `m` samples credits its best with the lead over its second best.

    >>> best_of(torch.tensor([[4.0, 1.0, 7.0]]), m=2)
    tensor([[-1., -3.,  0.]])
    """
    k = cost.shape[-1]
    if not 2 <= m <= k:
        raise ValueError(f"best_of needs 2 <= m <= k, not m = {m} and k = {k}")
    f, order = cost.double().sort(-1, descending=True)  # so that k - j counts up from 0
    worse = torch.arange(k, dtype=f.dtype, device=f.device)
    log_sets = (worse + 1).lgamma() - (worse - m + 3).clamp(min=0).lgamma() - math.lgamma(m - 1)
    share = (log_sets - math.log(math.comb(k, m))).exp()
    f = f - f[..., -1:]  # an offset would cost digits
    c = f * share.cumsum(-1) - (share * f).cumsum(-1)
    return c.scatter(-1, order, c).to(cost.dtype)


def exact_best_of(cost: Tensor, log_prob: Tensor, m: int) -> Tensor:
    """The exact gradient's coefficients for the expected best of `m`, given every sequence.

    With the costs ascending, that is `sum_j (f_j - f_{j-1}) (p_j + p_{j+1} + ...)^m`.
    """
    f, order = cost.double().sort(-1)
    p = log_prob.double().exp().gather(-1, order)
    rises, tails = f.diff(prepend=torch.zeros_like(f[..., :1])), p.flip(-1).cumsum(-1).flip(-1)
    c = p * (rises * m * tails ** (m - 1)).cumsum(-1)
    return c.scatter(-1, order, c).to(cost.dtype)


def self_imitation(cost: Tensor, log_prob: Tensor) -> Tensor:
    """-1 for the cheapest sample and 0 for the rest (after Pirnay and Grimm, 2024)."""
    best = cost.masked_fill(log_prob == -math.inf, math.inf).argmin(-1, keepdim=True)
    return torch.zeros_like(cost).scatter(-1, best, -1)


def preference(cost: Tensor, log_prob: Tensor, scale: float = 0.05) -> Tensor:
    """The derivative of `-mean_ij [f_i < f_j] log sigmoid(a (log p_i - log p_j))` by `log p_i`.

    That is the loss of Pan et al. (2025), with `a` as `scale`.
    """
    _require_two_samples(cost)
    wins = cost[..., :, None] < cost[..., None, :]
    pull = wins * (scale * (log_prob[..., None, :] - log_prob[..., :, None])).sigmoid()
    return (scale * (pull.sum(-2) - pull.sum(-1)) / cost.shape[-1] ** 2).to(cost.dtype)


def without_replacement(
    cost: Tensor, log_prob: Tensor, threshold: Tensor, variant: Variant = "normalized"
) -> Tensor:
    """Coefficients for a sample without replacement (Kool et al., 2019).

    `threshold[batch]` is the `(k + 1)`-th largest perturbed log-probability. With the importance
    weights `w_i = p_i / q_i`, `W = sum w_j` and `B = sum w_j f_j`, the variants are

    - `plain`: `w_i f_i`, unbiased;
    - `baseline`: `w_i (f_i (1 - p_i + w_i) - B)`, unbiased;
    - `normalized`: `w_i / (W - w_i + p_i) (f_i - B / W)`, slightly biased, of low variance.
    """
    check_variant(variant)
    f, log_p = cost.double(), log_prob.double()
    log_w = log_importance_weights(log_p, threshold.double())
    w, p = log_w.exp(), log_p.exp()
    if variant == "plain":
        return (w * f).to(cost.dtype)
    _require_two_samples(cost)
    if variant == "baseline":
        return (w * (f * (1 - p) - _sum_of_others(w * f))).to(cost.dtype)
    share = log_w.softmax(-1)
    # Measured from the heaviest sample's cost, that sample's small advantage keeps its digits.
    f = f - f.gather(-1, share.argmax(-1, keepdim=True))
    advantage = f - (share * f).sum(-1, keepdim=True)
    own_share = (log_p - log_w.logsumexp(-1, keepdim=True)).exp()
    return (share / (_sum_of_others(share) + own_share) * advantage).to(cost.dtype)


def unordered_set(cost: Tensor, log_prob: Tensor) -> Tensor:
    """Unbiased coefficients of the unordered set estimator with its baseline (Kool et al., 2020).

    The paper's ratios of set probabilities are moments of the importance weights over the
    threshold's posterior, given the set: `c_i = sum_j E[w_i w_j] (f_i - f_j)`. The threshold is
    `log(1 - sum p) - x`, where `x` has a density proportional to `exp(x - exp x) prod_j q_j`.
    That is smooth and decays at both ends, so the trapezoid rule converges geometrically.
    """
    _require_two_samples(cost)
    k = cost.shape[-1]
    if k > MAX_UNORDERED_SET:
        raise ValueError(f"unordered_set takes at most {MAX_UNORDERED_SET} samples, not {k}")
    f, log_p = cost.double(), log_prob.double()
    x = torch.arange(-18, 5.2, 0.8 / math.sqrt(max(k, 8)), dtype=f.dtype, device=f.device)
    log_rest = (-log_p.logsumexp(-1, keepdim=True).expm1()).clamp(min=0).log()
    log_q = _log_inclusion(log_p[..., None], (log_rest - x)[..., None, :])  # [batch, k, nodes]
    posterior = (x - x.exp() + log_q.sum(-2)).softmax(-1)
    w = (log_p[..., None] - log_q).exp()
    moments = (w * posterior[..., None, :]) @ w.mT
    return (moments * (f[..., :, None] - f[..., None, :])).sum(-1).to(cost.dtype)


def log_importance_weights(log_prob: Tensor, threshold: Tensor) -> Tensor:
    """`log(p_i / q_i)`, where `q_i` is the chance that sample `i` exceeds the threshold."""
    return log_prob - _log_inclusion(log_prob, threshold[..., None])


def _log_inclusion(log_prob: Tensor, threshold: Tensor) -> Tensor:
    """`log q = log(1 - exp(-exp(log p - threshold)))`, and 0 for an empty slot."""
    margin = (log_prob - threshold).masked_fill(log_prob == -math.inf, math.inf)
    # Outside these bounds q is exp(margin) or 1 to the last bit.
    bounded = margin.clamp(-40, 4)
    return (-(-bounded.exp()).expm1()).log() + (margin + 40).clamp(max=0)


def _sum_of_others(x: Tensor) -> Tensor:
    """`sum_j x_j - x_i`. For the largest term that would cancel, so its others are added up."""
    largest = x.abs().argmax(-1, keepdim=True)
    rest = x.scatter(-1, largest, 0).sum(-1, keepdim=True)
    return (x.sum(-1, keepdim=True) - x).scatter(-1, largest, rest)


def check_variant(variant: str) -> None:
    if variant not in get_args(Variant):
        raise ValueError(f"variant must be one of {get_args(Variant)}, not {variant!r}")


def _require_two_samples(cost: Tensor) -> None:
    if cost.shape[-1] < 2:
        raise ValueError("a baseline from an instance's own samples needs k >= 2")
