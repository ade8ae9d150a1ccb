"""The checkpoint format. It needs no Lightning, and reading it runs and imports nothing.

A checkpoint is Lightning's dictionary, of tensors and plain values only, with the key `tourgrad`:
the `format` version, the `config` that rebuilds the policy and the run, the `policy_modes` that
training settled, and the run's `progress`.
"""

import io
import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from tourgrad import __version__, policies
from tourgrad.arguments import change_default, class_paths, describe, same_name
from tourgrad.output import write_atomically
from tourgrad.policies import CompactPolicy, Policy, RoutePolicy
from tourgrad.problems.cvrp.routes import ROUTE_LENGTH
from tourgrad.problems.tsp.costs import TOUR_LENGTH

FORMAT = 2
KEY = "tourgrad"
PRETRAINED = Path(policies.__file__).with_name("pretrained.ckpt")
PRETRAINED_CVRP = PRETRAINED.with_name("pretrained_cvrp.ckpt")
_CONVERT = "`tourgrad convert` makes one from published Attention Model weights"

Checkpoint = dict[str, Any]
PathLike = str | os.PathLike[str]

# Of CompactPolicy. A checkpoint that does not name one was saved without it.
LATER_PARTS = ("foresight", "edge_network", "spanning_trees")

POLICIES = {f"tourgrad.{name}": getattr(policies, name) for name in policies.BUILT_IN}


def header(policy: nn.Module, cost: str) -> dict[str, Any]:
    """What every checkpoint holds under `KEY`."""
    return {
        "format": FORMAT,
        "version": __version__,
        "config": {"model": {"policy": describe(policy), "cost": cost}},
        "policy_modes": policy.modes if isinstance(policy, Policy) else {},
    }


def write_checkpoint(checkpoint: Checkpoint, path: PathLike) -> None:
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    write_atomically(Path(path), buffer.getvalue())


def _read_tensors(path: PathLike) -> Any:
    """Read a torch file that holds only tensors and plain values."""
    with Path(path).open("rb") as file:
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise ValueError(
                f"{path} is no checkpoint, or holds more than tensors and plain values; {_CONVERT}"
            ) from error
        except Exception as error:
            raise ValueError(f"{path} is truncated, damaged or no checkpoint") from error


def read_checkpoint(path: PathLike) -> Checkpoint:
    return upgrade(_read_tensors(path), str(path))


def upgrade(checkpoint: Any, name: str) -> Checkpoint:
    """Bring a checkpoint of any earlier format to the present one, in place."""
    own = checkpoint.get(KEY) if isinstance(checkpoint, dict) else None
    if not isinstance(own, dict) or not isinstance(own.get("format"), int):
        raise ValueError(f"{name} is not a tourgrad checkpoint; {_CONVERT}")
    if own["format"] > FORMAT:
        raise ValueError(
            f"{name} has checkpoint format {own['format']}, newer than this tourgrad's {FORMAT}: "
            "upgrade tourgrad"
        )
    if own["format"] == 1:
        _from_format_1(checkpoint)
    if (policy := own["config"]["model"]["policy"])["class_path"] == "tourgrad.CompactPolicy":
        policy["init_args"] = dict.fromkeys(LATER_PARTS, False) | policy["init_args"]
    return checkpoint


def _from_format_1(checkpoint: Checkpoint) -> None:
    own = checkpoint[KEY]
    own["format"], model = 2, own["config"]["model"]
    model.setdefault("cost", TOUR_LENGTH)
    # It held the policy's attributes, so the start that was asked for is lost.
    held = model["policy"]["init_args"]
    own["policy_modes"] = {
        "canonical_frame": held.get("canonical_frame"),
        "fixed_start": held.pop("fixed_start", False),
    }
    model.pop("compile_mode", None)
    if "progress" in own:
        model["scored_share"] = 1.0
    if progress := own.get("progress"):
        data, results = own["config"].get("data", {}), own.pop("results")
        # These runs were validated on random instances, whose costs say nothing of their own.
        misjudged = data.get("train_file") and not data.get("val_file")
        # These were validated on more instances than they now are.
        is_large = np.max(data.get("num_cities") or 0) > 100
        misjudged = misjudged or (is_large and not (data.get("val_size") or data.get("val_file")))
        progress |= {"run": f"seed {progress['seed']}", "results": {} if misjudged else results}


