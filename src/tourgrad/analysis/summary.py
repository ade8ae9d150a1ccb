"""A study's statistics: final results, intervals over seeds, paired differences, time to a gap."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from tourgrad.analysis.logs import AXES, COST, GAP, Run

Row = dict[str, Any]


def interval(values: Sequence[float]) -> tuple[float | None, float | None]:
    """The mean, and the half-width of its 95% t-interval. One value has no interval."""
    if len(values) < 2:
        return next(iter(values), None), None
    return float(np.mean(values)), float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def _plain(value: float) -> float:
    return int(value) if value.is_integer() else float(value)


class Summary:
    """Only finished runs count. The measure is the gap if every run has one, or else the cost."""

    def __init__(self, runs: Sequence[Run], target: float | None = None) -> None:
        finished = [run for run in runs if run.finished]
        if not finished:
            raise ValueError("no run of the study has finished")
        self.measure = GAP if all(GAP in run.curves for run in finished) else COST
        self.axes = [axis for axis in AXES if all(axis in run.curves for run in finished)]
        self.unfinished = [run for run in runs if not run.finished]
        arms = defaultdict(list)
        for run in finished:
            arms[run.arm].append(run)
        self.arms = dict(
            sorted(arms.items(), key=lambda arm: np.mean(list(map(self.final, arm[1]))))
        )
        # By default, the best result that every run reaches.
        reached_by_all = float(max(run.curves[self.measure].min() for run in finished))
        self.target = target if target and self.measure == GAP else reached_by_all

    def final(self, run: Run) -> float:
        return float(run.curves[self.measure][-1])

    def difference(self, arm: str, other: str) -> tuple[float | None, float | None]:
        """`arm` minus `other`, paired by seed."""
        theirs = {run.seed: self.final(run) for run in self.arms[other]}
        paired = [
            self.final(run) - theirs[run.seed] for run in self.arms[arm] if run.seed in theirs
        ]
        return interval(paired)

    def rows(self) -> list[Row]:
        """One for each arm, the best first."""
        best, name = next(iter(self.arms)), self.measure.removeprefix("val/")
        rows = []
        for arm, runs in self.arms.items():
            mean, error = interval([self.final(run) for run in runs])
            difference = (None, None) if arm == best else self.difference(arm, best)
            row: Row = {
                "arm": arm,
                "estimator": runs[0].estimator,
                "k": runs[0].k,
                "seeds": len(runs),
            }
            row |= {f"final_{name}": mean, "ci95": error}
            row |= dict(zip(("difference_to_best", "difference_ci95"), difference, strict=True))
            rows.append(row | self._effort_to_target(runs))
        return rows

    def points(self) -> list[Row]:
        """One row for each validation of each run."""
        names = [*self.axes, *dict.fromkeys([COST, self.measure])]
        return [
            {"arm": run.arm, "seed": run.seed}
            | {name.removeprefix("val/"): _plain(run.curves[name][i]) for name in names}
            for runs in self.arms.values()
            for run in runs
            for i in range(len(run.curves[COST]))
        ]

    def pairs(self) -> list[tuple[str, str, float | None, float | None]]:
        return [(b, a, *self.difference(b, a)) for a, b in itertools.combinations(self.arms, 2)]

    def _effort_to_target(self, runs: list[Run]) -> Row:
        """The mean effort at the first validation on target, if every seed gets there."""
        hits = [np.flatnonzero(run.curves[self.measure] <= self.target) for run in runs]
        reached = [(run, hit[0]) for run, hit in zip(runs, hits, strict=True) if len(hit)]
        row: Row = {"target": self.target, "seeds_on_target": len(reached)}
        for axis in self.axes:
            efforts = [run.curves[axis][first] for run, first in reached]
            row[f"{axis}_to_target"] = (
                float(np.mean(efforts)) if len(reached) == len(runs) else None
            )
        return row
