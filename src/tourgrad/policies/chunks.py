"""A loss that is differentiated chunk by chunk, each while it is in the cache."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from tourgrad.batches import slices

Chunk = tuple[slice, slice]
"""Some instances, and some of their tours."""

_NUMBERS_PER_CHUNK = 1 << 20


def cache_sized(sequences: Tensor, per_tour: int) -> list[Chunk]:
    """Chunks of tours that take `per_tour` numbers each to score, or none if that gains nothing."""
    count, k, _ = sequences.shape
    size = max(_NUMBERS_PER_CHUNK // per_tour, 1)
    if count * k <= size or not (sequences.is_cpu and torch.is_grad_enabled()):
        return []
    return list(itertools.product(slices(count, max(size // k, 1)), slices(k, size)))


def sum_in_chunks(
    part: Callable[..., Tensor], chunks: Iterable[Chunk], of_tours: Tensor, *of_instances: Tensor
) -> Tensor:
    """The sum of `part(chunk, *rows)`, which keeps no chunk's graph for its gradient.

    `rows` are the chunk's own, of `of_tours[batch, k, ...]` and of each `of_instances[batch, ...]`.
    """
    inputs, total = (of_tours, *of_instances), of_tours.new_zeros(())
    grads: dict[int, Tensor] = {}  # of the inputs that have one
    for chunk in chunks:
        places = [chunk, *[chunk[:1]] * len(of_instances)]
        rows = [
            x.detach()[place].requires_grad_(x.requires_grad)
            for x, place in zip(inputs, places, strict=True)
        ]
        loss = part(chunk, *rows)
        total = total + loss.detach()
        if loss.requires_grad:
            loss.backward()
        for at, own in enumerate(rows):
            if own.grad is not None:
                if at not in grads:
                    grads[at] = torch.zeros_like(inputs[at])
                grads[at][places[at]].add_(own.grad)
    return _WithGradients.apply(total, list(grads.values()), *(inputs[at] for at in grads))


class _WithGradients(torch.autograd.Function):
    """Gives `loss` known gradients with respect to `inputs`."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, grads: list[Tensor], *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*grads)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(grad * scale for grad in ctx.saved_tensors)
