"""An instance's fixed edges and the ends of its path, in the form that a policy takes.

Fixed edges that meet make a chain, of which a policy sees only the two ends. A path to a given end
is a tour with one more fixed edge, from that end back to the start.
"""

import numpy as np
import torch

from tourgrad.problems.tsp.instances import Batch, Fixed, Instance
from tourgrad.problems.tsp.regions import Indices


class Chains:
    """Raises a `ValueError` if no tour or path can hold all the fixed edges."""

    def __init__(self, instance: Instance) -> None:
        self.instance, cities = instance, len(instance.coords)
        self._start = instance.start or 0
        edges = {(min(edge), max(edge)) for edge in instance.fixed_edges}
        links: list[list[int]] = [[] for _ in range(cities)]
        if instance.is_path and instance.end is not None:
            way_back = min(self._start, instance.end), max(self._start, instance.end)
            if way_back in edges and cities > 2:
                raise ValueError("a fixed edge joins the path's start to its end")
            edges.add(way_back)
        for a, b in sorted(edges):
            links[a].append(b)
            links[b].append(a)
        self._is_open = instance.is_path and instance.end is None
        for row, linked in enumerate(links):
            if row in linked or len(linked) + (self._is_open and row == self._start) > 2:
                raise ValueError(
                    f"city {instance.id_of(row)} has fixed edges that no tour can hold"
                )
        if len(edges) == cities:  # all are fixed, so the last one follows from the others
            links[links[0].pop()].remove(0)
        self._chains = _follow(links, self._start)
        self._ends = np.array(list(self._chains))
        row_of = {city: row for row, city in enumerate(self._chains)}
        self._mates = [row_of[chain[-1]] for chain in self._chains.values()]

    def batch(self) -> Batch:
        """The instance without the chains' inner cities."""
        mates = torch.tensor([self._mates])
        coords = torch.from_numpy(self.instance.coords[self._ends])[None]
        return Batch(
            coords, self.instance.metric, fixed=Fixed(mates, torch.tensor([self._is_open]))
        )

    def hidden_length(self) -> float:
        """What a tour of the instance is longer by than the same tour of `batch()`."""
        batch, rows = self.batch(), np.arange(len(self._ends))
        order = np.minimum(rows, self._mates).argsort(kind="stable")
        seen = batch.edges(torch.from_numpy(order)[None, None]).sum().item()
        return self.instance.length(self.rows(order)) - seen

    def rows(self, order: Indices) -> Indices:
        """The instance's rows, from its start on, for a tour of `batch()`."""
        ends = self._ends[order].tolist()
        chain = self._chains[ends[0]]
        if len(chain) > 1 and chain[-1] != ends[1]:  # it closes the tour
            ends = [ends[-1], *ends[:-1]]
        tour: list[int] = []
        for end in ends:
            tour += [] if tour[-1:] == [end] else self._chains[end]
        rows = np.roll(tour, -tour.index(self._start))
        is_backwards = self.instance.is_path and rows[1 % len(rows)] == self.instance.end
        return np.roll(rows[::-1], 1) if is_backwards else rows


def _follow(links: list[list[int]], first: int) -> dict[int, list[int]]:
    """The chain that begins at each city of fewer than two links, with `first` first."""
    chains = {}
    for city in [first, *range(len(links))]:
        if len(links[city]) < 2:
            chain = chains[city] = [city, *links[city]]
            while len(chain) > 1 and len(links[chain[-1]]) == 2:
                chain.append(sum(links[chain[-1]]) - chain[-2])
    if len({city for chain in chains.values() for city in chain}) < len(links):
        raise ValueError("the fixed edges close a loop that leaves out some cities")
    return chains
