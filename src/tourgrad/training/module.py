"""The LightningModule: instances to a distribution over tours, and that to an estimator's loss."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import Tensor, distributed, nn

from tourgrad.arguments import Recorded, arguments, describe, import_path
from tourgrad.cpu import keep_freed_memory
from tourgrad.estimators import Estimator, Objective
from tourgrad.functional.noise import seed_generator
from tourgrad.policies import CompactPolicy, Policy, TourDistribution
from tourgrad.policies import saving as checkpoints
from tourgrad.problems.tsp.costs import BUILT_IN, TOUR_LENGTH, Cost
from tourgrad.problems.tsp.instances import Batch, Instance
from tourgrad.ranks import world_size
from tourgrad.seeds import Stream, derive
from tourgrad.solving.search import Search, Solution, greedy_tours
from tourgrad.training.checkpoint import SafeCheckpointIO
from tourgrad.training.entropy import entropy_scale
from tourgrad.training.metrics import MeanCost, OptimalityGap
from tourgrad.training.monitor import Monitor
from tourgrad.training.optimizer import MuonAdam
from tourgrad.training.progress import Progress, fraction_done, length_settings, total_steps

CompileMode = Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]

_WARM_UP = 0.02  # of the run


class TSPModule(Recorded, LightningModule):
    """Trains a policy with the estimator among the Trainer's callbacks.

    Args:
        policy: The network. `CompactPolicy()` if unset.
        cost: What to minimise: `tour_length`, `longest_edge`, or a function or its import path.
        optimizer: `muon` uses Muon for the policy's hidden matrices, and Adam for the rest.
        learning_rate: The peak rate.
        schedule: `linear` warms the rate up and decays it to 0 at the run's end.
        entropy_bonus: The bonus's first weight, which decays to 0 at the run's end. Its unit is the
            cost's standard deviation over random tours, divided by the number of cities.
        max_grad_norm: The policy's gradient, and a critic's, are each clipped to this norm, unless
            the Trainer has a `gradient_clip_val`.
        compile_mode: A mode of `torch.compile` for training. `reduce-overhead` uses CUDA graphs.
    """

    def __init__(
        self,
        policy: Policy | None = None,
        cost: str | Callable[..., Any] = TOUR_LENGTH,
        optimizer: Literal["muon", "adam"] = "muon",
        learning_rate: float = 0.01,
        schedule: Literal["linear", "constant"] = "linear",
        entropy_bonus: float = 1.0,
        max_grad_norm: float | None = 1.0,
        compile_mode: CompileMode | None = None,
    ) -> None:
        super().__init__()
        if optimizer not in ("muon", "adam") or schedule not in ("linear", "constant"):
            raise ValueError("optimizer must be muon or adam, and schedule linear or constant")
        for name, value in {"learning_rate": learning_rate, "entropy_bonus": entropy_bonus}.items():
            if not 0 <= value < math.inf:
                raise ValueError(f"{name} must be finite and not negative, not {value}")
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise ValueError(f"max_grad_norm must be positive or null, not {max_grad_norm}")
        self.policy = CompactPolicy() if policy is None else policy
        self.cost = Cost(cost)
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.entropy_bonus = entropy_bonus
        self.max_grad_norm = max_grad_norm
        self.compile_mode = compile_mode
        self.search = Search("greedy")  # how `Trainer.predict` decodes
        self.progress = Progress(seed=torch.initial_seed())
        self.fraction = 0.0  # of the run that is done
        self.auxiliary = nn.ModuleDict()  # the estimator's network, if it has one
        self.mean_cost, self.gap = MeanCost(), OptimalityGap()
        self.results: dict[str, float] = {}  # of the latest validation or test
        self._entropy_scales: dict[int, Tensor] = {}

    def forward(self, coords: Tensor) -> TourDistribution:
        return self.policy(coords)

    def configure_callbacks(self) -> list[Callback]:
        return [] if self._callbacks_of(Monitor) else [Monitor()]

    def setup(self, stage: str) -> None:
        keep_freed_memory()
        if type(self.trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            self.trainer.strategy.checkpoint_io = SafeCheckpointIO()
        if stage != "fit":
            return
        estimators = self._callbacks_of(Estimator)
        if len(estimators) != 1:
            names = " and ".join(type(estimator).__name__ for estimator in estimators) or "none"
            raise ValueError(f"training needs exactly one estimator callback, but has {names}")
        self.estimator: Estimator = estimators[0]
        network = self.estimator.attach(self.policy)
        self.auxiliary = nn.ModuleDict({} if network is None else {"network": network})
        self.policy.compile_mode = self.compile_mode
        self.progress.seed = self.trainer.strategy.broadcast(self.progress.seed)

    def _callbacks_of(self, kind: type[Callback]) -> list[Any]:
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        return [callback for callback in callbacks if isinstance(callback, kind)]

    def on_train_start(self) -> None:
        self.total_steps = total_steps(self.trainer)
        self.fraction = fraction_done(self.trainer, self.total_steps)

    def training_step(self, batch: Batch | Tensor) -> dict[str, Any]:
        batch = Batch(batch) if isinstance(batch, Tensor) else batch
        if self.compile_mode:
            torch.compiler.cudagraph_mark_step_begin()
        counters = (self.progress.batches, self.global_rank)
        seed_generator(self.device, derive(self.progress.seed, Stream.NOISE, *counters))
        objective = Objective(batch, self.cost, self._entropy_weight(batch))
        loss, draw = self.estimator.estimate(self.policy(batch.planar), objective)
        self.progress.count(len(batch.coords) * world_size(), draw.tours.shape[1])
        return {"loss": loss, "draw": draw}

    def on_train_batch_end(self, *_: Any) -> None:
        self.fraction = fraction_done(self.trainer, self.total_steps)
        if self.fraction == 1 or self.trainer.should_stop:
            # Lightning validates a run that ends within an epoch only if it is told to stop.
            self.trainer.should_stop = True
            self.trainer.check_val_every_n_epoch = self.trainer.check_val_every_n_epoch and 1

    def _entropy_weight(self, batch: Batch) -> Tensor | float:
        if not self.entropy_bonus:
            return 0.0
        scale = self._entropy_scales.get(batch.num_cities)
        scale = entropy_scale(self.cost, batch) if scale is None else scale.to(self.device)
        self._entropy_scales[batch.num_cities] = scale
        return scale * (self.entropy_bonus * (1 - self.fraction))

    def configure_optimizers(self) -> MuonAdam:
        matrices = (
            [
                p
                for p in self.policy.parameters()
                if p.requires_grad and p.ndim == 2 and min(p.shape) > 2
            ]
            if self.optimizer == "muon"
            else []
        )
        taken = set(matrices)
        rest = [param for param in self.parameters() if param.requires_grad and param not in taken]
        groups: list[dict[str, Any]] = [{"params": rest}, {"params": matrices, "muon": True}]
        return MuonAdam(groups if matrices else groups[:1], self.learning_rate)

    def configure_gradient_clipping(
        self,
        optimizer: Any,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip, set the learning rate and mask a non-finite update, all without a host sync."""
        if gradient_clip_algorithm == "value":
            raise ValueError("gradients are clipped by norm: leave gradient_clip_algorithm unset")
        limit = (self.max_grad_norm if gradient_clip_val is None else gradient_clip_val) or math.inf
        self.grad_norm = nn.utils.clip_grad_norm_(self.policy.parameters(), limit, foreach=True)
        norms = self.grad_norm
        if trained := [param for param in self.auxiliary.parameters() if param.requires_grad]:
            norms = norms + nn.utils.clip_grad_norm_(trained, limit, foreach=True)
        optimizer.skip = (~norms.isfinite()).float()
        for group in optimizer.param_groups:
            group["lr"] = self.learning_rate * self._rate_factor()

    def _rate_factor(self) -> float:
        if self.schedule == "constant":
            return 1.0
        return min(0.05 + self.fraction / _WARM_UP, 1) * (1 - self.fraction)

    def share_buffers(self) -> None:
        """Give all ranks rank 0's batch-norm statistics, so that they evaluate one policy."""
        if world_size() > 1:
            for buffer in self.policy.buffers():
                distributed.broadcast(buffer, 0)

    def greedy_cost(self, batch: Batch, policy: Policy | None = None) -> Tensor:
        """The `[batch]` costs of greedy tours, by this module's policy or another."""
        batch = batch._replace(coords=batch.coords.to(self.device))
        if not len(batch.coords):
            return batch.coords.new_empty(0)
        with self.trainer.precision_plugin.forward_context():
            tours = greedy_tours(policy or self.policy, batch)
        return self.cost(batch, tours[:, None])[:, 0]

    def validation_step(self, batch: Batch | Tensor) -> None:
        batch = Batch(batch) if isinstance(batch, Tensor) else batch
        cost = self.greedy_cost(batch)
        self.mean_cost.update(cost)
        if batch.optimum is not None and self.cost.name == TOUR_LENGTH:
            self.gap.update(cost, batch.optimum.to(cost))

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        split = "test" if self.trainer.testing else "val"
        metrics = {f"{split}/cost": self.mean_cost, f"{split}/gap_percent": self.gap}
        self.results = {tag: m.compute().item() for tag, m in metrics.items() if m.update_called}
        for metric in metrics.values():
            metric.reset()
        # In a fit, `Monitor` gives them to the loggers, at the same step as the other curves.
        to_loggers = False if self.trainer.state.fn == "fit" else None
        self.log_dict(self.results, logger=to_loggers, sync_dist=True, reduce_fx="max")

    on_test_epoch_end = on_validation_epoch_end

    def predict_step(self, instances: Sequence[Instance]) -> list[Solution]:
        """Share the instances among the ranks. Every rank returns all solutions, in input order."""
        ranks = world_size()
        share = self.search.solve(self.policy, instances[self.global_rank :: ranks], self.cost)
        shares: list[Any] = [share] * ranks
        if ranks > 1:
            distributed.all_gather_object(shares, share)
        return [shares[i % ranks][i // ranks] for i in range(len(instances))]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        model = {"policy": describe(self.policy), "cost": self.cost.name}
        config = {"model": arguments(self) | model}
        if estimators := self._callbacks_of(Estimator):
            config["estimator"] = describe(estimators[0])
        if datamodule := self.trainer.datamodule:  # type: ignore[attr-defined]
            config["data"] = arguments(datamodule)
        config["trainer"] = length_settings(self.trainer)
        checkpoint[checkpoints.KEY] = checkpoints.header(self.policy, self.cost.name) | {
            "config": config,
            "progress": dataclasses.asdict(self.progress),
            "entropy_scales": dict(self._entropy_scales),
            "results": dict(self.results),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.upgrade(checkpoint, "the file")
        checkpoints.restore_policy(checkpoint, self.policy)
        own, weights = checkpoint[checkpoints.KEY], checkpoint["state_dict"]
        if self.trainer.state.fn != "fit":
            policy = {key: value for key, value in weights.items() if key.startswith("policy.")}
            checkpoint["state_dict"] = policy | self.auxiliary.state_dict(prefix="auxiliary.")
            return
        self._check_resumable(own["config"])
        self.progress = Progress(**own["progress"])
        self._entropy_scales = dict(own["entropy_scales"])
        self.results = dict(own["results"])

    def _check_resumable(self, config: dict[str, Any]) -> None:
        advice = "to start a new run from its weights, use --init_weights or load_policy"
        if "estimator" not in config:
            raise ValueError(f"the checkpoint holds a policy but no run to resume: {advice}")
        for saved, given in [
            (config["estimator"]["class_path"], import_path(self.estimator)),
            (config["model"]["optimizer"], self.optimizer),
            (config["model"]["cost"], self.cost.name),
        ]:
            if saved != given:
                raise ValueError(f"the checkpoint was trained with {saved}, not {given}: {advice}")

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: checkpoints.PathLike, map_location: Any = None, **changes: Any
    ) -> Self:
        """Rebuild the module with its policy's weights. `changes` override its arguments."""
        saved = checkpoints.read_checkpoint(checkpoint_path)[checkpoints.KEY]["config"]["model"]
        if "cost" not in changes and saved.get("cost", TOUR_LENGTH) not in BUILT_IN:
            raise ValueError(f"{checkpoint_path} names the cost {saved['cost']}: pass it as cost=")
        changes["policy"] = checkpoints.load_policy(checkpoint_path, changes.get("policy"))
        module = cls(**(saved | changes))
        return module if map_location is None else module.to(map_location)
