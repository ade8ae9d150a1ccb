"""Instances: alone as users bring them, in batches, and at random."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tourgrad.batches import select
from tourgrad.problems.tsp.metrics import EUCLIDEAN, tour_edges

Layout = Literal["uniform", "clustered", "mixed"]
Split = Literal["val", "test"]

MAX_CITIES = 100_000
MAX_CITIES_AT_ONCE = 5_000  # a policy's tables grow with their square
STANDARD_SEEDS = {"val": 4321, "test": 1234}

_MAX_CLUSTERS = 8


@dataclass(frozen=True, eq=False)
class Instance:
    """One instance, in its file's own units and ids."""

    name: str
    coords: NDArray[np.float64]  # [n, 2]
    metric: str = EUCLIDEAN
    ids: Sequence[int | str] | None = None  # None stands for the 0-based rows
    reference_tour: NDArray[np.intp] | None = None  # rows, if a tour is in or beside the file
    optimum: float | None = None  # from a table of known optima
    file: Path | None = None
    columns: tuple[str, str] | None = None  # those of a table that hold the coordinates
    fixed_edges: Sequence[tuple[int, int]] = ()  # pairs of rows that the tour must join
    start: int | None = None  # the row that an open path starts at
    end: int | None = None  # where it ends: anywhere if unset; at `start` for a round trip

    @property
    def is_path(self) -> bool:
        return self.start is not None and self.start != self.end

    @property
    def is_constrained(self) -> bool:
        return self.is_path or len(self.fixed_edges) > 0

    def length(self, rows: NDArray[np.intp]) -> float:
        """Of the tour, or of the path, that visits `rows`."""
        edges = tour_edges(
            torch.tensor(self.coords)[None], torch.tensor(rows)[None, None], self.metric
        )
        return edges[..., : -1 if self.is_path else None].sum().item()

    def id_of(self, row: int) -> int | str:
        return row if self.ids is None else self.ids[row]

    def row_of(self, city: int | str) -> int:
        """The row of the city with this id, which may be given as text."""
        ids = range(len(self.coords)) if self.ids is None else self.ids
        rows = [row for row, own in enumerate(ids) if str(own) == str(city)]
        if len(rows) != 1:
            listed = ", ".join(map(str, ids[:3]))
            raise ValueError(f"{len(rows)} cities have the id {city!r}: the ids begin {listed}")
        return rows[0]


class Fixed(NamedTuple):
    """What is settled about a batch's tours before a policy chooses."""

    mates: Tensor  # [batch, n]: the other end of each city's fixed edge, or else itself
    is_open: Tensor  # [batch]: the tour starts at city 0, and its way back there is free

    @classmethod
    def nothing(cls, coords: Tensor) -> Fixed:
        batch, cities, _ = coords.shape
        mates = torch.arange(cities, device=coords.device).expand(batch, -1)
        return cls(mates, coords.new_zeros(batch, dtype=torch.bool))


class Batch(NamedTuple):
    """Instances of one size and metric."""

    coords: Tensor  # [batch, n, 2]
    metric: str = EUCLIDEAN
    optimum: Tensor | None = None  # [batch], the lengths that a gap is measured to
    fixed: Fixed | None = None

    @property
    def num_cities(self) -> int:
        return self.coords.shape[1]

    def select(self, rows: slice | Tensor) -> Batch:
        return select(self, rows)

    def edges(self, tours: Tensor) -> Tensor:
        """`[batch, k, n]` lengths of the edges that leave each place of `tours[batch, k, n]`."""
        edges = tour_edges(self.coords, tours, self.metric)
        if self.fixed is None:
            return edges
        return edges.masked_fill(self.fixed.is_open[:, None, None] & (tours.roll(-1, 2) == 0), 0)


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Batches of one size and metric, all with fixed edges, as one."""
    fixed = Fixed(*map(torch.cat, zip(*(batch.fixed or () for batch in batches), strict=True)))
    return Batch(torch.cat([batch.coords for batch in batches]), batches[0].metric, fixed=fixed)


def group(instances: Sequence[Instance]) -> list[tuple[list[int], Batch]]:
    """Batch instances of equal size and metric, each batch with its instances' positions."""
    positions = defaultdict(list)
    for position, instance in enumerate(instances):
        positions[len(instance.coords), instance.metric].append(position)
    return [
        (rows, Batch(torch.from_numpy(np.stack([instances[row].coords for row in rows])), metric))
        for (_, metric), rows in positions.items()
    ]


def standard_set(split: Split, num_cities: int, count: int) -> Tensor:
    """The first `count` instances of the validation or test set of Kool et al. (2019)."""
    generator = np.random.RandomState(STANDARD_SEEDS[split])
    return torch.from_numpy(generator.uniform(size=(count, num_cities, 2)))


def random_numbers(key: list[int], first: int, count: int, blocks: int) -> Tensor:
    """Rows `first` to `first + count` of an endless `[rows, blocks, 4]` table of uniform numbers.

    The generator is counter-based, so a row is the same however the table is cut into batches.
    """
    philox = np.random.Philox(key=np.array(key, dtype=np.uint64), counter=first * blocks)
    return torch.from_numpy(np.random.Generator(philox).random((count, blocks, 4)))


def random_instances(
    key: int, first: int, count: int, num_cities: int, layout: Layout = "uniform"
) -> Tensor:
    """Instances `first` to `first + count` of the stream `key`, as float32 `[count, n, 2]`."""
    blocks = -(-num_cities // 2) if layout == "uniform" else num_cities + _MAX_CLUSTERS
    numbers = random_numbers([key, num_cities], first, count, blocks)
    if layout == "uniform":
        return numbers.view(count, -1, 2)[:, :num_cities].float()
    cities, clusters = numbers.split([num_cities, _MAX_CLUSTERS], 1)
    clustered = _clustered(cities, clusters)
    if layout == "mixed":
        clustered = torch.where(clusters[:, 1:2, 3:] < 0.75, cities[..., :2], clustered)
    return clustered.float()


def _clustered(cities: Tensor, clusters: Tensor) -> Tensor:
    """Turn uniform numbers into 2 to 8 Gaussian clusters, of deviations from 0.03 to 0.15."""
    used = (2 + clusters[:, :1, 3:] * (_MAX_CLUSTERS - 1)).floor()
    own = clusters.take_along_dim((cities[..., 2:3] * used).long(), 1)
    normal = torch.special.ndtri(cities[..., :2].clamp(min=1e-12))
    points = own[..., :2] + 0.03 * 5 ** own[..., 2:3] * normal
    points -= points.amin(1, keepdim=True)
    return points / points.amax((1, 2), keepdim=True)
