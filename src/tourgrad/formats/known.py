"""What is known of a file's instances: a table of optima, or a tour that lies beside it."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tourgrad.formats import tours
from tourgrad.formats.common import naming, read_bytes, to_text, unzipped
from tourgrad.problems.tsp.instances import Instance

_log = logging.getLogger(__name__)

_TOUR_SUFFIXES = (".opt.tour", ".tour", ".sol")
_TABLE = re.compile(
    r"(optima|optimal?s?|optimum|solutions|bks|best[ _-]?(known|solutions))(\.txt|\.csv|\.tsv)?",
    re.IGNORECASE,
)
_ENTRY = re.compile(r'"?([^\t:;,"]+?)"?[\s:;,]+"?(\d[\d.,]*(?:e[+-]?\d+)?)"?[\s;,]*(\(.*\))?', re.I)


def read_optima(path: Path) -> dict[str, float]:
    """Lines of a name and a length, as in TSPLIB's `berlin52 : 7542`, by the name in lower case."""
    optima: dict[str, float] = {}
    with naming(path):
        for number, line in enumerate(map(str.strip, to_text(read_bytes(path)).splitlines()), 1):
            if line.startswith("#") or not (entry := _ENTRY.fullmatch(line)):
                if optima and line.strip(",;") and not line.startswith("#"):
                    raise ValueError(f"line {number}: {line[:40]!r} is not a name and a length")
                continue
            name, length = _key(entry[1]), float(entry[2].rstrip(",").replace(",", "."))
            if not 0 < length < math.inf or optima.setdefault(name, length) != length:
                raise ValueError(f"line {number}: {entry[1]!r} needs one positive length")
        if not optima:
            raise ValueError("no line holds a name and a length, as in `berlin52 : 7542`")
    return optima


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
        return [replace(one, file=path, optimum=optima.get(_key(one.name))) for one in instances]
    optimum = optima.get(_key(unzipped(path).stem), optima.get(_key(instances[0].name)))
    instance = replace(instances[0], file=path, optimum=optimum)
    for tour in tours_beside(path) if instance.reference_tour is None else ():
        try:
            return [replace(instance, reference_tour=tours.read(tour, instance))]
        except ValueError as error:  # as when a city has been added since
            _log.warning(f"Not used as a reference: {error}")
    return [instance]


def _key(name: str) -> str:
    return re.sub(r"(\.(tsp|csv|txt))?(\.gz)?$", "", name.strip().lower())
