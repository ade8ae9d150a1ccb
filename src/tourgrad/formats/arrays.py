"""Coordinates in arrays, tensors and nested lists, and the files that hold those."""

import io
import logging
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tourgrad.formats import pickles, tours
from tourgrad.formats.common import (
    check_bytes,
    check_cities,
    check_shape,
    checked_coords,
    naming,
    numbered,
    other_problem,
)
from tourgrad.problems.tsp.instances import Instance

Found = tuple[NDArray[np.float64], NDArray[np.intp] | None]  # coordinates and a reference tour

_log = logging.getLogger(__name__)

SUFFIXES = (".npy", ".npz", ".pkl", ".pickle", ".pt", ".pth")
SIGNATURES = (b"\x93NUMPY", b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")

_DEEPEST = 5  # a list of records of batches
_FIELDS = 16  # a longer list is no record
_COORDINATES = ("locs", "loc", "coords", "coordinates", "points", "nodes", "node_xy", "data")
_TOURS = ("tour", "tours", "opt_tour", "opt_tours", "solution", "solutions")
# In a table, such a word may be a remark. In a data set, it is part of the problem.
_CONSTRAINTS = (
    r"depot|capacit(y|ie)|penalt(y|ie)|max length|distance limit|duration|service time|deadline"
    r"|due date|agent|vehicle|precedence|pickup|deliver(y|ie)|draft"
)


def parse(data: bytes, name: str, suffix: str) -> list[Instance]:
    return from_values(load(data, suffix, _keys_in_use), name, limited=True)


def load(data: bytes, suffix: str, in_use: Callable[[Mapping[str, Any]], list[str]]) -> Any:
    """What a file holds. Of an archive of arrays, only the keys `in_use` are unpacked."""
    if data.startswith(b"PK") or suffix == ".npz":
        return _archive(data, in_use)
    return _npy(data) if data.startswith(b"\x93") or suffix == ".npy" else pickles.load(data)


def from_values(values: Any, name: str, limited: bool = False) -> list[Instance]:
    """The instances of an `(n, 2)` or `(N, n, 2)` array, of a record, or of a list of those.

    `limited` applies the limit on a file's size, as a pickle can repeat a row at no cost.
    """
    found, size = [], 0
    for one in _instances(values, limited):
        size += max(one[0].nbytes // 2, 64) * limited  # as float32
        check_bytes(size)
        found.append(one)
    return [
        Instance(numbered(name, i, len(found)), coords, reference_tour=tour)
        for i, (coords, tour) in enumerate(found)
    ]


def as_coords(values: Any) -> NDArray[np.float64]:
    """One instance's checked coordinates."""
    if depth(values) > 2:
        raise ValueError("an instance's coordinates must have the shape (n, 2)")
    return checked_coords(_as_array(values))


def _instances(values: Any, limited: bool) -> Iterator[Found]:
    if isinstance(values, Mapping):
        found = list(_instances(_coordinates_in(values), limited))
        for key in [key for key in _TOURS if key in values][:1]:
            if not (toured := _with_tours(found, values[key])):
                _log.warning(f"Not used as a reference: {key} is not a tour for each instance")
            found = toured or found
        yield from found
    elif not isinstance(values, list | tuple) or max(map(depth, values[:4]), default=0) < 2:
        check_bytes(4 * math.prod(getattr(values, "shape", ())) * limited)
        coords = checked_coords(_as_array(values))
        yield from ((points, None) for points in coords.reshape(-1, *coords.shape[-2:]))
    elif depth(values) > _DEEPEST:
        raise ValueError("the lists are nested too deeply to be instances")
    elif len(values) > _FIELDS or len(set(map(depth, values))) == 1:
        for i, item in enumerate(values):
            with naming(f"instance {i}"):
                yield from _instances(item, limited)
    else:
        yield from _from_record(values, limited)


def _from_record(fields: Sequence[Any], limited: bool) -> list[Found]:
    """Coordinates beside their solution: a length or a tour for each instance, and nothing else."""
    most = max(map(depth, fields))
    coords = next(field for field in fields if depth(field) == most)
    found = list(_instances(coords, limited))
    others = [field for field in fields if field is not coords and field is not None]
    lengths = [field for field in others if depth(field) == most - 2]
    toured = [one for field in others if (one := _with_tours(found, field))]
    if len(lengths) > 1 or len(lengths) + len(toured) < len(others):
        raise ValueError(
            "not a plain TSP: other fields, such as a depot or demands, stand beside the cities"
        )
    return toured[0] if toured else found


def _with_tours(found: list[Found], orders: Any) -> list[Found] | None:
    result: list[Found] = []
    try:
        for (coords, _), order in zip(
            found, orders if depth(orders) > 1 else [orders], strict=True
        ):
            cities = _as_array(order[: len(coords) + 2]).tolist()
            result.append((coords, tours.rows(cities, range(1, len(coords) + 1))))
    except TypeError, ValueError, IndexError, KeyError:
        return None
    return result


def depth(values: Any) -> int:
    """The number of dimensions, by the first item of each list. A dict counts as an instance."""
    lists = 0
    while isinstance(values, list | tuple) and lists <= _DEEPEST:
        values, lists = values[0] if values else None, lists + 1
    return lists + (2 if isinstance(values, Mapping) else len(getattr(values, "shape", ())))


def _as_array(values: Any) -> NDArray[np.float64]:
    if depth(values) > 1 and isinstance(values, list | tuple):
        check_cities(len(values))
    elif depth(values) > 1 and hasattr(values, "shape"):
        check_shape(tuple(values.shape))
    return _converted(values, _as_array)


def numbers(values: Any) -> NDArray[np.float64]:
    """An array of any shape, within the limit on a file's size."""
    count, first = 1, values
    for _ in range(_DEEPEST):
        if isinstance(first, list | tuple) and first:
            count, first = count * len(first), first[0]
    check_bytes(4 * count * math.prod(getattr(first, "shape", ())))
    return _converted(values, numbers)


def _converted(values: Any, convert_item: Callable[[Any], Any]) -> NDArray[np.float64]:
    try:
        if isinstance(values, torch.Tensor) and not values.is_complex():
            values = values.detach().cpu().to_dense().double()
        elif isinstance(values, list | tuple) and values and isinstance(values[0], torch.Tensor):
            values = list(map(convert_item, values))
        elif np.ma.is_masked(values):
            values = values.astype(float).filled(np.nan)
        array = np.asarray(values)
        if array.dtype.kind in "fiuO":
            return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise ValueError("not an array of numbers, nor a list of [x, y] pairs") from error
    raise ValueError(f"the array holds {array.dtype}, not real numbers")


def _coordinates_in(fields: Mapping[Any, Any]) -> Any:
    if fault := other_problem(map(str, fields), _CONSTRAINTS):
        raise ValueError(fault)
    keys = [key for key in _COORDINATES if key in fields] or list(fields)
    if ("locs" not in keys and len(keys) != 1) or isinstance(fields[keys[0]], Mapping):
        listed = ", ".join(map(repr, list(fields)[:12]))
        raise ValueError(f"the coordinates must be under the key locs, not one of: {listed}")
    return fields[keys[0]]


def _keys_in_use(fields: Mapping[str, Any]) -> list[str]:
    return [
        _coordinates_in({key: key for key in fields}),
        *(key for key in _TOURS if key in fields),
    ]


def _npy(data: bytes) -> NDArray[Any]:
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (
        Exception
    ) as error:  # its header is parsed as a Python literal, which can fail in many ways
        raise ValueError(f"not a .npy array of plain numbers: {error}") from error


def _archive(data: bytes, in_use: Callable[[Mapping[str, Any]], list[str]]) -> Any:
    """What `torch.save` or `numpy.savez` wrote."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            if any(member.filename.endswith("/data.pkl") for member in members):
                check_bytes(sum(member.file_size for member in members))
                return pickles.load(data)
            if not all(member.filename.endswith(".npy") for member in members):
                raise ValueError(
                    "archives and workbooks are not read: unpack it, or save it as CSV"
                )
            fields = {member.filename.removesuffix(".npy"): member for member in members}
            used = {key: fields[key] for key in in_use(fields)}
            check_bytes(sum(member.file_size for member in used.values()))
            return {key: _npy(archive.read(member)) for key, member in used.items()}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"the archive is damaged: {error}") from error
