"""The problem as an estimator sees it."""

from typing import Any

from torch import Tensor

from tourgrad.problems.base import Problem
from tourgrad.ranks import world_size
from tourgrad.training.progress import Progress


class Metered:
    """Counts each sequence whose cost is evaluated among the run's tours."""

    def __init__(self, problem: Problem, progress: Progress) -> None:
        self.problem, self.progress = problem, progress
        self.apply, self.greedy = problem.apply, problem.greedy
        self.relaxed_cost, self.critic = problem.relaxed_cost, problem.critic

    def evaluate(self, batch: Any, sequences: Tensor) -> Tensor:
        self.progress.tours += sequences.shape[:2].numel() * world_size()
        return self.problem.evaluate(batch, sequences)
