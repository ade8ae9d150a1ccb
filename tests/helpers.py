"""Small policies, runs and users' code for the tests."""

import itertools
import math
import signal
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import Callback, Trainer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tourgrad as tg
from tourgrad.estimators import Objective
from tourgrad.problems.tsp.instances import Batch
from tourgrad.solving.tsp import TSP

ROOT = Path(__file__).parents[1]
POLICIES = [tg.AttentionModel, tg.CompactPolicy]
ESTIMATORS = {
    "Reinforce": {},
    "SampleMean": {},
    "BatchBaseline": {},
    "ExponentialBaseline": {},
    "Critic": {},
    "GreedyRollout": {"challenge_size": 33, "significance": 0.4},
    "LeaveOneOut": {},
    "WithoutReplacement": {},
    "UnorderedSet": {},
    "MultiStart": {"k": 3},
    "StraightThrough": {},
    "GumbelSoftmax": {},
    "BestOf": {"m": 3},
    "GRPO": {},
    "SelfCritical": {},
    "SelfImitation": {},
    "Preference": {},
    "PPO": {"updates": 3},
}
TINY_RUN = [
    "--data.num_cities=8",
    "--data.batch_size=4",
    "--data.val_size=7",
    "--data.steps_per_epoch=5",
    "--model.policy.width=8",
    "--model.policy.layers=1",
    "--model.policy.feed_forward=8",
    "--trainer.max_steps=10",
    "--trainer.log_every_n_steps=1",
]
GENERIC = [option for option in TINY_RUN if not ("policy" in option or "cities" in option)]
KNAPSACK = [
    "--problem=examples.knapsack.Knapsack",
    "--problem.items=6",
    "--problem.capacity=150",
    *GENERIC,
]
RECURRENT = ["--model.policy=examples.recurrent_policy.RecurrentPolicy", "--model.policy.width=8"]
RECURRENT += ["--data.num_cities=6", *GENERIC]


def small(policy_class=tg.CompactPolicy, **arguments):
    return policy_class(width=8, heads=2, layers=1, feed_forward=8, **arguments)


def estimator(name, **arguments):
    return getattr(tg, name)(**ESTIMATORS[name] | arguments)


def objective(coords, cost="tour_length", alpha=0.0):
    return Objective(Batch(coords), TSP(cost), alpha)


def trainer(*callbacks, **arguments):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = any(isinstance(callback, tg.Checkpointer) for callback in callbacks)
    quiet |= {"enable_checkpointing": saves, "num_sanity_val_steps": 0, "accelerator": "cpu"}
    return Trainer(callbacks=list(callbacks), **quiet | arguments)


def data(**arguments):
    defaults = {"num_cities": 8, "batch_size": 4, "steps_per_epoch": 4, "val_size": 6}
    return tg.TSPDataModule(**defaults | arguments)


def files(folder="run"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def curve(directory, tag):
    return [(event.step, event.value) for event in events(directory).Scalars(tag)]


def all_tours(cities):
    return torch.tensor(list(itertools.permutations(range(cities))))


def possible_tours(distribution):
    """Every order that the first instance can get, as `[1, count, n]`."""
    tours = all_tours(distribution.length)
    if not distribution.opening.is_floating_point():
        tours = tours[tours[:, 0] == distribution.opening[0, 0]]
    return tours[None]


def is_permutation(tours):
    return bool((tours.sort(-1).values == torch.arange(tours.shape[-1], device=tours.device)).all())


def load(path):
    return torch.load(path, weights_only=True)


def assert_same_weights(first, second):
    torch.testing.assert_close(
        load(first)["state_dict"], load(second)["state_dict"], rtol=0, atol=0
    )


def events(directory):
    return EventAccumulator(str(directory), size_guidance={"scalars": 0}).Reload()


def numpy_length(coords, tours):
    stops = np.take_along_axis(coords[:, None], tours[..., None], axis=2)
    return np.linalg.norm(stops - np.roll(stops, 1, axis=2), axis=-1).sum(axis=-1)


def torch_first_x(coords: torch.Tensor, tours: torch.Tensor):
    return coords[..., 0].gather(1, tours[..., 0])


def nan_cost(coords, tours):
    return np.full(tours.shape[:2], np.nan)


def flat_cost(coords, tours):
    return np.zeros(len(tours))


class StopAt(Callback):
    """Signals this process in that step."""

    def __init__(self, step: int):
        self.step = step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step + 1 == self.step:
            signal.raise_signal(signal.SIGTERM)


class SpoilGradients(Callback):
    """Puts a NaN into the gradient of that step, or of each."""

    def __init__(self, step: int | None = None):
        self.step = step

    def on_before_optimizer_step(self, trainer, module, optimizer):
        if self.step in (None, trainer.global_step + 1):
            next(module.policy.parameters()).grad.view(-1)[0] = math.nan
