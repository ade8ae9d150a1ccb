"""Keeps `last.ckpt` and `best.ckpt`, and stops a run safely on a signal."""

import itertools
import math
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelCheckpoint

from tourgrad.arguments import arguments
from tourgrad.output import remove_partial_writes
from tourgrad.policies.saving import KEY, PathLike, read_checkpoint
from tourgrad.runs.signals import Preempted, Watch
from tourgrad.training.data import DEFAULT_SIZE
from tourgrad.training.evaluation import SEARCH_SETTINGS, search_settings
from tourgrad.training.module import policy_module
from tourgrad.training.monitor import tensorboard_writers
from tourgrad.training.progress import callbacks_of, is_ending


class Checkpointer(Checkpoint):
    """Saves `last.ckpt` after each epoch, on a timer and on SIGTERM, SIGUSR1 or Ctrl-C.

    After a signal to any rank, all ranks raise `Preempted`, a `SystemExit` of status 75.
    `best.ckpt` is the checkpoint of the lowest `val/cost`. Those of an earlier run in the directory
    are renamed, to `last-v1.ckpt` and so on.

    Args:
        directory: Where the two files go.
        every_seconds: The longest time between saves.
    """

    def __init__(self, directory: PathLike, every_seconds: float = 300) -> None:
        self.last, self.best = Path(directory, "last.ckpt"), Path(directory, "best.ckpt")
        self._watch = Watch(every_seconds)
        self._best_cost = math.inf
        self._stopping = self._finished = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        module = policy_module(pl_module)
        self._progress, self._search = module.progress, search_settings(module.search)
        if stage == "fit":
            self._watch.listen(trainer)

    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._watch.listen(trainer)  # Lightning has set its own handlers meanwhile

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._watch.listen(trainer)
        for other in callbacks_of(trainer, ModelCheckpoint):
            if Path(other.dirpath or "").resolve() == self.last.parent.resolve():
                other.CHECKPOINT_NAME_LAST = "latest"  # its `save_last` must not replace ours
        self._first_step = self._step = trainer.global_step
        self._stopping = self._finished = False
        cost = self._take_over_directory(trainer) if trainer.is_global_zero else math.inf
        self._best_cost = trainer.strategy.broadcast(cost)
        if not trainer.global_step:  # a trained policy has been validated already
            self._save_if_best(trainer)

    @property
    def best_model_path(self) -> str:
        """For the Trainer's `ckpt_path="best"`."""
        return str(self.best) if self.best.exists() else ""

    def _take_over_directory(self, trainer: Trainer) -> float:
        """Set aside what another run saved, or judged by other rules. Returns the best cost."""
        saved = {path: _own_part(path) for path in (self.last, self.best) if path.exists()}
        others = [p for p in saved if saved[p].get("progress", {}).get("run") != self._progress.run]
        now = {"data": arguments(trainer.datamodule)} | self._search  # type: ignore[attr-defined]
        if self.best in saved.keys() - others and _judge(saved[self.best]["config"]) != _judge(now):
            others.append(self.best)
        for number in itertools.count(1):
            names = {path: path.with_stem(f"{path.stem}-v{number}") for path in others}
            if not any(name.exists() for name in names.values()):
                break
        for path, name in names.items():
            path.rename(name)
            del saved[path]
        remove_partial_writes(self.last)
        remove_partial_writes(self.best)
        return (
            saved[self.best]["progress"]["results"].get("val/cost", math.inf)
            if self.best in saved
            else math.inf
        )

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == self._step:  # the gradient is still accumulating
            return
        self._step = trainer.global_step
        self._stopping, due = self._watch.poll(trainer)
        # An epoch that is over is validated first, which a resumed run would not make up for.
        is_over = trainer.is_last_batch or is_ending(trainer, self._progress)
        if (self._stopping or due) and not is_over:
            self._save_last(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._save_if_best(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finished = is_ending(trainer, self._progress)
        if trainer.global_step > self._first_step:  # a resumed run replays its last epoch's end
            self._save_last(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._finished:  # as when a stream without a length has had its epochs
            self._finished = True
            self._save_last(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["finished"] = self._finished

    def _save_if_best(self, trainer: Trainer) -> None:
        if (cost := self._progress.results.get("val/cost", math.inf)) < self._best_cost:
            self._best_cost = cost
            trainer.save_checkpoint(self.best, weights_only=False)

    def _save_last(self, trainer: Trainer) -> None:
        for writer in tensorboard_writers(trainer):
            writer.flush()  # the curves must reach the step that the run would resume from
        trainer.save_checkpoint(self.last, weights_only=False)
        self._watch.saved()
        if self._stopping and not self._finished:
            raise Preempted

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._watch.stop_listening()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._watch.stop_listening()


def _judge(config: dict[str, Any]) -> list[Any]:
    """The settings that decide the validation set, and how it is searched."""
    data = config.get("data", {})
    size = data.get("num_cities") or data.get("num_customers") or DEFAULT_SIZE
    own = map(data.get, ("layout", "capacity", "val_size", "val_file", "train_file"))
    return [size, *own, *map(config.get, SEARCH_SETTINGS)]


def _own_part(path: Path) -> dict[str, Any]:
    try:
        return read_checkpoint(path)[KEY]
    except ValueError:  # a damaged file is set aside like another run's
        return {}
