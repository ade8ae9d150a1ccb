"""Keeps `last.ckpt` and `best.ckpt`, and stops a run safely on a signal."""

import math
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Checkpoint

from tourgrad.output import remove_partial_writes
from tourgrad.policies.saving import KEY, PathLike, read_checkpoint
from tourgrad.runs.signals import Preempted, Watch
from tourgrad.training.monitor import tensorboard_writers


class Checkpointer(Checkpoint):
    """Saves `last.ckpt` after each epoch, on a timer and on SIGTERM, SIGUSR1 or Ctrl-C.

    After a signal to any rank, all ranks raise `Preempted`, a `SystemExit` of status 75.
    `best.ckpt` is the checkpoint of the lowest `val/cost`.

    Args:
        directory: Where the two files go.
        every_seconds: The longest time between saves.
    """

    def __init__(self, directory: PathLike, every_seconds: float = 300) -> None:
        self.last, self.best = Path(directory, "last.ckpt"), Path(directory, "best.ckpt")
        self._watch = Watch(every_seconds)
        self._best_cost = math.inf
        self._stopping = self._finished = False

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self._watch.listen(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._watch.listen(trainer)  # Lightning has set its own handlers meanwhile
        self._first_step = self._step = trainer.global_step
        self._stopping = self._finished = False
        if trainer.is_global_zero:
            remove_partial_writes(self.last)
            remove_partial_writes(self.best)
            if self.best.exists():
                self._best_cost = read_checkpoint(self.best)[KEY]["results"]["val/cost"]
        self._best_cost = trainer.strategy.broadcast(self._best_cost)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        if trainer.global_step == self._step:  # the gradient is still accumulating
            return
        self._step = trainer.global_step
        self._stopping, due = self._watch.poll(trainer)
        # An epoch that is over is validated first, which a resumed run would not make up for.
        if (self._stopping or due) and not (trainer.is_last_batch or _ends(trainer, pl_module)):
            self._save_last(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        cost = pl_module.results.get("val/cost", math.inf)
        if trainer.state.fn == "fit" and not trainer.sanity_checking and cost < self._best_cost:
            self._best_cost = cost
            trainer.save_checkpoint(self.best, weights_only=False)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._finished = _ends(trainer, pl_module)
        if trainer.global_step > self._first_step:  # a resumed run replays its last epoch's end
            self._save_last(trainer)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: Any) -> None:
        checkpoint["finished"] = self._finished

    def _save_last(self, trainer: Trainer) -> None:
        for writer in tensorboard_writers(trainer):
            writer.flush()  # the curves must reach the step that the run would resume from
        trainer.save_checkpoint(self.last, weights_only=False)
        self._watch.saved()
        if self._stopping and not self._finished:
            raise Preempted

    def teardown(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self._watch.stop_listening()

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self._watch.stop_listening()


def _ends(trainer: Trainer, module: Any) -> bool:
    return trainer.global_step >= module.total_steps or trainer.should_stop
