"""The TSP's critic."""

from torch import Tensor, nn

from tourgrad.policies.encoder import GeometricEncoder
from tourgrad.policies.linear import Linear


class ValueNetwork(nn.Module):
    """One number for each instance in the unit square, and 0 before training."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.encoder = GeometricEncoder(width, 2, 2, 2 * width, rotary=True, distance_bias=True)
        self.head = Linear(width, 1)
        for param in self.head.parameters():
            nn.init.zeros_(param)

    def forward(self, coords: Tensor) -> Tensor:
        return self.head(self.encoder(coords).mean(1))[:, 0]
