"""CSV with a row for each city, as a spreadsheet saves it."""

import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tourgrad.formats.common import check_cities, check_unique, checked_coords
from tourgrad.formats.numbers import is_number, parse_numbers
from tourgrad.problems.tsp.instances import MAX_CITIES, Instance
from tourgrad.problems.tsp.metrics import EUCLIDEAN, GREAT_CIRCLE

_DELIMITERS = ";\t| ,"  # ties go to the first, since a comma may be a decimal mark
_ROWS_TO_INSPECT = 100
_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt", "average", "mean")
_ROLES = {
    "x": r"x|x ?coord\w*|(coord\w*|pos\w*) ?x|x ?pos\w*|easting",
    "y": r"y|y ?coord\w*|(coord\w*|pos\w*) ?y|y ?pos\w*|northing",
    "z": r"z|z ?coord\w*|(coord\w*|pos\w*) ?z|z ?pos\w*",
    "latitude": r"(\w+ )?(lat|latitude?|latitudine|breite|breitengrad)( deg\w*)?",
    "longitude": r"(\w+ )?(lon|long|lng|longitude?|longitudine|länge|längengrad)( deg\w*)?",
    "id": r"id|(city|node|point|stop) ?id|no|nr|number|index|node",
    "name": r"name|(city|stop) ?name|city|label|location|place|stop",
    "instance": r"instance( ?id)?",
}


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def is_data(self) -> bool:
        return sum(map(is_number, self.cells)) >= 2


class _Columns(NamedTuple):
    coords: tuple[int, int]
    metric: str
    id: int | None
    instance: int | None = None


def parse(text: str, name: str) -> list[Instance]:
    delimiter = max(_DELIMITERS, key=lambda d: sum(row.is_data for row in _top(_rows(text, d))))
    rows = _rows(text, delimiter)
    header, body = _split_header(_top(rows))
    roles = _roles(header)
    body += itertools.islice(rows, None if "instance" in roles else MAX_CITIES)
    if "instance" not in roles and len(body) > MAX_CITIES:
        check_cities(max(text.count("\n") - body[0].line + 1, len(body)))
    for row in body if header else ():
        if any(row.cells[len(header) :]):  # as when decimal commas are not quoted
            raise ValueError(f"line {row.line}: more cells than the header has")
    columns = _named_columns(roles, body) or _unnamed_columns(roles, body, bool(header))
    groups = defaultdict(list)
    for row in body:
        groups[name if columns.instance is None else row.cell(columns.instance)].append(row)
    cells = [
        (r.line, r.cell(c)) for rows_ in groups.values() for r in rows_ for c in columns.coords
    ]
    points = iter(np.reshape(parse_numbers(cells, delimiter), (-1, 2)))
    return [
        _instance(label, list(itertools.islice(points, len(members))), members, columns)
        for label, members in groups.items()
    ]


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            row = _Row(reader.line_num, [cell.strip() for cell in cells])
            if any(row.cells) and not (row.cells[0].startswith("# ") and not row.is_data):
                yield row
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from error


def _top(rows: Iterator[_Row]) -> list[_Row]:
    return list(itertools.islice(rows, _ROWS_TO_INSPECT))


def _split_header(rows: list[_Row]) -> tuple[list[str], list[_Row]]:
    """The header's cells and the rows below it. Titles above it are dropped."""
    for i, row in enumerate(rows[:-1]):
        roles = _roles(row.cells).keys()
        if roles >= {"x", "y"} or roles >= {"latitude", "longitude"} or row.cells == ["", "0", "1"]:
            return row.cells, rows[i + 1 :]
    first = next((i for i, row in enumerate(rows) if row.is_data), None)
    if first is None:
        raise ValueError("no row holds two coordinates, and the file is in no other known format")
    # A row with a number where the next has its last coordinate, or the one before, is a city too.
    coords = [i for i, cell in enumerate(rows[first].cells) if is_number(cell)][-2:]
    while first and len(rows[first - 1].cells) > 1:
        if not any(is_number(rows[first - 1].cell(column)) for column in coords):
            break
        first -= 1
    above = rows[first - 1].cells if first else []
    return (above if sum(map(bool, above)) > 1 else []), rows[first:]


