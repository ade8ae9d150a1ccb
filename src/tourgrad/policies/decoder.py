"""The two-pass decoder: sample step by step without autograd, then score all steps at once.

A step's query depends only on the tour's first and last city. So a policy tabulates its attention
scores for every last city, once, and both passes read those tables.
"""

import dataclasses
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from tourgrad.functional.compiling import compiled
from tourgrad.functional.distribution import State
from tourgrad.policies.chunks import Chunk, cache_sized, sum_in_chunks
from tourgrad.policies.frame import of_cities
from tourgrad.policies.tabulated import Tabulated

Rows = Callable[[Tensor], Tensor]
"""Turns a table `[batch, heads, last city, ...]` into the steps' `[batch, heads, k, steps, ...]`.

For all `n` steps that is a view of the table, and for fewer a copy, which the next call on that
table may overwrite.
"""


@dataclasses.dataclass
class Pointer(ABC):
    """A policy's tables for a batch, and how they give logits. Each field starts with `batch`."""

    scores: Tensor  # [batch, heads, last city, n], of the attention over unvisited cities
    # [batch, city, ...]: each step gets the sum of the unvisited cities' rows as its `outlook`.
    ahead: Tensor | None = dataclasses.field(default=None, kw_only=True)

    @abstractmethod
    def context(self, first: Tensor) -> Tensor:
        """What each step needs of the tours' `first[batch, k]` cities, as `[batch, k, ...]`."""

    @abstractmethod
    def logits(self, rows: Rows, context: Tensor, mask: Tensor, outlook: Tensor | None) -> Tensor:
        """The logits of some steps, shaped like the additive `mask[batch, k, steps, n]`."""

    def tables(self) -> dict[str, Tensor]:
        return {name: table for name, table in vars(self).items() if table is not None}

    def outlook(self, mask: Tensor) -> Tensor | None:
        """`[batch, k * steps, ...]`, from scratch."""
        return None if self.ahead is None else (mask.flatten(1, 2) + 1).relu_() @ self.ahead


