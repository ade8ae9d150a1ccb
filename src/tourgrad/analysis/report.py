"""A study's report: a terminal table, summary.csv, summary.md and curves.png."""

import contextlib
import csv
import io
import re
from pathlib import Path

from tourgrad.analysis.figures import draw_curves
from tourgrad.analysis.logs import AXES, GAP
from tourgrad.analysis.plan import Plan
from tourgrad.analysis.summary import Summary
from tourgrad.output import print_table, save_figure, spreadsheet_text, write_atomically
from tourgrad.runs.lock import lock

_CAPTION = "Light curves are seeds, dark ones their smoothed mean, dotted ones other rows' means."


def report(directory: Path, plan: Plan) -> list[str]:
    """Write the report of the plan's runs, from their logs alone. Returns the outdated ones."""
    if not directory.is_dir():
        raise ValueError("there is no such directory")
    # Tasks of a SLURM array take turns, so that the last report has seen every run.
    with contextlib.ExitStack() as turn:
        turn.callback(lock(directory, wait=True).release)
        runs, outdated = plan.runs(directory)
        if outdated and not runs:
            raise ValueError(f"no run has the study's settings: {outdated[0]}")
        summary = Summary(runs, plan.target_gap)
        notes = _notes(summary) + [f"Left out: {note}." for note in outdated]
        plan.write(directory)
        write_atomically(directory / "summary.csv", _csv(summary).encode())
        write_atomically(directory / "summary.md", _markdown(summary, notes).encode())
        save_figure(draw_curves(summary), directory / "curves.png")
    print_table(*_table(summary))
    print("\n".join(notes))
    print(f"The report is in {directory}: summary.md, summary.csv and curves.png")
    return outdated


def _plus_minus(mean: float | None, error: float | None) -> str:
    return "" if mean is None else f"{mean:.3f}" if error is None else f"{mean:.3f} ± {error:.3f}"


def _table(summary: Summary) -> tuple[list[str], list[list[str]]]:
    name = "gap %" if summary.measure == GAP else "cost"
    header = ["arm", "seeds", f"final {name}", "minus best", *AXES]
    cells = []
    for row in summary.rows():
        efforts = (row[f"{axis}_to_target"] for axis in AXES)
        final = row[f"final_{summary.measure.removeprefix('val/')}"]
        cells.append(
            [
                row["arm"],
                str(row["seeds"]),
                _plus_minus(final, row["ci95"]),
                _plus_minus(row["difference_to_best"], row["difference_ci95"]),
                *("-" if effort is None else f"{effort:,.0f}" for effort in efforts),
            ]
        )
    return header, cells


def _notes(summary: Summary) -> list[str]:
    target = (
        f"gap of {summary.target:.3g}%"
        if summary.measure == GAP
        else f"cost of {summary.target:.5g}"
    )
    several = any(len(runs) > 1 for runs in summary.arms.values())
    notes = [
        "± is a 95% t-interval over seeds, and differences are paired by seed."
        if several
        else "With one seed there is no interval, so a difference may be chance.",
        f"Steps, instances and seconds are to a validation {target}; - means a seed fell short.",
    ]
    unfinished = ", ".join(f"{run.arm} (seed {run.seed})" for run in summary.unfinished)
    return notes + [f"Unfinished, and left out: {unfinished}."] * bool(unfinished)


def _csv(summary: Summary) -> str:
    rows, text = summary.rows(), io.StringIO()
    csv.writer(text).writerows([rows[0], *(map(spreadsheet_text, row.values()) for row in rows)])
    return text.getvalue()


def _markdown(summary: Summary, notes: list[str]) -> str:
    pairs = [[a, b, _plus_minus(mean, error)] for a, b, mean, error in summary.pairs()]
    parts = ["# Estimator comparison", _markdown_table(*_table(summary))]
    parts += [_escape(" ".join(notes)), "![Learning curves](curves.png)", _CAPTION]
    if pairs:
        parts += ["## Paired differences", _markdown_table(["arm", "minus", "difference"], pairs)]
    return "\n\n".join(parts) + "\n"


def _markdown_table(header: list[str], cells: list[list[str]]) -> str:
    rows = [header, ["---"] * len(header), *cells]
    return "\n".join("| " + " | ".join(map(_escape, row)) + " |" for row in rows)


def _escape(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]$&~])", r"\\\1", " ".join(text.splitlines()))
