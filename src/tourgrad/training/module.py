"""The LightningModule: a batch to a distribution over sequences, and on to an estimator's loss."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.utilities import rank_zero_warn
from torch import Tensor, nn

from tourgrad.arguments import Recorded, arguments, describe, plain
from tourgrad.batches import is_empty
from tourgrad.estimators import Draw, Estimator, Objective
from tourgrad.functional import Autoregressive
from tourgrad.functional.compiling import begin_step
from tourgrad.functional.noise import seed_generator
from tourgrad.networks import evaluating, trained_weights
from tourgrad.policies import Policy, saving
from tourgrad.problems.base import BlackBox, Problem
from tourgrad.problems.tsp.costs import BUILT_IN
from tourgrad.ranks import interleave, world_size
from tourgrad.seeds import Stream, derive
from tourgrad.solving.search import Search
from tourgrad.training import checkpoint as checkpoints
from tourgrad.training import support
from tourgrad.training.data import Epoch, StreamDataModule
from tourgrad.training.entropy import entropy_scale
from tourgrad.training.evaluation import Evaluation, best_found, is_greedy, search_settings
from tourgrad.training.guard import Guard
from tourgrad.training.held_out import from_validation
from tourgrad.training.metered import Metered
from tourgrad.training.monitor import Monitor, Pictures
from tourgrad.training.optimizer import (
    MuonAdam,
    RunSchedule,
    hidden_matrices,
    linear_decay,
    split_weights,
)
from tourgrad.training.progress import Pace, Progress, callbacks_of, length_settings
from tourgrad.training.recipe import (
    ABILITIES,
    RECIPE,
    check_abilities,
    check_recipe,
    default_recipe,
)
from tourgrad.training.replay import Replay

CompileMode = Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]

_OWN_ARGUMENTS = (*RECIPE, *ABILITIES, "policy", "cost", "problem")  # others are a subclass's


class PolicyModule(Recorded, LightningModule):
    """Trains any policy on any cost, with the estimator among the Trainer's callbacks.

    Args:
        policy: A module from a batch to an `Autoregressive`. If unset, the problem's.
        cost: `[batch, k]` numbers to minimise, from a batch and `sequences[batch, k, length]`.
        problem: In place of `cost`: it also brings a policy, a critic, references and a picture.
        optimizer: `muon` uses Muon for the policy's hidden matrices, and Adam for the rest.
        learning_rate: The peak rate. If unset, 0.01 for `muon` and 0.002 for `adam`, and a
            twentieth of that for a policy that is already trained.
        schedule: `linear` warms the rate up and decays it to 0 at the run's end.
        entropy_bonus: The bonus's first weight, which decays to 0 at the run's end. Its unit is the
            cost's standard deviation over random sequences, divided by their length, and by `m`
            for `BestOf`. If unset, 1, and 0.2 for a policy that is already trained.
        max_grad_norm: The policy's gradient, and a critic's, are each clipped to this norm, unless
            the Trainer has a `gradient_clip_val`.
        compile_mode: A mode of `torch.compile` for training a built-in policy.
        scored_share: A built-in policy scores this share of the sampled steps, chosen at random
            by their weight in the gradient. Below 1, a step is quicker, and its gradient has the
            same mean and a little more variance.
    """

    def __init__(
        self,
        policy: nn.Module | None = None,
        cost: Callable[..., Any] | None = None,
        problem: Problem | None = None,
        optimizer: Literal["muon", "adam"] = "muon",
        learning_rate: float | None = None,
        schedule: Literal["linear", "constant"] = "linear",
        entropy_bonus: float | None = None,
        max_grad_norm: float | None = 1.0,
        compile_mode: CompileMode | None = None,
        scored_share: float = 1.0,
    ) -> None:
        super().__init__()
        if (cost is None) == (problem is None):
            raise ValueError("give either a cost or a problem")
        given = {"learning_rate": learning_rate, "entropy_bonus": entropy_bonus}
        check_recipe(optimizer, schedule, max_grad_norm, **given)
        self.problem: Problem = BlackBox(cost) if cost else problem  # type: ignore[assignment]
        self.policy = self.problem.policy() if policy is None else policy
        check_abilities(self.policy, compile_mode=compile_mode, scored_share=scored_share)
        defaults = default_recipe(optimizer, saving.trained_cost(self.policy) is not None)
        self._defaults = {name: defaults[name] for name in given if given[name] is None}
        self.learning_rate = defaults["learning_rate"] if learning_rate is None else learning_rate
        self.entropy_bonus = defaults["entropy_bonus"] if entropy_bonus is None else entropy_bonus
        self.optimizer, self.schedule = optimizer, schedule
        self.max_grad_norm, self.compile_mode = max_grad_norm, compile_mode
        self.scored_share = scored_share
        self.estimator: Estimator | None = None
        self.search = Search("greedy")  # how validation, test and prediction decode
        self.evaluation: Evaluation | None = None  # the latest
        self.auxiliary = nn.ModuleDict()  # the estimator's network, if it has one
        self.strict_loading = False  # it may be missing. The policy's weights are checked.
        self.progress = Progress(seed=torch.initial_seed())
        self.pace = Pace(self.progress)
        self._entropy_scales: dict[int, Tensor] = {}
        self._replay = Replay()

    @property
    def results(self) -> dict[str, float]:
        """Of the latest validation or test."""
        return self.progress.results

    def forward(self, batch: Any) -> Autoregressive:
        return self.problem.apply(self.policy, self.problem.accept(batch))

    def configure_callbacks(self) -> list[Callback]:
        if self.trainer.state.fn != "fit":
            return []
        support.check_callbacks(self.trainer)
        estimators = callbacks_of(self.trainer, Estimator)
        if len(estimators) != 1:
            names = " and ".join(type(estimator).__name__ for estimator in estimators) or "none"
            raise ValueError(f"training needs exactly one estimator callback, but has {names}")
        self.estimator, guard = estimators[0], Guard(self.policy, self.progress)
        pictures = Pictures(self.problem, self.policy, self.progress)
        return [self.pace, guard, Monitor(self.estimator, guard), pictures]

    def setup(self, stage: str) -> None:
        support.check_devices(self.trainer)
        checkpoints.use_safe_io(self.trainer)
        if stage != "fit" or self.estimator is None:
            return
        support.check_scored_share(self.estimator, self.scored_share)
        self._bind(self.estimator)
        for name in ABILITIES:
            if hasattr(self.policy, name):
                setattr(self.policy, name, getattr(self, name))
        self.progress.seed = self.trainer.strategy.broadcast(self.progress.seed)
        if not self.global_step:  # a new run, unless a checkpoint is about to be loaded
            self.progress.run, self.progress.results, self._entropy_scales = "", {}, {}
            self._replay = Replay()
        self._is_checked = isinstance(self.policy, Policy)
        self._starts_trained = saving.trained_cost(self.policy) is not None
        if self._starts_trained:  # the best checkpoint must beat the weights that it began with
            self.trainer.num_sanity_val_steps = math.inf
        elif not is_greedy(self.search):  # one that cannot be made fails now, not after an epoch
            self.trainer.num_sanity_val_steps = self.trainer.num_sanity_val_steps or 1

    def _bind(self, estimator: Estimator) -> None:
        self._task = Metered(self.problem, self.progress)
        network = estimator.bind(self.policy, self._task, self._held_out)
        self.auxiliary = nn.ModuleDict({} if network is None else {"network": network})

    def on_train_start(self) -> None:
        if not self.global_step:
            self.problem.check_policy(self.policy)
        support.check_optimizer(self.trainer, self.auxiliary)
        saving.mark_trained(self.policy, self.problem.name)
        for config in self.trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, RunSchedule):
                config.scheduler.restart(self.learning_rate)
        if data := self._stream():
            repeats = self.trainer.overfit_batches  # type: ignore[attr-defined]
            data.follow(self.progress, int(self.trainer.num_training_batches) if repeats else 0)
        elif self.estimator and (updates := self.estimator.updates_per_draw) > 1:
            rank_zero_warn(
                f"{type(self.estimator).__name__} draws in one step of {updates}, and passes over "
                "the loader's other batches: shuffle it, so that all instances get their turn."
            )

    def on_train_end(self) -> None:
        if data := self._stream():
            data.stop_following()

    def _stream(self) -> StreamDataModule | None:
        loader = self.trainer.train_dataloader
        return loader.data if isinstance(loader, Epoch) else None

    def _held_out(self, version: int, count: int) -> list[Any]:
        data = self._stream()
        batches = data.held_out(version, count) if data else from_validation(self.trainer, count)
        moved = (self.trainer.strategy.batch_to_device(batch) for batch in batches)
        return [self.problem.accept(batch) for batch in moved if not is_empty(batch)]

    def training_step(self, batch: Any) -> dict[str, Any]:
        assert self.estimator is not None
        if self.compile_mode:
            begin_step(self.compile_mode, trained_weights(self))
        batch = self.problem.accept(batch)
        self._replay.restore(batch, self._task, self.device)
        if draw := self._replay.take(self.global_step):
            loss = self.estimator.loss(self._distribution(draw.objective.batch), draw)
            self.progress.count(instances=0)
        else:
            loss, draw = self._estimate(self.estimator, batch)
            later = range(self.global_step + 1, self.global_step + self.estimator.updates_per_draw)
            self._replay.keep(draw, later)
            self.progress.count(len(draw.cost) * world_size())
        weights = self.estimator.weights(draw)
        cost = (draw.raw_cost * weights).sum(-1).mean()
        # The estimator's gradient, with the mean cost as its value, for callbacks that watch it.
        return {"loss": loss - loss.detach() + cost, "cost": cost, "draw": draw, "weights": weights}

    def _distribution(self, batch: Any) -> Autoregressive:
        self._seed(Stream.DROPOUT)
        distribution = self.problem.apply(self.policy, batch)
        if not self._is_checked:
            support.check_distribution(distribution, type(self.policy).__name__)
            self._is_checked = True
        return distribution

    def _estimate(self, estimator: Estimator, batch: Any) -> tuple[Tensor, Draw]:
        distribution = self._distribution(batch)
        alpha = self._entropy_weight(batch, distribution.length, estimator.best_of)
        self._seed(Stream.NOISE)
        return estimator.estimate(distribution, Objective(batch, self._task, alpha))

    def _seed(self, stream: Stream) -> None:
        counters = (self.progress.batches, self.global_rank)
        seed_generator(self.device, derive(self.progress.seed, stream, *counters))

    def _entropy_weight(self, batch: Any, length: int, best_of: int) -> Tensor | float:
        if not self.entropy_bonus:
            return 0.0
        if length not in self._entropy_scales:
            self._seed(Stream.PROBES)
            with evaluating(self.policy):
                distribution = self.problem.apply(self.policy, batch)
                scale = entropy_scale(distribution, Objective(batch, self.problem))
            self._entropy_scales[length] = scale
        scale = self._entropy_scales[length] = self._entropy_scales[length].to(self.device)
        # The best of m samples rewards variety by itself, and a full bonus would drown it out.
        return scale * (self.entropy_bonus * (1 - self.progress.fraction) / best_of)

    def default_optimizer(self) -> MuonAdam:
        matrices = hidden_matrices(self.policy) if self.optimizer == "muon" else []
        taken = set(matrices)
        rest = [weight for weight in trained_weights(self) if weight not in taken]
        groups: list[dict[str, Any]] = [{"params": rest}, {"params": matrices, "muon": True}]
        return MuonAdam([group for group in groups if group["params"]], self.learning_rate)

    def configure_optimizers(self) -> Any:
        def factor(_: int) -> float:
            fraction = self.pace.fraction_at(self.global_step)
            return linear_decay(fraction) if self.schedule == "linear" else 1.0

        optimizer = self.default_optimizer()
        return [optimizer], [{"scheduler": RunSchedule(optimizer, factor), "interval": "step"}]

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip the policy apart from a critic, whose gradient would shrink the policy's step."""
        by_value = gradient_clip_algorithm == "value"
        clip = nn.utils.clip_grad_value_ if by_value else nn.utils.clip_grad_norm_
        if limit := self.max_grad_norm if gradient_clip_val is None else gradient_clip_val:
            for weights in filter(None, split_weights(optimizer, self.policy)):
                clip(weights, limit, foreach=True)

    def on_validation_start(self) -> None:
        split: Literal["val", "test"] = "test" if self.trainer.testing else "val"
        self.evaluation = Evaluation(split, self.search, self.problem, self.policy)

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        assert self.evaluation is not None
        self.evaluation.add(self.problem.accept(batch), batch_idx, dataloader_idx)

    def on_validation_epoch_end(self) -> None:
        assert self.evaluation is not None
        results = self.evaluation.finish()
        if self.trainer.sanity_checking and not self._starts_trained:
            return
        self.progress.results = results
        # In a fit, `Monitor` gives them to the loggers, at the same step as the other curves.
        to_loggers = False if self.trainer.state.fn == "fit" else None
        self.log_dict(
            results, logger=to_loggers, sync_dist=True, reduce_fx="max", add_dataloader_idx=False
        )

    on_test_start = on_validation_start
    test_step = validation_step
    on_test_epoch_end = on_validation_epoch_end

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Any:
        """The batch's best `[batch, length]` sequences."""
        batch = self.problem.accept(batch)
        if is_empty(batch):
            return torch.empty(0, 0, dtype=torch.long, device=self.device)
        counters = (dataloader_idx, batch_idx)
        return best_found(self.search, self.problem, self.policy, batch, *counters)[:, 0]

    def records(self, batch: Any, predicted: Any) -> list[dict[str, Any]]:
        """What `tourgrad predict` prints for all ranks' shares of a batch."""
        batch, sequences = self.problem.accept(batch), predicted[:, None]
        costs = self.problem.evaluate(batch, sequences)[:, 0].tolist() if len(predicted) else []
        pairs = zip(predicted.tolist(), costs, strict=True)
        return interleave([{"sequence": sequence, "cost": cost} for sequence, cost in pairs])

    def on_save_checkpoint(self, checkpoint: saving.Checkpoint) -> None:
        own = checkpoint[saving.KEY] = saving.header(self.policy, self.problem.name)
        config = own["config"]
        config["model"] |= plain({name: getattr(self, name) for name in RECIPE})
        config["problem"] = describe(self.problem)
        if self.estimator:
            config["estimator"] = describe(self.estimator)
        config["data"] = arguments(self.trainer.datamodule)  # type: ignore[attr-defined]
        config["data"].pop("problem", None)
        config["trainer"] = length_settings(self.trainer)
        config |= search_settings(self.search)
        own["progress"] = dataclasses.asdict(self.progress)
        own["arguments"] = {k: v for k, v in arguments(self).items() if k not in _OWN_ARGUMENTS}
        own["entropy_scales"] = dict(self._entropy_scales)
        if self.estimator and self.estimator.updates_per_draw > 1:
            own["draws"] = self._replay.state()

    def on_load_checkpoint(self, checkpoint: saving.Checkpoint) -> None:
        saving.upgrade(checkpoint, "the file")
        saving.restore_policy(checkpoint, self.policy)
        if self.trainer.state.fn != "fit":
            return
        if self.estimator and checkpoint["global_step"] > self.global_step:
            support.check_resuming_callbacks(self.trainer)
            self._bind(self.estimator)  # a copy of the policy must follow the checkpoint
        checkpoints.check_resumable(checkpoint, self.estimator, self.optimizer, self.problem.name)
        own = checkpoint[saving.KEY]
        vars(self.progress).update(own["progress"])
        self._entropy_scales, self._replay = dict(own["entropy_scales"]), Replay(own.get("draws"))
        for name, default in self._defaults.items():  # what was left unset goes on as it was
            if getattr(self, name) == default:
                setattr(self, name, own["config"]["model"][name])

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: saving.PathLike, map_location: Any = None, **changes: Any
    ) -> Self:
        """Rebuild the module with its policy's weights. `changes` override its arguments.

        A policy, a cost or a problem from outside tourgrad must be among them.
        """
        checkpoint = saving.read_checkpoint(checkpoint_path)
        own = checkpoint[saving.KEY]
        saved = own["config"]["model"] | own.get("arguments", {})
        policy = changes.get("policy")
        if problem := changes.get("problem"):
            saved["cost"], policy = None, problem.policy() if policy is None else policy
        elif "cost" not in changes and saved["cost"] not in BUILT_IN:
            raise ValueError(f"{checkpoint_path} names {saved['cost']}: pass cost= or problem=")
        changes["policy"] = saving.restore_policy(checkpoint, policy)
        module = cls(**saved | changes)
        module.load_state_dict(checkpoint["state_dict"], strict=False)  # a subclass's own weights
        return module if map_location is None else module.to(map_location)


def policy_module(module: LightningModule) -> PolicyModule:
    """The module of a callback that serves no other kind."""
    if not isinstance(module, PolicyModule):
        raise ValueError(
            f"this callback needs a tourgrad.PolicyModule, not {type(module).__name__}"
        )
    return module
