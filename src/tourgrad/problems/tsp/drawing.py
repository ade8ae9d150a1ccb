"""Pictures of tours."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from tourgrad.problems.tsp.metrics import EUCLIDEAN, SPHERICAL


def draw_tours(
    coords: Iterable[ArrayLike],
    tours: Iterable[ArrayLike],
    titles: Sequence[str],
    metric: str | Sequence[str] = EUCLIDEAN,
    inches: float = 2.0,
    paths: Sequence[bool] = (),
) -> Figure:
    """One panel for each tour, with its first city marked and, on the Earth, north up.

    `paths` tells which do not return to their start.
    """
    metrics = [metric] * len(titles) if isinstance(metric, str) else metric
    columns = min(len(titles), 4)
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(inches * columns, inches * 1.1 * rows))
    figure.subplots_adjust(0.02, 0.02, 0.98, 1 - 0.3 / figure.get_figheight(), wspace=0.1)
    for panel, (points, tour, title) in enumerate(zip(coords, tours, titles, strict=True), 1):
        path = np.asarray(points)[np.asarray(tour)]
        x, y = (path if paths and paths[panel - 1] else np.vstack([path, path[:1]])).T
        aspect = 1.0
        if metrics[panel - 1] in SPHERICAL:
            x, y = np.unwrap(y, period=360), x
            aspect = 1 / max(math.cos(math.radians(y.mean())), 0.1)
        axes = figure.add_subplot(rows, columns, panel, aspect=aspect)
        spacing = inches / math.sqrt(len(x))
        axes.plot(
            x,
            y,
            "o-",
            linewidth=min(1, 12 * spacing),
            markersize=min(4, 15 * spacing),
            markeredgewidth=min(1, 2 * spacing),
        )
        axes.plot(x[0], y[0], "o", color="tab:red", markersize=5)
        axes.set_title(title, fontsize=9, parse_math=False)
        axes.set_axis_off()
    return figure
