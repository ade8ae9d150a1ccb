"""How Lightning reads and writes checkpoints for us."""

from pathlib import Path
from typing import Any

from pytorch_lightning.plugins.io import TorchCheckpointIO

from tourgrad.policies.saving import PRETRAINED as PRETRAINED
from tourgrad.policies.saving import read_checkpoint, write_checkpoint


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
