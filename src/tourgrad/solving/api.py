"""Solve instances with a trained policy."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from tourgrad.cpu import keep_freed_memory
from tourgrad.formats import read_instances
from tourgrad.formats.arrays import from_array
from tourgrad.formats.common import checked_coords
from tourgrad.policies import Policy
from tourgrad.policies.saving import PRETRAINED, PathLike, load_policy
from tourgrad.problems.tsp.instances import Instance
from tourgrad.solving.search import Decode, Search, Solution


def solve(
    source: PathLike | ArrayLike | Instance | Sequence[Instance],
    checkpoint: PathLike | Policy | None = None,
    decode: Decode = "beam",
    width: int | None = None,
    symmetries: int | None = None,
    seed: int = 0,
    device: str | None = None,
) -> list[Solution]:
    """Return one solution for each instance, in order.

    `source` is a file, coordinates of shape `(n, 2)` or `(N, n, 2)`, a list of `(n, 2)` arrays of
    any sizes, or `Instance`s. `checkpoint` is a file or a policy, by default the pretrained one. A
    file's policy runs on a GPU if there is one. `Search` describes the other arguments.
    """
    search, instances = Search(decode, width, symmetries, seed), _instances(source)
    policy = checkpoint
    if not isinstance(policy, Policy):
        policy = load_policy(PRETRAINED if policy is None else policy)
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        policy = policy.to(device)
    except (AssertionError, RuntimeError) as error:
        raise ValueError(f"cannot use the device {device!r}: {error}") from error
    keep_freed_memory()
    return search.solve(policy, instances)


def _instances(source: PathLike | ArrayLike | Instance | Sequence[Instance]) -> list[Instance]:
    if isinstance(source, str | os.PathLike):
        return read_instances(Path(source))
    if isinstance(source, Instance):
        source = [source]
    if isinstance(source, list | tuple) and source and np.ndim(source[0]) != 1:
        return [_checked(item, f"instance[{i}]") for i, item in enumerate(source)]
    return from_array(source, "instance")  # type: ignore[arg-type]


def _checked(item: ArrayLike | Instance, name: str) -> Instance:
    if isinstance(item, Instance):
        return dataclasses.replace(item, coords=checked_coords(item.coords))
    return Instance(name, checked_coords(item))
