"""Files and folders of instances."""

import dataclasses
import functools
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tourgrad.formats import arrays, known, pointer, table, tsplib
from tourgrad.formats.columns import Choice, Columns
from tourgrad.formats.common import naming, read_bytes, to_text, unzipped
from tourgrad.problems.cvrp.instances import CVRPInstance
from tourgrad.problems.tsp.instances import Instance

File = str | os.PathLike[str]
Files = File | Sequence[File]

_log = logging.getLogger(__name__)

_WORKBOOKS = (".xls", ".xlsx", ".xlsm", ".ods", ".numbers")
_MAPS = (".gpx", ".kml", ".kmz", ".geojson", ".geojsonl", ".shp", ".gpkg", ".osm")
_TEXTS = (".tsp", ".atsp", ".vrp", ".csv", ".tsv", ".tab", ".txt", ".dat", ".in", ".xy", "")
_NOTES = re.compile(r"\.|~\$|(readme|licen[cs]e|copying|makefile)\b", re.IGNORECASE)
_MARKUP = re.compile(r"""\s*(<[?!]|<.*>\s*$|[\[{]\s*[\[{"']|\[[-.\d\s].*\],?\s*$)""", re.MULTILINE)


def read_instances(
    files: Files, columns: Columns | None = None, optima: File | None = None
) -> list[Instance]:
    """Read TSPLIB, tables, pointer-network text, arrays or tensors, each also gzipped.

    Args:
        files: A file, a folder, or a sequence of those.
        columns: The coordinates' columns in a table, by name or by number from 1: `"X,Y"`,
            `["X", "Y"]`, or `"lat=5,lon=6"` for degrees.
        optima: A table of names and optimal lengths. If unset: the one beside each file.

    Raises:
        ValueError: With a line for each file that cannot be read.
    """
    return read_sets({"": files}, columns, optima)[""]


def read_sets(
    sets: Mapping[str, Files], columns: Columns | None = None, optima: File | None = None
) -> dict[str, list[Instance]]:
    """`read_instances` for each set. `columns` and `optima` must apply to one of them at least."""
    read = {use: _read_files(files, columns, optima) for use, files in sets.items()}
    if errors := [error for _, errors in read.values() for error in errors]:
        raise ValueError("\n".join(dict.fromkeys(errors)))
    _check_applied([one for instances, _ in read.values() for one in instances], columns, optima)
    return {use: instances for use, (instances, _) in read.items()}


def read_each(
    files: Files, columns: Columns | None = None, optima: File | None = None
) -> tuple[list[Instance], list[str]]:
    """The instances of the files that can be read, and an error for each of the others."""
    instances, errors = _read_files(files, columns, optima)
    if not errors:
        _check_applied(instances, columns, optima)
    return instances, errors


def _check_applied(instances: list[Instance], columns: Columns | None, optima: File | None) -> None:
    used, listed = [one.columns for one in instances], [one.optimum for one in instances]
    check_applied(used, columns, listed, optima)


def check_applied(
    used: Sequence[object], columns: Columns | None, listed: Sequence[object], optima: File | None
) -> None:
    """Refuse `columns` that no instance has `used`, and `optima` that have none `listed`."""
    if columns is not None and not any(used):
        raise ValueError("columns are chosen in tables, and no file is one")
    if optima is not None and not any(listed):
        raise ValueError(f"{optima} names none of the instances")


def _read_files(
    files: Files, columns: Columns | None, optima: File | None
) -> tuple[list[Instance], list[str]]:
    choice = None if columns is None else Choice(columns)
    given = None if optima is None else known.read_optima(Path(optima))
    beside = functools.cache(known.optima_in)
    return read_files(
        files, lambda path: known.attach(_read(path, choice), path, given or beside(path.parent))
    )


def read_files[Read: (Instance, CVRPInstance)](
    files: Files, read: Callable[[Path], list[Read]]
) -> tuple[list[Read], list[str]]:
    """What `read` finds in each file, and an error for each file in which it fails."""
    instances, errors = [], []
    for path in instance_files(files):
        try:
            with naming(path):
                instances += read(path)
        except ValueError as error:
            errors.append(str(error))
    return _told_apart(instances), errors


def instance_files(files: Files) -> list[Path]:
    """The files that `read_instances` reads, in its order, each once."""
    paths = list(map(Path, [files] if isinstance(files, str | os.PathLike) else files))
    if not paths:
        raise ValueError("no file is given")
    found = (file for path in paths for file in (_in_folder(path) if path.is_dir() else [path]))
    return list({os.path.realpath(file): file for file in found}.values())


def _in_folder(folder: Path) -> list[Path]:
    """The instance files directly in a folder, with numbers in their order: a2 before a10."""
    paths = sorted(folder.iterdir(), key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), p.name))
    paths = [path for path in paths if not (_NOTES.match(path.name) or known.is_companion(path))]
    suffixes = (*_TEXTS, *arrays.SUFFIXES, *_WORKBOOKS, *_MAPS)
    files = [p for p in paths if not p.is_dir() and unzipped(p).suffix.lower() in suffixes]
    if not files:
        raise ValueError(f"{folder} holds no instance files; folders inside it are not searched")
    if others := sorted({path.name for path in paths} - {path.name for path in files}):
        _log.warning(
            f"Passed over in {folder}: {str(others[:8])[1:-1]}{', ...' * bool(others[8:])}"
        )
    return files


def content(path: Path) -> bytes | str:
    """The bytes of a file of arrays, or the text of any other that may hold instances."""
    data, suffix = read_bytes(path), unzipped(path).suffix.lower()
    if suffix in _WORKBOOKS:
        raise ValueError("workbooks are not read: save the sheet as CSV")
    if suffix in _MAPS:
        raise ValueError(f"the map format {suffix} is not read: export the points as CSV")
    if suffix in arrays.SUFFIXES or data.startswith(arrays.SIGNATURES):
        return data
    text = to_text(data)
    if _MARKUP.match(text):
        raise ValueError(
            "JSON, XML, lists in brackets and map formats such as GeoJSON or GPX are not read: "
            "save a row for each city as CSV"
        )
    return text


def _read(path: Path, choice: Choice | None) -> list[Instance]:
    name, data = unzipped(path).stem, content(path)
    if isinstance(data, bytes):
        return arrays.parse(data, name, unzipped(path).suffix.lower())
    if tsplib.recognises(data):
        return [tsplib.parse(data, name)]
    if pointer.recognises(data):
        return pointer.parse(data, name)
    return table.read(data, name, choice).instances


def _told_apart[Read: (Instance, CVRPInstance)](instances: list[Read]) -> list[Read]:
    """Put the file before a name that several files use."""
    uses = Counter(instance.name for instance in instances)
    return [
        dataclasses.replace(one, name=f"{one.file}:{one.name}") if uses[one.name] > 1 else one
        for one in instances
    ]
