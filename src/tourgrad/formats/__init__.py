"""The files in which users bring instances. Reading one never runs code."""

import os
from pathlib import Path

from tourgrad.formats import arrays, pointer, table, tsplib
from tourgrad.formats.common import naming, read_bytes, to_text
from tourgrad.problems.tsp.instances import Instance

_BINARY = {".npy": arrays.parse_npy, ".npz": arrays.parse_npz, ".pkl": arrays.parse_pickle}


def read_instances(file: str | os.PathLike[str]) -> list[Instance]:
    """Read TSPLIB, CSV, pointer-network text, .npy, .npz or .pkl, each also gzipped."""
    path = Path(file)
    unpacked = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    name, suffix = unpacked.stem, unpacked.suffix.lower()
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