def save_policy(policy: nn.Module, path: PathLike) -> None:
    """Write a checkpoint that holds a policy alone: enough to solve, test or start from."""
    default_cost = ROUTE_LENGTH if isinstance(policy, RoutePolicy) else TOUR_LENGTH
    checkpoint = {
        KEY: header(policy, trained_cost(policy) or default_cost),
        "state_dict": policy.state_dict(prefix="policy."),
        "pytorch-lightning_version": "2.6.0",
    }
    write_checkpoint(checkpoint, path)


def load_policy(path: PathLike, policy: nn.Module | None = None) -> nn.Module:
    """Read the policy of a checkpoint, whichever estimator trained it.

    A class from outside tourgrad is never imported: pass an instance as `policy` to fill it.
    """
    return restore_policy(read_checkpoint(path), policy)


def restore_policy(checkpoint: Checkpoint, policy: nn.Module | None = None) -> nn.Module:
    """Give `policy`, or a new one of the checkpoint's class, the checkpoint's weights."""
    own = checkpoint[KEY]
    saved = own["config"]["model"]["policy"]
    if policy is None:
        if foreign := [path for path in class_paths(saved) if path not in POLICIES]:
            raise ValueError(
                f"the checkpoint holds a {foreign[0]}, and tourgrad imports nothing that a "
                "checkpoint names: add --config RUN/config.yaml, or in Python pass an instance "
                "as load_policy(path, policy)"
            )
        with torch.random.fork_rng([]):  # its first weights must not use up the caller's noise
            policy = POLICIES[saved["class_path"]](**saved["init_args"])
    _drop_later_parts(checkpoint, policy)
    _check_same_network(saved, own["policy_modes"], policy)
    if isinstance(policy, Policy):
        known = {name: mode for name, mode in own["policy_modes"].items() if mode is not None}
        policy.set_modes(**policy.modes | known)
    weights = checkpoint["state_dict"].items()
    try:
        policy.load_state_dict(
            {name.removeprefix("policy."): x for name, x in weights if name.startswith("policy.")}
        )
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:200]
        raise ValueError(f"the checkpoint's weights do not fit the policy: {cause}") from error
    mark_trained(policy, own["config"]["model"]["cost"])
    return policy


def _drop_later_parts(checkpoint: Checkpoint, policy: nn.Module) -> None:
    """A policy that has them only by default takes the shape of weights that lack them."""
    for part in LATER_PARTS if isinstance(policy, CompactPolicy) else ():
        is_saved = any(name.startswith(f"policy.{part}.") for name in checkpoint["state_dict"])
        if not is_saved and change_default(policy, part, False):
            setattr(policy, part, None)


def _check_same_network(saved: dict[str, Any], modes: dict[str, Any], policy: nn.Module) -> None:
    given = describe(policy)
    if not same_name(saved["class_path"], given["class_path"]):
        raise ValueError(
            f"the checkpoint holds a {saved['class_path']}, not a {given['class_path']}: "
            "name its class as --model.policy"
        )
    before, now = saved["init_args"] | modes, given["init_args"]
    for name in before.keys() & now.keys():
        left_open = name in modes and (name == "fixed_start" or None in (before[name], now[name]))
        if before[name] != now[name] and not left_open and not isinstance(now[name], dict):
            raise ValueError(f"the checkpoint's policy has {name}={before[name]}, not {now[name]}")


def mark_trained(policy: nn.Module, cost: str) -> None:
    vars(policy)["_trained_cost"] = cost


def trained_cost(policy: nn.Module) -> str | None:
    """The name of the cost that the policy was trained on, or None for a fresh policy."""
    return vars(policy).get("_trained_cost")
