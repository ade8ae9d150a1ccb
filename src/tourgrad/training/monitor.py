"""What a run writes to TensorBoard, or to any other Lightning logger."""

import time
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor, nn
lazy from torch.utils.tensorboard.summary import hparams

from tourgrad.batches import is_empty, select
from tourgrad.estimators import Draw, Estimator
from tourgrad.problems.base import Problem
from tourgrad.ranks import mean_over_ranks
from tourgrad.training.guard import Guard
from tourgrad.training.progress import Progress, is_ending, is_log_step

_PICTURES = 4  # in a run, besides the last
_INSTANCES_IN_PICTURE = 4


class Monitor(Callback):
    """Sums each step's figures on the device, and reads them back only at a log step."""

    def __init__(self, estimator: Estimator, guard: Guard) -> None:
        self.estimator, self.guard, self.progress = estimator, guard, guard.progress

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step
        self._start_window()
        self._log_hyperparameters(trainer)
        if self._step or self.progress.results:  # a trained policy is validated before step 1
            self._log(trainer, {} if self._step else self.progress.results)

    def _start_window(self) -> None:
        self._sums: Tensor | float = 0.0
        self._start = (self.progress.batches, self.progress.tours, time.perf_counter())
        self._validating = 0.0

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        draw: Draw = outputs["draw"]
        entropy = -(draw.log_prob.nan_to_num(neginf=0) * outputs["weights"]).sum(-1).mean()
        self._sums = self._sums + torch.stack([outputs["cost"], entropy]).double()
        stepped, self._step = trainer.global_step > self._step, trainer.global_step
        if stepped and is_log_step(trainer, self.progress):
            self._log_window(trainer, draw)

    def _log_window(self, trainer: Trainer, draw: Draw) -> None:
        batches, tours, clock = self._start
        means = torch.as_tensor(self._sums) / (self.progress.batches - batches)
        cost, entropy = mean_over_ranks(means).tolist()
        seconds = time.perf_counter() - clock - self._validating
        scalars = {
            "train/cost": cost,
            "train/entropy": entropy,
            "train/entropy_weight": float(draw.objective.alpha),
            "train/grad_norm": float(self.guard.grad_norm),
            "train/learning_rate": self._rate,
            "train/skipped_updates": self.progress.skipped_updates,
            "perf/tours_per_second": (self.progress.tours - tours) / seconds,
        }
        for name, value in self.estimator.statistics(draw).items():
            value = mean_over_ranks(value.detach()) if isinstance(value, Tensor) else value
            scalars[f"estimator/{name}"] = float(value)
        trainer.callback_metrics.update({tag: torch.tensor(x) for tag, x in scalars.items()})
        self._log(trainer, scalars)
        self._start_window()

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        self._rate = float(optimizer.param_groups[0]["lr"])

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validation_start = time.perf_counter()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._log(trainer, self.progress.results)
            self._validating += time.perf_counter() - self._validation_start

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        log_scalars(trainer, {"progress/fraction": 1})  # also if it was stopped early

    def _log(self, trainer: Trainer, scalars: dict[str, float]) -> None:
        names = ("instances", "tours", "seconds", "fraction")
        counters = {f"progress/{name}": getattr(self.progress, name) for name in names}
        log_scalars(trainer, scalars | counters)

    def _log_hyperparameters(self, trainer: Trainer) -> None:
        group = trainer.optimizers[0].param_groups[0]
        settings = {
            "estimator": type(self.estimator).__name__,
            "k": self.estimator.k or "all",
            "variant": getattr(self.estimator, "variant", ""),
            "seed": self.progress.seed,
            "policy": type(self.guard.policy).__name__,
            "learning_rate": float(group.get("initial_lr", group["lr"])),
            "world_size": trainer.world_size,
        }
        for logger in trainer.loggers:
            if not isinstance(logger, TensorBoardLogger):
                logger.log_hyperparams(settings)
        # The logger's own method would add a made-up first point to the curves of these tags.
        for writer in tensorboard_writers(trainer):
            for summary in hparams(settings, {"val/gap_percent": 0, "val/cost": 0}):
                writer.file_writer.add_summary(summary)


class Pictures(Callback):
    """Draws the first validation instances with their greedy solutions, a few times in a run."""

    def __init__(self, problem: Problem, policy: nn.Module, progress: Progress) -> None:
        self.problem, self.policy, self.progress = problem, policy, progress
        self._drawn = 0

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if batch_idx or dataloader_idx or trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        due = self.progress.fraction * _PICTURES >= self._drawn or is_ending(trainer, self.progress)
        for writer in tensorboard_writers(trainer) if due and not is_empty(batch) else ():
            self._drawn = int(self.progress.fraction * _PICTURES) + 1
            few = select(self.problem.accept(batch), slice(_INSTANCES_IN_PICTURE))
            sequences = self.problem.greedy(self.policy, few)
            drawn = (few, sequences[:, 0], self.problem.evaluate(few, sequences)[:, 0])
            if figure := self.problem.picture(*move_data_to_device(drawn, torch.device("cpu"))):
                writer.add_figure("val/tours", figure, trainer.global_step, close=False)


def log_scalars(trainer: Trainer, scalars: dict[str, float]) -> None:
    for logger in trainer.loggers:
        logger.log_metrics(scalars, trainer.global_step)


def tensorboard_writers(trainer: Trainer) -> list[Any]:
    loggers = trainer.loggers if trainer.is_global_zero else []
    return [logger.experiment for logger in loggers if isinstance(logger, TensorBoardLogger)]
