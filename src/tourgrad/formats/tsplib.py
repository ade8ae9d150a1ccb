"""TSPLIB's instance and tour files (Reinelt, 1991)."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tourgrad.formats import common
from tourgrad.problems.tsp.instances import Instance
from tourgrad.problems.tsp.metrics import TSPLIB_METRICS

_KEYWORD = re.compile(r"([A-Za-z_]+)\s*:?\s*(.*)")
_SIGNS = re.compile(
    r"NODE_COORD_SECTION|EDGE_WEIGHT_TYPE|TOUR_SECTION|DIMENSION\s*:", re.IGNORECASE
)


def recognises(text: str) -> bool:
    return _SIGNS.search(text[: 1 << 16]) is not None


def parse(text: str, name: str) -> Instance:
    header: dict[str, tuple[str, int]] = {}
    section, ids, points, lines = "", [], [], []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        with common.naming(f"line {number}"):
            if keyword := _KEYWORD.match(line):
                section = keyword[1].upper()
                if section == "EOF":
                    break
                _refuse_unsupported(section, keyword[2].upper())
                header[section] = (keyword[2], number)
            elif line and section == "NODE_COORD_SECTION":
                city, point = _node(line)
                ids.append(city)
                points.append(point)
                lines.append(number)
                common.check_cities(len(ids))
    for key in ("EDGE_WEIGHT_TYPE", "NODE_COORD_SECTION"):
        if key not in header:
            raise ValueError(f"there is no {key}")
    dimension, number = header.get("DIMENSION", (str(len(ids)), 0))
    if int(dimension) != len(ids):
        raise ValueError(f"line {number}: DIMENSION is {dimension}, but {len(ids)} cities follow")
    common.check_unique(ids, lines)
    coords = common.checked_coords(np.reshape(points, (-1, 2)), lines)
    metric = header["EDGE_WEIGHT_TYPE"][0].split()[0].upper()
    return Instance(header.get("NAME", ("",))[0] or name, coords, metric, ids)


def _node(line: str) -> tuple[int, tuple[float, float]]:
    fields = line.split()
    if len(fields) == 4:
        raise ValueError("3D coordinates are not supported")
    try:
        city, x, y = fields
        return int(city), (float(x), float(y))
    except ValueError:
        raise ValueError(f"expected an id and two coordinates, not {line[:60]!r}") from None


def _refuse_unsupported(key: str, value: str) -> None:
    word = next(iter(value.split()), "")
    if key == "TYPE" and word != "TSP":
        raise ValueError(f"TYPE {word} is not supported, only the symmetric TSP")
    if key == "EDGE_WEIGHT_TYPE" and word not in TSPLIB_METRICS:
        raise ValueError(f"{key} {word} is not supported, only {', '.join(TSPLIB_METRICS)}")
    if key == "NODE_COORD_TYPE" and word == "THREED_COORDS":
        raise ValueError("3D coordinates (THREED_COORDS) are not supported")
    if key in ("FIXED_EDGES_SECTION", "EDGE_DATA_SECTION"):
        raise ValueError(f"{key} is not supported: a tour that ignored those edges would be wrong")
    if key == "DIMENSION":
        if not value.isdecimal():
            raise ValueError(f"DIMENSION must be a whole number, not {value!r}")
        common.check_cities(int(value))


def node_numbers(instance: Instance) -> Sequence[int]:
    """The numbers of a .tour file: the instance's ids if they are such, else 1-based rows."""
    numbers = [city for city in instance.ids or () if isinstance(city, int) and city >= 0]
    return numbers if len(numbers) == len(instance.coords) else range(1, len(instance.coords) + 1)


def read_tour(path: Path, instance: Instance) -> NDArray[np.intp]:
    """The rows of `instance` in the order of a .tour file."""
    with common.naming(path):
        _, found, body = common.to_text(common.read_bytes(path)).upper().partition("TOUR_SECTION")
        if not found:
            raise ValueError("there is no TOUR_SECTION")
        words = re.split(r"-1\b|EOF", body.lstrip(": \t"), maxsplit=1)[0].split()
        return common.tour_rows([int(word) for word in words], node_numbers(instance))


def format_tour(instance: Instance, rows: NDArray[np.intp], comment: str) -> str:
    numbers = node_numbers(instance)
    name = " ".join(instance.name.split())
    header = [f"NAME : {name}.tour", f"COMMENT : {comment}", "TYPE : TOUR"]
    body = [f"DIMENSION : {len(rows)}", "TOUR_SECTION", *(str(numbers[row]) for row in rows)]
    return "\n".join([*header, *body, "-1", "EOF", ""])
