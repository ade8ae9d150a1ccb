"""The limits and checks that all readers share."""

import contextlib
import gzip
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tourgrad.problems.tsp.instances import MAX_CITIES

MAX_BYTES = 256 << 20

_MAX_COORDINATE = 1e100  # squares must not overflow


@contextlib.contextmanager
def naming(place: object) -> Iterator[None]:
    """Put a file or a line in front of the errors about it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from error


def unzipped(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def read_bytes(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(getattr(error, "strerror", None) or str(error)) from error
    check_bytes(len(data))
    if not data.strip():
        raise ValueError("the file is empty")
    return data


def to_text(data: bytes) -> str:
    text = data.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError("the file is not UTF-8 text: save it as UTF-8")
    return text


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise ValueError(f"the file unpacks to more than the limit of {MAX_BYTES >> 20} MB")


def check_cities(count: int) -> None:
    if count < 1:
        raise ValueError("there are no cities")
    if count > MAX_CITIES:
        raise ValueError(f"{count} cities are more than the limit of {MAX_CITIES}")


def checked_coords(values: ArrayLike, lines: Sequence[int] = ()) -> NDArray[np.float64]:
    """`[n, 2]` or `[count, n, 2]` finite coordinates. `lines` tells where each city is written."""
    coords = np.asarray(values, dtype=np.float64)
    if coords.ndim in (2, 3) and coords.shape[-1] == 3:
        raise ValueError("3D coordinates are not supported")
    if coords.ndim not in (2, 3) or coords.shape[-1] != 2:
        raise ValueError(f"coordinates must have the shape (n, 2) or (N, n, 2), not {coords.shape}")
    check_cities(coords.shape[-2] if coords.size else 0)
    valid = np.abs(coords) < _MAX_COORDINATE
    if not valid.all():
        *instance, row, _ = place = np.unravel_index(valid.argmin(), valid.shape)
        where = f"line {lines[int(row)]}" if lines else f"city {row}"
        where = f"instance {instance[0]}, {where}" if instance else where
        raise ValueError(f"{where}: a coordinate is NaN, infinite or too large: {coords[place]}")
    return coords


def check_unique(ids: Sequence[int | str], lines: Sequence[int]) -> None:
    first: dict[int | str, int] = {}
    for city, line in zip(ids, lines, strict=True):
        if first.setdefault(city, line) != line:
            raise ValueError(f"line {line}: the id {city!r} is repeated from line {first[city]}")


def numbered(name: str, index: int, count: int) -> str:
    return name if count == 1 else f"{name}[{index}]"
