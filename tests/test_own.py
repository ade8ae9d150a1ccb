"""A user's own policy, problem, optimiser and data."""

import copy
import itertools
import json
import math
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    ESTIMATORS,
    KNAPSACK,
    RECURRENT,
    ROOT,
    SpoilGradients,
    all_tours,
    assert_same_weights,
    curve,
    data,
    estimator,
    load,
    numpy_length,
    small,
    trainer,
)
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import LearningRateMonitor
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.tuner import Tuner
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tourgrad as tg

RecurrentPolicy = runpy.run_path(str(ROOT / "examples/recurrent_policy.py"))["RecurrentPolicy"]
Knapsack = runpy.run_path(str(ROOT / "examples/knapsack.py"))["Knapsack"]

RELAXED = {"StraightThrough", "GumbelSoftmax"}
GENERAL = [name for name in ESTIMATORS if name not in {*RELAXED, "MultiStart"}]
LAST = "run/checkpoints/last.ckpt"


def changed(module, run):
    """Fit, and tell for each trained weight whether it moved."""
    before = copy.deepcopy(dict(module.policy.named_parameters()))
    run(module)
    assert module.progress.skipped_updates == 0
    trained = {name: x for name, x in module.policy.named_parameters() if x.requires_grad}
    return [not torch.equal(before[name], x) for name, x in trained.items()]


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("name", [*GENERAL, *sorted(RELAXED)])
def test_a_plain_module_trains_with_each_estimator(name, precision):
    run = trainer(estimator(name), max_steps=6, precision=precision)
    assert all(changed(tg.TSPModule(RecurrentPolicy(8)), lambda module: run.fit(module, data())))


@pytest.mark.parametrize("name", GENERAL)
def test_an_own_problem_trains_with_each_estimator(name):
    problem, run = Knapsack(6, 150), trainer(estimator(name), max_steps=6)
    own = tg.ProblemDataModule(problem, batch_size=4, steps_per_epoch=4, val_size=6)
    assert all(changed(tg.PolicyModule(problem=problem), lambda module: run.fit(module, own)))


@pytest.mark.parametrize("recipe", [RECURRENT, KNAPSACK], ids=["policy", "problem"])
def test_the_commands_that_fit_prints_work(tourgrad, recipe):
    said = tourgrad("fit", *recipe, "--data.test_size=5", "--run_dir=run")
    commands = dict(re.findall(r"  ([\w ]+): +tourgrad (.*)", said))
    np.save("cities.npy", np.random.default_rng(0).random((6, 2)) * 500 + 9000)
    Path("study.yaml").write_text(
        "{seeds: [0], budget: {tours: 8}, arms: {a: {estimator: Critic}, b: {estimator.k: 2}}}"
    )

    def run(name, *more):
        return tourgrad(*shlex.split(commands.pop(name).replace("FILE", "cities.npy")), *more)

    assert "test/cost" in run("test")
    names = ["--estimators", "SampleMean", "UnorderedSet", "Critic", "GreedyRollout", "MultiStart"]
    measured, _, left_out = run("gradients", *names, "--k=2", "--repeats=60", "--json").rpartition(
        "]"
    )
    assert "MultiStart is left out" in left_out
    for found, bias in zip(json.loads(measured + "]"), [-0.5, 0, 0, 0], strict=True):
        assert abs(found["bias"] - bias) < 4.5 * found["bias_error"] < 1.5
    assert "report is in" in run("compare", "--config=study.yaml")
    if recipe is RECURRENT:
        best = numpy_length(np.load("cities.npy")[None], all_tours(6)[None].numpy()).min()
        assert json.loads(run("solve", "--json"))["length"] == pytest.approx(best)
    assert "Finished: step 20" in run("go on")
    assert not commands


