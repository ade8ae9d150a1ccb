"""Real processes, over gloo on loopback."""

import random
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from cluster import UNFINISHED, command, fit, observed
from helpers import ESTIMATORS, KNAPSACK, TINY_RUN, assert_same_weights, events, load

import tourgrad as tg
from tourgrad.cli.lightning import TrainingCLI
from tourgrad.estimators import Objective
from tourgrad.functional import Sample
from tourgrad.problems.tsp.instances import Batch

ATTENTION = ["--model.policy=AttentionModel", "--model.policy.width=16", "--model.policy.layers=1"]
ATTENTION.append("--model.policy.feed_forward=32")


def matrix(cases, quick):
    return [pytest.param(*case, marks=[] if case in quick else pytest.mark.slow) for case in cases]


def options(name):
    return [f"--estimator={name}", *(f"--estimator.{k}={v}" for k, v in ESTIMATORS[name].items())]


def last(run_dir):
    return Path(run_dir, "checkpoints/last.ckpt")


def one_process_gradient(arguments, ranks, batches):
    """The first step's gradient, from all ranks' instances and tours in one process."""
    cli = TrainingCLI("fit", [*TINY_RUN, *arguments])
    policy, estimator = cli.model.policy, cli.config_init.estimator
    estimator.bind(policy, cli.model.problem)
    for i in range(batches):
        batch = Batch(torch.cat([rank["instances"][i] for rank in ranks]))
        tours = torch.cat([rank["tours"][i] for rank in ranks])
        thresholds = [rank["threshold"][i] for rank in ranks]
        distribution = policy(batch.coords)
        forced = isinstance(estimator, tg.MultiStart)
        scored = distribution.starting_at(tours[..., 0]) if forced else distribution
        threshold = None if thresholds[0] is None else torch.cat(thresholds)
        sample = Sample(tours, scored.log_prob(tours).detach(), threshold)
        estimator.sample = lambda _, sample=sample: sample
        objective = Objective(batch, cli.model.problem, ranks[0]["alpha"][i])
        loss, _ = estimator.estimate(distribution, objective)
        (loss / batches).backward()
    return torch.cat([param.grad.flatten() for param in policy.parameters() if param.requires_grad])


