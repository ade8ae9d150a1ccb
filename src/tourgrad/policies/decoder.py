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
from typing import Self

import torch
from torch import Tensor

from tourgrad.functional.compiling import compilable
from tourgrad.functional.distribution import Autoregressive, State

Rows = Callable[[Tensor], Tensor]
"""Turns a table `[batch, heads, last city, n]` into the steps' `[batch, heads, k, steps, n]`."""

_SCORES_PER_CHUNK = 1 << 21  # on the CPU, small enough for the cache and for reused memory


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

    def split(self, size: int) -> list[Self]:
        fields = [getattr(self, field.name).split(size) for field in dataclasses.fields(self)]
        return [type(self)(*parts) for parts in zip(*fields, strict=True)]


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
            return self.opening[:, None].expand_as(state[0])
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
        context = self._context(token) if step == 0 else state[2]
        return state[0].scatter(-1, token[..., None], -math.inf), token, context

    @compilable
    def log_prob(self, sequences: Tensor) -> Tensor:
        place = sequences.argsort(-1)
        successor = sequences.gather(-1, (place + 1).clamp(max=self.length - 1))
        steps = self._score(sequences, place, successor).sum((-2, -1))
        return steps + self._opening_log_probs(sequences).gather(-1, sequences[..., :1])[..., 0]

    @compilable
    def step_log_probs(self, sequences: Tensor) -> Tensor:
        by_city = self._score(sequences, sequences.argsort(-1))
        later = by_city.take_along_dim(sequences[..., :-1, None], 2)
        return torch.cat([self._opening_log_probs(sequences)[:, :, None], later], 2)

    def _full_precision(self) -> AbstractContextManager[object]:
        """Mixed precision stays out, so that sampling and scoring see the same distribution."""
        mixed = torch.is_autocast_enabled(self.device.type)
        return torch.autocast(self.device.type, enabled=False) if mixed else nullcontext()

    def _context(self, first: Tensor) -> Tensor:
        with self._full_precision():
            return self.pointer.context(first)

    def _opening_log_probs(self, tours: Tensor) -> Tensor:
        if self.opening.is_floating_point():
            return self.opening.log_softmax(-1)[:, None].expand(tours.shape)
        return self.pointer.scores.new_full(tours.shape, -math.inf).scatter(-1, tours[..., :1], 0)

    def _score(self, tours: Tensor, place: Tensor, chosen: Tensor | None = None) -> Tensor:
        """`[batch, k, city, n]` log-probabilities of the step that leaves each city, or of `chosen`.

        Each city is the last one exactly once. Taken in the order of the cities, not of the tour,
        the steps read every table as it stands, and nothing needs to be gathered.
        """
        size = len(tours)
        if tours.is_cpu and not torch.compiler.is_compiling():
            size = max(_SCORES_PER_CHUNK // (self.pointer.scores[0].numel() * tours.shape[1]), 1)
        contexts = self._context(tours[..., 0]).split(size)
        places = place.to(self.pointer.scores.dtype).split(size)
        parts = []
        for i, pointer in enumerate(self.pointer.split(size)):
            # The final city may only stay where it is, which has probability 1.
            earliest = (places[i] + 1).clamp(max=self.length - 1)
            mask = (places[i][..., None, :] - earliest[..., None]).clamp_(max=0).mul_(1e30)
            with self._full_precision():
                log_probs = pointer.logits(_all_rows, contexts[i], mask).log_softmax(-1)
            if chosen is not None:
                log_probs = log_probs.gather(-1, chosen[i * size : (i + 1) * size, ..., None])
            parts.append(log_probs)
        return torch.cat(parts)


_all_rows = functools.partial(torch.unsqueeze, dim=2)


def glimpse(scores: Tensor, values: Tensor) -> Tensor:
    """Attend: `[batch, heads, k, steps, n]` scores to `[batch, k * steps, heads * width]`."""
    return (scores.softmax(-1).flatten(2, 3) @ values).transpose(1, 2).flatten(2)
