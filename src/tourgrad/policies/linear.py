"""A linear layer that runs large float32 products on the CPU as 1x1 convolutions.

Torch gives convolutions to oneDNN, and matrix products to MKL, which leaves the AVX-512
units of AMD processors idle. Where there are none to gain, a convolution is the slower.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_IS_FASTER = (
    torch.backends.mkldnn.is_available()
    and torch.backends.mkl.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
)
_MIN_PRODUCTS = 4_000_000  # below this, oneDNN's set-up costs more than it saves
_IMAGES = 16  # one thread gets oneDNN only for a batch of at least this many


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        not (_IS_FASTER and x.is_cpu and x.dtype == torch.float32)
        or torch.compiler.is_compiling()
        or torch.is_autocast_enabled("cpu")
        or x.numel() * len(weight) < _MIN_PRODUCTS
    ):
        return functional.linear(x, weight, bias)
    images = x.reshape(math.gcd(x.shape[:-1].numel(), _IMAGES), -1, 1, x.shape[-1])
    y = functional.conv2d(images.permute(0, 3, 1, 2), weight[:, :, None, None], bias)
    return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
