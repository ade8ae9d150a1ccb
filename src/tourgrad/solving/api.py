"""Solve instances with a trained policy."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike

from tourgrad.formats import Columns, Files, read_either
from tourgrad.formats.arrays import as_coords, from_values
from tourgrad.formats.common import naming
from tourgrad.formats.cvrp import sets
from tourgrad.networks import to_device
from tourgrad.policies import Policy, RoutePolicy
from tourgrad.policies.saving import (
    PRETRAINED,
    PRETRAINED_CVRP,
    PathLike,
    load_policy,
    trained_cost,
)
from tourgrad.problems.cvrp.instances import CVRPInstance
from tourgrad.problems.cvrp.routes import ROUTE_LENGTH
from tourgrad.problems.tsp.costs import BUILT_IN, TOUR_LENGTH
from tourgrad.problems.tsp.instances import Instance
from tourgrad.solving.routes import CVRPSolution, find_routes
from tourgrad.solving.search import Decode, Search
from tourgrad.solving.tours import Solution, find_tours
from tourgrad.solving.tsp import TSP

_TAKES = (
    "solve takes files or folders, an array or a tensor of shape (n, 2) or (N, n, 2), "
    "a list of (n, 2) arrays, Instances, or a dict of a CVRP's depot, locs, demand and capacity"
)


def solve(
    source: Files
    | ArrayLike
    | torch.Tensor
    | Instance
    | Sequence[Instance | CVRPInstance]
    | Mapping[str, Any],
    checkpoint: PathLike | torch.nn.Module | None = None,
    decode: Decode | None = None,
    width: int | None = None,
    symmetries: int | None = None,
    seed: int = 0,
    device: str | None = None,
    columns: Columns | None = None,
    cost: str | Callable[..., Any] | None = None,
    rounds: int | None = None,
    start: int | str | None = None,
    end: int | str | None = None,
    fixed_edges: Sequence[tuple[int | str, int | str]] = (),
    capacity: float | None = None,
) -> list[Solution] | list[CVRPSolution]:
    """Return one solution for each instance, in order.

    `source` is a file, a folder or a list of those; an array or a tensor of shape `(n, 2)` or
    `(N, n, 2)`, or a list of `(n, 2)` ones of any sizes; or `Instance`s. `checkpoint` is a file, a
    policy or `"pretrained"`, the default. A file's policy runs on a GPU if there is one. `columns`
    is as in `read_instances`. The tour of the lowest `cost` wins, which is by default the one that
    the policy was trained on. `Search` describes the search; without a `decode`, the best for
    each instance's size is taken.

    With a `start`, the result is an open path from that city, to `end` or to wherever is shortest.
    It holds each of `fixed_edges`. Cities are named as in a solution's `tour`.

    Files with demands, and a dict of `depot`, `locs`, `demand` and `capacity`, are CVRPs, whose
    solutions have `routes`. A table needs the vehicles' `capacity`, which replaces any other.
    """
    search = Search(
        decode or ("beam" if rounds is None else "regions"), width, symmetries, seed, rounds
    )
    instances, by_size = _instances(source, columns, capacity), not (decode or rounds)
    has_demands = isinstance(instances[0], CVRPInstance)
    policy = _policy(checkpoint, device, has_demands)
    if has_demands:
        if (
            start is not None
            or end is not None
            or len(fixed_edges)
            or cost not in (None, ROUTE_LENGTH)
        ):
            raise ValueError("a start, an end, fixed edges and a cost serve the TSP, not the CVRP")
        return find_routes(policy, instances, search, by_size)
    instances = [constrained(one, start, end, fixed_edges) for one in instances]
    return find_tours(TSP(cost or _trained_cost(policy)), policy, instances, search, by_size)


def constrained(
    instance: Instance,
    start: int | str | None,
    end: int | str | None,
    fixed_edges: Sequence[tuple[int | str, int | str]] = (),
) -> Instance:
    """The instance with these ends and edges, and without the references that they outdate."""
    if start is None and end is not None:
        raise ValueError("a path with an end needs a start")
    if start is None and not len(fixed_edges):
        return instance
    with naming(instance.name):
        added = [(instance.row_of(a), instance.row_of(b)) for a, b in fixed_edges]
        first, last = (None if city is None else instance.row_of(city) for city in (start, end))
    instance = dataclasses.replace(instance, fixed_edges=[*instance.fixed_edges, *added])
    if first is not None:
        instance = dataclasses.replace(instance, start=first, end=last)
    if added or instance.is_path:
        return dataclasses.replace(instance, optimum=None, reference_tour=None)
    return instance


def _trained_cost(policy: torch.nn.Module) -> str:
    name = trained_cost(policy) or TOUR_LENGTH
    if name not in BUILT_IN:
        raise ValueError(
            f"the policy was trained on the cost {name}, and tourgrad imports nothing that a "
            "checkpoint names: allow it with --config RUN/config.yaml, or name the cost to minimise"
        )
    return name


def _policy(checkpoint: object, device: str | None, has_demands: bool) -> torch.nn.Module:
    if isinstance(checkpoint, torch.nn.Module):
        policy = to_device(checkpoint, device) if device else checkpoint
    else:
        pretrained = PRETRAINED_CVRP if has_demands else PRETRAINED
        policy = to_device(load_policy(_checkpoint_file(checkpoint, pretrained)), device)
    if has_demands and isinstance(policy, Policy):
        raise ValueError("the policy is for the TSP, and these instances have demands")
    if not has_demands and (
        isinstance(policy, RoutePolicy) or trained_cost(policy) == ROUTE_LENGTH
    ):
        raise ValueError("the policy is for the CVRP, and needs demands and a capacity")
    return policy


def _checkpoint_file(checkpoint: object, pretrained: PathLike) -> PathLike:
    if not isinstance(checkpoint, str | os.PathLike | None):
        given = type(checkpoint).__name__
        raise ValueError(f'checkpoint takes a file, a policy or "pretrained", not a {given}')
    return pretrained if checkpoint is None or str(checkpoint) == "pretrained" else checkpoint


def _instances(source: Any, columns: Columns | None, capacity: float | None) -> list[Any]:
    """Those of the TSP, or those of the CVRP."""
    items = list(source) if isinstance(source, list | tuple) else [source]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        instances, errors = read_either(items, columns, capacity=capacity)
        if errors:
            raise ValueError("\n".join(errors))
        return instances
    if columns is not None:
        raise ValueError("columns are chosen in a table's file, and no file is given")
    if sets.recognises(source):
        return sets.from_values(source, "instance", capacity)
    if capacity is not None:
        raise ValueError("a capacity needs a file or a dict that has demands")
    if items and all(isinstance(item, CVRPInstance) for item in items):
        return items
    if any(isinstance(item, Instance) for item in items):
        return [_checked(item, f"instance[{i}]") for i, item in enumerate(items)]
    if not hasattr(source, "__array__") and not isinstance(source, list | tuple):
        raise ValueError(f"{_TAKES}, not a {type(source).__name__}")
    if not items or isinstance(items[0], Mapping):
        raise ValueError(f"{_TAKES}, not {'a list of dicts' if items else 'an empty list'}")
    return from_values(source, "instance")


def _checked(item: Any, name: str) -> Instance:
    instance = item if isinstance(item, Instance) else Instance(name, item)
    with naming(instance.name):
        return dataclasses.replace(instance, coords=as_coords(instance.coords))
