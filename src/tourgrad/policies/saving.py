"""The checkpoint format. It needs no Lightning, and reading it runs and imports nothing.

A checkpoint is Lightning's dictionary, of tensors and plain values only, with the key `tourgrad`:
the `format` version, the `config` that rebuilds the policy and the run, and the run's `progress`.
"""

import inspect
import io
import os
import pickle
from pathlib import Path
from typing import Any

import torch

from tourgrad import __version__, policies
from tourgrad.output import write_atomically
from tourgrad.policies import Policy
from tourgrad.problems.tsp.costs import import_path

FORMAT = 1
KEY = "tourgrad"
PRETRAINED = Path(policies.__file__).with_name("pretrained.ckpt")

Checkpoint = dict[str, Any]
PathLike = str | os.PathLike[str]

POLICIES = {f"tourgrad.{name}": getattr(policies, name) for name in policies.BUILT_IN}


def class_path(thing: object) -> str:
    """The public import path of an object's class."""
    path = import_path(type(thing))
    return f"tourgrad.{type(thing).__name__}" if path.startswith("tourgrad.") else path


def arguments(thing: object) -> dict[str, Any]:
    """The constructor arguments that an object keeps as plain attributes of the same name."""
    names = inspect.signature(type(thing)).parameters
    values = {name: getattr(thing, name) for name in names if hasattr(thing, name)}
    return {name: value for name, value in values.items() if is_plain(value)}


def is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(type(item) in (int, float) for item in value)
    return value is None or type(value) in (bool, int, float, str)


def describe(thing: object) -> dict[str, Any]:
    """An object as a config names it."""
    return {"class_path": class_path(thing), "init_args": arguments(thing)}


def header(config: dict[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, "version": __version__, "config": config}


def write_checkpoint(checkpoint: Checkpoint, path: PathLike) -> None:
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    write_atomically(Path(path), buffer.getvalue())


def read_tensors(path: PathLike) -> Any:
    """Read a torch file that holds only tensors and plain values."""
    with Path(path).open("rb") as file:
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise ValueError(
                f"{path} is no checkpoint, or holds more than tensors and plain values"
            ) from error
        except Exception as error:
            raise ValueError(f"{path} is truncated, damaged or no checkpoint") from error


def read_checkpoint(path: PathLike) -> Checkpoint:
    checkpoint = read_tensors(path)
    check_format(checkpoint, str(path))
    return checkpoint


def check_format(checkpoint: Any, name: str) -> None:
    own = checkpoint.get(KEY) if isinstance(checkpoint, dict) else None
    if not isinstance(own, dict) or not isinstance(own.get("format"), int):
        raise ValueError(
            f"{name} is not a tourgrad checkpoint; "
            "`tourgrad convert` makes one from published Attention Model weights"
        )
    if own["format"] > FORMAT:
        raise ValueError(
            f"{name} has checkpoint format {own['format']}, newer than this tourgrad's {FORMAT}: "
            "upgrade tourgrad"
        )


def save_policy(policy: Policy, path: PathLike) -> None:
    """Write a checkpoint that holds a policy alone: enough to solve, test or start from."""
    checkpoint = {
        KEY: header({"model": {"policy": describe(policy)}}),
        "state_dict": policy.state_dict(prefix="policy."),
        "pytorch-lightning_version": "2.6.0",
    }
    write_checkpoint(checkpoint, path)


def load_policy(path: PathLike, policy: Policy | None = None) -> Policy:
    """Read the policy of a checkpoint, whichever estimator trained it.

    A class from outside tourgrad is never imported: pass an instance as `policy` to fill it.
    """
    checkpoint = read_checkpoint(path)
    if policy is None:
        spec = checkpoint[KEY]["config"]["model"]["policy"]
        if spec["class_path"] not in POLICIES:
            raise ValueError(
                f"{path} holds a {spec['class_path']}, and tourgrad imports nothing that a "
                "checkpoint names: in Python, pass an instance as load_policy(path, policy)"
            )
        policy = POLICIES[spec["class_path"]](**spec["init_args"])
    check_policy(checkpoint, policy)
    weights = checkpoint["state_dict"].items()
    policy.load_state_dict(
        {key.removeprefix("policy."): value for key, value in weights if key.startswith("policy.")}
    )
    return policy


def check_policy(checkpoint: Checkpoint, policy: Policy) -> None:
    """Refuse weights that were trained in another network than `policy`."""
    saved, given = checkpoint[KEY]["config"]["model"]["policy"], describe(policy)
    if saved["class_path"] != given["class_path"]:
        raise ValueError(
            f"the checkpoint holds a {saved['class_path']}, not a {given['class_path']}: "
            "name its class as --model.policy"
        )
    for name, value in saved["init_args"].items():
        if name != "fixed_start" and given["init_args"].get(name) != value:
            raise ValueError(
                f"the checkpoint's policy has {name}={value}, not {given['init_args'].get(name)}"
            )
    if saved["init_args"].get("fixed_start"):
        policy.fix_start()
