"""Best known lengths, by PyVRP: shipped for the standard sets, computed and cached for others."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor
lazy import pyvrp
lazy from pyvrp.search import NeighbourhoodParams
lazy from pyvrp.stop import MaxIterations

from tourgrad.batches import select, singles
from tourgrad.output import track
from tourgrad.problems.cvrp.instances import (
    CVRPBatch,
    CVRPInstance,
    Routes,
    group,
    stack,
    standard_set,
)
from tourgrad.problems.cvrp.routes import route_length, to_sequence
from tourgrad.problems.stored import cache_file, load, save
from tourgrad.problems.tsp.instances import Split
from tourgrad.problems.tsp.metrics import EUCLIDEAN, distance_matrix
from tourgrad.problems.tsp.references import Reference

ITERATIONS_PER_CUSTOMER = 40
SHIPPED = Path(__file__).with_name("standard_solutions")

_TASK = "Solving with PyVRP"
_LONGEST_EDGE = 100_000  # PyVRP takes whole numbers, and its penalties suit these magnitudes
_CAPACITY = 1_000
_ROUNDING = 1e-6  # of a standard set that was saved in single precision


def references(instances: Sequence[CVRPInstance]) -> list[Reference | None]:
    """Each instance's own best known length, else a shipped one, else a cached one."""
    lengths = [one.best_known for one in instances]
    for positions, batch in group(instances):
        shipped = _shipped_by_row(batch)
        for row, at in enumerate(positions):
            if lengths[at] is None and row in shipped:
                lengths[at] = shipped[row]
            elif lengths[at] is None:
                cached = cached_lengths(stack([instances[at]]))
                lengths[at] = None if cached is None else cached.item()
    return [None if length is None else Reference(length, "best known") for length in lengths]


def solver_reference(instance: CVRPInstance) -> Reference:
    """The length that PyVRP finds, from the cache after the first time."""
    return Reference(cache_lengths(stack([instance])).item(), "best known")


def _shipped_by_row(batch: CVRPBatch) -> dict[int, float]:
    """The lengths of a batch that starts like a standard set."""
    for split in get_args(Split) if batch.metric == EUCLIDEAN else ():
        lengths = shipped_lengths(split, batch.num_customers)[: len(batch.coords)]
        if not len(lengths):
            continue
        own = select(batch, slice(len(lengths)))
        standard = standard_set(split, batch.num_customers, len(lengths))
        same = ((own.coords - standard.coords).abs() < _ROUNDING).all(2).all(1)
        same &= (own.demands == standard.demands).all(1) & (own.capacity == standard.capacity)
        if same.any():
            return dict(zip(np.flatnonzero(same).tolist(), lengths[same].tolist(), strict=True))
    return {}


def shipped_solutions(split: Split, customers: int) -> Tensor:
    """`[count, n]` sequences for the first instances of a standard set; none for other sizes."""
    sequences = load(SHIPPED / f"{split}{customers}.npy")
    return (torch.empty(0, customers) if sequences is None else sequences).long()


def shipped_lengths(split: Split, customers: int) -> Tensor:
    sequences = shipped_solutions(split, customers)
    if not len(sequences):
        return torch.empty(0, dtype=torch.float64)
    return route_length(standard_set(split, customers, len(sequences)), sequences[:, None])[:, 0]


def ship_solutions(split: Split, customers: int, count: int = 200) -> None:
    """Write the file that `shipped_solutions` reads."""
    sequences = solver_solutions(standard_set(split, customers, count))
    save(SHIPPED / f"{split}{customers}.npy", sequences.to(torch.int16))


def solver_solutions(batch: CVRPBatch) -> Tensor:
    """PyVRP's `[batch, n]` sequences, after a fixed number of iterations from a fixed seed."""
    return torch.tensor([to_sequence(_solve(one)) for one in track(singles(batch), _TASK)])


def cached_lengths(batch: CVRPBatch) -> Tensor | None:
    """The batch's best known lengths, if `cache_lengths` has computed them all."""
    return load(*map(_cache_file, singles(batch)))


def cache_lengths(batch: CVRPBatch) -> Tensor:
    """Compute the lengths that the cache lacks. An interrupted call keeps its work."""
    lengths = []
    for one in track(singles(batch), _TASK):
        if (length := cached_lengths(one)) is None:
            length = route_length(one, torch.tensor([[to_sequence(_solve(one))]]))[0]
            _cache_file(one).parent.mkdir(parents=True, exist_ok=True)
            save(_cache_file(one), length)
        lengths.append(length)
    return torch.cat(lengths)


def _solve(one: CVRPBatch) -> Routes:
    n, distances = one.num_customers, distance_matrix(one.coords[0].double(), one.metric)
    distances = distances.fill_diagonal_(0) * (_LONGEST_EDGE / (distances.max().item() or 1))
    matrix: Any = distances.round().long().numpy()
    scale = max(_CAPACITY // int(one.capacity), 1)
    demands = (scale * one.demands[0]).tolist()
    data = pyvrp.ProblemData(
        [pyvrp.Location(x, y) for x, y in one.coords[0].tolist()],
        [pyvrp.Client(place, delivery=[demand]) for place, demand in enumerate(demands, 1)],
        [pyvrp.Depot(0)],
        [pyvrp.VehicleType(n, capacity=[scale * int(one.capacity)])],
        [matrix],
        [np.zeros_like(matrix)],
    )
    # A feasible start makes sure that the best solution found is feasible too.
    start = pyvrp.Solution(data, [[client] for client in range(n)])
    stop = MaxIterations(ITERATIONS_PER_CUSTOMER * n)
    quick = pyvrp.SolveParams(  # the defaults suit runs that are a hundred times as long
        ils=pyvrp.IteratedLocalSearchParams(history_length=50),
        neighbourhood=NeighbourhoodParams(num_neighbours=15),
        penalty=pyvrp.PenaltyParams(20, penalty_decrease=0.7, max_penalty=20_000),
    )
    best = pyvrp.solve(data, stop, 0, False, params=quick, initial_solution=start).best
    return [[visit.idx + 1 for visit in route if visit.is_client()] for route in best.routes()]


def _cache_file(one: CVRPBatch) -> Path:
    parts = (one.coords.double(), one.demands, one.capacity)
    return cache_file(f"cvrp/{one.metric}-{one.num_customers}", parts)
