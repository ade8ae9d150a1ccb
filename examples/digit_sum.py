"""Learn to read digits from nothing but whether an opaque program gets their sum right.

The module and the estimator are those that train TSP policies. Run: python examples/digit_sum.py
"""

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from tourgrad import Autoregressive, PolicyModule, UnorderedSet

# The lit segments of a seven-segment display.
SEGMENTS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]
GLYPHS = torch.tensor([[float(segment in lit) for segment in "abcdefg"] for lit in SEGMENTS])


class Readings(Autoregressive):
    """A distribution over the digits that a row of pictures shows."""

    def __init__(self, scores: Tensor) -> None:
        self.scores, self.length = scores, scores.shape[1]

    def start(self, k: int) -> tuple[Tensor]:
        return (self.scores.new_zeros(len(self.scores), k),)

    def logits(self, state: tuple[Tensor], step: int) -> Tensor:
        return self.scores[:, None, step].expand(*state[0].shape, -1)

    def advance(self, state: tuple[Tensor], token: Tensor, step: int) -> tuple[Tensor]:
        return state


class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(7, 64), nn.ReLU(), nn.Linear(64, 10))

    def forward(self, batch: list[Tensor]) -> Readings:
        return Readings(self.layers(batch[0]))


def opaque_program(digits: list[int]) -> int:
    return sum(digits)


def is_wrong(batch: list[Tensor], guesses: Tensor) -> Tensor:
    answers = [list(map(opaque_program, row)) for row in guesses.tolist()]
    return guesses.new_tensor(answers) != batch[1][:, None]


def pictures(digits: Tensor) -> Tensor:
    return GLYPHS[digits] - 0.5 + 0.15 * torch.randn(*digits.shape, 7)


def train(steps: int = 500) -> float:
    """Return the accuracy on single digits, of which training never saw a label."""
    digits, reader = torch.randint(10, (64 * steps, 2)), Reader()
    sums = DataLoader(TensorDataset(pictures(digits), digits.sum(1)), batch_size=64)
    quiet = {"logger": False, "enable_checkpointing": False, "limit_val_batches": 0}
    trainer = pl.Trainer(accelerator="cpu", max_epochs=1, callbacks=[UnorderedSet()], **quiet)
    trainer.fit(PolicyModule(reader, cost=is_wrong), sums)
    digits = torch.randint(10, (2000,))
    return (reader.layers(pictures(digits)).argmax(-1) == digits).float().mean().item()


if __name__ == "__main__":
    torch.manual_seed(0)
    print(f"Single digits read correctly: {train():.1%}")
