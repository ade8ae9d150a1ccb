"""Files and folders of instances."""

import functools
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from tourgrad.formats import arrays, known, pointer, table, tsplib
from tourgrad.formats.common import naming, read_bytes, to_text, unzipped
from tourgrad.problems.tsp.instances import Instance

File = str | os.PathLike[str]
Files = File | Sequence[File]
Columns = str | Sequence[str | int]

_log = logging.getLogger(__name__)

_BINARY = {".npy": arrays.parse_npy, ".npz": arrays.parse_npz, ".pkl": arrays.parse_pickle}


def read_instances(
    files: Files, columns: Columns | None = None, optima: File | None = None
) -> list[Instance]:
    instances, errors = read_each(files, columns, optima)
    if errors:
        raise ValueError("\n".join(errors))
    return instances


def read_each(
    files: Files, columns: Columns | None = None, optima: File | None = None
) -> tuple[list[Instance], list[str]]:
    if columns is not None:
        raise ValueError("columns cannot be chosen")
    given = None if optima is None else known.read_optima(Path(optima))
    beside = functools.cache(known.optima_in)
    instances, errors = [], []
    for path in instance_files(files):
        try:
            found = _read(path)
        except ValueError as error:
            errors.append(str(error))
        else:
            instances += known.attach(found, path, given or beside(path.parent))
    return instances, errors


def instance_files(files: Files) -> list[Path]:
    paths = map(Path, [files] if isinstance(files, str | os.PathLike) else files)
    return [file for path in paths for file in (_in_folder(path) if path.is_dir() else [path])]


def _in_folder(folder: Path) -> list[Path]:
    paths = (path for path in sorted(folder.iterdir()) if path.is_file())
    return [p for p in paths if p.suffix not in (".tour", ".sol") and not known.is_table(p)]


def _read(path: Path) -> list[Instance]:
    name, suffix = unzipped(path).stem, unzipped(path).suffix.lower()
    with naming(path):
        if suffix in (".xls", ".xlsx", ".ods"):
            raise ValueError("workbooks are not read: save the sheet as CSV")
        data = read_bytes(path)
        if suffix in _BINARY:
            return _BINARY[suffix](data, name)
        text = to_text(data)
        if suffix != ".csv" and tsplib.recognises(text):
            return [tsplib.parse(text, name)]
        return (pointer if pointer.recognises(text) else table).parse(text, name)