def _roles(header: list[str]) -> dict[str, int]:
    roles: dict[str, int] = {}
    for column, cell in enumerate(header):
        words = re.sub(r"[\W_]+", " ", re.sub(r"[(\[].*", "", cell)).strip().lower()
        for role, pattern in _ROLES.items():
            repeated = re.fullmatch(pattern, words) and roles.setdefault(role, column) != column
            if repeated and role not in ("id", "name"):
                raise ValueError(f"two columns are named as {role}: keep one")
    if "z" in roles and "x" in roles:
        raise ValueError("3D coordinates (a z column) are not supported")
    return roles


def _named_columns(roles: dict[str, int], body: list[_Row]) -> _Columns | None:
    for first, second, metric in [("latitude", "longitude", GREAT_CIRCLE), ("x", "y", EUCLIDEAN)]:
        if first in roles and second in roles:
            column = roles.get("id", roles.get("name"))
            if column is None:
                others = (c for c in range(len(body[0].cells)) if c not in roles.values())
                column = next((c for c in others if _could_be_ids(body, c)), None)
            return _Columns((roles[first], roles[second]), metric, column, roles.get("instance"))
    return None


def _could_be_ids(body: list[_Row], column: int) -> bool:
    cells = [row.cell(column) for row in body]
    counts = column == 0 and all(map(str.isdecimal, cells))
    return all(cells) and len(set(cells)) == len(cells) and (counts or not is_number(cells[0]))


def _unnamed_columns(roles: dict[str, int], body: list[_Row], has_header: bool) -> _Columns:
    if "latitude" in roles or "longitude" in roles:
        raise ValueError("name the coordinates' columns latitude and longitude, or x and y")
    width = max(len(row.cells) for row in body)
    used = [c for c in range(width) if any(row.cell(c) for row in body)]
    numeric = [c for c in used if 2 * sum(is_number(row.cell(c)) for row in body) >= len(body)]
    column = roles.get("id", roles.get("name"))
    if column is None and len(numeric) == 3 and _counts(body, numeric[0]):
        column = numeric[0]
    elif column is None:
        texts = (c for c in used if c not in numeric and (not has_header or _could_be_ids(body, c)))
        column = next((c for c in texts if all(row.cell(c) for row in body)), None)
    coords = [c for c in numeric if c not in (column, roles.get("instance"))]
    if len(coords) != 2:
        raise ValueError(
            f"line {body[0].line}: {len(coords)} columns of numbers could be the coordinates, and "
            "3D is not supported: add a header that names them x and y, or latitude and longitude"
        )
    for row in body:
        if extra := [c for c in used if c not in (*numeric, column) and is_number(row.cell(c))]:
            raise ValueError(f"line {row.line}: a stray number in column {extra[0] + 1}")
    return _Columns((coords[0], coords[1]), EUCLIDEAN, column, roles.get("instance"))


def _counts(body: list[_Row], column: int) -> bool:
    """Whether a column counts the rows, in any order."""
    if not all(row.cell(column).isdecimal() for row in body):
        return False
    numbers = [int(row.cell(column)) for row in body]
    return len(numbers) - 2 <= max(numbers) - min(numbers) <= len(numbers) - 1


def _instance(name: str, points: list[np.ndarray], rows: list[_Row], columns: _Columns) -> Instance:
    lines = [row.line for row in rows]
    coords = checked_coords(points, lines)
    if columns.metric == GREAT_CIRCLE and (outside := (abs(coords) > [90, 360]).any(1)).any():
        raise ValueError(f"line {lines[outside.argmax()]}: no such latitude and longitude")
    if columns.id is None:
        return Instance(name, coords, columns.metric)
    labels = [row.cell(columns.id) for row in rows]
    for line, label in zip(lines, labels, strict=True):
        if not label:
            raise ValueError(f"line {line}: the city has no id")
        if "\N{REPLACEMENT CHARACTER}" in label:
            raise ValueError(f"line {line}: the name is not UTF-8: save the file as CSV UTF-8")
    if labels[-1].lower().rstrip(":") in _TOTALS:
        raise ValueError(
            f"line {lines[-1]}: {labels[-1]!r} looks like no city: delete or rename it"
        )
    whole = [re.fullmatch(r"(0|-?[1-9][0-9]{0,14})(\.0)?", label) for label in labels]
    ids: Sequence[int | str] = [int(match[1]) for match in whole if match] if all(whole) else labels
    check_unique(ids, lines)
    return Instance(name, coords, columns.metric, ids)
