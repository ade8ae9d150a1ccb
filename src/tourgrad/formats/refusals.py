"""Tables that would give a wrong tour, and what each of them seems to be."""

import itertools
import re

import numpy as np
from numpy.typing import NDArray

from tourgrad.formats import columns
from tourgrad.formats.cells import Grid, Row
from tourgrad.formats.columns import Pair
from tourgrad.formats.common import other_problem, words
from tourgrad.formats.numbers import is_number
from tourgrad.problems.tsp.metrics import EUCLIDEAN

_ASK = "name the coordinates by header or number, as --columns X,Y or --columns lat=A,lon=B"
_EDGES = re.compile(
    r"\b((from|origin|source|src|start)\b.*\b(to|dest\w*|target|dst|end)|u v|i j|dist|distance)\b"
)
_MISSING = re.compile(r"|#?n/?a|null|none|[-?.]+", re.IGNORECASE)
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)


def check_problem(header: list[str]) -> None:
    if fault := other_problem(header):
        raise ValueError(f"{fault}. If that is what you want, {_ASK}")


def check_header(header: list[str], pairs: list[Pair], above: list[Row], chosen: bool) -> None:
    """`pairs` are the columns of numbers that the header, or else the user, names."""
    named = sorted({c for pair in pairs if pair.metric == pairs[0].metric for c in pair.columns})
    if len(named) > 2:
        raise ValueError(
            f"the coordinates may be any of {shown([header[c] for c in named])}: {_ASK}"
        )
    third = (columns.named if columns.named(header, "x") else columns.mentioning)(header, "z")
    if not chosen and third and pairs[0].metric == EUCLIDEAN:
        raise ValueError(
            f"3D coordinates are not supported. To ignore {header[third[0]]!r}, {_ASK}"
        )
    for row in above:
        if all(map(row.has_number, named)) and not row.cells[0].startswith("#"):
            raise ValueError(f"line {row.line}: a city stands above the header")


def check_plain(header: list[str], body: list[Row], used: list[int], above: list[Row]) -> None:
    """With no coordinates named, rows must be two numbers, perhaps after one label."""
    firsts = [row.cell(used[0]) for row in body]
    numbers = all(map(is_number, firsts))
    fractions = numbers and not all(re.fullmatch(r"\d+(\.0*(e.*)?)?", cell) for cell in firsts)
    if header or _is_triangle(body) or len(used) > 3 or (len(used) == 3 and fractions):
        raise ValueError(diagnosis(header, body))
    if len(used) == 3 and not numbers:
        check_first_city(above, body, used[1:])


def check_first_city(above: list[Row], body: list[Row], pair: list[int]) -> None:
    for line, cells in above[-1:]:
        lacks = len(cells) > max(pair) and all(_MISSING.fullmatch(cells[c]) for c in pair)
        if lacks and line + 1 == body[0].line and not cells[0].startswith("# "):
            raise ValueError(
                f"line {line}: {cells[0][:40]!r} is a title, or a city with no coordinates: "
                "delete it, or add a header below it"
            )


def check_angles(names: list[str], metric: str) -> None:
    """Degrees must not be solved as a plane, nor radians as degrees."""
    plane = metric == EUCLIDEAN
    units = r"\b(deg|degrees?|wgs|gps)\b" if plane else r"\b(rad|radians?)\b"
    on_earth = columns.mentioning(names, "lat")  # "long" alone is also a plain word
    if re.search(units, words(" ".join(names))) or (plane and on_earth):
        raise ValueError(
            f"{' '.join(names)[:60]!r} speaks of angles. Latitude and longitude must be degrees, "
            "named as --columns lat=A,lon=B; --columns x=A,y=B means a plane"
        )


def check_last_row(grid: Grid) -> None:
    label = next((cell for cell in grid.last_row if cell and not is_number(cell)), "")
    if _TOTAL.fullmatch(label):
        raise ValueError(
            f"line {grid.lines[-1]}: {label!r} looks like no city: delete or rename it"
        )


