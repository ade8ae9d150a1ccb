"""The scale of the entropy bonus, which lets one setting suit any size and any cost."""

import math

import torch
from torch import Tensor

from tourgrad.estimators import Objective
from tourgrad.functional.distribution import Autoregressive, State
from tourgrad.ranks import mean_over_ranks

_PROBES = 32
_RULED_OUT = 5e3  # this far below the best logit, a token is masked by a large constant


def entropy_scale(distribution: Autoregressive, objective: Objective) -> Tensor:
    """The standard deviation of the cost over random sequences, for each step.

    It has the cost's units and ignores its offset. Of the policy, it uses only what is possible.
    """
    sequences = _Uniform(distribution).sample(_PROBES).sequences
    spread = objective.task.evaluate(objective.batch, sequences).std(-1).mean()
    return mean_over_ranks(spread).float() / distribution.length


class _Uniform(Autoregressive):
    """Each step takes any token that another distribution allows, with equal chances."""

    def __init__(self, other: Autoregressive) -> None:
        self.other, self.length = other, other.length

    def start(self, k: int) -> State:
        return self.other.start(k)

    def forced(self, state: State, step: int) -> Tensor | None:
        return self.other.forced(state, step)

    def logits(self, state: State, step: int) -> Tensor:
        logits = self.other.logits(state, step)
        return torch.where(logits < logits.amax(-1, keepdim=True) - _RULED_OUT, -math.inf, 0.0)

    def advance(self, state: State, token: Tensor, step: int) -> State:
        return self.other.advance(state, token, step)
