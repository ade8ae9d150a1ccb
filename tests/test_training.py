"""Training from plain Python."""

import copy
import math

import pytest
import torch
from helpers import (
    ESTIMATORS,
    POLICIES,
    all_tours,
    assert_same_weights,
    data,
    estimator,
    events,
    load,
    numpy_length,
    objective,
    small,
    trainer,
)
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import TensorBoardLogger
from torch.utils.data import DataLoader

import tourgrad as tg
from tourgrad.problems.tsp.instances import Batch
from tourgrad.solving.tsp import TSP
from tourgrad.training.entropy import entropy_scale
from tourgrad.training.optimizer import MuonAdam, orthogonalize


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(
    ("policy_class", "precision"),
    [
        (tg.CompactPolicy, "32-true"),
        (tg.AttentionModel, "bf16-mixed"),
        pytest.param(tg.CompactPolicy, "bf16-mixed", marks=pytest.mark.slow),  # also on the device
        pytest.param(tg.AttentionModel, "32-true", marks=pytest.mark.slow),
    ],
)
def test_every_estimator_trains_every_policy_into_a_plain_checkpoint(name, policy_class, precision):
    module = tg.TSPModule(small(policy_class))
    before = copy.deepcopy(module.policy.state_dict())
    trainer(estimator(name), tg.Checkpointer("."), max_steps=6, precision=precision).fit(
        module, data()
    )
    assert module.progress.skipped_updates == 0
    assert load("last.ckpt")["tourgrad"]["format"] == 2
    after = tg.load_policy("last.ckpt").state_dict()
    torch.testing.assert_close(after, module.policy.state_dict())
    assert sum(not torch.equal(before[key], after[key]) for key in before) >= len(before) - 2


def test_the_default_recipe_learns():
    module = tg.TSPModule()
    trainer(tg.LeaveOneOut(), max_steps=150).fit(
        module, tg.TSPDataModule(batch_size=32, val_size=300)
    )
    assert module.results["val/gap_percent"] < 3


def hard_cases():
    line = torch.linspace(0, 1, 8)[None, :, None].expand(2, -1, 2)
    return {
        "200 cities": (torch.rand(2, 200, 2), 1),
        "nearly deterministic": (torch.rand(2, 8, 2), 300),
        "duplicates": (torch.rand(2, 4, 2).repeat(1, 2, 1), 1),
        "one point": (torch.ones(2, 5, 2), 1),
        "collinear": (line, 1),
        "3 cities, fewer tours than k": (torch.rand(2, 3, 2), 1),
    }


@pytest.mark.parametrize("policy_class", POLICIES)
@pytest.mark.parametrize("case", hard_cases())
def test_gradients_are_finite_in_hard_cases(policy_class, case):
    coords, sharpness = hard_cases()[case]
    callbacks = [estimator(name, k=3) for name in ESTIMATORS] + [tg.UnorderedSet(64)]
    callbacks += [tg.WithoutReplacement(8, variant) for variant in ("plain", "baseline")]
    for callback in callbacks:
        policy = small(policy_class)
        (
            policy.project if policy_class is tg.CompactPolicy else policy.city_keys
        ).weight.data *= sharpness
        callback.bind(policy, TSP())
        loss, draw = callback.estimate(policy(coords), objective(coords, alpha=0.05))
        loss.backward()
        grads = [param.grad for param in policy.parameters() if param.requires_grad]
        assert all(x.isfinite().all() for x in (loss, callback.weights(draw), *grads)), callback


def test_a_numpy_cost_trains_like_the_built_in_one():
    weights = []
    for cost in ("tour_length", numpy_length):
        torch.manual_seed(0)
        module = tg.TSPModule(small(), cost=cost, learning_rate=1e-4)
        trainer(tg.LeaveOneOut(), max_steps=3).fit(module, data(num_cities=20))
        weights.append(module.state_dict())
    torch.testing.assert_close(*weights, atol=5e-5, rtol=0)
    assert "val/gap_percent" not in module.results


def test_the_entropy_scale_follows_the_costs_unit_and_ignores_its_offset():
    coords, scales = torch.rand(64, 6, 2), []
    for cost in ("tour_length", lambda coords, tours: 7 * numpy_length(coords, tours) - 1000):
        torch.manual_seed(0)
        scales.append(entropy_scale(small()(coords), objective(coords, cost)))
    torch.testing.assert_close(scales[1], 7 * scales[0])
    spread = numpy_length(coords.numpy(), all_tours(6)[None].numpy()).std(1).mean()
    assert scales[0] == pytest.approx(spread / 6, rel=0.05)


def test_muon_orthogonalizes():
    matrices = torch.randn(3, 16, 48)
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    stretch = u.mT @ orthogonalize(matrices) @ vh.mT
    torch.testing.assert_close(stretch, torch.eye(16).expand(3, -1, -1), atol=0.35, rtol=0)


