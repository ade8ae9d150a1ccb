"""Arrays of references on disk: those in the package, and those in the user's cache."""

import hashlib
import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tourgrad.output import write_atomically


def cache_file(kind: str, instances: Sequence[Tensor]) -> Path:
    """The file that belongs to exactly these numbers."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tourgrad"
    digest = hashlib.sha256(b"".join(part.numpy().tobytes() for part in instances))
    return folder / f"{kind}-{digest.hexdigest()[:32]}.npy"


def load(*paths: Path) -> Tensor | None:
    """The files' rows, one after the other, if all can be read."""
    if not all(os.access(path, os.R_OK) for path in paths):
        return None
    return torch.from_numpy(np.concatenate([np.load(path) for path in paths]))


def save(path: Path, rows: Tensor) -> None:
    buffer = io.BytesIO()
    np.save(buffer, rows.numpy())
    write_atomically(path, buffer.getvalue())
