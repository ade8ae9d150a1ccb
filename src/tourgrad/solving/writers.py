"""Solutions as a summary, JSON lines, a TSPLIB tour, CSV or a picture."""

import csv
import io
import json
import statistics
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tourgrad.formats import tours
from tourgrad.output import print_table, printable, save_figure, spreadsheet_text, write_atomically
from tourgrad.problems.tsp.costs import TOUR_LENGTH
from tourgrad.problems.tsp.metrics import GREAT_CIRCLE
from tourgrad.problems.tsp.references import Reference, describe
from tourgrad.solving.tours import Solution

Record = dict[str, Any]

_LISTED = 20  # instances of each file in a summary
_DRAWN = 12
_COLUMNS = ("instance", "cities", "metric", "columns", "length", "cost", "reference", "gap %")
_BUDGETS = {
    "beam": "{decode}, width {width} x symmetries {symmetries} = tours {tours}",
    "regions": "regions, rounds {rounds}, width {width}",
}
_AXES = (("x", "y"), ("latitude", "longitude"))


def record(solution: Solution, reference: Reference | None, with_file: bool = False) -> Record:
    """A solution's JSON object."""
    instance = solution.instance
    fields: Record = {
        "name": instance.name,
        "tour": solution.tour,
        "length": solution.length,
        "metric": instance.metric,
        "search": solution.budget,
    }
    if instance.is_path:
        fields["open"] = True
    if solution.cost_name != TOUR_LENGTH:
        fields |= {"cost": solution.cost, "cost_name": solution.cost_name}
    if with_file:
        fields["file"] = str(instance.file)
    if reference and reference.length:
        fields["reference"], fields["reference_kind"] = reference
        fields["gap_percent"] = 100 * (solution.length / reference.length - 1)
    return fields


def json_lines(records: Sequence[Record]) -> str:
    return "".join(json.dumps(fields) + "\n" for fields in records)


def print_summary(solutions: Sequence[Solution], records: Sequence[Record]) -> None:
    """One instance's length and tour, or a table of several with their mean gap."""
    if len(solutions) == 1:
        _print_one(solutions[0], records[0])
    else:
        _print_many(solutions, records)


def _searches(solutions: Sequence[Solution]) -> str:
    """The budget of each search, or the range where it follows the size."""
    by_decode = defaultdict(list)
    for solution in solutions:
        by_decode[solution.budget["decode"]].append(solution.budget)
    parts = []
    for decode, budgets in by_decode.items():
        counts = ({name: [budget[name] for budget in budgets] for name in budgets[0]}).items()
        spans = {name: "-".join(map(str, sorted({min(x), max(x)}))) for name, x in counts}
        parts.append(_BUDGETS.get(decode, _BUDGETS["beam"]).format_map(spans))
    return f"search: {'; '.join(parts)}"


def _print_many(solutions: Sequence[Solution], records: Sequence[Record]) -> None:
    rows, seen = [], Counter[Path | None]()
    for solution, fields in zip(solutions, records, strict=True):
        seen[solution.instance.file] += 1
        if seen[solution.instance.file] <= _LISTED:
            rows.append(_row(solution, fields))
    header = [title for title in _COLUMNS if any(title in row for row in rows)]
    print_table(header, ([row.get(title, "") for title in header] for row in rows))
    total = f"{len(records)} instances"
    if len(rows) < len(records):
        total += f" ({len(rows)} listed)"
    if len({fields["metric"] for fields in records}) == 1:
        total += f", mean length {statistics.fmean(fields['length'] for fields in records):.8g}"
    if known := [fields for fields in records if "reference" in fields]:
        gap = statistics.fmean(fields["gap_percent"] for fields in known)
        total += f", mean gap {gap:z.2f}% to "
        total += describe(Reference(one["reference"], one["reference_kind"]) for one in known)
    print(_searches(solutions))
    print(f"{total}. --json or --out gives the tours.")


def _row(solution: Solution, fields: Record) -> dict[str, str]:
    row = {
        "instance": fields["name"],
        "cities": str(len(solution.rows)),
        "metric": fields["metric"],
        "length": f"{solution.length:.10g}",
    }
    if "cost" in fields:
        row["cost"] = f"{solution.cost:.10g}"
    if solution.instance.columns:
        row["columns"] = ", ".join(solution.instance.columns)
    if "reference" in fields:
        row |= {
            "reference": f"{fields['reference']:.10g}",
            "gap %": f"{fields['gap_percent']:z.2f}",
        }
    return row


def _print_one(solution: Solution, fields: Record) -> None:
    row = _row(solution, fields)
    line = "{instance}: {cities} cities, length {length} ({metric})".format_map(row)
    if "columns" in row:
        line += f" from the columns {row['columns']}"
    if "cost" in row:
        line += f", {solution.cost_name} {row['cost']}"
    if "reference" in row:
        line += f", gap {row['gap %']}% to {row['reference']} ({fields['reference_kind']})"
    stops = (" " if isinstance(fields["tour"][0], int) else " > ").join(map(str, fields["tour"]))
    tour = textwrap.wrap(
        f"{'open path' if 'open' in fields else 'tour'}: {stops}",
        100,
        break_on_hyphens=False,
        break_long_words=False,
    )
    print(*map(printable, [line, _searches([solution]), *tour]), sep="\n")


def write(path: Path, solutions: Sequence[Solution], records: Sequence[Record]) -> None:
    suffix = path.suffix.lower()
    if suffix == ".csv":
        data = _csv(solutions).encode("utf-8-sig")  # Excel needs the mark to read accents
    elif suffix == ".tour":
        (solution,) = solutions
        comment = f"Length {solution.length:.15g} ({solution.instance.metric})"
        comment += ", as an open path" * solution.instance.is_path
        data = tours.format_tsplib(solution.instance, solution.rows, comment).encode()
    else:
        data = json_lines(records).encode()
    write_atomically(path, data)


def _csv(solutions: Sequence[Solution]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    axes = [_AXES[solution.instance.metric == GREAT_CIRCLE] for solution in solutions]
    names = [name for pair in _AXES if pair in axes for name in pair]
    writer.writerow(["instance", "position", "id", *names])
    for solution, own in zip(solutions, axes, strict=True):
        name, points = solution.instance.name, solution.instance.coords[solution.rows].tolist()
        before, after = ([""] * count for count in (names.index(own[0]), names[::-1].index(own[1])))
        for position, (city, point) in enumerate(zip(solution.tour, points, strict=True), 1):
            writer.writerow(map(spreadsheet_text, [name, position, city, *before, *point, *after]))
    return text.getvalue()


def plot(path: Path, solutions: Sequence[Solution]) -> None:
    from tourgrad.problems.tsp.drawing import draw_tours  # Matplotlib is slow to import

    drawn = solutions[:_DRAWN]
    figure = draw_tours(
        [solution.instance.coords for solution in drawn],
        [solution.rows for solution in drawn],
        [f"{printable(s.instance.name)}: {s.length:.8g} ({s.instance.metric})" for s in drawn],
        [solution.instance.metric for solution in drawn],
        inches=7 if len(drawn) == 1 else 3,
        paths=[solution.instance.is_path for solution in drawn],
    )
    save_figure(figure, path)
