"""Data sets: records of a depot, customers, demands and a capacity, or arrays of those."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tourgrad.formats import arrays
from tourgrad.formats.common import check_bytes, naming, numbered
from tourgrad.formats.cvrp.common import (
    SEVERAL_DEPOTS,
    build,
    other_constraint,
    refuse_other_constraints,
)
from tourgrad.problems.cvrp.instances import CVRPInstance, check_size

_KEYS = {
    "depot": ("depot", "depots", "depot_xy"),
    "locs": ("locs", "loc", "coords", "customers", "node_xy"),
    "demand": ("demand", "demands", "node_demand"),
    "capacity": ("capacity", "capacities", "vehicle_capacity"),
    "best": ("best",),
}
_RECORD = ("depot", "locs", "demand", "capacity")
_NAMES = {key: name for name, keys in _KEYS.items() for key in keys}


def load(data: bytes, suffix: str) -> Any:
    return arrays.load(data, suffix, _keys_in_use)


def _keys_in_use(fields: Mapping[str, Any]) -> list[str]:
    """Those that will be read or refused: others may hold anything."""
    return [key for key in fields if key in _NAMES or other_constraint(key)]


def recognises(values: Any) -> bool:
    first = _records(values)[0]
    if isinstance(first, Mapping):
        return any("demand" in str(key) for key in first)
    return isinstance(first, list | tuple) and len(first) >= 4 and _is_record(first)


def from_values(values: Any, name: str, capacity: float | None) -> list[CVRPInstance]:
    """A dict of arrays, a record `(depot, customers, demands, capacity)`, or a list of either."""
    found: list[CVRPInstance] = []
    size = 0
    for record in _records(values):
        for fields in _each(_fields(record)):
            size += max(fields["locs"].nbytes // 2, 256)  # a pickle can repeat a record at no cost
            check_bytes(size)
            with naming(f"instance {len(found)}"):
                found.append(_instance(fields, capacity))
    return [
        dataclasses.replace(one, name=numbered(name, i, len(found))) for i, one in enumerate(found)
    ]


def _is_record(values: list[Any] | tuple[Any, ...]) -> bool:
    """The customers have one axis more than their demands."""
    return len(values) > 2 and arrays.depth(values[1]) == arrays.depth(values[2]) + 1 > 1


def _records(values: Any) -> list[Any]:
    is_list = isinstance(values, list | tuple) and values and not _is_record(values)
    return list(values) if is_list else [values]


def _fields(record: Any) -> dict[str, NDArray[np.float64]]:
    if isinstance(record, Mapping):
        refuse_other_constraints(str(key) for key in record if key not in _NAMES)
        named = {_NAMES[key]: value for key, value in record.items() if key in _NAMES}
    elif isinstance(record, list | tuple) and _is_record(record):
        if len(record) > len(_RECORD):
            raise ValueError(
                "further fields, such as time windows or a limit on distance, are not supported "
                "after (depot, customers, demands, capacity)"
            )
        named = dict(zip(_RECORD, record, strict=False))
    else:
        raise ValueError("not a CVRP: there are no depot, customers and demands")
    if missing := [name for name in _RECORD[:3] if name not in named]:
        raise ValueError(f"the key {missing[0]} is missing")
    return {name: arrays.numbers(value) for name, value in named.items()}


def _each(fields: dict[str, NDArray[np.float64]]) -> Iterator[dict[str, NDArray[np.float64]]]:
    """The fields of each instance. One depot or capacity may serve them all."""
    locs, demand = fields["locs"], fields["demand"]
    if locs.ndim not in (2, 3) or locs.shape != (*demand.shape, 2) or not len(locs):
        raise ValueError(
            f"customers of shape {locs.shape} and demands of shape {demand.shape} are not "
            "(N, n, 2) and (N, n)"
        )
    check_size(demand.shape[-1])
    count = math.prod(demand.shape[:-1])
    rows = {"locs": locs.reshape(count, -1, 2), "demand": demand.reshape(count, -1)}
    for name in fields.keys() - rows.keys():
        width, values = 1 + (name == "depot"), fields[name]
        if name == "depot" and values.size > 2 * count and values.shape[-1] == 2:
            raise ValueError(f"{SEVERAL_DEPOTS}: theirs is the shape {values.shape}")
        if values.size not in (width, width * count):
            raise ValueError(f"{name} of shape {values.shape} does not suit {count} instance(s)")
        rows[name] = np.broadcast_to(values.reshape(-1, width), (count, width))
    return ({name: values[row] for name, values in rows.items()} for row in range(count))


def _instance(fields: dict[str, NDArray[np.float64]], capacity: float | None) -> CVRPInstance:
    own, best = (fields[name].item() if name in fields else None for name in ("capacity", "best"))
    holds = best is not None and 0 < best < math.inf and capacity in (None, own)
    sites = np.vstack([fields["depot"], fields["locs"]])
    capacity = own if capacity is None else capacity
    return build("", sites, fields["demand"], capacity, best_known=best if holds else None)
