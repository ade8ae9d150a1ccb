"""The real commands off the CPU: always on the simulated device, and on a GPU if there is one."""

import json
import math
import re
from pathlib import Path

import pytest
import second_device
import torch
import yaml
from devices import GPU, NEEDS_GPU, SIMULATED, Device, _command, trainer_options
from helpers import ESTIMATORS, KNAPSACK, RECURRENT, ROOT, TINY_RUN, events, load, trainer

import tourgrad as tg
from tourgrad.analysis import gradients
from tourgrad.cli.estimator_names import BUILT_IN
from tourgrad.policies.saving import PRETRAINED

CITIES = ROOT / "examples/capitals.csv"
BF16 = "--trainer.precision=bf16-mixed"


def tiny(estimator, *more):
    settings = [f"--estimator.{key}={value}" for key, value in ESTIMATORS[estimator].items()]
    return [f"--estimator={estimator}", *settings, *TINY_RUN, *more]


# Each of these command lines is fitted, watched for reads by the host, and tested. A new kind of
# run joins the tests by a line here. Its epochs must have at least five batches.
FITS = {name: tiny(name, BF16) for name in ESTIMATORS} | {
    "float32": TINY_RUN,
    "attention model": ["--model.policy=AttentionModel", *TINY_RUN, "--model.policy.heads=2", BF16],
    "own policy": [*RECURRENT, "--estimator=GreedyRollout", "--estimator.challenge_size=9"],
    "own problem": [*KNAPSACK, "--estimator=Critic"],
    "some steps": [*TINY_RUN, "--model.scored_share=0.25"],
    "adam": [*TINY_RUN, "--model.optimizer=adam"],
    "longest edge": [*TINY_RUN, "--model.cost=longest_edge"],
    "accumulation": [*TINY_RUN, "--trainer.accumulate_grad_batches=2"],
}


@pytest.fixture(scope="module")
def simulated():
    with Device(SIMULATED) as device:
        yield device


@pytest.fixture(scope="module")
def gpu():
    with Device(GPU) as device:
        yield device


@pytest.fixture(params=["simulated", pytest.param("gpu", marks=NEEDS_GPU)])
def device(request):
    return request.getfixturevalue(request.param)


def weights(run):
    return load(f"{run}/checkpoints/last.ckpt")["state_dict"]


@pytest.mark.parametrize("name", FITS)
def test_a_fit_logs_and_saves_and_its_steps_read_nothing_back(device, name):
    assert device.watch(*FITS[name], "--run_dir=run")["waits"] == {}
    assert all(weight.isfinite().all() for weight in weights("run").values())
    assert events("run").Scalars("val/cost")[-1].step == 5


@pytest.mark.parametrize(
    "length",
    [
        pytest.param(["--data.steps_per_epoch=4"], id="short epochs"),
        pytest.param([], id="whole epochs", marks=pytest.mark.slow),
    ],
)
def test_the_default_fit_runs_to_its_end(device, length):
    assert "Finished" in device.tourgrad("fit", "--trainer.max_epochs=3", *length)
    (run,) = Path("lightning_logs").iterdir()
    logged = events(run)
    first, _, last = (point.value for point in logged.Scalars("val/gap_percent"))
    assert last < first
    assert logged.Tags()["images"]
    assert load(run / "checkpoints/last.ckpt")["finished"]
    assert tg.load_policy(run / "checkpoints/best.ckpt").width == 64


@pytest.mark.parametrize("name", ["WithoutReplacement", "Critic", "GreedyRollout", "PPO"])
def test_a_resumed_run_ends_like_an_unbroken_one(device, name):
    run = tiny(name, "--model.schedule=constant", "--model.entropy_bonus=0")
    device.tourgrad("fit", *run, "--run_dir=whole")
    device.tourgrad("fit", *run, "--run_dir=resumed", "--trainer.max_steps=5")
    device.tourgrad("fit", *run, "--run_dir=resumed")
    tolerance = 0 if device.name == SIMULATED else 1e-2  # CUDA's `gather` adds in any order
    torch.testing.assert_close(weights("resumed"), weights("whole"), atol=tolerance, rtol=0)


def test_a_run_moves_between_the_device_and_the_cpu(device, tourgrad):
    run = [*TINY_RUN, "--run_dir=run", "--trainer.inference_mode=false"]
    device.tourgrad("fit", *run, "--trainer.max_steps=5")
    tourgrad("fit", *run, "--trainer.accelerator=cpu", "--trainer.strategy=auto")
    device.tourgrad("fit", *run, "--trainer.max_steps=15")
    assert [point.step for point in events("run").Scalars("val/cost")] == [5, 10, 15]


@pytest.mark.parametrize("command", ["validate --width=2 --symmetries=2", "test"])
def test_an_evaluation_gives_the_cpus_gap(device, tourgrad, command):
    arguments = [*command.split(), "--ckpt_path=pretrained", "--data.num_cities=20"]
    arguments += ["--data.val_size=50", "--data.test_size=50"]
    there, here = (
        float(re.search(r"gap_percent\D+([\d.]+)", output)[1])
        for output in (
            device.tourgrad(*arguments),
            tourgrad(*arguments, "--trainer.accelerator=cpu"),
        )
    )
    assert there == pytest.approx(here, abs=0.02)


