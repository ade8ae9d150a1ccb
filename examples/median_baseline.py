"""A new estimator. Run: tourgrad fit --config examples/median_baseline.yaml"""

import torch

from tourgrad import Draw, Estimator, functional


class MedianOfOthers(Estimator):
    """Each tour's baseline is the median cost of the instance's other tours.

    It is unbiased, because the baseline does not depend on the tour that it is subtracted from.
    """

    min_k = 2

    def coefficients(self, draw: Draw) -> torch.Tensor:
        itself = torch.eye(self.k, dtype=torch.bool, device=draw.cost.device)
        others = torch.where(itself, torch.nan, draw.cost[:, None, :])
        return functional.reinforce(draw.cost, others.nanmedian(-1).values)
