"""`tourgrad solve`."""

import dataclasses
import math
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from tourgrad.output import FIGURE_SUFFIXES, check_outputs, check_suffix


def run(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    formats = "TSPLIB, CSV, pointer-network text, .npy, .npz, .pkl or .pt, each also as .gz"
    add("files", type=Path, nargs="+", metavar="FILE_OR_FOLDER", help=formats)
    add("--columns", metavar="X,Y", help="of a table, by name or number; lat=A,lon=B for degrees")
    add("--checkpoint", type=Path, help="default: pretrained, the policy that comes with tourgrad")
    add("--config", type=Path, help="a run's config.yaml, for its own classes and best checkpoint")
    add("--cost", help="what to minimise, as --model.cost of fit; default: the policy's own")
    add("--decode", choices=["greedy", "sample", "beam", "stochastic_beam"], default="beam")
    add("--width", type=int, help="tours for each view; default: by the number of cities")
    add("--symmetries", type=int, help="symmetric views to search; default: by --decode and size")
    add("--seed", type=int, default=0, help="of sample and stochastic_beam")
    add("--device", help="default: cuda if there is a GPU, else cpu")
    add("--json", action="store_true", help="print one JSON object a line, not the summary")
    add("--out", type=Path, help="also write a .tour, .csv or .jsonl file")
    add("--plot", type=Path, help="draw the first tours to a .png, .svg or .pdf file")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--optimum", type=float, help="a known length, to show the gap to")
    add(
        "--optima",
        type=Path,
        help="a table of names and lengths; default: optima.txt beside a file",
    )
    add("--reference", type=Path, help="a tour of TSPLIB or Concorde, to show the gap to")
    options = parser.parse_intermixed_args(arguments)
    check_suffix(options.out, (".tour", ".csv", ".jsonl"))
    check_suffix(options.plot, FIGURE_SUFFIXES)
    if options.optimum is not None and not 0 < options.optimum < math.inf:
        raise ValueError(f"--optimum must be a positive length, not {options.optimum}")
    _solve(options)


def _solve(options: Namespace) -> None:
    from tourgrad.formats import instance_files, known, read_each, tours
    from tourgrad.problems.tsp.references import own_reference, references
    from tourgrad.solving import writers
    from tourgrad.solving.api import solve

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
    instances, errors = read_each(files, options.columns, options.optima)
    if not instances:
        raise ValueError("\n".join(errors))
    count = len(instances) + len(errors)
    to_tour_file = options.out and options.out.suffix.lower() == ".tour"
    if count > 1 and (options.optimum or options.reference or to_tour_file):
        raise ValueError(
            f"--optimum, --reference and a .tour file suit one instance, not {count}: "
            "--optima takes a table of lengths, and .csv or .jsonl holds many tours"
        )
    if options.optimum or options.reference:
        tour = options.reference and tours.read(options.reference, instances[0])
        given = dataclasses.replace(instances[0], optimum=options.optimum, reference_tour=tour)
        lengths = [own_reference(given)]
    else:
        lengths = references(instances)

    names = ("checkpoint", "decode", "width", "symmetries", "seed", "device", "cost")
    settings = {name: getattr(options, name) for name in names}
    found = solve(instances, **settings | (_from_config(options) if options.config else {}))
    several = files != options.files[:1]
    records = [writers.record(*pair, several) for pair in zip(found, lengths, strict=True)]
    try:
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


def _from_config(options: Namespace) -> dict[str, Any]:
    """The policy and the cost, with the classes that a config allows."""
    from tourgrad.cli.lightning import TrainingCLI
    from tourgrad.cli.processes import quieten
    from tourgrad.networks import to_device
    from tourgrad.training.tsp_module import TSPModule

    quieten()
    given = {"config": options.config, "ckpt_path": options.checkpoint, "model.cost": options.cost}
    cli = TrainingCLI("solve", [f"--{key}={value}" for key, value in given.items() if value])
    if not isinstance(cli.model, TSPModule):
        raise ValueError(f"{options.config} is for another problem than the TSP")
    if not cli.start.path:
        raise ValueError(f"no checkpoint lies beside {options.config}: name one as --checkpoint")
    return {"checkpoint": to_device(cli.model.policy, options.device), "cost": cli.model.cost.name}
