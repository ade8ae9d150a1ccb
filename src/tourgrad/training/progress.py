"""How far a run has come, which drives its random streams and its schedules."""

import math
from dataclasses import dataclass
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Timer


@dataclass
class Progress:
    """The seed and the counters of a run, over all ranks and all resumptions."""

    seed: int
    batches: int = 0
    instances: int = 0
    tours: int = 0
    seconds: float = 0.0
    skipped_updates: int = 0

    def count(self, instances: int, k: int) -> None:
        self.batches += 1
        self.instances += instances
        self.tours += instances * k


def total_steps(trainer: Trainer) -> float:
    """The run's optimiser steps, which are infinite if only time ends it."""
    steps = trainer.estimated_stepping_batches
    return steps if steps >= 0 else math.inf


def fraction_done(trainer: Trainer, steps: float) -> float:
    """The share of its steps or of its time that the run has used, by rank 0's clock."""
    fraction = trainer.global_step / steps
    if timer := _timer(trainer):
        fraction = max(fraction, trainer.strategy.broadcast(timer.time_elapsed() / _budget(timer)))
    return min(fraction, 1.0)


def length_settings(trainer: Trainer) -> dict[str, Any]:
    """The Trainer's arguments that decide how long the run is."""
    timer = _timer(trainer)
    names = ("max_steps", "max_epochs", "accumulate_grad_batches")
    settings = {name: getattr(trainer, name) for name in names}
    return settings | {"max_time": {"seconds": round(_budget(timer))} if timer else None}


def _timer(trainer: Trainer) -> Timer | None:
    timers = (c for c in trainer.callbacks if isinstance(c, Timer))  # type: ignore[attr-defined]
    return next((timer for timer in timers if timer.time_remaining() is not None), None)


def _budget(timer: Timer) -> float:
    return timer.time_elapsed() + (timer.time_remaining() or 0)
