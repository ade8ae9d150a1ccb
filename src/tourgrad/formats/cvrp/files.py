"""Files and folders of instances, with the solutions that lie beside them."""

import functools
import logging
import math
import re
from dataclasses import replace
from pathlib import Path

from tourgrad.formats import known, tsplib
from tourgrad.formats.columns import Choice, Columns
from tourgrad.formats.common import unzipped
from tourgrad.formats.cvrp import cvrplib, sets, table
from tourgrad.formats.files import File, Files, check_applied, content, read_files
from tourgrad.problems.cvrp.instances import CVRPInstance

_log = logging.getLogger(__name__)

_SIGNS = re.compile(r"demand|^\s*TYPE\s*:\s*\w*VRP", re.IGNORECASE | re.MULTILINE)


def recognises(path: Path) -> bool:
    """Whether a file that holds no TSP has demands."""
    try:
        data = content(path)
        if isinstance(data, str):
            return _SIGNS.search(data) is not None
        return sets.recognises(sets.load(data, unzipped(path).suffix.lower()))
    except ValueError:
        return False


def read_instances(
    files: Files, capacity: float | None = None, columns: Columns | None = None
) -> list[CVRPInstance]:
    """Read `.vrp` files, data sets or tables. A `capacity` replaces the files' own."""
    instances, errors = read_each(files, capacity, columns)
    if errors:
        raise ValueError("\n".join(errors))
    return instances


def read_each(
    files: Files,
    capacity: float | None = None,
    columns: Columns | None = None,
    optima: File | None = None,
) -> tuple[list[CVRPInstance], list[str]]:
    """The instances of the files that can be read, and an error for each of the others."""
    if capacity is not None and not 0 < capacity < math.inf:
        raise ValueError(f"the capacity must be finite and above 0, not {capacity}")
    choice = None if columns is None else Choice(columns)
    given = None if optima is None else known.read_optima(Path(optima))
    beside, listed = functools.cache(known.optima_in), []

    def read(path: Path) -> list[CVRPInstance]:
        found, lengths = _parse(path, choice, capacity), given or beside(path.parent)
        for i, one in enumerate(found):
            names = [unzipped(path).stem] * (len(found) == 1) + [one.name]
            holds = given or capacity is None or one.columns  # another capacity, another optimum
            length = known.look_up(lengths, names, one.metric) if holds else None
            listed.append(length)
            if length is None and len(found) == 1 and holds:
                length = length_in(solution_beside(path), one)
            found[i] = replace(one, file=path, best_known=length or one.best_known)
        return found

    instances, errors = read_files(files, read)
    if not errors:
        check_applied([one.columns for one in instances], columns, listed, optima)
    return instances, errors


def solution_beside(path: Path) -> Path | None:
    return next((file for file in known.tours_beside(path) if ".sol" in file.suffixes), None)


def length_in(solution: Path | None, instance: CVRPInstance) -> float | None:
    """Of a `.sol` file that was only found, and so stops nothing if it is outdated."""
    try:
        return cvrplib.solution_length(solution, instance) if solution else None
    except ValueError as error:
        _log.warning(f"Not used as a reference: {error}")
        return None


def _parse(path: Path, choice: Choice | None, capacity: float | None) -> list[CVRPInstance]:
    name, data = unzipped(path).stem, content(path)
    if isinstance(data, bytes):
        return sets.from_values(sets.load(data, unzipped(path).suffix.lower()), name, capacity)
    if tsplib.recognises(data):
        return [cvrplib.parse(data, name, capacity)]
    return table.parse(data, name, choice, capacity)
