"""Finding good tours with a trained policy, in bounded memory."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tourgrad.functional import Autoregressive
from tourgrad.functional.noise import seed_generator
from tourgrad.networks import evaluating, weight_of
from tourgrad.output import track
from tourgrad.policies.base import Policy, count_views, over_tours
from tourgrad.policies.decoder import slices
from tourgrad.problems.tsp.costs import BUILT_IN, TOUR_LENGTH, Cost
from tourgrad.problems.tsp.instances import Batch, Instance, group
from tourgrad.problems.tsp.metrics import tour_edges

Decode = Literal["greedy", "sample", "beam", "stochastic_beam"]

MAX_BEAM_CITIES = 5_000_000  # a beam's width times the number of cities
MAX_SYMMETRIES = 64

_CITIES_PER_CHUNK = 1 << 18  # tours decoded at once, times their length
_PAIRS_PER_CHUNK = 1 << 20  # instances encoded at once, times their pairs of cities
_GPU_FACTOR = 16


class Solution:  # no dataclass, which `Trainer.predict` would take apart and copy
    """The best tour found for an instance."""

    def __init__(
        self,
        instance: Instance,
        rows: NDArray[np.intp],
        length: float,
        cost: float | None = None,
        cost_name: str = TOUR_LENGTH,
    ) -> None:
        self.instance = instance
        self.rows = rows  # the tour, as rows of `instance.coords`
        self.length = length  # in the instance's own units and metric
        self.cost, self.cost_name = length if cost is None else cost, cost_name  # the one minimised

    def __repr__(self) -> str:
        return f"Solution({self.instance.name!r}, length={self.length}, tour={self.tour})"

    @property
    def tour(self) -> list[int | str]:
        """The tour by the instance's own ids."""
        ids, rows = self.instance.ids, self.rows.tolist()
        return rows if ids is None else [ids[row] for row in rows]


@dataclass(frozen=True)
class Search:
    """How to decode. The cheapest of all tours found wins.

    Args:
        decode: `greedy` follows one trajectory; the others find `width` tours.
        width: Tours for each view. If unset: 256, and fewer above 200 cities.
        symmetries: Symmetric views of each instance to search. If unset: 1 for `greedy`, else 32,
            and fewer above 200 cities.
        seed: Of the noise in `sample` and `stochastic_beam`.
    """

    decode: Decode = "beam"
    width: int | None = None
    symmetries: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.decode not in get_args(Decode):
            raise ValueError(f"decode must be one of {get_args(Decode)}, not {self.decode!r}")
        if self.width is not None and self.width < 1:
            raise ValueError(f"width must be at least 1, not {self.width}")
        if self.decode == "greedy" and self.width not in (None, 1):
            raise ValueError("greedy decoding finds one tour: a width needs another decode")
        if self.symmetries is not None and not 1 <= self.symmetries <= MAX_SYMMETRIES:
            raise ValueError(f"symmetries must be 1 to {MAX_SYMMETRIES}, not {self.symmetries}")

    def solve(
        self, policy: nn.Module, instances: Sequence[Instance], cost: Cost | None = None
    ) -> list[Solution]:
        """Solve instances of any sizes and metrics, and return the solutions in their order."""
        chunks = [
            (positions[rows], batch.select(rows))
            for positions, batch in group(instances)
            for rows in self._chunks(policy, batch)
        ]
        solutions, cost, device = {}, cost or Cost(), weight_of(policy).device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            seed_generator(device, self.seed)
            for positions, batch in track(chunks, "Solving"):
                tours = self.best_tours(policy, batch, cost).cpu()[:, None]
                if cost.name in BUILT_IN:  # a user's own may depend on where the tour starts
                    tours = _from_first_city(tours)
                lengths = tour_edges(batch.coords, tours, batch.metric).sum((1, 2))
                costs = lengths if cost.name == TOUR_LENGTH else cost(batch, tours)[:, 0]
                found = zip(tours[:, 0].numpy(), lengths.tolist(), costs.tolist(), strict=True)
                for at, parts in zip(positions, found, strict=True):
                    solutions[at] = Solution(instances[at], *parts, cost.name)
        return [solutions[position] for position in range(len(instances))]

    def best_tours(self, policy: nn.Module, batch: Batch, cost: Cost | None = None) -> Tensor:
        """The `[batch, n]` cheapest tours found, on the policy's device."""
        with evaluating(policy):
            parts = (batch.select(rows) for rows in self._chunks(policy, batch))
            parts = (
                part._replace(coords=part.coords.to(weight_of(policy).device)) for part in parts
            )
            tours = torch.cat([self._best(policy, part, cost or Cost()) for part in parts])
        if not isinstance(policy, Policy):
            _check_tours(tours, batch.num_cities, type(policy).__name__)
        return tours

    def _effort(self, policy: nn.Module, cities: int) -> tuple[int, int]:
        """The width and the number of views, with defaults that keep large instances quick."""
        greedy = self.decode == "greedy"
        width = self.width or (1 if greedy else max(int(256 * min(200 / cities, 1) ** 1.5), 1))
        views = self.symmetries or (1 if greedy else max(int(32 * min(200 / cities, 1)), 1))
        if "beam" in self.decode and width * cities > MAX_BEAM_CITIES:
            raise ValueError(
                f"a beam on {cities} cities is at most {MAX_BEAM_CITIES // cities} wide"
            )
        return width, min(views, count_views(policy, cities))

    def _chunks(self, policy: nn.Module, batch: Batch) -> list[slice]:
        cities = batch.num_cities
        width, _ = self._effort(policy, cities)
        size = min(_CITIES_PER_CHUNK / (width * cities), _PAIRS_PER_CHUNK / max(cities, 64) ** 2)
        size = max(int(size * (1 if weight_of(policy).is_cpu else _GPU_FACTOR)), 1)
        return slices(len(batch.coords), size)

    def _best(self, policy: nn.Module, batch: Batch, cost: Cost) -> Tensor:
        width, views = self._effort(policy, batch.num_cities)
        rounds = itertools.chain.from_iterable(
            self._decode(over_tours(policy, batch, view), width) for view in range(views)
        )

        def cheapest(tours: Tensor) -> Tensor:
            if tours.shape[1] == 1:
                return tours
            return tours.take_along_dim(cost(batch, tours).argmin(1)[:, None, None], 1)

        best = cheapest(next(rounds))
        for tours in rounds:
            best = cheapest(torch.cat([best, tours], 1))
        return best[:, 0]

    def _decode(self, distribution: Autoregressive, width: int) -> Iterator[Tensor]:
        if self.decode == "greedy":
            yield distribution.greedy().sequences
        elif self.decode == "beam":
            yield distribution.beam_search(width).sequences
        elif self.decode == "stochastic_beam":
            yield distribution.stochastic_beam_search(width).sequences
        else:
            most = math.ceil(_CITIES_PER_CHUNK / distribution.length)
            for done in range(0, width, most):
                yield distribution.sample(min(most, width - done)).sequences


def _from_first_city(tours: Tensor) -> Tensor:
    cities = tours.shape[-1]
    return tours.gather(-1, (tours.argmin(-1, keepdim=True) + torch.arange(cities)) % cities)


def _check_tours(tours: Tensor, cities: int, name: str) -> None:
    each_once = torch.arange(cities, device=tours.device)
    if tours.shape[-1] != cities or (tours.sort().values != each_once).any():
        raise ValueError(f"{name} does not visit each city once: give visited ones the logit -inf")
