"""Settings from defaults, a checkpoint, config files and options, merged into one list of options.

Arguments that come with a class leave with that class. One that is given on its own applies to the
final class, whatever the order. So the parser never sees a class replaced.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from tourgrad.arguments import same_name

_GROUPS = ("model", "data", "trainer")
_CLASSES = ("problem", "estimator", "model.policy", "optimizer", "lr_scheduler")
_SETTLED_BY = {
    "model.learning_rate": ("init_weights", "model.optimizer"),
    "model.entropy_bonus": ("init_weights",),
}
_COME_WITH = dict.fromkeys(("width", "symmetries", "rounds"), ("decode",))  # if in one file
_FLAG = re.compile(r"-h|--help|--json|--print_config(=.*)?|--[\w.]+\.help(=.*)?")


@dataclass(frozen=True)
class Setting:
    key: str
    value: Any
    came_with: tuple[str, ...] = ()  # the keys of the classes that it was given with
    is_class: bool = False
    is_bundled: bool = False  # from a file, and not typed as an option
    is_saved: bool = False  # from a checkpoint or a run, which the user may not have read

    @property
    def option(self) -> str:
        return (
            f"--{self.key}={self.value if isinstance(self.value, str) else json.dumps(self.value)}"
        )


Layer = list[Setting]


def from_arguments(arguments: list[str]) -> tuple[list[Layer], list[str], list[Path]]:
    """A layer for each option and config file; the flags, such as `--help`; and those files."""
    layers, flags, files, words = [], [], [], iter(arguments)
    for word in words:
        if _FLAG.fullmatch(word):
            flags += [word, *words] if word.endswith(".help") else [word]
            continue
        name, has_value, value = word.partition("=")
        if not (name.startswith("--") or name == "-c"):
            raise ValueError(f"{word!r} is no option: give settings as --name=value")
        if not has_value and (value := next(words, "--")).startswith("--"):
            raise ValueError(f"{name} needs a value")
        if name in ("--config", "-c"):
            files += [] if _is_inline(value) else [Path(value)]
            folder = Path() if _is_inline(value) else Path(value).parent
            layer = from_config(_load(value, Path()), folder)
            is_a_runs = not _is_inline(value) and Path(value).with_name("environment.yaml").exists()
            layers.append([_as_settled(setting) for setting in layer] if is_a_runs else layer)
        else:
            layers.append(list(_flatten(name[2:], value, (), Path())))
    return layers, flags, files


def from_config(config: Mapping[str, Any], folder: Path | None = None) -> Layer:
    """`folder` is that of a user's file. A config without one is saved, and may name no files."""
    settings = (s for key, value in config.items() for s in _flatten(str(key), value, (), folder))
    settings = (replace(s, came_with=_COME_WITH.get(s.key, s.came_with)) for s in settings)
    return [replace(setting, is_bundled=True, is_saved=folder is None) for setting in settings]


def merge(layers: Iterable[Layer], supersedes: Mapping[str, Iterable[str]] = {}) -> Layer:
    """The settings that stand in the end, in an order in which the parser can take them.

    A key of `supersedes` also drops those settings of earlier files.
    """
    merged: Layer = []
    for layer in layers:
        for new in layer:
            gone = () if new.value in (None, "null") else supersedes.get(new.key, ())
            merged = [old for old in merged if not (old.is_bundled and old.key in gone)]
            if any(old.key == new.key and not _same_class(old, new) for old in merged):
                merged = [old for old in merged if new.key not in old.came_with]
        for new in layer:
            if not new.key.endswith("+") and not re.match(r"trainer\.\w+\.", new.key):
                merged = [old for old in merged if old.key != new.key]
            merged.append(new)
    # A class comes before its arguments. The Trainer's lists depend on the order given.
    return sorted(merged, key=lambda s: 0 if s.key.startswith("trainer.") else s.key.count("."))


def values(layer: Layer) -> dict[str, Any]:
    return {s.key: None if s.value == "null" else s.value for s in layer}


def _as_settled(setting: Setting) -> Setting:
    """A run's config spells out the defaults that suited its own start and its optimiser."""
    return replace(setting, came_with=_SETTLED_BY.get(setting.key, setting.came_with))


def _same_class(old: Setting, new: Setting) -> bool:
    if not (isinstance(old.value, str) and isinstance(new.value, str)):
        return old.value == new.value
    packages = {path.partition(".")[0] for path in (old.value, new.value) if "." in path}
    return same_name(old.value, new.value) and len(packages) < 2


def _flatten(
    key: str, value: Any, owners: tuple[str, ...], folder: Path | None
) -> Iterator[Setting]:
    if key.startswith("trainer."):
        yield Setting(key, value)
        return
    key = re.sub(r"\.(init_args|class_path)\b", "", key)
    is_structure = key in _GROUPS + _CLASSES
    if folder and is_structure and isinstance(value, str) and _is_config(value):
        value, folder = _load(value, folder), (folder / value).parent
    if isinstance(value, dict) and (is_structure or value.keys() & {"class_path", "init_args"}):
        if "class_path" in value:
            yield Setting(key, value["class_path"], owners, is_class=True)
            owners = (*owners, key)
        parts = {
            name: part for name, part in value.items() if name not in ("class_path", "init_args")
        }
        parts |= {
            f"dict_kwargs.{name}": x for name, x in (parts.pop("dict_kwargs", 0) or {}).items()
        }
        for name, part in (parts | (value.get("init_args") or {})).items():
            yield from _flatten(f"{key}.{name}", part, owners, folder)
    elif not (key in _GROUPS and value is None):
        yield Setting(key, value, owners, is_class=key in _CLASSES)


def _is_inline(text: str) -> bool:
    return text.lstrip().startswith("{")


def _is_config(text: str) -> bool:
    return _is_inline(text) or text.lower().endswith((".yaml", ".yml", ".json"))


def _load(text: str, folder: Path) -> dict[str, Any]:
    """A config that is written out, or else in the file that `text` names."""
    try:
        config = yaml.safe_load(text if _is_inline(text) else (folder / text).read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(
            f"{text} is damaged, or no YAML: {' '.join(str(error).split())[:200]}"
        ) from error
    if not isinstance(config, dict):
        raise ValueError(f"{text} is empty, or no mapping of settings to values")
    return config
