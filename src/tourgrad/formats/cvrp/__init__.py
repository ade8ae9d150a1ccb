"""The files in which users bring instances of the CVRP."""

from tourgrad.formats.cvrp.files import read_each, read_instances, recognises

__all__ = ["read_each", "read_instances", "recognises"]
