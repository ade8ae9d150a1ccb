"""What is known of a file's instances: a table of optima, or a tour that lies beside it."""

import itertools
import logging
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tourgrad.formats import tours
from tourgrad.formats.cells import DELIMITERS, Row, is_comment, rows, top
from tourgrad.formats.common import naming, read_bytes, to_text, unzipped
from tourgrad.formats.numbers import is_number, parse_columns
from tourgrad.problems.tsp.instances import Instance
from tourgrad.problems.tsp.metrics import TSPLIB_METRICS

_log = logging.getLogger(__name__)

_TOUR_SUFFIXES = (".opt.tour", ".tour", ".sol")
_TABLE = re.compile(
    r"(optima|optimal?s?|optimum|solutions|bks|best[ _-]?(known|solutions))(\.txt|\.csv|\.tsv)?",
    re.IGNORECASE,
)
_LENGTH = re.compile(r"opt|best|bks|length|cost|objective|distance", re.IGNORECASE)
_WHOLE_TOURS = {("linhp318", 41345.0): 45214.0}  # TSPLIB's figure leaves out the fixed edge
_FOR_METRIC = re.compile(rf"^([\w.-]+)(.*)\(({'|'.join(TSPLIB_METRICS)})\)", re.MULTILINE)


def read_optima(path: Path) -> dict[str, float]:
    """Rows of a name and a length, as in TSPLIB's `berlin52 : 7542`, by the name in lower case.

    TSPLIB lists one instance under two metrics. Such a length is filed under `name/metric`.
    """
    with naming(path):
        text = re.sub(r"\(.*?\)", "", _FOR_METRIC.sub(r"\1/\3\2", to_text(read_bytes(path))))
        delimiter = max(f":{DELIMITERS}", key=lambda d: sum(map(_is_entry, top(text, d))))
        start, name, length = _entries(top(text, delimiter), delimiter)
        found = (Row(line, list(map(str.strip, row))) for line, row in rows(text, delimiter, start))
        kept = [row for row in found if row.cell(length) and not is_comment(row.cells, delimiter)]
        lines = np.array([row.line for row in kept])
        lengths = parse_columns([[row.cell(length) for row in kept]], lines, delimiter, False)
        optima: dict[str, float] = {}
        for row, (value,) in zip(kept, lengths.tolist(), strict=True):
            if not 0 < value < math.inf or optima.setdefault(_key(row.cell(name)), value) != value:
                raise ValueError(f"line {row.line}: {row.cell(name)!r} needs one positive length")
    return optima


def _is_entry(row: Row) -> bool:
    split_rightly = sum(map(bool, row.cells)) > 1 and not row.cells[0].endswith(",")
    return split_rightly and any(map(is_number, row.cells))


def _entries(firsts: list[Row], delimiter: str) -> tuple[int, int, int]:
    """The first entry's line, and the columns of names and of lengths."""
    for above, row in itertools.pairwise([Row(0, []), *firsts]):
        if _is_entry(row) and not is_comment(row.cells, delimiter):
            used = [column for column, cell in enumerate(row.cells) if cell]
            name = min(used, key=row.has_number)
            numbers = [column for column in used if column != name and row.has_number(column)]
            lengths = [c for c in numbers if len(numbers) == 1 or _LENGTH.search(above.cell(c))]
            if len(lengths) != 1:
                raise ValueError(f"line {row.line}: name one of the columns of numbers `optimum`")
            return row.line, name, lengths[0]
    raise ValueError("no line holds a name and a length, as in `berlin52 : 7542`")


def is_companion(path: Path) -> bool:
    """Whether a file's name is that of a tour or of a table of optima."""
    return unzipped(path).suffix.lower() in _TOUR_SUFFIXES or bool(_TABLE.fullmatch(path.name))


def tables_in(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.glob("*") if _TABLE.fullmatch(path.name) and path.is_file()
    )


def optima_in(folder: Path) -> dict[str, float]:
    """The optima of a folder's tables. A file that only has such a name stops nothing."""
    optima: dict[str, float] = {}
    for path in tables_in(folder):
        try:
            optima |= read_optima(path)
        except ValueError as error:
            _log.warning(f"Not used as a table of optima: {error}")
    return optima


def tours_beside(path: Path) -> list[Path]:
    """The tour files of an instance file's name, the most trusted first."""
    names = (unzipped(path).stem + suffix + gz for suffix in _TOUR_SUFFIXES for gz in ("", ".gz"))
    return [tour for tour in map(path.with_name, names) if tour.is_file()]


def published(files: Sequence[Path]) -> list[Path]:
    """The optima and optimal tours beside some files. A plain .tour may be an earlier output."""
    tables = (table for folder in {file.parent for file in files} for table in tables_in(folder))
    optimal = (tour for file in files for tour in tours_beside(file) if ".opt." in tour.name)
    return [*optimal, *(table for table in tables if _is_table(table))]


def _is_table(path: Path) -> bool:
    try:
        return bool(read_optima(path))
    except ValueError:
        return False


def attach(instances: list[Instance], path: Path, optima: dict[str, float]) -> list[Instance]:
    """Give a file's instances their file and optima, and a lone one the tour beside it."""
    if len(instances) > 1:
        return [replace(one, file=path, optimum=_optimum(one, optima)) for one in instances]
    optimum = _optimum(instances[0], optima, unzipped(path).stem)
    instance = replace(instances[0], file=path, optimum=optimum)
    for tour in tours_beside(path) if instance.reference_tour is None else ():
        try:
            return [replace(instance, reference_tour=tours.read(tour, instance))]
        except ValueError as error:  # as when a city has been added since
            _log.warning(f"Not used as a reference: {error}")
    return [instance]


def _optimum(instance: Instance, optima: dict[str, float], *aliases: str) -> float | None:
    # A file with fixed edges may keep the name of the instance without them, as linhp318 does.
    names = aliases if instance.is_constrained else [*aliases, instance.name]
    return look_up(optima, names, instance.metric)


def look_up(optima: dict[str, float], names: Sequence[str], metric: str) -> float | None:
    """The length that a table has for the first of these names."""
    keys = (key for name in map(_key, names) for key in (f"{name}/{metric.lower()}", name))
    key = next((key for key in keys if key in optima), None) if optima else None
    return None if key is None else _WHOLE_TOURS.get((key, optima[key]), optima[key])


def _key(name: str) -> str:
    return re.sub(r"(\.(tsp|vrp|csv|txt))?(\.gz)?$", "", name.strip().lower())
