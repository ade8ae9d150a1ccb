"""The two-pass decoder: sample step by step without autograd, then score all steps at once.

A step's query depends only on the tour's first and last city. So a policy tabulates its attention
scores for every last city, once, and both passes read those tables.
"""

import copy
import dataclasses
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from tourgrad.functional.compiling import compiled
from tourgrad.functional.distribution import Autoregressive, State

Rows = Callable[[Tensor], Tensor]
"""Turns a table `[batch, heads, last city, n]` into the steps' `[batch, heads, k, steps, n]`."""

_SCORES_PER_CHUNK = 1 << 20


@dataclasses.dataclass
class Pointer(ABC):
    """A policy's tables for a batch, and how they give logits. Each field starts with `batch`."""

    scores: Tensor  # [batch, heads, last city, n], of the attention over unvisited cities

    @abstractmethod
    def context(self, first: Tensor) -> Tensor:
        """What each step needs of the tours' `first[batch, k]` cities, as `[batch, k, ...]`."""

    @abstractmethod
    def logits(self, rows: Rows, context: Tensor, mask: Tensor) -> Tensor:
        """The logits of some steps, shaped like the additive `mask[batch, k, steps, n]`."""

    def tensors(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in dataclasses.fields(self)]


class TourDistribution(Autoregressive):
    """A distribution over the orders of the cities, for each instance of a batch.

    Args:
        pointer: Gives the logits of each step after the first.
        opening: The first city: either `[batch, n]` logits, or integers `[batch, 1 or k]`.
    """

    def __init__(self, pointer: Pointer, opening: Tensor) -> None:
        self.pointer, self.opening = pointer, opening
        batch, heads, self.length, _ = pointer.scores.shape
        self.shape, self.device = (batch, self.length), opening.device
        self._row_starts = self.length * torch.arange(batch * heads, device=self.device)

    def starting_at(self, cities: Tensor) -> "TourDistribution":
        """The distribution given the first `cities[batch, k]`, whose step is then not scored."""
        forced = copy.copy(self)
        forced.opening = cities
        return forced

    def start(self, k: int) -> State:
        return (self.pointer.scores.new_zeros(self.shape[0], k, self.length),)

    def forced(self, state: State, step: int) -> Tensor | None:
        mask = state[0]
        if step == 0 and not self.opening.is_floating_point():
            return self.opening.expand(mask.shape[:2])
        return mask.argmax(-1) if step == self.length - 1 else None

    def logits(self, state: State, step: int) -> Tensor:
        if step == 0:
            return self._opening_logits(state[0].shape)
        mask, last, context = state
        starts = self._row_starts.view(len(last), -1, 1)
        index = (starts + last[:, None]).flatten()

        def rows(table: Tensor) -> Tensor:
            return (
                table.flatten(0, 2)
                .index_select(0, index)
                .view(*starts.shape[:2], -1, 1, self.length)
            )

        with self._full_precision():
            return self.pointer.logits(rows, context, mask[:, :, None])[:, :, 0]

    def advance(self, state: State, token: Tensor, step: int) -> State:
        mask = state[0].scatter(-1, token[..., None], -math.inf)
        if step == 0:  # the token gets the layout of later ones, so that one graph serves all
            return mask, token.contiguous(), self._context(token)
        return mask, token, state[2]

    def log_prob(self, sequences: Tensor) -> Tensor:
        self._check_sequences(sequences)
        score = compiled(TourDistribution._log_prob, self.compile_mode, "the scoring of tours")
        return score(self, sequences)

    def step_log_probs(self, sequences: Tensor) -> Tensor:
        """A sequence that is no order of the cities gets `-inf` throughout."""
        self._check_sequences(sequences)
        score = compiled(TourDistribution._steps, self.compile_mode, "the scoring of steps")
        return score(self, sequences)

    def surrogate_loss(self, sequences: Tensor, coefficients: Tensor) -> Tensor:
        """On the CPU, each chunk of tours is differentiated while it is in the cache."""
        self._check_sequences(sequences)
        per_tour = self.pointer.scores[0].numel()
        count, k, _ = sequences.shape
        is_small = count * k * per_tour <= _SCORES_PER_CHUNK
        if is_small or not sequences.is_cpu or self.compile_mode or not torch.is_grad_enabled():
            return super().surrogate_loss(sequences, coefficients)
        weights = coefficients.detach() / count
        sequences, place, is_order = self._as_tours(sequences)
        inputs = [*self.pointer.tensors(), self._context(sequences[..., 0])]
        grads = [torch.zeros_like(tensor) for tensor in inputs]
        loss = (weights * self._opening_log_prob(sequences, is_order)).sum()
        tours_at_once = max(_SCORES_PER_CHUNK // per_tour, 1)
        for instances in slices(count, max(tours_at_once // k, 1)):
            *tables, contexts = leaves = [x[instances].detach().requires_grad_() for x in inputs]
            for tours in slices(k, tours_at_once):
                pointer, chunk = type(self.pointer)(*tables), (instances, tours)
                log_prob = self._later_log_prob(
                    pointer, contexts[:, tours], sequences[chunk], place[chunk]
                )
                part = (weights[chunk] * log_prob).sum()
                part.backward()
                loss = loss + part.detach()
            for grad, leaf in zip(grads, leaves, strict=True):
                if leaf.grad is not None:
                    grad[instances] = leaf.grad
        return _WithGradients.apply(loss, grads, *inputs)

    def _first_alike(self, step: int) -> int:
        return min(step, 1) if type(self) is TourDistribution else step  # a subclass may count

    def _check_sequences(self, sequences: Tensor) -> None:
        super()._check_sequences(sequences)
        if len(sequences) != self.shape[0]:
            raise ValueError(f"got tours of {len(sequences)} instances, not of {self.shape[0]}")

    def _as_tours(self, sequences: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The sequences as safe indices, each city's place in them, and which have each once."""
        cities, place = sequences.sort(-1)
        is_order = (cities == torch.arange(self.length, device=self.device)).all(-1)
        return sequences.clamp(0, self.length - 1), place, is_order

    def _log_prob(self, sequences: Tensor) -> Tensor:
        tours, place, is_order = self._as_tours(sequences)
        later = self._later_log_prob(self.pointer, self._context(tours[..., 0]), tours, place)
        return self._opening_log_prob(tours, is_order) + later

    def _steps(self, sequences: Tensor) -> Tensor:
        tours, place, is_order = self._as_tours(sequences)
        by_city = self._score(self.pointer, self._context(tours[..., 0]), place)
        later = by_city.gather(2, tours[..., :-1, None].expand(-1, -1, -1, self.length))
        opening = self._opening_logits(tours.shape).log_softmax(-1)
        steps = torch.cat([opening[:, :, None], later], 2)
        return steps.masked_fill_(~is_order[..., None, None], -math.inf)

    def _full_precision(self) -> AbstractContextManager[object]:
        """Mixed precision stays out, so that sampling and scoring see the same distribution."""
        mixed = torch.is_autocast_enabled(self.device.type)
        return torch.autocast(self.device.type, enabled=False) if mixed else nullcontext()

    def _context(self, first: Tensor) -> Tensor:
        shared = first.stride(1) == 0
        with self._full_precision():
            context = self.pointer.context(first[:, :1] if shared else first).contiguous()
        return context.expand(*first.shape, *context.shape[2:])

    def _opening_logits(self, shape: torch.Size) -> Tensor:
        if self.opening.is_floating_point():
            return self.opening[:, None].expand(shape)
        first = self.opening.expand(shape[:2])[..., None]
        return self.pointer.scores.new_full(shape, -math.inf).scatter(-1, first, 0)

    def _opening_log_prob(self, tours: Tensor, is_order: Tensor) -> Tensor:
        """Of the first city, or `-inf` if what follows it is no tour."""
        if self.opening.is_floating_point():
            first = self.opening.log_softmax(-1).gather(-1, tours[..., 0])
            return first.where(is_order, -math.inf)
        is_permitted = is_order & (tours[..., 0] == self.opening)
        return is_permitted.to(self.pointer.scores.dtype).log()

    def _later_log_prob(
        self, pointer: Pointer, context: Tensor, tours: Tensor, place: Tensor
    ) -> Tensor:
        successor = tours.gather(-1, (place + 1).clamp(max=self.length - 1))
        return self._score(pointer, context, place).gather(-1, successor[..., None]).sum((-2, -1))

    def _score(self, pointer: Pointer, context: Tensor, place: Tensor) -> Tensor:
        """`[batch, k, city, n]` log-probabilities of the step that leaves each city.

        `place` is each city's position in its tour. Each city is the last one exactly once, so in
        the order of the cities the steps read every table as it stands, and nothing is gathered.
        """
        place = place.to(pointer.scores.dtype)
        # The final city may only stay where it is, which has probability 1.
        earliest = (place + 1).clamp(max=self.length - 1)
        mask = (place[..., None, :] - earliest[..., None]).clamp_(max=0).mul_(1e30)
        with self._full_precision():
            return pointer.logits(_all_rows, context, mask).log_softmax(-1)


class _WithGradients(torch.autograd.Function):
    """Adds known gradients, with respect to `inputs`, to those that `loss` has of its own."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, grads: list[Tensor], *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*grads)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return scale, None, *(grad * scale for grad in ctx.saved_tensors)


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


_all_rows = functools.partial(torch.unsqueeze, dim=2)


def glimpse(scores: Tensor, values: Tensor) -> Tensor:
    """Attend: `[batch, heads, k, steps, n]` scores to `[batch, k * steps, heads * width]`."""
    return (scores.softmax(-1).flatten(2, 3) @ values).transpose(1, 2).flatten(2)
