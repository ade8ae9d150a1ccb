"""A table with a row for each city, as a spreadsheet or a script saves it."""

import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tourgrad.formats import columns, layout, refusals
from tourgrad.formats.cells import Grid
from tourgrad.formats.common import check_cities, check_degrees, checked_coords, naming
from tourgrad.formats.numbers import is_number, parse_columns
from tourgrad.problems.tsp.instances import MAX_CITIES, Instance
from tourgrad.problems.tsp.metrics import GREAT_CIRCLE

Rows = NDArray[np.intp]
Ids = Sequence[int | str]

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,14})(\.0)?")


def parse(text: str, name: str, choice: columns.Choice | None) -> list[Instance]:
    found = layout.find(text, choice)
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
    sets = [checked_coords(coords[rows], grid.lines[rows]) for rows in groups.values()]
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
    ids = _ids(grid, header, list(groups.values()), {*pair, *grouping})
    x, y = (header[column].strip("#, ") or str(column + 1) for column in pair)
    parts = zip(groups, sets, ids, strict=True)
    return [Instance(label, points, metric, own, columns=(x, y)) for label, points, own in parts]


def _groups(grid: Grid, column: int) -> dict[str, Rows]:
    numbers: dict[str, int] = defaultdict(itertools.count().__next__)
    of_row = np.fromiter(map(numbers.__getitem__, grid.column(column)), np.intp)
    if "" in numbers:
        line = grid.lines[(of_row == numbers[""]).argmax()]
        raise ValueError(f"line {line}: the instance column is blank: fill it in on every row")
    sizes = np.bincount(of_row)
    with naming(f"instance {list(numbers)[sizes.argmax()]!r}"):
        check_cities(sizes.max())
    return dict(
        zip(numbers, np.split(of_row.argsort(kind="stable"), sizes.cumsum()[:-1]), strict=True)
    )


def _ids(
    grid: Grid, header: list[str], groups: list[Rows], taken: set[int]
) -> Sequence[Ids | None]:
    """The first column that tells apart the cities of each instance: an id, a name, or any text."""
    named = columns.labels(header)
    for column in dict.fromkeys([*named, *range(len(header))]):
        first = next(grid.column(column))
        is_label = (
            column in named or not is_number(first) or (not column and _WHOLE.fullmatch(first))
        )
        if is_label and column not in taken:
            cells = np.fromiter(map(sys.intern, grid.column(column)), object)
            if all(len({"", *cells[rows]}) > len(rows) for rows in groups):
                distinct = set(cells)
                if all(map(_WHOLE.fullmatch, distinct)):
                    whole = {cell: int(cell.removesuffix(".0")) for cell in distinct}
                    cells = np.fromiter(map(whole.__getitem__, cells), object)
                return [cells[rows].tolist() for rows in groups]
    return [None] * len(groups)
