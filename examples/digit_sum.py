"""Learn to read digits from nothing but whether an opaque program gets their sum right.

The samplers and coefficients are those that train TSP policies. Run: python examples/digit_sum.py
"""

import torch
from torch import Tensor, nn

from tourgrad.functional import Autoregressive, unordered_set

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


def opaque_program(digits: list[int]) -> int:
    return sum(digits)


def pictures(digits: Tensor) -> Tensor:
    return GLYPHS[digits] - 0.5 + 0.15 * torch.randn(*digits.shape, 7)


def train(steps: int = 500) -> float:
    """Return the accuracy on single digits, of which training never saw a label."""
    reader = nn.Sequential(nn.Linear(7, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(reader.parameters(), lr=0.01)
    for step in range(steps):
        digits = torch.randint(10, (64, 2))
        readings = Readings(reader(pictures(digits)))
        guesses, log_prob, _ = readings.stochastic_beam_search(k=16)
        answers = torch.tensor([list(map(opaque_program, row)) for row in guesses.tolist()])
        cost = (answers != digits.sum(1, keepdim=True)) + 0.1 * (1 - step / steps) * log_prob
        optimizer.zero_grad()
        readings.surrogate_loss(guesses, unordered_set(cost, log_prob)).backward()
        optimizer.step()
    digits = torch.randint(10, (2000,))
    return (reader(pictures(digits)).argmax(-1) == digits).float().mean().item()


if __name__ == "__main__":
    torch.manual_seed(0)
    print(f"Single digits read correctly: {train():.1%}")
