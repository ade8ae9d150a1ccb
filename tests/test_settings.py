"""A given setting is applied or refused, and one that is left out has a default that helps."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY_RUN, curve, data, load, numpy_length, small, trainer
from lightning_fabric.accelerators import MPSAccelerator

import tourgrad as tg
from tourgrad.cli.lightning import TrainingCLI
from tourgrad.policies.saving import save_policy
from tourgrad.runs.settings import FORMAT_1_DEFAULTS
from tourgrad.training.checkpoint import PRETRAINED

BEST = "run/checkpoints/best.ckpt"


def settings(*arguments):
    return TrainingCLI("fit", list(map(str, arguments))).settings()


@pytest.mark.parametrize(
    ("arguments", "name", "k"),
    [
        ("--estimator.k=8 --estimator=UnorderedSet", "UnorderedSet", 8),
        ("--estimator=Critic --estimator.k 8 --estimator UnorderedSet", "UnorderedSet", 8),
        ("--estimator.init_args.k=8 --estimator.class_path=Critic", "Critic", 8),
        ("--estimator.k=8 --config=bare.yaml", "BatchBaseline", 8),
        ("--estimator.k=8 --config=three.yaml", "SampleMean", 3),
        ("--config=three.yaml --estimator.k=8 -c bare.yaml", "BatchBaseline", 8),
        ("--config=alone.yaml --estimator=Critic", "Critic", 5),
        ("--config=three.yaml --config=bare.yaml", "BatchBaseline", 1),
        ("--config=three.yaml --estimator=BatchBaseline", "BatchBaseline", 1),
        ("--config=three.yaml --estimator=tourgrad.SampleMean", "SampleMean", 3),
        ("--config=three.yaml --estimator=Critic --estimator=SampleMean", "SampleMean", 16),
        ("--config=folder/outer.yaml", "Reinforce", 7),
    ],
)
def test_arguments_leave_with_their_class_unless_given_on_their_own(arguments, name, k):
    Path("three.yaml").write_text("estimator: {class_path: SampleMean, init_args: {k: 3}}")
    Path("bare.yaml").write_text("estimator: BatchBaseline")
    Path("alone.yaml").write_text("estimator: {init_args: {k: 5}}")
    Path("folder").mkdir()
    Path("folder/outer.yaml").write_text("estimator: inner.yaml")
    Path("folder/inner.yaml").write_text("{class_path: Reinforce, init_args: {k: 7}}")
    estimator = TrainingCLI("fit", arguments.split()).config_init.estimator
    assert (type(estimator).__name__, estimator.k) == (name, k)


def test_a_policys_arguments_follow_the_same_rule():
    recipe = ["--config", ROOT / "configs/tsp20.yaml"]
    policy = settings("--model.policy.layers=2", "--model.policy=AttentionModel")
    assert policy["model"]["policy"]["init_args"]["layers"] == 2
    policy = TrainingCLI("fit", [*map(str, recipe), "--model.policy=AttentionModel"]).model.policy
    assert repr(policy) == repr(tg.AttentionModel()) and not policy.canonical_frame


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--estimator.variant=plain", "--estimator=LeaveOneOut"], "variant"),
        (["--model.policy.rotary=false", "--model.policy=AttentionModel"], "rotary"),
        (["--optimizer=AdamW", "--model.learning_rate=0.1"], "replaces model.learning_rate"),
        (["--model.schedule=constant", "--lr_scheduler=ConstantLR"], "replaces model.schedule"),
        (["--estimator"], "needs a value"),
        (["LeaveOneOut"], "no option"),
        (["--config=damaged.yaml"], "damaged.yaml is damaged"),
        (["--config=empty.yaml"], "empty.yaml is empty"),
        (["--problem=knapsack"], "knapsack"),
        (["--data.columns=a,b"], "none is given"),
    ],
)
def test_what_cannot_be_applied_is_refused(tourgrad, arguments, cause):
    Path("damaged.yaml").write_text("model: [")
    Path("empty.yaml").touch()
    with pytest.raises(SystemExit, match=cause) as stop:
        tourgrad("fit", *arguments)
    assert len(stop.value.code) < 400 and "\n" not in stop.value.code
    assert not Path("lightning_logs").exists()


class Renamed(tg.CompactPolicy):
    def __init__(self, size=8, sharpness=1.0):
        super().__init__(size, 2, 1, size)
        self.temperature = 1 / sharpness


def test_arguments_are_recorded_as_given():
    for policy, expected in [
        (tg.CompactPolicy(16, heads=np.int64(4)), {"width": 16, "heads": 4, "fixed_start": False}),
        (Renamed(16, sharpness=np.float32(2)), {"size": 16, "sharpness": 2.0}),
    ]:
        run = trainer(tg.LeaveOneOut(np.int64(3)), tg.Checkpointer("."), max_steps=1)
        run.fit(tg.TSPModule(policy), data(num_cities=np.int64(5)))
        config = load("last.ckpt")["tourgrad"]["config"]
        assert config["model"]["policy"]["init_args"].items() >= expected.items()
        assert (config["estimator"]["init_args"], config["data"]["num_cities"]) == ({"k": 3}, 5)
    assert tg.load_policy("last-v1.ckpt").encoder.heads == 4
    with pytest.raises(ValueError, match=r"sharpness=2\.0, not 1\.0"):
        tg.load_policy("last.ckpt", Renamed(16))


def test_a_training_file_is_validated_on_its_own_held_out_instances(fit, tourgrad):
    coords = 1000 * torch.rand(30, 6, 2, dtype=torch.float64)
    np.save("own.npy", coords)
    said = fit("--data.train_file=own.npy", "--data.val_size=null", "--data.num_cities=null")
    assert "Holding out 3 of the 30" in said and "tourgrad validate --run_dir run" in said
    own = tg.TSPDataModule(train_file="own.npy", batch_size=500)
    trained, (held,) = next(iter(own.train_dataloader())).coords, own.val_dataloader()
    assert len(trained.unique(dim=0)) == 27
    assert len(torch.cat([trained, held.coords]).unique(dim=0)) == 30
    cost = np.mean([found.length for found in tg.solve(held.coords, BEST, "greedy")])
    assert min(value for _, value in curve("run", "val/cost")) == pytest.approx(cost)
    assert f"{cost:.2f}"[:-1] in tourgrad("validate", "--run_dir=run")
    with pytest.raises(SystemExit, match="test_file"):
        tourgrad("test", "--run_dir=run")
    assert "gap" in tourgrad("validate", "--run_dir=run", "--data.num_cities=20")


def test_fine_tuning_is_validated_at_step_0_and_never_calls_worse_weights_best(tourgrad):
    short = ["--trainer.max_steps=6", "--data.batch_size=8", "--data.val_size=200"]
    tourgrad("fit", "--init_weights=pretrained", "--run_dir=gentle", *short)
    (start, first), (_, last) = curve("gentle", "val/gap_percent")
    assert start == 0 and last < first + 0.1 < 0.4
    tourgrad("fit", "--init_weights=pretrained", "--run_dir=run", "--model.learning_rate=1", *short)
    assert curve("run", "val/gap_percent")[-1][1] > 1
    kept, pretrained = (tg.load_policy(x) for x in (BEST, PRETRAINED))
    torch.testing.assert_close(kept.state_dict(), pretrained.state_dict())
    tourgrad("fit", "--run_dir=run", "--ckpt_path=best", "--trainer.max_steps=7")
    assert [step for step, _ in curve("run", "val/cost")] == [0, 7]


def test_the_default_rate_follows_the_optimiser_and_the_weights():
    def rate(*arguments):
        return settings(*arguments)["model"]["learning_rate"]

    adam, tuned = "--model.optimizer=adam", "--init_weights=pretrained"
    assert rate() > rate(adam) > rate(adam, tuned) < rate(tuned) < rate()
    assert tg.TSPModule(optimizer="adam").learning_rate == rate(adam)


def test_the_defaults_that_a_runs_config_spells_out_leave_with_their_reason(fit):
    fit("--trainer.max_steps=1")
    for config, policy in [
        ("run/config.yaml", tg.load_policy(BEST)),
        (ROOT / "configs/tsp20.yaml", tg.CompactPolicy()),
    ]:
        save_policy(policy, "start.ckpt")
        for reason in ("--init_weights=start.ckpt", "--model.optimizer=adam"):
            ours, default = (settings(*first, reason)["model"] for first in (["-c", config], []))
            assert ours["learning_rate"] == default["learning_rate"] < 0.01
            assert ours["entropy_bonus"] == default["entropy_bonus"]


def test_a_file_for_the_other_split_is_refused(tourgrad):
    with pytest.raises(SystemExit, match=r"test reads --data\.test_file"):
        tourgrad("test", "--ckpt_path=pretrained", "--data.val_file=own.npy")


def test_a_run_without_an_end_warms_up_and_then_cools_down(fit):
    stop = "{class_path: EarlyStopping, init_args: {monitor: val/cost, min_delta: 9, patience: 1}}"
    endless = ["--trainer.max_steps=-1", "--trainer.max_epochs=-1", "--data.steps_per_epoch=30"]
    said = fit(*endless, f"--trainer.callbacks=[{stop}]", "--estimator=LeaveOneOut")
    rates, weights = (dict(curve("run", f"train/{x}")) for x in ("learning_rate", "entropy_weight"))
    assert max(rates) == 60 and 0.0095 < rates[60] < rates[45] and weights[60] < weights[1]
    assert "left" not in said and curve("run", "progress/fraction")[-1] == (60, 1)
    assert "already finished" in fit(
        *endless, f"--trainer.callbacks=[{stop}]", "--estimator=LeaveOneOut"
    )


def manhattan(coords, tours):
    stops = np.take_along_axis(coords[:, None], tours[..., None], axis=2)
    return np.abs(stops - np.roll(stops, 1, axis=2)).sum(axis=(2, 3))


@pytest.mark.parametrize(
    ("cost", "frame"),
    [
        ("longest_edge", True),
        (numpy_length, True),
        (manhattan, False),
        ("helpers.torch_first_x", False),
    ],
)
def test_the_frame_is_on_unless_the_cost_can_tell(cost, frame):
    assert tg.TSPModule(cost=cost).policy.canonical_frame == frame
    assert tg.TSPModule(small(canonical_frame=not frame), cost).policy.canonical_frame != frame


def test_a_cost_of_the_first_city_is_learned_and_solved_by_default(fit, tourgrad):
    longer = ["--trainer.max_steps=60", "--data.steps_per_epoch=60", "--data.val_size=200"]
    fit("--model.cost=helpers.torch_first_x", "--model.learning_rate=0.03", *longer)
    assert curve("run", "val/cost")[-1][1] < 0.2  # the leftmost of 8 cities averages 0.11, any 0.5
    np.save("cities.npy", coords := np.random.default_rng(0).random((8, 2)))
    with pytest.raises(SystemExit, match=r"helpers\.torch_first_x.*--config"):
        tourgrad("solve", "cities.npy", f"--checkpoint={BEST}")
    for allow in (
        ["--config=run/config.yaml"],
        ["--cost=helpers.torch_first_x", f"--checkpoint={BEST}"],
    ):
        found = json.loads(tourgrad("solve", "cities.npy", "--json", *allow))
        assert (found["tour"][0], found["cost"]) == (coords[:, 0].argmin(), coords[:, 0].min())


@pytest.mark.parametrize(
    "fixed",
    ["--model.policy.canonical_frame=true", "--estimator=MultiStart", "--init_weights=pretrained"],
)
def test_a_cost_of_the_first_city_refuses_a_policy_that_cannot_choose_it(tourgrad, fixed):
    with pytest.raises(SystemExit, match="depends on the first city"):
        tourgrad("fit", "--model.cost=helpers.torch_first_x", "--data.val_size=2", fixed)


def test_solve_ranks_by_the_cost_that_the_policy_was_trained_on(fit):
    fit("--model.cost=longest_edge")
    coords = np.random.default_rng(0).random((30, 6, 2))
    for checkpoint in (BEST, tg.load_policy(BEST)):
        found, shortest = (tg.solve(coords, checkpoint, cost=c) for c in (None, "tour_length"))
        longest = [
            np.mean([np.linalg.norm(x - np.roll(x, 1, 0), axis=1).max() for x in stops])
            for stops in ([s.instance.coords[s.rows] for s in group] for group in (found, shortest))
        ]
        assert np.mean([one.cost for one in found]) == pytest.approx(longest[0])
        assert longest[0] < longest[1]


def test_a_run_whose_every_update_is_skipped_fails_and_is_not_finished(fit):
    spoil = "--trainer.callbacks=[helpers.SpoilGradients]"
    for _ in range(2):
        with pytest.raises(SystemExit, match="updates were all skipped"), pytest.warns():
            fit(spoil)
    with pytest.raises(SystemExit, match="the last 50 updates"), pytest.warns():
        fit(spoil, "--run_dir=long", "--trainer.max_steps=100000", "--data.steps_per_epoch=99")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["fit", *TINY_RUN, f"--estimator.k={2**40}"], "--data.batch_size"),
        (["fit", *TINY_RUN, f"--data.batch_size={2**42}"], "--data.batch_size"),
        (["gradients", "--estimators=LeaveOneOut", f"--k={2**40}"], "--k"),
    ],
)
def test_running_out_of_memory_says_what_to_lower(tourgrad, arguments, advice):
    with pytest.raises(SystemExit, match=f"out of memory: lower .*{advice}"):
        tourgrad(*arguments)


def test_the_matmul_precision_is_applied_by_the_command(fit):
    fit("--matmul_precision=high")
    applied = torch.get_float32_matmul_precision()
    fit("--trainer.max_steps=11", "--matmul_precision=highest")
    assert (applied, torch.get_float32_matmul_precision()) == ("high", "highest")


def test_apples_gpu_is_avoided_or_refused_by_name(fit, tourgrad, monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    assert "Finished" in fit()
    np.save("cities.npy", np.eye(3, 2))
    for command in (["solve", "cities.npy", "--device=mps"], ["gradients", "--device=mps"]):
        with pytest.raises(SystemExit, match="no float64"):
            tourgrad(*command)
    with pytest.raises(SystemExit, match="no float64"):
        fit("--trainer.accelerator=mps", "--run_dir=other")


@pytest.mark.parametrize(
    ("environment", "arguments", "cause"),
    [
        ({"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2"}, [], "2 tasks for 1 device"),
        ({"SLURM_NTASKS": "1"}, ["--trainer.num_nodes=2"], "one task"),
    ],
)
def test_tasks_that_do_not_match_the_devices_are_refused(
    fit, monkeypatch, environment, arguments, cause
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit, match=cause):
        fit(*arguments)


@pytest.mark.parametrize(
    ("arguments", "steps"),
    [
        ([], 1100),
        (["--problem=cvrp"], 2000),
        (["--default_steps=7"], 7),
        (["--default_steps=7", "--trainer.max_epochs=3"], -1),
        ([f"--config={json.dumps(FORMAT_1_DEFAULTS)}"], 2000),
    ],
)
def test_a_run_without_a_limit_gets_a_length_which_its_config_keeps(arguments, steps):
    assert settings(*arguments)["trainer"]["max_steps"] == steps
