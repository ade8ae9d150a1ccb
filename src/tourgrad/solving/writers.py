"""Solutions as a summary, JSON lines, a TSPLIB tour, CVRPLIB routes, CSV or a picture."""

import csv
import io
import json
import statistics
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tourgrad.formats import tours
from tourgrad.formats.cvrp import cvrplib
from tourgrad.output import print_table, printable, save_figure, spreadsheet_text, write_atomically
from tourgrad.problems.tsp.costs import TOUR_LENGTH
from tourgrad.problems.tsp.metrics import GREAT_CIRCLE
from tourgrad.problems.tsp.references import Reference, describe
from tourgrad.solving.routes import CVRPSolution
from tourgrad.solving.tours import Solution as TSPSolution
lazy from tourgrad.problems.cvrp.drawing import draw_routes
lazy from tourgrad.problems.tsp.drawing import draw_tours

Record = dict[str, Any]
Solution = TSPSolution | CVRPSolution

_LISTED = 20  # instances of each file in a summary
_DRAWN = 12
_COLUMNS = (
    "instance",
    "cities",
    "customers",
    "routes",
    "metric",
    "columns",
    "length",
    "cost",
    "reference",
    "gap %",
)
_BUDGETS = {
    "beam": "{decode}, width {width} x symmetries {symmetries} = tours {tours}",
    "regions": "regions, rounds {rounds}, width {width}",
}
_AXES = (("x", "y"), ("latitude", "longitude"))


def record(solution: Solution, reference: Reference | None, with_file: bool = False) -> Record:
    """A solution's JSON object."""
    instance = solution.instance
    own = _route_fields(solution) if isinstance(solution, CVRPSolution) else _tour_fields(solution)
    fields = {"name": instance.name, **own, "length": solution.length, "metric": instance.metric}
    fields["search"] = solution.budget
    if with_file:
        fields["file"] = str(instance.file)
    if reference and reference.length:
        fields["reference"], fields["reference_kind"] = reference
        fields["gap_percent"] = 100 * (solution.length / reference.length - 1)
    return fields


def _tour_fields(solution: TSPSolution) -> Record:
    fields: Record = {"tour": solution.tour}
    if solution.instance.is_path:
        fields["open"] = True
    if solution.cost_name != TOUR_LENGTH:
        fields |= {"cost": solution.cost, "cost_name": solution.cost_name}
    return fields


def _route_fields(solution: CVRPSolution) -> Record:
    instance = solution.instance
    by_ids = {"route_ids": solution.stops} if instance.ids else {}
    loads = {"loads": solution.loads, "capacity": instance.load(instance.capacity)}
    return {"routes": solution.routes, **by_ids, **loads}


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
    print(f"{total}. --json or --out gives the {'routes' if 'routes' in header else 'tours'}.")


def _row(solution: Solution, fields: Record) -> dict[str, str]:
    row = {
        "instance": fields["name"],
        "metric": fields["metric"],
        "length": f"{solution.length:.10g}",
    }
    if isinstance(solution, CVRPSolution):
        row["customers"], row["routes"] = (
            str(len(solution.instance.demands)),
            str(len(solution.routes)),
        )
    else:
        row["cities"] = str(len(solution.rows))
    if "cost" in fields:
        row["cost"] = f"{fields['cost']:.10g}"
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
    size = "{cities} cities" if "cities" in row else "{customers} customers, {routes} route(s)"
    line = ("{instance}: " + size + ", length {length} ({metric})").format_map(row)
    if "columns" in row:
        line += f" from the columns {row['columns']}"
    if "cost" in row:
        line += f", {fields['cost_name']} {row['cost']}"
    if "reference" in row:
        line += f", gap {row['gap %']}% to {row['reference']} ({fields['reference_kind']})"
    lines = [line, _searches([solution])]
    if isinstance(solution, CVRPSolution):
        for number, (stops, load) in enumerate(zip(solution.stops, solution.loads, strict=True), 1):
            lines += _listed(f"route {number}, load {load} of {fields['capacity']}", stops)
    else:
        lines += _listed("open path" if "open" in fields else "tour", solution.tour)
    print(*map(printable, lines), sep="\n")


def _listed(title: str, stops: Sequence[int | str]) -> list[str]:
    text = (" " if isinstance(stops[0], int) else " > ").join(map(str, stops))
    return textwrap.wrap(f"{title}: {text}", 100, break_on_hyphens=False, break_long_words=False)


def write(path: Path, solutions: Sequence[Solution], records: Sequence[Record]) -> None:
    suffix = path.suffix.lower()
    if suffix == ".csv":
        data = _csv(solutions).encode("utf-8-sig")  # Excel needs the mark to read accents
    elif suffix == ".jsonl":
        data = json_lines(records).encode()
    elif isinstance(solution := solutions[0], CVRPSolution):
        data = cvrplib.format_solution(solution.routes, solution.length).encode()
    else:
        comment = f"Length {solution.length:.15g} ({solution.instance.metric})"
        comment += ", as an open path" * solution.instance.is_path
        data = tours.format_tsplib(solution.instance, solution.rows, comment).encode()
    write_atomically(path, data)


def _csv(solutions: Sequence[Solution]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    axes = [_AXES[solution.instance.metric == GREAT_CIRCLE] for solution in solutions]
    names = [name for pair in _AXES if pair in axes for name in pair]
    has_routes = isinstance(solutions[0], CVRPSolution)
    titles = ["route", "position", "customer", "id", "demand"] if has_routes else ["position", "id"]
    writer.writerow(["instance", *titles, *names])
    for solution, own in zip(solutions, axes, strict=True):
        name, points = solution.instance.name, solution.instance.coords.tolist()
        before, after = ([""] * count for count in (names.index(own[0]), names[::-1].index(own[1])))
        for row, cells in _visits(solution):
            writer.writerow(map(spreadsheet_text, [name, *cells, *before, *points[row], *after]))
    return text.getvalue()


def _visits(solution: Solution) -> Iterator[tuple[int, list[Any]]]:
    """Each stop's row of the coordinates, and the cells that tell where it comes."""
    if isinstance(solution, TSPSolution):
        for position, (row, city) in enumerate(zip(solution.rows, solution.tour, strict=True), 1):
            yield row, [position, city]
        return
    instance = solution.instance
    for number, (route, stops) in enumerate(zip(solution.routes, solution.stops, strict=True), 1):
        for position, (row, stop) in enumerate(zip(route, stops, strict=True), 1):
            yield row, [number, position, row, stop, instance.load(int(instance.demands[row - 1]))]


def plot(path: Path, solutions: Sequence[Solution]) -> None:
    drawn = solutions[:_DRAWN]
    coords, metrics = [s.instance.coords for s in drawn], [s.instance.metric for s in drawn]
    titles = [f"{printable(s.instance.name)}: {s.length:.8g} ({s.instance.metric})" for s in drawn]
    inches = 7 if len(drawn) == 1 else 3
    if routes := [s.routes for s in drawn if isinstance(s, CVRPSolution)]:
        figure = draw_routes(coords, routes, titles, metrics, inches)
    else:
        toured = [s for s in drawn if isinstance(s, TSPSolution)]
        paths = [s.instance.is_path for s in toured]
        figure = draw_tours(coords, [s.rows for s in toured], titles, metrics, inches, paths)
    save_figure(figure, path)
