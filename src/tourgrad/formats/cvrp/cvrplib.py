"""CVRPLIB's instances and solutions, which vrplib parses."""

import logging
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from vrplib.parse import parse_solution, parse_vrplib

from tourgrad.formats import tsplib
from tourgrad.formats.common import naming, read_bytes, to_text
from tourgrad.formats.cvrp.common import SEVERAL_DEPOTS, build, refuse_other_constraints
from tourgrad.problems.cvrp.instances import CVRPInstance, Routes
from tourgrad.problems.cvrp.routes import check_routes, length_of
from tourgrad.problems.tsp.metrics import EUCLIDEAN, TSPLIB_METRICS

_log = logging.getLogger(__name__)

_METRICS = {name: name for name in TSPLIB_METRICS} | {"EXACT_2D": EUCLIDEAN, "FLOAT_2D": EUCLIDEAN}
_KNOWN = re.compile(
    r"TYPE|DIMENSION|CAPACITY|EDGE_WEIGHT_(TYPE|FORMAT)|(NODE_COORD|DISPLAY_DATA)_TYPE|BEST_KNOWN"
    r"|(NODE_COORD|DEMAND|DEPOT|DISPLAY_DATA)_SECTION|EOF"
)
_PROSE = re.compile(r"^[ \t]*(NAME|COMMENT)\b[ \t:]*(.*)", re.IGNORECASE | re.MULTILINE)
_KEYWORD = re.compile(r"^[ \t]*(?!NAN\b|INF\b)([A-Z_]+)[ \t:]*(.*)", re.MULTILINE)


def parse(text: str, name: str, capacity: float | None) -> CVRPInstance:
    text = "\n".join(text.splitlines())
    names = [value.strip() for key, value in _PROSE.findall(text) if key.upper() == "NAME"]
    text = _PROSE.sub("", text).upper()  # prose may hold words that vrplib takes for keywords
    header = _header(text)
    try:
        fields = parse_vrplib(text, compute_edge_weights=False)
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        raise ValueError(
            "lines of KEY : VALUE must come first, then sections of numbers"
        ) from error
    sites, demands = _section(fields, "node_coord", 2), _section(fields, "demand", 1)[:, 0]
    ids, size = _ids(text, "NODE_COORD"), fields.get("dimension", len(sites))
    if size != len(sites):
        raise ValueError(f"DIMENSION is {size}, but {len(sites)} nodes follow")
    demand_of = dict(zip(_ids(text, "DEMAND"), demands.tolist(), strict=True))
    if not len(ids) == len(demands) == len(demand_of) or demand_of.keys() != set(ids):
        raise ValueError("NODE_COORD_SECTION and DEMAND_SECTION must each list every node once")
    depot, *others = (fields["depot"] + 1).tolist() if len(fields.get("depot", ())) else ids[:1]
    if others:
        raise ValueError(f"{SEVERAL_DEPOTS}: DEPOT_SECTION lists {1 + len(others)}")
    if demand_of.get(depot) != 0:
        raise ValueError(f"the depot, {depot}, must be a node with a demand of 0")
    metric = _METRICS[header["EDGE_WEIGHT_TYPE"]]
    if metric not in (EUCLIDEAN, "GEO"):
        tsplib.check_rounding(sites, metric)
    if capacity is None and isinstance(capacity := fields.get("capacity"), str):
        raise ValueError(f"CAPACITY must be a number, not {capacity[:40]!r}")
    rows = sorted(range(len(ids)), key=lambda row: ids[row] != depot)
    loads = np.array([demand_of[ids[row]] for row in rows[1:]])
    return build(next(filter(None, names), name), sites[rows], loads, capacity, metric=metric)


def _header(text: str) -> dict[str, str]:
    """The first word after each keyword. Whatever a solution would ignore is refused."""
    lines = [(key, next(iter(value.split()), "")) for key, value in _KEYWORD.findall(text)]
    header = dict(lines)
    if [key for key, _ in lines].count("NODE_COORD_SECTION") > 1:
        raise ValueError("a second instance starts: give each a file of its own")
    kind, metric = header.get("TYPE", "CVRP"), header.get("EDGE_WEIGHT_TYPE")
    if metric == "EXPLICIT":
        raise ValueError("EXPLICIT weights are a distance matrix, and a policy needs coordinates")
    if "DISTANCE" in header:
        raise ValueError("a limit on a route's DISTANCE is not supported")
    refuse_other_constraints([kind, *header])
    if kind not in ("CVRP", "VRP"):
        raise ValueError(f"TYPE {kind} is not the CVRP")
    if unknown := [key for key in header if not _KNOWN.fullmatch(key)]:
        raise ValueError(f"not a plain CVRP: routes would ignore {unknown[0][:40]}")
    if metric not in _METRICS:
        raise ValueError(f"EDGE_WEIGHT_TYPE must be one of {', '.join(_METRICS)}, not {metric}")
    return header


def _section(fields: dict[str, Any], name: str, columns: int) -> NDArray[np.float64]:
    if not len(rows := fields.get(name, ())):
        raise ValueError(f"there is no {name.upper()}_SECTION")
    try:
        return np.asarray(rows, np.float64).reshape(len(rows), columns)
    except ValueError:
        raise ValueError(
            f"each line of {name.upper()}_SECTION must be an id and {columns} number(s)"
        ) from None


def _ids(text: str, name: str) -> list[int]:
    """vrplib drops them, and would pair the sections' lines whatever their order."""
    section = re.split(r"[A-Z_]+_SECTION|EOF", text.partition(f"{name}_SECTION")[2])[0]
    ids = re.findall(r"^[ \t]*([^#:\s]\S*)", section, re.MULTILINE)
    if wrong := [word for word in ids if not word.isdecimal()]:
        raise ValueError(f"{wrong[0][:40]!r} in {name}_SECTION is no node's id")
    return list(map(int, ids))


def solution_length(path: Path, instance: CVRPInstance) -> float:
    """The length of the routes in a `.sol` file, which must be feasible."""
    with naming(path):
        text = to_text(read_bytes(path)).replace("\t", " ").title()
        try:
            solution = parse_solution(text)
        except (ValueError, IndexError) as error:
            raise ValueError("a route must be written as `Route #1: 3 1 2`") from error
        routes = [route for route in solution["routes"] if route]
        check_routes(routes, instance.demands.tolist(), instance.capacity)
    length, stated = length_of(instance, routes), solution.get("cost")
    if isinstance(stated, int | float) and not math.isclose(stated, length, rel_tol=1e-4):
        _log.warning(
            f"{path} states a cost of {stated}, but under {instance.metric} its routes measure "
            f"{length:.10g}, which is used."
        )
    return length


def format_solution(routes: Routes, length: float) -> str:
    lines = [f"Route #{i}: {' '.join(map(str, route))}" for i, route in enumerate(routes, 1)]
    return "\n".join([*lines, f"Cost {length:.15g}", ""])
