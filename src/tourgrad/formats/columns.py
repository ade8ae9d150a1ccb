"""Which columns of a table hold the coordinates: those that the user or the header names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tourgrad.formats.common import words
from tourgrad.problems.tsp.metrics import EUCLIDEAN, GREAT_CIRCLE

Columns = str | Sequence[str | int]

_WORDS = {
    "lat": r"lat|\w*latitude?|latitudine|breite|breitengrad",
    "lon": r"lon|long|lng|\w*longitude?|longitudine|l(ä|ae)nge|l(ä|ae)ngengrad",
    "x": r"x|x ?(coord|pos)\w*|(coord|pos)\w*x|east|easting",
    "y": r"y|y ?(coord|pos)\w*|(coord|pos)\w*y|north|northing",
    "z": r"z|z ?(coord|pos)\w*|(coord|pos)\w*z",
    "id": r"id|(city|node|point|stop|customer) ?id|no|nr|number|index|node",
    "name": r"name|(city|stop|customer) ?name|city|customer|label|location|place|stop",
    "demand": r"demands?",
    "load": r"load|quantity|qty|weight|bedarf|menge",
    "instance": r"instance( ?(id|idx|index|name|no|nr|number))?|(inst|problem|graph) ?(id|idx)",
}
_AXES = {GREAT_CIRCLE: ("lat", "lon"), EUCLIDEAN: ("x", "y")}


class Pair(NamedTuple):
    columns: tuple[int, int]
    metric: str


def named(header: Sequence[str], role: str) -> list[int]:
    """The columns whose whole name, a unit aside, is a word for `role`."""
    names = (words(re.sub(r"[(\[].*", "", cell)) for cell in header)
    return [column for column, name in enumerate(names) if re.fullmatch(_WORDS[role], name)]


def mentioning(header: Sequence[str], role: str) -> list[int]:
    """The columns that have a word for `role` in their name."""
    pattern = re.compile(rf"\b({_WORDS[role]})\b")
    return [column for column, cell in enumerate(header) if pattern.search(words(cell))]


def demands(header: Sequence[str]) -> int:
    """The one column of a CVRP's demands."""
    roles = (find(header, role) for role in ("demand", "load") for find in (named, mentioning))
    found = next(filter(None, roles), [])
    if len(found) != 1:
        listed = " or ".join(repr(header[column][:24]) for column in found)
        cause = f"the demands may be {listed}" if found else "no column holds demands"
        raise ValueError(f"{cause}: name one column `demand`")
    return found[0]


def labels(header: Sequence[str]) -> list[int]:
    return named(header, "id") + named(header, "name")


def by_header(header: Sequence[str]) -> list[Pair]:
    """Every pair that a header may mean. Degrees go before a plane, whole names before words."""
    pairs = []
    for metric, roles in _AXES.items():
        firsts, seconds = (named(header, role) or mentioning(header, role) for role in roles)
        pairs += [Pair((a, b), metric) for a in firsts for b in seconds if a != b]
    return pairs


class Choice:
    """The user's columns: `X,Y` or `lat=A,lon=B`, each a name or a number from 1."""

    def __init__(self, columns: Columns) -> None:
        parts = columns.split(",") if isinstance(columns, str) else list(map(str, columns))
        self.text = ",".join(parts)
        items = [re.fullmatch(r"(?:\s*(\w+)\s*=)?\s*(.*?)\s*", part, re.DOTALL) for part in parts]
        self.names = [item[2] for item in items if item and item[2]]
        self.roles = [item[1] for item in items if item and item[1]]
        valid_roles = not self.roles or (len(self.roles) == 2 and by_header(self.roles))
        if not len(parts) == len(self.names) == 2 or not valid_roles:
            raise ValueError(f"columns must be two, as X,Y or lat=A,lon=B, not {self.text!r}")

    def numbers(self, width: int) -> list[int]:
        """The columns, if both are given by a number that a row of this width has."""
        valid = all(name.isdecimal() and 1 <= int(name) <= width for name in self.names)
        return [int(name) - 1 for name in self.names] if valid and len(set(self.names)) == 2 else []

    def pairs(self, header: Sequence[str]) -> list[Pair]:
        """Every pair of a header's columns that has the chosen names."""
        cells = [cell.lstrip("# ").casefold() for cell in header]
        firsts, seconds = (
            [column for column, cell in enumerate(cells) if cell == name.casefold()]
            for name in self.names
        )
        return [self.pair((a, b), header) for a in firsts for b in seconds if a != b]

    def pair(self, columns: Sequence[int], header: Sequence[str]) -> Pair:
        """The metric follows from the roles that were given, or else from the columns' names."""
        names = self.roles or [header[column] for column in columns]
        for (a, b), metric in by_header(names):
            if self.roles or metric == GREAT_CIRCLE:
                return Pair((columns[a], columns[b]), metric)
        return Pair((columns[0], columns[1]), EUCLIDEAN)
