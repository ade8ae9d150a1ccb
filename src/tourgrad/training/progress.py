"""How far a run has come, which drives its random streams and its schedules."""

import math
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Timer

_HALFWAY = 2000  # the step at which the schedules of a run without an end are half done


@dataclass
class Progress:
    """The seed and the counters of a run, over all ranks and all resumptions."""

    seed: int
    run: str = ""  # tells a run's checkpoints from another's
    batches: int = 0
    instances: int = 0
    tours: int = 0  # whose cost the estimator has evaluated
    seconds: float = 0.0
    skipped_updates: int = 0
    fraction: float = 0.0  # of the schedules that is done
    results: dict[str, float] = field(default_factory=dict)  # of the latest validation or test

    def count(self, instances: int) -> None:
        self.batches += 1
        self.instances += instances


class Pace(Callback):
    """Keeps a run's clock and its `fraction`, and has the run validated at its end."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.steps = math.inf
        self.has_end = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps = trainer.estimated_stepping_batches
        self.steps = steps if steps >= 0 else math.inf
        self.has_end = self.steps < math.inf or _timer(trainer) is not None
        self.progress.fraction, self._clock = 0.0, time.perf_counter()
        if not self.progress.run:
            self.progress.run = trainer.strategy.broadcast(uuid.uuid4().hex)
        self._update(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._update(trainer)
        if self.progress.fraction == 1 or trainer.should_stop:
            # Lightning validates a run that ends within an epoch only if it is told to stop.
            trainer.should_stop = True
            trainer.check_val_every_n_epoch = trainer.check_val_every_n_epoch and 1

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._tick()

    def fraction_at(self, step: int) -> float:
        """The run's fraction once it has made `step` steps, by its steps or else by its time."""
        by_steps = step / self.steps if self.has_end else step / (step + _HALFWAY)
        return min(max(by_steps, self.progress.fraction), 1.0)

    def _update(self, trainer: Trainer) -> None:
        if timer := _timer(trainer):  # by rank 0's clock
            self.progress.fraction = trainer.strategy.broadcast(
                timer.time_elapsed() / _budget(timer)
            )
        self.progress.fraction = self.fraction_at(trainer.global_step)
        self._tick()

    def _tick(self) -> None:
        earlier, self._clock = self._clock, time.perf_counter()
        self.progress.seconds += self._clock - earlier


def is_ending(trainer: Trainer, progress: Progress) -> bool:
    """Whether the step just made was the run's last."""
    too_early = trainer.global_step < (trainer.min_steps or 0)
    too_early |= trainer.current_epoch + trainer.is_last_batch < (trainer.min_epochs or 0)
    return progress.fraction == 1 or (trainer.should_stop and not too_early)


def is_log_step(trainer: Trainer, progress: Progress) -> bool:
    every = max(trainer.log_every_n_steps, 1)  # type: ignore[attr-defined]
    return trainer.global_step % every == 0 or is_ending(trainer, progress)


def length_settings(trainer: Trainer) -> dict[str, Any]:
    """The Trainer's arguments that decide how long the run is."""
    timer = _timer(trainer)
    names = ("max_steps", "max_epochs", "accumulate_grad_batches")
    settings = {name: getattr(trainer, name) for name in names}
    return settings | {"max_time": {"seconds": round(_budget(timer))} if timer else None}


def callbacks_of[Kind](trainer: Trainer, kind: type[Kind]) -> list[Kind]:
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return [callback for callback in callbacks if isinstance(callback, kind)]


def _timer(trainer: Trainer) -> Timer | None:
    return next((t for t in callbacks_of(trainer, Timer) if t.time_remaining() is not None), None)


def _budget(timer: Timer) -> float:
    return timer.time_elapsed() + (timer.time_remaining() or 0)
