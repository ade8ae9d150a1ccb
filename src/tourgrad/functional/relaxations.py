"""One-hot steps that carry a biased gradient, for costs that are differentiable in them.

`step_log_probs` is `[..., tokens]` and `sequences` is `[...]`, the tokens that were sampled.
"""

import math

import torch
from torch import Tensor

from tourgrad.functional.noise import exponential_like


def straight_through(step_log_probs: Tensor, sequences: Tensor) -> Tensor:
    """The sampled one-hot steps, with the gradient of the steps' probabilities."""
    return _harden(step_log_probs.exp(), sequences)


def gumbel_softmax(step_log_probs: Tensor, sequences: Tensor, temperature: float) -> Tensor:
    """The sampled one-hot steps, with the gradient of `softmax((log p + Gumbel) / temperature)`."""
    noise = conditional_gumbel(step_log_probs.detach(), sequences)
    return _harden(((step_log_probs + noise) / temperature).softmax(-1), sequences)


def conditional_gumbel(log_probs: Tensor, chosen: Tensor) -> Tensor:
    """Gumbel noise, given that `chosen` is the argmax of `log_probs + noise`.

    In a race of exponential clocks with rates `p`, the winner rings after a standard exponential
    time, and each of the others, being memoryless, a fresh exponential time later.
    """
    delay = exponential_like(log_probs).log()
    winner = delay.gather(-1, chosen[..., None])
    return -torch.logaddexp(winner + log_probs, delay.scatter(-1, chosen[..., None], -math.inf))


def entropy(step_log_probs: Tensor) -> Tensor:
    """Each step's entropy, with a finite gradient where tokens are impossible."""
    return -(step_log_probs.exp() * step_log_probs.nan_to_num(neginf=0)).sum(-1)


def _harden(soft: Tensor, sequences: Tensor) -> Tensor:
    return torch.zeros_like(soft).scatter(-1, sequences[..., None], 1) + (soft - soft.detach())
