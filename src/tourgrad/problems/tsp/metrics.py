"""The lengths of edges, in the plane, on the Earth and by TSPLIB's rounding rules."""

import math

import torch
from torch import Tensor

EUCLIDEAN = "euclidean"
GREAT_CIRCLE = "great_circle_km"
TSPLIB_METRICS = ("EUC_2D", "CEIL_2D", "ATT", "GEO")
SPHERICAL = (GREAT_CIRCLE, "GEO")

_EARTH_RADIUS_KM = 6371.0088  # the IUGG's mean radius
_TSPLIB_RADIUS_KM = 6378.388
_TSPLIB_PI = 3.141592
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_GATHERED = 0.7  # the length of the cities' mean direction, which is 0.5 for a hemisphere


def edge_length(a: Tensor, b: Tensor, metric: str = EUCLIDEAN) -> Tensor:
    """Lengths between points `[..., 2]`. Points on the Earth are (latitude, longitude)."""
    if metric == GREAT_CIRCLE:
        return _EARTH_RADIUS_KM * _arc(_on_sphere(a, metric), _on_sphere(b, metric))
    if metric == "GEO":
        return (_TSPLIB_RADIUS_KM * _arc(_on_sphere(a, metric), _on_sphere(b, metric)) + 1).floor()
    squared = (a[..., 0] - b[..., 0]).square() + (a[..., 1] - b[..., 1]).square()
    if metric == EUCLIDEAN:
        return squared.sqrt()
    if metric == "EUC_2D":
        return (squared.sqrt() + 0.5).floor()
    if metric == "CEIL_2D":
        return squared.sqrt().ceil()
    if metric == "ATT":
        return (squared / 10).sqrt().ceil()
    raise ValueError(f"unknown metric {metric!r}")


def distance_matrix(coords: Tensor, metric: str = EUCLIDEAN) -> Tensor:
    """`[..., n, n]` lengths between all pairs of `coords[..., n, 2]`."""
    return edge_length(coords[..., :, None, :], coords[..., None, :, :], metric)


def tour_edges(coords: Tensor, tours: Tensor, metric: str = EUCLIDEAN) -> Tensor:
    """`[batch, k, n]` lengths of the edges of closed `tours[batch, k, n]`."""
    stops = coords.take_along_dim(tours.flatten(1)[..., None], 1).view(*tours.shape, 2)
    edges = edge_length(stops, stops.roll(-1, 2), metric)
    return edges if tours.shape[-1] > 1 else edges * 0


def planar(coords: Tensor, metric: str, view: int = 0) -> Tensor:
    """Coordinates in a plane: a point on the Earth keeps its bearing and arc from the centre.

    Where the cities span the globe, each view after the first centres on another of them.
    """
    if metric not in SPHERICAL:
        return coords
    points = _on_sphere(coords, metric)
    middle = points.mean(-2, keepdim=True)
    if view:
        city = points.narrow(-2, int(view * _GOLDEN_RATIO % 1 * points.shape[-2]), 1)
        middle = city.where(spans_globe(coords, metric)[..., None, None], middle)
    x, y, z = middle.unbind(-1)
    latitude, longitude = z.atan2(x.hypot(y)), y.atan2(x)
    centre = _direction(latitude, longitude)
    north = _direction(latitude + math.pi / 2, longitude)
    east = torch.linalg.cross(north, centre)
    bearing = (points * east).sum(-1).atan2((points * north).sum(-1))
    return _arc(points, centre)[..., None] * torch.stack([bearing.sin(), bearing.cos()], -1)


def spans_globe(coords: Tensor, metric: str) -> Tensor:
    """For each instance, whether its cities lie too far round the Earth for one plane."""
    if metric not in SPHERICAL:
        return coords.new_zeros(coords.shape[:-2], dtype=torch.bool)
    return _on_sphere(coords, metric).mean(-2).norm(dim=-1) < _GATHERED


def in_space(coords: Tensor, metric: str) -> Tensor:
    """Points whose straight distances rank pairs of cities as the metric does."""
    return _on_sphere(coords, metric) if metric in SPHERICAL else coords


def _on_sphere(coords: Tensor, metric: str) -> Tensor:
    if metric == GREAT_CIRCLE:
        return _direction(*coords.deg2rad().unbind(-1))
    degrees = coords.trunc()  # GEO writes degrees.minutes
    return _direction(*(_TSPLIB_PI * (degrees + (coords - degrees) * 5 / 3) / 180).unbind(-1))


def _direction(latitude: Tensor, longitude: Tensor) -> Tensor:
    ring = latitude.cos()
    return torch.stack([ring * longitude.cos(), ring * longitude.sin(), latitude.sin()], -1)


def _arc(a: Tensor, b: Tensor) -> Tensor:
    return 2 * (a - b).norm(dim=-1).atan2((a + b).norm(dim=-1))
