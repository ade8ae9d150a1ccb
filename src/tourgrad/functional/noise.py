"""Random draws that stay valid even when the generator returns exactly 0."""

import torch
from torch import Tensor


def seed_generator(device: torch.device, seed: int) -> None:
    """Seed the global generator of one device alone."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


def exponential_like(like: Tensor) -> Tensor:
    """Standard exponential noise, positive and finite."""
    return torch.rand_like(like).clamp_(min=torch.finfo(like.dtype).eps / 4).log_().neg_()


def categorical(probs: Tensor) -> Tensor:
    """Draw an index along the last axis by inverse CDF. An entry of probability 0 never wins."""
    if probs.is_cpu and not torch.compiler.is_compiling():  # its CDF is summed in order
        cdf = probs.cumsum(-1)
        level = cdf[..., -1:] * (1 - torch.rand_like(cdf[..., -1:]))
        return torch.searchsorted(cdf, level)[..., 0].clamp_(max=probs.shape[-1] - 1)  # for NaN
    # A parallel scan can round the CDF upward at such an entry, so it is zeroed there.
    cdf = probs.cumsum(-1).mul_(probs.sign())
    total = cdf.amax(-1, keepdim=True)
    # The comparison stays in floats: compiled for CUDA, torch 2.11 gets a bool's argmax wrong.
    return cdf.ge_(total.addcmul(total, torch.rand_like(total), value=-1)).max(-1).indices
