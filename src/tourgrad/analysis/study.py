"""A study's file: the arms to compare, and the `fit` arguments that each stands for."""

import itertools
import json
import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml

DEFAULT_STUDY = Path(__file__).with_name("default_study.yaml")

_BATCH = {"data.batch_size"}
_LENGTH = {"trainer.max_steps", "trainer.max_epochs", "trainer.max_time"}
# Each kind of budget, and the settings that it decides.
_BUDGETS = {"tours": _BATCH, "instances": _BATCH, "seconds": _LENGTH, "total_tours": _LENGTH}
_RESERVED = ("run_dir", "ckpt_path", "seed_everything")


@dataclass
class Study:
    """`base`, then `settings`, then an arm's own settings and last the budget make its config.

    A `grid`, of the study or among an arm's settings, turns an arm into one for each of its points.
    """

    budget: dict[str, float]
    arms: dict[str, dict[str, Any]] = field(default_factory=lambda: {"": {}})
    grid: dict[str, list[Any]] = field(default_factory=dict)
    seeds: list[int] = field(default_factory=lambda: [0, 1, 2])
    base: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    target_gap: float | None = None

    @classmethod
    def read(cls, path: Path, base: Path | None = None) -> Study:
        """A `base` takes the place of the file's."""
        try:
            content = yaml.load(path.read_bytes(), _UniqueKeyLoader)
            keys = content.keys() if isinstance(content, dict) else set()
            if "budget" not in keys or not (keys & {"arms"} or content.get("grid")):
                raise ValueError("a study needs a budget, and arms or a grid")
            if unknown := content.keys() - {entry.name for entry in fields(cls)}:
                raise ValueError(f"unknown key {unknown.pop()!r}")
            study = cls(**content)
        except (yaml.YAMLError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from error
        if base or study.base is not None:
            study.base = str(base or path.parent / str(study.base))
            if not Path(study.base).is_file():
                raise ValueError(f"{path}: its base, {study.base}, does not exist")
        return study

    def __post_init__(self) -> None:
        if not isinstance(self.arms, dict) or not self.arms:
            raise ValueError("arms must map each arm's name to its settings")
        points = [point for arm in self.arms.items() for point in _points(*arm, self.grid)]
        self.arms = dict(points)
        for name, settings in [("settings", self.settings), *points]:
            if not isinstance(settings, dict) or settings.keys() & set(_RESERVED):
                raise ValueError(f"{name} must be a mapping of fit options, less {_RESERVED}")
        if len({folder_name(name).lower() for name in self.arms}) < len(points):
            raise ValueError("two arms would share a folder: give them more distinct names")
        seeds = self.seeds if isinstance(self.seeds, list) else []
        if not seeds or len({seed for seed in seeds if isinstance(seed, int)}) < len(seeds):
            raise ValueError("seeds must be a list of distinct integers")
        amounts = list(self.budget.items()) if isinstance(self.budget, dict) else []
        if len(amounts) != 1 or amounts[0][0] not in _BUDGETS or not _is_positive(amounts[0][1]):
            raise ValueError(f"budget must give a positive number for one of {', '.join(_BUDGETS)}")
        for name, settings in self.arms.items():
            if clash := _BUDGETS[amounts[0][0]] & settings.keys():
                raise ValueError(f"{name}: the budget decides {clash.pop()}, so leave it out")
        if self.target_gap is not None and not _is_positive(self.target_gap):
            raise ValueError("target_gap must be a positive number, in percent")

    def arguments(self, arm: str) -> list[str]:
        """An arm's `fit` arguments, without the budget's. It gets one device unless it asks."""
        base = ["--config", self.base] if self.base else []
        return [*base, "--trainer.devices=1", *_options(self.settings), *_options(self.arms[arm])]

    def budget_arguments(
        self, k: int, batches_per_step: int, batch_size: int = 1, updates_per_draw: int = 1
    ) -> list[str]:
        """What holds an arm to the budget, if it samples `k` tours of each instance."""
        ((kind, amount),) = self.budget.items()
        if kind == "seconds":
            return _length(max_time={"seconds": round(amount)})
        unit = batches_per_step * {"instances": 1, "tours": k, "total_tours": k * batch_size}[kind]
        count, rest = divmod(amount, unit)
        if rest:
            raise ValueError(f"the budget of {amount} {kind} is no multiple of {unit}")
        if kind == "total_tours":
            return _length(max_steps=int(count) * updates_per_draw)
        return [f"--data.batch_size={int(count)}"]


def _length(**limit: Any) -> list[str]:
    limits = {"max_time": None, "max_steps": -1, "max_epochs": None} | limit
    return _options({f"trainer.{key}": value for key, value in limits.items()})


def _points(arm: str, settings: Any, shared: Any) -> list[tuple[str, Any]]:
    """The name and the settings of each arm that this one stands for."""
    if not isinstance(settings, dict):
        raise ValueError(f"{arm} must be a mapping of fit options")
    settings = dict(settings)
    grid: dict[str, list[Any]] = {}
    for part in (shared, settings.pop("grid", {})):
        if not (isinstance(part, dict) and all(isinstance(x, list) and x for x in part.values())):
            raise ValueError("a grid must map each of its settings to a list of values")
        grid |= part
    if clash := grid.keys() & settings.keys():
        raise ValueError(f"{arm}: the grid decides {clash.pop()}, so leave it out")
    ends = [key.rpartition(".")[2] for key in grid]
    labels = ends if len(set(ends)) == len(ends) else list(grid)
    return [
        (
            " ".join([arm] * bool(arm) + _pairs(dict(zip(labels, values, strict=True)))),
            settings | dict(zip(grid, values, strict=True)),
        )
        for values in itertools.product(*grid.values())
    ]


def run_path(arm: str, seed: int) -> Path:
    return Path(folder_name(arm), f"seed {seed}")


def folder_name(arm: str) -> str:
    return re.sub(r"[^\w =.,+()-]+", "_", arm).strip(". ") or "_"


def _is_positive(value: object) -> bool:
    return isinstance(value, int | float) and value > 0


def _options(settings: dict[str, Any]) -> list[str]:
    return [f"--{pair}" for pair in _pairs(settings)]


def _pairs(settings: dict[str, Any]) -> list[str]:
    return [f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in settings.items()]


class _UniqueKeyLoader(yaml.SafeLoader):
    """Plain YAML would drop the first of two arms of one name, and rename `0.10` or `no`."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise ValueError(f"the key {repeated[0]!r} is repeated")
        names = [key for key, _ in node.value if key.value != "<<"]
        for key, value in node.value:
            if key.value == "grid" and isinstance(value, yaml.MappingNode):  # its values name arms
                names += [item for _, values in value.value for item in values.value]
        for name in names:
            if isinstance(name, yaml.ScalarNode):
                name.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)
