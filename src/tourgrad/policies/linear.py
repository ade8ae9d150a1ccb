"""A linear layer that multiplies large float32 matrices with oneDNN on the CPU.

Torch sends them to MKL, which leaves the widest vector units of AMD processors idle.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()
_MIN_PRODUCTS = 2_000_000  # below this, oneDNN's set-up costs more than it saves


class Linear(nn.Linear):
    """`nn.Linear`, optionally followed by a ReLU."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, relu: bool = False) -> None:
        super().__init__(inputs, outputs, bias)
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias, self.relu)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    if (
        _HAS_ONEDNN
        and not torch.compiler.is_compiling()
        and x.is_cpu
        and x.dtype == torch.float32
        and x.numel() * len(weight) >= _MIN_PRODUCTS
        and not torch.is_autocast_enabled("cpu")
    ):
        return _OneDnnLinear.apply(x, weight, bias, relu)
    y = functional.linear(x, weight, bias)
    return y.relu() if relu else y


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "relu" if relu else "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
        y = _multiply(x, weight, bias, relu)
        ctx.save_for_backward(x, weight, y if relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, rectified = ctx.saved_tensors
        if rectified is not None:
            grad = torch.ops.aten.threshold_backward(grad, rectified, 0)
        rows, grad_rows = x.flatten(0, -2), grad.flatten(0, -2)
        # oneDNN copies a transposed first factor, so that is the narrower of the two.
        if grad.shape[-1] <= x.shape[-1]:
            grad_weight = _multiply(grad_rows.T, rows.T)
        else:
            grad_weight = _multiply(rows.T, grad_rows.T).T
        return (
            _multiply(grad, weight.T) if ctx.needs_input_grad[0] else None,
            grad_weight,
            grad_rows.sum(0) if ctx.needs_input_grad[2] else None,
            None,
        )
