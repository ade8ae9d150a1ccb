"""Solutions as a summary, JSON lines, a TSPLIB tour, CSV or a picture."""

import csv
import io
import json
import statistics
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tourgrad.formats import tours
from tourgrad.output import save_figure, spreadsheet_text, write_atomically
from tourgrad.problems.tsp.metrics import GREAT_CIRCLE, tour_edges
from tourgrad.solving.search import Solution

Record = dict[str, Any]

_LISTED = 20  # instances in a summary
_DRAWN = 12


def record(solution: Solution, optimum: float | None = None) -> Record:
    """A solution's JSON object, with its gap to `optimum` or else to the instance's own tour."""
    instance, reference = solution.instance, optimum
    fields = {
        "name": instance.name,
        "tour": solution.tour,
        "length": solution.length,
        "metric": instance.metric,
    }
    if reference is None and instance.reference_tour is not None:
        coords, tour = torch.tensor(instance.coords), torch.tensor(instance.reference_tour)
        reference = tour_edges(coords[None], tour[None, None], instance.metric).sum().item()
    if not reference:
        return fields
    return fields | {"reference": reference, "gap_percent": 100 * (solution.length / reference - 1)}


def json_lines(records: Sequence[Record]) -> str:
    return "".join(json.dumps(fields) + "\n" for fields in records)


def summary(records: Sequence[Record]) -> str:
    lines = [_headline(fields) for fields in records[:_LISTED]]
    if len(records) == 1:
        tour = records[0]["tour"]
        stops = (" " if isinstance(tour[0], int) else " > ").join(map(str, tour))
        lines += textwrap.wrap(
            f"tour: {stops}", 100, break_on_hyphens=False, break_long_words=False
        )
    else:
        if len(records) > _LISTED:
            lines.append(f"... and {len(records) - _LISTED} more")
        total = f"{len(records)} instances, mean length "
        total += f"{statistics.fmean(fields['length'] for fields in records):.8g}"
        if gaps := [fields["gap_percent"] for fields in records if "gap_percent" in fields]:
            total += f", mean gap {statistics.fmean(gaps):.2f}% to the file's {len(gaps)} tours"
        lines.append(f"{total}. --json or --out gives the tours.")
    # A file's names must not steer the terminal.
    return "".join("".join(c if c.isprintable() else " " for c in line) + "\n" for line in lines)


def _headline(fields: Record) -> str:
    line = f"{fields['name']}: {len(fields['tour'])} cities, "
    line += f"length {fields['length']:.10g} ({fields['metric']})"
    if "gap_percent" in fields:
        line += f", gap {fields['gap_percent']:.2f}% to {fields['reference']:.10g}"
    return line


def write(path: Path, solutions: Sequence[Solution], records: Sequence[Record]) -> None:
    suffix = path.suffix.lower()
    if suffix == ".csv":
        data = _csv(solutions).encode("utf-8-sig")  # Excel needs the mark to read accents
    elif suffix == ".tour":
        (solution,) = solutions
        comment = f"Length {solution.length:.15g} ({solution.instance.metric})"
        data = tours.format_tsplib(solution.instance, solution.rows, comment).encode()
    else:
        data = json_lines(records).encode()
    write_atomically(path, data)


def _csv(solutions: Sequence[Solution]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    on_earth = solutions[0].instance.metric == GREAT_CIRCLE
    writer.writerow(
        ["instance", "position", "id", *(("latitude", "longitude") if on_earth else "xy")]
    )
    for solution in solutions:
        points = solution.instance.coords[solution.rows].tolist()
        for position, (city, point) in enumerate(zip(solution.tour, points, strict=True), 1):
            writer.writerow(map(spreadsheet_text, [solution.instance.name, position, city, *point]))
    return text.getvalue()


def plot(path: Path, solutions: Sequence[Solution]) -> None:
    from tourgrad.problems.tsp.drawing import draw_tours  # Matplotlib is slow to import

    drawn = solutions[:_DRAWN]
    figure = draw_tours(
        [solution.instance.coords for solution in drawn],
        [solution.rows for solution in drawn],
        [f"{s.instance.name}: {s.length:.8g} ({s.instance.metric})" for s in drawn],
        drawn[0].instance.metric,
        inches=7 if len(drawn) == 1 else 3,
    )
    save_figure(figure, path)
