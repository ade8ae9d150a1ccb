"""An estimator's gradient, measured: its variance, its cost in time, and its bias."""

import copy
import itertools
import math
import statistics
import time
from dataclasses import dataclass

import torch
from torch import Tensor

from tourgrad.estimators import Estimator, ExponentialBaseline, GreedyRollout, MultiStart, Objective
from tourgrad.policies import Policy
from tourgrad.tsp.instances import Batch, random_instances

MAX_ENUMERATED_CITIES = 7

_BLOCKS = 10
_WARM_UP_STEPS = {False: 10, True: 200}  # without and with a network to train


@dataclass
class Measurement:
    """Of the gradient of one fixed batch. Biases are relative to the exact gradient's norm."""

    estimator: str
    k: int
    variance: float  # summed over the policy's weights
    seconds: float
    variance_times_seconds: float
    bias: float | None = None  # along the exact gradient: -0.25 is a gradient shrunk by a quarter
    bias_error: float | None = None
    squared_bias: float | None = None  # in all directions; an unbiased estimate, so perhaps below 0
    squared_bias_error: float | None = None


def gradient_sample(estimator: Estimator, policy: Policy, objective: Objective) -> Tensor:
    """One estimate of the policy's gradient, as a vector. No `.grad` changes."""
    loss, _ = estimator.estimate(policy(objective.batch.planar), objective)
    return _gradient(loss, policy)


def _gradient(loss: Tensor, policy: Policy) -> Tensor:
    trained = [param for param in policy.parameters() if param.requires_grad]
    return torch.cat(
        [g.flatten() for g in torch.autograd.grad(loss, trained, materialize_grads=True)]
    )


def exact_gradient(policy: Policy, objective: Objective, every_start: bool = False) -> Tensor:
    """The gradient of the objective, or of its mean over forced first cities, by enumeration."""
    batch, cities = objective.batch, objective.batch.num_cities
    tours = torch.tensor([list(itertools.permutations(range(cities)))], device=batch.coords.device)
    gradients = []
    for row in range(len(batch.coords)):
        instance = batch.select(slice(row, row + 1))
        distribution = policy(instance.planar)
        if every_start:
            distribution = distribution.starting_at(tours[..., 0])
        log_prob = distribution.log_prob(tours)
        shaped = objective.cost(instance, tours) + objective.alpha * log_prob.nan_to_num(neginf=0)
        gradients.append(_gradient((log_prob.exp() * shaped).sum(), policy))
    return torch.stack(gradients).mean(0) / (cities if every_start else 1)


def measure(
    name: str, estimator: Estimator, policy: Policy, objective: Objective, repeats: int
) -> Measurement:
    """Estimate the gradient at least `repeats` times, with frozen batch normalisation."""
    policy = copy.deepcopy(policy).eval()
    _warm_up(estimator, policy, objective)
    blocks, squares, seconds = [], 0.0, []
    size = math.ceil(repeats / _BLOCKS)
    for _ in range(_BLOCKS):
        total: Tensor | float = 0.0
        for _ in range(size):
            start = time.perf_counter()
            gradient = gradient_sample(estimator, policy, objective).cpu().double()
            seconds.append(time.perf_counter() - start)
            total, squares = total + gradient, squares + float(gradient @ gradient)
        blocks.append(torch.as_tensor(total) / size)
    means, count = torch.stack(blocks), size * _BLOCKS
    variance = max(squares - count * float(means.mean(0).square().sum()), 0) / (count - 1)
    duration = statistics.median(seconds)
    bias: tuple[float, ...] = ()
    if objective.batch.num_cities <= MAX_ENUMERATED_CITIES:
        exact = exact_gradient(policy, objective, isinstance(estimator, MultiStart))
        bias = _bias(means, exact.cpu().double())
    return Measurement(name, estimator.k, variance, duration, variance * duration, *bias)


def _bias(means: Tensor, exact: Tensor) -> tuple[float, float, float, float]:
    errors = (means - exact) / exact.norm()
    along = errors @ exact / exact.norm()
    # Products of independent blocks' errors hold no variance; their error is the jackknife's.
    products = (errors @ errors.T).fill_diagonal_(0)
    left_out = (products.sum() - 2 * products.sum(0)) / ((_BLOCKS - 1) * (_BLOCKS - 2))
    return (
        float(along.mean()),
        float(along.std() / math.sqrt(_BLOCKS)),
        float(left_out.mean()),
        float(left_out.std(correction=0) * math.sqrt(_BLOCKS - 1)),
    )


def _warm_up(estimator: Estimator, policy: Policy, objective: Objective) -> None:
    """Bring a baseline to the state that training would keep it in, on other instances."""
    network = estimator.attach(policy)
    coords = objective.batch.coords
    if isinstance(estimator, GreedyRollout):
        estimator.challenges = 1  # the frozen copy is the policy itself
    elif isinstance(estimator, ExponentialBaseline):
        optimizer = network and torch.optim.Adam(network.to(coords.device).parameters(), 1e-3)
        for step in range(_WARM_UP_STEPS[network is not None]):
            others = random_instances(1, step * len(coords), len(coords), coords.shape[1])
            other = Objective(Batch(others.to(coords)), objective.cost, objective.alpha)
            with torch.no_grad():
                distribution = policy(other.batch.coords)
            loss, _ = estimator.estimate(distribution, other)
            if optimizer:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