@pytest.mark.parametrize(
    ("name", "accumulate"), matrix([(n, 2) for n in ESTIMATORS], [("Critic", 2)])
)
def test_two_ranks_agree_with_each_other_and_with_one_process(name, accumulate):
    arguments = [*options(name), f"--trainer.accumulate_grad_batches={accumulate}"]
    if name == "GumbelSoftmax":  # its gradient has noise of its own, which this makes negligible
        arguments += ["--estimator.temperature=1e5", "--model.entropy_bonus=100"]
    fit("run", *arguments, ranks=2)
    first, second = ranks = [observed("run", rank) for rank in (0, 1)]
    for part in ("weights", "estimator", "gradient", "alpha"):
        torch.testing.assert_close(first[part], second[part], atol=0, rtol=0)
    instances = torch.cat(first["instances"] + second["instances"])
    assert len(instances.unique(dim=0)) == len(instances)
    assert events("run").Scalars("progress/instances")[-1].value == len(instances)
    assert not set(map(float, first["noise"])) & set(map(float, second["noise"]))
    expected = one_process_gradient(arguments, ranks, accumulate)
    assert (first["gradient"] - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(("ranks", "size"), matrix([(2, 11), (3, 11), (3, 2)], [(3, 11)]))
def test_validation_counts_each_instance_once(tourgrad, ranks, size):
    arguments = [
        "validate",
        "--ckpt_path=pretrained",
        "--data.num_cities=20",
        f"--data.val_size={size}",
    ]
    command = [sys.executable, "-m", "tourgrad", *arguments, f"--trainer.devices={ranks}"]
    shared = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    figures = [re.findall(r"val/\w+\W+([\d.e-]+)", text) for text in (shared, tourgrad(*arguments))]
    assert len(figures[0]) == 2
    assert list(map(float, figures[0])) == pytest.approx(list(map(float, figures[1])), abs=1e-6)


@pytest.mark.parametrize(
    ("name", "ranks", "signals"),
    matrix(
        [
            (name, ranks, 3)
            for name in ("GreedyRollout", "Critic", "WithoutReplacement")
            for ranks in (1, 2)
        ]
        + [("GreedyRollout", 2, 1)],
        [("GreedyRollout", 2, 1)],
    ),
)
def test_a_signalled_run_saves_stops_and_resumes_bit_for_bit(name, ranks, signals):
    arguments = [*options(name), *ATTENTION, "--trainer.max_steps=15"]
    fit("whole", *arguments, ranks=ranks)
    for rank, step, signal in [
        (ranks - 1, 3, "SIGTERM"),
        (0, 5, "SIGUSR1"),
        (ranks - 1, 9, "SIGINT"),
    ][:signals]:
        said = fit(
            "run", *arguments, ranks=ranks, status=UNFINISHED, DISTURB=f"{rank} {step} {signal}"
        )
        assert f"saved at step {step}" in said
    fit("run", *arguments, ranks=ranks)
    assert_same_weights(last("whole"), last("run"))
    torch.testing.assert_close(observed("run", 0)["weights"], observed("run", ranks - 1)["weights"])
    for tag in ("train/cost", "val/cost"):
        curves = [[(e.step, e.value) for e in events(run).Scalars(tag)] for run in ("whole", "run")]
        assert curves[0] == curves[1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["GreedyRollout", "Critic", "WithoutReplacement"])
def test_two_ranks_resume_exactly_from_an_epochs_last_batch(name):
    saver = "{class_path: ModelCheckpoint, init_args: {dirpath: saved, filename: '{step}', "
    saver += "every_n_train_steps: 5, save_top_k: -1}}"
    arguments = [*options(name), *ATTENTION]
    fit("whole", *arguments, f"--trainer.callbacks=[{saver}]", ranks=2)
    fit("run", *arguments, "--ckpt_path=saved/step=5.ckpt", ranks=2)
    assert_same_weights(last("whole"), last("run"))


@pytest.mark.parametrize(("kills", "ranks"), matrix([(2, 1), (30, 1), (5, 2)], [(2, 1)]))
def test_a_run_killed_at_random_moments_ends_with_the_same_weights(kills, ranks):
    arguments = [*options("GreedyRollout"), *ATTENTION, f"--trainer.max_steps={25 * kills}"]
    fit("whole", *arguments, ranks=ranks)
    arguments.append("--checkpoint_seconds=0")
    generator, in_a_save = random.Random(0), 0
    for kill in range(kills):
        Path("run.started").unlink(missing_ok=True)
        process = subprocess.Popen(command("run", *arguments, ranks=ranks), stdout=subprocess.PIPE)
        while process.poll() is None and not Path("run.started").exists():
            time.sleep(0.005)
        time.sleep(generator.uniform(0, 0.25))
        partial = f".*.{process.pid}.partial"
        while kill % 2 and process.poll() is None and not any(last("run").parent.glob(partial)):
            pass
        process.kill()
        process.communicate(timeout=60)
        assert process.returncode == -9
        in_a_save += any(last("run").parent.glob(partial))
    assert in_a_save or kills < 30
    fit("run", *arguments, ranks=ranks)
    assert_same_weights(last("whole"), last("run"))
    assert sorted(path.name for path in last("run").parent.iterdir()) == ["best.ckpt", "last.ckpt"]
    assert [event.step for event in events("run").Scalars("val/cost")][-1] == 25 * kills


@pytest.mark.parametrize(
    ("rank", "what"),
    matrix([(rank, what) for rank in (0, 1) for what in ("crash", "SIGKILL")], [(1, "crash")]),
)
def test_when_one_rank_dies_the_others_end_and_another_world_size_goes_on(rank, what, tourgrad):
    fit("run", ranks=2, status=None, DISTURB=f"{rank} 7 {what}")
    assert load(last("run"))["global_step"] == 5
    tourgrad("fit", "--config=run/config.yaml", "--run_dir=run", "--trainer.devices=1")
    assert load(last("run"))["tourgrad"]["progress"]["instances"] == 5 * 8 + 5 * 4


def test_a_slurm_job_of_one_task_starts_its_other_ranks_itself():
    job = {"SLURM_NTASKS": "1", "SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    fit("run", ranks=2, SLURM_NODEID="0", **job)
    assert load(last("run"))["tourgrad"]["progress"]["instances"] == 10 * 8


@pytest.mark.slow
@pytest.mark.parametrize("name", ["GreedyRollout", "Critic", "UnorderedSet"])
def test_an_own_problem_trains_on_two_ranks_and_resumes_bit_for_bit(name):
    own = {"ranks": 2, "recipe": [*KNAPSACK, *options(name), "--data.val_size=1"]}
    fit("whole", **own)
    fit("run", **own, status=UNFINISHED, DISTURB="1 7 SIGTERM")
    fit("run", **own)
    assert_same_weights(last("whole"), last("run"))
    first, second = (observed("run", rank) for rank in (0, 1))
    torch.testing.assert_close(first["weights"], second["weights"], atol=0, rtol=0)
    instances = torch.cat(first["instances"] + second["instances"])
    assert len(instances.unique(dim=0)) == len(instances) == 3 * 8


def test_two_torchrun_nodes_train_together():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--nproc_per_node=1"]
    torchrun += ["--master_addr=127.0.0.1", f"--master_port={port}"]
    nodes = [
        subprocess.Popen(
            command("run", "--trainer.num_nodes=2", launcher=[*torchrun, f"--node_rank={i}"])
        )
        for i in (0, 1)
    ]
    try:
        assert [node.wait(180) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    torch.testing.assert_close(observed("run", 0)["weights"], observed("run", 1)["weights"])
    assert load(last("run"))["tourgrad"]["progress"]["instances"] == 10 * 8


def test_predict_returns_all_solutions_in_input_order_on_two_ranks():
    generator = np.random.default_rng(0)
    lines = ([*generator.random(2 * n), "output", *range(1, n + 1)] for n in (5, 9, 5, 7, 9, 6, 5))
    Path("set.txt").write_text("\n".join(" ".join(map(str, line)) for line in lines))
    Path("predict.py").write_text(
        "import pytorch_lightning as pl, tourgrad as tg\n"
        "from tourgrad.training.checkpoint import PRETRAINED\n"
        "trainer = pl.Trainer(accelerator='cpu', devices=2, logger=False)\n"
        "data = tg.TSPDataModule(predict_file='set.txt')\n"
        "(found,) = trainer.predict(tg.TSPModule.load_from_checkpoint(PRETRAINED), data)\n"
        "open(f'rank{trainer.global_rank}', 'w').write(str([one.tour for one in found]))\n"
    )
    subprocess.run([sys.executable, "predict.py"], check=True, timeout=120)
    expected = str([solution.tour for solution in tg.solve("set.txt", decode="greedy")])
    assert Path("rank0").read_text() == Path("rank1").read_text() == expected