def predicted_lengths(name):
    module, data = (
        tg.TSPModule(tg.load_policy(PRETRAINED)),
        tg.TSPDataModule(predict_file=str(CITIES)),
    )
    batches = trainer(**trainer_options(name)).predict(module, data)
    return [solution.length for batch in batches for solution in batch]


def test_predict_gives_the_cpus_tours(device):
    assert device.call(predicted_lengths, device.name) == pytest.approx(predicted_lengths("cpu"))


@pytest.mark.parametrize("decode", ["greedy", "sample", "beam", "stochastic_beam"])
def test_solve_is_as_good_as_on_the_cpu(device, tourgrad, decode):
    arguments = ["solve", CITIES, "--json", f"--decode={decode}", "--symmetries=2"]
    there = json.loads(device.tourgrad(*arguments))
    here = json.loads(tourgrad(*arguments, "--device=cpu").splitlines()[0])
    assert sorted(there["tour"]) == sorted(here["tour"])
    assert there["length"] == pytest.approx(here["length"], rel=0.02)


def measured_briefly(name):
    """More draws, or rounds of timing or of warming up, would only repeat the same operators."""
    gradients._TIMED_ROUNDS, gradients._BLOCKS, measure = 1, 3, gradients.measure
    gradients.measure = lambda arms, policy, batch, others, *_: measure(
        arms, policy, batch, others, 3
    )
    tg.ExponentialBaseline.warm_up_batches = tg.Critic.warm_up_batches = 2
    arguments = ["--json", "--k=2", "--num_cities=4", "--batch_size=2"]
    policy = "--config={model.policy.width: 8, model.policy.layers: 1}"
    return json.loads(_command("gradients", *arguments, policy, f"--device={name}"))


def test_gradients_measures_each_estimator(device):
    rows = device.call(measured_briefly, device.name)
    assert [row["estimator"] for row in rows] == BUILT_IN
    assert {name.partition(":")[0] for name in BUILT_IN} == set(ESTIMATORS)
    assert all(0 < row["variance"] < math.inf and math.isfinite(row["bias"]) for row in rows)


def test_mixed_precision_reaches_the_products(simulated):
    plain, mixed = (simulated.watch(*TINY_RUN, *more)["calls"] for more in ([], [BF16]))
    assert mixed > plain  # by its casts


def documented_budgets():
    rows = re.findall(
        r"(?m)^\| `(\w+)` \| (\d+) \| ([\d,]+) \|$", (ROOT / "docs/gpu.md").read_text()
    )
    assert rows
    return [(name, int(cities), int(calls.replace(",", ""))) for name, cities, calls in rows]


@pytest.mark.parametrize(("name", "cities", "budget"), documented_budgets())
def test_a_step_keeps_to_its_budget_of_operator_calls(simulated, name, cities, budget):
    data = [f"--data.num_cities={cities}", "--data.batch_size=2", "--data.val_size=2"]
    calls = simulated.watch(f"--estimator={name}", *data)["calls"]
    assert 0.9 * budget < calls <= budget


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/h100-*.yaml")), ids=lambda p: p.name)
def test_a_gpu_config_fills_the_card_with_a_margin(simulated, path):
    batch = yaml.safe_load(path.read_text())["data"]["batch_size"]
    small, double = (
        simulated.watch(
            f"--config={path}",
            f"--data.batch_size={size}",
            "--data.val_size=2",
        )["bytes"]
        for size in (batch // 512, batch // 256)
    )
    gigabytes = (small + 511 * (double - small)) / 1e9
    print(f"{path.name}: {gigabytes:.0f} GB")
    assert 40 < gigabytes < 60


def reads_noticed():
    x, noticed = torch.arange(3.0).to(SIMULATED), {}
    for name, action in {
        "item": lambda: x[0].item(),
        "tolist": x.tolist,
        "cpu": x.cpu,
        "cpu later": lambda: x.to("cpu", non_blocking=True),
        "copy": lambda: torch.empty(3).copy_(x),
        "if": lambda: bool(x.sum() > 0),
        "mask": lambda: x[x > 0],
        "unique": x.unique,
        "upload": lambda: torch.ones(3).to(SIMULATED),
        "upload later": lambda: torch.ones(3).to(SIMULATED, non_blocking=True),
        "arithmetic": lambda: (x * 2).sum(),
    }.items():
        before = second_device.waits.total()
        action()
        noticed[name] = second_device.waits.total() > before
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)
    return noticed


def test_the_simulated_device_notices_each_kind_of_read(simulated):
    unnoticed = {name for name, noticed in simulated.call(reads_noticed).items() if not noticed}
    assert unnoticed == {"upload later", "arithmetic"}
