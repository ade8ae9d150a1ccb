"""The files in which users bring instances. Reading one never runs code."""

from tourgrad.formats.columns import Columns
from tourgrad.formats.either import read_either
from tourgrad.formats.files import Files, instance_files, read_each, read_instances, read_sets

__all__ = [
    "Columns",
    "Files",
    "instance_files",
    "read_each",
    "read_either",
    "read_instances",
    "read_sets",
]
