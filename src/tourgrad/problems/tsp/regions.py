"""Regions of a tour. Cutting some edges leaves segments, and each acts as one fixed edge.

An edge is named by its place: edge `p` joins the cities at places `p` and `p + 1` of the tour.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from tourgrad.problems.tsp.instances import Batch, Fixed, Layout, random_instances

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

_CURVE_BITS = 24
_LENGTH_NOISE = 0.3
_TOUR_SIZES = 12  # a training tour has so many times the cities of its region
_MOST_TOURS = 32  # a larger batch cuts several regions from each, or a GPU would wait for it


def curve_order(coords: Floats, bits: int = _CURVE_BITS) -> Indices:
    """The order in which a Hilbert curve passes `coords[..., n, 2]`: a cheap, poor tour."""
    shifted = coords - coords.min(-2, keepdims=True)
    span = np.maximum(shifted.max((-2, -1), keepdims=True), np.finfo(float).tiny)
    x, y = np.moveaxis((shifted / span * ((1 << bits) - 1)).astype(np.int64), -1, 0)
    along = np.zeros_like(x)
    for bit in reversed(range(bits)):
        right, up = x >> bit & 1, y >> bit & 1
        along = 4 * along + (3 * right ^ up)
        mirror = -(right & ~up)
        x, y = np.where(up, x, y ^ mirror), np.where(up, y, x ^ mirror)
    return along.argsort(-1, kind="stable")


def longest_first(edges: Indices, lengths: Floats, generator: np.random.Generator) -> Indices:
    """Each row of `edges` by descending length, with noise so that the order varies."""
    noise = np.exp(_LENGTH_NOISE * generator.standard_normal(edges.shape, np.float32))
    return np.take_along_axis(edges, (-lengths * noise).argsort(1), 1)


def edges_at(places: Indices, cities: int) -> Indices:
    """The two edges of each of `places[regions, m]`, as `[regions, 2 m]`."""
    return (places[..., None] - np.arange(2)).reshape(len(places), -1) % cities


def cut(edges: Indices, size: int, cities: int) -> tuple[Indices, Flags]:
    """Cut each row of `edges`, in order, until `size` cities have a cut edge.

    Returns those cities' ascending places `[regions, size]`, and whether a segment joins each to
    the next. The last edge may add two cities where one was wanted: that one is joined both ways.
    """
    ends = (edges[..., None] + np.arange(2)).reshape(len(edges), -1) % cities
    places, turns = np.divmod(
        np.sort(ends * ends.shape[1] + np.arange(ends.shape[1])), ends.shape[1]
    )
    turns[:, 1:][places[:, 1:] == places[:, :-1]] += ends.shape[1]  # a city counts once
    places = np.sort(np.take_along_axis(places, turns.argsort(1)[:, :size], 1))
    return places, np.roll(places, -1, 1) != (places + 1) % cities


def mates_of(joined: Flags) -> Indices:
    """For each city of a region, the other end of its segment, or else itself."""
    size = joined.shape[-1]
    return (np.arange(size) + joined - np.roll(joined, 1, -1)) % size


def random_regions(key: int, first: int, count: int, size: int, layout: Layout) -> Batch:
    """Instances to train on: regions of Hilbert tours, and a tenth that are open paths."""
    generator = np.random.default_rng([key, first, size])
    tours = min(count, _MOST_TOURS)
    coords = random_instances(key, first, tours, _TOUR_SIZES * size, layout).double().numpy()
    coords = coords if layout == "uniform" else _lined_up(coords, generator)
    coords, joined = _cut_from_tours(coords, count, size, generator)
    is_path = generator.random((count, 1)) < 0.1  # from the first city to a given or a free end
    is_open = generator.random((count, 1)) < np.where(is_path, 0.6, 0.04)
    coords = np.where(is_path[..., None], coords[:, generator.permutation(size)], coords)
    joined &= ~is_path
    joined[:, -1:] = (joined[:, -1:] | is_path) & ~is_open
    coords -= coords.mean(1, keepdims=True)
    spread = np.sqrt(12 * np.square(coords).mean((1, 2), keepdims=True))
    fixed = Fixed(torch.from_numpy(mates_of(joined)), torch.from_numpy(is_open[:, 0]))
    return Batch(torch.from_numpy(coords / np.maximum(spread, 1e-9) + 0.5).float(), fixed=fixed)


def _cut_from_tours(
    coords: Floats, count: int, size: int, generator: np.random.Generator
) -> tuple[Floats, Flags]:
    """Regions of the instances in turn: the cities nearest to one, or the longest edges near it."""
    tours, cities, _ = coords.shape
    # A squeezed curve crosses a region more often, as a good tour does.
    squeezed = coords * 8 ** -(generator.random((tours, 1, 1)) * [0, 1])
    coords = np.take_along_axis(coords, curve_order(squeezed, bits=10)[..., None], 1)
    tour, points = np.arange(count)[:, None] % tours, coords @ [1, 1j]
    centres = points[tour, generator.integers(cities, size=(count, 1))]
    edges = edges_at(np.abs(points[tour[:, 0]] - centres).argsort(1), cities)
    lengths = np.abs(points - np.roll(points, -1, 1))[tour, edges]
    in_reach = np.arange(2 * cities) < 2 * size * _TOUR_SIZES ** generator.random((count, 1))
    longest = longest_first(edges, (lengths + 1e-9) * in_reach, generator)
    edges = np.where(generator.random((count, 1)) < 0.4, longest, edges)
    places, joined = cut(edges[:, : 2 * size], size, cities)
    return coords[tour, places], joined & ~np.roll(joined, 1, 1)


def _lined_up(coords: Floats, generator: np.random.Generator) -> Floats:
    """Move a third of the instances on to rows or grids, as on a circuit board."""
    count, cities, _ = coords.shape
    lines = np.sqrt(cities) * 2 ** generator.uniform([-1.5, 0], [1, 3], (count, 1, 2))
    return np.where(
        generator.random((count, 1, 1)) < 1 / 3, (coords * lines).round() / lines, coords
    )
