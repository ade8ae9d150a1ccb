"""NumPy's files, and the pickled lists of the Attention Model's data sets."""

import io
import itertools
import pickle
import zipfile
import zlib
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from tourgrad.formats.common import check_bytes, check_cities, checked_coords, naming, numbered
from tourgrad.problems.tsp.instances import Instance


def from_array(values: ArrayLike, name: str) -> list[Instance]:
    """The instances of an `(n, 2)` or `(N, n, 2)` array."""
    coords = checked_coords(values)
    coords = coords.reshape(-1, *coords.shape[-2:])
    return [Instance(numbered(name, i, len(coords)), points) for i, points in enumerate(coords)]


def parse_npy(data: bytes, name: str) -> list[Instance]:
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise ValueError(f"not a .npy array of plain numbers: {error}") from error
    if array.dtype.kind not in "fiu":
        raise ValueError(f"the array holds {array.dtype}, not real numbers")
    return from_array(array, name)


def parse_npz(data: bytes, name: str) -> list[Instance]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.namelist()
            if "locs.npy" not in members and len(members) != 1:
                keys = ", ".join(member.removesuffix(".npy") for member in members)
                raise ValueError(f"the coordinates must be under the key locs, not one of: {keys}")
            member = archive.getinfo("locs.npy" if "locs.npy" in members else members[0])
            check_bytes(member.file_size)
            with archive.open(member) as file:
                return parse_npy(file.read(member.file_size), name)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"not a .npz archive: {error}") from error


class _ListUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def parse_pickle(data: bytes, name: str) -> list[Instance]:
    try:
        instances: Any = _ListUnpickler(io.BytesIO(data)).load()
        if isinstance(instances[0][0], int | float):
            instances = [instances]
        cities = sum(map(len, instances))
    except Exception as error:
        raise ValueError(f"not a pickle of plain lists of coordinates: {error}") from error
    check_bytes(16 * cities)  # a pickle can repeat a list at no cost
    result = []
    for i, points in enumerate(instances):
        with naming(f"instance {i}"):
            result.append(Instance(numbered(name, i, len(instances)), _points(points)))
    return result


def _points(points: Any) -> Any:
    check_cities(len(points))
    try:
        (dimensions,) = set(map(len, points))
        flat = np.fromiter(itertools.chain.from_iterable(points), np.float64, 2 * len(points))
    except (TypeError, ValueError) as error:
        raise ValueError("not a list of [x, y] pairs") from error
    if dimensions != 2:
        raise ValueError(f"{dimensions}D coordinates are not supported")
    return checked_coords(flat.reshape(-1, 2))
