"""rl4co's side of the benchmarks, run in its own environment."""

import time

import numpy as np
import torch
from lightning import Callback
from rl4co.envs import TSPEnv
from rl4co.models import POMO, AttentionModelPolicy
from rl4co.utils.trainer import RL4COTrainer
from serving import QUIET, StepClock, serve, timed
from tensordict import TensorDict


class Clock(StepClock, Callback):
    pass


def fit(cities, callback, instances, trainer=None, **arguments):
    env = TSPEnv(generator_params={"num_loc": cities})
    model = POMO(env, train_data_size=instances, val_data_size=2, test_data_size=2, **arguments)
    # On the CPU, float32 throughout is faster than rl4co's defaults of 16-mixed and "medium".
    fastest = {"accelerator": "cpu", "precision": "32-true", "matmul_precision": "highest"}
    limits = trainer or {"max_epochs": 1}
    RL4COTrainer(callbacks=[callback], **fastest, **QUIET, **limits).fit(model)


def step(cities, batch, k, steps):
    clock, policy = Clock(), AttentionModelPolicy(env_name="tsp")
    fit(cities, clock, batch * steps, policy=policy, num_starts=k, batch_size=batch)
    return clock.seconds


@torch.inference_mode()
def decode(policy, coords, batch, **arguments):
    env = TSPEnv(generator_params={"num_loc": coords.shape[1]}, check_solution=False)
    states = (env.reset(TensorDict({"locs": x}, batch_size=[len(x)])) for x in coords.split(batch))
    return [-policy(state, env, phase="test", **arguments)["reward"] for state in states]


def inference(cities, count, width, batch):
    policy, coords = AttentionModelPolicy(env_name="tsp").eval(), torch.rand(count, cities, 2)
    sampling = {"decode_type": "sampling", "num_samples": width, "select_best": True}
    arguments = sampling if width > 1 else {"decode_type": "greedy"}
    return timed(lambda: decode(policy, coords, batch, **arguments))


class Curve(Callback):
    """Evaluates as the training time doubles, with the clock stopped."""

    def __init__(self, seconds, count):
        self.due = [seconds / 2**i for i in range(7)]
        self.coords = torch.tensor(np.random.RandomState(1234).uniform(size=(count, 20, 2))).float()
        self.points, self.spent = [], 0.0

    def on_train_start(self, *_):
        self.since = time.perf_counter()

    def on_train_batch_end(self, trainer, model, *_):
        if (spent := self.spent + time.perf_counter() - self.since) < self.due[-1]:
            return
        self.due.pop()
        parts = decode(
            model.policy.eval(), self.coords, 250, decode_type="multistart_greedy", num_starts=20
        )
        model.policy.train()
        lengths = torch.cat([part.view(20, -1) for part in parts], 1)
        self.points.append([spent, lengths.mean(0).tolist(), lengths.amin(0).tolist()])
        self.spent, self.since, trainer.should_stop = spent, time.perf_counter(), not self.due


def pomo(seconds, count):
    """POMO as published: its own network, 64 instances a step, Adam at 1e-4."""
    torch.manual_seed(0)
    curve, adam = Curve(seconds, count), {"lr": 1e-4, "weight_decay": 1e-6}
    fit(20, curve, 64_000, {"max_epochs": -1}, batch_size=64, optimizer_kwargs=adam)
    return curve.points


serve(step, inference, pomo)
