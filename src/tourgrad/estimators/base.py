"""What every estimator shares: its objective, and the path from samples to a loss."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
from pytorch_lightning import Callback
from torch import Tensor, nn

from tourgrad.arguments import Recorded
from tourgrad.functional import Autoregressive, Sample
from tourgrad.functional.coefficients import exact_best_of

HeldOut = Callable[[int, int], list[Any]]
"""This rank's batches, on its device, of the given version of a set of about `count` instances."""


class Task(Protocol):
    """What an estimator may ask about batches, which it never looks into. A `Problem` is one."""

    def apply(self, network: nn.Module, batch: Any) -> Any: ...

    def evaluate(self, batch: Any, sequences: Tensor) -> Tensor: ...

    def greedy(self, policy: nn.Module, batch: Any) -> Tensor: ...

    def relaxed_cost(self, batch: Any, steps: Tensor) -> Tensor: ...

    def critic(self) -> nn.Module: ...


@dataclass
class Objective:
    """`E[cost + alpha log p]` on a batch: the cost with an entropy bonus of weight `alpha`."""

    batch: Any
    task: Task
    alpha: Tensor | float = 0.0


@dataclass
class Draw:
    """`k` sampled sequences of each instance. Tensors are `[batch, k]` and carry no gradient."""

    objective: Objective
    sequences: Tensor  # [batch, k, length]
    log_prob: Tensor  # -inf in the empty slots of a sample without replacement
    threshold: Tensor | None  # [batch], for a sample without replacement

    @cached_property
    def raw_cost(self) -> Tensor:
        return self.objective.task.evaluate(self.objective.batch, self.sequences)

    @cached_property
    def cost(self) -> Tensor:
        """With the entropy bonus: the one to minimise."""
        return self.raw_cost + self.bonus

    @property
    def bonus(self) -> Tensor:
        return self.objective.alpha * self.log_prob.nan_to_num(neginf=0)

    @property
    def tours(self) -> Tensor:
        """The sequences, by their name in the TSP."""
        return self.sequences

    @property
    def is_empty(self) -> Tensor:
        return self.log_prob == -math.inf


class Estimator(Recorded, Callback):
    """A gradient strategy. A new one overrides `coefficients`, and perhaps `sample`.

    Args:
        k: Sequences sampled for each instance.
    """

    min_k = 1
    max_k = math.inf
    best_of = 1  # it minimises the expected cost of the best of so many samples
    updates_per_draw = 1
    scores_every_step = False  # if so, its `loss` cannot make do with a `scored_share` of them

    def __init__(self, k: int = 16) -> None:
        name = type(self).__name__
        if k < self.min_k:
            raise ValueError(f"{name} needs k >= {self.min_k}, not k = {k}")
        if k > self.max_k:
            raise ValueError(f"{name} needs k <= {self.max_k}, not k = {k}")
        self.k = k

    def bind(
        self, policy: nn.Module, task: Task, held_out: HeldOut | None = None
    ) -> nn.Module | None:
        """Take what may be needed from outside, and `attach` the policy."""
        self.task, self.held_out = task, held_out
        return self.attach(policy)

    def attach(self, policy: nn.Module) -> nn.Module | None:
        """Prepare to train `policy`. A returned network is trained, synced and saved with it."""
        return None

    def sample(self, distribution: Autoregressive) -> Sample:
        return distribution.sample(self.k)

    def coefficients(self, draw: Draw) -> Tensor:
        """`c[batch, k]`, for the gradient estimate `sum_i c_i grad log p(y_i)`."""
        raise NotImplementedError(f"{type(self).__name__} must define coefficients(self, draw)")

    def draw(self, distribution: Autoregressive, objective: Objective) -> Draw:
        return Draw(objective, *self.sample(distribution))

    def loss(self, distribution: Autoregressive, draw: Draw) -> Tensor:
        """The loss whose gradient is this estimator's, for what it drew."""
        with torch.autocast(draw.cost.device.type, enabled=False):
            coefficients = self.coefficients(draw)
        if coefficients.shape != draw.cost.shape:
            raise ValueError(
                f"{type(self).__name__}.coefficients returned shape {tuple(coefficients.shape)}, "
                f"not [batch, k] = {tuple(draw.cost.shape)}"
            )
        coefficients = coefficients.masked_fill(draw.is_empty, 0)
        return distribution.surrogate_loss(draw.sequences, coefficients)

    def estimate(self, distribution: Autoregressive, objective: Objective) -> tuple[Tensor, Draw]:
        draw = self.draw(distribution, objective)
        return self.loss(distribution, draw), draw

    def weights(self, draw: Draw) -> Tensor:
        """`[batch, k]` weights that turn the draw into the mean over the policy, for metrics."""
        return torch.full_like(draw.log_prob, 1 / draw.log_prob.shape[-1])

    def statistics(self, draw: Draw) -> dict[str, Tensor | float]:
        """Scalars to log under `estimator/`."""
        return {}

    def warm_up(self, policy: nn.Module, others: Iterator[Objective]) -> None:
        """Reach the state that training would keep for this policy, on other batches."""

    @property
    def minimises(self) -> str:
        """What `exact_loss` is of, in a few words."""
        if type(self).exact_loss is not Estimator.exact_loss:
            return "its own exact_loss"
        return "mean cost" if self.best_of == 1 else f"best of {self.best_of}"

    def exact_loss(self, distribution: Autoregressive, objective: Objective, most: int) -> Tensor:
        """A loss with the exact gradient of what this estimator minimises.

        It enumerates the sequences, of which there are at `most` so many.
        """
        every = Draw(objective, *distribution.beam_search(most))
        of_cost = exact_best_of(every.raw_cost, every.log_prob, self.best_of)
        of_bonus = every.log_prob.exp() * every.bonus
        return distribution.surrogate_loss(every.sequences, of_cost + of_bonus)