class TourDistribution(Tabulated):
    """A distribution over the orders of the cities, for each instance of a batch.

    Args:
        pointer: Gives the logits of each step after the first.
        opening: The first city: either `[batch, n]` logits, or integers `[batch, 1 or k]`.
    """

    _open_steps = slice(1, -1)

    def __init__(self, pointer: Pointer, opening: Tensor) -> None:
        super().__init__(opening)
        self.pointer = pointer
        batch, heads, self.length, _ = pointer.scores.shape
        self.shape = batch, self.length
        rows = self.length * torch.arange(batch * heads, device=self.device)
        self._row_starts = rows.view(batch, heads, 1)
        self._buffers: dict[tuple[int, int], Tensor] = {}  # of each table's latest rows

    def start(self, k: int) -> State:
        self._buffers = {}
        return (self.pointer.scores.new_zeros(self.shape[0], k, self.length),)

    def forced(self, state: State, step: int) -> Tensor | None:
        mask = state[0]
        if step == 0 and not self.opening.is_floating_point():
            return self.opening.expand(mask.shape[:2])
        return mask.argmax(-1) if step == self.length - 1 else None

    def logits(self, state: State, step: int) -> Tensor:
        if step == 0:
            return self._opening_logits(state[0].shape[1])
        mask, last, context = state[:3]
        outlook = None if self.pointer.ahead is None else state[3]
        with self._full_precision():
            logits = self.pointer.logits(self._rows(last), context, mask[:, :, None], outlook)
        return logits[:, :, 0]

    def advance(self, state: State, token: Tensor, step: int) -> State:
        mask, ahead = state[0].scatter(-1, token[..., None], -math.inf), self.pointer.ahead
        last = token + self._row_starts[:, 0]  # a row of any table's first head
        context = self._context(token) if step == 0 else state[2]
        if ahead is None:
            return mask, last, context
        outlook = ahead.sum(1, keepdim=True) if step == 0 else state[3]
        left = ahead.flatten(0, 1).index_select(0, last.flatten()).view(*token.shape, -1)
        return mask, last, context, outlook - left

    def _rows(self, last: Tensor) -> Rows:
        batch, heads, _ = self._row_starts.shape
        index = (last if heads == 1 else last[:, None] + self._row_starts[:1]).flatten()
        # A new large block in each step fragments glibc's heap, by up to a block a step.
        reuse = index.is_cpu and not (torch.is_grad_enabled() or torch.compiler.is_compiling())

        def rows(table: Tensor) -> Tensor:
            flat = table.flatten(0, 2)
            if reuse:
                key = id(table), len(index)
                found = torch.index_select(flat, 0, index, out=self._buffers.get(key))
                self._buffers[key] = found
            else:
                found = flat.index_select(0, index)
            return found.view(batch, heads, last.shape[1], 1, -1)

        return rows

    def log_prob(self, sequences: Tensor) -> Tensor:
        self._check_sequences(sequences)
        score = compiled(TourDistribution._log_prob, self.compile_mode, "the scoring of tours")
        return score(self, sequences)

    def step_log_probs(self, sequences: Tensor) -> Tensor:
        """A sequence that is no order of the cities gets `-inf` throughout."""
        self._check_sequences(sequences)
        score = compiled(TourDistribution._steps, self.compile_mode, "the scoring of steps")
        return score(self, sequences)

    def _loss_of_all_steps(self, sequences: Tensor, coefficients: Tensor) -> Tensor:
        chunks = cache_sized(sequences, self.pointer.scores[0].numel())
        if not chunks or self.compile_mode:
            return super()._loss_of_all_steps(sequences, coefficients)
        weights = coefficients.detach() / len(sequences)
        sequences, place, is_order = self._as_tours(sequences)
        tables = self.pointer.tables()

        def part(chunk: Chunk, context: Tensor, *rows: Tensor) -> Tensor:
            pointer = dataclasses.replace(self.pointer, **dict(zip(tables, rows, strict=True)))
            log_prob = self._later_log_prob(pointer, context, sequences[chunk], place[chunk])
            return (weights[chunk] * log_prob).sum()

        later = sum_in_chunks(part, chunks, self._context(sequences[..., 0]), *tables.values())
        return (weights * self._opening_log_prob(sequences, is_order)).sum() + later

    def _log_probs_at(self, tours: Tensor, tour: Tensor, step: Tensor) -> Tensor:
        last = tours.flatten(1).gather(1, tour * self.length + step - 1)
        place = of_cities(tours.argsort(-1).to(self.pointer.scores.dtype), tour)
        mask = (place - step[..., None]).clamp_(max=0).mul_(1e30)[:, :, None]
        if self.opening.shape[1] > 1:
            context = self._context(tours[..., 0])
            context = of_cities(context.flatten(2), tour).unflatten(2, context.shape[2:])
        else:
            context = self._context(self.opening.expand_as(tour))
        rows = self._rows(last + self._row_starts[:, 0])
        with self._full_precision():
            logits = self.pointer.logits(rows, context, mask, self.pointer.outlook(mask))[:, :, 0]
        return logits.log_softmax(-1)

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
        opening = self._opening_logits(tours.shape[1]).log_softmax(-1)
        steps = torch.cat([opening[:, :, None], later], 2)
        return steps.masked_fill_(~is_order[..., None, None], -math.inf)

    def _full_precision(self) -> AbstractContextManager[object]:
        """Mixed precision stays out, so that sampling and scoring see the same distribution."""
        mixed = torch.is_autocast_enabled(self.device.type)
        return torch.autocast(self.device.type, enabled=False) if mixed else nullcontext()

    def _context(self, first: Tensor) -> Tensor:
        shared = first.stride(1) == 0
        with self._full_precision():
            context = self.pointer.context(first[:, :1] if shared else first)
        return context.expand(*first.shape, *context.shape[2:])

    def _opening_logits(self, k: int) -> Tensor:
        shape = self.shape[0], k, self.length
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
            return pointer.logits(_all_rows, context, mask, pointer.outlook(mask)).log_softmax(-1)


_all_rows = functools.partial(torch.unsqueeze, dim=2)
