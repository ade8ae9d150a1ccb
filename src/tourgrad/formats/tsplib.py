"""TSPLIB's instance and tour files (Reinelt, 1991)."""

import re

import numpy as np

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
