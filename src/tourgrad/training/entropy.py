"""The scale of the entropy bonus, which lets one setting suit any size and any cost."""

import torch
from torch import Tensor

from tourgrad.problems.tsp.costs import Cost
from tourgrad.problems.tsp.instances import Batch
from tourgrad.ranks import mean_over_ranks

_PROBES = 32


def entropy_scale(cost: Cost, batch: Batch) -> Tensor:
    """The standard deviation of the cost over random tours, for each city.

    It has the cost's units, ignores its offset, and depends on neither policy nor estimator.
    """
    count, cities, _ = batch.coords.shape
    tours = torch.rand(_PROBES, cities, generator=torch.Generator().manual_seed(0)).argsort()
    tours = tours.to(batch.coords.device, non_blocking=True).expand(count, -1, -1)
    return mean_over_ranks(cost(batch, tours).std(-1).mean()).float() / cities