def check_hemispheres(grid: Grid) -> None:
    for column, cell in enumerate(grid.last_row):
        if cell in ("N", "S", "E", "W") and set(grid.column(column)) in ({"N", "S"}, {"E", "W"}):
            raise ValueError(
                f"column {column + 1} gives hemispheres: make the degrees south and west negative"
            )


def check_count(above: list[Row], cities: int, instances: int) -> None:
    for row in above:
        said = "".join(row.cells)
        if row.filled == 1 and said.isdecimal() and int(said) not in (cities, instances):
            raise ValueError(f"line {row.line}: the count is {said}, but {cities} cities follow")


def check_bare_numbers(grid: Grid, pair: tuple[int, int], coords: NDArray[np.float64]) -> None:
    """A third number must count the rows, and the first row must be like the others."""
    labels = [cell for column in range(pair[0]) for cell in grid.column(column) if cell]
    if labels and all(map(is_number, labels)):
        numbers = {float(re.sub(r"[^\de.+-]", "", label) or 0) for label in labels}
        if not len(numbers) == len(coords) == max(numbers) - min(numbers) + 1:
            raise ValueError(
                "the first of three columns of numbers does not count the rows. 3D, a distance "
                "matrix and a list of edges are not supported; for ids, pass --columns "
                f"{pair[0] + 1},{pair[1] + 1}"
            )
    first, rest = coords[0], coords[1:]
    cells = [next(grid.column(column)) for column in range(pair[1] + 1)]
    rounder = any(not (first % step).any() and (rest % step).any() for step in (1, 50))
    size = (rounder and (first[0] == len(rest) or (first >= rest).all())) or (*first,) == (
        len(rest),
        2,
    )
    if cells == list("012")[: len(cells)] or (size and len(cells) == 2 and len(rest) > 2):
        line = ",".join(cells)
        drop = f"pass --columns {line}" if len(cells) == 2 else "name its columns x and y"
        raise ValueError(
            f"line {grid.lines[0]}: {line} may be a header, a count or a size. If so, {drop}; "
            f"if it is a city, pass --columns {pair[0] + 1},{pair[1] + 1}"
        )


def diagnosis(header: list[str], body: list[Row]) -> str:
    if not any(row.cells[1:] and any(map(is_number, row.cells)) for row in body):
        return "no row holds two coordinates in cells of their own, and no other format fits"
    if fault := other_problem(header):
        return fault
    for rows, skip in ((body, 0), (body, 1), (body[1:], 1), (body[1:], 0)):
        square = len(rows) > 2 and max(len(row.cells) for row in rows) >= len(rows) + skip
        if _is_triangle(body) or (
            square and len({row.cell(i + skip) for i, row in enumerate(rows)}) == 1
        ):
            return "this is a distance matrix, and a policy needs the cities' coordinates"
    starts, ends = ({row.cell(column) for row in [Row(0, header), *body]} for column in (0, 1))
    linked = len(body) >= len(starts) and 2 * len(starts & ends) >= len(starts)
    if _EDGES.search(words(" ".join(header))) or (linked and len(body[0].cells) > 2):
        return f"this seems a list of edges and distances, not of coordinates. If not, {_ASK}"
    if header and sum(map(is_number, header)) < 2:
        return f"the header ({shown(header)}) names no x and y, nor latitude and longitude: {_ASK}"
    return (
        f"line {body[0].line} ({shown(body[0].cells)}) holds more than a label and two numbers. "
        f"3D is not supported; otherwise {_ASK}"
    )


def _is_triangle(rows: list[Row]) -> bool:
    steps = {below.filled - row.filled for row, below in itertools.pairwise(rows)}
    return len(rows) > 2 and steps in ({1}, {-1})


def shown(cells: list[str]) -> str:
    return ", ".join(repr(cell[:24]) for cell in cells[:12]) + (", ..." if cells[12:] else "")
