"""How `fit`, `validate` and `test` read their settings."""

import argparse
import inspect
import json
import re
from typing import Any, NoReturn
from unittest import mock

from jsonargparse import Namespace, _typehints
from pytorch_lightning.cli import LightningArgumentParser

from tourgrad import estimators
from tourgrad.policies.saving import KEY, POLICIES, Checkpoint
from tourgrad.problems.tsp.costs import BUILT_IN, TOUR_LENGTH
from tourgrad.training.data import TSPDataModule
from tourgrad.training.module import TSPModule

UNNAMED_COST = "<a cost that the checkpoint names>"

_OWN_CLASSES = POLICIES | {
    f"tourgrad.{name}": getattr(estimators, name) for name in estimators.__all__
}


class Parser(LightningArgumentParser):
    """Gives short errors, and passes no argument from a class on to one that replaces it."""

    def parse_args(self, *args: Any, **kwargs: Any) -> Any:
        # jsonargparse has no setting for this: it keeps every argument that both classes accept.
        with mock.patch.object(_typehints, "discard_init_args_on_class_path_change", _discard_all):
            return super().parse_args(*args, **kwargs)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:
            super().error(message, ex)
        raise _SettingError(shorten(message)) from ex


class _SettingError(Exception):
    """Not a ValueError, which jsonargparse would catch and wrap again."""


def _discard_all(_parser: Any, earlier: Any, later: Any) -> None:
    if earlier and "init_args" in earlier and earlier["class_path"] != later["class_path"]:
        for key in list(earlier["init_args"].keys()):
            earlier["init_args"].pop(key)


def shorten(message: str) -> str:
    noise = r"Does not validate|Subtypes:|Errors:|Given value|Expected a <class 'NoneType'>"
    lines = (line.strip(" -") for line in message.splitlines() if not re.search(noise, line))
    return " ".join(filter(None, lines))


def parse(parser: LightningArgumentParser, arguments: list[str], defaults: Any = None) -> Namespace:
    """Parse `arguments` on top of the `defaults` that a checkpoint gave."""
    try:
        return parser.parse_args(["--config", json.dumps(defaults)] * bool(defaults) + arguments)
    except _SettingError as error:
        raise ValueError(str(error)) from error


def peek(arguments: list[str], names: list[str]) -> dict[str, str | None]:
    """The values of some options, before the others can be understood."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in names:
        parser.add_argument(f"--{name}")
    return vars(parser.parse_known_args(arguments)[0])


def saved_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """A checkpoint's config, less anything that would import code from outside tourgrad."""
    saved = checkpoint[KEY]["config"]
    model = (
        _plain(saved["model"], TSPModule) | {"policy": None} | _own_class("policy", saved["model"])
    )
    model.pop("compile_mode", None)
    if model.get("cost", TOUR_LENGTH) not in BUILT_IN:
        model["cost"] = UNNAMED_COST
    settings = {"model": model, "data": _plain(saved.get("data", {}), TSPDataModule)}
    if "progress" in checkpoint[KEY]:
        settings["seed_everything"] = checkpoint[KEY]["progress"]["seed"] % 2**32
        settings["trainer"] = {
            "accumulate_grad_batches": int(saved["trainer"]["accumulate_grad_batches"])
        }
    return settings | _own_class("estimator", saved)


def _plain(settings: dict[str, Any], kind: type) -> dict[str, Any]:
    known = inspect.signature(kind).parameters
    return {
        key: value
        for key, value in settings.items()
        if key in known and not isinstance(value, dict)
    }


def _own_class(key: str, settings: dict[str, Any]) -> dict[str, Any]:
    spec = settings.get(key)
    if not isinstance(spec, dict) or spec["class_path"] not in _OWN_CLASSES:
        return {}
    init_args = _plain(spec["init_args"], _OWN_CLASSES[spec["class_path"]])
    return {key: {"class_path": spec["class_path"], "init_args": init_args}}
