"""The Transformer layers of the encoders."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from tourgrad.policies.linear import Linear

_FEW_CITIES = 32  # up to here, plain products beat the CPU's fused attention


def check_shape(width: int, heads: int, layers: int, feed_forward: int) -> None:
    if min(width, heads, layers, feed_forward) < 1 or width % (2 * heads):
        raise ValueError(
            "width, heads, layers and feed_forward must be positive, and width a multiple of "
            f"2 * heads, not {width}, {heads}, {layers} and {feed_forward}"
        )


def split_heads(x: Tensor, heads: int) -> Tensor:
    """`[batch, n, width]` to `[batch, heads, n, width / heads]`."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


class SelfAttention(nn.Module):
    """Multi-head attention among the cities.

    `rotation[batch, n, width / 2, 2]` holds cosines and sines. Turning queries, keys and values by
    their city's angles, and the result back by the reader's, makes attention see relative places.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = Linear(width, 3 * width, bias=False)
        self.out = Linear(width, width, bias=False)

    def forward(
        self, x: Tensor, bias: Tensor | None = None, rotation: Tensor | None = None
    ) -> Tensor:
        qkv = self.qkv(x).unflatten(-1, (3, -1))
        if rotation is not None:
            qkv = _rotate(qkv, rotation[:, :, None])
        query, key, value = (split_heads(part, self.heads) for part in qkv.unbind(2))
        mixed = _attend(query, key, value, bias).transpose(1, 2).flatten(2)
        return self.out(mixed if rotation is None else _rotate(mixed, rotation, back=True))


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    if not query.is_cpu or torch.compiler.is_compiling() or query.shape[2] > _FEW_CITIES:
        return functional.scaled_dot_product_attention(query, key, value, bias)
    scores = query.contiguous() @ key.contiguous().mT / math.sqrt(query.shape[-1])
    return (scores if bias is None else scores + bias).softmax(-1) @ value


def _rotate(x: Tensor, rotation: Tensor, back: bool = False) -> Tensor:
    pairs = x.to(rotation.dtype).unflatten(-1, (-1, 2))
    if torch.compiler.is_compiling():  # it fuses real products, but no complex ones
        (a, b), (cos, sin) = pairs.unbind(-1), rotation.unbind(-1)
        sin = -sin if back else sin
        return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2)
    turn = torch.view_as_complex(rotation)
    turned = torch.view_as_complex(pairs) * (turn.conj() if back else turn)
    return torch.view_as_real(turned).flatten(-2)


class _ReLU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.relu() if x.requires_grad else x.relu_()


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int, feed_forward: int, norm: type[nn.Module]) -> None:
        super().__init__()
        self.attention = SelfAttention(width, heads)
        self.feed_forward = nn.Sequential(
            Linear(width, feed_forward), _ReLU(), Linear(feed_forward, width)
        )
        self.norms = nn.ModuleList([norm(width), norm(width)])


class BatchNormLayer(_Layer):
    """The Attention Model's layer, with batch normalisation after each residual."""

    def __init__(self, width: int, heads: int, feed_forward: int) -> None:
        super().__init__(width, heads, feed_forward, nn.BatchNorm1d)

    def forward(self, x: Tensor) -> Tensor:
        rows = self.norms[0]((x + self.attention(x)).flatten(0, 1))
        return self.norms[1](rows + self.feed_forward(rows)).view_as(x)


class PreNormLayer(_Layer):
    """A layer that normalises each city by itself, before each branch."""

    def __init__(self, width: int, heads: int, feed_forward: int) -> None:
        super().__init__(width, heads, feed_forward, nn.LayerNorm)

    def forward(self, x: Tensor, bias: Tensor | None, rotation: Tensor | None) -> Tensor:
        x = x + self.attention(self.norms[0](x), bias, rotation)
        return x + self.feed_forward(self.norms[1](x))