@pytest.mark.parametrize("recipe", [RECURRENT, KNAPSACK], ids=["policy", "problem"])
def test_a_stopped_run_resumes_bit_for_bit_and_its_checkpoint_alone_imports_nothing(
    tourgrad, recipe
):
    recipe = [*recipe, "--estimator=Critic"]
    tourgrad("fit", *recipe, "--run_dir=whole")
    stop = "--trainer.callbacks=[{class_path: helpers.StopAt, init_args: {step: 7}}]"
    with pytest.raises(SystemExit, match="75"):
        tourgrad("fit", *recipe, stop, "--run_dir=run")
    np.save("cities.npy", np.eye(3, 2))
    for command in (
        "fit --ckpt_path",
        "test --ckpt_path",
        "gradients --checkpoint",
        "solve cities.npy --checkpoint",
    ):
        with pytest.raises(SystemExit, match="imports nothing"):
            tourgrad(*command.split(), LAST)
    tourgrad("fit", "--config=run/config.yaml", "--run_dir=run")
    assert_same_weights("whole/checkpoints/last.ckpt", LAST)


def test_naming_a_class_again_brings_back_its_saved_arguments(tourgrad):
    tourgrad("fit", *RECURRENT, "--run_dir=run")
    best = min(value for _, value in curve("run", "val/cost"))
    assert f"{best:.5f}"[:-1] in tourgrad("validate", "--run_dir=run", RECURRENT[0])


class Encoder(nn.Sequential):
    def __init__(self, width: int = 8):
        super().__init__(nn.Linear(2, width), nn.Tanh())


@pytest.mark.parametrize("policy", ["CompactPolicy", "AttentionModel"])
def test_only_the_encoder_can_be_replaced(tourgrad, policy):
    own = [f"--model.policy={policy}", "--model.policy.encoder=test_own.Encoder", *RECURRENT[2:]]
    own += ["--model.policy.width=16", "--model.policy.encoder.width=16"]
    tourgrad("fit", *own, "--run_dir=run")
    assert load(LAST)["state_dict"]["policy.encoder.0.weight"].shape == (16, 2)
    assert "test/cost" in tourgrad("test", "--config=run/config.yaml", "--data.test_size=3")
    with pytest.raises(ValueError, match=r"test_own\.Encoder"):
        tg.load_policy(LAST)
    for wrong, cause in [("encoder.width=8", r"not \[batch, n, width\]"), ("layers=2", "layers")]:
        with pytest.raises(SystemExit, match=cause):
            tourgrad("fit", *own, f"--model.policy.{wrong}")


class Flawed(RecurrentPolicy):
    def __init__(self, flaw):
        super().__init__(8)
        self.flaw = flaw

    def forward(self, coords):
        tours = super().forward(coords)
        logits = tours.logits
        tours.logits = {
            "dropout": lambda state, step: logits(state, step) + torch.randn(state[1].shape),
            "revisits": lambda state, step: logits((state[0], state[1] & False), step),
        }.get(self.flaw)
        return tours if tours.logits else coords


@pytest.mark.parametrize(
    ("module", "callback", "cause"),
    [
        (lambda: tg.TSPModule(Flawed("dropout")), tg.LeaveOneOut, "other probabilities"),
        (lambda: tg.TSPModule(Flawed("revisits")), tg.LeaveOneOut, "each city once"),
        (lambda: tg.TSPModule(Flawed("tensor")), tg.LeaveOneOut, "not an Autoregressive"),
        (lambda: tg.TSPModule(RecurrentPolicy(8)), tg.MultiStart, "needs forced starts"),
        (lambda: tg.TSPModule(RecurrentPolicy(8), compile_mode="default"), tg.Critic, "built-in"),
        (lambda: tg.TSPModule(RecurrentPolicy(8), scored_share=0.5), tg.Critic, "built-in"),
    ],
)
def test_a_missing_ability_or_a_flaw_is_named(module, callback, cause):
    with pytest.raises(ValueError, match=cause):
        trainer(callback(), max_steps=2).fit(module(), data())


def test_the_knapsacks_reference_is_the_best_of_all_subsets():
    problem = Knapsack(8, 200)
    batch = problem.instances(20)
    totals = torch.tensor(list(itertools.product([0.0, 1.0], repeat=8))) @ batch
    best = (totals[..., 1] * (totals[..., 0] <= 200)).amax(1)
    torch.testing.assert_close(problem.reference(batch), -best)


