"""Instances: alone as users bring them, in batches, and the standard sets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tourgrad.problems.tsp.instances import STANDARD_SEEDS, Split
from tourgrad.problems.tsp.metrics import EUCLIDEAN

MAX_CUSTOMERS = 2_000
MAX_STANDARD_DEMAND = 9
STANDARD_SET_SIZE = 10_000

Routes = list[list[int]]
"""Each route's customers, numbered from 1."""


@dataclass(frozen=True, eq=False)
class CVRPInstance:
    """One instance, in its file's own units. Loads are whole numbers, so a full one fits."""

    name: str
    coords: NDArray[np.float64]  # [1 + n, 2], the depot first
    demands: NDArray[np.int64]  # [n]
    capacity: int
    metric: str = EUCLIDEAN
    ids: Sequence[int | str] | None = None  # of the depot and the customers, in a table
    load_scale: int = 1  # by which the file's demands and capacity were multiplied
    best_known: float | None = None  # the length of a solution in or beside the file
    file: Path | None = None
    columns: tuple[str, str] | None = None  # those of a table that hold the coordinates

    def __post_init__(self) -> None:
        check_size(len(self.demands))
        if self.capacity <= 0:
            raise ValueError(f"the capacity must be above 0, not {self.load(self.capacity)}")
        limit = f"above the capacity of {self.load(self.capacity)}"
        for wrong, how in [(self.demands < 0, "below 0"), (self.demands > self.capacity, limit)]:
            for row in np.flatnonzero(wrong)[:1].tolist():
                own = f" ({self.ids[row + 1]})" if self.ids else ""
                demand = self.load(int(self.demands[row]))
                raise ValueError(f"customer {row + 1}{own} has a demand of {demand}, {how}")

    def load(self, whole: int) -> float:
        """A load in the file's own unit."""
        return whole / self.load_scale if whole % self.load_scale else whole // self.load_scale


class CVRPBatch(NamedTuple):
    """Instances of one size and metric."""

    coords: Tensor  # [batch, 1 + n, 2], the depot first
    demands: Tensor  # [batch, n], integers
    capacity: Tensor  # [batch], integers
    metric: str = EUCLIDEAN
    best_known: Tensor | None = None  # [batch], the lengths that a gap is measured to

    @property
    def num_customers(self) -> int:
        return self.demands.shape[1]


def check_size(customers: int) -> None:
    if not 1 <= customers <= MAX_CUSTOMERS:
        raise ValueError(f"an instance must have 1 to {MAX_CUSTOMERS} customers, not {customers}")


def stack(instances: Sequence[CVRPInstance]) -> CVRPBatch:
    """The batch of instances of one size and metric."""
    lengths = [one.best_known for one in instances]
    return CVRPBatch(
        torch.from_numpy(np.stack([one.coords for one in instances])),
        torch.from_numpy(np.stack([one.demands for one in instances])),
        torch.tensor([one.capacity for one in instances]),
        instances[0].metric,
        None if None in lengths else torch.tensor(lengths, dtype=torch.float64),
    )


def group(instances: Sequence[CVRPInstance]) -> list[tuple[list[int], CVRPBatch]]:
    """Batch instances of equal size and metric, each batch with its instances' positions."""
    positions = defaultdict(list)
    for position, instance in enumerate(instances):
        positions[len(instance.demands), instance.metric].append(position)
    return [(rows, stack([instances[row] for row in rows])) for rows in positions.values()]


def standard_capacity(customers: int) -> int:
    """That of the literature, and on a line between its sizes.

    >>> [standard_capacity(n) for n in (10, 20, 50, 100, 200)]
    [20, 30, 40, 50, 70]
    """
    return round(np.interp(customers, [10, 20, 50, 2000], [20, 30, 40, 430]))


def standard_set(
    split: Split, customers: int, count: int, capacity: int | None = None
) -> CVRPBatch:
    """The first `count` instances of the validation or test set of Kool et al. (2019)."""
    if count > STANDARD_SET_SIZE:
        raise ValueError(f"the standard {split} set has {STANDARD_SET_SIZE} instances, not {count}")
    generator = np.random.RandomState(STANDARD_SEEDS[split])
    sites = [generator.uniform(size=(STANDARD_SET_SIZE, n, 2))[:count] for n in (1, customers)]
    demands = generator.randint(1, MAX_STANDARD_DEMAND + 1, size=(count, customers))
    return CVRPBatch(
        torch.from_numpy(np.concatenate(sites, 1)),
        torch.from_numpy(demands).long(),
        torch.full((count,), capacity or standard_capacity(customers)),
    )
