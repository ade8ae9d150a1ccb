"""Which saved settings may be used unasked: those that import no code from outside."""

import re
from pathlib import Path
from typing import Any

from tourgrad.cli.layers import Layer, Setting
from tourgrad.cli.options import PROBLEMS
from tourgrad.problems.tsp.costs import BUILT_IN

_TRUSTED_CLASS = re.compile(
    r"(tourgrad|torch\.optim(\.lr_scheduler)?|pytorch_lightning\.(callbacks|cli|profilers))\.\w+"
)


def check_saved(settings: Layer) -> None:
    for setting in settings:
        if setting.is_saved and not is_inert(setting):
            raise ValueError(
                f"the run has {setting.option[2:][:150]}, and tourgrad imports nothing that a "
                f"checkpoint names: allow it with --config RUN/config.yaml, or give --{setting.key}"
            )


def is_inert(setting: Setting) -> bool:
    key, value = setting.key, setting.value
    if key == "model.cost":
        return isinstance(value, str) and value in BUILT_IN
    if key == "problem" and isinstance(value, str) and value in PROBLEMS:
        return True
    if key.startswith("data.") or key in ("init_weights", "trainer.default_root_dir"):
        return True  # these take no classes
    return _is_inert({"class_path": value} if setting.is_class and value else value)


def _is_inert(value: Any) -> bool:
    if isinstance(value, dict):
        named = _TRUSTED_CLASS.fullmatch(str(value.get("class_path", "tourgrad.Class")))
        return bool(named) and all(_is_inert(x) for key, x in value.items() if key != "class_path")
    if isinstance(value, list | tuple):
        return all(map(_is_inert, value))
    # The parser takes text with a dot for an import path, and a file's name for more settings.
    return not isinstance(value, str) or not (re.search(r"[.\\]", value) or Path(value).is_file())
