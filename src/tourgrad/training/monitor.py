"""What a run writes to TensorBoard, or to any other Lightning logger."""

import time
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.utilities import rank_zero_warn
from torch import Tensor

from tourgrad.estimators import Draw
from tourgrad.problems.tsp.instances import Batch
from tourgrad.ranks import mean_over_ranks
from tourgrad.solving.search import greedy_tours

_PICTURES = 4  # in a run, besides the last
_TOURS_IN_PICTURE = 4


class Monitor(Callback):
    """Sums each step's figures on the device, and reads them back only at a log step."""

    def __init__(self) -> None:
        self._examples: Batch | None = None

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._step = trainer.global_step
        self._clock = time.perf_counter()
        self._pictures = 0
        self._start_window(pl_module)
        _log_hyperparameters(trainer, pl_module)

    def _start_window(self, module: Any) -> None:
        self._sums = torch.zeros(3, dtype=torch.float64, device=module.device)
        self._skips = torch.zeros((), device=module.device)
        self._window = (module.progress.tours, time.perf_counter())

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        draw: Draw = outputs["draw"]
        figures = torch.stack([draw.raw_cost, -draw.log_prob.nan_to_num(neginf=0)])
        self._sums[:2] += (figures * pl_module.estimator.weights(draw)).sum(-1).mean(-1)
        self._sums[2] += 1
        self._tick(pl_module)
        if trainer.global_step == self._step:  # the gradient is still accumulating
            return
        self._step = trainer.global_step
        self._skips += trainer.optimizers[0].skip  # type: ignore[attr-defined]
        last = trainer.should_stop or self._step >= pl_module.total_steps
        if last or self._step % max(trainer.log_every_n_steps, 1) == 0:  # type: ignore[attr-defined]
            self._log_window(trainer, pl_module, draw)

    def _tick(self, module: Any) -> None:
        earlier, self._clock = self._clock, time.perf_counter()
        module.progress.seconds += self._clock - earlier

    def _log_window(self, trainer: Trainer, module: Any, draw: Draw) -> None:
        cost, entropy = mean_over_ranks(self._sums[:2] / self._sums[2]).tolist()
        if skipped := int(self._skips):
            module.progress.skipped_updates += skipped
            rank_zero_warn(f"Skipped {skipped} non-finite update(s) up to step {self._step}.")
        tours, start = self._window
        scalars = {
            "train/cost": cost,
            "train/entropy": entropy,
            "train/entropy_weight": float(draw.objective.alpha),
            "train/grad_norm": float(module.grad_norm),
            "train/learning_rate": trainer.optimizers[0].param_groups[0]["lr"],
            "train/skipped_updates": module.progress.skipped_updates,
            "perf/tours_per_second": (module.progress.tours - tours)
            / (time.perf_counter() - start),
        }
        for name, value in module.estimator.statistics(draw).items():
            value = mean_over_ranks(value.detach()) if isinstance(value, Tensor) else value
            scalars[f"estimator/{name}"] = float(value)
        trainer.callback_metrics.update({tag: torch.tensor(x) for tag, x in scalars.items()})
        log_scalars(trainer, scalars | _counters(module))
        self._start_window(module)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: Any, batch: Any, *_: Any
    ) -> None:
        if self._examples is None and isinstance(batch, Batch):
            self._examples = batch.select(slice(_TOURS_IN_PICTURE))

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._validation_start = time.perf_counter()

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.sanity_checking or trainer.state.fn != "fit":
            return
        self._tick(pl_module)
        log_scalars(trainer, pl_module.results | _counters(pl_module))
        if pl_module.fraction * _PICTURES >= self._pictures or trainer.should_stop:
            self._pictures = int(pl_module.fraction * _PICTURES) + 1
            self._log_picture(trainer, pl_module)
        tours, start = self._window  # throughput is that of training alone
        self._window = (tours, start + time.perf_counter() - self._validation_start)

    def _log_picture(self, trainer: Trainer, module: Any) -> None:
        for writer in tensorboard_writers(trainer):
            if (batch := self._examples) is not None:
                from tourgrad.problems.tsp.drawing import draw_tours  # Matplotlib is slow to import

                tours = greedy_tours(module.policy, batch).cpu()
                titles = [f"cost {cost:.5g}" for cost in module.cost(batch, tours[:, None])[:, 0]]
                figure = draw_tours(batch.coords.cpu(), tours.cpu(), titles, batch.metric)
                writer.add_figure("val/tours", figure, trainer.global_step, close=False)


def log_scalars(trainer: Trainer, scalars: dict[str, float]) -> None:
    for logger in trainer.loggers:
        logger.log_metrics(scalars, trainer.global_step)


def tensorboard_writers(trainer: Trainer) -> list[Any]:
    loggers = trainer.loggers if trainer.is_global_zero else []
    return [logger.experiment for logger in loggers if isinstance(logger, TensorBoardLogger)]


def _counters(module: Any) -> dict[str, float]:
    names = ("instances", "tours", "seconds")
    counters = {f"progress/{name}": getattr(module.progress, name) for name in names}
    return counters | {"progress/fraction": 1 if module.trainer.should_stop else module.fraction}


def _log_hyperparameters(trainer: Trainer, module: Any) -> None:
    settings = {
        "estimator": type(module.estimator).__name__,
        "k": module.estimator.k or "all",
        "variant": getattr(module.estimator, "variant", ""),
        "seed": module.progress.seed,
        "policy": type(module.policy).__name__,
        "learning_rate": module.learning_rate,
        "world_size": trainer.world_size,
    }
    for logger in trainer.loggers:
        if not isinstance(logger, TensorBoardLogger):
            logger.log_hyperparams(settings)
    # The logger's own method would add a made-up first point to the curves of these tags.
    for writer in tensorboard_writers(trainer):
        from torch.utils.tensorboard.summary import hparams

        for summary in hparams(settings, {"val/gap_percent": 0, "val/cost": 0}):
            writer.file_writer.add_summary(summary)
