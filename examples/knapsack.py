"""A problem of your own. Run: tourgrad fit --config examples/knapsack.yaml

A batch is `[batch, items, 2]`: each item's whole weight, and its value. A sequence names the items
to pack, and once nothing more fits it repeats the token `items`, which stands for none.
"""

import math

import torch
from torch import nn
from torch.nn.functional import pad

from tourgrad import Autoregressive, Problem


class Knapsack(Problem):
    def __init__(self, items: int = 30, capacity: int = 400) -> None:
        self.items, self.capacity = items, capacity

    def instances(self, count):
        weights = torch.randint(1, 101, (count, self.items))
        return torch.stack([weights, torch.rand(count, self.items)], -1)

    def cost(self, batch, sequences):
        return -pad(batch[:, None, :, 1], (0, 1)).take_along_dim(sequences, 2).sum(-1)

    def reference(self, batch):
        """The optimum, by dynamic programming over the room that is left."""
        room = torch.arange(self.capacity + 1, device=batch.device)
        best = batch.new_zeros(len(batch), len(room))
        for item in batch.unbind(1):
            left = room - item[:, :1].long()
            packed = best.gather(1, left.clamp(min=0)) + item[:, 1:]
            best = torch.where(left >= 0, best.maximum(packed), best)
        return -best[:, -1]

    def policy(self):
        return Packer(self.capacity)

    def critic(self):
        return nn.Sequential(Encoder(1), nn.Flatten(), nn.AdaptiveAvgPool1d(1))


class Encoder(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, outputs))

    def forward(self, batch):
        weight, value = batch[..., 0] / 100, batch[..., 1]
        return self.layers(torch.stack([weight, value, (value / weight + 0.01).log()], -1))


class Packer(nn.Module):
    """Scores each item against a query that depends on the room that is left."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity, self.encoder = capacity, Encoder(16)
        self.query = nn.Sequential(nn.Linear(1, 32), nn.ReLU(), nn.Linear(32, 16))

    def forward(self, batch):
        return Packings(batch[:, None, :, 0], self.encoder(batch), self)


class Packings(Autoregressive):
    """The state of each of `k` prefixes is the room that is left, and the items that are packed."""

    def __init__(self, weights, keys, packer) -> None:
        self.weights, self.keys, self.packer, self.length = weights, keys, packer, keys.shape[1]

    def start(self, k):
        room = self.weights.new_full((len(self.keys), k, 1), self.packer.capacity)
        return room, room.new_zeros(len(room), k, self.length + 1, dtype=torch.bool)

    def logits(self, state, step):
        room, packed = state
        fits = (self.weights <= room) & ~packed[..., :-1]
        allowed = torch.cat([fits, ~fits.any(-1, keepdim=True)], -1)
        scores = self.packer.query(room / self.packer.capacity) @ self.keys.mT
        return pad(scores, (0, 1)).masked_fill(~allowed, -math.inf)

    def advance(self, state, token, step):
        room, packed = state
        weight = pad(self.weights, (0, 1)).take_along_dim(token[..., None], 2)
        return room - weight, packed.scatter(-1, token[..., None], True)
