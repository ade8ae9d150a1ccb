"""Optimal or best known lengths: shipped for the standard sets, computed and cached for others."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tourgrad.batches import singles, tensors_in
from tourgrad.output import track
from tourgrad.problems.stored import cache_file, load, save
from tourgrad.problems.tsp.best_known import solver_length
from tourgrad.problems.tsp.instances import Batch, Split
from tourgrad.problems.tsp.metrics import distance_matrix
lazy from tourgrad.problems.tsp.exact import optimal_tour

MAX_PROVABLE_CITIES = 300
MAX_SHIPPED_PROOFS = 100  # cities; the lengths of larger standard sets are only the best known

_SHIPPED = Path(__file__).with_name("standard_optima")
_INSTANCES_PER_FILE = 50


def shipped_optima(split: Split, num_cities: int) -> Tensor:
    """The optima of the first instances of a standard set; empty for a size that has none."""
    optima = load(_SHIPPED / f"{split}{num_cities}.npy")
    return torch.empty(0, dtype=torch.float64) if optima is None else optima


def prove_optima(batch: Batch) -> Tensor:
    """Compute each instance's shortest tour length."""
    if batch.num_cities > MAX_PROVABLE_CITIES:
        raise ValueError(
            f"optima are proved for at most {MAX_PROVABLE_CITIES} cities, not {batch.num_cities}"
        )
    return torch.tensor([_prove(one) for one in _tracked(batch, False)], dtype=torch.float64)


def needs_solver(batch: Batch) -> bool:
    """Whether the cache holds this batch's best known lengths, in place of its optima."""
    return batch.num_cities > MAX_PROVABLE_CITIES


def cached_optima(batch: Batch, by_solver: bool = False) -> Tensor | None:
    """The batch's optima, if `cache_optima` has computed them all."""
    return load(*_cache_files(batch, by_solver or needs_solver(batch)))


def cache_optima(batch: Batch, by_solver: bool = False) -> Tensor:
    """Compute the optima that the cache lacks. An interrupted call keeps most of its work."""
    if (cached := cached_optima(batch, by_solver)) is not None:
        return cached
    by_solver = by_solver or needs_solver(batch)
    paths = _cache_files(batch, by_solver)
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    lengths = torch.empty(len(batch.coords), dtype=torch.float64)
    for i, one in enumerate(_tracked(batch, by_solver)):
        file, place = divmod(i, _INSTANCES_PER_FILE)
        if not paths[file].exists():
            lengths[i] = solver_length(one) if by_solver else _prove(one)
            if place + 1 == _INSTANCES_PER_FILE or i + 1 == len(lengths):
                save(paths[file], lengths[i - place : i + 1])
    return torch.cat([torch.from_numpy(np.load(path)) for path in paths])


def _tracked(batch: Batch, by_solver: bool) -> Iterable[Batch]:
    task = "Running fast-tsp" if by_solver else "Proving optima"
    return track(singles(batch), f"{task}, {batch.num_cities} cities")


def _prove(instance: Batch) -> float:
    distances = distance_matrix(instance.coords[0].double(), instance.metric)
    tour = optimal_tour(distances.fill_diagonal_(0).numpy())
    return float(distances.numpy()[tour, np.roll(tour, 1)].sum())


def _cache_files(batch: Batch, by_solver: bool) -> list[Path]:
    kind = f"{'fast-tsp-' * by_solver}{batch.metric}-{batch.num_cities}"
    held = [batch.coords.double(), *tensors_in(batch.fixed)]
    parts = zip(*(tensor.split(_INSTANCES_PER_FILE) for tensor in held), strict=True)
    return [cache_file(kind, part) for part in parts]
