"""rl4co's side of the benchmarks, run in its own environment."""

import time

import numpy as np
import torch
from lightning import Callback
from rl4co.envs import get_env
from rl4co.models import POMO, AttentionModelPolicy
from rl4co.utils.trainer import RL4COTrainer
from serving import QUIET, StepClock, serve, timed
from tensordict import TensorDict


class Clock(StepClock, Callback):
    pass


def fit(cities, callbacks, instances, trainer=None, problem="tsp", device="cpu", **arguments):
    env = get_env(problem, generator_params={"num_loc": cities})
    model = POMO(env, train_data_size=instances, val_data_size=2, test_data_size=2, **arguments)
    # On the CPU, float32 throughout is faster than rl4co's defaults of 16-mixed and "medium".
    exact = {"precision": "32-true", "matmul_precision": "highest"} if device == "cpu" else {}
    settings = QUIET | exact | {"max_epochs": 1} | (trainer or {})
    RL4COTrainer(accelerator=device, devices=1, callbacks=callbacks, **settings).fit(model)


def step(cities, batch, k, steps, problem="tsp", device="cpu", precision="32-true"):
    clock, policy = Clock(), AttentionModelPolicy(env_name=problem)
    arguments = {"policy": policy, "num_starts": k, "batch_size": batch}
    fit(cities, [clock], batch * steps, {"precision": precision}, problem, device, **arguments)
    return clock.seconds


@torch.inference_mode()
def decode(policy, instances, batch, **arguments):
    count, cities, _ = instances["locs"].shape
    env = get_env(policy.env_name, generator_params={"num_loc": cities}, check_solution=False)
    states = (env.reset(part) for part in TensorDict(instances, [count]).split(batch))
    return [-policy(state, env, phase="test", **arguments)["reward"] for state in states]


def inference(cities, count, width, batch):
    policy, coords = AttentionModelPolicy(env_name="tsp").eval(), torch.rand(count, cities, 2)
    sampling = {"decode_type": "sampling", "num_samples": width, "select_best": True}
    arguments = sampling if width > 1 else {"decode_type": "greedy"}
    return timed(lambda: decode(policy, {"locs": coords}, batch, **arguments))


def standard_set(problem, count):
    """The first test instances of 20 cities or customers."""
    generator = np.random.RandomState(1234)
    if problem == "tsp":
        fields = {"locs": generator.uniform(size=(count, 20, 2))}
    else:
        fields = {
            "depot": generator.uniform(size=(10_000, 2)),
            "locs": generator.uniform(size=(10_000, 20, 2)),
            "demand": generator.randint(1, 10, size=(10_000, 20)) / 30,
        }
    return {name: torch.tensor(values[:count]).float() for name, values in fields.items()}


class Curve(Callback):
    """Evaluates as the training time doubles, with the clock stopped."""

    def __init__(self, seconds, instances):
        self.due = [seconds / 2**i for i in range(7)]
        self.instances, self.points, self.spent = instances, [], 0.0

    def on_train_start(self, *_):
        self.since = time.perf_counter()

    def on_train_batch_end(self, trainer, model, *_):
        if (spent := self.spent + time.perf_counter() - self.since) < self.due[-1]:
            return
        self.due.pop()
        parts = decode(
            model.policy.eval(), self.instances, 250, decode_type="multistart_greedy", num_starts=20
        )
        model.policy.train()
        lengths = torch.cat([part.view(20, -1) for part in parts], 1)
        self.points.append([spent, lengths.mean(0).tolist(), lengths.amin(0).tolist()])
        self.spent, self.since, trainer.should_stop = spent, time.perf_counter(), not self.due


class Decay(Callback):
    """Takes the rate linearly to 0 at the end of a curve's time."""

    def __init__(self, curve, rate):
        self.curve, self.rate, self.seconds = curve, rate, curve.due[0]

    def on_train_batch_start(self, trainer, *_):
        spent = self.curve.spent + time.perf_counter() - self.curve.since
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = self.rate * max(1 - spent / self.seconds, 0)


def pomo(seconds, count, problem="tsp", tuned=False):
    """As published, POMO has 6 layers, 64 instances a step and Adam at 1e-4.

    Tuned for minutes, it has 4 layers, 32 instances and a rate that decays from 1e-3.
    """
    torch.manual_seed(0)
    curve, adam = Curve(seconds, standard_set(problem, count)), {"lr": 1e-4, "weight_decay": 1e-6}
    callbacks, recipe = [curve], {"batch_size": 64}
    if tuned:
        callbacks.append(Decay(curve, 1e-3))
        recipe = {"batch_size": 32, "policy_kwargs": {"num_encoder_layers": 4}}
    fit(20, callbacks, 64_000, {"max_epochs": -1}, problem, optimizer_kwargs=adam, **recipe)
    return curve.points


serve(step, inference, pomo)
