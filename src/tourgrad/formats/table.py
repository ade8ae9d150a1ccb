"""A table with a row for each city, as a spreadsheet or a script saves it."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tourgrad.formats import columns, layout, refusals
from tourgrad.formats.cells import Grid
from tourgrad.formats.common import check_cities, check_degrees, check_finite, naming
from tourgrad.formats.numbers import is_number, parse_columns
from tourgrad.problems.tsp.instances import MAX_CITIES, Instance
from tourgrad.problems.tsp.metrics import GREAT_CIRCLE

Rows = NDArray[np.intp]
Ids = Sequence[int | str]

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,14})(\.0)?")


class Table(NamedTuple):
    instances: list[Instance]
    rows: list[Rows]  # of each instance
    header: list[str]
    delimiter: str
    grid: Grid  # without the columns that have been read
    demands: list[str]  # that column's cells, if it was asked for


def read(text: str, name: str, choice: columns.Choice | None, with_demands: bool = False) -> Table:
    found = layout.find(text, choice, with_demands)
    header, (pair, metric) = found.header, found.pair
    grouping = columns.named(header, "instance")[:1]
    most = None if grouping else MAX_CITIES + 1
    grid = Grid(text, found.delimiter, found.start, len(header), most)
    if len(grid.lines) == most:
        check_cities(max(text.count("\n") - found.start + 1, MAX_CITIES + 1))
    refusals.check_last_row(grid)
    groups = _groups(grid, grouping[0]) if grouping else {name: np.arange(len(grid.lines))}
    blocks = [grid.blocks[column] for column in pair]
    coords = parse_columns(blocks, grid.lines, found.delimiter, metric == GREAT_CIRCLE)
    check_finite(coords, grid.lines)
    if metric == GREAT_CIRCLE:
        check_degrees(coords, grid.lines)
        if (coords >= 0).all():
            refusals.check_hemispheres(grid)
    if not (choice and choice.roles):
        titles = [cell for row in found.above for cell in row.cells]
        refusals.check_angles([header[c] for c in pair] if any(header) else titles, metric)
    refusals.check_count(found.above, len(coords), len(groups))
    if not (choice or any(header)):
        refusals.check_bare_numbers(grid, pair, coords)
    loads = [columns.demands(header)] if with_demands else []
    demands = [cell for column in loads for cell in grid.column(column)]
    for column in (*pair, *grouping, *loads):
        grid.blocks[column].clear()  # frees memory, and leaves the columns that may be labels
    ids = _ids(grid, header, list(groups.values()))
    x, y = (header[column].strip("#, ") or str(column + 1) for column in pair)
    parts = zip(groups.items(), ids, strict=True)
    made = [Instance(key, coords[rows], metric, own, columns=(x, y)) for (key, rows), own in parts]
    return Table(made, list(groups.values()), header, found.delimiter, grid, demands)


def _groups(grid: Grid, column: int) -> dict[str, Rows]:
    numbers: dict[str, int] = defaultdict(itertools.count().__next__)
    of_row = np.fromiter(map(numbers.__getitem__, grid.column(column)), np.intp)
    if "" in numbers:
        line = grid.lines[(of_row == numbers[""]).argmax()]
        raise ValueError(f"line {line}: the instance column is blank: fill it in on every row")
    sizes = np.bincount(of_row)
    with naming(f"instance {list(numbers)[sizes.argmax()]!r}"):
        check_cities(int(sizes.max()))
    rows = np.split(of_row.argsort(kind="stable"), sizes.cumsum()[:-1])
    return dict(zip(numbers, rows, strict=True))


def _labels(grid: Grid, column: int) -> NDArray[Any]:
    """A column's cells, as whole numbers if all are such, and written the usual way."""
    if all(map(_WHOLE.fullmatch, grid.column(column))):
        return np.fromiter(map(float, grid.column(column)), np.float64).astype(np.int64)
    shared = functools.lru_cache(MAX_CITIES)(str)  # a name that instances repeat is kept once
    return np.fromiter(map(shared, grid.column(column)), object)


def _ids(grid: Grid, header: list[str], groups: list[Rows]) -> Sequence[Ids | None]:
    """The first column that tells apart the cities of each instance: an id, a name, or any text."""
    named = columns.labels(header)
    for column in dict.fromkeys([*named, *range(len(header))]):
        first = next(grid.column(column), "")
        counts = column == 0 and _WHOLE.fullmatch(first)
        if first and (column in named or counts or not is_number(first)):
            cells = _labels(grid, column)
            ids = [cells[rows].tolist() for rows in groups]
            if all(len({"", *own}) > len(own) for own in ids):
                return ids
    return [None] * len(groups)
