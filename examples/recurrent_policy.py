"""A policy of your own. Run: tourgrad fit --config examples/recurrent_policy.yaml"""

import math

import torch
from torch import nn

from tourgrad import Autoregressive


class RecurrentPolicy(nn.Module):
    """A GRU reads the tour so far, and points at the next city."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.embed = nn.Linear(2, width)
        self.encoder = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0, batch_first=True)
        self.cell = nn.GRUCell(width, width)

    def forward(self, coords: torch.Tensor) -> Autoregressive:
        return Tours(self.encoder(self.embed(coords)), self.cell)


class Tours(Autoregressive):
    """The state of each of `k` prefixes is the GRU's memory and the visited cities."""

    def __init__(self, cities: torch.Tensor, cell: nn.GRUCell) -> None:
        self.cities, self.cell, self.length = cities, cell, cities.shape[1]

    def start(self, k):
        memory = self.cities.mean(1, keepdim=True).expand(-1, k, -1)
        return memory, memory.new_zeros(len(memory), k, self.length, dtype=torch.bool)

    def logits(self, state, step):
        memory, visited = state
        return (memory @ self.cities.mT).masked_fill(visited, -math.inf)

    def advance(self, state, token, step):
        memory, visited = state
        city = self.cities.take_along_dim(token[..., None], 1)
        memory = self.cell(city.flatten(0, 1), memory.flatten(0, 1)).view_as(city)
        return memory, visited.scatter(-1, token[..., None], True)
