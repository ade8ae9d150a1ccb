"""A run's directory, and the files in it."""

import importlib.metadata
import itertools
import platform
import shutil
from pathlib import Path
from typing import Any

import yaml

from tourgrad.output import write_atomically
from tourgrad.runs.lock import lock
from tourgrad.runs.settings import Config

_PACKAGES = ("tourgrad", "torch", "pytorch-lightning", "torchmetrics", "jsonargparse", "numpy")


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file, self.environment_file = path / "config.yaml", path / "environment.yaml"
        self.checkpoints = path / "checkpoints"
        self.last, self.best = self.checkpoints / "last.ckpt", self.checkpoints / "best.ckpt"

    @classmethod
    def new(cls, root: Path) -> RunDirectory:
        root.mkdir(parents=True, exist_ok=True)
        for number in itertools.count():
            try:
                (root / f"version_{number}").mkdir()
                break
            except FileExistsError:
                continue
        return cls(root / f"version_{number}")

    @classmethod
    def holding(cls, checkpoint: Path) -> RunDirectory | None:
        """The run whose `checkpoints` folder holds this file, if there is one."""
        folder = checkpoint.parent if len(checkpoint.parts) > 2 else checkpoint.absolute().parent
        run = cls(folder.parent)
        return run if folder == run.checkpoints and run.config_file.exists() else None

    @property
    def latest(self) -> Path | None:
        """The checkpoint to go on from."""
        return next((path for path in (self.last, self.best) if path.exists()), None)

    @property
    def finest(self) -> Path | None:
        """The checkpoint to evaluate. A run that is never validated has no best one."""
        return self.best if self.best.exists() else self.latest

    def read_config(self) -> Config:
        """What config.yaml holds, or nothing if it is missing."""
        return read_mapping(self.config_file, needs=("model", "data", "trainer", "estimator"))

    def read_world_size(self) -> int | None:
        size = read_mapping(self.environment_file, needs=("world_size",)).get("world_size")
        return size if isinstance(size, int) else None

    def claim(self, config: Config, world_size: int) -> None:
        """Hold the directory until this process ends, and record the run's settings in it."""
        if self.config_file.exists() and not (self.environment_file.exists() or self.latest):
            raise ValueError(f"{self.config_file} is not a run's: choose another --run_dir")
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = lock(self.path)
        instances = config["data"]["batch_size"] * config["trainer"]["accumulate_grad_batches"]
        versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
        environment = {
            "world_size": world_size,
            "global_batch_size": instances * world_size,
            "versions": {"python": platform.python_version()} | versions,
        }
        for path, content in [(self.environment_file, environment), (self.config_file, config)]:
            write_atomically(path, yaml.safe_dump(content, sort_keys=False).encode())

    def release(self) -> None:
        self._lock.release()

    def copy_curves(self, other: RunDirectory) -> None:
        for events in other.path.glob("events.out.tfevents.*"):
            shutil.copy(events, self.path)


def read_mapping(path: Path, needs: tuple[str, ...]) -> dict[str, Any]:
    """A YAML file that we wrote, which has these keys unless it is missing."""
    if not path.exists():
        return {}
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError:
        content = None
    if not isinstance(content, dict) or any(content.get(key) is None for key in needs):
        raise ValueError(f"{path} is damaged: restore it, or delete it to have it written anew")
    return content
