"""Finding good sequences with a trained policy, for any problem, in bounded memory."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn

from tourgrad.batches import count_instances, moved, select, slices
from tourgrad.functional import Autoregressive, Sample
from tourgrad.networks import evaluating, weight_of
from tourgrad.problems.base import Problem

Decode = Literal["greedy", "sample", "beam", "stochastic_beam", "regions"]

MAX_BEAM_CITIES = 5_000_000  # a beam's width times the number of cities
MAX_SYMMETRIES = 64

_REGION_WIDTH = 8
_ROUNDS = 50
_CITIES_PER_CHUNK = 1 << 18  # tours decoded at once, times their length
_PAIRS_PER_CHUNK = 1 << 20  # instances encoded at once, times their pairs of cities
_GPU_FACTOR = 16
_RULED_OUT = 1e5  # this far below the likeliest sequence, one has taken a token that was masked


@dataclass(frozen=True)
class Search:
    """How to decode. The cheapest of all tours found wins.

    Args:
        decode: `greedy` follows one trajectory, `regions` solves small parts of a tour again and
            again, and the others find `width` tours.
        width: Tours for each view. If unset: 256, and fewer above 200 cities; 8 for a region.
        symmetries: Symmetric views of each instance to search. If unset: 1 for `greedy`, else 32,
            and fewer above 200 cities.
        seed: Of the noise in `sample` and `stochastic_beam`, and of the choice of regions.
        rounds: The effort of `regions`. If unset, 50.
    """

    decode: Decode = "beam"
    width: int | None = None
    symmetries: int | None = None
    seed: int = 0
    rounds: int | None = None

    def __post_init__(self) -> None:
        if self.decode not in get_args(Decode):
            raise ValueError(f"decode must be one of {get_args(Decode)}, not {self.decode!r}")
        for name, count in {"width": self.width, "rounds": self.rounds}.items():
            if count is not None and count < 1:
                raise ValueError(f"{name} must be at least 1, not {count}")
        if self.decode == "greedy" and self.width not in (None, 1):
            raise ValueError("greedy decoding finds one tour: a width needs another decode")
        if self.symmetries is not None and not 1 <= self.symmetries <= MAX_SYMMETRIES:
            raise ValueError(f"symmetries must be 1 to {MAX_SYMMETRIES}, not {self.symmetries}")
        if self.decode == "regions" and self.symmetries:
            raise ValueError("regions choose their own views: give rounds in place of symmetries")
        if self.decode != "regions" and self.rounds:
            raise ValueError(f"rounds serve the decode regions, not {self.decode}")

    @property
    def region_effort(self) -> tuple[int, int]:
        """The rounds, and the width of each region's beam."""
        return self.rounds or _ROUNDS, self.width or _REGION_WIDTH

    def best(self, problem: Problem, policy: nn.Module, batch: Any) -> Tensor:
        """The `[batch, length]` cheapest sequences found, on the policy's device.

        Noise comes from torch's global generator: the caller seeds it.
        """
        device = weight_of(policy).device
        if self.decode == "regions":
            drafts = problem.drafts(policy, moved(batch, "cpu"), self.seed)
            problem.improve(policy, drafts, *self.region_effort)
            found = torch.from_numpy(np.stack([draft.sequence for draft in drafts])).to(device)
        else:
            with evaluating(policy):
                parts = (select(batch, rows) for rows in self.chunks(problem, policy, batch))
                found = torch.cat([self._best(problem, policy, moved(x, device)) for x in parts])
        problem.check_sequences(policy, batch, found)
        return found

    def tours(self, problem: Problem, policy: nn.Module, batch: Any) -> int | None:
        """How many whole sequences are drawn for each instance: no number, for `regions`."""
        return None if self.decode == "regions" else math.prod(self.effort(problem, policy, batch))

    def effort(self, problem: Problem, policy: nn.Module, batch: Any) -> tuple[int, int]:
        """The width and the number of views, with defaults that keep large instances quick."""
        size, greedy = problem.size(batch), self.decode == "greedy"
        width = self.width or (1 if greedy else max(int(256 * min(200 / size, 1) ** 1.5), 1))
        views = self.symmetries or (1 if greedy else max(int(32 * min(200 / size, 1)), 1))
        if "beam" in self.decode and width * size > MAX_BEAM_CITIES:
            raise ValueError(f"a beam on {size} cities is at most {MAX_BEAM_CITIES // size} wide")
        most = problem.views(policy, batch)
        if most == 1 < (self.symmetries or 1):
            raise ValueError(f"{problem.name} defines no symmetric views: leave symmetries unset")
        return width, min(views, most)

    def chunks(self, problem: Problem, policy: nn.Module, batch: Any) -> list[slice]:
        """The rows of the batch that are searched at once."""
        size, (width, _) = problem.size(batch), self.effort(problem, policy, batch)
        count = min(_CITIES_PER_CHUNK / (width * size), _PAIRS_PER_CHUNK / max(size, 64) ** 2)
        count = max(int(count * (1 if weight_of(policy).is_cpu else _GPU_FACTOR)), 1)
        return slices(count_instances(batch), count)

    def _best(self, problem: Problem, policy: nn.Module, batch: Any) -> Tensor:
        width, views = self.effort(problem, policy, batch)
        found = itertools.chain.from_iterable(
            self._decode(problem.view(policy, batch, view), width) for view in range(views)
        )
        best = cheapest(problem, batch, next(found))
        for sequences in found:
            best = cheapest(problem, batch, torch.cat([best, sequences], 1))
        return best[:, 0]

    def _decode(self, distribution: Autoregressive, width: int) -> Iterator[Tensor]:
        if self.decode == "greedy":
            yield distribution.greedy().sequences
        elif self.decode == "beam":
            yield permitted(distribution.beam_search(width))
        elif self.decode == "stochastic_beam":
            yield distribution.stochastic_beam_search(width).sequences
        else:
            most = math.ceil(_CITIES_PER_CHUNK / distribution.length)
            for done in range(0, width, most):
                yield distribution.sample(min(most, width - done)).sequences


def cheapest(problem: Problem, batch: Any, sequences: Tensor) -> Tensor:
    """The `[batch, 1, length]` best of `sequences[batch, k, length]`."""
    if sequences.shape[1] == 1:
        return sequences
    return sequences.take_along_dim(problem.evaluate(batch, sequences).argmin(1)[:, None, None], 1)


def permitted(beam: Sample) -> Tensor:
    """A beam's sequences. If it is wider than the policy's choice, the likeliest fills the rest."""
    is_permitted = beam.log_prob > beam.log_prob[:, :1] - _RULED_OUT
    return beam.sequences.where(is_permitted[..., None], beam.sequences[:, :1])
