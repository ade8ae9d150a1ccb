"""Pointer-network text: `x1 y1 ... xn yn output t1 ... tn t1`, one instance a line."""

import re

import numpy as np

from tourgrad.formats import tours
from tourgrad.formats.common import checked_coords, naming, numbered
from tourgrad.problems.tsp.instances import Instance


def recognises(text: str) -> bool:
    return re.search(r"\d[ \t]+output[ \t]+\d", text[: 1 << 20], re.IGNORECASE) is not None


def parse(text: str, name: str) -> list[Instance]:
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    instances = []
    for i, (number, line) in enumerate(lines):
        with naming(f"line {number}"):
            points, _, tour = (part.split() for part in line.lower().partition("output"))
            if len(points) % 2:
                raise ValueError("an odd number of coordinates")
            coords = checked_coords(np.array(points, dtype=np.float64).reshape(-1, 2))
            ids = range(1, len(coords) + 1)
            reference = tours.rows([int(city) for city in tour], ids) if tour else None
        label = numbered(name, i, len(lines))
        instances.append(Instance(label, coords, ids=ids, reference_tour=reference))
    return instances
