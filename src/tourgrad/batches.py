"""All that is assumed of a batch: its tensors, however nested, have a row for each instance."""

from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor


def select(batch: Any, rows: slice | Tensor) -> Any:
    return apply_to_collection(batch, Tensor, lambda part: part[rows] if part.ndim else part)


def singles(batch: Any) -> list[Any]:
    """Each instance as a batch of its own."""
    return [select(batch, rows) for rows in slices(count_instances(batch), 1)]


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def moved(batch: Any, device: torch.device | str) -> Any:
    return apply_to_collection(batch, Tensor, Tensor.to, device)


def count_instances(batch: Any) -> int:
    return next(len(part) for part in tensors_in(batch) if part.ndim)


def tensors_in(batch: Any) -> list[Tensor]:
    found: list[Tensor] = []
    apply_to_collection(batch, Tensor, found.append)
    return found


def is_empty(batch: Any) -> bool:
    """Whether the batch holds no instance, as a rank's share of a small set may."""
    rows = [len(part) for part in tensors_in(batch) if part.ndim]
    return bool(rows) and not any(rows)
