"""Means over instances that are exact under DDP, however unevenly the ranks share a set."""

import math
from collections import defaultdict

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torchmetrics import MeanMetric


class OptimalityGap(MeanMetric):
    """The mean over instances of `(cost - optimum) / |optimum|`, in percent.

    >>> OptimalityGap()(torch.tensor([5.0, -3.0]), torch.tensor([4.0, -3.0])).item()
    12.5
    """

    def __init__(self) -> None:
        super().__init__(nan_strategy="error")
        self.set_dtype(torch.float64)

    def update(self, cost: Tensor, optimum: Tensor) -> None:  # type: ignore[override]
        super().update(torch.where(cost == optimum, 0, 100 * (cost - optimum) / optimum.abs()))


class Results:
    """The mean cost and gap of an evaluation: of all its instances, and of each loader's."""

    def __init__(self, split: str, device: torch.device) -> None:
        self._split, self._device = split, device
        self._seen: dict[int, list[tuple[Tensor, Tensor | None]]] = defaultdict(list)

    def add(self, loader: int, cost: Tensor, reference: ArrayLike | Tensor | None) -> None:
        if reference is not None:
            reference = torch.as_tensor(reference, dtype=torch.float64).flatten()
            if reference.shape != cost.shape:
                raise ValueError(f"{len(reference)} references are given for {len(cost)} instances")
        self._seen[loader].append((cost, reference))

    def compute(self) -> dict[str, float]:
        results = self._means("", [pair for pairs in self._seen.values() for pair in pairs])
        for loader, pairs in self._seen.items() if len(self._seen) > 1 else ():
            results |= self._means(f"/dataloader_idx_{loader}", pairs)
        return results

    def _means(self, suffix: str, pairs: list[tuple[Tensor, Tensor | None]]) -> dict[str, float]:
        costs = torch.cat([cost for cost, _ in pairs]).double()
        metrics = {
            "cost": MeanMetric(nan_strategy="error").set_dtype(torch.float64).to(self._device)
        }
        metrics["cost"].update(costs)
        references = [reference for _, reference in pairs if reference is not None]
        if len(references) == len(pairs):  # a gap of some instances would pass for that of all
            metrics["gap_percent"] = OptimalityGap().to(self._device)
            metrics["gap_percent"].update(costs, torch.cat(references).to(costs))
        means = {name: metric.compute().item() for name, metric in metrics.items()}
        if not math.isfinite(means.get("gap_percent", 0)):  # there is no gap to a reference of 0
            del means["gap_percent"]
        return {f"{self._split}/{name}{suffix}": mean for name, mean in means.items()}
