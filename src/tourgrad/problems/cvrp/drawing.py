"""Pictures of routes."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from tourgrad.problems.cvrp.instances import Routes
from tourgrad.problems.tsp.drawing import draw_tours
from tourgrad.problems.tsp.metrics import EUCLIDEAN


def draw_routes(
    coords: Iterable[ArrayLike],
    solutions: Sequence[Routes],
    titles: Sequence[str],
    metric: str | Sequence[str] = EUCLIDEAN,
    inches: float = 2.0,
) -> Figure:
    """One panel for each solution, with the depot marked and a colour for each route."""
    walks = [[stop for route in routes for stop in (0, *route)] for routes in solutions]
    figure = draw_tours(coords, walks, titles, metric, inches)
    for axes, routes in zip(figure.axes, solutions, strict=True):
        walk, *_ = axes.lines
        walk.set(color="0.8", linewidth=0.6, marker="none", zorder=1)
        points, size, start = np.asarray(walk.get_xydata()), walk.get_markersize(), 1
        for number, route in enumerate(routes):
            x, y = points[start : start + len(route)].T
            axes.plot(x, y, "o-", color=f"C{number}", linewidth=1, markersize=size, zorder=1.5)
            start += len(route) + 1
        axes.plot(*points[0], "ks", markersize=6)
    return figure
