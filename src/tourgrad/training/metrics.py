"""Means over instances that are exact under DDP, however unevenly the ranks share a set."""

import torch
from torch import Tensor
from torchmetrics import Metric


class MeanCost(Metric):
    """The mean cost of an instance."""

    higher_is_better = False
    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("count", torch.zeros((), dtype=torch.long), dist_reduce_fx="sum")

    def update(self, cost: Tensor) -> None:
        self.total += cost.sum(dtype=torch.float64)
        self.count += cost.numel()

    def compute(self) -> Tensor:
        return self.total / self.count


class OptimalityGap(MeanCost):
    """The mean over instances of `length / optimum - 1`, in percent.

    >>> OptimalityGap()(torch.tensor([5.0, 3.0]), torch.tensor([4.0, 3.0])).item()
    12.5
    """

    def update(self, length: Tensor, optimum: Tensor) -> None:  # type: ignore[override]
        super().update(torch.where(length == optimum, 0, 100 * (length / optimum - 1)))
