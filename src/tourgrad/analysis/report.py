"""A study's report: its table and its curves, each in several formats."""

import contextlib
from pathlib import Path

import matplotlib

from tourgrad.analysis.figures import draw_curves
from tourgrad.analysis.logs import GAP
from tourgrad.analysis.plan import Plan
from tourgrad.analysis.summary import Summary
from tourgrad.analysis.tables import as_csv, as_latex, as_markdown, markdown_text
from tourgrad.output import print_table, save_figure, write_atomically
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
        _write(summary, notes, directory)
    print_table(*_table(summary))
    print("\n".join(notes))
    print(f"The report is in {directory}: summary.{{md,csv,tex}} and curves.{{png,pdf,csv}}")
    return outdated


def _write(summary: Summary, notes: list[str], directory: Path) -> None:
    for name, text in {
        "summary.csv": as_csv(summary.rows()),
        "summary.md": _markdown(summary, notes),
        "summary.tex": as_latex(*_table(summary), notes),
        "curves.csv": as_csv(summary.points()),
    }.items():
        write_atomically(directory / name, text.encode())
    figure = draw_curves(summary)
    save_figure(figure, directory / "curves.png")
    figure.set_layout_engine("none")  # it has been laid out
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
        save_figure(figure, directory / "curves.pdf")


def _effort(amount: float | None) -> str:
    if amount is None:
        return "-"
    return f"{amount:,.0f}" if amount >= 10 else f"{round(amount, 2):.2g}"


def _plus_minus(mean: float | None, error: float | None) -> str:
    return "" if mean is None else f"{mean:.3f}" if error is None else f"{mean:.3f} ± {error:.3f}"


def _table(summary: Summary) -> tuple[list[str], list[list[str]]]:
    name = "gap %" if summary.measure == GAP else "cost"
    header = ["arm", "seeds", f"final {name}", "minus best", *summary.axes]
    cells = []
    for row in summary.rows():
        efforts = (row[f"{axis}_to_target"] for axis in summary.axes)
        final = row[f"final_{summary.measure.removeprefix('val/')}"]
        cells.append(
            [
                row["arm"],
                str(row["seeds"]),
                _plus_minus(final, row["ci95"]),
                _plus_minus(row["difference_to_best"], row["difference_ci95"]),
                *map(_effort, efforts),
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
        f"The last columns are the effort to a validation {target}; - means a seed fell short.",
    ]
    unfinished = ", ".join(f"{run.arm} (seed {run.seed})" for run in summary.unfinished)
    return notes + [f"Unfinished, and left out: {unfinished}."] * bool(unfinished)


def _markdown(summary: Summary, notes: list[str]) -> str:
    pairs = [[a, b, _plus_minus(mean, error)] for a, b, mean, error in summary.pairs()]
    parts = ["# Estimator comparison", as_markdown(*_table(summary))]
    parts += [markdown_text(" ".join(notes)), "![Learning curves](curves.png)", _CAPTION]
    if pairs:
        parts += ["## Paired differences", as_markdown(["arm", "minus", "difference"], pairs)]
    return "\n\n".join(parts) + "\n"
