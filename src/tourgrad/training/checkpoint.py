"""How Lightning reads and writes a run's checkpoints, and which of them a run may resume."""

from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO

from tourgrad.arguments import import_path, same_name
from tourgrad.policies.saving import KEY, PRETRAINED, Checkpoint, read_checkpoint, write_checkpoint

__all__ = ["PRETRAINED", "check_resumable", "holds_run", "use_safe_io"]


class SafeCheckpointIO(TorchCheckpointIO):
    """Writes local files atomically, hides no failure, and never unpickles code unasked."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
        else:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            write_checkpoint(checkpoint, path)

    def load_checkpoint(
        self, path: Any, map_location: Any = "cpu", weights_only: bool | None = None
    ) -> dict[str, Any]:
        if "://" in str(path) or weights_only is False:
            return super().load_checkpoint(path, map_location, weights_only is not False)
        return read_checkpoint(path)


def use_safe_io(trainer: Trainer) -> None:
    if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
        trainer.strategy.checkpoint_io = SafeCheckpointIO()


def holds_run(checkpoint: Checkpoint) -> bool:
    return "estimator" in checkpoint[KEY]["config"] and "optimizer_states" in checkpoint


def check_resumable(checkpoint: Checkpoint, estimator: object, optimizer: str, cost: str) -> None:
    advice = "to start a new run from its weights, use --init_weights or load_policy"
    if not holds_run(checkpoint):
        raise ValueError(f"the checkpoint holds a policy but no run to resume: {advice}")
    config = checkpoint[KEY]["config"]
    for saved, given in [
        (config["estimator"]["class_path"], import_path(estimator)),
        (config["model"]["optimizer"], optimizer),
        (config["model"]["cost"], cost),
    ]:
        if not same_name(saved, given):
            raise ValueError(f"the checkpoint was trained with {saved}, not {given}: {advice}")