def test_the_papers_optimiser_is_adam():
    module = tg.TSPModule(small(tg.AttentionModel), optimizer="adam", learning_rate=0.01)
    twin = copy.deepcopy(module.policy)
    optimizers = [module.default_optimizer(), torch.optim.Adam(twin.parameters(), 0.01)]
    for _ in range(3):
        for ours, theirs in zip(module.parameters(), twin.parameters(), strict=True):
            ours.grad = theirs.grad = torch.randn_like(ours)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(module.policy.state_dict(), twin.state_dict())


def test_a_muon_step_is_orthogonalised_nesterov_momentum_with_weight_decay():
    weight, momentum = torch.nn.Parameter(torch.randn(48, 16)), 0
    optimizer = MuonAdam([{"params": [weight], "muon": True}], lr=0.1)
    for _ in range(3):
        weight.grad, before = torch.randn(48, 16), weight.detach().clone()
        momentum = 0.9 * momentum + 0.1 * weight.grad
        direction = orthogonalize((0.9 * momentum + 0.1 * weight.grad).T[None])[0].T
        optimizer.step()
        expected = before * (1 - 0.1 * 0.02) - 0.1 * 0.2 * math.sqrt(48) * direction
        torch.testing.assert_close(weight.detach(), expected)


class Record(Callback):
    def __init__(self):
        self.batches, self.draws, self.rates, self.alphas = [], [], [], []

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.batches.append(getattr(batch, "coords", None))
        self.draws.append(outputs["draw"])
        self.alphas.append(float(outputs["draw"].objective.alpha))

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.rates.append(optimizer.param_groups[0]["lr"])


def record(callback, datamodule, **arguments):
    torch.manual_seed(5)
    recorder = Record()
    trainer(callback, recorder, **arguments).fit(tg.TSPModule(small()), datamodule)
    return recorder


def test_one_seed_gives_every_estimator_and_batch_size_the_same_instances():
    first = record(tg.Critic(), data(batch_size=6), max_steps=6).batches
    second = record(tg.UnorderedSet(), data(batch_size=4), max_steps=9).batches
    assert torch.equal(torch.cat(first), torch.cat(second))
    assert len(torch.cat(first).unique(dim=0)) == 36


def test_sizes_cover_a_range_and_a_curriculum_grows():
    sizes = record(tg.LeaveOneOut(2), data(num_cities=(4, 6), steps_per_epoch=30), max_steps=30)
    assert {coords.shape[1] for coords in sizes.batches} == {4, 5, 6}
    growing = record(tg.LeaveOneOut(2), data(num_cities=12, grow_from=4), max_steps=6)
    assert [coords.shape[1] for coords in growing.batches] == [4, 6, 8, 10, 12, 12]


@pytest.mark.parametrize(
    "length", [{"max_steps": 8}, {"max_epochs": 2}, {"max_epochs": 4, "accumulate_grad_batches": 2}]
)
def test_the_schedule_follows_the_runs_length(length):
    rates = record(tg.LeaveOneOut(2), data(), **length).rates
    assert max(rates[1:]) == pytest.approx(0.01 * 7 / 8)
    assert rates[-1] == pytest.approx(0.01 / 8)


def test_the_entropy_bonus_decays_linearly_to_0():
    alphas = record(tg.LeaveOneOut(2), data(), max_steps=8).alphas
    assert alphas[0] > 0 and alphas == pytest.approx([alphas[0] * (1 - i / 8) for i in range(8)])
    (for_best_of_4,) = record(tg.BestOf(4, m=4), data(), max_steps=1).alphas
    assert for_best_of_4 == pytest.approx(alphas[0] / 4)


def test_the_rollout_baseline_is_replaced_only_by_a_better_policy():
    for learning_rate, replaced in [(0.0, False), (0.02, True)]:
        module = tg.TSPModule(small(distance_bias=False), learning_rate=learning_rate)
        callback = tg.GreedyRollout(k=4, challenge_size=300)
        trainer(callback, max_epochs=1).fit(module, data(batch_size=32, steps_per_epoch=30))
        assert (callback.challenges, callback.replacements) == (1, replaced)
        torch.testing.assert_close(callback.frozen.state_dict(), module.policy.state_dict())


def test_the_critic_explains_more_than_the_moving_average():
    callback, module = tg.Critic(), tg.TSPModule(small(), entropy_bonus=0)
    trainer(callback, max_steps=120).fit(module, data(batch_size=32, steps_per_epoch=120))
    batch = Batch(torch.rand(2000, 8, 2))
    _, draw = callback.estimate(module(batch.coords), objective(batch.coords))
    assert callback.statistics(draw)["critic_loss"] < 0.85 * draw.cost.var()


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("name", ["GreedyRollout", "Critic", "WithoutReplacement", "PPO"])
def test_resuming_from_any_of_lightnings_checkpoints_is_exact(name, accumulate, tmp_path):
    def fit(folder, ckpt_path=None):
        torch.manual_seed(1 if ckpt_path else 0)
        saves = [
            ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
            ModelCheckpoint(folder, "{epoch}", save_on_train_epoch_end=True, save_top_k=-1),
        ]
        run = trainer(
            estimator(name),
            tg.Checkpointer(folder),
            *saves,
            max_epochs=3,
            accumulate_grad_batches=accumulate,
        )
        run.fit(tg.TSPModule(small(tg.AttentionModel)), data(), ckpt_path=ckpt_path)

    fit("whole")
    for start in ["step=1", "step=4", "epoch=0"]:  # mid-epoch, a last batch, an epoch's end
        fit(start, f"whole/{start}.ckpt")
        assert_same_weights("whole/last.ckpt", f"{start}/last.ckpt")


