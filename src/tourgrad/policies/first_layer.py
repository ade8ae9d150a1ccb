"""The Attention Model's first layer, on the few numbers that its input really holds.

An embedding is linear in the point `(x, y, 1)`. So each head scores pairs of points by a 3 x 3
matrix and returns a mean point, and the feed-forward block sees a linear map of those means and
the city's own point. Multiplying the weights first saves a fifth of the network's products.
"""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from tourgrad.policies.layers import BatchNormLayer
from tourgrad.policies.linear import linear

_MOST_CITIES = 128  # beyond, the saving is small beside the memory of all scores at once


def embed_and_apply(embed: nn.Linear, layer: BatchNormLayer, coords: Tensor) -> Tensor:
    """`layer(embed(coords))`, with the same gradients and running statistics."""
    (batch, n, _), heads = coords.shape, layer.attention.heads
    if (
        not coords.is_cpu
        or torch.compiler.is_compiling()
        or torch.is_autocast_enabled("cpu")
        or n > _MOST_CITIES
    ):
        return layer(embed(coords))
    points = functional.pad(coords, (0, 1), value=1)
    embedding = torch.cat([embed.weight, embed.bias[:, None]], 1)
    query, key, value = (layer.attention.qkv.weight @ embedding).view(3, heads, -1, 3)
    forms = (key.mT @ query).transpose(0, 1).flatten(0, 1) / math.sqrt(key.shape[1])
    # The readers run along the last axis, which is long enough for vector instructions.
    queries = (forms @ points.mT).reshape(batch, 3, heads * n)
    means = (points.mT @ (points @ queries).softmax(1)).view(batch, 3, heads, n)
    features = torch.cat([points, means.transpose(1, 3).flatten(2)], 2).flatten(0, 1)
    weight = torch.cat([embedding, layer.attention.out.weight @ torch.block_diag(*value)], 1)

    (norm, last_norm), (expand, relu, contract) = layer.norms, layer.feed_forward
    rows = norm(linear(features, weight))
    weight, bias = _normalised(cast(nn.BatchNorm1d, norm), features, weight)
    hidden = linear(features, cast(Tensor, expand.weight) @ weight, expand(bias))
    return last_norm(rows + contract(relu(hidden))).view(batch, n, -1)


def _normalised(norm: nn.BatchNorm1d, features: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and the bias that map `features` to `norm(features @ weight.T)`."""
    mean, variance = norm.running_mean, norm.running_var
    if norm.training or mean is None or variance is None:
        mean = weight @ features.mean(0)
        variance = (weight @ features.T.cov(correction=0) * weight).sum(1).clamp(min=0)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale[:, None] * weight, norm.bias - scale * mean
