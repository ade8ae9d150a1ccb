"""A run's progress on the terminal."""

from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ProgressBar
from rich import progress
from rich.console import Console

from tourgrad.training.module import policy_module


class RunProgress(ProgressBar):
    """One bar for the whole run, with the gap and the time left. A log file gets plain lines."""

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bar: progress.Progress | None = None

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        console, self._pace = Console(), policy_module(pl_module).pace
        if self._enabled and console.is_terminal:
            self._bar = progress.Progress(
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(),
                "left, {task.description}",
                console=console,
                refresh_per_second=2,
            )
            self._task = self._bar.add_task("", total=None)
            self._bar.start()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self._bar:
            run, total = self._pace.progress, 1 if self._pace.has_end else None
            status = describe_results(trainer.global_step, run.results)
            self._bar.update(self._task, total=total, completed=run.fraction, description=status)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._bar:
            self.on_train_batch_end(trainer)
        elif (
            self._enabled
            and trainer.state.fn == "fit"
            and (module := policy_module(pl_module)).results
        ):
            run, status = module.progress, describe_results(trainer.global_step, module.results)
            if module.pace.has_end and run.fraction:
                left = run.seconds * (1 - run.fraction) / run.fraction
                status = f"{run.fraction:4.0%}, {left:.0f} s left, {status}"
            print(status, flush=True)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.on_train_end(trainer, pl_module)


def describe_results(step: int, results: dict[str, float]) -> str:
    parts = [f"step {step}"]
    if "val/cost" in results:
        parts.append(f"val cost {results['val/cost']:.5g}")
    if "val/gap_percent" in results:
        parts.append(f"gap {results['val/gap_percent']:.3f}%")
    return ", ".join(parts)
