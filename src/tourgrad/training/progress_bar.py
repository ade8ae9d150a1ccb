"""A run's progress on the terminal."""

from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ProgressBar
from rich import progress
from rich.console import Console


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

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        console = Console()
        if self._enabled and console.is_terminal:
            self._bar = progress.Progress(
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(),
                "left, {task.description}",
                console=console,
                refresh_per_second=2,
            )
            self._task = self._bar.add_task("", total=1, completed=pl_module.fraction)
            self._bar.start()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any) -> None:
        if self._bar:
            status = describe_results(trainer.global_step, pl_module.results)
            self._bar.update(self._task, completed=pl_module.fraction, description=status)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self._bar:
            self.on_train_batch_end(trainer, pl_module)
        elif self._enabled and trainer.state.fn == "fit" and not trainer.sanity_checking:
            status = describe_results(trainer.global_step, pl_module.results)
            fraction, seconds = pl_module.fraction, pl_module.progress.seconds
            left = seconds * (1 - fraction) / fraction if fraction else 0
            print(f"{fraction:4.0%}, {left:.0f} s left, {status}", flush=True)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)


def describe_results(step: int, results: dict[str, float]) -> str:
    parts = [f"step {step}"]
    if "val/cost" in results:
        parts.append(f"val cost {results['val/cost']:.5g}")
    if "val/gap_percent" in results:
        parts.append(f"gap {results['val/gap_percent']:.3f}%")
    return ", ".join(parts)