def test_the_knapsack_is_learned_to_within_one_percent(tourgrad):
    tourgrad("fit", "--config", ROOT / "examples/knapsack.yaml", "--run_dir=run")
    said = tourgrad("test", "--config=run/config.yaml")
    assert 0 < float(re.search(r"gap_percent\W+([\d.]+)", said)[1]) < 1
    problem = Knapsack()
    module = tg.PolicyModule.load_from_checkpoint(LAST, problem=problem)
    batch = problem.instances(50)
    (packed,) = trainer().predict(module, DataLoader(batch, batch_size=50))
    for items, chosen in zip(batch, packed.tolist(), strict=True):
        chosen = [item for item in chosen if item < 30]
        assert len(set(chosen)) == len(chosen) < 30 and items[chosen, 0].sum() <= 400


@pytest.mark.parametrize(
    ("form", "has_gap"),
    [(lambda x: x[:, None], True), (torch.Tensor.numpy, True), (torch.zeros_like, False)],
)
def test_a_reference_in_another_form_gives_the_same_gap_and_one_of_0_gives_none(form, has_gap):
    class Other(Knapsack):
        def reference(self, batch):
            return form(super().reference(batch))

    policy, loader = Knapsack().policy(), DataLoader(Knapsack().instances(5), batch_size=5)
    (plain,), (other,) = (
        trainer().validate(tg.PolicyModule(policy, problem=kind()), loader, verbose=False)
        for kind in (Knapsack, Other)
    )
    assert other == (plain if has_gap else {"val/cost": plain["val/cost"]})


def test_a_problem_whose_instances_cannot_be_repeated_is_refused():
    class Unseeded(Knapsack):
        def instances(self, count):
            return torch.from_numpy(np.random.default_rng().random((count, 5, 2)))

    with pytest.raises(ValueError, match="global generator"):
        tg.ProblemDataModule(Unseeded())


def test_digits_are_learned_from_their_sum_alone():
    assert runpy.run_path(str(ROOT / "examples/digit_sum.py"))["train"]() > 0.95


class Twin(Callback):
    """Steps a copy of the policy with the same gradients, by plain torch."""

    def __init__(self, optimizer: str = "AdamW", decays: bool = False):
        self.optimizer_name, self.decays = optimizer, decays

    def on_train_start(self, trainer, module):
        self.policy = copy.deepcopy(module.policy)
        self.optimizer = getattr(torch.optim, self.optimizer_name)(self.policy.parameters(), 1e-4)
        self.schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, 3)

    def on_train_batch_end(self, trainer, module, *_):
        for ours, theirs in zip(self.policy.parameters(), module.policy.parameters(), strict=True):
            ours.grad = theirs.grad
        self.optimizer.step()
        if self.decays and trainer.is_last_batch:
            self.schedule.step()

    def on_train_end(self, trainer, module):
        torch.testing.assert_close(
            self.policy.state_dict(), module.policy.state_dict(), atol=0, rtol=0
        )
        Path("compared").touch()


class WithAdamW(tg.TSPModule):
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-4)


def test_an_overridden_configure_optimizers_is_honoured_exactly():
    trainer(tg.LeaveOneOut(), Twin(), max_steps=9).fit(WithAdamW(small()), data())
    assert Path("compared").exists()


def test_the_optimizer_and_lr_scheduler_options_are_honoured_exactly_across_a_resume(fit, tourgrad):
    own = ["--optimizer=AdamW", "--optimizer.lr=1e-4", "--lr_scheduler=CosineAnnealingLR"]
    own += ["--lr_scheduler.T_max=3", "--trainer.max_steps=15"]
    twin = "--trainer.callbacks=[{class_path: test_own.Twin, init_args: {decays: true}}]"
    fit(*own, twin, "--run_dir=whole")
    assert Path("compared").exists()
    fit(*own, "--trainer.max_steps=7", "--model.entropy_bonus=0")
    tourgrad("fit", "--run_dir=run", "--trainer.max_steps=15")
    assert curve("run", "train/learning_rate") == curve("whole", "train/learning_rate")


