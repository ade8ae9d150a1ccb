"""Tours as TSPLIB, LKH and Concorde write them."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tourgrad.formats.common import naming, read_bytes, to_text
from tourgrad.problems.tsp.instances import Instance


def read(path: Path, instance: Instance) -> NDArray[np.intp]:
    """The rows of `instance` in the order of a tour file."""
    with naming(path):
        return parse(to_text(read_bytes(path)), instance)


def parse(text: str, instance: Instance) -> NDArray[np.intp]:
    _, is_tsplib, body = text.upper().rpartition("TOUR_SECTION")
    words = re.split(r"-1\b|EOF", body.lstrip(": \t"), maxsplit=1)[0].replace(",", " ").split()
    if stray := [word for word in words if not word.isdecimal()]:
        raise ValueError(f"not a tour of TSPLIB or Concorde: {stray[0][:40]!r} is no city's number")
    tour, count = [int(word) for word in words], len(instance.coords)
    if not is_tsplib and tour[:1] == [count] and 0 in tour:  # Concorde: the count, then rows
        edges = len(tour) == 2 + 3 * count  # its linkern lists each edge's ends and length
        return rows(tour[2::3] if edges else tour[1:], range(count))
    return rows(tour, _numbers(instance))


def rows(tour: Sequence[int], numbers: Sequence[int]) -> NDArray[np.intp]:
    """The rows that an open or closed tour visits, given each row's number or counting from 0."""
    tour = tour[:-1] if len(tour) > 1 and tour[0] == tour[-1] else tour
    for numbering in (numbers, range(len(numbers))):
        if sorted(tour) == sorted(numbering):
            row_of = {number: row for row, number in enumerate(numbering)}
            return np.array([row_of[number] for number in tour], dtype=np.intp)
    raise ValueError(f"the tour does not visit each of the {len(numbers)} cities once")


def format_tsplib(instance: Instance, tour: NDArray[np.intp], comment: str) -> str:
    numbers = _numbers(instance)
    name = " ".join(instance.name.split())
    header = [f"NAME : {name}.tour", f"COMMENT : {comment}", "TYPE : TOUR"]
    body = [f"DIMENSION : {len(tour)}", "TOUR_SECTION", *(str(numbers[row]) for row in tour)]
    return "\n".join([*header, *body, "-1", "EOF", ""])


def _numbers(instance: Instance) -> Sequence[int]:
    """The numbers of a .tour file: the instance's ids if they are such, else 1-based rows."""
    numbers = [city for city in instance.ids or () if isinstance(city, int) and city >= 0]
    return numbers if len(numbers) == len(instance.coords) else range(1, len(instance.coords) + 1)
