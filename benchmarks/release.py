"""The shipped configs beside those of release 0.1.0, each as a whole command."""

import subprocess
import sys

import numpy as np
from harness import HERE, RESULTS, header, row
from running import fit
from time_to_gap import fresh, test_gap

from tourgrad.problems.tsp.optima import shipped_optima

RELEASE = "44c040d"
RELEASED_PARSER = "jsonargparse<4.49"
CITIES = {"default": 20, "tsp20-best": 20, "tsp50": 50, "tsp100": 100}
LONG = {"tsp50-long": 50}  # the release has no such config


def released_tree():
    folder = RESULTS / "release"
    if not folder.exists():
        folder.mkdir(parents=True)
        archive = subprocess.check_output(["git", "-C", HERE.parent, "archive", RELEASE])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target"]
        subprocess.run([*install, folder / "src", RELEASED_PARSER], check=True)
    return folder


def run(name, cities, seed, tree):
    """The seconds, and the greedy gap on all test instances that have optima."""
    directory = fresh(f"{name}-{seed}" if tree == HERE.parent else f"released-{name}-{seed}")
    config = [] if name == "default" else ["--config", tree / f"configs/{name}.yaml"]
    seconds, _ = fit(directory, *config, f"--seed_everything={seed}", PYTHONPATH=str(tree / "src"))
    return seconds, test_gap(directory, cities, len(shipped_optima("test", cities)))


def configs(names, seeds):
    """The sides take turns."""
    trees = {"0.1.0": released_tree(), "now": HERE.parent}
    header("config", "seeds", *(f"{side}, {x}" for side in trees for x in ("s", "gap %")), "time")
    for name in names:
        found = [
            [run(name, CITIES[name], s, tree) for tree in trees.values()] for s in range(seeds)
        ]
        (then, old), (now, new) = np.median(found, 0)
        cells = f"{then:.0f}", f"{old:.3f}", f"{now:.0f}", f"{new:.3f}", f"{now / then:.2f}"
        row(name, seeds, *cells)


def long_configs():
    header("config", "s", "gap %")
    for name, cities in LONG.items():
        seconds, gap = run(name, cities, 0, HERE.parent)
        row(name, f"{seconds:.0f}", f"{gap:.3f}")