def test_a_scheduler_alone_drives_our_optimiser_and_an_optimiser_replaces_a_recipes(fit):
    fit("--lr_scheduler=ExponentialLR", "--lr_scheduler.gamma=0.5", "--model.learning_rate=0.004")
    assert [rate for _, rate in curve("run", "train/learning_rate")] == pytest.approx(
        [0.004] * 5 + [0.002] * 5
    )
    Path("recipe.yaml").write_text("model: {learning_rate: 0.004, schedule: linear}")
    fit("--config=recipe.yaml", "--optimizer=SGD", "--run_dir=sgd")
    assert [rate for _, rate in curve("sgd", "train/learning_rate")] == pytest.approx([1e-3] * 10)


@pytest.mark.parametrize("module_class", [tg.TSPModule, WithAdamW])
def test_a_non_finite_gradient_changes_nothing_and_is_reported(module_class):
    states = []

    class Keep(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            state = trainer.optimizers[0].state_dict()["state"]
            states.append(copy.deepcopy((module.state_dict(), state)))

    with pytest.warns(UserWarning, match="Skipped 1 non-finite"):
        trainer(tg.Critic(), SpoilGradients(3), Keep(), max_steps=4).fit(
            module_class(small()), data()
        )
    torch.testing.assert_close(states[1], states[2], atol=0, rtol=0)
    assert all(x.isfinite().all() for x in states[3][0].values())
    assert not torch.equal(*(state[0]["policy.project.weight"] for state in states[2:]))


def test_a_subclass_reloads_with_its_own_arguments_and_weights():
    class Extended(tg.TSPModule):
        def __init__(self, size=1, **arguments):
            super().__init__(**arguments)
            self.head = nn.Linear(size, 1)

    module = Extended(3, policy=small())
    trainer(tg.LeaveOneOut(), tg.Checkpointer("."), max_steps=1).fit(module, data())
    loaded = Extended.load_from_checkpoint("last.ckpt")
    torch.testing.assert_close(loaded.state_dict(), module.state_dict())


def test_an_optimiser_that_leaves_the_critic_out_is_refused():
    class PolicyOnly(tg.TSPModule):
        def configure_optimizers(self):
            return torch.optim.SGD(self.policy.parameters())

    with pytest.raises(ValueError, match="lacks the estimator's network"):
        trainer(tg.Critic(), max_steps=1).fit(PolicyOnly(small()), data())


def test_the_learning_rate_monitor_tells_the_truth():
    logged = {"logger": TensorBoardLogger(".", "", ""), "log_every_n_steps": 1}
    run = trainer(tg.LeaveOneOut(2), LearningRateMonitor("step"), max_steps=8, **logged)
    run.fit(tg.TSPModule(small()), data())
    expected = [0.01 * min(0.05 + step / 8 / 0.02, 1) * (1 - step / 8) for step in range(8)]
    for tag in ("lr-MuonAdam/pg1", "lr-MuonAdam/pg2", "train/learning_rate"):
        assert [rate for _, rate in curve(".", tag)] == pytest.approx(expected)


def test_lr_find_tries_the_rates_that_it_reports_and_its_choice_is_used():
    used = []

    class Watched(tg.TSPModule):
        def on_before_optimizer_step(self, optimizer):
            used.append(optimizer.param_groups[-1]["lr"])

    policy = small(spanning_trees=False)  # with them, the first smoothed costs fall below 2
    module, run = Watched(policy, schedule="constant"), trainer(tg.LeaveOneOut(4), max_steps=2)
    before = copy.deepcopy(module.state_dict())
    found = Tuner(run).lr_find(module, datamodule=data(batch_size=16), min_lr=1e-5, num_training=30)
    assert found.results["lr"] == pytest.approx(used) and used[-1] > 0.5
    assert all(2 < cost < 5 for cost in found.results["loss"][1:])  # the mean length of a tour
    torch.testing.assert_close(module.state_dict(), before)
    run.fit(module, data())
    assert used[-2:] == [found.suggestion()] * 2 and module.progress.batches == 2


LOADERS = {
    "tensors": lambda coords: coords,
    "tuples": lambda coords: TensorDataset(torch.arange(len(coords)), coords),
    "dicts": lambda coords: [{"name": "a", "locs": one, "other": one + 1} for one in coords],
}


@pytest.mark.parametrize("kind", LOADERS)
def test_any_dataloader_serves_fit_validate_and_predict(kind):
    sets = [torch.rand(count, cities, 2) for count, cities in [(12, 6), (5, 7), (3, 9)]]
    train, *val = (DataLoader(LOADERS[kind](coords), batch_size=4) for coords in sets)
    module, rollout = tg.TSPModule(small()), tg.GreedyRollout(challenge_size=6)
    run = trainer(rollout, tg.Checkpointer("."), max_epochs=2, logger=TensorBoardLogger("."))
    assert all(changed(module, lambda module: run.fit(module, train, val)))
    assert (rollout.challenges, module.progress.instances) == (2, 24)
    lengths = [[one.length for one in tg.solve(x, module.policy, "greedy")] for x in sets[1:]]
    expected = {f"val/cost/dataloader_idx_{i}": np.mean(part) for i, part in enumerate(lengths)}
    results = run.validate(module, val, verbose=False)
    assert results[0] | results[1] == pytest.approx(
        expected | {"val/cost": np.concatenate(lengths).mean()}
    )
    predicted = run.predict(module, val[0])
    assert [one.length for batch in predicted for one in batch] == pytest.approx(lengths[0])


def test_a_batch_is_opaque_to_the_generic_module():
    problem = Knapsack(6, 150)

    class Unpacking(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, batch):
            return self.inner(batch["items"][0])

    loader = DataLoader([{"items": (x, "text")} for x in problem.instances(8)], batch_size=4)
    module = tg.PolicyModule(
        Unpacking(problem.policy()), lambda b, s: problem.cost(b["items"][0], s)
    )
    for callback, cause in [
        (tg.Critic(), "give Critic a network"),
        (tg.GreedyRollout(), "held-out"),
    ]:
        with pytest.raises(ValueError, match=cause):
            trainer(callback, max_epochs=1, limit_val_batches=0).fit(module, loader)
    run = trainer(tg.Critic(network=Unpacking(problem.critic())), max_epochs=2)
    assert all(changed(module, lambda module: run.fit(module, loader, loader)))
    packed = torch.cat(run.predict(module, loader))[:, None]
    items = torch.cat([batch["items"][0] for batch in loader])
    assert module.results == {"val/cost": pytest.approx(problem.cost(items, packed).mean().item())}


def test_a_batch_without_one_set_of_coordinates_is_refused():
    loader = DataLoader(TensorDataset(torch.rand(2, 5, 2), torch.rand(2, 5, 2)))
    with pytest.raises(ValueError, match="one tensor of coordinates"):
        trainer().validate(tg.TSPModule(small()), loader)


def test_our_loaders_work_without_a_trainer_and_give_what_a_fit_sees():
    seen = []

    class Keep(Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            seen.append(batch.coords)

    loader = data().train_dataloader()
    alone = torch.cat([batch.coords for _ in range(2) for batch in loader])
    used = data()
    run = trainer(tg.LeaveOneOut(2), Keep(), max_epochs=2)
    run.fit(tg.TSPModule(small()), used.train_dataloader(), used.val_dataloader())
    assert torch.equal(torch.cat(seen), alone) and len(alone.unique(dim=0)) == 32
    assert len(torch.cat([batch.coords for batch in used.train_dataloader()]).unique(dim=0)) == 16
    batches = list(tg.TSPDataModule(test_size=600).test_dataloader())
    assert math.fsum(len(batch.optimum) for batch in batches) == 600
