"""tourgrad's side of the benchmarks."""

import torch
from pytorch_lightning import Callback, Trainer
from serving import QUIET, StepClock, serve, timed

import tourgrad as tg
from tourgrad.cpu import keep_freed_memory
from tourgrad.policies.linear import linear


class Clock(StepClock, Callback):
    pass


def step(
    cities,
    batch,
    k,
    steps,
    estimator="MultiStart",
    policy="AttentionModel",
    problem="tsp",
    device="cpu",
    precision="32-true",
):
    torch.set_float32_matmul_precision("highest" if device == "cpu" else "high")
    published = {"optimizer": "adam", "learning_rate": 1e-4, "entropy_bonus": 0}
    if problem == "cvrp":  # about as many weights as the Attention Model
        network = tg.RoutePolicy(width=128, heads=8, layers=3, feed_forward=432)
        module, data = tg.CVRPModule(network, **published), tg.CVRPDataModule
    else:
        recipe = published if policy == "AttentionModel" else {}
        module, data = tg.TSPModule(getattr(tg, policy)(), **recipe), tg.TSPDataModule
    clock = Clock()
    Trainer(
        accelerator=device,
        precision=precision,
        devices=1,
        max_steps=steps,
        callbacks=[getattr(tg, estimator)(k), clock],
        **QUIET,
    ).fit(module, data(cities, batch_size=batch))
    return clock.seconds


def inference(cities, count, width):
    policy, coords = tg.AttentionModel(), torch.rand(count, cities, 2).numpy()
    decode = "sample" if width > 1 else "greedy"
    return timed(lambda: tg.solve(coords, policy, decode, width, symmetries=1))


def matmul_flops_per_second():
    """The best that float32 products reach here, by MKL or by oneDNN."""
    x, weight = torch.randn(4096, 512), torch.randn(512, 512)
    products = [lambda: linear(x, weight), lambda: x @ weight]
    return 2 * 4096 * 512**2 / min(timed(product) for product in products * 5)


def has_gpu():
    return torch.cuda.is_available()


keep_freed_memory()  # as the command line does
serve(step, inference, matmul_flops_per_second, has_gpu)
