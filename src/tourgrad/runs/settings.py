"""A run's settings: those that its checkpoints hold, and whether others mean the same run."""

import math
from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import Any, NamedTuple

import yaml
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Timer

from tourgrad.arguments import plain, same_name
from tourgrad.policies.saving import KEY, LATER_PARTS, Checkpoint
from tourgrad.problems.cvrp.routes import ROUTE_LENGTH

Config = dict[str, Any]

LENGTH = ("trainer.max_steps", "trainer.max_epochs", "trainer.max_time")
# These say where and how visibly a run goes, not what it learns.
FREE = (
    "checkpoint_seconds",
    "matmul_precision",
    "model.compile_mode",
    "trainer.accelerator",
    "trainer.default_root_dir",
    "trainer.devices",
    "trainer.enable_model_summary",
    "trainer.enable_progress_bar",
    "trainer.log_every_n_steps",
    "trainer.num_nodes",
    "trainer.profiler",
    "trainer.strategy",
)

# For what a release of format 1 began and did not name: a job's directory, and a study's next seed.
FORMAT_1_DEFAULTS = {
    "model": {
        "policy": {
            "class_path": "tourgrad.CompactPolicy",
            "init_args": {"canonical_frame": True} | dict.fromkeys(LATER_PARTS, False),
        },
        "learning_rate": 0.01,
        "entropy_bonus": 1.0,
    },
    "default_steps": 2000,
}

_COMMAND = "tourgrad_command"


class Length(NamedTuple):
    """A run ends at the first of these limits."""

    steps: float
    seconds: float

    @classmethod
    def of(cls, config: Config) -> Length:
        trainer = config["trainer"]
        steps, epochs, time = (trainer.get(key.removeprefix("trainer.")) for key in LENGTH)
        batches = config.get("data", {}).get("steps_per_epoch", 1)
        if limit := trainer.get("overfit_batches") or trainer.get("limit_train_batches"):
            batches = min(limit, batches) if isinstance(limit, int) else int(limit * batches)
        by_epochs = _limit(epochs) * math.ceil(batches / trainer["accumulate_grad_batches"])
        return cls(min(_limit(steps), by_epochs), seconds_in(time))

    def exceeds(self, other: Length) -> bool:
        return self.steps > other.steps or self.seconds > other.seconds

    def __str__(self) -> str:
        steps = [f"{self.steps:.0f} steps"] if self.steps < math.inf else []
        time = [str(timedelta(seconds=self.seconds))] if self.seconds < math.inf else []
        return " or ".join(steps + time) or "no limit"


def seconds_in(max_time: Any) -> float:
    if isinstance(max_time, str) and max_time.startswith("{"):  # as format 1 wrote a mapping
        max_time = yaml.safe_load(max_time)
    seconds = Timer(max_time).time_remaining()
    return math.inf if seconds is None else seconds


def _limit(count: int | None) -> float:
    return math.inf if count is None or count < 0 else count


class KeepSettings(Callback):
    """Puts all the settings of `tourgrad fit` into each checkpoint."""

    def __init__(self, settings: Config) -> None:
        self.settings = settings

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: Checkpoint
    ) -> None:
        checkpoint[_COMMAND] = {"settings": self.settings, "world_size": trainer.world_size}


def saved_settings(checkpoint: Checkpoint, config_file: Config) -> Config:
    """A checkpoint's settings. One of format 1, or from Python, has some: the file has the rest."""
    if _COMMAND in checkpoint:
        return checkpoint[_COMMAND]["settings"]
    own = checkpoint[KEY]
    config = plain(own["config"])
    if "progress" in own:
        config["seed_everything"] = own["progress"]["seed"] % 2**32
    if config["model"]["cost"] == ROUTE_LENGTH:
        config["problem"] = "cvrp"
    elif config.get("problem", {}).get("class_path", "tourgrad.TSP") == "tourgrad.TSP":
        config.pop("problem", None)
    if "problem" in config:
        del config["model"]["cost"]
    return _overlay(config_file, config)


def saved_world_size(checkpoint: Checkpoint) -> int | None:
    return checkpoint.get(_COMMAND, {}).get("world_size")


def _overlay(base: Any, top: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(top, dict)) or "seconds" in top:
        return top
    if "class_path" in top and not same_name(base.get("class_path", ""), top["class_path"]):
        return top
    if not top.get("class_path", "tourgrad.").startswith("tourgrad."):
        return base  # format 1 knew only some arguments of a user's class
    return base | {key: _overlay(base.get(key), value) for key, value in top.items()}


def differences(
    old: Config, new: Config, given: Collection[str] = (), worlds: tuple[int, int] = (1, 1)
) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each setting that changes what a run learns, but its length.

    One that `old` does not know counts only if it was `given`.
    """
    before, now = (dict(flatten(config)) for config in (old, new))
    keys = (before.keys() | (now.keys() & set(given))) - {*FREE, *LENGTH}
    changed = {key: (before.get(key), now.get(key)) for key in sorted(keys)}
    size = "data.batch_size"
    if size in before and before[size] * worlds[0] == now[size] * worlds[1]:
        del changed[size]
    return {key: pair for key, pair in changed.items() if not _same(key, *pair)}


def _same(key: str, old: Any, new: Any) -> bool:
    if key.endswith(".class_path") and old and new:
        return same_name(old, new)
    return old == new


def flatten(config: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict) and name not in FREE + LENGTH:
            yield from flatten(value, prefix if key == "init_args" else f"{name}.")
        else:
            yield name, value
