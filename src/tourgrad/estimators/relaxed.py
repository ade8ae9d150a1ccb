"""Biased estimators that differentiate the tour length through relaxed one-hot steps."""

from torch import Tensor

from tourgrad import functional
from tourgrad.estimators.base import Draw, Estimator
from tourgrad.functional.relaxations import entropy
from tourgrad.policies import TourDistribution
from tourgrad.problems.tsp.costs import TOUR_LENGTH
from tourgrad.problems.tsp.metrics import distance_matrix


class StraightThrough(Estimator):
    """The sampled steps in the forward pass, and their probabilities in the backward pass.

    Args:
        k: Tours sampled for each instance.
    """

    def __init__(self, k: int = 1) -> None:
        super().__init__(k)

    def relax(self, step_log_probs: Tensor, tours: Tensor) -> Tensor:
        return functional.straight_through(step_log_probs, tours)

    def loss(self, distribution: TourDistribution, draw: Draw) -> Tensor:
        objective = draw.objective
        if objective.cost.name != TOUR_LENGTH:
            raise ValueError(
                f"{type(self).__name__} differentiates the tour length, so it cannot minimise the "
                f"black-box cost {objective.cost.name}: choose an estimator such as LeaveOneOut"
            )
        step_log_probs = distribution.step_log_probs(draw.tours)
        steps = self.relax(step_log_probs, draw.tours)
        distances = distance_matrix(objective.batch.coords, objective.batch.metric).to(steps)
        length = ((steps.flatten(1, 2) @ distances).view_as(steps) * steps.roll(-1, 2)).sum((2, 3))
        return (length - objective.alpha * entropy(step_log_probs).sum(-1)).mean()


class GumbelSoftmax(StraightThrough):
    """The sampled steps in the forward pass, and their Gumbel-softmax in the backward pass.

    Args:
        k: Tours sampled for each instance.
        temperature: Of the softmax. A lower one has less bias and more variance.
    """

    def __init__(self, k: int = 1, temperature: float = 1.0) -> None:
        super().__init__(k)
        if not temperature > 0:
            raise ValueError(f"temperature must be positive, not {temperature}")
        self.temperature = temperature

    def relax(self, step_log_probs: Tensor, tours: Tensor) -> Tensor:
        return functional.gumbel_softmax(step_log_probs, tours, self.temperature)
