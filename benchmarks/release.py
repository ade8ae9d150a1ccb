"""The shipped configs beside those of release 0.1.0, each as a whole command."""

import statistics
import subprocess
import sys

from harness import HERE, RESULTS, header, row
from running import fit
from time_to_gap import fresh, test_gap

from tourgrad.problems.tsp.optima import shipped_optima

RELEASE = "44c040d"
RELEASED_PARSER = "jsonargparse<4.49"
CITIES = {"default": 20, "tsp20-best": 20, "tsp50": 50, "tsp100": 100}


def released_tree():
    folder = RESULTS / "release"
    if not folder.exists():
        folder.mkdir(parents=True)
        archive = subprocess.check_output(["git", "-C", HERE.parent, "archive", RELEASE])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target"]
        subprocess.run([*install, folder / "src", RELEASED_PARSER], check=True)
    return folder


def configs(names, seeds):
    """The sides take turns. Gaps are greedy, on all test instances that have optima."""
    trees = {"0.1.0": released_tree(), "now": HERE.parent}
    header("config", "seeds", *(f"{side}, {x}" for side in trees for x in ("s", "gap %")), "time")
    for name in names:
        cities, found = CITIES[name], {side: [] for side in trees}
        for seed in range(seeds):
            for side, tree in trees.items():
                directory = fresh(f"{name}-{seed}" if side == "now" else f"released-{name}-{seed}")
                config = [] if name == "default" else ["--config", tree / f"configs/{name}.yaml"]
                seconds, _ = fit(
                    directory, *config, f"--seed_everything={seed}", PYTHONPATH=str(tree / "src")
                )
                gap = test_gap(directory, cities, len(shipped_optima("test", cities)))
                found[side].append((seconds, gap))
        (then, old), (now, new) = (
            map(statistics.median, zip(*x, strict=True)) for x in found.values()
        )
        row(
            name,
            seeds,
            f"{then:.0f}",
            f"{old:.3f}",
            f"{now:.0f}",
            f"{new:.3f}",
            f"{now / then:.2f}",
        )
