"""Pointer-network text: `x1 y1 ... xn yn output t1 ... tn t1`, one instance a line."""

import re

import numpy as np

from tourgrad.formats import tours
from tourgrad.formats.common import checked_coords, naming, numbered
from tourgrad.problems.tsp.instances import Instance


def recognises(text: str) -> bool:
    start = r"^[ \t]*([-+.\de]+[ \t]+){2,}output([ \t]+\d|[ \t]*$)"
    return re.search(start, text[: 1 << 20].replace("\r", "\n"), re.I | re.MULTILINE) is not None


def parse(text: str, name: str) -> list[Instance]:
    lines = enumerate(map(str.strip, text.splitlines()), 1)
    kept = [(number, line) for number, line in lines if line and not line.startswith("#")]
    instances = []
    for i, (number, line) in enumerate(kept):
        with naming(f"line {number}"):
            points, word, tour = (part.split() for part in line.lower().partition("output"))
            if not word:
                raise ValueError(
                    "there is no `output`, as on the other lines: is this one cut off?"
                )
            if len(points) % 2:
                raise ValueError("an odd number of coordinates")
            coords = checked_coords(np.array(points, dtype=np.float64).reshape(-1, 2))
            ids = range(1, len(coords) + 1)
            reference = tours.rows([int(city) for city in tour], ids) if tour else None
        label = numbered(name, i, len(kept))
        instances.append(Instance(label, coords, ids=ids, reference_tour=reference))
    return instances
