"""How `fit`, `validate` and `test` read their settings."""

import argparse
import json
import re
from typing import Any, NoReturn
from unittest import mock

from jsonargparse import Namespace, _typehints
from pytorch_lightning.cli import LightningArgumentParser

from tourgrad import estimators, policies
from tourgrad.training.checkpoint import KEY, Checkpoint, is_plain
from tourgrad.tsp.costs import BUILT_IN, TOUR_LENGTH

UNNAMED_COST = "<a cost that the checkpoint names>"

_OWN_CLASSES = {f"tourgrad.{name}" for name in (*policies.BUILT_IN, *estimators.__all__)}


class Parser(LightningArgumentParser):
    """Gives short errors, and passes no argument from one class on to the class that replaces it."""

    def parse_args(self, *args: Any, **kwargs: Any) -> Namespace:
        # jsonargparse has no setting for this: it keeps every argument that both classes accept.
        with mock.patch.object(_typehints, "discard_init_args_on_class_path_change", _discard_all):
            return super().parse_args(*args, **kwargs)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:
            super().error(message, ex)
        raise _SettingError(_shorten(message)) from ex


class _SettingError(Exception):
    """Not a ValueError, which jsonargparse would catch and wrap again."""


def _discard_all(_parser: Any, earlier: Any, later: Any) -> None:
    if earlier and "init_args" in earlier and earlier["class_path"] != later["class_path"]:
        for key in list(earlier["init_args"].keys()):
            earlier["init_args"].pop(key)


def _shorten(message: str) -> str:
    noise = r"Does not validate|Subtypes:|Errors:|Given value type|Expected a <class 'NoneType'>"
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
    model = _plain(saved["model"]) | _own_class("policy", saved["model"])
    model.pop("compile_mode", None)
    if model.get("cost", TOUR_LENGTH) not in BUILT_IN:
        model["cost"] = UNNAMED_COST
    if "policy" not in model or isinstance(model["policy"], str):
        model["policy"] = None
    settings = {"model": model, "data": _plain(saved.get("data", {}))}
    if "progress" in checkpoint[KEY]:
        settings["seed_everything"] = checkpoint[KEY]["progress"]["seed"] % 2**32
        settings["trainer"] = {
            "accumulate_grad_batches": int(saved["trainer"]["accumulate_grad_batches"])
        }
    return settings | _own_class("estimator", saved)


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key.isidentifier() and is_plain(value)}


def _own_class(key: str, settings: dict[str, Any]) -> dict[str, Any]:
    spec = settings.get(key)
    if not isinstance(spec, dict) or spec["class_path"] not in _OWN_CLASSES:
        return {}
    return {key: {"class_path": spec["class_path"], "init_args": _plain(spec["init_args"])}}
