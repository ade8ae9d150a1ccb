"""Best known lengths from fast-tsp, a classical solver, where a proof would take too long."""

import numpy as np
import torch
from numpy.typing import NDArray
lazy import fast_tsp

from tourgrad.problems.tsp.instances import Batch, Fixed
from tourgrad.problems.tsp.metrics import edge_length
from tourgrad.problems.tsp.regions import Indices
from tourgrad.problems.tsp.tour import Tour

_SECONDS_PER_CITY = 0.002
_LARGEST = 5000  # its matrix is dense, so larger instances are solved by regions
_COVERINGS = 5  # how often regions cover each city, on average
_LONGEST = 65535  # its lengths have 16 bits
_ROWS_AT_ONCE = 256


def solver_length(instance: Batch) -> float:
    """Of the one instance of a batch. The solver works to a time limit, so results vary."""
    return instance.edges(torch.from_numpy(_order(instance))[None, None]).sum().item()


def _order(instance: Batch) -> Indices:
    if instance.num_cities <= _LARGEST:
        return solver_tour(instance, _SECONDS_PER_CITY * instance.num_cities)
    tour = Tour(instance)
    for _ in range(_COVERINGS * instance.num_cities // _LARGEST + 1):
        while not len((proposal := tour.propose(1, _LARGEST)).cities):
            pass
        order = solver_tour(proposal.batch, _SECONDS_PER_CITY * _LARGEST / 2)
        tour.consider(proposal, torch.from_numpy(order)[None])
    return tour.sequence


def solver_tour(instance: Batch, seconds: float) -> Indices:
    """fast-tsp's tour of the one instance of a batch, with its fixed edges."""
    cities, lengths = instance.num_cities, _lengths(instance)
    fixed = instance.fixed or Fixed.nothing(instance.coords)
    pairs = np.stack([np.arange(cities), fixed.mates[0].numpy()])
    if fixed.is_open[0]:  # one more city, at no distance from any, leads back to the start
        lengths, pairs = np.pad(lengths, (0, 1)), np.c_[pairs, [0, cities], [cities, 0]]
    if len(lengths) < 3:
        return np.arange(cities)
    if instance.fixed is not None:  # no swap gains as much as a fixed edge saves
        lengths += 2
        lengths /= 3
        np.fill_diagonal(lengths, 0)
        lengths[*pairs] = 0
    tour = np.array(fast_tsp.find_tour((lengths * _LONGEST).round().astype(np.uint16), seconds))
    tour = np.roll(tour, -tour.argmin())
    if not np.isin(np.diff(tour.argsort()[pairs], axis=0) % len(tour), [0, 1, len(tour) - 1]).all():
        raise ValueError("fast-tsp found no tour that holds the fixed edges")
    return (np.roll(tour[::-1], 1) if tour[1] == cities else tour)[:cities]


def _lengths(instance: Batch) -> NDArray[np.float32]:
    """`[n, n]`, from 0 to 1."""
    coords = instance.coords[0].double()
    parts = (part[:, None] for part in coords.split(_ROWS_AT_ONCE))
    lengths = torch.cat([edge_length(part, coords, instance.metric) for part in parts])
    return (lengths.fill_diagonal_(0) / lengths.max().clamp(min=1e-300)).float().numpy()
