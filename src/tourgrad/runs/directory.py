"""A run's directory: its name, its lock, and whether a command starts or resumes the run in it."""

import hashlib
import importlib.metadata
import itertools
import logging
import math
import os
import platform
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import yaml
from pytorch_lightning.callbacks import Timer

from tourgrad.output import write_atomically

Config = dict[str, Any]

_log = logging.getLogger(__name__)

_PACKAGES = ("tourgrad", "torch", "pytorch-lightning", "torchmetrics", "jsonargparse", "numpy")
_LENGTH = ("trainer.max_steps", "trainer.max_epochs", "trainer.max_time")
# These say where and how visibly a run goes, not what it learns.
_FREE = (
    "checkpoint_seconds",
    "model.compile_mode",
    "trainer.accelerator",
    "trainer.default_root_dir",
    "trainer.devices",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.num_nodes",
    "trainer.strategy",
)


class Length(NamedTuple):
    """A run ends at the first of these limits."""

    steps: float
    seconds: float

    @classmethod
    def of(cls, config: Config) -> "Length":
        trainer = config["trainer"]
        steps, epochs, time = (trainer.get(key.removeprefix("trainer.")) for key in _LENGTH)
        batches = config.get("data", {}).get("steps_per_epoch", 1)
        by_epochs = _limit(epochs) * math.ceil(batches / trainer["accumulate_grad_batches"])
        duration = None if time is None else Timer(time).time_remaining()
        return cls(min(_limit(steps), by_epochs), math.inf if duration is None else duration)

    def __str__(self) -> str:
        steps = [f"{self.steps:.0f} steps"] if self.steps < math.inf else []
        time = [str(timedelta(seconds=self.seconds))] if self.seconds < math.inf else []
        return " or ".join(steps + time) or "no limit"


def _limit(count: int | None) -> float:
    return math.inf if count is None or count < 0 else count


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file, self.environment_file = path / "config.yaml", path / "environment.yaml"
        self.checkpoints = path / "checkpoints"
        self.last, self.best = self.checkpoints / "last.ckpt", self.checkpoints / "best.ckpt"

    @classmethod
    def of_slurm_job(cls, root: Path, job: str, config: Config) -> "RunDirectory":
        """The same directory after a requeue, but another for each different fit of a job."""
        digest = hashlib.sha256(yaml.safe_dump(_settings(config)).encode()).hexdigest()
        return cls(root / f"slurm_{job}_{digest[:6]}")

    @classmethod
    def new(cls, root: Path) -> "RunDirectory":
        root.mkdir(parents=True, exist_ok=True)
        for number in itertools.count():
            try:
                (root / f"version_{number}").mkdir()
                break
            except FileExistsError:
                continue
        return cls(root / f"version_{number}")

    def lock(self) -> None:
        """Hold the directory until this process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(self.path / ".lock")
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise ValueError(f"another job is writing to {self.path}") from None

    def check_same_run(self, config: Config, world_size: int) -> None:
        """Refuse to mix `config` with a different run's files."""
        if self.config_file.exists() and not self.environment_file.exists():
            raise ValueError(f"{self.config_file} is not a run's: choose another --run_dir")
        if not (self.last.exists() or self.best.exists()):
            return
        if not self.config_file.exists():
            raise ValueError(f"{self.path} has checkpoints but no config.yaml: choose another one")
        earlier = yaml.safe_load(self.config_file.read_text())
        earlier_world = yaml.safe_load(self.environment_file.read_text())["world_size"]
        old, new = _settings(earlier), _settings(config)
        changed = {key for key in old | new if old.get(key) != new.get(key)}
        if old["data.batch_size"] * earlier_world == new["data.batch_size"] * world_size:
            changed.discard("data.batch_size")
        if all(
            now >= then for now, then in zip(Length.of(config), Length.of(earlier), strict=True)
        ):
            changed -= set(_LENGTH)
        if changed:
            lines = "".join(
                f"\n  {key}: {old.get(key)} -> {new.get(key)}" for key in sorted(changed)
            )
            raise ValueError(
                f"{self.path} holds a run with another config. Use --config {self.config_file} to "
                f"go on with it, or another --run_dir. The differences:{lines}"
            )
        if world_size != earlier_world:
            before, now = (
                old["data.batch_size"] * earlier_world,
                new["data.batch_size"] * world_size,
            )
            _log.info(f"Devices: {earlier_world} -> {world_size}. Global batch: {before} -> {now}.")

    def record(self, config: Config, world_size: int) -> None:
        instances = config["data"]["batch_size"] * config["trainer"]["accumulate_grad_batches"]
        versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
        environment = {
            "world_size": world_size,
            "global_batch_size": instances * world_size,
            "versions": {"python": platform.python_version()} | versions,
        }
        for path, content in [(self.environment_file, environment), (self.config_file, config)]:
            write_atomically(path, yaml.safe_dump(content, sort_keys=False).encode())


def slurm_job() -> str | None:
    """The id of the batch job that this process is part of. An interactive shell is none."""
    interactive = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return None if interactive else os.environ.get("SLURM_JOB_ID")


def _settings(config: Config) -> Config:
    return {key: value for key, value in _flatten(config, "") if key not in _FREE}


def _flatten(config: Config, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict) and name not in _FREE + _LENGTH:
            yield from _flatten(value, prefix if key == "init_args" else f"{name}.")
        else:
            yield name, value
