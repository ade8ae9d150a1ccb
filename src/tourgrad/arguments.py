"""Constructor arguments as they were given, in the plain values that a checkpoint can hold."""

import contextlib
import enum
import inspect
import os
import re
from collections.abc import Iterator
from typing import Any, Self

Spec = dict[str, Any]
"""An object as a config names it: its `class_path` and, where they are known, its `init_args`."""

_GIVEN = "_given_arguments"


class Recorded:
    """A base class whose instances remember the arguments that they were built with."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        vars(self)[_GIVEN] = args, kwargs
        return self


def build[Thing](class_type: type[Thing], *args: Any, **kwargs: Any) -> Thing:
    """Build an object, and record its arguments even if it is of no `Recorded` class."""
    thing = class_type(*args, **kwargs)
    vars(thing)[_GIVEN] = args, kwargs
    return thing


def arguments(thing: object) -> dict[str, Any]:
    """The arguments of a recorded object, with the defaults of those that were left out."""
    if _GIVEN not in getattr(thing, "__dict__", ()):
        return {}
    args, kwargs = vars(thing)[_GIVEN]
    bound = inspect.signature(thing.__init__).bind(*args, **kwargs)  # type: ignore[misc]
    bound.apply_defaults()
    found: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        kind = bound.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_KEYWORD:
            found |= value
        elif kind is not inspect.Parameter.VAR_POSITIONAL or value:
            found[name] = value
    return plain(found)


def change_default(thing: object, name: str, value: Any) -> bool:
    """Record `value` for an argument that was left out. Returns False if it was given."""
    args, kwargs = vars(thing)[_GIVEN]
    signature = inspect.signature(thing.__init__)  # type: ignore[misc]
    if name in kwargs or name in signature.bind(*args, **kwargs).arguments:
        return False
    with contextlib.suppress(TypeError):  # a subclass need not take it
        signature.bind(*args, **kwargs, **{name: value})
        vars(thing)[_GIVEN] = args, kwargs | {name: value}
    return True


def describe(thing: object) -> Spec:
    return {"class_path": import_path(type(thing)), "init_args": arguments(thing)}


def import_path(thing: Any) -> str:
    """The public path of a class or a function, or else of an object's class."""
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    module = "tourgrad" if named.__module__.startswith("tourgrad.") else named.__module__
    return f"{module}.{named.__qualname__}"


def same_name(path: str, other: str) -> bool:
    """A script's class is `__main__.Name` while it trains, and `script.Name` when imported."""
    return re.split("[.:]", path)[-1] == re.split("[.:]", other)[-1]


def class_paths(value: Any) -> Iterator[str]:
    """Every class that `value` names, at any depth."""
    if isinstance(value, dict) and "class_path" in value:
        yield value["class_path"]
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from class_paths(item)


def plain(value: Any) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "__qualname__"):
        return import_path(value)
    return value.tolist() if hasattr(value, "tolist") else describe(value)
