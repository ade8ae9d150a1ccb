"""What is known of a file's instances: a table of optima, or a tour that lies beside it."""

import dataclasses
import logging
import math
import re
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


def is_table(path: Path) -> bool:
    return _TABLE.fullmatch(path.name) is not None


def optima_in(folder: Path) -> dict[str, float]:
    """The optima of a folder's tables. A file that only has such a name stops nothing."""
    optima: dict[str, float] = {}
    for path in sorted(filter(is_table, filter(Path.is_file, folder.glob("*")))):
        try:
            optima |= read_optima(path)
        except ValueError as error:
            _log.warning(f"Not used as a table of optima: {error}")
    return optima


def attach(instances: list[Instance], path: Path, optima: dict[str, float]) -> list[Instance]:
    """Give a file's instances their optima, and a lone one the tour of the file's name."""
    if len(instances) > 1:
        return [dataclasses.replace(i, optimum=optima.get(_key(i.name))) for i in instances]
    instance, plain = instances[0], unzipped(path)
    optimum = optima.get(_key(plain.stem), optima.get(_key(instance.name)))
    instance = dataclasses.replace(instance, optimum=optimum)
    names = (plain.stem + suffix + packed for suffix in _TOUR_SUFFIXES for packed in ("", ".gz"))
    for tour in filter(Path.is_file, map(path.with_name, names)):
        try:
            return [dataclasses.replace(instance, reference_tour=tours.read(tour, instance))]
        except ValueError as error:  # as when a city has been added since
            _log.warning(f"Not used as a reference: {error}")
    return [instance]


def _key(name: str) -> str:
    return re.sub(r"(\.(tsp|csv|txt))?(\.gz)?$", "", name.strip().lower())
