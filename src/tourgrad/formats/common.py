"""The limits and checks that all readers share."""

import contextlib
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import charset_normalizer
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tourgrad.problems.tsp.instances import MAX_CITIES

MAX_BYTES = 256 << 20

_MAX_COORDINATE = 1e100  # squares must not overflow
_OTHER_PROBLEM = r"demand|prize|time ?window|tw|(ready|due) ?time|backhaul|linehaul"


@contextlib.contextmanager
def naming(place: object) -> Iterator[None]:
    """Put a file or a line, unless it is None, in front of the errors about it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(error if place is None else f"{place}: {error}") from error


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
    """Decode UTF-8, or what Excel saves: UTF-16 or Windows-1252."""
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1e9, preemptive_behaviour=False
    )
    # Almost any bytes are Windows-1252, so the order of the readings must not favour it.
    text = str(min(readings, key=lambda reading: reading.encoding == "cp1252", default="\0"))
    if "\0" in text:
        raise ValueError("not text in UTF-8, UTF-16 or Windows-1252, nor another known format")
    return text


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise ValueError(f"the file unpacks to more than the limit of {MAX_BYTES >> 20} MB")


def check_cities(count: int) -> None:
    if count < 1:
        raise ValueError("there are no cities")
    if count > MAX_CITIES:
        raise ValueError(f"{count} cities are more than the limit of {MAX_CITIES}")


def checked_coords(values: ArrayLike, lines: ArrayLike | None = None) -> NDArray[np.float64]:
    """`[n, 2]` or `[count, n, 2]` finite coordinates. `lines` tells where each city is written."""
    coords = np.asarray(values, dtype=np.float64)
    check_shape(coords.shape)
    check_finite(coords, lines)
    return coords


def check_finite(coords: NDArray[np.float64], lines: ArrayLike | None) -> None:
    valid = np.abs(coords) < _MAX_COORDINATE
    if not valid.all():
        *instance, row, _ = place = np.unravel_index(valid.argmin(), valid.shape)
        where = f"city {row}" if lines is None else f"line {np.asarray(lines)[row]}"
        where = f"instance {instance[0]}, {where}" if instance else where
        raise ValueError(f"{where}: a coordinate is NaN, infinite or too large: {coords[place]}")


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) in (2, 3) and shape[-1] == 2:
        return check_cities(shape[-2] if shape[0] else 0)
    wrong = f"coordinates must have the shape (n, 2) or (N, n, 2), not {shape}"
    if len(shape) in (2, 3) and shape[-1] == 3:
        raise ValueError(f"{wrong}: 3D coordinates and demands are not supported")
    if len(shape) in (2, 3) and shape[-1] == shape[-2]:
        raise ValueError(f"{wrong}: a distance matrix is not supported")
    raise ValueError(wrong)


def check_degrees(coords: NDArray[np.float64], lines: ArrayLike) -> None:
    outside = (np.abs(coords) > [90, 360]).any(1)
    if outside.any():
        latitude, longitude = coords[outside.argmax()]
        raise ValueError(
            f"line {np.asarray(lines)[outside.argmax()]}: no such latitude and longitude in "
            f"degrees: {latitude:.10g}, {longitude:.10g}. Are they swapped, or in another unit?"
        )


def words(name: str) -> str:
    """The words of a column's or a field's name.

    >>> words("decimalLatitude"), words("POINT_X (m)"), words("GPSLon2")
    ('decimal latitude', 'point x m', 'gps lon 2')
    """
    apart = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return " ".join(re.findall(r"[^\W\d_]+|\d+", apart)).lower()


def other_problem(names: Iterable[str], also: str = _OTHER_PROBLEM) -> str | None:
    """What is wrong, if one of these fields makes the problem another than the TSP."""
    pattern = re.compile(rf"\b({_OTHER_PROBLEM}|{also})s?\b")
    if fields := [name for name in names if pattern.search(words(name))]:
        listed = ", ".join(repr(field[:40]) for field in fields[:4])
        return f"not a plain TSP: a tour would ignore {listed}"
    return None


def numbered(name: str, index: int, count: int) -> str:
    return name if count == 1 else f"{name}[{index}]"
