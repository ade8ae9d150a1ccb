"""`tourgrad solve`."""

import dataclasses
import math
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from tourgrad.output import FIGURE_SUFFIXES, check_outputs, check_suffix
lazy from tourgrad.cli.lightning import TrainingCLI
lazy from tourgrad.cli.processes import quieten
lazy from tourgrad.formats import instance_files, known, read_either, tours
lazy from tourgrad.formats.cvrp.cvrplib import solution_length
lazy from tourgrad.formats.cvrp.files import length_in, solution_beside
lazy from tourgrad.networks import to_device
lazy from tourgrad.problems.cvrp import references as cvrp
lazy from tourgrad.problems.cvrp.instances import CVRPInstance
lazy from tourgrad.problems.tsp import references as tsp
lazy from tourgrad.problems.tsp.instances import Instance
lazy from tourgrad.problems.tsp.references import Reference
lazy from tourgrad.solving import writers
lazy from tourgrad.solving.api import constrained, solve
lazy from tourgrad.training.cvrp_module import CVRPModule
lazy from tourgrad.training.tsp_module import TSPModule


def run(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    formats = "TSPLIB, CVRPLIB, CSV, pointer-network text, .npy, .npz, .pkl or .pt, also as .gz"
    add("files", type=Path, nargs="+", metavar="FILE_OR_FOLDER", help=formats)
    add("--columns", metavar="X,Y", help="of a table, by name or number; lat=A,lon=B for degrees")
    add("--capacity", type=float, help="of a vehicle, for a CVRP; default: the file's own")
    add("--checkpoint", type=Path, help="default: pretrained, the policy that comes with tourgrad")
    add("--config", type=Path, help="a run's config.yaml, for its own classes and best checkpoint")
    add("--cost", help="what to minimise, as --model.cost of fit; default: the policy's own")
    decodes = ["greedy", "sample", "beam", "stochastic_beam", "regions"]
    add(
        "--decode",
        choices=decodes,
        help="default: beam, and regions above 100 cities or 60 customers",
    )
    add("--width", type=int, help="tours for each view or region; default: by --decode and size")
    add("--symmetries", type=int, help="symmetric views to search; default: by --decode and size")
    add("--seed", type=int, default=0, help="of sample, stochastic_beam and regions")
    add("--rounds", type=int, help="the effort of regions; default: 50")
    add("--start", metavar="CITY", help="find an open path from the city with this id")
    add("--end", metavar="CITY", help="where that path ends; default: wherever is shortest")
    add("--device", help="default: cuda if there is a GPU, else cpu")
    add("--json", action="store_true", help="print one JSON object a line, not the summary")
    add("--out", type=Path, help="also write a .tour, .sol, .csv or .jsonl file")
    add("--plot", type=Path, help="draw the first tours to a .png, .svg or .pdf file")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--optimum", type=float, help="a known length, to show the gap to")
    add(
        "--optima",
        type=Path,
        help="a table of names and lengths; default: optima.txt beside a file",
    )
    add(
        "--reference",
        help="a .tour or .sol file, or solver for fast-tsp or PyVRP, to show the gap to",
    )
    options = parser.parse_intermixed_args(arguments)
    check_suffix(options.out, (".tour", ".sol", ".csv", ".jsonl"))
    check_suffix(options.plot, FIGURE_SUFFIXES)
    if options.optimum is not None and not 0 < options.optimum < math.inf:
        raise ValueError(f"--optimum must be a positive length, not {options.optimum}")
    options.by_solver = options.reference == "solver"
    options.reference = (
        Path(options.reference) if options.reference and not options.by_solver else None
    )
    _solve(options)


def _solve(options: Namespace) -> None:
    files = instance_files(options.files)
    inputs = [
        *files,
        *known.published(files),
        options.checkpoint,
        options.config,
        options.optima,
        options.reference,
    ]
    check_outputs([options.out, options.plot], inputs)
    instances, errors = read_either(files, options.columns, options.optima, options.capacity)
    if not instances:
        raise ValueError("\n".join(errors))
    has_demands = isinstance(instances[0], CVRPInstance)
    _check_suits(options, len(instances) + len(errors), has_demands)
    if has_demands:
        lengths = _route_references(instances, options)
    else:
        instances = [constrained(one, options.start, options.end) for one in instances]
        lengths = _references(instances, options)
    names = ("checkpoint", "decode", "width", "symmetries", "seed", "rounds", "device", "cost")
    settings = {name: getattr(options, name) for name in names}
    found: list[Any] = solve(
        instances, **settings | (_from_config(options) if options.config else {})
    )
    if options.by_solver:
        lengths = [(cvrp if has_demands else tsp).solver_reference(one) for one in instances]
    several = files != options.files[:1]
    records = [writers.record(*pair, several) for pair in zip(found, lengths, strict=True)]
    try:
        if options.out and has_demands:
            _keep_shorter(options.out, found[0])
        if options.out:
            writers.write(options.out, found, records)
        if options.plot:
            writers.plot(options.plot, found)
    finally:  # a full disk must not cost the results
        if options.json:
            print(writers.json_lines(records), end="", flush=True)
        else:
            writers.print_summary(found, records)
    if errors:
        raise ValueError(
            "\n".join([f"{len(errors)} of {len(files)} files were not read:", *errors])
        )


def _check_suits(options: Namespace, count: int, has_demands: bool) -> None:
    own, other = (".sol", ".tour") if has_demands else (".tour", ".sol")
    suffix = options.out.suffix.lower() if options.out else ""
    if suffix == other:
        raise ValueError(f"a {other} file is for another problem: write a {own} file")
    if count > 1 and (options.optimum or options.reference or suffix == own):
        raise ValueError(
            f"--optimum, --reference and a {own} file suit one instance, not {count}: "
            "--optima takes a table of lengths, and .csv or .jsonl holds many tours"
        )
    if has_demands and (options.start or options.end):
        raise ValueError("--start and --end serve the TSP: each route starts and ends at the depot")


def _route_references(instances: list[CVRPInstance], options: Namespace) -> list[Reference | None]:
    if options.optimum or options.reference:
        length = options.optimum or solution_length(options.reference, instances[0])
        instances = [dataclasses.replace(instances[0], best_known=length)]
    return cvrp.references(instances)


def _keep_shorter(path: Path, solution: Any) -> None:
    """The .sol beside an instance may be an earlier output, or the best solution known."""
    beside = solution_beside(solution.instance.file)
    if not (beside and path.exists() and path.samefile(beside)):
        return
    if (length_in(beside, solution.instance) or math.inf) < solution.length * (1 - 1e-9):
        raise ValueError(f"{path} holds a shorter solution, and will not be overwritten")


def _references(instances: list[Instance], options: Namespace) -> list[Reference | None]:
    if options.optima and any(instance.is_path for instance in instances):
        raise ValueError("--optima holds the lengths of round trips: give a path's as --optimum")
    if not (options.optimum or options.reference):
        return tsp.references(instances)
    (instance,) = instances
    tour = options.reference and tours.read(options.reference, instance)
    if (
        options.reference
        and instance.is_path
        and (tour[0] != instance.start or instance.end not in (None, tour[-1]))
    ):
        raise ValueError(f"{options.reference} does not start and end where the path does")
    return [
        tsp.own_reference(
            dataclasses.replace(instance, optimum=options.optimum, reference_tour=tour)
        )
    ]


def _from_config(options: Namespace) -> dict[str, Any]:
    """The policy and the cost, with the classes that a config allows."""
    quieten()
    given = {"config": options.config, "ckpt_path": options.checkpoint, "model.cost": options.cost}
    cli = TrainingCLI("solve", [f"--{key}={value}" for key, value in given.items() if value])
    if not isinstance(cli.model, TSPModule | CVRPModule):
        raise ValueError(f"{options.config} is for another problem than the TSP or the CVRP")
    if not cli.start.path:
        raise ValueError(f"no checkpoint lies beside {options.config}: name one as --checkpoint")
    policy = to_device(cli.model.policy, options.device)
    return {"checkpoint": policy, "cost": cli.model.problem.name}
