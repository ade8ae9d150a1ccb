"""Choosing the few steps that are worth scoring."""

import torch
from torch import Tensor


def pick_steps(coefficients: Tensor, probs: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The `[batch, count]` sequences, steps and weights of an unbiased sample of a loss's terms.

    The terms are `coefficients[batch, k] * log(probs[batch, k, steps])`, of which there must be
    more than `count`. A term's gradient is about as large as its coefficient times its step's
    chance of having gone another way. Priority sampling (Duffield et al., 2007) picks by that size.
    """
    sizes = (coefficients.abs()[..., None] * (1.001 - probs)).flatten(1).float()
    priorities, picked = (sizes / (1 - torch.rand_like(sizes))).topk(count + 1)
    picked, threshold = picked[:, :-1], priorities[:, -1:]
    chance = (sizes.gather(1, picked) / threshold).nan_to_num(1).clamp(max=1)
    sequence, step = picked // probs.shape[-1], picked % probs.shape[-1]
    return sequence, step, coefficients.gather(1, sequence) / chance
