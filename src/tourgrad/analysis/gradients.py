"""An estimator's gradient, measured: its variance, its cost in time, and its bias."""

import copy
import functools
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from tourgrad.batches import select, tensors_in
from tourgrad.estimators import Estimator, Objective
from tourgrad.functional.noise import seed_generator
from tourgrad.networks import evaluating, trained_weights, weight_of
from tourgrad.output import track

_log = logging.getLogger(__name__)

MAX_ENUMERATED = 5040  # sequences of an instance

_MAX_ENUMERATED_LENGTH = 32
_BLOCKS = 10
_TIMED_ROUNDS = 15


@dataclass
class Measurement:
    """Of the gradient of one fixed batch. Biases are relative to the exact gradient's norm."""

    estimator: str
    k: int
    objective: str  # what the estimator says that it minimises: the bias is against its gradient
    variance: float  # summed over the policy's weights
    seconds: float
    variance_times_seconds: float
    bias: float | None = None  # along the exact gradient: -0.25 is a gradient shrunk by a quarter
    bias_error: float | None = None
    squared_bias: float | None = None  # in all directions; an unbiased estimate, so perhaps below 0
    squared_bias_error: float | None = None


def gradient_sample(estimator: Estimator, policy: nn.Module, objective: Objective) -> Tensor:
    """One estimate of the policy's gradient, as a vector. No `.grad` changes."""
    loss, _ = estimator.estimate(objective.task.apply(policy, objective.batch), objective)
    return _gradient(loss, policy)


def _gradient(loss: Tensor, policy: nn.Module) -> Tensor:
    gradients = torch.autograd.grad(loss, trained_weights(policy), materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


def exact_gradient(
    estimator: Estimator, policy: nn.Module, objective: Objective, most: int
) -> Tensor:
    """The gradient of what the estimator minimises, from all of at `most` so many sequences."""
    losses = (
        estimator.exact_loss(one.task.apply(policy, one.batch), one, most)
        for one in _each_instance(objective)
    )
    return torch.stack([_gradient(loss, policy) for loss in losses]).mean(0)


def count_sequences(policy: nn.Module, objective: Objective) -> int | None:
    """The most sequences that an instance has, if they are few enough to enumerate."""
    most = 0
    with evaluating(policy):
        for one in _each_instance(objective):
            distribution = one.task.apply(policy, one.batch)
            if distribution.length > _MAX_ENUMERATED_LENGTH:
                return None
            found = distribution.beam_search(MAX_ENUMERATED + 1).log_prob.isfinite().sum()
            if (most := max(most, int(found))) > MAX_ENUMERATED:
                return None
    return most


def _each_instance(objective: Objective) -> Iterator[Objective]:
    rows = range(len(tensors_in(objective.batch)[0]))
    return (replace(objective, batch=select(objective.batch, slice(i, i + 1))) for i in rows)


def measure(
    arms: Sequence[tuple[str, Estimator]],
    policy: nn.Module,
    objective: Objective,
    others: Callable[[], Iterator[Objective]],
    repeats: int,
    seed: int = 0,
) -> list[Measurement]:
    """Draw each named estimator's gradient at least `repeats` times, with frozen normalisation.

    Baselines warm up on `others`. An estimator that cannot serve this policy or cost is left out.
    """
    most, found, samplers, refusals = count_sequences(policy, objective), [], [], []
    for name, estimator in track(arms, "Measuring"):
        seed_generator(torch.device("cpu"), seed)
        seed_generator(weight_of(policy).device, seed)
        own = copy.deepcopy(policy).eval()
        sampler = functools.partial(gradient_sample, estimator, own, objective)
        try:
            estimator.bind(own, objective.task)
            estimator.warm_up(own, others())
            variance, means = _variance_and_block_means(sampler, repeats)
        except ValueError as error:
            refusals.append(f"{name} is left out: {error}")
            continue
        exact = exact_gradient(estimator, own, objective, most).cpu().double() if most else None
        found.append((name, estimator, variance, () if exact is None else _bias(means, exact)))
        samplers.append(sampler)
    if not samplers:
        raise ValueError(next(iter(refusals), "none of these estimators takes such a k"))
    for refusal in dict.fromkeys(refusals):
        _log.info(refusal)
    times = _median_seconds(samplers)
    return [
        Measurement(name, arm.k, arm.minimises, variance, seconds, variance * seconds, *bias)
        for (name, arm, variance, bias), seconds in zip(found, times, strict=True)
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
