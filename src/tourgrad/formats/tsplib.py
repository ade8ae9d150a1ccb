"""TSPLIB's instance files (Reinelt, 1991)."""

import dataclasses
import re

import numpy as np
from numpy.typing import NDArray

from tourgrad.formats import common, tours
from tourgrad.formats.numbers import is_number
from tourgrad.problems.tsp.chains import Chains
from tourgrad.problems.tsp.instances import Instance
from tourgrad.problems.tsp.metrics import TSPLIB_METRICS

_KEYWORD = re.compile(r"([A-Za-z_]+)\s*:?\s*(.*)")
_SIGNS = re.compile(
    r"^[ \t]*((NODE_COORD|EDGE_WEIGHT|EDGE_DATA|TOUR)_SECTION|EDGE_WEIGHT_TYPE)\b", re.I | re.M
)
_SECTIONS = ("NODE_COORD_SECTION", "DISPLAY_DATA_SECTION", "TOUR_SECTION", "FIXED_EDGES_SECTION")
_LIMITS = ("CAPACITY", "VEHICLES", "SALESMEN", "COST_LIMIT", "GTSP_SETS")  # of other problems


def recognises(text: str) -> bool:
    return _SIGNS.search(text[: 1 << 16].replace("\r", "\n")) is not None


def parse(text: str, name: str) -> Instance:
    header: dict[str, tuple[str, int]] = {}
    lines: dict[int, int] = {}  # of each id
    section, points, fixed = "", [], []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        with common.naming(f"line {number}"):
            keyword = _KEYWORD.match(line)
            key = keyword[1].upper() if keyword else ""
            if key == "NODE_COORD_SECTION" and key in header:
                raise ValueError("a second instance starts: give each a file of its own")
            ends_nodes = key == "EOF" or key.endswith("_SECTION") or (key and ":" in line)
            if section == "NODE_COORD_SECTION" and not ends_nodes:
                if line and not line.startswith("#"):
                    city, point = _node(line)
                    if lines.setdefault(city, number) != number:
                        raise ValueError(f"the id {city} is repeated from line {lines[city]}")
                    points.append(point)
                    common.check_cities(len(points))
            elif section == "FIXED_EDGES_SECTION" and not keyword:
                fixed += _fixed_ends(line)
            elif keyword:
                _refuse_unsupported(key, keyword[2].upper())
                section, header[key] = key, (keyword[2], number)
    for key in ("EDGE_WEIGHT_TYPE", "NODE_COORD_SECTION"):
        if key not in header:
            raise ValueError(f"there is no {key}")
    dimension, number = header.get("DIMENSION", (str(len(points)), 0))
    if int(dimension) != len(points):
        raise ValueError(
            f"line {number}: DIMENSION is {dimension}, but {len(points)} cities follow"
        )
    coords = common.checked_coords(np.reshape(points, (-1, 2)), list(lines.values()))
    metric = header["EDGE_WEIGHT_TYPE"][0].split()[0].upper()
    if metric == "GEO":
        common.check_degrees(coords, list(lines.values()))
    else:
        check_rounding(coords, metric)
    instance = Instance(header.get("NAME", ("",))[0] or name, coords, metric, list(lines))
    if fixed:
        with common.naming("FIXED_EDGES_SECTION"):
            instance = dataclasses.replace(instance, fixed_edges=_as_rows(fixed, list(lines)))
            Chains(instance)
    if "TOUR_SECTION" in header:
        return dataclasses.replace(instance, reference_tour=tours.parse(text, instance))
    return instance


def _node(line: str) -> tuple[int, tuple[float, float]]:
    """An id and two coordinates, perhaps with a name after them."""
    fields = line.split()
    if len(fields) > 3 and is_number(fields[3]):
        raise ValueError(f"3D coordinates and further numbers are not supported: {line[:60]!r}")
    try:
        city, x, y = fields[:3]
        return int(city), (float(x), float(y))
    except ValueError:
        raise ValueError(f"expected an id and two coordinates, not {line[:60]!r}") from None


def _fixed_ends(line: str) -> list[int]:
    words = [word for word in line.partition("#")[0].split() if word != "-1"]
    if len(words) % 2 or not all(word.isdecimal() for word in words):
        raise ValueError(f"expected the two ids of a fixed edge, not {line[:60]!r}")
    return list(map(int, words))


def _as_rows(ends: list[int], ids: list[int]) -> list[tuple[int, int]]:
    row_of = {city: row for row, city in enumerate(ids)}
    if unknown := [city for city in ends if city not in row_of]:
        raise ValueError(f"no city has the id {unknown[0]}")
    return [(row_of[a], row_of[b]) for a, b in zip(ends[::2], ends[1::2], strict=True)]


def _refuse_unsupported(key: str, value: str) -> None:
    word = next(iter(value.split()), "")
    if key == "TYPE" and word == "TOUR":
        raise ValueError("this is a tour and no instance: give it as --reference")
    if key == "TYPE" and word == "CVRP":
        raise ValueError("TYPE CVRP is another problem than the TSP: give such files apart")
    if key == "TYPE" and word != "TSP":
        raise ValueError(f"TYPE {word} is not supported, only the symmetric TSP")
    if key == "EDGE_WEIGHT_TYPE" and word == "EXPLICIT":
        raise ValueError(f"{key} {word} is a distance matrix, and a policy needs coordinates")
    if key == "EDGE_WEIGHT_TYPE" and word not in TSPLIB_METRICS:
        raise ValueError(f"{key} {word} is not supported, only {', '.join(TSPLIB_METRICS)}")
    if key == "NODE_COORD_TYPE" and word == "THREED_COORDS":
        raise ValueError("3D coordinates (THREED_COORDS) are not supported")
    if key in _LIMITS or (key.endswith("_SECTION") and key not in _SECTIONS):
        raise ValueError(f"not a plain TSP: a tour would ignore {key}")
    if key == "DIMENSION":
        if not value.isdecimal():
            raise ValueError(f"DIMENSION must be a whole number, not {value!r}")
        common.check_cities(int(value))


def check_rounding(coords: NDArray[np.float64], metric: str) -> None:
    """Refuse cities so close together that whole-number lengths cannot tell tours apart."""
    points = np.unique(coords @ [1, 1j])
    if len(points) < 3 or not (coords % 1).any():
        return
    distances = np.abs(points[:: len(points) // 100 + 1, None] - points)
    nearest = np.partition(distances, 1, axis=1)[:, 1]
    if distances.max() < 1.5 or nearest.mean() < 0.25:
        raise ValueError(
            f"{metric} rounds each edge to a whole number, here to 0 or 1, which makes lengths "
            "meaningless: scale the coordinates up, or save them as CSV"
        )
