"""The figures of `compare` and `gradients`."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d

from tourgrad.analysis.logs import GAP
from tourgrad.analysis.summary import Summary
lazy from tourgrad.analysis.gradients import Measurement

_LABELS = {
    "steps": "steps",
    "instances": "instances seen",
    "tours": "tours evaluated",
    "seconds": "wall time, s",
}
_END_MARKED: dict[str, Any] = {"marker": "o", "markevery": [-1], "markersize": 3}


def _colour(index: int) -> Any:
    return colormaps["tab20"](2 * index % 20 + index // 10 % 2)


def draw_curves(summary: Summary) -> Figure:
    """Each seed's raw curve in light and the smoothed mean in dark, with a row for each k.

    The means of the other rows are dotted, for reference.
    """
    ks = sorted({runs[0].k for runs in summary.arms.values()}, key=lambda k: k or math.inf)
    figure = Figure(figsize=(14, 0.6 + 2.8 * len(ks)), layout="constrained")
    grid = figure.subplots(len(ks), len(summary.axes), sharex="col", sharey=True, squeeze=False)
    lines = {}
    for index, (arm, runs) in enumerate(sorted(summary.arms.items())):
        colour = _colour(index)
        for column, axis in zip(grid.T, summary.axes, strict=True):
            curves = [(run.curves[axis], run.curves[summary.measure]) for run in runs]
            mean, own = _smoothed_mean(curves), column[ks.index(runs[0].k)]
            for curve in curves:
                own.plot(*curve, color=colour, alpha=0.25, linewidth=0.8, **_END_MARKED)
            (lines[arm],) = own.plot(*mean, color=colour, **_END_MARKED)
            for other in set(column) - {own}:
                other.plot(*mean, ":", color=colour, alpha=0.7, linewidth=1, zorder=1)
    for k, row in zip(ks, grid, strict=True):
        name = "validation gap, %" if summary.measure == GAP else "validation cost"
        row[0].set_ylabel(f"k = {k or 'all cities'}\n{name}")
        names = [arm for arm in lines if summary.arms[arm][0].k == k]
        _legend(row[0], {arm: lines[arm] for arm in names})
        for axes in row:
            axes.grid(alpha=0.2, which="both")
    every = [run for runs in summary.arms.values() for run in runs]
    values = np.concatenate([run.curves[summary.measure] for run in every])
    if summary.measure == GAP and 0 < 10 * values.min() < values.max():
        plain_log_axis(grid[0, 0])
    grid[0, 0].yaxis.set_major_formatter(plain_number)
    for axes, axis in zip(grid[-1], summary.axes, strict=True):
        ends = [run.curves[axis][-1] for run in every]
        first = min(run.curves[axis][0] for run in every)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        if max(ends) > max(3 * min(ends), 10 * first):  # a linear axis would crush the short runs
            axes.set_xscale("log")
            low, high = axes.get_xlim()
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)[: 1 + (high < 300 * low)]))
        axes.xaxis.set_major_formatter(plain_number)
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        axes.set_xlabel(_LABELS[axis])
    return figure


def _legend(owner: Any, lines: dict[str, Any], **where: Any) -> None:
    """Given to the legend itself, a name would be hidden for a leading _, or read as a formula."""
    legend = owner.legend(lines.values(), ["name"] * len(lines), fontsize=8, **where)
    for text, name in zip(legend.get_texts(), lines, strict=True):
        text.set(text=name, parse_math=False)


def plain_number(value: float, _position: object = None) -> str:
    """With neither an exponent nor a prefix.

    >>> [plain_number(value) for value in (0.5, 2e6, 3e-5)]
    ['0.5', '2,000,000', '0.00003']
    """
    return f"{Decimal(f'{value:.10g}'):,f}"


def plain_log_axis(axes: Any) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 3, 5)))
    axes.yaxis.set_major_formatter(plain_number)
    axes.yaxis.set_minor_formatter(ticker.NullFormatter())


def _smoothed_mean(curves: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    """Seeds are aligned by the share of their run, since under a time budget their steps differ."""
    points = max(len(x) for x, _ in curves)
    shares = np.linspace(0, 1, points)
    aligned = [[np.interp(shares, np.linspace(0, 1, len(v)), v) for v in curve] for curve in curves]
    x, y = np.mean(aligned, axis=0)
    # An odd reflection keeps both ends where they were measured.
    padded = np.pad(y, points - 1, mode="reflect", reflect_type="odd")
    smooth = gaussian_filter1d(padded, max(points / 30, 0.7))[points - 1 : 2 * points - 1]
    # Smoothing fades in, since it would lift the steep start above every raw curve.
    return x, y + (smooth - y) * np.minimum(4 * shares, 1)


def draw_gradients(measurements: Sequence[Measurement]) -> Figure:
    """Variance, time and their product against k."""
    panels = {
        "variance": "gradient variance",
        "seconds": "seconds for a gradient",
        "variance_times_seconds": "variance x seconds (lower is better)",
    }
    figure = Figure(figsize=(13, 4.5), layout="constrained")
    ks, lines = sorted({m.k for m in measurements}), {}
    for axes, (key, title) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for index, name in enumerate(dict.fromkeys(m.estimator for m in measurements)):
            own = [m for m in measurements if m.estimator == name]
            values = [getattr(m, key) for m in own]
            (lines[name],) = axes.loglog([m.k for m in own], values, "o-", c=_colour(index), ms=4)
        axes.set(title=title, xlabel="k, tours of each instance")
        if key == "seconds" or (limits := axes.get_ylim())[1] < 30 * limits[0]:
            highest = max(getattr(m, key) for m in measurements)
            axes.set(yscale="linear", ylim=(0, 1.05 * highest or 1))
        axes.yaxis.set_major_formatter(plain_number)
        axes.set_xticks(ks, list(map(str, ks)))
        axes.set_xticks([], minor=True)
        axes.grid(alpha=0.2)
    _legend(figure, lines, loc="outside right center")
    return figure
