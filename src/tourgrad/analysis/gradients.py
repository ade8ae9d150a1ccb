"""An estimator's gradient, measured: its variance, its cost in time, and its bias."""

import copy
import functools
import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tourgrad.estimators import Estimator, ExponentialBaseline, GreedyRollout, MultiStart, Objective
from tourgrad.output import track
from tourgrad.policies import Policy
from tourgrad.problems.tsp.instances import Batch, random_instances

MAX_ENUMERATED_CITIES = 7

_BLOCKS = 10
_TIMED_ROUNDS = 15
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
    arms: Sequence[tuple[str, Estimator]],
    policy: Policy,
    objective: Objective,
    repeats: int,
    seed: int = 0,
) -> list[Measurement]:
    """Draw each named estimator's gradient at least `repeats` times, with frozen normalisation."""
    samplers, statistics = [], []
    for _, estimator in track(arms, "Measuring"):
        torch.manual_seed(seed)
        own = copy.deepcopy(policy).eval()
        _warm_up(estimator, own, objective)
        samplers.append(functools.partial(gradient_sample, estimator, own, objective))
        variance, means = _variance_and_block_means(samplers[-1], repeats)
        bias: tuple[float, ...] = ()
        if objective.batch.num_cities <= MAX_ENUMERATED_CITIES:
            exact = exact_gradient(own, objective, isinstance(estimator, MultiStart))
            bias = _bias(means, exact.cpu().double())
        statistics.append((variance, bias))
    return [
        Measurement(name, estimator.k, variance, seconds, variance * seconds, *bias)
        for (name, estimator), (variance, bias), seconds in zip(
            arms, statistics, _median_seconds(samplers), strict=True
        )
    ]


def _variance_and_block_means(sample: Callable[[], Tensor], repeats: int) -> tuple[float, Tensor]:
    blocks, squares, size = [], 0.0, math.ceil(repeats / _BLOCKS)
    for _ in range(_BLOCKS):
        total: Tensor | float = 0.0
        for _ in range(size):
            gradient = sample().cpu().double()
            total, squares = total + gradient, squares + float(gradient @ gradient)
        blocks.append(torch.as_tensor(total) / size)
    means, count = torch.stack(blocks), size * _BLOCKS
    return max(squares - count * float(means.mean(0).square().sum()), 0) / (count - 1), means


def _median_seconds(samplers: Sequence[Callable[[], Tensor]]) -> list[float]:
    """The samplers take turns, so that a machine's changing speed meets them all alike."""
    seconds = torch.zeros(_TIMED_ROUNDS, len(samplers), dtype=torch.float64)
    for row in track(seconds.unbind(), "Timing"):
        for column, sample in enumerate(samplers):
            start = time.perf_counter()
            sample()[0].item()  # waits for a GPU
            row[column] = time.perf_counter() - start
    return seconds.median(0).values.tolist()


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