class Lengths(tg.Problem):
    """Tours of a batch that is a dict, under a cost that counts its evaluations."""

    evaluations = 0

    def cost(self, batch, sequences):
        self.evaluations += sequences.shape[:2].numel()
        return numpy_length(batch["coords"].numpy(), sequences.numpy())

    def apply(self, network, batch):
        return network(batch["coords"])


def loader():
    instances = [{"coords": torch.rand(6, 2), "name": str(i)} for i in range(24)]
    return DataLoader(instances, batch_size=2)


@pytest.mark.parametrize(
    ("name", "instances", "tours"),
    [("LeaveOneOut", 12, 48), ("SelfCritical", 12, 60), ("PPO", 4, 16)],
)
def test_a_run_counts_the_evaluations_of_its_cost(name, instances, tours):
    module = tg.PolicyModule(small(), problem=Lengths(), entropy_bonus=0)
    trainer(estimator(name, k=4), max_steps=6, limit_val_batches=0).fit(module, loader())
    assert module.progress.tours == module.problem.evaluations == tours
    assert module.progress.instances == instances


def test_each_batch_of_a_step_keeps_its_own_draw_for_ppos_updates():
    seen = record(tg.PPO(updates=3), data(), max_steps=4, accumulate_grad_batches=2).draws
    assert [next(i for i, x in enumerate(seen) if x is draw) for draw in seen] == [0, 1] * 3 + [
        6,
        7,
    ]
    instances = torch.cat([seen[i].objective.batch.coords for i in (0, 1, 6, 7)])
    assert torch.equal(instances, torch.cat(record(tg.GRPO(), data(), max_steps=4).batches))


def test_ppo_resumes_with_the_draw_of_a_users_own_batch():
    def fit(steps, folder, **resuming):
        torch.manual_seed(0)
        module = tg.PolicyModule(small(), problem=Lengths(), schedule="constant", entropy_bonus=0)
        recorder = Record()
        run = trainer(tg.PPO(), tg.Checkpointer(folder), recorder, max_steps=steps)
        with pytest.warns(UserWarning, match="passes over"):
            run.fit(module, loader(), **resuming)
        return recorder.draws[-1].objective.batch["name"]

    assert fit(4, "whole") == fit(2, "run") == fit(4, "run", ckpt_path="run/last.ckpt")
    assert_same_weights("whole/last.ckpt", "run/last.ckpt")


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("BestOf", {"m": 1}, "m >= 2"),
        ("BestOf", {"k": 2}, "k >= 3"),
        ("GRPO", {"eps": 0}, "eps"),
        ("Preference", {"scale": -1}, "scale"),
        ("PPO", {"updates": 0}, "updates"),
        ("PPO", {"clip": 0}, "clip"),
        ("PPO", {}, "scored_share"),
        ("GumbelSoftmax", {}, "scored_share"),
    ],
)
def test_a_setting_that_an_estimator_cannot_serve_is_refused(name, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        trainer(estimator(name, **arguments), max_steps=1).fit(
            tg.TSPModule(small(), scored_share=0.5), data()
        )


def test_measuring_the_variance_logs_it_and_leaves_the_run_unchanged():
    for folder, extra in [("plain", []), ("measured", [tg.GradientVariance(2, repeats=3)])]:
        torch.manual_seed(0)
        logger = TensorBoardLogger(folder, "", "")
        run = trainer(tg.Critic(), tg.Checkpointer(folder), *extra, max_steps=4, logger=logger)
        run.fit(tg.TSPModule(small(tg.AttentionModel)), data())
    assert_same_weights("plain/last.ckpt", "measured/last.ckpt")
    logged = events("measured").Scalars("train/gradient_variance")
    assert [event.step for event in logged if event.value > 0] == [2, 4]


def test_a_module_loads_without_its_estimator():
    module = tg.TSPModule(small(tg.AttentionModel), cost="longest_edge")
    trainer(tg.MultiStart(), tg.Checkpointer("."), max_steps=2).fit(module, data())
    loaded = tg.TSPModule.load_from_checkpoint("last.ckpt")
    assert (loaded.cost.name, loaded.policy.fixed_start) == ("longest_edge", True)
    (results,) = trainer().validate(loaded, data(), ckpt_path="last.ckpt", verbose=False)
    assert results == pytest.approx(module.results)


@pytest.mark.parametrize("callbacks", [[], [tg.LeaveOneOut(), tg.Reinforce()]])
def test_training_needs_exactly_one_estimator(callbacks):
    with pytest.raises(ValueError, match="exactly one estimator"):
        trainer(*callbacks, max_steps=1).fit(tg.TSPModule(small()), data())
