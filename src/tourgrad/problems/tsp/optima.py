"""Proved optimal lengths: shipped for the standard sets, computed and cached for others."""

import hashlib
import io
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tourgrad.output import track, write_atomically
from tourgrad.problems.tsp.instances import Batch, Split
from tourgrad.problems.tsp.metrics import distance_matrix

MAX_PROVABLE_CITIES = 300

_SHIPPED = Path(__file__).with_name("standard_optima")
_INSTANCES_PER_FILE = 50


def shipped_optima(split: Split, num_cities: int) -> Tensor:
    """The optima of the first instances of a standard set; empty for a size that has none."""
    path = _SHIPPED / f"{split}{num_cities}.npy"
    return torch.from_numpy(np.load(path) if path.exists() else np.empty(0))


def prove_optima(batch: Batch) -> Tensor:
    """Compute each instance's shortest tour length."""
    return torch.tensor(
        [_prove(coords, batch.metric) for coords in _tracked(batch)], dtype=torch.float64
    )


def cached_optima(batch: Batch) -> Tensor | None:
    """The batch's optima, if `cache_optima` has computed them all."""
    paths = _cache_files(batch)
    if not all(os.access(path, os.R_OK) for path in paths):
        return None
    return torch.from_numpy(np.concatenate([np.load(path) for path in paths]))


def cache_optima(batch: Batch) -> None:
    """Compute the optima that the cache lacks. An interrupted call keeps most of its work."""
    if cached_optima(batch) is not None:
        return
    paths = _cache_files(batch)
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    lengths = torch.empty(len(batch.coords), dtype=torch.float64)
    for i, coords in enumerate(_tracked(batch)):
        file, place = divmod(i, _INSTANCES_PER_FILE)
        if not paths[file].exists():
            lengths[i] = _prove(coords, batch.metric)
            if place + 1 == _INSTANCES_PER_FILE or i + 1 == len(lengths):
                save_optima(paths[file], lengths[i - place : i + 1])


def save_optima(path: Path, optima: Tensor) -> None:
    buffer = io.BytesIO()
    np.save(buffer, optima.numpy())
    write_atomically(path, buffer.getvalue())


def _tracked(batch: Batch) -> Iterable[Tensor]:
    if batch.num_cities > MAX_PROVABLE_CITIES:
        raise ValueError(
            f"optima are proved for at most {MAX_PROVABLE_CITIES} cities, not {batch.num_cities}"
        )
    return track(batch.coords.double().unbind(), f"Proving optima, {batch.num_cities} cities")


def _prove(coords: Tensor, metric: str) -> float:
    from tourgrad.problems.tsp.exact import optimal_tour  # SciPy's solvers are slow to import

    distances = distance_matrix(coords, metric).fill_diagonal_(0).numpy()
    tour = optimal_tour(distances)
    return float(distances[tour, np.roll(tour, 1)].sum())


def _cache_files(batch: Batch) -> list[Path]:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tourgrad"
    kind = f"{batch.metric}-{batch.num_cities}"
    return [
        folder / f"{kind}-{hashlib.sha256(part.numpy().tobytes()).hexdigest()[:32]}.npy"
        for part in batch.coords.double().split(_INSTANCES_PER_FILE)
    ]
