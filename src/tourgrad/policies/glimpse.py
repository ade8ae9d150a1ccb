"""A step of the Attention Model's decoder: a glimpse at the unvisited cities, then their logits."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from tourgrad.policies.decoder import Pointer, Rows
from tourgrad.policies.frame import of_cities
from tourgrad.policies.layers import split_heads

_LOGIT_CLIP = 10
_MOST_TO_MERGE = 3  # cities, in widths of a head: up to here, one large product beats two small
_MOST_TO_FACTOR = 200  # cities: the factors double the largest table


@dataclasses.dataclass
class GlimpsePointer(Pointer):
    """A glimpse's scores are a row for the last city plus a row for the first.

    So its weights are in proportion to the product of those rows' own softmaxes, their factors.
    On the CPU, that product is far quicker than a softmax in each step.

    With few cities the heads are merged: each row of `scores` holds all of them side by side, and
    `values[batch, heads * n, n]` are already multiplied by the logit keys.
    """

    factors: Tensor | None  # shaped like `scores`
    values: Tensor  # [batch, heads, n, width / heads]
    logit_keys: Tensor | None  # [batch, width, n], doubled
    keys: Tensor  # [batch, heads, n, width / heads]
    first_queries: Tensor  # [batch, n, width]

    @classmethod
    def of(
        cls, scores: Tensor, values: Tensor, logit_keys: Tensor, keys: Tensor, firsts: Tensor
    ) -> GlimpsePointer:
        batch, heads, n, width = values.shape
        if not scores.is_cpu or torch.compiler.is_compiling() or n > _MOST_TO_FACTOR:
            return cls(scores, None, values, logit_keys, keys, firsts)
        if n > _MOST_TO_MERGE * width:
            return cls(scores, scores.detach().softmax(-1), values, logit_keys, keys, firsts)
        scores = scores.transpose(1, 2).contiguous()
        scores, factors = (x.view(batch, 1, n, -1) for x in (scores, scores.detach().softmax(-1)))
        values = values @ logit_keys.unflatten(1, (heads, width))
        return cls(scores, factors, values.flatten(1, 2), None, keys, firsts)

    def context(self, first: Tensor) -> Tensor:
        """`[batch, k, 1 or 2, heads, n]`: the first city's scores, and perhaps their factors."""
        queries = of_cities(self.first_queries, first)
        scores = split_heads(queries, self.keys.shape[1]) @ self.keys.mT
        if self.factors is None:
            return scores.transpose(1, 2).contiguous()[:, :, None]
        both = torch.stack([scores, scores.detach().softmax(-1)], 1).movedim(3, 1)
        return both.contiguous() if self.logit_keys is None else both  # in the weights' order

    def opening_logits(self, query: Tensor) -> Tensor:
        """`[batch, n]` logits for `query[batch, heads, 1, width / heads]`, with no city visited."""
        return 2 * _LOGIT_CLIP * self._point((query @ self.keys.mT).softmax(-1)[:, :, None])[:, 0]

    def logits(self, rows: Rows, context: Tensor, mask: Tensor, outlook: Tensor | None) -> Tensor:
        def of_last(table: Tensor) -> Tensor:
            part = rows(table)
            return part[:, 0].unflatten(-1, (-1, mask.shape[-1])) if is_merged else part

        if is_merged := self.logit_keys is None:  # [batch, k, steps, heads, n]
            of_first, by_head = context[:, :, :, None].unbind(2), mask[..., None, :]
        else:  # [batch, heads, k, steps, n]
            of_first, by_head = context.transpose(1, 3)[..., None, :].unbind(2), mask[:, None]
        weights = None
        if self.factors is not None and not torch.compiler.is_compiling():
            are_copies = mask.shape[2] < mask.shape[3]
            weights = _product(of_last(self.factors), of_first[1], by_head, are_copies)
        if weights is None:
            weights = (of_last(self.scores) + of_first[0]).add_(by_head).softmax(-1)
        elif torch.is_grad_enabled():
            weights = _SoftmaxOfSum.apply(weights, of_last(self.scores), of_first[0])
        return mask.add(self._point(weights).view_as(mask), alpha=2 * _LOGIT_CLIP)

    def _point(self, weights: Tensor) -> Tensor:
        """`[batch, k * steps, n]` logits between 0 and 1."""
        if self.logit_keys is None:
            doubled = weights.reshape(len(weights), -1, self.values.shape[1]) @ self.values
        else:
            glimpses = (weights.flatten(2, 3) @ self.values).transpose(1, 2).flatten(2)
            doubled = glimpses @ self.logit_keys
        # Up to a constant, tanh x is 2 sigmoid 2x, which is far quicker on the CPU.
        return doubled.sigmoid()


@torch.no_grad()
def _product(of_last: Tensor, of_first: Tensor, mask: Tensor, in_place: bool) -> Tensor | None:
    """The weights from their factors, or None if too much of some head's has underflowed."""
    free = (mask + 1).relu_()
    weights = (of_last.mul_(free) if in_place else of_last * free).mul_(of_first)
    totals = weights.sum(-1, keepdim=True)
    limits = torch.finfo(weights.dtype)
    return weights.mul_(totals.reciprocal()) if totals.min() > limits.tiny / limits.eps else None


class _SoftmaxOfSum(torch.autograd.Function):
    """Gives `weights` the gradient that they have as a softmax of the sum of two `terms`."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, *terms: Tensor) -> Tensor:
        ctx.mark_dirty(weights)
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (weights,) = ctx.saved_tensors
        grad = torch.ops.aten._softmax_backward_data(grad, weights, -1, grad.dtype)
        return None, grad, grad  # autograd sums each over the axes that its term lacks
