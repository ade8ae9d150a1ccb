"""Means over instances that are exact under DDP, however unevenly the ranks share a set."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics import MeanMetric

from tourgrad.ranks import sum_over_ranks


def gap_percent(cost: Tensor, optimum: Tensor) -> Tensor:
    return torch.where(cost == optimum, 0, 100 * (cost - optimum) / optimum.abs())


class OptimalityGap(MeanMetric):
    """The mean over instances of `(cost - optimum) / |optimum|`, in percent.

    >>> OptimalityGap()(torch.tensor([5.0, -3.0]), torch.tensor([4.0, -3.0])).item()
    12.5
    """

    def __init__(self) -> None:
        super().__init__(nan_strategy="error")
        self.set_dtype(torch.float64)

    def update(self, cost: Tensor, optimum: Tensor) -> None:  # type: ignore[override]
        super().update(gap_percent(cost, optimum))


class Mean(NamedTuple):
    instances: int = 0
    value: float | None = None  # none unless it is finite, as the gap to a reference of 0 is not
    error: float | None = None  # the standard error, which takes two instances


def mean_over_instances(values: Tensor) -> Mean:
    """Of all ranks' `values`."""
    count, total = sum_over_ranks(torch.stack([torch.ones_like(values), values]).sum(1)).tolist()
    if not (count and math.isfinite(total)):
        return Mean(int(count))
    squares = sum_over_ranks((values - total / count).square().sum()).item()
    error = math.sqrt(squares / (count - 1) / count) if count > 1 else None
    return Mean(int(count), total / count, error)
