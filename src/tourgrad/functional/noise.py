"""Random draws that stay finite when the generator returns exactly 0."""

import torch
from torch import Tensor


def exponential_like(like: Tensor) -> Tensor:
    """Standard exponential noise, positive and finite."""
    return torch.rand_like(like).clamp_(min=torch.finfo(like.dtype).eps / 4).log_().neg_()


def categorical(probs: Tensor) -> Tensor:
    """Draw an index along the last axis by inverse CDF. An entry of probability 0 never wins."""
    # A parallel scan can round the CDF upward at such an entry, so it is zeroed there.
    cdf = probs.cumsum(-1).mul_(probs.sign())
    total = cdf.amax(-1, keepdim=True)
    return (cdf >= total * (1 - torch.rand_like(total))).max(-1).indices
