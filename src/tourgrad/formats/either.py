"""Which problem a user's files hold."""

from typing import Any

from tourgrad.formats import cvrp
from tourgrad.formats.columns import Columns
from tourgrad.formats.files import File, Files, instance_files, read_each


def read_either(
    files: Files,
    columns: Columns | None = None,
    optima: File | None = None,
    capacity: float | None = None,
) -> tuple[list[Any], list[str]]:
    """`read_each` for the TSP, or for the CVRP: with a capacity, or with demands and no TSP."""
    if capacity is None:
        instances, errors = read_each(files, columns, optima)
        if instances or not any(map(cvrp.recognises, instance_files(files))):
            return instances, errors
    return cvrp.read_each(files, capacity, columns, optima)
