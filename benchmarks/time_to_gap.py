"""Time to a gap on the standard test sets. Runs stay in benchmarks/results, for the plot."""

import json
import shutil

import torch
from harness import HERE, RESULTS, Worker, header, row
from matplotlib.figure import Figure
from running import fit

import tourgrad as tg
from tourgrad.analysis.figures import plain_log_axis
from tourgrad.analysis.logs import GAP, read_run
from tourgrad.problems.tsp.instances import standard_set
from tourgrad.problems.tsp.optima import shipped_optima

COUNT = 1000
POMO_SECONDS = 600
MEASURES = ["one trajectory", "20 tours"]


def gap(lengths, cities=20):
    optima = shipped_optima("test", cities)[: len(lengths)]
    return tg.OptimalityGap()(torch.tensor(lengths, dtype=torch.float64), optima).item()


def test_gap(directory, cities=20, count=COUNT, decode="greedy", width=None):
    coords = standard_set("test", cities, count)
    found = tg.solve(coords, directory / "checkpoints/last.ckpt", decode, width, symmetries=1)
    return gap([one.length for one in found], cities)


def fresh(name):
    shutil.rmtree(RESULTS / name, ignore_errors=True)
    RESULTS.mkdir(exist_ok=True)
    return RESULTS / name


def against_pomo(recipes):
    """Each point of ours is a whole default run, since its schedule needs an end."""
    header("run", "training s", "command s", *(f"gap %, {measure}" for measure in MEASURES))
    peers = {f"rl4co POMO, {recipe}": _pomo(recipe) for recipe in recipes}
    for name, points in peers.items():
        row(name, f"{points[-1][0]:.0f}", "", *(f"{x:.3f}" for x in points[-1][1:]))
    ours = []
    for steps in (50, 70, 100, 140, 200, 400):
        directory = fresh(f"steps-{steps}")
        wall, log = fit(directory, f"--trainer.max_steps={steps}")
        gaps = [test_gap(directory), test_gap(directory, decode="beam", width=20)]
        ours.append([log["progress/seconds"][-1], *gaps, wall])
        times = (f"{seconds:.1f}" for seconds in (ours[-1][0], wall))
        row(f"tourgrad, {steps} steps", *times, *(f"{x:.3f}" for x in gaps))
    for column, measure in enumerate(MEASURES, 1):
        best = min(points[-1][column] for points in peers.values())
        if first := next((point for point in ours if point[column] <= best), None):
            sooner = [f"{POMO_SECONDS / seconds:.0f}x" for seconds in (first[0], first[-1])]
            print(f"\n{measure}: {sooner[0]} sooner, or {sooner[1]} with our start-up counted")
    (RESULTS / "pomo.json").write_text(json.dumps({"tourgrad, short runs": ours} | peers))


def _pomo(recipe):
    with Worker("rl4co") as peer:
        points = peer("pomo", seconds=POMO_SECONDS, count=COUNT, tuned=recipe == "tuned")
    return [[seconds, gap(one), gap(best)] for seconds, one, best in points]


def plot():
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    panels = figure.subplots(1, 3)
    for index, (name, points) in enumerate(json.loads((RESULTS / "pomo.json").read_text()).items()):
        for column, axes in enumerate(panels[:2], 1):
            axes.plot(
                *zip(*((p[0], p[column]) for p in points), strict=True),
                f"C{[0, 1, 3][index]}o-",
                label=name,
            )
    for axes, name in [(panels[0], "tsp20-best"), (panels[2], "tsp50")]:
        for index, directory in enumerate(sorted(RESULTS.glob(f"{name}-*"))):
            curves, label = read_run(directory).curves, None if index else f"{name}, validation"
            axes.plot(curves["seconds"], curves[GAP], "C2.-", label=label)
    titles = [*(f"20 cities, {measure}" for measure in MEASURES), "50 cities, one trajectory"]
    for axes, title, published in zip(panels, titles, [0.34, None, 1.76], strict=True):
        if published:
            axes.axhline(
                published, color="grey", linestyle=":", label="Attention Model, in its paper"
            )
        axes.set(title=title, xscale="log", xlabel="training seconds on 2 cores", ylabel="gap, %")
        plain_log_axis(axes)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.grid(alpha=0.2)
        axes.legend(fontsize=8, loc="lower left")
    figure.savefig(HERE.parent / "docs/time-to-gap.png", dpi=100)
    print("Wrote docs/time-to-gap.png")
