"""A table with a row for the depot and for each customer, and a column of demands."""

import re

import numpy as np

from tourgrad.formats import columns, table
from tourgrad.formats.common import naming, words
from tourgrad.formats.cvrp.common import (
    NO_CAPACITY,
    SEVERAL_DEPOTS,
    build,
    refuse_other_constraints,
)
from tourgrad.formats.numbers import parse_columns
from tourgrad.problems.cvrp.instances import CVRPInstance

_DEPOT = re.compile(r"depot(\b.*|_?\d+)", re.IGNORECASE)
_YES = ("1", "true", "yes", "y", "x")


def parse(
    text: str, name: str, choice: columns.Choice | None, capacity: float | None
) -> list[CVRPInstance]:
    refuse_other_constraints(re.findall(r"READY TIME", text[:1000]))  # Solomon's format
    found = table.read(text, name, choice, with_demands=True)
    header, grid = found.header, found.grid
    refuse_other_constraints(header)
    if any("capacity" in words(title) for title in header):
        raise ValueError("give the capacity as --capacity, and delete its column")
    if capacity is None:
        raise ValueError(f"{NO_CAPACITY}. For a tour that ignores the demands, give --columns X,Y")
    cells = found.demands
    demands = parse_columns([[cell or "0" for cell in cells]], grid.lines, found.delimiter, False)
    is_depot = np.zeros(len(cells), bool)
    for column, title in enumerate(header):
        is_flag = words(title) in ("depot", "is depot")
        for row, cell in enumerate(grid.column(column)):
            is_depot[row] |= cell.lower() in _YES if is_flag else bool(_DEPOT.fullmatch(cell))

    instances = []
    for cities, rows in zip(found.instances, found.rows, strict=True):
        depot, *others = np.flatnonzero(is_depot[rows]).tolist() or [0]
        order = sorted(range(len(rows)), key=lambda place: place != depot)
        first, *customers = rows[order].tolist()
        if others:
            raise ValueError(f"line {grid.lines[rows[others[0]]]}: {SEVERAL_DEPOTS}")
        if demands[first, 0]:
            raise ValueError(
                f"line {grid.lines[first]}: the depot has no demand. It is the row that is named "
                "depot, or else the first"
            )
        if blank := [row for row in customers if not cells[row]]:
            raise ValueError(f"line {grid.lines[blank[0]]}: the customer lacks a demand")
        ids = cities.ids and [cities.ids[place] for place in order]
        more = {"metric": cities.metric, "ids": ids, "columns": cities.columns}
        with naming(f"instance {cities.name!r}" if found.instances[1:] else None):
            sites = cities.coords[order]
            instances.append(build(cities.name, sites, demands[customers, 0], capacity, **more))
    return instances
